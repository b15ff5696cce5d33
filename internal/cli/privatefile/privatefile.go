// Package privatefile keeps the file that a command's output is redirected to from other users.
package privatefile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

const others fs.FileMode = 0o077

// Restrict takes away all rights but the owner's if out is a regular file, which a shell creates readable by
// everybody. A command calls it before it prints a credential, and prints none if it fails.
func Restrict(out io.Writer) error {
	file, ok := out.(*os.File)
	if !ok {
		return nil
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() && info.Mode()&others != 0 {
		err = file.Chmod(info.Mode().Perm() &^ others)
		if err == nil {
			info, err = file.Stat()
			if err == nil && info.Mode()&others != 0 {
				err = errors.New("its file system ignores modes")
			}
		}
	}
	if err != nil {
		return fmt.Errorf("the output would hold a credential, and its file cannot be made private: %w; write to a file of your own, or to a pipe", err)
	}
	return nil
}
