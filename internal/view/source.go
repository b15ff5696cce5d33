package view

import (
	"context"
	"slices"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// A source answers one authorized read: from the cache, the members themselves or the history. It shows
// only what the read's permissions allow, and has its gaps judged by read.admit.
type source interface {
	// find returns all objects of the query's name, and the clusters that may have another. It leaves those to its caller to judge.
	find(ctx context.Context) (rows, []Gap, error)
	list(ctx context.Context, opts listing) (*Page, error)
	// watch makes w ready to run. Closing w releases what it took, also after an error.
	watch(ctx context.Context, opts WatchOptions, w *Watch) error
	// close ends the source's use. A Page stays readable.
	close()
}

// openSource is the one place that chooses between the cache, the members and the history.
func openSource(rd *read) (source, error) {
	objects := rd.view.cache
	if rd.Scope.isPast() {
		return &pastSource{read: rd}, nil
	}
	if rd.asked.isProblems() {
		return openProblems(rd)
	}
	if needsLive(rd) {
		return liveSource{rd}, nil
	}
	if rd.Scope.Source == Registered {
		t := objects.Find(rd.resource)
		if t == nil {
			return nil, errRegistriesChanged()
		}
		coverage := t.Coverage()
		return &cachedSource{read: rd, storedType: stored(t), since: coverage.Since, limit: &coverage}, nil
	}
	if len(aggregating(rd)) > 0 {
		return liveSource{rd}, nil
	}
	if rd.verb != access.Get && cachesOnDemand(rd) {
		lease, err := objects.Open(rd.resource, rd.query.Namespace)
		if err != nil {
			return nil, err
		}
		return &cachedSource{read: rd, storedType: stored(lease.Type), since: lease.Since, lease: &lease}, nil
	}
	// A get starts no caching, and asks the members that the cache lacks.
	if t := objects.Find(rd.resource); t != nil && rd.verb == access.Get {
		return &cachedSource{read: rd, storedType: stored(t)}, nil
	} else if t != nil {
		if coverage := t.Coverage(); coversAll(rd, coverage) {
			return &cachedSource{read: rd, storedType: stored(t), since: coverage.Since}, nil
		}
	}
	return liveSource{rd}, nil
}

// needsLive reports whether the request itself rules the cache out, whatever that holds.
func needsLive(rd *read) bool {
	switch q := rd.query; {
	case rd.Scope.Source == Live, rd.from.member != "", rd.from.memberPages:
		return true
	case rd.Scope.Source == Registered:
		return false
	case rd.verb == access.Get:
		return rd.Scope.Intent.decides()
	case rd.from.own != 0, rd.from.continued, !rd.Scope.Intent.decides():
		return false
	default:
		// Only the cache can watch several clusters. A caller that watches a bare name has
		// listed it by that name, and got the object from the members just before.
		return q.Cluster != "" || rd.verb == access.List && q.Name == ""
	}
}

// cachesOnDemand reports whether a list or watch of the type has it cached. Secrets are held only
// where a ResourceRegistry asks for it.
func cachesOnDemand(rd *read) bool {
	return rd.Scope.Source == Automatic && rd.resource.Watchable() && !rd.is("secrets")
}

// startCaching lets the cache sync while slow members are still asked about the caller, so that
// both share one first wait. Some member has allowed the read by then.
func startCaching(rd *read) {
	if rd.verb == access.Get || rd.Scope.isPast() || needsLive(rd) || !cachesOnDemand(rd) || len(rd.view.access.Aggregating(rd.resource.GVR.GroupVersion())) > 0 {
		return
	}
	// The type stays cached until it has been idle. An error comes again in openSource.
	if lease, err := rd.view.cache.Open(rd.resource, rd.query.Namespace); err == nil {
		lease.Release()
	}
}

// aggregating returns the clusters of a read whose aggregated API serves the type, where no
// ResourceRegistry names it. Only that API knows what it shows the caller, so no cached object may stand in.
func aggregating(rd *read) (clusters []*store.Cluster) {
	names := rd.view.access.Aggregating(rd.resource.GVR.GroupVersion())
	if len(names) == 0 || rd.Scope.Source == Registered {
		return nil
	}
	var coverage cache.Coverage
	if t := rd.view.cache.Find(rd.resource); t != nil {
		coverage = t.Coverage()
	}
	for _, name := range names {
		m := rd.clusters.all.Get(name)
		if m != nil && rd.concerns(m.Cluster) && !coverage.Covers(m.Cluster, rd.query.Namespace) && cache.Unserved(rd.resource, m.Link.State().APIs).State == "" {
			clusters = append(clusters, m.Cluster)
		}
	}
	return clusters
}

// coversAll reports whether ResourceRegistries keep all that a read is about.
func coversAll(rd *read, coverage cache.Coverage) bool {
	return coverage.Registered() &&
		!slices.ContainsFunc(rd.clusters.selected(), func(m *cache.Member) bool { return !coverage.Covers(m.Cluster, rd.query.Namespace) })
}

func errRegistriesChanged() error {
	return apistatus.Expired("the ResourceRegistries that cache this type have changed; list again")
}
