package sim

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const registrationGroup = "apiregistration.k8s.io"

// discovery is the aggregated discovery of a cluster: /api and /apis.
type discovery struct {
	core, named document
	inGroups    []*resource
}

type document struct {
	text []byte
	etag string
}

func newDiscovery(all []*resource) discovery {
	var core, inGroups []*resource
	for _, r := range all {
		if r.group == "" {
			core = append(core, r)
		} else {
			inGroups = append(inGroups, r)
		}
	}
	return discovery{core: newDocument(core), named: newDocument(inGroups), inGroups: inGroups}
}

// with returns /apis with one more type.
func (d discovery) with(r *resource) document { return newDocument(append(slices.Clip(d.inGroups), r)) }

func newDocument(resources []*resource) document {
	list := apidiscoveryv2.APIGroupDiscoveryList{TypeMeta: metav1.TypeMeta{APIVersion: apidiscoveryv2.SchemeGroupVersion.String(), Kind: "APIGroupDiscoveryList"}}
	for _, r := range resources {
		at := slices.IndexFunc(list.Items, func(g apidiscoveryv2.APIGroupDiscovery) bool { return g.Name == r.group })
		if at < 0 {
			at, list.Items = len(list.Items), append(list.Items, apidiscoveryv2.APIGroupDiscovery{
				ObjectMeta: metav1.ObjectMeta{Name: r.group},
				Versions:   []apidiscoveryv2.APIVersionDiscovery{{Version: "v1", Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}},
			})
		}
		entry := apidiscoveryv2.APIResourceDiscovery{
			Resource: r.plural, SingularResource: strings.ToLower(r.kind), Scope: apidiscoveryv2.ScopeCluster,
			ResponseKind: &metav1.GroupVersionKind{Group: r.group, Version: "v1", Kind: r.kind}, Verbs: readVerbs(),
		}
		if r.namespaced {
			entry.Scope = apidiscoveryv2.ScopeNamespace
		}
		version := &list.Items[at].Versions[0]
		version.Resources = append(version.Resources, entry)
	}
	text := encode(list)
	return document{text, fmt.Sprintf(`"%X"`, sha256.Sum256(text))}
}

// apiServices says of the group of each type that the API server itself serves it.
func apiServices(all []*resource) *resource {
	groups := []string{registrationGroup}
	for _, r := range all {
		if !slices.Contains(groups, r.group) {
			groups = append(groups, r.group)
		}
	}
	r := &resource{group: registrationGroup, plural: "apiservices", kind: "APIService", columns: columns()}
	r.objects = func(c *cluster, _ int) objects {
		return r.fixed(c, len(groups), func(i int) (string, string) { return "", "v1." + groups[i] }, func(b []byte, i int) []byte {
			return fmt.Appendf(b, `"spec":{"group":%q,"version":"v1"},"status":{"conditions":[{"type":"Available","status":"True","reason":"Local"}]}`, groups[i])
		})
	}
	return r
}

func (d document) serve(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("ETag", d.etag)
	if req.Header.Get("If-None-Match") == d.etag {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	w.Header().Set("Content-Type", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
	_, _ = w.Write(d.text)
}
