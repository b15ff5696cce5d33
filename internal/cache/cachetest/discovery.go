package cachetest

import (
	"net/http"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/member"
)

// The resources that a new Member serves.
var (
	Pods                = Resource(corev1.SchemeGroupVersion.WithResource("pods"), "Pod", true)
	ConfigMaps          = Resource(corev1.SchemeGroupVersion.WithResource("configmaps"), "ConfigMap", true)
	Secrets             = Resource(corev1.SchemeGroupVersion.WithResource("secrets"), "Secret", true)
	Namespaces          = Resource(corev1.SchemeGroupVersion.WithResource("namespaces"), "Namespace", false)
	Roles               = Resource(rbacv1.SchemeGroupVersion.WithResource("roles"), "Role", true)
	RoleBindings        = Resource(rbacv1.SchemeGroupVersion.WithResource("rolebindings"), "RoleBinding", true)
	ClusterRoles        = Resource(rbacv1.SchemeGroupVersion.WithResource("clusterroles"), "ClusterRole", false)
	ClusterRoleBindings = Resource(rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"), "ClusterRoleBinding", false)
)

// Resource describes a type with all the verbs that a Member serves.
func Resource(gvr schema.GroupVersionResource, kind string, namespaced bool) member.Resource {
	return member.Resource{GVR: gvr, Kind: kind, Namespaced: namespaced, Verbs: []string{"create", "delete", "get", "list", "update", "watch"}}
}

// Serve adds resources. The gateway finds them at its next discovery, within 15 seconds.
func (m *Member) Serve(resources ...member.Resource) {
	m.update(func() { m.served = append(m.served, resources...) })
}

// Unserve takes a resource out of discovery, and answers 404 for it. Its objects and open watches stay.
func (m *Member) Unserve(r member.Resource) {
	m.update(func() {
		m.served = slices.DeleteFunc(m.served, func(served member.Resource) bool { return served.GVR == r.GVR })
	})
}

// Aggregate says in the APIServices that another server has a version. Call it before Serve.
func (m *Member) Aggregate(gv schema.GroupVersion) {
	m.update(func() { m.aggregated = append(m.aggregated, gv) })
}

func (m *Member) discovery(core bool) *http.Response {
	m.mu.Lock()
	defer m.mu.Unlock()
	var groups []apidiscoveryv2.APIGroupDiscovery
	for _, r := range m.served {
		if core != (r.GVR.Group == "") {
			continue
		}
		g := slices.IndexFunc(groups, func(g apidiscoveryv2.APIGroupDiscovery) bool { return g.Name == r.GVR.Group })
		if g < 0 {
			g, groups = len(groups), append(groups, apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: r.GVR.Group}})
		}
		versions := groups[g].Versions
		v := slices.IndexFunc(versions, func(v apidiscoveryv2.APIVersionDiscovery) bool { return v.Version == r.GVR.Version })
		if v < 0 {
			v, versions = len(versions), append(versions, apidiscoveryv2.APIVersionDiscovery{Version: r.GVR.Version})
		}
		scope := apidiscoveryv2.ScopeCluster
		if r.Namespaced {
			scope = apidiscoveryv2.ScopeNamespace
		}
		versions[v].Resources = append(versions[v].Resources, apidiscoveryv2.APIResourceDiscovery{
			Resource: r.GVR.Resource, Scope: scope, Verbs: r.Verbs,
			ResponseKind: &metav1.GroupVersionKind{Group: r.GVR.Group, Version: r.GVR.Version, Kind: r.Kind},
		})
		groups[g].Versions = versions
	}
	return Reply(http.StatusOK, apidiscoveryv2.APIGroupDiscoveryList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupDiscoveryList"}, Items: groups})
}

func (m *Member) apiServices() *http.Response {
	m.mu.Lock()
	defer m.mu.Unlock()
	var items []any
	for _, r := range m.served {
		spec := map[string]any{"group": r.GVR.Group, "version": r.GVR.Version}
		if slices.Contains(m.aggregated, r.GVR.GroupVersion()) {
			spec["service"] = struct{}{}
		}
		items = append(items, map[string]any{"spec": spec})
	}
	return Reply(http.StatusOK, map[string]any{"items": items})
}
