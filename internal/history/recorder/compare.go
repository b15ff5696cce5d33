package recorder

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// A watch that is resumed counts as synced at once, and then brings what happened meanwhile. That takes about replayTime.
	replayTime = 200 * time.Millisecond
	// catchUpTime is how long a cache may be behind the history before the member's etcd is taken to have been restored.
	catchUpTime = 5 * time.Second
)

// start records how a stream's objects differ from the last ones in the history, and follows it from there. It reports
// false if that must wait.
func (t *term) start(ctx context.Context, s *stream) (bool, error) {
	known, current := t.writer.Listed(s.Stream), time.Since(s.status.Since)
	if known && current < replayTime {
		return false, nil
	}
	heads, err := t.writer.Heads(ctx, s.Stream)
	if err != nil || current < catchUpTime && s.isBehind(heads) {
		return false, err
	}
	var scope *member.Scope
	if s.member != nil {
		scope = s.member.Link.State().Scope
	}
	entries, err := s.feed.store.EntriesAt(s.cluster, t.version, func(*store.Entry) bool { return true })
	// The state is read again, since the objects are those of the scope that the cache has applied.
	if err != nil || s.member != nil && (s.member.Link.State().Removed || !s.isUnchanged()) {
		return false, nil
	}
	slices.SortFunc(entries, func(a, b *store.Entry) int { return cmp.Compare(a.Key(), b.Key()) })
	var u object.Unpacked
	for _, e := range entries {
		head := heads[e.Key()]
		delete(heads, e.Key())
		if o := s.feed.objectOf(e); !head.Is(o, &u) {
			t.observations = append(t.observations, history.Observation{
				Stream: s.Stream, Key: e.Key(), Time: t.began, After: o, AfterGap: true, Silent: !known || !s.scope.Reaches(s.Type.Resource, e.Namespace()),
			})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(heads)) {
		if namespace, _, _ := key.Split(); !heads[key].Gone {
			t.observations = append(t.observations, history.Observation{
				Stream: s.Stream, Key: key, Time: t.began, AfterGap: true, Silent: !known || !scope.Reaches(s.Type.Resource, namespace),
			})
		}
	}
	s.following, s.scope = true, scope
	s.feed.waiting.Delete(s)
	t.note(s, recordedState(s.status), time.Time{})
	if len(t.observations) < maxPending {
		return true, nil
	}
	return true, t.append(ctx)
}

// maxPending is how many observations small streams gather before they are written together.
const maxPending = 1024

// isUnchanged reports whether the cache's status is still the one from before the round's version.
func (s *stream) isUnchanged() bool {
	now := s.feed.statuses.Status(s.member, "")
	return now.Behind || now.State == s.status.State && now.Since.Equal(s.status.Since)
}

// isBehind reports whether the cache has yet to reach what the history has. That is so after a start from a checkpoint,
// or where another replica has recorded. The comparison would then undo changes, and the watch repeat them.
func (s *stream) isBehind(heads map[object.Key]history.Head) bool {
	if s.feed.cached == nil || len(heads) == 0 {
		return false
	}
	isOlder := func(a, b string) bool {
		order, err := resourceversion.CompareResourceVersion(a, b)
		return err == nil && order < 0
	}
	reached := ""
	positions, _ := s.feed.cached.Contents(s.member)
	for _, position := range positions {
		if reached == "" || isOlder(reached, position.Version) {
			reached = position.Version
		}
	}
	for _, head := range heads {
		if isOlder(reached, head.Version) {
			return true
		}
	}
	return false
}
