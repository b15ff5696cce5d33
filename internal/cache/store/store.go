// Package store keeps all clusters' objects of one type in memory, with a log of their recent
// changes. It knows nothing of members or HTTP.
//
// The cache calls Put and Delete, and each change gets the next version from a Clock. A list reads
// a Snapshot, or for a later page a SnapshotAt the first page's version. A watch reads the change
// log through a Watcher. Both get ErrExpired once the log no longer reaches back far enough.
package store

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/google/btree"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/internal/object"
)

// ErrExpired reports a version that the change log no longer reaches.
var ErrExpired = errors.New("the version is older than the change log")

// Cluster is the identity of a member. Entries point to it, so that the events of a removed
// cluster can still be matched against its last labels.
type Cluster struct {
	Name string
	// MaxBytes bounds Bytes, unless it is zero. It must be set before the first Put.
	MaxBytes int64

	labels atomic.Pointer[labels.Set]
	bytes  atomic.Int64
}

// Bytes returns what the cluster's current objects take in all stores.
func (c *Cluster) Bytes() int64 { return c.bytes.Load() }

// NewCluster returns a cluster with the given labels, which nobody may change afterwards.
func NewCluster(name string, set labels.Set) *Cluster {
	c := &Cluster{Name: name}
	c.SetLabels(set)
	return c
}

// Labels returns the cluster's current labels.
func (c *Cluster) Labels() labels.Set { return *c.labels.Load() }

// SetLabels replaces the cluster's labels.
func (c *Cluster) SetLabels(set labels.Set) { c.labels.Store(&set) }

// Entry is one state of one object. All that a reader can see of it is immutable.
type Entry struct {
	object.Object
	// Version is that of the change which made this state.
	Version int64
	Cluster *Cluster

	slot int32 // the entry's place in its index group; guarded by Store.mu
}

func (e *Entry) size() int64 { return int64(e.Size()) + int64(unsafe.Sizeof(*e)) }

// baseSize returns the size of the sibling's state that an entry keeps in memory.
func baseSize(e *Entry) int64 {
	if base := e.Base(); base != nil {
		return int64(base.Size()) + int64(unsafe.Sizeof(*e))
	}
	return 0
}

func probe(key object.Key) *Entry { return &Entry{Object: object.Probe(key)} }

type tree = btree.BTreeG[*Entry]

// Store holds the current objects of one type and their recent changes.
type Store struct {
	clock *Clock

	// mu guards all below. Versions are issued under it, so a reader that holds it and sees the
	// clock at V has seen every change of this store up to V.
	mu       sync.RWMutex
	tree     *tree
	frozen   *tree // a copy of tree that snapshots share; nil after a change
	index    index
	log      changeLog
	watchers watchers
	head     int64 // the version of the last change
}

// New returns an empty store. It refuses every version from before this moment.
func New(clock *Clock, budget *Budget) *Store {
	start := clock.Tick()
	budget.stores.Add(1)
	return &Store{
		clock:    clock,
		tree:     btree.NewG(32, func(a, b *Entry) bool { return a.Key() < b.Key() }),
		index:    index{shards: map[*Cluster]*shard{}, terms: map[object.Term]*posting{}, namespaces: map[string]int{}},
		watchers: watchers{byKey: map[wakeKey][]*Watcher{}, fields: map[string]*watchedField{}},
		log:      changeLog{budget: budget, floor: start},
		head:     start,
	}
}

// Close gives the store's change log back to the budget, and its objects' bytes to their clusters.
// Nothing may change the store afterwards.
func (s *Store) Close() {
	s.mu.RLock()
	for cluster, shard := range s.index.shards {
		cluster.bytes.Add(-shard.Bytes)
	}
	s.mu.RUnlock()
	s.Forget(s.clock.Now())
	s.log.budget.stores.Add(-1)
}

// Put records the current state of some objects of one cluster. A state that the store holds
// already makes no event. An object with another UID is deleted and added. Put reports false
// if it has left out a state that would take the cluster past its MaxBytes.
func (s *Store) Put(cluster *Cluster, objects ...object.Object) (all bool) {
	entries := make([]*Entry, len(objects))
	for i := range objects {
		entries[i] = &Entry{Object: objects[i], Cluster: cluster}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	all = true
	now := time.Now()
	for _, e := range entries {
		if !s.fitsLocked(e) {
			all = false
			continue
		}
		s.frozen = nil
		old, _ := s.tree.ReplaceOrInsert(e)
		var freed int64
		if old != nil {
			freed = s.index.remove(old)
		}
		s.index.add(e)
		switch {
		case old == nil:
		case old.Digest().UID != e.Digest().UID:
			s.recordLocked(Event{Version: s.clock.Tick(), Prev: old}, now, freed)
			old, freed = nil, 0
		case SameState(&old.Object, &e.Object):
			e.Version = old.Version // only its table cells differ
			continue
		}
		e.Version = s.clock.Tick()
		s.recordLocked(Event{Version: e.Version, Prev: old, Cur: e}, now, freed)
	}
	return all
}

// fitsLocked reports whether an entry keeps its cluster within MaxBytes, or at least does not grow it.
// Stores share no lock, so each of those that change at one moment may pass the bound by one object.
func (s *Store) fitsLocked(e *Entry) bool {
	room := e.Cluster.MaxBytes - e.Cluster.Bytes()
	if e.Cluster.MaxBytes == 0 || e.size()+baseSize(e) <= room {
		return true
	}
	sh := s.index.shards[e.Cluster]
	growth := sh.sizeWith(e, 0)
	if old, held := s.tree.Get(e); held && old.Base() == e.Base() {
		growth -= old.size()
	} else if held {
		growth -= sh.sizeWith(old, 1)
	}
	return growth <= max(room, 0)
}

// SameState reports whether two readings show the same content at the same member's version.
func SameState(a, b *object.Object) bool {
	return a.Digest().Content == b.Digest().Content && a.MemberVersion() == b.MemberVersion()
}

// Delete removes the objects with the given keys.
func (s *Store) Delete(keys ...object.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		s.deleteLocked(key, nil)
	}
}

// DeleteAs removes an object whose final state is known. The event shows that state.
func (s *Store) DeleteAs(final object.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleteLocked(final.Key(), &Entry{Object: final})
}

func (s *Store) deleteLocked(key object.Key, final *Entry) {
	old, held := s.tree.Delete(probe(key))
	if !held {
		return
	}
	s.frozen = nil
	kept := s.index.remove(old)
	if final != nil {
		final.Cluster, kept = old.Cluster, kept+final.size()
		if final.Base() != old.Base() {
			kept += baseSize(final)
		}
	}
	s.recordLocked(Event{Version: s.clock.Tick(), Prev: old, Final: final}, time.Now(), kept)
}

// recordLocked logs a change. kept is the size of the states that only the event keeps in memory.
func (s *Store) recordLocked(event Event, now time.Time, kept int64) {
	event.unixNano, event.size = now.UnixNano(), kept+int64(unsafe.Sizeof(event))
	s.head = event.Version
	s.log.add(event)
	s.watchers.wake(event)
}

// Named returns the objects of one name in one cluster, or in all for "".
func (s *Store) Named(namespace, name, cluster string) []*Entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var found []*Entry
	if cluster != "" {
		if e, ok := s.tree.Get(probe(object.NewKey(namespace, name, cluster))); ok {
			found = append(found, e)
		}
		return found
	}
	ascend(s.tree, object.NamePrefix(namespace, name), "", func(e *Entry) bool {
		found = append(found, e)
		return true
	})
	return found
}

// Neighbours yields the two objects at or after a key and the one before it, as far as their keys have a prefix.
func (s *Store) Neighbours(key, prefix object.Key) iter.Seq[*object.Object] {
	return func(yield func(*object.Object) bool) {
		var found [2]*object.Object
		n, at := 0, probe(key)
		s.mu.RLock()
		s.tree.AscendGreaterOrEqual(at, func(e *Entry) bool {
			near := e.Key().HasPrefix(prefix)
			if near {
				found[n], n = &e.Object, n+1
			}
			return near && n < len(found)
		})
		s.mu.RUnlock()
		for _, o := range found[:n] {
			if !yield(o) {
				return
			}
		}
		var before *Entry
		s.mu.RLock()
		s.tree.DescendLessOrEqual(at, func(e *Entry) bool {
			before = e
			return e.Key() == key
		})
		s.mu.RUnlock()
		if before != nil && before.Key() != key && before.Key().HasPrefix(prefix) {
			yield(&before.Object)
		}
	}
}

// Entries returns one cluster's objects, in no order.
func (s *Store) Entries(cluster *Cluster) []*Entry {
	return s.entries(cluster, func(*Entry) bool { return true })
}

func (s *Store) entries(cluster *Cluster, keep func(*Entry) bool) (found []*Entry) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if shard := s.index.shards[cluster]; shard != nil {
		for _, g := range shard.groups {
			for _, e := range g.entries {
				if keep(e) {
					found = append(found, e)
				}
			}
		}
	}
	return found
}

// Namespaces returns those in which a cluster has objects, in no order.
func (s *Store) Namespaces(cluster *Cluster) []string {
	found := map[string]struct{}{}
	for _, e := range s.Entries(cluster) {
		found[e.Namespace()] = struct{}{}
	}
	return slices.Collect(maps.Keys(found))
}

// Holds reports whether a cluster has objects in a namespace, or at all for "".
func (s *Store) Holds(cluster *Cluster, namespace string) (found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if holdsAny := s.index.shards[cluster] != nil; !holdsAny || namespace == "" {
		return holdsAny
	}
	ascend(s.tree, object.NamespacePrefix(namespace), "", func(e *Entry) bool {
		found = e.Cluster == cluster
		return !found
	})
	return found
}

// Usage is how much a store holds of one cluster.
type Usage struct {
	Objects int
	Bytes   int64
}

// Usage returns what the store holds of one cluster.
func (s *Store) Usage(cluster *Cluster) Usage {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if shard := s.index.shards[cluster]; shard != nil {
		return shard.Usage
	}
	return Usage{}
}

// Bytes returns what the current objects of all clusters take.
func (s *Store) Bytes() (bytes int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, shard := range s.index.shards {
		bytes += shard.Bytes
	}
	return bytes
}

// Activity returns the bytes that only the change log holds, and the number of open watchers.
func (s *Store) Activity() (logBytes int64, watchers int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.log.bytes, s.watchers.count
}

// Forget drops the change log up to a version.
func (s *Store) Forget(through int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.log.chunks) > 0 && s.log.chunks[0][0].Version <= through {
		s.log.dropOldest()
	}
}
