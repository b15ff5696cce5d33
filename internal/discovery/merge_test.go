package discovery

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func group(name string, versions ...apiVersion) apiGroup {
	return apiGroup{ObjectMeta: metav1.ObjectMeta{Name: name}, Versions: versions}
}

func served(version string, resources ...string) apiVersion {
	v := apiVersion{Version: version}
	for _, r := range resources {
		v.Resources = append(v.Resources, apiResource{Resource: r, ResponseKind: &metav1.GroupVersionKind{Kind: r}})
	}
	return v
}

func stale(v apiVersion) apiVersion {
	v.Freshness = apidiscoveryv2.DiscoveryFreshnessStale
	return v
}

func offered(members int, groups ...apiGroup) offer { return offer{groups: groups, members: members} }

func mergedGroup(t *testing.T, name string, own []apiGroup, offers ...offer) apiGroup {
	t.Helper()
	groups := mergeGroups(offers, own)
	i := slices.IndexFunc(groups, func(g apiGroup) bool { return g.Name == name })
	if i < 0 {
		t.Fatalf("the union has no group %q", name)
	}
	return groups[i]
}

func TestGroupOrder(t *testing.T) {
	named := func(names string) (groups []apiGroup) {
		for _, name := range strings.Split(names, ",") {
			groups = append(groups, group(name, served("v1", "things")))
		}
		return groups
	}
	var got []string
	for _, g := range mergeGroups([]offer{
		offered(2, named(",early.example,apps,authentication.k8s.io,authorization.k8s.io,batch,b.example,metrics.k8s.io")...),
		offered(1, named(",apps,events.k8s.io,authentication.k8s.io,authorization.k8s.io,batch,resource.k8s.io,a.example,c.example,metrics.k8s.io")...),
	}, named("cluster.karmada.io")) {
		got = append(got, g.Name)
	}
	want := ",apps,events.k8s.io,authentication.k8s.io,authorization.k8s.io,batch,resource.k8s.io," +
		"early.example,a.example,b.example,c.example,metrics.k8s.io,fleetgate.dev,cluster.karmada.io"
	if strings.Join(got, ",") != want {
		t.Errorf("groups = %q, want %s", got, want)
	}
}

func TestVersionOrder(t *testing.T) {
	for name, c := range map[string]struct {
		offers []offer
		want   []string
	}{
		"most members first": {[]offer{
			offered(1, group("g", served("v2", "a"), served("v1", "a"))),
			offered(3, group("g", served("v1", "a"))),
		}, []string{"v1", "v2"}},
		"equal members keep their order": {[]offer{
			offered(3, group("g", served("v1beta1", "a"), served("v1", "a"))),
		}, []string{"v1beta1", "v1"}},
		"fewest gaps among equals": {[]offer{
			offered(1, group("g", served("v1", "jobs", "cronjobs"), served("v1beta1", "cronjobs"))),
			offered(1, group("g", served("v1", "jobs"), served("v1beta1", "cronjobs"))),
		}, []string{"v1beta1", "v1"}},
		"disjoint versions by maturity": {[]offer{
			offered(1, group("g", served("v1alpha1", "a"))),
			offered(1, group("g", served("v1", "a"))),
		}, []string{"v1", "v1alpha1"}},
		"stale last": {[]offer{
			offered(1, group("g", stale(served("v2", "a")), served("v1", "a"))),
		}, []string{"v1", "v2"}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, v := range mergedGroup(t, "g", nil, c.offers...).Versions {
				got = append(got, v.Version)
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("versions = %v, want %v", got, c.want)
			}
		})
	}
}

func TestResourcesAreUnited(t *testing.T) {
	type subresources = []apidiscoveryv2.APISubresourceDiscovery
	few, many := served("v1", "pods"), served("v1", "pods")
	few.Resources[0].Scope, many.Resources[0].Scope = apidiscoveryv2.ScopeCluster, apidiscoveryv2.ScopeNamespace
	many.Resources[0].Verbs = []string{"deletecollection", "get"}
	many.Resources[0].Subresources = subresources{{Subresource: "status", Verbs: []string{"get"}}}
	few.Resources[0].Verbs = []string{"deletecollection", "get", "list"}
	few.Resources[0].ShortNames = []string{"po"}
	few.Resources[0].Subresources = subresources{{Subresource: "resize"}, {Subresource: "status", Verbs: []string{"patch"}}}
	before := many.DeepCopy()

	got := mergedGroup(t, "", nil, offered(1, group("", few)), offered(2, group("", many))).Versions[0].Resources
	want := []apiResource{{
		Resource: "pods", ResponseKind: &metav1.GroupVersionKind{Kind: "pods"}, Scope: apidiscoveryv2.ScopeNamespace,
		Verbs: []string{"deletecollection", "get", "list"}, ShortNames: []string{"po"},
		Subresources: subresources{{Subresource: "status", Verbs: []string{"get", "patch"}}, {Subresource: "resize"}},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("resources = %+v, want %+v", got, want)
	}
	if !reflect.DeepEqual(&many, before) {
		t.Errorf("merging changed a member's discovery to %+v", many)
	}
}

func TestVersionIsStaleOnlyIfNoMemberServesIt(t *testing.T) {
	broken, working := offered(5, group("g", stale(served("v1", "a")))), offered(1, group("g", served("v1", "b")))
	if v := mergedGroup(t, "g", nil, broken).Versions[0]; v.Freshness != apidiscoveryv2.DiscoveryFreshnessStale {
		t.Errorf("stale everywhere: got %+v, want it stale", v)
	}
	if v := mergedGroup(t, "g", nil, broken, working).Versions[0]; v.Freshness == apidiscoveryv2.DiscoveryFreshnessStale || len(v.Resources) != 2 {
		t.Errorf("served by one member: got %+v, want both resources", v)
	}
}

func TestOwnGroupsHideTheMembers(t *testing.T) {
	own := group("cluster.karmada.io", served("v1alpha1", "clusters"))
	got := mergeGroups([]offer{offered(3, group(own.Name, served("v2", "others")))}, []apiGroup{own})
	got = slices.DeleteFunc(got, func(g apiGroup) bool { return g.Name != own.Name })
	if !reflect.DeepEqual(got, []apiGroup{own}) {
		t.Errorf("groups = %+v, want only the gateway's", got)
	}
}

func TestTheGatewaysKindsLeaveAShortNameToAMember(t *testing.T) {
	own, members := group("cluster.karmada.io", served("v1", "clusters")), group("db.example", served("v1", "databases"))
	members.Versions[0].Resources[0].ShortNames = []string{"clusters"}
	merged := mergeGroups([]offer{offered(1, members)}, []apiGroup{own})
	if last := merged[len(merged)-1]; last.Name != own.Name || len(last.Versions[0].Resources) > 0 || len(own.Versions[0].Resources) != 1 {
		t.Errorf("the last group is %v, and the gateway's own %v", last, own)
	}
}
