package fleet

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// source is the cached type that a list or watch reads.
type source struct {
	*cache.Type
	// since is the first version whose history shows all that the request is about.
	since int64
	// lease is nil if only ResourceRegistries keep the type.
	lease *cache.Lease
}

// openSource returns where to read the request's type, or nil if it must be read live.
// The caller closes it.
func (c *call) openSource() (*source, error) {
	switch {
	case c.registered():
		return &source{Type: c.plain.Type, since: c.coverage.Since}, nil
	case c.plain != nil, c.readsAggregated():
		return nil, nil
	case c.alwaysCached():
		lease, err := c.cache.Open(c.resource, c.query.Namespace)
		if err != nil {
			return nil, err
		}
		return &source{Type: lease.Type, since: lease.Since, lease: &lease}, nil
	}
	if t := c.cache.Find(c.resource); t != nil {
		if coverage := t.Coverage(); c.coveredBy(coverage) {
			return &source{Type: t, since: coverage.Since}, nil
		}
	}
	return nil, nil
}

// alwaysCached reports whether reading the type caches it. Secrets are held only where an operator
// asked for it.
func (c *call) alwaysCached() bool {
	return c.plain == nil && c.resource.Watchable() && c.resource.GVR.GroupResource() != schema.GroupResource{Resource: "secrets"} &&
		!c.readsAggregated()
}

// readsAggregated reports whether the request must be read live, because it is about an aggregated API.
func (c *call) readsAggregated() bool { return len(c.aggregating()) > 0 }

// aggregating returns the clusters of the request whose aggregated API serves the type, where no
// ResourceRegistry names it. Only that API knows what it shows the caller, so no cached object may stand in.
func (c *call) aggregating() (clusters []*store.Cluster) {
	names := c.opts.Access.Aggregating(c.resource.GVR.GroupVersion())
	if len(names) == 0 || c.registered() {
		return nil
	}
	var coverage cache.Coverage
	if t := c.cache.Find(c.resource); t != nil {
		coverage = t.Coverage()
	}
	for _, name := range names {
		m := c.roster.Get(name)
		if m != nil && c.concerns(m.Cluster) && !coverage.Covers(m.Cluster, c.query.Namespace) && cache.Unserved(c.resource, m.Link.State().APIs).State == "" {
			clusters = append(clusters, m.Cluster)
		}
	}
	return clusters
}

func (s *source) close() {
	if s.lease != nil {
		s.lease.Release()
	}
}

func (c *call) coveredBy(coverage cache.Coverage) bool {
	return coverage.Registered() &&
		(c.registered() || !slices.ContainsFunc(c.members(), func(m *cache.Member) bool { return !coverage.Covers(m.Cluster, c.query.Namespace) }))
}

// viewChanged returns an error if what the request holds has changed after a version in a way
// that no event shows, so that the client must list again.
func (c *call) viewChanged(s *source, after int64) error {
	if after < s.since {
		return errTooOld(after)
	}
	if c.renewCoverage(); s.lease == nil {
		if coverage := s.Coverage(); after < coverage.Since || !c.coveredBy(coverage) {
			return expired("the ResourceRegistries that cache this type have changed; list again")
		}
	}
	if c.readsAggregated() {
		return expired("a cluster in this view now serves the type as an aggregated API, which is not cached; list again")
	}
	if after < c.rightsSince() {
		return errRightsChanged()
	}
	if c.relabelled(after) {
		return expired("a cluster's labels moved it into or out of this view; list again")
	}
	return nil
}

func errTooOld(version int64) error {
	return expired("too old resource version: %d; the history no longer reaches it, so list again", version)
}

// selection returns the part of the query that the store judges. It keeps to the clusters' labels
// of this moment, so that a list cannot hold a part of a cluster.
func (c *call) selection(limit int) store.Selection {
	q := c.query // a snapshot outlives the call, and must not keep it alive
	sel := store.Selection{Namespace: q.Namespace, Name: q.Name, Terms: q.Terms(), Limit: limit}
	if q.SelectsLabels() {
		sel.Labels = q.MatchesLabels
	}
	if !c.sight.Everything() || !c.veil.Empty() {
		sel.Visible, sel.Namespaces = rights{sight: c.sight, veil: c.veil}.shows, c.sight.Namespaces()
	}
	if coverage, visible := c.coverage, sel.Visible; c.registered() {
		sel.Visible = func(e *store.Entry) bool {
			return coverage.Covers(e.Cluster, e.Namespace()) && (visible == nil || visible(e))
		}
	}
	if sight := c.sight; !q.SelectsClusters() {
		if !sight.Everything() && len(c.readable()) < len(c.roster.Items) {
			sel.Cluster = sight.Reaches
		}
		return sel
	}
	var known map[*store.Cluster]bool
	if q.ReadsClusterLabels() {
		known = make(map[*store.Cluster]bool, len(c.roster.Items))
		for _, m := range c.roster.Items {
			known[m.Cluster] = c.selects(m.Cluster)
		}
	}
	sel.Cluster = func(cluster *store.Cluster) bool {
		if verdict, ok := known[cluster]; ok {
			return verdict
		}
		return q.MatchesCluster(cluster.Name, cluster.Labels())
	}
	return sel
}

// snapshot returns the objects that the caller gets now, and the gaps among them.
func (c *call) snapshot(s *source, limit int) (snap *store.Snapshot, gaps []cache.Gap) {
	s.Await(c.ctx, c.concerns, c.cachedNamespace())
	for changed := true; changed; changed = c.renewCoverage() {
		c.steadily(s, func() {
			sel := c.selection(limit)
			gaps = c.gaps(s)
			// A cluster or a right may have come since the request chose the cache.
			if live, visible := c.aggregating(), sel.Visible; len(live) > 0 {
				sel.Visible = func(e *store.Entry) bool { return !slices.Contains(live, e.Cluster) && (visible == nil || visible(e)) }
				for _, cluster := range live {
					gaps = append(gaps, cache.Gap{Cluster: cluster, Status: cache.Status{State: fleet.Syncing, Since: time.Now()}})
				}
				gaps = onePerCluster(gaps)
			}
			snap = s.Store.Snapshot(sel)
		})
	}
	return snap, gaps
}

// gaps leaves out the clusters that allow the caller nothing.
func (c *call) gaps(s *source) []cache.Gap {
	gaps, _ := s.Gaps(c.concerns, c.cachedNamespace())
	return c.withUnreviewed(gaps)
}
