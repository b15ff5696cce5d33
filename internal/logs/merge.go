package logs

import (
	"container/heap"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// queueBytes is what a queue holds before its stream must wait. An entry counts as entryBytes and its text.
	queueBytes, entryBytes = 16 << 10, 256
	// batchBytes is about the most that one take returns.
	batchBytes = 256 << 10

	// patience is how long the merge waits for a log that has more to give, if logs are not followed.
	patience = 5 * time.Second

	// The rest is for followed logs, which do not say where their old lines end. The merge waits openingPatience for
	// a log that is being opened, and for one whose queue was full. It waits quiet for any other after an old line.
	openingPatience, quiet = time.Second, 100 * time.Millisecond
	// A new line waits at least leastHold for earlier ones that are on their way, and at most longestHold.
	leastHold, longestHold = 200 * time.Millisecond, time.Second
	// longestOldHold is longestHold for a line from before the request.
	longestOldHold = 10 * time.Second
)

// An entry is an event in a queue.
type entry struct {
	fleet.LogEvent
	arrived time.Time
	// held is line.held.
	held int64
}

func (e *entry) size() int { return entryBytes + len(e.Text) }

// A queue holds one stream's events, in order. The merge's lock guards all but the channels.
type queue struct {
	room, emptied chan struct{}
	// entries is the end of store that has not been taken.
	entries, store []entry
	bytes          int
	// awaited is until when the other queues wait for this one if it is empty.
	awaited time.Time
	// crowded means that the stream has had to wait for room. An overdue queue is sent out of order until its stream has caught up.
	crowded, overdue, closed bool
	// order breaks ties.
	order int
}

// A merge orders the lines of many queues by time. One goroutine takes, and one for each queue puts.
//
// The earliest line goes once no empty queue is awaited, and each wait has an end, so a silent stream holds nothing up
// for long. If logs are followed, a line that has waited too long goes out of order, so no stream starves behind a flood.
type merge struct {
	follow bool
	start  time.Time
	wake   chan struct{}

	mu     sync.Mutex // guards the rest, and the queues
	queues []*queue
	added  int
	heads  byHead
	// turn is the index of the queue that comes first among the overdue ones.
	turn int
}

func newMerge(follow bool) *merge {
	return &merge{follow: follow, start: time.Now(), wake: make(chan struct{}, 1)}
}

// add returns a new queue, for whose first lines the others wait if awaited is set.
func (m *merge) add(awaited bool) *queue {
	m.mu.Lock()
	defer m.mu.Unlock()
	q := &queue{room: make(chan struct{}, 1), emptied: make(chan struct{}), order: m.added}
	if awaited && m.follow {
		q.awaited = time.Now().Add(openingPatience)
	} else if awaited {
		q.awaited = time.Now().Add(patience)
	}
	m.queues, m.added = append(m.queues, q), m.added+1
	return q
}

// put appends entries once the queue has room. caughtUp says that no old line is to follow. Without entries, it says that the log has been opened.
func (m *merge) put(ctx context.Context, q *queue, entries []entry, caughtUp bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for q.crowded = false; q.bytes >= queueBytes; {
		q.crowded = true
		m.mu.Unlock()
		select {
		case <-q.room:
		case <-ctx.Done():
		}
		if m.mu.Lock(); ctx.Err() != nil {
			return
		}
	}
	now := time.Now()
	if len(q.entries)+len(entries) > cap(q.entries) {
		kept := copy(q.store, q.entries)
		clear(q.store[kept:])
		q.store = q.store[:kept]
	}
	left := len(q.entries)
	for _, e := range entries {
		e.arrived = now
		q.store, q.bytes = append(q.store, e), q.bytes+e.size()
	}
	q.entries = q.store[len(q.store)-left-len(entries):]
	switch {
	case !m.follow:
		q.awaited = now.Add(patience)
	case caughtUp || len(entries) > 0 && !entries[len(entries)-1].Time.Before(m.start):
		q.awaited = time.Time{}
	default:
		q.awaited = now.Add(quiet)
	}
	wakeup.Signal(m.wake)
}

// close says that nothing more is put.
func (m *merge) close(q *queue) {
	m.mu.Lock()
	defer m.mu.Unlock()
	q.closed = true
	wakeup.Signal(m.wake)
}

// awaitEmpty returns once a closed queue's entries have been taken.
func (m *merge) awaitEmpty(ctx context.Context, q *queue) {
	select {
	case <-q.emptied:
	case <-ctx.Done():
	}
}

// A batch is what one take returns.
type batch struct {
	events []fleet.LogEvent
	bytes  int
	// held is the request's memory that the events hold.
	held int64
}

// take adds the events that are due to b. If there are none, it is worth calling again after a signal on wake,
// or at next unless that is zero. done means that all queues are closed and empty.
func (m *merge) take(b *batch) (next time.Time, done bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.queues = slices.DeleteFunc(m.queues, func(q *queue) bool {
		over := q.closed && len(q.entries) == 0
		if over {
			close(q.emptied)
		}
		return over
	})
	if m.follow {
		next = m.takeOverdueLocked(b, now)
	}
	if due := m.takeInOrderLocked(b, now); next.IsZero() || !due.IsZero() && due.Before(next) {
		next = due
	}
	return next, len(m.queues) == 0
}

// takeOverdueLocked empties the overdue queues in turn, and returns when the next one becomes overdue.
func (m *merge) takeOverdueLocked(b *batch, now time.Time) (next time.Time) {
	for range m.queues {
		if b.bytes >= batchBytes {
			break
		}
		m.turn = (m.turn + 1) % len(m.queues)
		q := m.queues[m.turn]
		if len(q.entries) == 0 {
			continue
		}
		due := q.entries[0].arrived.Add(longestHold)
		if q.entries[0].Time.Before(m.start) {
			due = q.entries[0].arrived.Add(longestOldHold)
		}
		if q.overdue || !now.Before(due) {
			for q.overdue = q.crowded || q.bytes >= queueBytes; len(q.entries) > 0; {
				m.popLocked(q, b, now)
			}
		} else if next.IsZero() || due.Before(next) {
			next = due
		}
	}
	return next
}

// takeInOrderLocked takes the earliest lines, and returns until when the next one has to wait.
func (m *merge) takeInOrderLocked(b *batch, now time.Time) (until time.Time) {
	m.heads = m.heads[:0]
	for _, q := range m.queues {
		if m.skipToLineLocked(q, b, now) {
			m.heads = append(m.heads, q)
		} else if q.isAwaited(now) && q.awaited.After(until) {
			until = q.awaited
		}
	}
	if !until.IsZero() {
		return until
	}
	for heap.Init(&m.heads); len(m.heads) > 0 && b.bytes < batchBytes; {
		q := m.heads[0]
		if head := &q.entries[0]; m.follow && !head.Time.Before(m.start) && !q.crowded && q.bytes < queueBytes && now.Sub(head.arrived) < leastHold {
			return head.arrived.Add(leastHold)
		}
		m.popLocked(q, b, now)
		switch {
		case m.skipToLineLocked(q, b, now):
			heap.Fix(&m.heads, 0)
		case q.isAwaited(now):
			return q.awaited
		default:
			heap.Pop(&m.heads)
		}
	}
	return until
}

// skipToLineLocked takes the events before a queue's next line, which wait for nothing, and reports whether there is one.
func (m *merge) skipToLineLocked(q *queue, b *batch, now time.Time) bool {
	for len(q.entries) > 0 && q.entries[0].Type != fleet.LogLine {
		m.popLocked(q, b, now)
	}
	return len(q.entries) > 0
}

func (m *merge) popLocked(q *queue, b *batch, now time.Time) {
	e := &q.entries[0]
	size, wasFull := e.size(), q.bytes >= queueBytes
	b.events, b.bytes, b.held = append(b.events, e.LogEvent), b.bytes+size, b.held+e.held
	// The time for which a stream has waited for the merge does not count against it.
	if wasFull && !m.follow {
		q.awaited = now.Add(patience)
	} else if wasFull && !q.awaited.IsZero() {
		q.awaited = now.Add(openingPatience)
	}
	*e = entry{}
	if q.entries, q.bytes = q.entries[1:], q.bytes-size; wasFull && q.bytes < queueBytes {
		wakeup.Signal(q.room)
	}
}

func (q *queue) isAwaited(now time.Time) bool { return !q.closed && !q.overdue && q.awaited.After(now) }

// byHead is a heap of queues that start with a line.
type byHead []*queue

func (h byHead) Len() int      { return len(h) }
func (h byHead) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byHead) Push(q any)   { *h = append(*h, q.(*queue)) }

func (h byHead) Less(i, j int) bool {
	if order := h[i].entries[0].Time.Compare(h[j].entries[0].Time); order != 0 {
		return order < 0
	}
	return h[i].order < h[j].order
}

func (h *byHead) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
