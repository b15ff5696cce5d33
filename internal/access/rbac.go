package access

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// rbacPause is how often the RBAC events and sync states are read from the cache.
	rbacPause = 50 * time.Millisecond
	// firstListWait is how long an evaluation waits for a first list of bindings or namespaces.
	firstListWait = 3 * time.Second
	reopenPause   = 5 * time.Second
)

// rbacWatcher indexes the members' roles and bindings. It keeps the four RBAC types cached for as long
// as the Checker holds any decision.
type rbacWatcher struct {
	cache  *cache.Cache
	memory time.Duration // how long a change is remembered
	needed atomic.Bool
	wake   chan struct{}
	// changed receives a value after a change that may concern somebody.
	changed chan struct{}

	mu       sync.RWMutex // guards the fields below
	clusters map[*store.Cluster]*clusterRBAC
	failed   bool          // the types could not be cached
	updated  chan struct{} // closed when a cluster's state or failed changes
	// missedUntil is when the reading of events resumes after some were lost. Anybody's rights may have changed until then.
	missedUntil time.Time
}

func (r *rbacWatcher) setNeeded(needed bool) {
	if r.needed.Swap(needed) != needed && needed {
		wakeup.Signal(r.wake)
	}
}

// lastChange returns since when a cluster's RBAC has been watched without a break, and when it last
// changed for any of the subjects. It also returns until when changes may have been missed. Each can be zero.
func (r *rbacWatcher) lastChange(cluster *store.Cluster, subjects []subject) (watchedSince, changedAt, missedUntil time.Time) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if c := r.clusters[cluster]; c != nil {
		watchedSince = c.watchedSince
		for _, s := range subjects {
			if at := c.changedAt[s]; at.After(changedAt) {
				changedAt = at
			}
		}
	}
	return watchedSince, changedAt, r.missedUntil
}

// boundNamespaces returns the namespaces in which a member has a RoleBinding for any of the subjects. It
// waits briefly for the first lists, and returns false if the member's RBAC is not watched.
func (r *rbacWatcher) boundNamespaces(ctx context.Context, m *cache.Member, subjects []subject) (namespaces []string, watched bool) {
	ctx, cancel := context.WithTimeout(ctx, firstListWait)
	defer cancel()
	for {
		r.mu.RLock()
		c, updated := r.clusters[m.Cluster], r.updated
		watched, pending := c != nil && !c.watchedSince.IsZero(), c == nil && !r.failed || c != nil && c.syncing
		if watched {
			for _, s := range subjects {
				namespaces = slices.AppendSeq(namespaces, maps.Keys(c.namespaces[s]))
			}
		}
		r.mu.RUnlock()
		if watched || !pending || ctx.Err() != nil {
			return namespaces, watched
		}
		select {
		case <-updated:
		case <-ctx.Done():
		}
	}
}

// allNamespaces returns a member's namespaces. If they cannot be listed, it returns those in which the
// cache holds objects of a resource. The result is complete if no other namespace has such objects.
func (r *rbacWatcher) allNamespaces(ctx context.Context, m *cache.Member, of member.Resource) (namespaces []string, complete bool) {
	ctx, cancel := context.WithTimeout(ctx, firstListWait)
	defer cancel()
	if lease, err := r.cache.Open(watchable(corev1.SchemeGroupVersion, "Namespace", false), ""); err == nil {
		defer lease.Release()
		lease.AwaitSync(ctx, time.Now().Add(cache.FirstWait), func(cluster *store.Cluster) bool { return cluster == m.Cluster }, "")
		complete = lease.Status(m, "").State == fleet.Synced
		for _, e := range lease.Store.Entries(m.Cluster) {
			namespaces = append(namespaces, e.Name())
		}
	}
	if t := r.cache.Find(of); t != nil && !complete {
		complete = t.Status(m, "").State.Complete()
		namespaces = append(namespaces, t.Store.Namespaces(m.Cluster)...)
	}
	return namespaces, complete
}

func (r *rbacWatcher) run(ctx context.Context) {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if r.needed.Load() {
			err := r.watch(ctx)
			r.update(func() {
				r.clusters, r.failed = map[*store.Cluster]*clusterRBAC{}, err != nil
				if errors.Is(err, store.ErrExpired) {
					r.missedUntil = time.Now().Add(reopenPause)
				}
			})
			if err != nil {
				klog.FromContext(ctx).Error(err, "Cannot follow the members' RBAC, so rights are reviewed on a timer")
				retry = time.After(reopenPause)
			}
		}
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-retry:
		}
	}
}

func (r *rbacWatcher) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	wakeup.Broadcast(&r.updated)
}

// rbacType reads the events of one of the four RBAC types from the cache.
type rbacType struct {
	cache.Lease
	watcher *store.Watcher
	binds   bool            // whether the type is a kind of binding, and not of role
	changed <-chan struct{} // closed when the sync state of any member changes
}

// watch keeps the indexes up to date for as long as they are needed.
func (r *rbacWatcher) watch(ctx context.Context) error {
	var types []*rbacType
	for _, kind := range []string{"RoleBinding", "ClusterRoleBinding", "Role", "ClusterRole"} {
		namespaced := !strings.HasPrefix(kind, "Cluster")
		lease, err := r.cache.Open(watchable(rbacv1.SchemeGroupVersion, kind, namespaced), "")
		if err != nil {
			return err
		}
		defer lease.Release()
		snap := lease.Store.Snapshot(store.Selection{})
		t := &rbacType{Lease: lease, binds: strings.HasSuffix(kind, "Binding")}
		if t.watcher, err = lease.Store.Watch(snap.Version, store.Interest{}); err != nil {
			return err
		}
		defer t.watcher.Close()
		types = append(types, t)
		if t.binds {
			var u object.Unpacked
			for e := range snap.After("") {
				r.apply(t, store.Event{Cur: e}, &u)
			}
		}
	}
	for members, pruned := (*cache.MemberList)(nil), time.Now(); r.needed.Load(); {
		// States are read before the events and published after, so that the bindings of a cluster
		// that counts as watched hold its whole first list.
		var states map[*store.Cluster]fleet.SyncState
		if now := r.cache.Members(); now != members || slices.ContainsFunc(types, func(t *rbacType) bool { return wakeup.IsClosed(t.changed) }) {
			members, states = now, readStates(now, types)
		}
		for _, t := range types {
			if err := r.drain(t); err != nil {
				return err
			}
		}
		if states != nil {
			r.publish(states)
		}
		if !wakeup.Sleep(ctx, rbacPause) {
			return nil
		}
		if now := time.Now(); now.Sub(pruned) > time.Minute {
			pruned, members = now, nil // publishing again drops what removed clusters left
			r.prune(now.Add(-r.memory))
		}
	}
	return nil
}

// readStates returns for each member whether its four types together are Synced, Syncing or Unsynced.
func readStates(members *cache.MemberList, types []*rbacType) map[*store.Cluster]fleet.SyncState {
	for _, t := range types {
		_, t.changed = t.Gaps(func(*store.Cluster) bool { return false }, "")
	}
	states := make(map[*store.Cluster]fleet.SyncState, len(members.Items))
	for _, m := range members.Items {
		sum := fleet.Synced
		for _, t := range types {
			if state := t.Status(m, "").State; state == fleet.Syncing {
				sum = state
			} else if state != fleet.Synced {
				sum = fleet.Unsynced
				break
			}
		}
		states[m.Cluster] = sum
	}
	return states
}

// publish records the states of the members, and drops the indexes of removed ones.
func (r *rbacWatcher) publish(states map[*store.Cluster]fleet.SyncState) {
	members := r.cache.Members()
	r.update(func() {
		maps.DeleteFunc(r.clusters, func(cluster *store.Cluster, _ *clusterRBAC) bool {
			m := members.Get(cluster.Name)
			return m == nil || m.Cluster != cluster
		})
		for cluster, state := range states {
			c := r.clusterLocked(cluster)
			c.syncing = state == fleet.Syncing
			if state != fleet.Synced {
				c.watchedSince = time.Time{}
			} else if c.watchedSince.IsZero() {
				c.watchedSince, c.loaded = time.Now(), true
			}
		}
	})
}

func (r *rbacWatcher) clusterLocked(cluster *store.Cluster) *clusterRBAC {
	if r.clusters[cluster] == nil {
		r.clusters[cluster] = &clusterRBAC{namespaces: pairCounts[subject, string]{}, subjects: pairCounts[role, subject]{}, changedAt: map[subject]time.Time{}, syncing: true}
	}
	return r.clusters[cluster]
}

func (r *rbacWatcher) drain(t *rbacType) error {
	var u object.Unpacked
	for {
		events, _, more, err := t.watcher.Read(nil)
		for _, event := range events {
			r.apply(t, event, &u)
		}
		if len(events) > 0 {
			wakeup.Signal(r.changed)
		}
		if err != nil || !more {
			return err
		}
	}
}

func (r *rbacWatcher) apply(t *rbacType, event store.Event, u *object.Unpacked) {
	var before, after binding
	if t.binds {
		before, after = readBinding(event.Prev, u), readBinding(event.Cur, u)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	e := cmp.Or(event.Cur, event.Prev)
	c := r.clusterLocked(e.Cluster)
	var now time.Time
	if c.loaded {
		now = time.Now()
	}
	if t.binds {
		c.count(before, -1, now)
		c.count(after, 1, now)
	} else {
		for s := range c.subjects[role{e.Namespace(), e.Name()}] {
			c.changedAt[s] = now
		}
	}
}

func (r *rbacWatcher) prune(cutoff time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clusters {
		maps.DeleteFunc(c.changedAt, func(_ subject, at time.Time) bool { return at.Before(cutoff) })
	}
}

func watchable(gv schema.GroupVersion, kind string, namespaced bool) member.Resource {
	return member.Resource{GVR: gv.WithResource(strings.ToLower(kind) + "s"), Kind: kind, Namespaced: namespaced, Verbs: []string{"get", "list", "watch"}}
}
