package query

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/internal/object"
)

// A worker takes this many rows at a time, and looks at its context in between.
const scanChunk = 64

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

// scan calls a visitor for each index below n, on all cores. Each worker gets a visitor of its own.
// The first error, or the end of ctx, stops them all.
func scan(ctx context.Context, n int, newVisitor func(*object.Unpacked) func(i int) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var next atomic.Int64
	work := func() {
		visit := newVisitor(&object.Unpacked{})
		for ctx.Err() == nil {
			end := int(next.Add(scanChunk))
			if end-scanChunk >= n {
				return
			}
			for i := end - scanChunk; i < min(end, n); i++ {
				if err := visit(i); err != nil {
					stop(err)
					return
				}
			}
		}
	}
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), n/scanChunk) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
	return context.Cause(ctx)
}

// Verdicts is the outcome of Filter.
type Verdicts struct {
	// Matches has one element for each row.
	Matches []bool
	// Failure is set if the expression was tried, and could be evaluated on no row. That is more
	// likely a mistake in it than an answer.
	Failure error
	// Evaluated is set if it could be evaluated on some row.
	Evaluated bool
}

// Filter applies MatchesContent to rows, on all cores.
func (q *Query) Filter(ctx context.Context, rows Rows) (Verdicts, error) {
	v := Verdicts{Matches: make([]bool, rows.Len())}
	var failure atomic.Pointer[failedError]
	var evaluated atomic.Bool
	err := scan(ctx, rows.Len(), func(u *object.Unpacked) func(int) error {
		return func(i int) (err error) {
			row := rows.Row(i)
			if v.Matches[i] = q.matchesFields(row.Object, u); !v.Matches[i] || q.where == nil {
				return nil
			}
			v.Matches[i], err = q.where.matches(row, u)
			if failed, ok := errors.AsType[failedError](err); ok {
				failure.CompareAndSwap(nil, &failed)
				return nil
			}
			if !evaluated.Load() {
				evaluated.Store(true)
			}
			return err
		}
	})
	if v.Evaluated = evaluated.Load(); !v.Evaluated && failure.Load() != nil {
		v.Failure = *failure.Load()
	}
	return v, err
}
