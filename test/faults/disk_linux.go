package faults

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

func diskFaults() []kind {
	return []kind{{"gateway's disk full", history.Downs, history.Everything, nil, brief, fillDisk}}
}

// fillDisk makes every write of the gateway to a file fail. Unlike a small file system, a limit on
// the size of files needs no privilege.
func fillDisk(_ context.Context, t target) (repair, error) {
	return func(ctx context.Context) error {
		t.gateway.Kill()
		return t.gateway.Start(ctx)
	}, unix.Prlimit(t.gateway.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil)
}
