package store

import (
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/internal/object"
)

// Event is one change: an addition has no Prev, a deletion no Cur.
type Event struct {
	Version   int64
	Prev, Cur *Entry
	// Final is the state in which a member deleted the object, if it told.
	Final *Entry

	unixNano int64
	// size counts what only the change log keeps alive. Cur is in the tree, or is a later event's Prev.
	size int64
}

// Time returns when the gateway learned of the change, by its own clock.
func (e Event) Time() time.Time { return time.Unix(0, e.unixNano) }

// Budget bounds the bytes of change log, for each store and for all together.
type Budget struct {
	each, total  int64
	used, stores atomic.Int64
}

// NewBudget returns a budget with the given bounds.
func NewBudget(each, total int64) *Budget { return &Budget{each: each, total: total} }

// exceededBy reports whether a store with that much change log must drop some. Past the total, only
// stores above an equal share do, so that a busy type cannot take a quiet one's change log.
func (b *Budget) exceededBy(bytes int64) bool {
	return bytes > b.each || b.used.Load() > b.total && bytes > b.total/max(1, b.stores.Load())
}

const chunkEvents = 256

// changeLog is a store's changes after floor, in order. It is kept in chunks, so that neither
// growing nor shrinking copies it.
type changeLog struct {
	budget *Budget
	chunks [][]Event // none is empty
	bytes  int64
	floor  int64
}

func (l *changeLog) add(event Event) {
	if n := len(l.chunks); n == 0 || len(l.chunks[n-1]) == cap(l.chunks[n-1]) {
		l.chunks = append(l.chunks, make([]Event, 0, chunkEvents))
	}
	last := &l.chunks[len(l.chunks)-1]
	*last = append(*last, event)
	l.account(event.size)
	// The newest event stays whatever its size, so that a watcher that keeps up gets it.
	for l.budget.exceededBy(l.bytes) && l.chunks[0][0].Version < event.Version {
		l.dropOldest()
	}
}

func (l *changeLog) dropOldest() {
	first := l.chunks[0]
	l.floor = first[0].Version
	l.account(-first[0].size)
	first[0] = Event{}
	l.chunks[0] = first[1:]
	if len(first) == 1 {
		l.chunks[0] = nil
		l.chunks = l.chunks[1:]
	}
}

func (l *changeLog) account(bytes int64) {
	l.bytes += bytes
	l.budget.used.Add(bytes)
}

// appendAfter appends up to limit events that are later than a version.
func (l *changeLog) appendAfter(dst []Event, version int64, limit int) []Event {
	first := sort.Search(len(l.chunks), func(i int) bool { return l.chunks[i][len(l.chunks[i])-1].Version > version })
	for _, chunk := range l.chunks[first:] {
		chunk = chunk[sort.Search(len(chunk), func(i int) bool { return chunk[i].Version > version }):]
		chunk = chunk[:min(len(chunk), limit)]
		dst, limit = append(dst, chunk...), limit-len(chunk)
		if limit == 0 {
			break
		}
	}
	return dst
}

// VersionOf returns the version of an object's state at a member's version, or zero if that is
// neither its current state nor a very recent one.
func (s *Store) VersionOf(key object.Key, memberVersion string) int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if e, ok := s.tree.Get(probe(key)); ok && e.MemberVersion() == memberVersion {
		return e.Version
	}
	for _, chunk := range slices.Backward(s.log.chunks[max(0, len(s.log.chunks)-2):]) {
		for _, event := range slices.Backward(chunk) {
			if e := event.Prev; e != nil && e.Key() == key && e.MemberVersion() == memberVersion {
				return e.Version
			}
		}
	}
	return 0
}
