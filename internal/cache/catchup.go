package cache

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// How the cache comes to show a write before the write's reply is sent.
//
// Usually the member's watch brings it within milliseconds. If not, the object is listed by name
// and stored ahead of the watch, whose older events for it are then passed over. If that fails
// too, or the feed is listing, the cluster is marked Behind until the feed has made good.

const (
	// eventWait is how long a write waits for its event.
	eventWait = 500 * time.Millisecond
	// lookTimeout bounds the list by name.
	lookTimeout = 2 * time.Second
)

var errBehind = errors.New("the watch did not bring a write")

// Outcome is what a write did to an object. The zero value means that the reply did not tell.
type Outcome struct {
	// Version is the member's version of the object afterwards.
	Version string
	// removed is the object that is gone.
	removed *store.Entry
}

// Removed returns the outcome of a removal. It can be waited for only if the cache held that very
// object before: an absence alone may mean that even the creation has yet to arrive.
func Removed(before *store.Entry, uid types.UID) Outcome {
	if before == nil || !before.HasUID(uid) {
		return Outcome{}
	}
	return Outcome{removed: before}
}

// Before returns what the cache holds of an object that is about to be written, or nil.
func (c *Cache) Before(r member.Resource, m *Member, namespace, name string) *store.Entry {
	if t := c.Find(r); t != nil {
		return t.entry(m, namespace, name)
	}
	return nil
}

func (t *Type) entry(m *Member, namespace, name string) *store.Entry {
	if found := t.Store.Named(namespace, name, m.Name); len(found) == 1 {
		return found[0]
	}
	return nil
}

// Versions returns the cached types that hold a resource's objects, in any API version.
func (c *Cache) Versions(r member.Resource) (found []*Type) {
	isEvents := func(r member.Resource) bool {
		return r.GVR.Resource == "events" && (r.GVR.Group == "" || r.GVR.Group == "events.k8s.io")
	}
	for _, t := range *c.types.Load() {
		if t.Resource.GVR.GroupResource() == r.GVR.GroupResource() || isEvents(r) && isEvents(t.Resource) {
			found = append(found, t)
		}
	}
	return found
}

// CatchUp returns when reads show a write that a member has accepted, or are told that they do not.
func (c *Cache) CatchUp(ctx context.Context, r member.Resource, m *Member, namespace, name string, outcome Outcome) {
	for _, t := range c.Versions(r) {
		own := outcome
		if own.removed != nil && own.removed.Origin().Type != t.objects {
			own = Outcome{}
		}
		t.catchUp(ctx, m, objectName{namespace, name}, own)
	}
}

type objectName struct{ namespace, name string }

// atLeast reports whether a member's version is known to be no older than another.
func atLeast(version, other string) bool {
	order, err := resourceversion.CompareResourceVersion(version, other)
	return err == nil && order >= 0 || version == other
}

func (t *Type) catchUp(ctx context.Context, m *Member, n objectName, outcome Outcome) {
	f := t.feedFor(m, n)
	if f == nil {
		return
	}
	if f.polled {
		f.listAgainFor(n)
		return
	}
	if outcome != (Outcome{}) && f.await(n, outcome) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	current, version, err := f.look(ctx, n)
	if err == nil && outcome == (Outcome{}) {
		// Waiting for the event is still better: watchers then see every state on the way.
		switch held := t.entry(m, n.namespace, n.name); {
		case current != nil && f.await(n, Outcome{Version: current.MemberVersion()}):
			return
		case current == nil && held != nil:
			f.await(n, Outcome{removed: held})
		}
	}
	if err != nil || !f.storeAhead(n, current, version) {
		f.listAgainFor(n)
	}
}

// listAgainFor marks the cluster Behind until a new list has brought a write.
func (f *follower) listAgainFor(n objectName) {
	f.typ.mu.Lock()
	defer f.typ.mu.Unlock()
	f.oweLocked(n)
	for _, watching := range f.watching {
		if watching.covers(n) {
			watching.interrupt(errBehind)
		}
	}
}

// feedFor returns the feed that watches an object. If the object is wanted but no feed is
// watching, it is noted as owed instead.
func (t *Type) feedFor(m *Member, n objectName) *feed {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.followers[m]
	if f == nil || !t.wantLocked(m.Name).covers(n.namespace) {
		return nil // any feed that starts later lists after the write
	}
	for _, namespace := range []string{"", n.namespace} {
		if watching := f.watching[namespace]; watching != nil {
			return watching
		}
	}
	if f.narrow && t.asked[n.namespace] == nil && !slices.Contains(t.warm[m.Name].namespaces, n.namespace) {
		return nil
	}
	if f.unserved.State != "" {
		m.Link.Probe() // it serves the type after all
	}
	f.oweLocked(n)
	return nil
}

// maxOwed bounds the writes that a follower remembers one by one. The next list makes good all
// that came before it began, so past the bound it is enough to remember that one more is needed.
const maxOwed = 1024

type pendingWrite struct {
	number int
	at     time.Time
}

func (f *follower) writeCount() int {
	f.typ.mu.Lock()
	defer f.typ.mu.Unlock()
	return f.writes
}

func (f *follower) oweLocked(n objectName) {
	if len(f.owed) >= maxOwed {
		n = objectName{}
	}
	f.writes++
	f.owed[n] = pendingWrite{f.writes, time.Now()}
	f.typ.noteLocked(f)
}

// behindLocked reports whether a write in one of some namespaces, or in any for "", is owed, and since when.
func (f *follower) behindLocked(namespaces []string) (since time.Time, behind bool) {
	for n, w := range f.owed {
		if slices.ContainsFunc(namespaces, func(namespace string) bool { return namespace == "" || n.namespace == namespace || n.name == "" }) {
			since, behind = latest(since, w.at), true
		}
	}
	return since, behind
}

// settleOwed makes good the writes that the list which began at a writeCount may have missed, and then
// lets writes find the feed.
func (f *feed) settleOwed(ctx context.Context, listed int) error {
	t := f.typ
	for {
		t.mu.Lock()
		maps.DeleteFunc(f.owed, func(n objectName, w pendingWrite) bool { return f.covers(n) && w.number <= listed })
		listed = f.writes
		owed := slices.DeleteFunc(slices.Collect(maps.Keys(f.owed)), func(n objectName) bool { return !f.covers(n) })
		f.watching[f.namespace] = f // from here on, a write looks after itself
		t.noteLocked(f.follower)
		t.mu.Unlock()
		if len(owed) == 0 {
			return nil
		}
		for _, n := range owed {
			if n.name == "" {
				return errBehind
			}
			lookCtx, cancel := context.WithTimeout(ctx, stallTimeout)
			current, version, err := f.look(lookCtx, n)
			cancel()
			if err != nil {
				return err
			}
			if !f.storeAhead(n, current, version) {
				return errBehind
			}
		}
	}
}

func (f *feed) covers(n objectName) bool {
	return f.namespace == "" || n.namespace == f.namespace || n.name == ""
}

// await reports whether the watch brings an outcome in time.
func (f *feed) await(n objectName, outcome Outcome) bool {
	t := f.typ
	watcher, err := t.Store.Watch(t.cache.clock.Now(), store.Interest{Name: n.name})
	if err != nil {
		return false
	}
	defer watcher.Close()
	timeout := time.NewTimer(eventWait)
	defer timeout.Stop()
	for {
		_, _, more, err := watcher.Read(nil)
		if f.shows(n, outcome) {
			return true
		}
		if more {
			continue
		}
		select {
		case <-watcher.Wake():
		case <-timeout.C:
			return false
		}
		if err != nil {
			return false
		}
	}
}

func (f *feed) shows(n objectName, outcome Outcome) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	held := f.typ.entry(f.member, n.namespace, n.name)
	if outcome.removed != nil {
		return held == nil || held.Digest().UID != outcome.removed.Digest().UID
	}
	return held != nil && atLeast(held.MemberVersion(), outcome.Version) || f.current && atLeast(f.cursor, outcome.Version)
}

// look lists one object by name, which needs no right beyond the feed's. It returns nil if there
// is none, and the version of that instant.
func (f *feed) look(ctx context.Context, n objectName) (current *object.Object, version string, err error) {
	body, err := f.get(ctx, f.typ.Resource.Path(n.namespace), url.Values{
		"fieldSelector": {fields.OneTermEqualSelector("metadata.name", n.name).String()}, "includeObject": {"Object"},
	}, object.TableAccept)
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = body.Close() }()
	decoder := f.newDecoder(ctx)
	meta, err := decoder.ReadList(body, func(draft *object.Object, err error) error {
		if err == nil && draft.Key() == object.NewKey(n.namespace, n.name, f.member.Name) {
			current = new(decoder.Pack())
		}
		return err
	})
	return current, meta.ResourceVersion, err
}

// storeAhead stores an object's state at a version that the watch has yet to reach.
// It reports false if the feed is no longer watching.
func (f *feed) storeAhead(n objectName, current *object.Object, version string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := object.NewKey(n.namespace, n.name, f.member.Name)
	if _, err := resourceversion.CompareResourceVersion(version, f.cursor); err != nil || !f.current {
		return false
	}
	if ahead, ok := f.ahead[key]; atLeast(f.cursor, version) || ok && atLeast(ahead, version) {
		return true
	}
	if f.ahead[key] = version; current == nil {
		f.typ.Store.Delete(key)
	} else if !f.typ.Store.Put(f.member.Cluster, *current) {
		f.refused()
	}
	return true
}

// passedLocked reports whether the store holds a later state of an object than an event shows.
func (f *feed) passedLocked(event object.Event) bool {
	if event.Object == nil { // a bookmark is the time to forget what the watch has reached
		maps.DeleteFunc(f.ahead, func(_ object.Key, version string) bool { return atLeast(event.Version, version) })
		return false
	}
	ahead, ok := f.ahead[event.Object.Key()]
	return ok && atLeast(ahead, event.Version)
}
