package view

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
)

// cachedSource reads one type in the cache.
type cachedSource struct {
	read *read
	storedType
	// since is the first version whose change log shows all that the read is about.
	since int64
	// lease is nil if the read does not keep the type cached.
	lease *cache.Lease
	// limit, if set, is what ResourceRegistries keep of the type. Nothing else is shown.
	limit *cache.Coverage
	// refused are the clusters whose cached objects are hidden, because they now refuse the gateway.
	refused cache.RefusedClusters
}

// storedType is the objects of one type in memory, and how well they reflect each cluster.
type storedType struct {
	store *store.Store
	typ   interface {
		Gaps(selects func(*store.Cluster) bool, namespace string) ([]cache.Gap, <-chan struct{})
		AwaitSync(ctx context.Context, deadline time.Time, selects func(*store.Cluster) bool, namespace string) []cache.Gap
		RefusedClusters(namespace string) cache.RefusedClusters
		Narrowed(after int64, selects func(*store.Cluster) bool) bool
		Columns(selects func(*store.Cluster) bool) []*object.Columns
		Warnings(selects func(*store.Cluster) bool) []string
	}
	// cached is typ, or nil for Problems, which are always kept.
	cached *cache.Type
}

func stored(t *cache.Type) storedType { return storedType{store: t.Store, typ: t, cached: t} }

func (s *cachedSource) close() {
	if s.lease != nil {
		s.lease.Release()
	}
}

// namespace returns the namespace in which the cache must be complete for the read.
func (s *cachedSource) namespace() string {
	if s.limit != nil && s.read.query.Namespace == "" {
		return cache.WarmNamespaces
	}
	return s.read.query.Namespace
}

// concerns reports whether the read is about a cluster, and may show something of it.
func (s *cachedSource) concerns(cluster *store.Cluster) bool {
	return s.read.concerns(cluster) && (s.limit == nil || s.limit.Covers(cluster, s.namespace()))
}

// allows reports whether the caller, being at a version, may see a cached object.
func (s *cachedSource) allows(e *store.Entry, version int64) bool {
	return s.read.permissions.Allows(e, version) && !s.refused.Hides(e.Cluster)
}

// shows reports whether an object is in the read's clusters and namespaces, and the caller may see it at a version.
func (s *cachedSource) shows(e *store.Entry, version int64) bool {
	return s.read.clusters.selects(e.Cluster) && s.allows(e, version) && (s.limit == nil || s.limit.Covers(e.Cluster, e.Namespace()))
}

// gaps leaves out the clusters that allow the caller nothing. The channel is closed when the cache's part may differ.
func (s *cachedSource) gaps() ([]Gap, <-chan struct{}) {
	incomplete, changed := s.typ.Gaps(s.concerns, s.namespace())
	var gaps []Gap
	for _, gap := range incomplete {
		gaps = append(gaps, s.read.clusters.gap(gap.Cluster.Name, gap.Status))
	}
	return s.read.withUnreviewed(gaps), changed
}

// awaitSync gives the clusters that are syncing what is left of the first wait.
func (s *cachedSource) awaitSync(ctx context.Context) {
	s.typ.AwaitSync(ctx, s.read.clusters.waitUntil(), s.concerns, s.namespace())
}

// renewLimit reads again what ResourceRegistries keep, and reports whether that has changed.
func (s *cachedSource) renewLimit() bool {
	if s.limit == nil {
		return false
	}
	before, now := s.limit, s.cached.Coverage()
	s.limit = &now
	return !now.Same(*before)
}

// consistently calls look until neither the clusters nor the caller's rights changed meanwhile. Any version
// that look takes from the clock is then after the last such change, and before the next.
func (s *cachedSource) consistently(look func()) {
	for {
		before := s.read.view.cache.Clock().Now()
		s.read.renewPermissions()
		s.refused = s.typ.RefusedClusters(s.namespace())
		look()
		if !s.relabelled(before) && !s.read.permissionsStale() && !s.refused.Stale() {
			return
		}
	}
}

// relabelled reports whether a cluster has moved into or out of the query after a version.
func (s *cachedSource) relabelled(after int64) bool {
	q := s.read.query
	return q.ReadsClusterLabels() && s.read.view.cache.Relabelled(after, q.Moves)
}

// rightsSince returns the version at which what the caller can see last changed, other than by an addition.
func (s *cachedSource) rightsSince() int64 {
	return max(s.read.permissions.Since, s.refused.Since(s.concerns))
}

// validSince returns a 410 if what the read holds has changed after a version in a way that no
// event shows. Every page and every batch of events passes it.
func (s *cachedSource) validSince(version int64) error {
	if version < s.since {
		return errTooOld(version)
	}
	s.renewLimit()
	if s.lease == nil && s.cached != nil {
		coverage := s.cached.Coverage()
		if version < coverage.Since || !coverage.Registered() || s.limit == nil && !coversAll(s.read, coverage) {
			return errRegistriesChanged()
		}
	}
	switch {
	case len(aggregating(s.read)) > 0:
		return apistatus.Expired("a cluster in this view now serves the type as an aggregated API, which is not cached; list again")
	case version < s.rightsSince():
		return errRightsChanged()
	case s.typ.Narrowed(version, s.read.clusters.selects):
		return apistatus.Expired("a cluster's entry has been limited to less of it; list again")
	case s.relabelled(version):
		return apistatus.Expired("a cluster's labels moved it into or out of this view; list again")
	}
	return nil
}

// selection returns the part of the query that the store judges. It keeps to the rights at a version and to the
// clusters' labels of this moment, so that a list cannot hold a part of a cluster. A snapshot outlives its request,
// so the selection refers to neither the source nor the read.
func (s *cachedSource) selection(limit int, version int64) store.Selection {
	rd := s.read
	q, permissions, refused, coverage := rd.query, rd.permissions, s.refused, s.limit
	sel := store.Selection{Namespace: q.Namespace, Name: q.Name, Terms: q.Terms(), Limit: limit}
	if q.SelectsLabels() {
		sel.Labels = q.MatchesLabels
	}
	if !permissions.Everything() || !refused.Empty() || coverage != nil {
		sel.Namespaces = permissions.Namespaces()
		sel.Visible = func(e *store.Entry) bool {
			return permissions.Allows(e, version) && !refused.Hides(e.Cluster) && (coverage == nil || coverage.Covers(e.Cluster, e.Namespace()))
		}
	}
	if !q.SelectsClusters() {
		if !permissions.Everything() && len(rd.readable()) < len(rd.clusters.all.Items) {
			sel.Cluster = permissions.Reaches
		}
		return sel
	}
	var known map[*store.Cluster]bool
	if q.ReadsClusterLabels() {
		known = make(map[*store.Cluster]bool, len(rd.clusters.all.Items))
		for _, m := range rd.clusters.all.Items {
			known[m.Cluster] = rd.clusters.selects(m.Cluster)
		}
	}
	sel.Cluster = func(cluster *store.Cluster) bool {
		if selected, ok := known[cluster]; ok {
			return selected
		}
		return q.MatchesCluster(cluster.Name, cluster.Labels())
	}
	return sel
}

// snapshot returns the objects that the caller gets now, and the gaps among them.
func (s *cachedSource) snapshot(ctx context.Context, limit int) (snap *store.Snapshot, gaps []Gap) {
	s.awaitSync(ctx)
	for changed := true; changed; changed = s.renewLimit() {
		s.consistently(func() {
			sel := s.selection(limit, access.Latest)
			gaps, _ = s.gaps()
			// A cluster or a right may have come since the read chose the cache.
			if live, visible := aggregating(s.read), sel.Visible; len(live) > 0 {
				sel.Visible = func(e *store.Entry) bool { return !slices.Contains(live, e.Cluster) && (visible == nil || visible(e)) }
				for _, cluster := range live {
					gaps = append(gaps, s.read.clusters.gap(cluster.Name, fromNow(fleet.Syncing)))
				}
				gaps = onePerCluster(gaps)
			}
			snap = s.store.Snapshot(sel)
		})
	}
	return snap, gaps
}

// checkPaths judges the query's paths by all cached objects that the caller may see.
func (s *cachedSource) checkPaths(ctx context.Context) error {
	return checkPaths(ctx, s.read, func(yield func(*store.Entry) bool) {
		sel := store.Selection{Visible: func(e *store.Entry) bool { return s.allows(e, access.Latest) }}
		if !s.read.permissions.Everything() { // the caller's rights are known only for what the read asks
			sel.Namespace, sel.Name, sel.Cluster = s.read.query.Namespace, s.read.query.Name, s.concerns
		} else if r := s.read.clusters.restriction; len(r.Clusters) > 0 {
			sel.Cluster = func(c *store.Cluster) bool { return r.Reaches(c.Name, c.Labels()) }
		}
		s.store.Snapshot(sel).After("")(yield)
	})
}

// find looks the name up in the cache, and asks the members for which the cache cannot say.
func (s *cachedSource) find(ctx context.Context) (found rows, gaps []Gap, _ error) {
	rd, q := s.read, s.read.query
	if s.limit == nil {
		s.cached.Touch()
	}
	var incomplete []cache.Gap
	if q.Cluster == "" {
		incomplete, _ = s.typ.Gaps(s.concerns, q.Namespace)
	} else if members := rd.readable(); len(members) == 1 && s.concerns(members[0].Cluster) {
		if status := s.cached.Status(members[0], q.Namespace); !status.State.Complete() {
			incomplete = []cache.Gap{{Cluster: members[0].Cluster, Status: status}}
		}
	}
	var ask []*cache.Member
	for _, g := range incomplete {
		// Asking a member that is down would only wait.
		gap := rd.clusters.gap(g.Cluster.Name, g.Status)
		if m := rd.clusters.all.Get(gap.Cluster); m != nil && (!gap.isStale() || gap.Behind || !gap.Health.Down() && !rd.Scope.LastKnown) {
			ask = append(ask, m)
		} else {
			gaps = append(gaps, gap)
		}
	}
	rd.warn(s.typ.Warnings(s.concerns)...)
	if len(gaps) > 0 {
		s.refused = s.typ.RefusedClusters(q.Namespace)
	}
	for _, e := range s.store.Named(q.Namespace, q.Name, q.Cluster) {
		// The permissions say nothing of a cluster that has come since the read began.
		if m := rd.clusters.all.Get(e.Cluster.Name); m != nil && m.Cluster == e.Cluster && s.shows(e, access.Latest) && !slices.Contains(ask, m) {
			found = append(found, e)
		}
	}
	if len(ask) == 0 {
		return found, gaps, nil
	}
	objects, missing, err := liveSource{rd}.findIn(ctx, ask)
	if len(found) > 0 && apierrors.IsForbidden(err) { // a refusal is not the whole answer if another cluster has the object
		err = nil
	}
	return append(found, objects...), append(gaps, missing...), err
}
