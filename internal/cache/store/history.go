package store

import (
	"sort"
	"sync/atomic"
	"unsafe"
)

// Event is one change: an addition has no Prev, a deletion no Cur.
type Event struct {
	Version   int64
	Prev, Cur *Entry
	// Final is the state in which a member deleted the object, if it told.
	Final *Entry
}

// size counts what only the history keeps alive. Cur is in the tree, or is a later event's Prev.
func (e Event) size() int64 {
	n := int64(unsafe.Sizeof(e))
	if e.Prev != nil {
		n += e.Prev.size()
	}
	if e.Final != nil {
		n += e.Final.size()
	}
	return n
}

// Budget bounds the bytes of history, for each store and for all together.
type Budget struct {
	each, total  int64
	used, stores atomic.Int64
}

// NewBudget returns a budget with the given bounds.
func NewBudget(each, total int64) *Budget { return &Budget{each: each, total: total} }

// exceededBy reports whether a store with that much history must shed some. Past the total, only
// stores above an equal share do, so that a busy type cannot take a quiet one's history.
func (b *Budget) exceededBy(bytes int64) bool {
	return bytes > b.each || b.used.Load() > b.total && bytes > b.total/max(1, b.stores.Load())
}

const chunkEvents = 256

// history is a store's changes after floor, in order. It is kept in chunks, so that neither
// growing nor shrinking copies it.
type history struct {
	budget *Budget
	chunks [][]Event // none is empty
	bytes  int64
	floor  int64
}

func (h *history) add(event Event) {
	if n := len(h.chunks); n == 0 || len(h.chunks[n-1]) == cap(h.chunks[n-1]) {
		h.chunks = append(h.chunks, make([]Event, 0, chunkEvents))
	}
	last := &h.chunks[len(h.chunks)-1]
	*last = append(*last, event)
	h.account(event.size())
	// The newest event stays whatever its size, so that a watcher that keeps up gets it.
	for h.budget.exceededBy(h.bytes) && h.chunks[0][0].Version < event.Version {
		h.dropOldest()
	}
}

func (h *history) forget(through int64) {
	for len(h.chunks) > 0 && h.chunks[0][0].Version <= through {
		h.dropOldest()
	}
}

func (h *history) dropOldest() {
	first := h.chunks[0]
	h.floor = first[0].Version
	h.account(-first[0].size())
	first[0] = Event{}
	if h.chunks[0] = first[1:]; len(first) == 1 {
		h.chunks[0] = nil
		h.chunks = h.chunks[1:]
	}
}

func (h *history) account(bytes int64) {
	h.bytes += bytes
	h.budget.used.Add(bytes)
}

// appendAfter appends up to limit events that are later than a version.
func (h *history) appendAfter(dst []Event, version int64, limit int) []Event {
	first := sort.Search(len(h.chunks), func(i int) bool { return h.chunks[i][len(h.chunks[i])-1].Version > version })
	for _, chunk := range h.chunks[first:] {
		chunk = chunk[sort.Search(len(chunk), func(i int) bool { return chunk[i].Version > version }):]
		chunk = chunk[:min(len(chunk), limit)]
		if dst, limit = append(dst, chunk...), limit-len(chunk); limit == 0 {
			break
		}
	}
	return dst
}
