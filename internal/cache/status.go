package cache

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// longestWait bounds the wait for a first list that is arriving while nothing else could be shown.
const longestWait = 30 * time.Second

// Status says how well the cache reflects one cluster.
type Status struct {
	State   fleet.SyncState
	Message string
	// Since is when State began.
	Since time.Time
	// Behind means that the cache lacks a write that was made through this gateway.
	Behind bool
	// OverLimit means that the state is Partial because the cluster is at Options.MaxClusterBytes.
	OverLimit bool
}

// HasData reports whether a list has been stored, true or last known.
func (s Status) HasData() bool { return s.State != fleet.Syncing && s.State != fleet.Unsynced }

// Gap is a cluster whose objects are missing from an answer, or may be out of date.
type Gap struct {
	Cluster *store.Cluster
	Status
}

// namespacesLocked resolves WarmNamespaces, and returns any other namespace by itself.
func (f *follower) namespacesLocked(namespace string) []string {
	if namespace == WarmNamespaces {
		return f.typ.warm[f.member.Name].feeds()
	}
	return []string{namespace}
}

// statusLocked returns the follower's state in one namespace, or in all for "".
func (f *follower) statusLocked(namespace string) Status {
	return f.worstStatusLocked(f.namespacesLocked(namespace))
}

// worstStatusLocked returns the state over some namespaces, with their pending writes.
func (f *follower) worstStatusLocked(namespaces []string) Status {
	status := f.listStatusLocked(namespaces)
	since, behind := f.behindLocked(namespaces)
	status.Behind = behind
	if behind && status.State.Complete() {
		status.State, status.Message, status.Since = fleet.Syncing, "a write has yet to arrive", since
	}
	return status
}

// listStatusLocked returns the state of the first namespace that is not complete, or else of the last.
func (f *follower) listStatusLocked(namespaces []string) Status {
	status := Status{State: fleet.Absent}
	for _, namespace := range namespaces {
		status = f.feedStatusLocked(namespace)
		if !status.State.Complete() {
			break
		}
	}
	return status
}

func (f *follower) feedStatusLocked(namespace string) Status {
	t := f.typ
	want := t.wantLocked(f.member.Name)
	if !want.covers(namespace) {
		return Status{State: fleet.Unsynced, Message: "not cached in this cluster", Since: f.scopedAt}
	}
	status, known := f.unserved, f.unserved.State != ""
	if !known {
		// A namespace has its own feed only where there is no cluster-wide one.
		since, feed := f.scopedAt, ""
		if a := t.asked[namespace]; !want.all || f.narrow && (a != nil || slices.Contains(want.namespaces, namespace)) {
			if feed = namespace; a != nil && a.first.After(since) {
				since = a.first
			}
		}
		if status, known = f.feeds[feed]; !known {
			status = Status{State: fleet.Syncing, Since: since}
		}
	}
	// A member whose storage is frozen keeps its watches open, so only its health tells.
	if health := f.health; health.Down() {
		switch status.State {
		case fleet.Syncing, fleet.Unsynced:
			return Status{State: fleet.Unsynced, Message: health.Message, Since: status.Since}
		case fleet.Synced, fleet.Partial:
			return Status{State: fleet.Stale, Message: health.Message, Since: health.Since}
		}
	}
	return status
}

// Status returns one cluster's state in a namespace, or in all for "".
func (t *Type) Status(m *Member, namespace string) Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.followers[m]; f != nil {
		return f.statusLocked(namespace)
	}
	return Status{State: fleet.Unsynced, Message: "the cluster was removed", Since: time.Now()}
}

// Gaps returns the selected clusters that are not complete in a namespace, or in all for "",
// sorted by name. The channel is closed when the answer may differ.
func (t *Type) Gaps(selects func(*store.Cluster) bool, namespace string) ([]Gap, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var gaps []Gap
	for f := range t.unsure {
		if status := f.statusLocked(namespace); !status.State.Complete() && selects(f.member.Cluster) {
			gaps = append(gaps, Gap{f.member.Cluster, status})
		}
	}
	slices.SortFunc(gaps, func(a, b Gap) int { return strings.Compare(a.Cluster.Name, b.Cluster.Name) })
	return gaps, t.changed
}

// Await gives the selected clusters their first wait, and then returns the gaps.
func (t *Type) Await(ctx context.Context, selects func(*store.Cluster) bool, namespace string) []Gap {
	return t.AwaitSync(ctx, time.Now().Add(time.Hour), selects, namespace)
}

// AwaitSync waits for the selected clusters' first lists and pending writes, and returns the gaps
// that remain. The deadline ends the request's one first wait: it is FirstWait after the request began.
//
// A first list is awaited for FirstWait from its start. One that keeps bringing data gets up to 30
// seconds, but delays no other cluster's objects by more than FirstWait. If some selected cluster
// has been listed by the deadline, AwaitSync does not wait past the deadline.
//
// A pending write is awaited for FirstWait, and never past the deadline. So a write from before the
// request gets its whole wait, and later writes cannot hold the request up. A cluster that still
// lacks a write is a gap that is Behind.
func (t *Type) AwaitSync(ctx context.Context, deadline time.Time, selects func(*store.Cluster) bool, namespace string) []Gap {
	for {
		gaps, changed := t.Gaps(selects, namespace)
		if !slices.ContainsFunc(gaps, func(g Gap) bool { return g.State == fleet.Syncing || g.Behind }) {
			return gaps
		}
		wait := time.Until(t.waitUntil(deadline, selects, namespace))
		if wait <= 0 || ctx.Err() != nil {
			return gaps
		}
		timer := time.NewTimer(wait)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-timer.C:
		}
		timer.Stop()
	}
}

// waitUntil returns when AwaitSync gives up, if nothing changes before then.
func (t *Type) waitUntil(deadline time.Time, selects func(*store.Cluster) bool, namespace string) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	var began, arriving, written time.Time
	listedAt, listed := time.Now(), false
	for m, f := range t.followers {
		if !selects(m.Cluster) {
			continue
		}
		namespaces := f.namespacesLocked(namespace)
		since, _ := f.behindLocked(namespaces)
		written = latest(written, since)
		switch status := f.listStatusLocked(namespaces); status.State {
		case fleet.Syncing:
			began = latest(began, status.Since)
			arriving = latest(arriving, earliest(time.Unix(0, f.progress.Load()), status.Since.Add(longestWait)))
		case fleet.Synced, fleet.Partial, fleet.Stale:
			listedAt, listed = earliest(listedAt, status.Since), true
		}
	}
	forLists := latest(began, earliest(arriving, listedAt)).Add(FirstWait)
	if listed && !listedAt.After(deadline) {
		forLists = earliest(forLists, deadline)
	}
	return latest(forLists, earliest(written.Add(FirstWait), deadline))
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
