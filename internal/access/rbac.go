package access

import (
	"cmp"
	"context"
	"maps"
	"slices"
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
)

const (
	// rbacPause is the pace at which changes of RBAC and of its feeds are taken in.
	rbacPause = 50 * time.Millisecond
	// firstListWait is how long a round waits for a first list that would tell it the namespaces.
	firstListWait = 3 * time.Second
	reopenPause   = 5 * time.Second
)

// rbac follows the members' roles and bindings in the cache, while any caller is being reviewed.
type rbac struct {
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
}

type clusterRBAC struct {
	*bindings
	// watchedSince is when all four feeds became true; zero while they are not.
	watchedSince time.Time
	// syncing means that no feed has failed, but a first list is still to come.
	syncing bool
	// loaded means that the first lists are in. Until then an event is no sign of a change.
	loaded bool
}

func newRBAC(c *cache.Cache, memory time.Duration) *rbac {
	return &rbac{cache: c, memory: memory, wake: make(chan struct{}, 1), changed: make(chan struct{}, 1), updated: make(chan struct{})}
}

func (r *rbac) need(needed bool) {
	if r.needed.Swap(needed) != needed && needed {
		signal(r.wake)
	}
}

// lastChange returns since when a cluster's RBAC has been watched without a break, or zero, and
// when it last changed for any of the subjects.
func (r *rbac) lastChange(cluster *store.Cluster, subjects []subject) (watchedSince, touched time.Time) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if c := r.clusters[cluster]; c != nil {
		watchedSince = c.watchedSince
		for _, s := range subjects {
			touched = latest(touched, c.touched[s])
		}
	}
	return watchedSince, touched
}

// boundNamespaces returns the namespaces in which a member has a RoleBinding for the subjects, if its RBAC is watched.
func (r *rbac) boundNamespaces(ctx context.Context, m *cache.Member, subjects []subject) (namespaces []string, watched bool) {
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
		if watched {
			return namespaces, true
		}
		if !pending || ctx.Err() != nil {
			return nil, false
		}
		select {
		case <-updated:
		case <-ctx.Done():
		}
	}
}

// allNamespaces returns the member's namespaces, or else those in which it is known to have the type.
func (r *rbac) allNamespaces(ctx context.Context, m *cache.Member, of member.Resource) (namespaces []string, complete bool) {
	ctx, cancel := context.WithTimeout(ctx, firstListWait)
	defer cancel()
	if lease, err := r.cache.Open(watchable(corev1.SchemeGroupVersion.WithResource("namespaces"), "Namespace", false), ""); err == nil {
		defer lease.Release()
		lease.Await(ctx, func(cluster *store.Cluster) bool { return cluster == m.Cluster }, "")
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

func (r *rbac) run(ctx context.Context) {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if r.needed.Load() {
			err := r.follow(ctx)
			r.update(func() { r.clusters, r.failed = nil, err != nil })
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

func (r *rbac) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	close(r.updated)
	r.updated = make(chan struct{})
}

// rbacFeed is one of the four RBAC types.
type rbacFeed struct {
	cache.Lease
	watcher *store.Watcher
	binds   bool
	changed <-chan struct{}
}

// follow keeps the bindings up to date for as long as they are needed.
func (r *rbac) follow(ctx context.Context) error {
	var feeds []*rbacFeed
	for _, kind := range []struct {
		resource, kind    string
		namespaced, binds bool
	}{
		{"rolebindings", "RoleBinding", true, true}, {"clusterrolebindings", "ClusterRoleBinding", false, true},
		{"roles", "Role", true, false}, {"clusterroles", "ClusterRole", false, false},
	} {
		lease, err := r.cache.Open(watchable(rbacv1.SchemeGroupVersion.WithResource(kind.resource), kind.kind, kind.namespaced), "")
		if err != nil {
			return err
		}
		defer lease.Release()
		snap := lease.Store.Snapshot(store.Selection{})
		f := &rbacFeed{Lease: lease, binds: kind.binds}
		if f.watcher, err = lease.Store.Watch(snap.Version, store.Interest{}); err != nil {
			return err
		}
		defer f.watcher.Close()
		if feeds = append(feeds, f); f.binds {
			var u object.Unpacked
			for e := range snap.After("") {
				r.apply(f, store.Event{Cur: e}, &u)
			}
		}
	}
	tick := time.NewTicker(rbacPause)
	defer tick.Stop()
	for roster, pruned := (*cache.MemberList)(nil), time.Now(); r.needed.Load(); {
		// States are read before the events and published after, so that the bindings of a cluster
		// that counts as watched hold its whole first list.
		var states map[*store.Cluster]fleet.SyncState
		if now := r.cache.Members(); now != roster || slices.ContainsFunc(feeds, func(f *rbacFeed) bool { return isClosed(f.changed) }) {
			roster, states = now, readStates(now, feeds)
		}
		for _, f := range feeds {
			if err := r.drain(f); err != nil {
				return err
			}
		}
		if states != nil {
			r.publish(states)
		}
		select {
		case <-ctx.Done():
			return nil
		case now := <-tick.C:
			if now.Sub(pruned) > time.Minute {
				pruned, roster = now, nil // publishing again drops what removed clusters left
				r.prune(now.Add(-r.memory))
			}
		}
	}
	return nil
}

// readStates sums the four feeds of each member up as Synced, Syncing or Unsynced.
func readStates(roster *cache.MemberList, feeds []*rbacFeed) map[*store.Cluster]fleet.SyncState {
	for _, f := range feeds {
		_, f.changed = f.Gaps(func(*store.Cluster) bool { return false }, "")
	}
	states := make(map[*store.Cluster]fleet.SyncState, len(roster.Items))
	for _, m := range roster.Items {
		sum := fleet.Synced
		for _, f := range feeds {
			if state := f.Status(m, "").State; state == fleet.Syncing {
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

func (r *rbac) publish(states map[*store.Cluster]fleet.SyncState) {
	roster := r.cache.Members()
	r.update(func() {
		maps.DeleteFunc(r.clusters, func(cluster *store.Cluster, _ *clusterRBAC) bool {
			m := roster.Get(cluster.Name)
			return m == nil || m.Cluster != cluster
		})
		for cluster, state := range states {
			c := r.clusterLocked(cluster)
			if c.syncing = state == fleet.Syncing; state != fleet.Synced {
				c.watchedSince = time.Time{}
			} else if c.watchedSince.IsZero() {
				c.watchedSince, c.loaded = time.Now(), true
			}
		}
	})
}

func (r *rbac) clusterLocked(cluster *store.Cluster) *clusterRBAC {
	if r.clusters == nil {
		r.clusters = map[*store.Cluster]*clusterRBAC{}
	}
	if r.clusters[cluster] == nil {
		r.clusters[cluster] = &clusterRBAC{bindings: newBindings(), syncing: true}
	}
	return r.clusters[cluster]
}

func (r *rbac) drain(f *rbacFeed) error {
	var u object.Unpacked
	for {
		events, _, more, err := f.watcher.Read(nil)
		for _, event := range events {
			r.apply(f, event, &u)
		}
		if len(events) > 0 {
			signal(r.changed)
		}
		if err != nil || !more {
			return err
		}
	}
}

func (r *rbac) apply(f *rbacFeed, event store.Event, u *object.Unpacked) {
	var before, after binding
	if f.binds {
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
	if f.binds {
		c.count(before, -1, now)
		c.count(after, 1, now)
	} else {
		c.touchRole(role{e.Namespace(), e.Name()}, now)
	}
}

func (r *rbac) prune(cutoff time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clusters {
		maps.DeleteFunc(c.touched, func(_ subject, at time.Time) bool { return at.Before(cutoff) })
	}
}

func watchable(gvr schema.GroupVersionResource, kind string, namespaced bool) member.Resource {
	return member.Resource{GVR: gvr, Kind: kind, Namespaced: namespaced, Verbs: []string{"get", "list", "watch"}}
}
