package problems

import (
	"maps"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// batchEvents bounds the changes that are held at a time.
const batchEvents = 4096

// feed is one checked type, and the follower's place in its change log.
type feed struct {
	checkedType
	// watcher is nil until all objects have been looked at.
	watcher *store.Watcher
	// gaps and refused hold until changed is closed. earlier are the gaps of the round before.
	gaps, earlier map[*store.Cluster]cache.Status
	refused       cache.RefusedClusters
	changed       <-chan struct{}
}

func (t *feed) close() {
	if t.watcher != nil {
		t.watcher.Close()
		t.watcher = nil
	}
}

func (t *feed) is(resource string) bool {
	return t.Resource.GVR.Resource == resource && t.Resource.GVR.Group == ""
}

// isListing reports whether a cluster's objects come from a first list, and so are not new there.
func (t *feed) isListing(cluster *store.Cluster) bool {
	lacks := func(gaps map[*store.Cluster]cache.Status) bool {
		status, isGap := gaps[cluster]
		return isGap && !status.HasData()
	}
	return t.earlier == nil || lacks(t.earlier) || lacks(t.gaps)
}

func (f *follower) readStatuses(t *feed) {
	if t.earlier = t.gaps; t.changed != nil && !wakeup.IsClosed(t.changed) {
		return
	}
	var gaps []cache.Gap
	gaps, t.changed = t.cached.Gaps(func(*store.Cluster) bool { return true }, "")
	t.gaps, t.refused = map[*store.Cluster]cache.Status{}, t.cached.RefusedClusters("")
	for _, gap := range gaps {
		// A write that has yet to arrive hides the status, which has not changed.
		if before, wasGap := t.earlier[gap.Cluster]; !gap.Behind || gap.HasData() {
			t.gaps[gap.Cluster] = gap.Status
		} else if wasGap {
			t.gaps[gap.Cluster] = before
		}
	}
	for _, differing := range []map[*store.Cluster]cache.Status{t.gaps, t.earlier} {
		for key := range differing {
			if c := f.clusters[key]; c != nil && t.gaps[key].State != t.earlier[key].State {
				c.changed = true
			}
		}
	}
}

// readChanges takes a type's changes, at least up to a version.
func (f *follower) readChanges(t *feed, version int64) {
	for more := true; more && t.watcher != nil; {
		events, through := f.events[:0], int64(0)
		for more && len(events) < batchEvents {
			var err error
			if events, through, more, err = t.watcher.Read(events); err != nil {
				t.close()
			}
			more = more && through < version
		}
		f.observeAll(t, events)
		clear(events)
		f.events = events
	}
	if t.watcher == nil {
		f.scan(t)
	}
}

// observeAll passes over a state that is replaced within the batch, unless a Service may depend on its labels.
func (f *follower) observeAll(t *feed, events []store.Event) {
	if len(events) == 0 {
		return
	}
	now, replaced := time.Now(), map[*store.Entry]bool{}
	for _, event := range events {
		replaced[event.Prev] = true
	}
	for _, e := range events {
		if e.Prev == nil || e.Cur == nil || !replaced[e.Cur] || e.Prev.Labels() != e.Cur.Labels() {
			f.observe(t, e.Prev, e.Cur, now)
		}
	}
}

// scan looks at all objects of a type. That is needed at first, and if the change log has dropped what was not read.
func (f *follower) scan(t *feed) {
	snapshot := t.cached.Store.Snapshot(store.Selection{})
	t.watcher, _ = t.cached.Store.Watch(snapshot.Version, store.Interest{}) // without one, the next round scans again
	now := time.Now()
	for _, c := range f.clusters {
		for key, s := range c.suspects {
			if key.feed == t && len(t.cached.Store.Named(key.namespace, key.name, c.member.Name)) == 0 {
				c.observe(t, s.entry, nil, now)
			}
		}
		if t.is("services") {
			clear(c.services.selectors)
		} else if t.is("pods") {
			c.services.checkAll()
		}
	}
	for e := range snapshot.After("") {
		f.observe(t, nil, e, now)
	}
}

func (f *follower) observe(t *feed, before, after *store.Entry, now time.Time) {
	e := after
	if e == nil {
		e = before
	}
	if c := f.clusterOf(e.Cluster); c != nil {
		c.observe(t, before, after, now)
	}
}

// forget drops what was found in a type that is no longer checked.
func (f *follower) forget(t *feed) {
	for _, c := range f.clusters {
		maps.DeleteFunc(c.suspects, func(key suspectKey, _ *suspect) bool { return key.feed == t })
		c.changed = true
	}
}
