// Package textfile reads the text files that users give the gateway, and watches them for changes.
//
// Call Read for a file that is needed once. For a value that must follow its files, make a Watcher
// and call its Poll method on a timer.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the content of a UTF-8 or UTF-16 file as UTF-8 without a byte order mark.
// UTF-16 must begin with its mark. Any other content is returned as it is.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decode(data)
}

func decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

const (
	maxFileBytes = 128 << 20

	// timestampGrain is the coarsest step of a file system's clock. A file that was read this soon
	// after a write can be written again without getting a new modification time.
	timestampGrain = 2 * time.Second
)

// Files records every path that one call of Load has read, whether or not a file was there.
type Files map[string]*file

type file struct {
	text   []byte
	err    error
	pipe   bool        // a pipe cannot be read again
	info   fs.FileInfo // nil if the path led nowhere
	readAt time.Time
}

// Read returns the text of a file, decoded as by the function Read. All calls for one path give the
// same result, which must not be modified. An error does not name the path.
func (f Files) Read(path string) ([]byte, error) {
	if f[path] == nil {
		f[path] = readRegular(path)
	}
	return f[path].text, f[path].err
}

// changed reports whether any file would now read differently.
func (f Files) changed() bool {
	for path, old := range f {
		if old.pipe || old.untouched(path) {
			continue
		}
		now := readRegular(path)
		if !bytes.Equal(old.text, now.text) || fmt.Sprint(old.err) != fmt.Sprint(now.err) {
			return true
		}
		f[path] = now
	}
	return false
}

// untouched reports whether the file's metadata proves that its content is still the same.
func (f *file) untouched(path string) bool {
	if f.err != nil || f.readAt.Sub(f.info.ModTime()).Abs() < timestampGrain {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, f.info) && info.Size() == f.info.Size() && info.ModTime().Equal(f.info.ModTime())
}

// readRegular reads a regular file. It refuses pipes and devices, which could block for ever.
func readRegular(path string) *file {
	f := &file{readAt: time.Now()}
	f.info, f.err = os.Stat(path)
	switch {
	case f.err != nil:
		f.err = withoutPath(f.err)
	case f.info.IsDir():
		f.err = errors.New("is a folder, not a file")
	case !f.info.Mode().IsRegular():
		f.err = errors.New("is not a regular file")
	default:
		f.text, f.err = readBounded(path)
	}
	return f
}

func readBounded(path string) ([]byte, error) {
	r, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer func() { _ = r.Close() }()
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return nil, withoutPath(err)
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("is larger than %d MiB", maxFileBytes>>20)
	}
	return decode(data)
}

// withoutPath takes the path out of an error, so that the caller can name the file in its own words.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
