package datadir

import (
	"fmt"
	"syscall"
)

// ReserveBytes is what the checkpoint and the history leave free on their disk. The embedded etcd shares that disk, and
// must always find room for its next log files and for a defragmented copy of its database.
const ReserveBytes = 256 << 20

// FreeBytes returns how much this user may still write to the disk of a folder.
func FreeBytes(folder string) (int64, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(folder, &stat)
	return int64(stat.Bavail) * int64(stat.Bsize), err //nolint:unconvert // The fields' types differ between systems.
}

// CheckRoom returns an error unless the reserve is still free after that many more bytes.
func CheckRoom(free, bytes int64) error {
	if free-bytes < ReserveBytes {
		return fmt.Errorf("the disk has %d MiB free; this needs %d MiB more, and leaves %d MiB for etcd", free>>20, bytes>>20, ReserveBytes>>20)
	}
	return nil
}
