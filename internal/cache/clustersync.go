package cache

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// clusterSync keeps one member's objects of one type in the store. It runs one reflector for the
// whole cluster, or one for each namespace. It waits for a reflector to end before it starts
// another for the same objects, so a late event cannot overwrite a newer one.
//
// Its maps are by the reflector's namespace, which is "" for the whole cluster.
type clusterSync struct {
	typ    *Type
	member *Member
	// previous belongs to a removed member of the same name, whose objects must be deleted first.
	previous  *clusterSync
	wake      chan struct{}
	done      chan struct{}
	progress  atomic.Int64 // when a list last brought data, in Unix nanoseconds
	versioned atomic.Bool  // some list has had a resource version

	// Guarded by typ.mu.
	removed bool
	// byNamespace means that the member has refused a cluster-wide list. clusterWideAllowed means
	// that it allows one again, which starts when the namespaces' reflectors have ended.
	byNamespace, clusterWideAllowed bool
	notFound                        bool // the member answered the last list with 404
	health                          member.Health
	unserved                        Status // not zero while the member does not serve the type
	statuses                        map[string]Status
	refusals                        map[string]bool       // the member has answered 403, and no list has succeeded since
	watching                        map[string]*reflector // those that have stored their list
	pending                         pendingWrites
	wantedAt                        time.Time // when the wanted namespaces last changed; a first wait counts from then
	columns                         *object.Columns

	// Only the goroutine of run uses these.
	running map[string]task
	conn    *member.Conn
	kept    namespaceSet // the store holds none of the member's objects outside it
}

// task is a goroutine that runs reflectors.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
}

func newClusterSync(t *Type, m *Member, previous *clusterSync) *clusterSync {
	return &clusterSync{
		typ: t, member: m, previous: previous, wake: make(chan struct{}, 1), done: make(chan struct{}),
		health: m.Link.State().Health, wantedAt: time.Now(), pending: pendingWrites{byName: map[objectName]pendingWrite{}},
		statuses: map[string]Status{}, refusals: map[string]bool{}, watching: map[string]*reflector{}, running: map[string]task{},
	}
}

// wantedChangedLocked tells s that other namespaces are to be cached.
func (s *clusterSync) wantedChangedLocked(now time.Time) {
	s.wantedAt = now
	s.typ.statusChangedLocked(s)
	wakeup.Signal(s.wake)
}

// run returns when ctx has ended, the member was removed or the type was closed, and no reflector runs.
func (s *clusterSync) run(ctx context.Context) {
	defer close(s.done)
	defer s.typ.syncEnded(s)
	defer s.stopExcept(nil)
	if s.previous != nil {
		<-s.previous.done
		s.previous = nil
	}
	for {
		state := s.member.Link.State()
		if !s.reconcile(ctx, state) {
			return
		}
		changed := state.Changed
		if state.Removed {
			changed = nil // it stays closed, and the cache wakes s once it has seen the removal
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-s.wake:
		}
	}
}

// reconcile starts and stops reflectors to suit the member's state, and reports whether s goes on.
func (s *clusterSync) reconcile(ctx context.Context, state *member.State) bool {
	t := s.typ
	t.mu.Lock()
	closed, removed, notFound, widen := t.closed, s.removed, s.notFound, s.clusterWideAllowed
	recovered := state.Health.Ready && s.health.Down()
	t.mu.Unlock()
	if closed || removed || widen || recovered || state.Conn != s.conn {
		// The storage of a member that was down may have been restored, so each reflector lists again.
		s.stopExcept(nil)
		s.conn = state.Conn
		s.markStopped()
	}
	if closed {
		return false
	}
	if removed {
		s.keepOnly(namespaceSet{})
		return false
	}

	unserved := Unserved(t.Resource, state.APIs)
	if unserved.State == fleet.Absent && !notFound && t.Holds(s.member.Cluster, "") {
		// A starting API server can announce too few types. Objects go only once a list says 404 too.
		unserved = Status{}
	}
	want, reflected := s.plan(state, unserved)
	s.stopExcept(reflected)
	if unserved.State == fleet.Absent {
		want = namespaceSet{}
	}
	s.keepOnly(want)
	s.publish(state.Health, unserved, want, reflected)
	for _, namespace := range reflected {
		s.start(ctx, namespace)
	}
	return true
}

// Unserved returns why a member with these APIs cannot be asked for a type, or the zero Status.
func Unserved(want member.Resource, apis *member.APIs) Status {
	found, ok := apis.Find(want.GVR)
	switch {
	case ok && keyOf(found) != keyOf(want):
		return Status{State: fleet.OtherVersion, Message: fmt.Sprintf("serves %s with another kind or scope", want.GVR.GroupResource())}
	case ok || apis == nil || apis.Unknown(want.GVR.GroupVersion()):
		return Status{}
	}
	if versions := apis.Versions(want.GVR.GroupResource()); len(versions) > 0 {
		return Status{State: fleet.OtherVersion, Message: fmt.Sprintf("serves %s only as %s", want.GVR.GroupResource(), strings.Join(versions, ", "))}
	}
	return Status{State: fleet.Absent}
}

// plan returns the namespaces whose objects are kept, and those that need a reflector.
func (s *clusterSync) plan(state *member.State, unserved Status) (want namespaceSet, reflected []string) {
	t := s.typ
	t.mu.Lock()
	defer t.mu.Unlock()
	want = t.wantedLocked(s.member.Name)
	s.byNamespace = s.byNamespace && want.all
	switch {
	case unserved.State != "" || state.Conn == nil || state.APIs == nil:
		return want, nil
	case s.byNamespace:
		// The task for "" then only asks now and then whether it may list again.
		return want, slices.Concat([]string{""}, want.names, slices.Collect(maps.Keys(t.demanded)))
	}
	return want, want.list()
}

// publish shows readers the outcome of reconcile, and forgets what concerns only stopped reflectors.
func (s *clusterSync) publish(health member.Health, unserved Status, want namespaceSet, reflected []string) {
	t := s.typ
	t.mu.Lock()
	defer t.mu.Unlock()
	unserved.Since = s.unserved.Since
	if unserved.State != s.unserved.State {
		unserved.Since, s.wantedAt, s.notFound = time.Now(), time.Now(), false
	}
	s.health, s.unserved = health, unserved
	served := unserved.State == ""
	if !served || want.empty() {
		t.setWarningsLocked(s, nil)
	}
	maps.DeleteFunc(s.statuses, func(namespace string, _ Status) bool {
		// Without a connection no reflector runs, but the last status still describes the objects.
		disconnected := s.conn == nil && want.covers(namespace)
		return !served || !disconnected && !slices.Contains(reflected, namespace)
	})
	maps.DeleteFunc(s.refusals, func(namespace string, _ bool) bool {
		// The namespace's objects are gone, or the refusal of the whole cluster hides them.
		needless := !want.covers(namespace) || s.refusals[""]
		return needless && namespace != "" && !slices.Contains(reflected, namespace)
	})
	maps.DeleteFunc(s.pending.byName, func(n objectName, w pendingWrite) bool {
		if !served {
			return time.Since(w.at) > FirstWait // discovery has had its time to find the type
		}
		return want.empty() || n != anyObject && !want.covers(n.namespace)
	})
	t.statusChangedLocked(s)
}

// start runs reflectors for a namespace, unless that is done already.
func (s *clusterSync) start(ctx context.Context, namespace string) {
	if _, running := s.running[namespace]; running {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	conn, done := s.conn, make(chan struct{})
	s.running[namespace] = task{cancel, done}
	go func() {
		defer close(done)
		s.runReflectors(ctx, conn, namespace)
	}()
}

// stopExcept ends the reflectors of all namespaces but some, and waits for them.
func (s *clusterSync) stopExcept(namespaces []string) {
	var stopping []task
	for namespace, running := range s.running {
		if !slices.Contains(namespaces, namespace) {
			running.cancel()
			stopping = append(stopping, running)
			delete(s.running, namespace)
		}
	}
	for _, running := range stopping {
		<-running.done
	}
}

// markStopped records that no reflector runs, so that the stored objects are only the last known.
func (s *clusterSync) markStopped() {
	s.typ.mu.Lock()
	defer s.typ.mu.Unlock()
	for namespace, own := range s.statuses {
		if shown := s.namespaceStatusLocked(namespace); shown.State == fleet.Stale {
			s.statuses[namespace] = shown // keeps the cause and the age that the member's health gave it
		} else if own.State == fleet.Synced || own.State == fleet.Partial {
			s.statuses[namespace] = Status{State: fleet.Stale, Message: "the connection is being renewed", Since: time.Now()}
		}
	}
	if s.clusterWideAllowed {
		s.byNamespace, s.clusterWideAllowed = false, false
	}
	s.typ.statusChangedLocked(s)
}

// keepOnly deletes the member's objects outside some namespaces.
func (s *clusterSync) keepOnly(want namespaceSet) {
	if !want.all && !want.equal(s.kept) {
		var unwanted []object.Key
		for _, e := range s.typ.Store.Entries(s.member.Cluster) {
			if !want.covers(e.Namespace()) {
				unwanted = append(unwanted, e.Key())
			}
		}
		s.delete(unwanted)
	}
	s.kept = want
}

// delete removes objects in batches, between which others can use the store.
func (s *clusterSync) delete(keys []object.Key) {
	slices.Sort(keys)
	for batch := range slices.Chunk(keys, storeBatch) {
		s.typ.Store.Delete(batch...)
	}
}

// update changes the fields that typ.mu guards, and tells readers.
func (s *clusterSync) update(change func()) {
	s.typ.mu.Lock()
	defer s.typ.mu.Unlock()
	change()
	s.typ.statusChangedLocked(s)
}
