package cache

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// maxDemandedNamespaces bounds the namespaces that are cached one by one for a type. In further
// namespaces, a cluster that refuses a cluster-wide list is a gap.
const maxDemandedNamespaces = 512

// Past fewGaps, each further gap adds to the least time between two announcements of a changed status.
const fewGaps, announcePausePerGap = 32, 100 * time.Microsecond

// Type is one cached resource type. Its methods are safe for concurrent use.
type Type struct {
	Resource member.Resource
	// Store holds the objects of all clusters. Only the cache may change it.
	Store *store.Store
	// Objects is what they are parsed and compressed with.
	Objects *object.Type

	cache     *Cache
	listSlots *semaphore.Weighted
	queue     *semaphore.Weighted  // of the reflectors that wait for a slot, or to send a watch
	warned    atomic.Bool          // warnings is not empty
	kept      [keepers]atomic.Bool // it has that one's lease from Cache.Keep
	// narrowedAt is the latest of the clusterSyncs'.
	narrowedAt atomic.Int64

	mu         sync.Mutex // guards the fields below, and those of clusterSync and reflector that say so
	syncs      map[*Member]*clusterSync
	incomplete map[*clusterSync]struct{} // those that are a gap in some namespace
	leaving    map[string]*clusterSync   // those of removed members, by name, until their objects are deleted
	running    int                       // counts both syncs and leaving
	warnings   map[*clusterSync][]string
	changed    chan struct{} // closed when a Status may have changed
	closed     bool

	announcedAt time.Time
	announcing  bool // changed is about to be closed

	restoration *restoration // nil unless saved objects are on their way to the store

	hidden        map[string]map[*store.Cluster]visibility // by namespace; an inner map is replaced, never changed
	hiddenChanged chan struct{}

	leases      int
	lastUsed    time.Time
	demandSince int64 // the version at which readers began to keep the type cached, or zero while they do not
	demanded    map[string]*namespaceDemand

	warm        map[string]namespaceSet // what registries keep, by cluster; replaced, never changed
	warmChanges int
	warmSince   int64 // see Coverage.Since
}

// namespaceDemand records that readers have asked for one namespace by name.
type namespaceDemand struct {
	leases      int
	first, last time.Time
	since       int64 // the version at which some cluster began to cache it by itself, or zero
}

func newType(c *Cache, r member.Resource) *Type {
	objects := store.New(c.clock, c.budget)
	stored := object.NewType(r.GVR.GroupVersion().WithKind(r.Kind), objects.Neighbours)
	stored.Buffers = &c.buffers
	return &Type{
		Resource: r, Store: objects, Objects: stored, cache: c,
		listSlots: semaphore.NewWeighted(maxLists), queue: semaphore.NewWeighted(maxQueued),
		syncs: map[*Member]*clusterSync{}, incomplete: map[*clusterSync]struct{}{}, leaving: map[string]*clusterSync{},
		changed: make(chan struct{}), demanded: map[string]*namespaceDemand{}, warnings: map[*clusterSync][]string{},
		hidden: map[string]map[*store.Cluster]visibility{}, hiddenChanged: make(chan struct{}),
	}
}

// Lease keeps a type cached for one reader.
type Lease struct {
	*Type
	// Since is the version at which the lease's objects began to be cached. Earlier changes in the
	// store may show them as deleted, so no page or watch may go on from an earlier version.
	Since int64

	demand *namespaceDemand
}

// lease returns a new lease, or false if the type is closed.
func (t *Type) lease(namespace string) (Lease, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return Lease{}, false
	}
	now := time.Now()
	t.leases++
	if t.demandSince == 0 {
		t.demandSince = t.cache.clock.Tick()
		for _, s := range t.syncs {
			s.wantedChangedLocked(now)
		}
	}
	demand := t.demanded[namespace]
	if demand == nil && namespace != "" && len(t.demanded) < maxDemandedNamespaces {
		demand = &namespaceDemand{first: now}
		t.demanded[namespace] = demand
		for s := range t.incomplete {
			if s.byNamespace {
				demand.since = t.cache.clock.Tick()
				s.wakeLocked()
			}
		}
	}
	if demand == nil {
		return Lease{Type: t, Since: t.demandSince}, true
	}
	demand.leases++
	return Lease{Type: t, Since: max(t.demandSince, demand.since), demand: demand}, true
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
	if l.demand != nil {
		l.demand.leases--
		l.demand.last = l.lastUsed
	}
}

// expire ends the demand that has been idle since a cut-off, and closes the type if nothing else
// keeps it. It reports whether it did.
func (t *Type) expire(cutoff time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	demanded := len(t.demanded)
	maps.DeleteFunc(t.demanded, func(_ string, d *namespaceDemand) bool { return d.leases == 0 && d.last.Before(cutoff) })
	idle := t.leases == 0 && t.demandSince != 0 && t.lastUsed.Before(cutoff)
	if idle {
		t.demandSince = 0
	}
	t.closed = t.leases == 0 && t.demandSince == 0 && t.warm == nil
	if t.closed || idle || demanded != len(t.demanded) {
		for _, s := range t.syncs {
			t.statusChangedLocked(s)
			s.wakeLocked()
		}
	}
	if t.closed && t.running == 0 {
		t.Store.Close()
	}
	return t.closed
}

// setMembers gives each member a clusterSync, and returns the new ones for the caller to run.
func (t *Type) setMembers(members []*Member) (added []*clusterSync) {
	t.mu.Lock()
	defer t.mu.Unlock()
	present := sets.New(members...)
	for m, s := range t.syncs {
		if !present.Has(m) {
			delete(t.syncs, m)
			delete(t.incomplete, s)
			t.leaving[m.Name], s.removed = s, true
			t.setWarningsLocked(s, nil)
			s.wakeLocked()
		}
	}
	for _, m := range members {
		if t.syncs[m] == nil {
			s := newClusterSync(t, m, t.leaving[m.Name])
			t.syncs[m], added = s, append(added, s)
			t.running++
			t.statusChangedLocked(s)
		}
	}
	wakeup.Broadcast(&t.changed)
	return added
}

// wake has the clusterSyncs of some members reconcile.
func (t *Type) wake(members []*Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range members {
		if s := t.syncs[m]; s != nil && s.rescopingLocked() {
			s.wantedChangedLocked(time.Now())
		} else if s != nil {
			s.wakeLocked()
		}
	}
}

// syncEnded lets the successor of s begin, and closes the store once the last clusterSync of a closed type has ended.
func (t *Type) syncEnded(s *clusterSync) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leaving[s.member.Name] == s {
		delete(t.leaving, s.member.Name)
	}
	s.ended = true
	if s.next != nil {
		s.next.previous = nil
		s.next.wakeLocked()
	}
	t.running--
	if t.closed && t.running == 0 {
		t.Store.Close()
	}
}

// wantedLocked returns the namespaces of a cluster that readers and registries ask for, whatever its scope.
func (t *Type) wantedLocked(cluster string) namespaceSet {
	want := t.warm[cluster]
	want.all = want.all || t.demandSince != 0
	return want
}

// namesLocked reports whether a reader or a registry asks for a cluster's namespace by name.
func (t *Type) namesLocked(cluster, namespace string) bool {
	return t.demanded[namespace] != nil || slices.Contains(t.warm[cluster].names, namespace)
}

// statusChangedLocked must follow each change that may alter a cluster's Status.
func (t *Type) statusChangedLocked(s *clusterSync) {
	if s.removed {
		return
	}
	if s.statusLocked(s.namespacesLocked("")).State.Complete() {
		delete(t.incomplete, s)
	} else {
		t.incomplete[s] = struct{}{}
	}
	t.announceLocked(false)
}

// announceLocked closes t.changed. Each reader that this wakes looks at all gaps, so while there are many,
// the changes that follow each other closely are announced together, unless one is urgent.
func (t *Type) announceLocked(urgent bool) {
	wait := time.Until(t.announcedAt.Add(time.Duration(len(t.incomplete)-fewGaps) * announcePausePerGap))
	switch {
	case wait <= 0 || urgent:
		t.announcedAt = time.Now()
		wakeup.Broadcast(&t.changed)
	case !t.announcing:
		t.announcing = true
		time.AfterFunc(wait, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.announcing = false
			t.announceLocked(true)
		})
	}
}

// Columns returns the table layouts of the selected clusters, each once.
func (t *Type) Columns(selects func(*store.Cluster) bool) []*object.Columns {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := map[*object.Columns]string{} // the least cluster name, for an order that is the same on every page
	for m, s := range t.syncs {
		columns := s.columns.Load()
		if name, seen := first[columns]; columns != nil && (!seen || m.Name < name) && selects(m.Cluster) {
			first[columns] = m.Name
		}
	}
	if len(first) == 0 {
		return []*object.Columns{t.Objects.Columns(nil, nil)}
	}
	return slices.SortedFunc(maps.Keys(first), func(a, b *object.Columns) int { return strings.Compare(first[a], first[b]) })
}

func (t *Type) setWarningsLocked(s *clusterSync, texts []string) {
	if len(texts) == 0 || s.removed {
		delete(t.warnings, s)
	} else {
		t.warnings[s] = texts
	}
	t.warned.Store(len(t.warnings) > 0)
}

// Warnings returns what the included clusters warned of when the type was listed and watched there,
// such as its deprecation. The texts are distinct, sorted, and at most member.MaxWarnings.
func (t *Type) Warnings(include func(*store.Cluster) bool) []string {
	if !t.warned.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	found := sets.New[string]()
	for s, texts := range t.warnings {
		if include(s.member.Cluster) {
			found.Insert(texts...)
		}
	}
	return sets.List(found)[:min(len(found), member.MaxWarnings)]
}
