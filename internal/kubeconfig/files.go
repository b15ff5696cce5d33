package kubeconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

const (
	maxFileBytes = 128 << 20

	// timestampGrain is the coarsest step of a file system's clock. A file that was read this soon
	// after a write can be written again without getting a new modification time.
	timestampGrain = 2 * time.Second
)

// files remembers everything that one reading of a kubeconfig opened, found or not, to tell
// cheaply when another reading is due. It asks by path and follows links each time, so renames,
// swapped links, replaced folders and network file systems need no special care.
type files map[string]*file

type file struct {
	data   []byte
	err    error
	info   fs.FileInfo // nil if the path led nowhere
	readAt time.Time
}

// read returns the content of path, the same for all calls.
func (f files) read(path string) ([]byte, error) {
	if f[path] == nil {
		f[path] = readRegular(path)
	}
	return f[path].data, f[path].err
}

// changed reports whether any file would now read differently.
func (f files) changed() bool {
	for path, old := range f {
		if old.untouched(path) {
			continue
		}
		now := readRegular(path)
		if !bytes.Equal(old.data, now.data) || fmt.Sprint(old.err) != fmt.Sprint(now.err) {
			return true
		}
		f[path] = now
	}
	return false
}

func (f *file) untouched(path string) bool {
	if f.err != nil || f.readAt.Sub(f.info.ModTime()).Abs() < timestampGrain {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, f.info) && info.Size() == f.info.Size() && info.ModTime().Equal(f.info.ModTime())
}

// readRegular refuses pipes and devices, which could block for ever.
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
		f.data, f.err = readBounded(path)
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
	return data, nil
}

// withoutPath leaves it to the caller to name the file.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
