package faults

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

func diskFaults() []kind {
	return []kind{{"gateway's disk full", history.Downs, history.Everything, nil, brief, outage(history.DiskFull, fillDisk)}}
}

func diskMishaps() []mishap {
	return []mishap{{"the disk is full for a while", history.DiskFull, fillRecordersDisk}}
}

// fillDisk restarts the gateway afterwards, since its embedded etcd does not outlive a failed write.
func fillDisk(_ context.Context, t target) (repair, error) {
	_, err := forbidWrites(t.gateway.PID())
	return func(ctx context.Context) error {
		t.gateway.Kill()
		return t.gateway.Start(ctx)
	}, err
}

func fillRecordersDisk(_ *archive, recorder *replica) (repair, error) {
	return forbidWrites(recorder.gateway.PID())
}

// forbidWrites makes every write of a process to a file fail. Unlike a small file system, a limit on
// the size of files needs no privilege.
func forbidWrites(pid int) (repair, error) {
	var usual unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &usual); err != nil {
		return nil, err
	}
	return func(context.Context) error { return unix.Prlimit(pid, unix.RLIMIT_FSIZE, &usual, nil) },
		unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Max: usual.Max}, nil)
}
