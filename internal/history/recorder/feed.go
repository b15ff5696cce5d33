package recorder

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// feed is one type's store, and the term's place in its change log.
type feed struct {
	typ   *history.Type
	store *store.Store
	// statuses is nil for the gateway's own Clusters, and cached also for Problems.
	statuses statuses
	cached   *cache.Type
	// secrets is what a Secret is parsed with once its content has been taken out. It is nil for other types.
	secrets *object.Type
	watcher *store.Watcher
	// unread are events from after the last round's version.
	unread []store.Event

	streams map[*store.Cluster]*stream
	// waiting has those that the cache has current objects of, and that are not followed.
	waiting sets.Set[*stream]
	// The streams' states were read for these members, and hold until changed is closed.
	members *cache.MemberList
	records int
	changed <-chan struct{}
}

// statuses says how well a store reflects each cluster.
type statuses interface {
	Gaps(selects func(*store.Cluster) bool, namespace string) ([]cache.Gap, <-chan struct{})
	Status(m *cache.Member, namespace string) cache.Status
}

// stream is one cluster's part of a feed.
type stream struct {
	history.Stream
	feed    *feed
	cluster *store.Cluster
	member  *cache.Member // nil for the gateway's own Clusters
	// status is the cache's, as last read.
	status cache.Status

	// following says that the store has had the cluster's objects as of a round, and each change since. scope is the
	// member's when that last began, or nil.
	following bool
	scope     *member.Scope
	// cachedBytes is what the cache holds of it while it waits, and admittedBytes what that was when it began to be followed.
	cachedBytes, admittedBytes int64
}

func (t *term) addFeed(f *feed) {
	f.streams, f.waiting = map[*store.Cluster]*stream{}, sets.New[*stream]()
	if history.IsSecret(f.typ.Resource) {
		f.secrets = object.NewPassingType(f.typ.GVK())
	}
	t.watch(f)
	t.feeds[f.store] = f
}

// watch puts a feed's cursor at the end of the change log.
func (t *term) watch(f *feed) {
	for f.watcher, f.unread = nil, nil; f.watcher == nil; {
		f.watcher, _ = f.store.Watch(t.opts.Cache.Clock().Now(), store.Interest{}) // it fails only if the whole log has been replaced meanwhile
	}
}

// isCurrent reports whether the cache follows a member, and has all of it that it can.
func isCurrent(status cache.Status) bool {
	return status.State.Complete() || status.State.Partly()
}

// recordedState returns the state that the history shows for one of the cache's.
func recordedState(status cache.Status) fleet.SyncState {
	switch status.State {
	case fleet.Absent:
		return fleet.Synced
	case fleet.Syncing:
		return fleet.Unrecorded
	}
	return status.State
}

// readStates notes how well the cache knows each cluster.
func (t *term) readStates(f *feed) {
	if f.statuses == nil {
		for _, s := range f.streams {
			t.setStatus(s, s.status)
		}
		return
	} else if f.members == t.members && f.records == len(t.clusterRecords) && !wakeup.IsClosed(f.changed) {
		return
	}
	_, f.changed = f.statuses.Gaps(func(*store.Cluster) bool { return false }, "")
	f.members, f.records = t.members, len(t.clusterRecords)
	for cluster, s := range f.streams {
		if t.clusterRecords[cluster] != s.Cluster {
			t.stop(s, t.began)
			f.waiting.Delete(s)
			delete(f.streams, cluster)
		}
	}
	for _, m := range t.members.Items {
		s := f.streams[m.Cluster]
		if record := t.clusterRecords[m.Cluster]; s == nil && record != nil {
			s = &stream{Stream: history.Stream{Type: f.typ, Cluster: record}, feed: f, cluster: m.Cluster, member: m}
			f.streams[m.Cluster] = s
		}
		// A write that has yet to arrive hides the status, which has not changed.
		if status := f.statuses.Status(m, ""); s != nil && (!status.Behind || status.State != fleet.Syncing) {
			t.setStatus(s, status)
		}
	}
}

func (t *term) setStatus(s *stream, status cache.Status) {
	before := s.status
	s.status = status
	if s.following && !isCurrent(status) && status.State != fleet.Stale {
		// The cache may now drop objects that the member still has.
		t.stop(s, t.began)
	}
	switch {
	case !s.following && isCurrent(status):
		s.feed.waiting.Insert(s)
	case !s.following:
		s.feed.waiting.Delete(s)
		if status.State != before.State {
			t.note(s, recordedState(status), time.Time{})
		}
	case status.State != before.State || !status.Since.Equal(before.Since):
		if isCurrent(before) && status.State == before.State { // it was not current in between
			t.note(s, fleet.Stale, t.began)
		}
		t.note(s, recordedState(status), status.Since)
	}
}

func (t *term) note(s *stream, state fleet.SyncState, at time.Time) {
	t.transitions = append(t.transitions, history.Transition{Stream: s.Stream, State: state, At: at})
}

// stop ends the record of a stream at some time. It begins again by a comparison.
func (t *term) stop(s *stream, at time.Time) {
	t.note(s, fleet.Unrecorded, at)
	s.following, s.admittedBytes, t.admittedBytes = false, 0, t.admittedBytes-s.admittedBytes
	s.feed.members = nil // so the states are read again
}

// readChanges takes a feed's events up to the round's version.
func (t *term) readChanges(ctx context.Context, f *feed) {
	events := f.unread
	for more := true; more && (len(events) == 0 || events[len(events)-1].Version <= t.version); {
		var err error
		if events, _, more, err = f.watcher.Read(events); err != nil {
			t.fallBehind(ctx, f)
			return
		}
	}
	f.unread = nil
	for i, event := range events {
		if event.Version > t.version {
			f.unread = events[i:]
			break
		}
		t.observe(f, event)
	}
	if f.statuses == nil {
		f.store.Forget(t.version)
	}
}

// fallBehind makes a gap of the events that the change log has dropped.
func (t *term) fallBehind(ctx context.Context, f *feed) {
	lost := false
	for _, s := range f.streams {
		if s.following {
			lost = true
			t.stop(s, t.committed)
		}
	}
	if lost {
		t.gaps.Add(1)
		klog.FromContext(ctx).Info("Recording has fallen behind, so the history has a gap", "resource", f.typ.GVR.GroupResource().String())
	}
	f.watcher.Close()
	t.watch(f)
	// The new cursor is past the round's version, so no comparison may be made in this round.
	clear(f.waiting)
	f.members = nil
}

func (t *term) observe(f *feed, event store.Event) {
	e := event.Cur
	if e == nil {
		e = event.Prev
	}
	s := f.streams[e.Cluster]
	if s == nil || !s.following {
		return
	}
	// The cache deletes the objects of a member that has left the fleet, or whose scope has left them out.
	if s.member != nil {
		if state := s.member.Link.State(); state.Removed || state.Scope != s.scope {
			t.stop(s, event.Time())
			return
		}
	}
	seen := history.Observation{
		Stream: s.Stream, Key: e.Key(), Time: event.Time(), Before: f.objectOf(event.Prev), After: f.objectOf(event.Cur),
		AfterGap: !isCurrent(s.status) || event.Time().Before(s.status.Since),
	}
	if event.Final != nil {
		seen.FinalVersion = event.Final.MemberVersion()
	}
	t.observations = append(t.observations, seen)
}
