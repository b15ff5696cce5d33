package datadir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// partialPrefix starts the name of a file that is still being written.
const partialPrefix = ".fleetgate-partial-"

// WriteFile replaces the file at path with one that only its owner can read, creating private
// parent folders as needed. Readers, and a start after a crash, find the old content or the new.
func WriteFile(path string, data []byte) error {
	return Replace(path, func(out io.Writer) error {
		_, err := out.Write(data)
		return err
	})
}

// Replace is WriteFile for content that a function writes. If that fails, the old file stays.
func Replace(path string, write func(io.Writer) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("write %s: %w", path, err)
		}
	}()
	parent := filepath.Dir(path)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(parent, partialPrefix)
	if err != nil {
		return err
	}
	if err = write(temp); err == nil {
		err = temp.Sync()
	}
	err = errors.Join(err, temp.Close())
	if err == nil {
		err = Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
}

// removePartial deletes the files that a killed process was writing in folder, since they may hold credentials.
// The caller must hold the folder's lock.
func removePartial(folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), partialPrefix) {
			if err := os.Remove(filepath.Join(folder, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// Rename gives a file or folder another name in its folder, and returns once that would survive a crash.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
