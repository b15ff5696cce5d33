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
)

// follower keeps one type of one member in the store. It runs one feed for the whole cluster, or
// one for each namespace, and never two for the same objects: it waits for a feed to end before it
// starts the next, so no late event can overwrite a newer one.
type follower struct {
	typ      *Type
	member   *Member
	previous *follower // of a removed member of the same name, whose objects must go first
	wake     chan struct{}
	done     chan struct{}
	progress atomic.Int64 // when a list last brought data, in Unix nanoseconds

	// Guarded by typ.mu.
	removed  bool
	narrow   bool // the member refuses a cluster-wide feed
	widened  bool // it allows one again, which can start once the other feeds have ended
	gone     bool // the member answered the last list with 404
	health   member.Health
	unserved Status                      // set while the member does not serve the type
	feeds    map[string]Status           // by namespace; "" is the whole cluster
	watching map[string]*feed            // by namespace; those that have stored their list
	owed     map[objectName]pendingWrite // writes that the store may lack
	writes   int                         // how many have been owed
	refusals map[string]bool             // by namespace; the member has answered 403, and no list has succeeded since
	scopedAt time.Time
	columns  *object.Columns

	versioned atomic.Bool // a list has had a resource version

	// Only run uses these.
	running map[string]*task
	conn    *member.Conn
	kept    scope // the store holds nothing outside it
}

// task is a running feed.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
}

func newFollower(t *Type, m *Member, previous *follower) *follower {
	return &follower{
		typ: t, member: m, previous: previous, wake: make(chan struct{}, 1), done: make(chan struct{}),
		health: m.Link.State().Health, feeds: map[string]Status{}, scopedAt: time.Now(), running: map[string]*task{},
		watching: map[string]*feed{}, owed: map[objectName]pendingWrite{}, refusals: map[string]bool{},
	}
}

// rescopedLocked records that other namespaces are wanted.
func (f *follower) rescopedLocked(now time.Time) {
	f.scopedAt = now
	f.typ.noteLocked(f)
	signal(f.wake)
}

func (f *follower) run(ctx context.Context) {
	defer close(f.done)
	defer f.typ.left(f)
	defer f.stop(nil)
	if f.previous != nil {
		<-f.previous.done
		f.previous = nil
	}
	for {
		state := f.member.Link.State()
		if !f.adjust(ctx, state) {
			return
		}
		changed := state.Changed
		if state.Removed {
			changed = nil // the cache will tell
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-f.wake:
		}
	}
}

// adjust starts and stops feeds for the member's state, and reports whether the follower goes on.
func (f *follower) adjust(ctx context.Context, state *member.State) bool {
	t := f.typ
	t.mu.Lock()
	closed, removed, gone, widened := t.closed, f.removed, f.gone, f.widened
	recovered := state.Health.Ready && f.health.Down()
	t.mu.Unlock()
	if closed || removed || widened || recovered || state.Conn != f.conn {
		// What happened to a member while it was unwell is unknown: its storage may have been
		// restored. So each feed starts over with a list.
		f.stop(nil)
		f.conn = state.Conn
		f.interrupted("the connection is being renewed")
	}
	if closed || removed {
		if !closed {
			f.keepOnly(scope{})
		}
		return false
	}

	unserved := Unserved(t.Resource, state.APIs)
	if unserved.State == fleet.Absent && !gone && t.Store.Usage(f.member.Cluster).Objects > 0 {
		// A starting API server can list too few types. Objects go only once a list says 404 too.
		unserved = Status{}
	}
	want, feeds := f.plan(state, unserved)
	f.stop(feeds)
	if unserved.State == fleet.Absent {
		want = scope{}
	}
	f.keepOnly(want)
	f.settle(state.Health, unserved, want, feeds)
	for _, namespace := range feeds {
		if f.running[namespace] == nil {
			f.start(ctx, namespace)
		}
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

// plan returns the namespaces to keep, and those that need a feed; "" is the whole cluster.
func (f *follower) plan(state *member.State, unserved Status) (want scope, feeds []string) {
	t := f.typ
	t.mu.Lock()
	defer t.mu.Unlock()
	want = t.wantLocked(f.member.Name)
	f.narrow = f.narrow && want.all
	if unserved.State != "" || state.Conn == nil || state.APIs == nil {
		return want, nil
	}
	if !want.all {
		return want, want.namespaces
	}
	feeds = []string{""} // while narrow, it only asks now and then whether it may list again
	if f.narrow {
		feeds = append(feeds, want.namespaces...)
		for namespace := range t.asked {
			feeds = append(feeds, namespace)
		}
	}
	return want, feeds
}

// settle publishes the outcome of adjust.
func (f *follower) settle(health member.Health, unserved Status, want scope, feeds []string) {
	t := f.typ
	t.mu.Lock()
	defer t.mu.Unlock()
	if unserved.Since = f.unserved.Since; unserved.State != f.unserved.State {
		unserved.Since, f.scopedAt, f.gone = time.Now(), time.Now(), false
	}
	f.health, f.unserved = health, unserved
	if unserved.State != "" || want.empty() {
		t.setWarningsLocked(f, nil)
	}
	for namespace := range f.feeds {
		// Without a connection no feed runs, but the last states still describe the objects.
		idle := f.conn == nil && want.covers(namespace)
		if unserved.State != "" || !idle && !slices.Contains(feeds, namespace) {
			delete(f.feeds, namespace)
		}
	}
	// The refusal of a namespace without a feed matters only while no other hides its objects.
	maps.DeleteFunc(f.refusals, func(namespace string, _ bool) bool {
		return namespace != "" && !slices.Contains(feeds, namespace) && (f.refusals[""] || !want.covers(namespace))
	})
	// What is no longer wanted is owed to nobody. Nor is a type that the member has long not served.
	maps.DeleteFunc(f.owed, func(n objectName, w pendingWrite) bool {
		return want.empty() && unserved.State == "" || unserved.State != "" && time.Since(w.at) > FirstWait || n.name != "" && unserved.State == "" && !want.covers(n.namespace)
	})
	t.noteLocked(f)
}

func (f *follower) start(ctx context.Context, namespace string) {
	ctx, cancel := context.WithCancel(ctx)
	running := &task{cancel: cancel, done: make(chan struct{})}
	f.running[namespace] = running
	conn := f.conn
	go func() {
		defer close(running.done)
		runFeeds(ctx, f, conn, namespace)
	}()
}

// stop ends all feeds but some, and waits for them.
func (f *follower) stop(except []string) {
	for namespace, running := range f.running {
		if !slices.Contains(except, namespace) {
			running.cancel()
		}
	}
	for namespace, running := range f.running {
		if !slices.Contains(except, namespace) {
			<-running.done
			delete(f.running, namespace)
		}
	}
}

// keepOnly deletes the member's objects outside a scope, in batches that let others at the store.
func (f *follower) keepOnly(want scope) {
	if !want.all && !want.equal(f.kept) {
		var doomed []object.Key
		for _, e := range f.typ.Store.Entries(f.member.Cluster) {
			if !want.covers(e.Namespace()) {
				doomed = append(doomed, e.Key())
			}
		}
		f.delete(doomed)
	}
	f.kept = want
}

func (f *follower) delete(keys []object.Key) {
	slices.Sort(keys)
	for batch := range slices.Chunk(keys, storeBatch) {
		f.typ.Store.Delete(batch...)
	}
}

// interrupted records that all feeds have been stopped.
func (f *follower) interrupted(reason string) {
	f.typ.mu.Lock()
	defer f.typ.mu.Unlock()
	for namespace := range f.feeds {
		if status := f.statusLocked(namespace); status.State == fleet.Stale {
			f.feeds[namespace] = status // keeps the age that the member's health gave it
		} else if state := f.feeds[namespace].State; state == fleet.Synced || state == fleet.Partial {
			f.feeds[namespace] = Status{State: fleet.Stale, Message: reason, Since: time.Now()}
		}
	}
	if f.widened {
		f.narrow, f.widened = false, false
	}
	f.typ.noteLocked(f)
}
