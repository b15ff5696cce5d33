package query

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// After this long, a scan yields its core to the next scan that is waiting.
	scanTurn = 2 * time.Millisecond
	// Fewer rows are not worth a further goroutine.
	rowsPerWorker = 64
)

// Row is an object with what the fleet knows about it.
type Row struct {
	Object        *object.Object
	ClusterLabels labels.Set
	// Version is the one that the view shows. Zero means the member's.
	Version int64
}

// Rows is a list to filter, sort or count. Both methods must be safe for concurrent use.
type Rows interface {
	Len() int
	Row(i int) Row
}

// cores is a semaphore that limits all scans together to one busy goroutine for each core, so that other requests are
// still served. Each token is a buffer to unpack objects into.
type cores chan *object.Unpacked

func newCores() cores {
	c := make(cores, runtime.GOMAXPROCS(0))
	for range cap(c) {
		c <- &object.Unpacked{}
	}
	return c
}

// scan visits each index below n, in parallel. The first error, or the end of ctx, stops it.
// visit may unpack its row's object into u.
func (c cores) scan(ctx context.Context, n int, visit func(i int, u *object.Unpacked) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var next atomic.Int64
	turn := func(u *object.Unpacked) {
		defer func() { c <- u }()
		for start := time.Now(); time.Since(start) < scanTurn && ctx.Err() == nil; {
			i := int(next.Add(1)) - 1
			if i >= n {
				return
			}
			if err := visit(i, u); err != nil {
				stop(err)
			}
		}
	}
	work := func() {
		for next.Load() < int64(n) && ctx.Err() == nil {
			select {
			case u := <-c:
				turn(u)
			case <-ctx.Done():
			}
		}
	}
	var workers sync.WaitGroup
	for range min(cap(c), n/rowsPerWorker) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
	return context.Cause(ctx)
}
