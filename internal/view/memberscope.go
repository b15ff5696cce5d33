package view

import (
	"slices"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
)

// What lies outside a member's scope is no part of the fleet, and so no gap. The cache holds none of it.

// outOfReach reports whether a member's scope holds nothing that the read is about.
func (rd *read) outOfReach(m *cache.Member) bool {
	return !m.Link.State().Scope.Reaches(rd.resource, rd.query.Namespace)
}

// inReach leaves out the members that are outOfReach. It does not change its argument.
func (rd *read) inReach(members []*cache.Member) []*cache.Member {
	if !slices.ContainsFunc(members, rd.outOfReach) {
		return members
	}
	return slices.DeleteFunc(slices.Clone(members), rd.outOfReach)
}

// scopeRefusal returns the 403 for a read that names a member and is outside its scope, or nil.
// An empty answer would say that the member has no such objects.
func (rd *read) scopeRefusal() error {
	if m := rd.clusters.all.Get(rd.query.Cluster); m != nil && rd.clusters.selects(m.Cluster) {
		if scope := m.Link.State().Scope; !scope.Reaches(rd.resource, rd.query.Namespace) {
			return scope.Refusal(m.Name, rd.resource, rd.query.Namespace)
		}
	}
	return nil
}

// liveGrant returns what a member is asked for: the part of the caller's grant that lies in its scope.
func (rd *read) liveGrant(m *cache.Member) access.Grant {
	grant, scope := rd.permissions.Grant(m.Cluster), m.Link.State().Scope
	switch {
	case scope == nil || !rd.resource.Namespaced || rd.query.Namespace != "":
	case grant.All:
		grant.All, grant.Namespaces = false, scope.Namespaces
	default:
		grant.Namespaces = slices.DeleteFunc(slices.Clone(grant.Namespaces), func(namespace string) bool { return !scope.Has(namespace) })
	}
	return grant
}

// grantOf is liveGrant by a cluster's name.
func (rd *read) grantOf(cluster string) access.Grant {
	if m := rd.judged.Get(cluster); m != nil && !rd.outOfReach(m) {
		return rd.liveGrant(m)
	}
	return access.Grant{}
}
