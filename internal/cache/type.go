package cache

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// maxAskedNamespaces bounds the namespaces that are cached one by one for a type. Past it, a
// cluster that refuses a cluster-wide list is reported as a gap in further namespaces.
const maxAskedNamespaces = 512

// Type is one cached resource type: its store, and a follower for each member.
type Type struct {
	Resource member.Resource
	Store    *store.Store

	cache   *Cache
	objects *object.Type
	lists   chan struct{} // slots for lists under way
	warned  atomic.Bool   // warnings is not empty

	mu        sync.Mutex // guards the fields below and the followers' shared state; never held across I/O
	followers map[*Member]*follower
	unsure    map[*follower]struct{} // followers that are not complete in all namespaces
	leaving   map[string]*follower   // followers of removed members that still delete their objects
	warnings  map[*follower][]string
	running   int
	changed   chan struct{}
	closed    bool

	hidden        map[string]map[*store.Cluster]visibility // by namespace; an inner map is replaced, never changed
	hiddenChanged chan struct{}

	leases      int
	lastUsed    time.Time
	demandSince int64 // when readers began to keep the type cached; zero while they do not
	asked       map[string]*ask

	warm        map[string]scope // by cluster; replaced, never changed
	warmChanges int
	warmSince   int64 // when warm last changed for a cluster that was there before
}

// ask is readers' interest in one namespace.
type ask struct {
	leases      int
	first, last time.Time
	since       int64
}

func newType(c *Cache, r member.Resource) *Type {
	return &Type{
		Resource: r, Store: store.New(c.clock, c.budget), cache: c,
		objects: object.NewType(r.GVR.GroupVersion().WithKind(r.Kind)), lists: make(chan struct{}, maxLists),
		followers: map[*Member]*follower{}, unsure: map[*follower]struct{}{}, leaving: map[string]*follower{},
		changed: make(chan struct{}), asked: map[string]*ask{}, warnings: map[*follower][]string{},
		hidden: map[string]map[*store.Cluster]visibility{}, hiddenChanged: make(chan struct{}),
	}
}

// Lease keeps a type cached for one reader.
type Lease struct {
	*Type
	// Since is when the objects that the lease asks for began to be kept. The store's history from
	// before may show them as deleted, so no earlier version may be resumed.
	Since int64

	ask *ask
}

func (t *Type) demand(namespace string) (Lease, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return Lease{}, false
	}
	now := time.Now()
	t.leases++
	lease := Lease{Type: t, ask: t.asked[namespace]}
	if t.demandSince == 0 {
		t.demandSince = t.cache.clock.Tick()
		for _, f := range t.followers {
			f.rescopedLocked(now)
		}
	}
	if lease.ask == nil && namespace != "" && len(t.asked) < maxAskedNamespaces {
		lease.ask = &ask{first: now}
		t.asked[namespace] = lease.ask
		for f := range t.unsure {
			if f.narrow {
				lease.ask.since = t.cache.clock.Tick()
				signal(f.wake)
			}
		}
	}
	if lease.Since = t.demandSince; lease.ask != nil {
		lease.ask.leases++
		lease.Since = max(lease.Since, lease.ask.since)
	}
	return lease, true
}

// Touch counts as a read of the type, without asking for anything new to be cached.
func (t *Type) Touch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastUsed = time.Now()
}

// Release ends the lease. It must be called once.
func (l Lease) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leases--
	l.lastUsed = time.Now()
	if l.ask != nil {
		l.ask.leases--
		l.ask.last = l.lastUsed
	}
}

// expire ends the demand that has been idle since a cut-off, and closes the type if nothing else
// keeps it. It reports whether it did.
func (t *Type) expire(cutoff time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	asked := len(t.asked)
	maps.DeleteFunc(t.asked, func(_ string, a *ask) bool { return a.leases == 0 && a.last.Before(cutoff) })
	idle := t.leases == 0 && t.demandSince != 0 && t.lastUsed.Before(cutoff)
	if idle {
		t.demandSince = 0
	}
	t.closed = t.leases == 0 && t.demandSince == 0 && t.warm == nil
	if t.closed || idle || asked != len(t.asked) {
		for _, f := range t.followers {
			t.noteLocked(f)
			signal(f.wake)
		}
	}
	if t.closed && t.running == 0 {
		t.Store.Close()
	}
	return t.closed
}

// follow makes the followers match the members, and returns the new ones for the caller to run.
func (t *Type) follow(members []*Member) (added []*follower) {
	t.mu.Lock()
	defer t.mu.Unlock()
	present := make(map[*Member]bool, len(members))
	for _, m := range members {
		present[m] = true
	}
	for m, f := range t.followers {
		if !present[m] {
			delete(t.followers, m)
			delete(t.unsure, f)
			t.leaving[m.Name], f.removed = f, true
			t.setWarningsLocked(f, nil)
			signal(f.wake)
		}
	}
	for _, m := range members {
		if t.followers[m] == nil {
			f := newFollower(t, m, t.leaving[m.Name])
			t.followers[m], added = f, append(added, f)
			t.running++
			t.noteLocked(f)
		}
	}
	t.broadcastLocked()
	return added
}

// left is a follower's last call.
func (t *Type) left(f *follower) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leaving[f.member.Name] == f {
		delete(t.leaving, f.member.Name)
	}
	if t.running--; t.closed && t.running == 0 {
		t.Store.Close()
	}
}

// wantLocked returns the namespaces of a cluster that should be cached.
func (t *Type) wantLocked(cluster string) scope {
	want := t.warm[cluster]
	want.all = want.all || t.demandSince != 0
	return want
}

// noteLocked records that a follower's state may have changed.
func (t *Type) noteLocked(f *follower) {
	if f.removed {
		return
	}
	if f.statusLocked("").State.Complete() {
		delete(t.unsure, f)
	} else {
		t.unsure[f] = struct{}{}
	}
	t.broadcastLocked()
}

func (t *Type) broadcastLocked() {
	close(t.changed)
	t.changed = make(chan struct{})
}

// Columns returns the table layouts of the selected clusters, each once.
func (t *Type) Columns(selects func(*store.Cluster) bool) []*object.Columns {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := map[*object.Columns]string{} // the least cluster name, for an order that is the same on every page
	for m, f := range t.followers {
		if name, seen := first[f.columns]; f.columns != nil && (!seen || m.Name < name) && selects(m.Cluster) {
			first[f.columns] = m.Name
		}
	}
	if len(first) == 0 {
		return []*object.Columns{t.objects.Columns(nil, nil)}
	}
	return slices.SortedFunc(maps.Keys(first), func(a, b *object.Columns) int { return strings.Compare(first[a], first[b]) })
}
