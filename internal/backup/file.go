package backup

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

// A file is the line "fleetgate-backup FORMAT SHA256", and then a Backup as gzipped JSON, which the sum covers.
// Later formats must keep the line's first two words.
const (
	// Format is the version of the file that this build writes. Format 2 is the same without credentials,
	// revocations, rotations and guards, and format 1 also without AbsentClusters.
	Format = 3

	magic = "fleetgate-backup "
)

// Encode returns the content of a backup file.
func (b *Backup) Encode() ([]byte, error) {
	var body bytes.Buffer
	zipped := gzip.NewWriter(&body)
	if err := errors.Join(json.NewEncoder(zipped).Encode(b), zipped.Close()); err != nil {
		return nil, fmt.Errorf("encode the backup: %w", err)
	}
	return append(fmt.Appendf(nil, "%s%d %x\n", magic, Format, sha256.Sum256(body.Bytes())), body.Bytes()...), nil
}

// Decode reads and checks a whole backup file. Errors call it name, and never quote it.
func Decode(r io.Reader, name string) (*Backup, error) {
	buffered := bufio.NewReader(r)
	if start, err := buffered.Peek(len(magic)); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("read the backup: %w", err)
	} else if string(start) != magic {
		return nil, fmt.Errorf(`%s is not a backup; name a file that "fleetgate backup" wrote`, name)
	}
	data, err := io.ReadAll(buffered)
	if err != nil {
		return nil, fmt.Errorf("read the backup: %w", err)
	}
	damaged := func(how string) error {
		return fmt.Errorf("%s is damaged: %s; copy it again, or use another backup", name, how)
	}
	line, body, _ := bytes.Cut(data[len(magic):], []byte("\n"))
	number, sum, _ := strings.Cut(string(line), " ")
	switch format, err := strconv.Atoi(number); {
	case err != nil || format < 1:
		return nil, damaged("it has no format number")
	case format > Format:
		return nil, fmt.Errorf("%s has format %d, but this fleetgate knows only format %d; restore it with a newer fleetgate", name, format, Format)
	case sum != fmt.Sprintf("%x", sha256.Sum256(body)):
		return nil, damaged("its checksum does not match")
	}
	var b Backup
	unzipped, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil || json.NewDecoder(unzipped).Decode(&b) != nil || len(b.Values[etcd.AuthorityKey]) == 0 {
		return nil, damaged("it holds no gateway's state")
	}
	for key := range b.Values {
		if !isValueKey(key) {
			return nil, damaged("it holds a key that is not a gateway's")
		}
	}
	return &b, nil
}

// Save writes the backup to a private file in one step. It replaces only an empty file or another backup.
func (b *Backup) Save(path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if ok, err := replaceable(path); err != nil {
		return fmt.Errorf("write the backup: %w", err)
	} else if !ok {
		return fmt.Errorf("%s exists and is not a backup; name another file, or - for standard output", path)
	}
	data, err := b.Encode()
	if err != nil {
		return err
	}
	return datadir.WriteFile(path, data)
}

func replaceable(path string) (bool, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil || !info.Mode().IsRegular() {
		return false, err
	}
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	start, err := io.ReadAll(io.LimitReader(file, int64(len(magic))))
	return strings.HasPrefix(magic, string(start)), err
}
