package faults

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

// journal is the clock and the history of a run. Its methods may be called concurrently.
type journal struct {
	Options
	began  time.Time
	stamps atomic.Int64
	// delivered counts the events that watchers and informers have received.
	delivered atomic.Int64

	mu      sync.Mutex // guards history
	history history.History
}

func newJournal(o Options) *journal { return &journal{Options: o, began: time.Now()} }

func (j *journal) record(add func(*history.History)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	add(&j.history)
}

func (j *journal) now() time.Duration { return time.Since(j.began) }

func (j *journal) since(start time.Duration) history.Span {
	return history.Span{Start: start, End: j.now()}
}

// clock returns an instant of the run as the gateway takes it.
func (j *journal) clock(at time.Duration) string {
	return j.began.Add(at).UTC().Format(time.RFC3339Nano)
}

func (j *journal) newStamp() history.Stamp { return history.Stamp(j.stamps.Add(1)) }

// think is a client's pause between two requests. It reports whether the run goes on.
func (j *journal) think(ctx context.Context, random *rand.Rand, least, most time.Duration) bool {
	d := between(random, least, most)
	if j.Light {
		d *= lightSlowdown
	}
	return pause(ctx, d)
}
