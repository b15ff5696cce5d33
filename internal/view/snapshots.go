package view

import (
	"container/list"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

const (
	// maxPinnedBytes bounds what the kept snapshots hold beside objects: their order, and their requests.
	maxPinnedBytes = 64 << 20
	// A byte of a request's selectors takes about this many once they are parsed.
	selectorFactor = 8
	pointerBytes   = 8
)

// snapshots keeps the snapshots of unfinished paged lists, so that a list may outlast the change log.
// A page whose snapshot is gone is rebuilt from the change log while that lasts.
//
// A new snapshot is always kept. Room is made at the cost of the user who holds the most, so that
// lists which nobody finishes push out their own kind first.
type snapshots struct {
	total, each int
	idle        time.Duration

	mu      sync.Mutex
	pins    map[pinKey]*pin
	holders map[string]*holder
	bytes   int64
}

// paged is what the pages of one list come from.
type paged struct {
	*store.Snapshot
	// sorted is the whole answer if the query has an order of its own, and nil otherwise.
	sorted rows
}

// pinKey is equal for lists that can share a snapshot.
type pinKey struct {
	store         *store.Store
	head          int64
	user, request string
	// A snapshot holds the rights of whoever took it, as they were then.
	identity    access.Identity
	rightsSince int64
}

type pin struct {
	key      pinKey
	snapshot *paged
	bytes    int64
	readers  int
	used     time.Time
	place    *list.Element
}

// holder is what one user has kept.
type holder struct {
	pins  list.List // of *pin, the longest unused first
	bytes int64
}

func (h *holder) oldest() *pin { return h.pins.Front().Value.(*pin) }

func newSnapshots(total, each int, idle time.Duration) *snapshots {
	return &snapshots{total: total, each: each, idle: idle, pins: map[pinKey]*pin{}, holders: map[string]*holder{}}
}

// keep keeps a snapshot for one more list.
func (s *snapshots) keep(key pinKey, snapshot *paged) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pins[key]
	if p == nil {
		p = &pin{key: key, snapshot: snapshot, bytes: int64(selectorFactor*len(key.request) + pointerBytes*(cap(snapshot.sorted)+snapshot.Gathered()))}
		s.makeRoomLocked(p)
		h := s.holders[key.user]
		if h == nil {
			h = &holder{}
		}
		s.pins[key], s.holders[key.user], p.place = p, h, h.pins.PushBack(p)
		s.bytes, h.bytes = s.bytes+p.bytes, h.bytes+p.bytes
	}
	// The newest one wins: the objects are the same, but the view may have changed in between,
	// and then the lists that began earlier are refused their next page anyway.
	if snapshot.Version > p.snapshot.Version {
		p.snapshot = snapshot
	}
	p.readers++
	s.touchLocked(p)
}

func (s *snapshots) makeRoomLocked(p *pin) {
	if h := s.holders[p.key.user]; h != nil && h.pins.Len() >= s.each {
		s.dropLocked(h.oldest())
	}
	if len(s.pins) >= s.total {
		s.dropFromLargestLocked(func(h *holder) int64 { return int64(h.pins.Len()) })
	}
	for len(s.pins) > 0 && s.bytes+p.bytes > maxPinnedBytes {
		s.dropFromLargestLocked(func(h *holder) int64 { return h.bytes })
	}
}

func (s *snapshots) dropFromLargestLocked(size func(*holder) int64) {
	var largest *holder
	for _, h := range s.holders {
		if largest == nil || size(h) > size(largest) || size(h) == size(largest) && h.oldest().used.Before(largest.oldest().used) {
			largest = h
		}
	}
	s.dropLocked(largest.oldest())
}

func (s *snapshots) touchLocked(p *pin) {
	p.used = time.Now()
	s.holders[p.key.user].pins.MoveToBack(p.place)
}

// find returns a kept snapshot, or nil.
func (s *snapshots) find(key pinKey) *paged {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pins[key]
	if p == nil {
		return nil
	}
	s.touchLocked(p)
	return p.snapshot
}

// finish notes that one list has had its last page.
func (s *snapshots) finish(key pinKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.pins[key]; p != nil {
		p.readers--
		if p.readers == 0 {
			s.dropLocked(p)
		}
	}
}

func (s *snapshots) expire(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pins {
		if now.Sub(p.used) > s.idle {
			s.dropLocked(p)
		}
	}
}

func (s *snapshots) dropLocked(p *pin) {
	h := s.holders[p.key.user]
	delete(s.pins, p.key)
	s.bytes, h.bytes = s.bytes-p.bytes, h.bytes-p.bytes
	h.pins.Remove(p.place)
	if h.pins.Len() == 0 {
		delete(s.holders, p.key.user)
	}
}
