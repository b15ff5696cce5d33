package fleet

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
)

// token is a continue token. It carries no rights: each page is judged as a new request.
type token struct {
	// Version and Head name the snapshot of a cached list. After is the last key sent of it, or of a sorted live list.
	Version int64      `json:"version,omitempty"`
	Head    int64      `json:"head,omitempty"`
	After   object.Key `json:"after,omitempty"`
	// Sent is how many objects of a sorted list have been sent. In a live one, Sum is the sum of their keys' hashes.
	Sent int    `json:"sent,omitempty"`
	Sum  uint64 `json:"sum,omitempty"`

	// Cluster is where a live list goes on: in Namespace if those are read one by one, and with
	// Member, that member's own token, if it has begun there.
	Cluster   string `json:"cluster,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Member    string `json:"member,omitempty"`
	// Missing are the clusters that have failed a live list so far, with commas between them.
	Missing string `json:"missing,omitempty"`
	// Chunk and Pace carry over what a live list has learned; see liveScan.
	Chunk int           `json:"chunk,omitempty"`
	Pace  time.Duration `json:"pace,omitempty"`
}

func (t token) String() string {
	text, _ := json.Marshal(t) // numbers and strings always encode
	return base64.RawURLEncoding.EncodeToString(text)
}

// parseToken returns the zero token for "".
func parseToken(text string) (t token, err error) {
	if text == "" {
		return t, nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(text)
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	if err == nil && decoder.Decode(&t) == nil {
		isCached := store.IsGatewayVersion(t.Version) && t.After != "" && t.Sent >= 0 && t.Cluster == "" && t.Member == ""
		if isLive := t.Cluster != "" && t.Version == 0 && t.Sent >= 0 && t.Chunk >= 0 && t.Pace >= 0; isCached || isLive {
			return t, nil
		}
	}
	return token{}, badRequest("invalid continue token: it is not one that this view gave out; list again without it")
}

// snapshots keeps the snapshots of unfinished paged lists, so that a list may outlast the history.
// A page whose snapshot is gone is rebuilt from the history while that lasts.
type snapshots struct {
	quota *quota
	idle  time.Duration

	mu   sync.Mutex
	pins map[pinKey]*pin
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
	snapshot *paged
	readers  int
	used     time.Time
}

func newSnapshots(q *quota, idle time.Duration) *snapshots {
	return &snapshots{quota: q, idle: idle, pins: map[pinKey]*pin{}}
}

// open keeps a snapshot for one more list, or returns a 429.
func (s *snapshots) open(key pinKey, snapshot *paged) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pins[key]
	if p == nil {
		if err := s.quota.take(key.user); err != nil {
			return err
		}
		p = &pin{}
		s.pins[key] = p
	}
	// The newest one wins: the objects are the same, but the view may have changed in between,
	// and then the lists that began earlier are refused their next page anyway.
	if p.snapshot == nil || snapshot.Version > p.snapshot.Version {
		p.snapshot = snapshot
	}
	p.readers, p.used = p.readers+1, time.Now()
	return nil
}

// find returns a kept snapshot, or nil.
func (s *snapshots) find(key pinKey) *paged {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pins[key]
	if p == nil {
		return nil
	}
	p.used = time.Now()
	return p.snapshot
}

// finish notes that one list has had its last page.
func (s *snapshots) finish(key pinKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.pins[key]; p != nil {
		if p.readers--; p.readers == 0 {
			s.dropLocked(key)
		}
	}
}

func (s *snapshots) expire(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, p := range s.pins {
		if now.Sub(p.used) > s.idle {
			s.dropLocked(key)
		}
	}
}

func (s *snapshots) dropLocked(key pinKey) {
	delete(s.pins, key)
	s.quota.give(key.user)
}
