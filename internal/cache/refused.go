package cache

import (
	"maps"
	"slices"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// RefusedClusters says which clusters' stored objects a reader must not show, in one type and
// namespace. A cluster is hidden from when it refuses the gateway's credential until a list
// succeeds there. The value is immutable, and its zero hides nothing.
//
// No event tells of hiding or showing. So a reader takes a RefusedClusters, reads the store, and
// starts over if Stale is then true. A version that it read is then no earlier than Since, and
// earlier than the Since of the next change.
type RefusedClusters struct {
	clusters      map[*store.Cluster]visibility
	replaced      <-chan struct{}
	statusChanged <-chan struct{}
}

// visibility is the state of a cluster that has been hidden at some time.
type visibility struct {
	hidden bool
	since  int64
}

// RefusedClusters returns what must be hidden in a namespace, or in all for "".
func (t *Type) RefusedClusters(namespace string) RefusedClusters {
	t.mu.Lock()
	defer t.mu.Unlock()
	clusters := t.hidden[namespace]
	var refusing, flipped []*store.Cluster
	visit := func(s *clusterSync) {
		cluster := s.member.Cluster
		if s.refusesLocked(namespace) && (clusters[cluster].hidden || t.Holds(cluster, namespace)) {
			refusing = append(refusing, cluster)
			if !clusters[cluster].hidden {
				flipped = append(flipped, cluster)
			}
		}
	}
	for s := range t.incomplete {
		visit(s)
	}
	for _, s := range t.leaving {
		visit(s) // its objects stay hidden while they are being deleted
	}
	for cluster, v := range clusters {
		if v.hidden && !slices.Contains(refusing, cluster) {
			flipped = append(flipped, cluster)
		}
	}
	if len(flipped) > 0 {
		// Earlier values become stale before the clock moves, so whoever sees the new version sees that too.
		wakeup.Broadcast(&t.hiddenChanged)
		next, version := map[*store.Cluster]visibility{}, t.cache.clock.Tick()
		maps.Copy(next, clusters)
		for _, cluster := range flipped {
			next[cluster] = visibility{hidden: !clusters[cluster].hidden, since: version}
		}
		t.hidden[namespace] = next
	}
	return RefusedClusters{clusters: t.hidden[namespace], replaced: t.hiddenChanged, statusChanged: t.changed}
}

// refusesLocked reports whether the member has refused a namespace since it was last listed. A
// refusal of the whole cluster counts for each namespace that has not been listed by itself since.
func (s *clusterSync) refusesLocked(namespace string) bool {
	if len(s.refusals) == 0 {
		return false
	}
	return slices.ContainsFunc(s.namespacesLocked(namespace), func(namespace string) bool {
		return s.refusals[namespace] || s.refusals[""] && !s.listedLocked(namespace)
	})
}

// Empty reports whether no cluster has ever been hidden.
func (r RefusedClusters) Empty() bool { return len(r.clusters) == 0 }

// Hides reports whether a cluster's objects must not be shown.
func (r RefusedClusters) Hides(cluster *store.Cluster) bool { return r.clusters[cluster].hidden }

// Since returns the version at which a selected cluster was last hidden or shown again, or zero.
// A page or a watch from an earlier version cannot go on.
func (r RefusedClusters) Since(selects func(*store.Cluster) bool) (since int64) {
	for cluster, v := range r.clusters {
		if selects(cluster) {
			since = max(since, v.since)
		}
	}
	return since
}

// Stale reports whether a later call of Type.RefusedClusters has hidden or shown a cluster.
func (r RefusedClusters) Stale() bool { return wakeup.IsClosed(r.replaced) }

// StatusChanged reports whether any cluster's Status has changed since r was taken. A reader that
// lasts, such as a watch, then takes a new RefusedClusters, because only that finds a new refusal.
func (r RefusedClusters) StatusChanged() bool { return wakeup.IsClosed(r.statusChanged) }
