// Package datadir manages the data folder of a gateway or an agent. Open locks the folder, makes it
// private and checks its format. WriteFile replaces a file so that a crash never leaves half of it.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const (
	// Format is the version of the folder's layout that this build writes. Format 1 is the same without revocations, restricted
	// credentials and guards. It needs no conversion, but a program that would ignore those must not open the folder again.
	Format = 2

	// EtcdFolder is the embedded etcd's place in the folder.
	EtcdFolder = "etcd"
	// CheckpointFolder is the place of the cache's checkpoint, which has a format of its own.
	CheckpointFolder = "checkpoint"
	// HistoryFolder is the place of the embedded history, which has one too.
	HistoryFolder = "history"

	// RevocationsFile holds a copy of the revocations.
	RevocationsFile = "revocations.json"

	formatFile = "format"
)

// ErrLocked means that another gateway has the folder open.
var ErrLocked = errors.New("locked by another fleetgate process")

// Dir is an open data folder.
type Dir struct {
	path string
	// The lock is on the folder itself, so no lock file can be left over or deleted by mistake.
	lock *os.File
}

// Open creates the folder if need be, locks it, closes it to other users, and deletes unfinished files.
// A folder that is locked or has a newer format is refused, and nothing in it changes.
func Open(path string) (*Dir, error) {
	if path == "" {
		return nil, errors.New("no data folder is named; set --data-dir")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("find the data folder: %w", err)
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("create data folder %s: %w", path, err)
	}
	lock, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("open data folder: %w", err)
	}
	d := &Dir{path: path, lock: lock}
	if err := d.claim(); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Dir) claim() error {
	switch err := syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
	case errors.Is(err, syscall.EWOULDBLOCK):
		return fmt.Errorf("data folder %s is %w; stop that one or choose another --data-dir", d.path, ErrLocked)
	case err != nil:
		return fmt.Errorf("lock data folder %s: %w", d.path, err)
	}
	format, err := CheckFormat(d.path)
	if err != nil {
		return err
	}
	info, err := d.lock.Stat()
	if err != nil {
		return fmt.Errorf("inspect data folder: %w", err)
	}
	// The sticky bit marks a folder such as /tmp, which must not be taken from its other users.
	if info.Mode()&fs.ModeSticky != 0 {
		return fmt.Errorf("data folder %s is shared between users; set --data-dir to a folder of its own", d.path)
	}
	if info.Mode().Perm() != 0o700 {
		if err := d.lock.Chmod(0o700); err != nil {
			return fmt.Errorf("make the data folder private: %w; set --data-dir to a folder that this user owns", err)
		}
	}
	if err := removePartial(d.path); err != nil {
		return fmt.Errorf("clear unfinished files from the data folder: %w; delete that file by hand", err)
	}
	if format > 0 {
		return nil
	}
	return d.mark(1)
}

// Upgrade gives the folder the current Format. Call it before the folder gets what an older program would
// ignore. An agent's folder never does, and a backup only reads.
func (d *Dir) Upgrade() error {
	if format, err := CheckFormat(d.path); err != nil || format == Format {
		return err
	}
	return d.mark(Format)
}

func (d *Dir) mark(format int) error {
	return WriteFile(d.Path(formatFile), []byte(strconv.Itoa(format)+"\n"))
}

// CheckFormat returns the format of the folder at path, or 0 if it has none yet. It fails if this build cannot use it.
func CheckFormat(path string) (int, error) {
	file := filepath.Join(path, formatFile)
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, fmt.Errorf("read the data folder's format: %w", err)
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || format < 1 {
		return 0, fmt.Errorf("%s holds no format number; restore it or choose another --data-dir", file)
	}
	if format > Format {
		return 0, fmt.Errorf("data folder %s has format %d, but this fleetgate knows only format %d; upgrade it or choose another --data-dir", path, format, Format)
	}
	return format, nil
}

// Path returns the absolute path of the folder, or of something in it.
func (d *Dir) Path(elem ...string) string {
	return filepath.Join(d.path, filepath.Join(elem...))
}

// Close releases the lock. So does the end of the process, however it comes.
func (d *Dir) Close() error {
	return d.lock.Close()
}
