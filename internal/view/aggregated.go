package view

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/object"
)

// An aggregated API may answer anything below its version: a console, a screenshot, a report. What holds
// no object goes to one cluster as a Stream.

// PassesThrough reports whether a verb on a subresource, which may be empty, is a Stream of an aggregated API.
func (r *Request) PassesThrough(verb, subresource string) bool {
	if r.resource.Kind == "" {
		return true
	}
	if verb != "get" || subresource == "" || subresource == "status" || subresource == "scale" {
		return false
	}
	return len(r.aggregators()) > 0
}

// aggregators returns the query's clusters in which an aggregated API serves the type's version.
func (r *Request) aggregators() []*cache.Member {
	version := r.resource.GVR.GroupVersion()
	if len(r.view.access.Aggregating(version)) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.clusters.selected()), func(m *cache.Member) bool { return !m.Link.State().APIs.Aggregates(version) })
}

// soleAggregator returns the member for a read that names none, of a path whose object cannot be looked up.
func soleAggregator(ctx context.Context, r *Request) (*cache.Member, error) {
	if unknown := r.names().UnknownCluster(r.query.Name); unknown != "" {
		return nil, apistatus.BadRequest("%s", noSuchCluster(unknown))
	}
	members, err := r.clusters.usable(ctx, "get", r.aggregators())
	if err != nil {
		return nil, err
	}
	selected, err := r.clusters.usable(ctx, "get", r.clusters.selected())
	if err != nil {
		return nil, err
	}
	r.gaps = r.clusters.gaps(undiscovered(selected))
	switch {
	case !r.gaps.Empty() && (len(members) == 0 || r.Scope.needsWhole()):
		return nil, r.refuse("", r.gaps)
	case len(members) == 0:
		return nil, errNoSuchPath()
	case len(members) == 1:
		return target(ctx, r, "get", members[0].Name)
	}
	var clusters []string
	for _, m := range members {
		clusters = append(clusters, m.Name)
	}
	return nil, apistatus.BadRequest("%s is served by %s, and their answers cannot be merged; name one as in %s, or use a view of one cluster (/fleet/only/%s=CLUSTER)",
		r.resource.GVR.GroupVersion(), fleet.NameSome(clusters), object.Join("NAME", "CLUSTER"), fleet.ClusterNameKey)
}

// foreignParameters returns those that are neither the view's nor Kubernetes' own options of a read.
func foreignParameters(all url.Values) url.Values {
	foreign := maps.Clone(all)
	for _, name := range append(fleet.SearchParameters(),
		"labelSelector", "fieldSelector", "limit", "continue", "resourceVersion",
		"resourceVersionMatch", "watch", "allowWatchBookmarks", "sendInitialEvents", "timeout", "timeoutSeconds", "includeObject", "pretty",
	) {
		delete(foreign, name)
	}
	return foreign
}
