package member

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"weak"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is a type that a member serves.
type Resource struct {
	GVR        schema.GroupVersionResource
	Kind       string
	Namespaced bool
	Verbs      []string
}

// Watchable reports whether the resource can be listed and watched.
func (r Resource) Watchable() bool {
	return slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "watch")
}

// APIs is a member's discovery. It is immutable, and a nil *APIs serves nothing.
type APIs struct {
	// Groups are in the member's order, after the core group, whose name is "". A version whose
	// discovery failed keeps its last known resources and is marked Stale.
	Groups []apidiscoveryv2.APIGroupDiscovery

	resources map[schema.GroupVersionResource]*Resource
	kinds     map[schema.GroupVersionKind]*Resource
	versions  map[schema.GroupResource][]string
	stale     map[schema.GroupVersion]bool

	aggregated aggregation
}

// newAPIs indexes groups, which must not be changed afterwards.
func newAPIs(groups []apidiscoveryv2.APIGroupDiscovery, aggregated aggregation) *APIs {
	a := &APIs{
		Groups:     groups,
		resources:  map[schema.GroupVersionResource]*Resource{},
		kinds:      map[schema.GroupVersionKind]*Resource{},
		versions:   map[schema.GroupResource][]string{},
		stale:      map[schema.GroupVersion]bool{},
		aggregated: aggregated,
	}
	for _, group := range groups {
		for _, version := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
			if version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
				a.stale[gv] = true
			}
			for _, r := range version.Resources {
				if r.ResponseKind == nil || r.ResponseKind.Kind == "" {
					continue // only a parent of subresources
				}
				resource := &Resource{
					GVR:        gv.WithResource(r.Resource),
					Kind:       r.ResponseKind.Kind,
					Namespaced: r.Scope == apidiscoveryv2.ScopeNamespace,
					Verbs:      r.Verbs,
				}
				a.resources[resource.GVR] = resource
				if gvk := gv.WithKind(resource.Kind); a.kinds[gvk] == nil {
					a.kinds[gvk] = resource
				}
				gr := resource.GVR.GroupResource()
				a.versions[gr] = append(a.versions[gr], gv.Version)
			}
		}
	}
	return a
}

// Find returns the resource of that name.
func (a *APIs) Find(gvr schema.GroupVersionResource) (Resource, bool) {
	if a == nil || a.resources[gvr] == nil {
		return Resource{}, false
	}
	return *a.resources[gvr], true
}

// FindKind returns the resource that holds objects of that kind.
func (a *APIs) FindKind(gvk schema.GroupVersionKind) (Resource, bool) {
	if a == nil || a.kinds[gvk] == nil {
		return Resource{}, false
	}
	return *a.kinds[gvk], true
}

// ResourceOf returns the resource that holds objects of a kind, in whichever version.
func (a *APIs) ResourceOf(kind schema.GroupKind) (schema.GroupResource, bool) {
	if a != nil {
		for gvk, r := range a.kinds {
			if gvk.GroupKind() == kind {
				return r.GVR.GroupResource(), true
			}
		}
	}
	return schema.GroupResource{}, false
}

// Versions returns the versions that serve a resource, the preferred one first.
func (a *APIs) Versions(gr schema.GroupResource) []string {
	if a == nil {
		return nil
	}
	return a.versions[gr]
}

// Preferred returns a resource in the version that the member prefers.
func (a *APIs) Preferred(gr schema.GroupResource) (Resource, bool) {
	if versions := a.Versions(gr); len(versions) > 0 {
		return a.Find(gr.WithVersion(versions[0]))
	}
	return Resource{}, false
}

// Unknown reports whether the member lists a version but its discovery failed.
func (a *APIs) Unknown(gv schema.GroupVersion) bool { return a != nil && a.stale[gv] }

// Aggregated returns the versions that other servers serve behind the member, and those of which
// that is not known. The caller must not change the result.
func (a *APIs) Aggregated() []schema.GroupVersion {
	if a == nil {
		return nil
	}
	return a.aggregated.versions
}

// Aggregates reports whether a version is among Aggregated.
func (a *APIs) Aggregates(gv schema.GroupVersion) bool { return slices.Contains(a.Aggregated(), gv) }

func (a *APIs) lastKnown(group, version string) []apidiscoveryv2.APIResourceDiscovery {
	if a == nil {
		return nil
	}
	for i := range a.Groups {
		for _, v := range a.Groups[i].Versions {
			if a.Groups[i].Name == group && v.Version == version {
				return v.Resources
			}
		}
	}
	return nil
}

// apiTable lets members with equal discovery share one APIs, for as long as any of them uses it.
type apiTable struct {
	mu      sync.Mutex
	entries map[[sha256.Size]byte]weak.Pointer[APIs]
	sweepAt int
}

func (t *apiTable) intern(groups []apidiscoveryv2.APIGroupDiscovery, aggregated aggregation) (*APIs, error) {
	encoded, err := json.Marshal(groups)
	if err != nil {
		return nil, err
	}
	key := sha256.Sum256(fmt.Appendf(encoded, "%q %t", aggregated.versions, aggregated.tentative))

	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.entries[key].Value(); a != nil {
		return a, nil
	}
	if t.entries == nil {
		t.entries = map[[sha256.Size]byte]weak.Pointer[APIs]{}
	}
	if len(t.entries) >= t.sweepAt {
		maps.DeleteFunc(t.entries, func(_ [sha256.Size]byte, p weak.Pointer[APIs]) bool { return p.Value() == nil })
		t.sweepAt = 2*len(t.entries) + 16
	}
	a := newAPIs(groups, aggregated)
	t.entries[key] = weak.Make(a)
	return a, nil
}
