package history

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// firstLists is how long after the start of a history a stream still counts as one that it began with.
const firstLists = time.Minute

// A Window reads the changes after one time and up to another. It belongs to one goroutine, holds nothing that must be
// released, and its errors are Statuses.
type Window struct {
	*reader
	// Since has been moved up to where the history begins, if Clipped is set. Begun is then when the streams that it began with
	// were all being recorded, and otherwise equals Since. What lies before that is no interruption.
	Since, Begun, Until time.Time
	Clipped             bool
	// Pruned says that the history had begun earlier, and has given that part up.
	Pruned bool
	// spans has those of each stream that reach into the window, in order.
	spans map[int64][]span
}

// Between returns the Window of two times that are not in the future. One that ends before the span is a 400.
func (s *Store) Between(ctx context.Context, since, until time.Time) (*Window, error) {
	r, err := s.newReader(ctx, nanosOf(until))
	if err != nil {
		return nil, err
	}
	return r.window(ctx, since, until, "")
}

// window reads the spans of the streams that a condition leaves. That is empty, or starts with AND.
func (r *reader) window(ctx context.Context, since, until time.Time, condition string, args ...any) (*Window, error) {
	if nanosOf(until) < r.store.reach(r.meta) {
		return nil, r.errBeforeSpan(nanosOf(until))
	}
	r.earliest = max(nanosOf(since), r.store.reach(r.meta))
	w := &Window{reader: r, Since: timeOf(r.earliest), Until: until.UTC(), Clipped: r.earliest > nanosOf(since), spans: map[int64][]span{}}
	err := r.exchange(ctx, func(ctx context.Context) error {
		return r.db.Query(ctx, scanSpans(func(s span) { w.spans[s.stream] = append(w.spans[s.stream], s) }),
			"SELECT "+spanColumns+" FROM history_spans WHERE finish > ? AND start <= ?"+condition, append([]any{min(r.earliest, r.meta.through), w.through()}, args...)...)
	})
	w.Begun = w.Since
	for _, spans := range w.spans {
		slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
		switch listed := timeOf(spans[len(spans)-1].listed); {
		case !w.Clipped || listed.UnixNano() == 0:
		case listed.Before(w.Since):
			w.Pruned = true
		case listed.After(w.Begun) && listed.Sub(w.Since) < firstLists:
			w.Begun = listed
		}
	}
	return w, err
}

// through returns the end of the part of the window that has been committed.
func (w *Window) through() int64 { return min(w.Until.UnixNano(), w.meta.through) }

// Through returns the time up to which the Window has all the changes that will ever be recorded.
func (w *Window) Through() time.Time { return timeOf(max(w.through(), w.Since.UnixNano())) }

// Recorded returns the streams that were looked at within the window.
func (w *Window) Recorded() (streams []Stream) {
	for id := range w.spans {
		if s := (Stream{w.types[uint32(id)], w.clusters[uint32(id>>32)]}); s.Type != nil && s.Cluster != nil {
			streams = append(streams, s)
		}
	}
	return streams
}

// An Interruption is a time in which changes may be missing, and the state of the stream at its start.
type Interruption struct {
	From, To time.Time
	State    fleet.SyncState
}

// Interruptions returns those of a stream up to a time, in order. The stream may have no Cluster.
func (w *Window) Interruptions(s Stream, until time.Time) (found []Interruption) {
	var spans []span
	if s.Cluster != nil {
		spans = w.spans[s.id()]
	}
	at, end := w.Begun.UnixNano(), until.UnixNano()
	lack := func(to int64, state fleet.SyncState) {
		if to = min(to, end); to <= at {
			return
		}
		if n := len(found); n > 0 && found[n-1].To.UnixNano() == at {
			found[n-1].To = timeOf(to)
		} else {
			found = append(found, Interruption{timeOf(at), timeOf(to), state})
		}
		at = to
	}
	for _, s := range spans {
		lack(s.start, fleet.Unrecorded)
		finish := min(s.finish, w.meta.through)
		if s.state != fleet.Synced {
			lack(finish, s.state)
		}
		at = max(at, finish)
	}
	lack(end, fleet.Unrecorded)
	return found
}
