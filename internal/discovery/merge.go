package discovery

import (
	"cmp"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

type (
	apiGroup    = apidiscoveryv2.APIGroupDiscovery
	apiVersion  = apidiscoveryv2.APIVersionDiscovery
	apiResource = apidiscoveryv2.APIResourceDiscovery
)

// offer is the discovery of one or more members that serve the same APIs.
type offer struct {
	groups  []apiGroup
	members int
}

// groupUnion collects one group from all offers.
type groupUnion struct {
	order    []string
	versions map[string]*versionUnion
	served   map[string]int // members that serve a resource in any version
}

// versionUnion collects one version of a group from all offers.
type versionUnion struct {
	members   int // that serve it now
	resources map[string]*apiResource
	served    map[string]int // members that serve a resource in this version
}

// mergeGroups returns the union of the offers and the gateway's own groups, in order of priority.
// Where offers disagree about a resource's kind or scope, the one with the most members wins.
// The arguments are not changed.
func mergeGroups(offers []offer, own []apiGroup) []apiGroup {
	offers = slices.Clone(offers)
	slices.SortStableFunc(offers, func(a, b offer) int { return b.members - a.members })
	// The gateway answers self-reviews even when there is no cluster.
	offers = append(offers, offer{groups: gatewayGroups(), members: 1})

	var order []string
	groups := map[string]*groupUnion{}
	for _, o := range offers {
		var names []string
		for _, g := range o.groups {
			if IsOwnGroup(g.Name) {
				continue
			}
			if groups[g.Name] == nil {
				groups[g.Name] = &groupUnion{versions: map[string]*versionUnion{}, served: map[string]int{}}
			}
			groups[g.Name].add(g, o.members)
			names = append(names, g.Name)
		}
		order = mergeOrder(order, names, compareGroups)
	}

	var merged []apiGroup
	for _, name := range order {
		merged = append(merged, groups[name].result(name))
	}
	merged = append(merged, withoutShortNamesOf(merged, own)...)
	slices.SortStableFunc(merged, func(a, b apiGroup) int { return groupRank(a.Name) - groupRank(b.Name) })
	return merged
}

func (u *groupUnion) add(g apiGroup, members int) {
	var order []string
	seen := map[string]bool{}
	for _, v := range g.Versions {
		order = append(order, v.Version)
		vu := u.versions[v.Version]
		if vu == nil {
			vu = &versionUnion{resources: map[string]*apiResource{}, served: map[string]int{}}
			u.versions[v.Version] = vu
		}
		if v.Freshness != apidiscoveryv2.DiscoveryFreshnessStale {
			vu.members += members
		}
		for i := range v.Resources {
			r := &v.Resources[i]
			vu.add(r)
			vu.served[r.Resource] += members
			if !seen[r.Resource] {
				seen[r.Resource] = true
				u.served[r.Resource] += members
			}
		}
	}
	u.order = mergeOrder(u.order, order, compareVersions)
}

func (u *versionUnion) add(r *apiResource) {
	have := u.resources[r.Resource]
	if have == nil {
		have = r.DeepCopy()
		u.resources[r.Resource] = have
	}
	if kindOf(have) == "" {
		have.ResponseKind = r.ResponseKind
	}
	have.Verbs = unite(have.Verbs, r.Verbs)
	have.ShortNames = unite(have.ShortNames, r.ShortNames)
	have.Categories = unite(have.Categories, r.Categories)
	for _, sub := range r.Subresources {
		i := slices.IndexFunc(have.Subresources, func(s apidiscoveryv2.APISubresourceDiscovery) bool {
			return s.Subresource == sub.Subresource
		})
		if i < 0 {
			have.Subresources = append(have.Subresources, *sub.DeepCopy())
		} else {
			have.Subresources[i].Verbs = unite(have.Subresources[i].Verbs, sub.Verbs)
		}
	}
}

// result puts first the version that most members serve and, among equals, the one in which the
// fewest of them lack a resource that they have in another version.
func (u *groupUnion) result(name string) apiGroup {
	gaps := map[string]int{}
	for v, vu := range u.versions {
		for resource, n := range vu.served {
			gaps[v] += u.served[resource] - n
		}
	}
	slices.SortStableFunc(u.order, func(a, b string) int {
		return cmp.Or(u.versions[b].members-u.versions[a].members, gaps[a]-gaps[b])
	})

	g := apiGroup{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, id := range u.order {
		vu := u.versions[id]
		v := apiVersion{Version: id, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}
		if vu.members == 0 {
			v.Freshness = apidiscoveryv2.DiscoveryFreshnessStale
		}
		for _, r := range vu.resources {
			v.Resources = append(v.Resources, *r)
		}
		slices.SortFunc(v.Resources, func(a, b apiResource) int { return strings.Compare(a.Resource, b.Resource) })
		g.Versions = append(g.Versions, v)
	}
	return g
}

// mergeOrder adds to order the names of next that it lacks. Discovery shows priorities only as an
// order, so each goes between its neighbours in next, and compare decides within that stretch.
func mergeOrder(order, next []string, compare func(a, b string) int) []string {
	inNext := sets.New(next...)
	position := make(map[string]int, len(order))
	for i, name := range order {
		position[name] = i
	}
	merged := make([]string, 0, len(order))
	taken := 0
	for _, name := range next {
		if i, known := position[name]; known {
			if i >= taken {
				merged = append(merged, order[taken:i+1]...)
				taken = i + 1
			}
			continue
		}
		for taken < len(order) && !inNext.Has(order[taken]) && compare(order[taken], name) < 0 {
			merged = append(merged, order[taken])
			taken++
		}
		merged = append(merged, name)
		position[name] = -1
	}
	return append(merged, order[taken:]...)
}

// compareVersions puts stable before beta before alpha, and higher numbers first.
func compareVersions(a, b string) int {
	return version.CompareKubeAwareVersionStrings(b, a)
}

// compareGroups orders groups that no member has both of.
func compareGroups(a, b string) int {
	return cmp.Or(groupRank(a)-groupRank(b), strings.Compare(a, b))
}

// groupRank keeps Kubernetes' groups ahead of any extension, so that no CRD takes over a name such
// as "deploy". The gateway's come last, so that "clusters" is a member's type where there is one.
func groupRank(name string) int {
	switch {
	case name == "":
		return 0
	case refs.IsBuiltIn(name):
		return 1
	case IsOwnGroup(name), name == fleetv1.GroupName:
		return 3
	default:
		return 2
	}
}

// gatewayGroups lists what the fleet view serves without any member.
func gatewayGroups() []apiGroup {
	group := func(name string, kinds ...string) apiGroup {
		v := apiVersion{Version: "v1"}
		for _, kind := range kinds {
			v.Resources = append(v.Resources, apiResource{
				Resource:         strings.ToLower(kind) + "s",
				SingularResource: strings.ToLower(kind),
				ResponseKind:     &metav1.GroupVersionKind{Group: name, Version: v.Version, Kind: kind},
				Scope:            apidiscoveryv2.ScopeCluster,
				Verbs:            []string{"create"},
			})
		}
		return apiGroup{ObjectMeta: metav1.ObjectMeta{Name: name}, Versions: []apiVersion{v}}
	}
	problems := group(fleetv1.GroupName, fleetv1.ResourceKindProblem)
	resource := &problems.Versions[0].Resources[0]
	resource.Scope, resource.Verbs = apidiscoveryv2.ScopeNamespace, []string{"get", "list", "watch"}
	return []apiGroup{
		group("authentication.k8s.io", "SelfSubjectReview"),
		group("authorization.k8s.io", "SelfSubjectAccessReview", "SelfSubjectRulesReview"),
		problems,
	}
}

// kindOf is empty for an entry that only holds subresources.
func kindOf(r *apiResource) string {
	if r.ResponseKind == nil {
		return ""
	}
	return r.ResponseKind.Kind
}

func unite(have, more []string) []string {
	for _, s := range more {
		if !slices.Contains(have, s) {
			have = append(have, s)
		}
	}
	return have
}

// withoutShortNamesOf returns the gateway's own groups without the resources whose names a member
// uses as short names. Clients prefer a full name to a short one, whatever the order of the groups.
func withoutShortNamesOf(members, own []apiGroup) []apiGroup {
	taken := sets.New[string]()
	for _, g := range members {
		for _, v := range g.Versions {
			for _, r := range v.Resources {
				taken.Insert(r.ShortNames...)
			}
		}
	}
	own = (&apidiscoveryv2.APIGroupDiscoveryList{Items: own}).DeepCopy().Items
	for _, g := range own {
		for i, v := range g.Versions {
			g.Versions[i].Resources = slices.DeleteFunc(v.Resources, func(r apiResource) bool { return taken.HasAny(r.Resource, r.SingularResource) })
		}
	}
	return own
}
