package checkpoint

import (
	"context"
	"fmt"
	"io"
	"syscall"
)

// reserveBytes is what the checkpoint leaves free on its disk. The embedded etcd shares that disk, and
// must always find room for its next log files and for a defragmented copy of its database.
const reserveBytes = 256 << 20

// freeBytes returns how much this user may still write to the disk of a folder.
func freeBytes(folder string) (int64, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(folder, &stat)
	return int64(stat.Bavail) * int64(stat.Bsize), err //nolint:unconvert // The fields' types differ between systems.
}

// checkRoom returns an error unless the reserve is still free after that many more bytes.
func (k *Keeper) checkRoom(bytes int64) error {
	free, err := k.freeBytes(k.folder)
	if err == nil && free-bytes < reserveBytes {
		err = fmt.Errorf("the disk has %d MiB free; the checkpoint needs %d MiB more, and leaves %d MiB for etcd", free>>20, bytes>>20, reserveBytes>>20)
	}
	return err
}

// writerFunc lets a function stand before each write.
type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

// guarded returns a writer that fails once ctx has ended, and before it would use up the reserve.
func (k *Keeper) guarded(ctx context.Context, out io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if err := k.checkRoom(int64(len(p))); err != nil {
			return 0, err
		}
		return out.Write(p)
	})
}
