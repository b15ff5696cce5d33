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
	"unique"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// rbacPause lets a burst of RBAC events and sync states share one pass.
	rbacPause = 20 * time.Millisecond
	// maxPassEvents bounds one type's events in a pass, so that a flood of them delays no revocation.
	maxPassEvents = 4096
	// Reviews wait for a member's first lists of RBAC, because without them each answer costs a search and a
	// renewal every few seconds. The wait ends once no member's lists have advanced for firstListWait, and
	// listWaitPerMember for each member, since a large fleet keeps the gateway busy. It lasts longestListWait at most.
	firstListWait, listWaitPerMember, longestListWait = 3 * time.Second, 20 * time.Millisecond, 10 * time.Minute
	// reopenPause follows a failure to follow the types.
	reopenPause = time.Second
	// changeMemory is how long a change is remembered. No review is under way for as long.
	changeMemory = time.Minute
)

// rbacChange is what has happened to one cluster's RBAC. The zero value is a change of its feed alone.
type rbacChange struct {
	// subjects are those whose bindings or roles have changed, and missed means that anybody's may have.
	subjects sets.Set[subject]
	missed   bool
	// loaded means that the first lists have just come in.
	loaded bool
}

func (c rbacChange) concerns(subjects []subject) bool {
	return c.missed || c.subjects.HasAny(subjects...)
}

// rbacWatcher indexes the members' roles and bindings. It keeps the four RBAC types cached for as long
// as the Checker knows any caller.
type rbacWatcher struct {
	cache    *cache.Cache
	clock    clock
	ruleSets ruleSets
	// notify is told of each change once the index shows it. No lock is held.
	notify func(*store.Cluster, rbacChange)
	needed atomic.Bool
	wake   chan struct{}
	// began is the instant at which the indexes last began to be filled, and advanced when some first list last brought something.
	began, advanced atomic.Int64
	// failed means that the types could not be cached.
	failed atomic.Bool

	mu       sync.Mutex // guards clusters; taken before any clusterRBAC's
	clusters map[*store.Cluster]*clusterRBAC
}

func (r *rbacWatcher) setNeeded(needed bool) {
	if r.needed.Swap(needed) != needed {
		r.began.Store(int64(r.clock.now()))
		wakeup.Signal(r.wake)
	}
}

// of returns a cluster's index, which stays the same for as long as the cluster is a member.
func (r *rbacWatcher) of(cluster *store.Cluster) *clusterRBAC {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clusters[cluster] == nil {
		c := &clusterRBAC{created: r.clock.now(), readRole: func(name role) *ruleSet { return r.readRole(cluster, name) }}
		c.clearLocked()
		r.clusters[cluster] = c
	}
	return r.clusters[cluster]
}

func (c *clusterRBAC) clearLocked() {
	c.bound, c.rules, c.changedAt = map[subject][]unique.Handle[boundRole]{}, map[role]*ruleSet{}, map[subject]instant{}
}

// readRole returns the rules of a cached role. One that does not exist has none.
func (r *rbacWatcher) readRole(cluster *store.Cluster, name role) *ruleSet {
	kind := "ClusterRole"
	if name.namespace != "" {
		kind = "Role"
	}
	if t := r.cache.Find(rbacResource(kind)); t != nil {
		for _, e := range t.Store.Named(name.namespace, name.name, cluster.Name) {
			if e.Cluster == cluster {
				return r.ruleSets.of(readRules(e))
			}
		}
	}
	return r.ruleSets.of(nil)
}

// awaitedUntil returns until when a cluster's first lists are worth waiting for, if they began at a given moment.
func (r *rbacWatcher) awaitedUntil(f feed, began instant) instant {
	if f.loaded || f.failed || r.failed.Load() {
		return 0
	}
	began = max(began, instant(r.began.Load()))
	patience := firstListWait + time.Duration(len(r.cache.Members().Items))*listWaitPerMember
	return min(max(began, instant(r.advanced.Load()))+patience, began+longestListWait)
}

func (r *rbacWatcher) run(ctx context.Context) {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if r.needed.Load() {
			readUntil, err := r.watch(ctx)
			if ctx.Err() != nil {
				return
			}
			if err != nil {
				if !r.failed.Swap(!errors.Is(err, store.ErrExpired)) {
					klog.FromContext(ctx).Error(err, "Cannot follow the members' RBAC, so rights are reviewed on a timer")
				}
				retry = time.After(reopenPause)
			}
			r.reset(readUntil)
			if err == nil {
				continue // it may be needed again already
			}
		}
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-retry:
		}
	}
}

// reset empties the indexes, once events are no longer read. Those up to a moment have been.
func (r *rbacWatcher) reset(readUntil instant) {
	r.began.Store(int64(r.clock.now()))
	r.mu.Lock()
	clusters := maps.Clone(r.clusters)
	r.mu.Unlock()
	for cluster, c := range clusters {
		c.mu.Lock()
		missed := c.feed.loaded
		c.clearLocked()
		c.feed = feed{watchedUntil: c.feed.knownUntil(readUntil)}
		c.mu.Unlock()
		if missed {
			r.notify(cluster, rbacChange{missed: true})
		}
	}
}

// rbacType reads the events of one of the four RBAC types from the cache.
type rbacType struct {
	cache.Lease
	watcher *store.Watcher
	binds   bool            // whether the type is a kind of binding, and not of role
	changed <-chan struct{} // closed when the sync state of any member changes
}

// watch keeps the indexes up to date for as long as they are needed. It returns until when it has read all events.
func (r *rbacWatcher) watch(ctx context.Context) (readUntil instant, _ error) {
	var types [4]*rbacType
	for i, kind := range [...]string{"RoleBinding", "ClusterRoleBinding", "Role", "ClusterRole"} {
		lease, err := r.cache.Open(rbacResource(kind), "")
		if err != nil {
			return 0, err
		}
		defer lease.Release()
		snap := lease.Store.Snapshot(store.Selection{})
		t := &rbacType{Lease: lease, binds: strings.HasSuffix(kind, "Binding")}
		if t.watcher, err = lease.Store.Watch(snap.Version, store.Interest{}); err != nil {
			return 0, err
		}
		defer t.watcher.Close()
		types[i] = t
		if t.binds {
			var u object.Unpacked
			for e := range snap.After("") {
				r.apply(t, store.Event{Cur: e}, &u)
			}
		}
	}
	r.failed.Store(false)
	prune, states := time.Tick(changeMemory), map[*store.Cluster]feedState{}
	for members := (*cache.MemberList)(nil); r.needed.Load() && ctx.Err() == nil; {
		readUntil = r.clock.now()
		if now := r.cache.Members(); now != members || slices.ContainsFunc(types[:], func(t *rbacType) bool { return wakeup.IsClosed(t.changed) }) {
			members = now
			r.readStates(members, types[:], states)
		}
		behind, err := r.pass(types[:], states)
		if err != nil {
			return readUntil - eventLag, err
		}
		if behind {
			continue
		}
		if !wakeup.Sleep(ctx, rbacPause) {
			break
		}
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-prune:
			r.prune()
		case <-members.Changed():
		case <-types[0].changed:
		case <-types[1].changed:
		case <-types[2].changed:
		case <-types[3].changed:
		case <-types[0].watcher.Wake():
		case <-types[1].watcher.Wake():
		case <-types[2].watcher.Wake():
		case <-types[3].watcher.Wake():
		}
	}
	return readUntil, nil
}

// pass applies some events and then the states that follow from them. It reports whether more events wait.
func (r *rbacWatcher) pass(types []*rbacType, states map[*store.Cluster]feedState) (behind bool, _ error) {
	changes, applied := map[*store.Cluster]rbacChange{}, int64(Latest)
	for _, t := range types {
		through, more, err := r.drain(t, changes)
		if err != nil {
			return false, err
		}
		applied, behind = min(applied, through), behind || more
	}
	// Answers that the events have outdated must not be confirmed by a feed that is back.
	for cluster, change := range changes {
		r.notify(cluster, change)
	}
	for cluster, state := range states {
		// The bindings of a cluster that counts as watched hold its whole list.
		if state.State != fleet.Synced || state.version <= applied {
			r.record(cluster, state.Status)
			delete(states, cluster)
		}
	}
	return behind, nil
}

// feedState says whether a cluster's four types together are Synced, Syncing or Unsynced.
type feedState struct {
	cache.Status
	// version is one by which the store held all that the state speaks of.
	version int64
}

// readStates puts each member's state into those that have yet to be recorded. Stale objects count as
// Syncing, since a restored cache starts with them.
func (r *rbacWatcher) readStates(members *cache.MemberList, types []*rbacType, states map[*store.Cluster]feedState) {
	for _, t := range types {
		_, t.changed = t.Gaps(func(*store.Cluster) bool { return false }, "")
	}
	for _, m := range members.Items {
		sum := cache.Status{State: fleet.Synced}
		for _, t := range types {
			if status := t.Status(m, ""); status.State == fleet.Syncing || status.State == fleet.Stale {
				sum.State = fleet.Syncing
			} else if status.State != fleet.Synced {
				sum.State = fleet.Unsynced
				break
			} else if status.Since.After(sum.Since) {
				sum.Since = status.Since
			}
		}
		if last := states[m.Cluster]; last.State != sum.State || !last.Since.Equal(sum.Since) {
			states[m.Cluster] = feedState{sum, r.cache.Clock().Now()}
		}
	}
}

// record takes in the state of a cluster's feed.
func (r *rbacWatcher) record(cluster *store.Cluster, status cache.Status) {
	c, now := r.of(cluster), r.clock.now()
	c.mu.Lock()
	before, f := c.feed, &c.feed
	f.failed = status.State == fleet.Unsynced
	// A feed can break and be back between two passes.
	if since := r.clock.instantOf(status.Since); status.State != fleet.Synced || since > f.watchedSince {
		f.watchedSince, f.watchedUntil = 0, f.knownUntil(now)
	}
	if status.State == fleet.Synced && f.watchedSince == 0 {
		f.watchedSince, f.loaded = now, true
	}
	after := *f
	c.mu.Unlock()
	if after.loaded != before.loaded {
		r.advanced.Store(int64(now))
	}
	if after != before {
		r.notify(cluster, rbacChange{loaded: after.loaded != before.loaded})
	}
}

// drain applies some of the events that are waiting, and adds whom they concern to changes. It returns the
// version up to which it has applied all, and whether more wait.
func (r *rbacWatcher) drain(t *rbacType, changes map[*store.Cluster]rbacChange) (through int64, more bool, _ error) {
	var u object.Unpacked
	for applied := 0; ; {
		events, through, more, err := t.watcher.Read(nil)
		for _, event := range events {
			if concerned := r.apply(t, event, &u); len(concerned) > 0 {
				cluster := cmp.Or(event.Cur, event.Prev).Cluster
				if changes[cluster].subjects == nil {
					changes[cluster] = rbacChange{subjects: sets.New[subject]()}
				}
				changes[cluster].subjects.Insert(concerned...)
			}
		}
		applied += len(events)
		if err != nil || !more || applied >= maxPassEvents {
			return through, more, err
		}
	}
}

func (r *rbacWatcher) apply(t *rbacType, event store.Event, u *object.Unpacked) []subject {
	e, now := cmp.Or(event.Cur, event.Prev), r.clock.now()
	c := r.of(e.Cluster)
	if !c.state().loaded {
		r.advanced.Store(int64(now))
	}
	if t.binds {
		return c.replaceBinding(readBinding(event.Prev, u), readBinding(event.Cur, u), now)
	}
	return c.changeRole(role{e.Namespace(), e.Name()}, now)
}

// prune forgets old changes, and the indexes of removed clusters once their bindings have been deleted.
func (r *rbacWatcher) prune() {
	r.mu.Lock()
	defer r.mu.Unlock()
	members, cutoff := r.cache.Members(), r.clock.now()-changeMemory
	maps.DeleteFunc(r.clusters, func(cluster *store.Cluster, c *clusterRBAC) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		maps.DeleteFunc(c.changedAt, func(_ subject, at instant) bool { return at < cutoff })
		m := members.Get(cluster.Name)
		return (m == nil || m.Cluster != cluster) && len(c.bound) == 0
	})
}

func rbacResource(kind string) member.Resource {
	return watchable(rbacv1.SchemeGroupVersion, kind, !strings.HasPrefix(kind, "Cluster"))
}

func watchable(gv schema.GroupVersion, kind string, namespaced bool) member.Resource {
	return member.Resource{GVR: gv.WithResource(strings.ToLower(kind) + "s"), Kind: kind, Namespaced: namespaced, Verbs: []string{"get", "list", "watch"}}
}
