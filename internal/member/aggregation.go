package member

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

// An aggregated API is a server of its own behind the member. It may answer each caller differently,
// so what the stored credential reads from it is nobody else's answer.

// aggregation says which of a member's versions other servers have.
type aggregation struct {
	versions []schema.GroupVersion
	// tentative means that the APIServices could not be read this time, and are to be read again.
	tentative bool
}

// findAggregated returns the versions among groups that are not known to be the API server's own.
// The APIServices decide. Where they cannot be read, or lack a version, discovery does.
func (m *monitor) findAggregated(ctx context.Context, groups []apidiscoveryv2.APIGroupDiscovery, last *APIs) (found aggregation) {
	services, final := m.readAPIServices(ctx)
	found.tentative = !final
	for _, group := range groups {
		for _, version := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
			remote, known := services[gv]
			if !known {
				remote = !final && last.Aggregates(gv) || !looksLocal(gv, version.Resources, last)
			}
			if remote {
				found.versions = append(found.versions, gv)
			}
		}
	}
	return found
}

// readAPIServices says of each version whether another server has it. If the member does not tell,
// final says that it would not at another attempt either.
func (m *monitor) readAPIServices(ctx context.Context) (remote map[schema.GroupVersion]bool, final bool) {
	ctx, cancel := m.set.opts.lag.withTimeout(ctx, legacyTimeout)
	defer cancel()
	var list struct {
		Items []struct {
			Spec struct {
				Group, Version string
				Service        *struct{}
			}
		}
	}
	services := schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	r, err := m.links.stored.ask(ctx, Request{Verb: "list", Resource: services})
	if err != nil || r.code != http.StatusOK || json.Unmarshal(r.body, &list) != nil {
		return nil, r.code == http.StatusForbidden || r.code == http.StatusNotFound
	}
	remote = make(map[schema.GroupVersion]bool, len(list.Items))
	for _, item := range list.Items {
		remote[schema.GroupVersion{Group: item.Spec.Group, Version: item.Spec.Version}] = item.Spec.Service != nil
	}
	return remote, true
}

// looksLocal recognises Kubernetes' own groups by name, and CRDs by their verbs: the server of custom
// resources lists them in a fixed order of its own, where the library for aggregated servers sorts them.
func looksLocal(gv schema.GroupVersion, resources []apidiscoveryv2.APIResourceDiscovery, last *APIs) bool {
	if clientscheme.Scheme.IsGroupRegistered(gv.Group) || gv.Group == "apiextensions.k8s.io" || gv.Group == "apiregistration.k8s.io" {
		return true
	}
	// A CRD that is being deleted loses the verbs that tell it apart.
	wasLocal := len(last.lastKnown(gv.Group, gv.Version)) > 0 && !last.Aggregates(gv)
	return slices.ContainsFunc(resources, func(r apidiscoveryv2.APIResourceDiscovery) bool {
		return slices.Equal(r.Verbs, []string{"delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"}) ||
			wasLocal && slices.Equal(r.Verbs, []string{"delete", "deletecollection", "get", "list", "watch"})
	})
}
