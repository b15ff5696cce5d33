package route

import (
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apiserver/pkg/endpoints/request"
)

// The API groups of other systems whose paths hold an inner request.
const (
	KarmadaClusterGroup = "cluster.karmada.io"
	KarmadaSearchGroup  = "search.karmada.io"
	KubeVelaGroup       = "cluster.core.oam.dev"
)

// parseForeign recognises the routes of Karmada and KubeVela, given the path after /apis.
// It leaves r as it is for any other path.
func (r *Request) parseForeign(path string) (inner string, ok bool, err error) {
	var group, version, resource, name string
	for _, segment := range []*string{&group, &version, &resource, &name} {
		*segment, path = cutSegment(path)
	}
	if version != "v1alpha1" || name == "" {
		return "", false, nil
	}
	subresource, inner := cutSegment(path)
	switch collection := group + "/" + resource; {
	case collection == KarmadaSearchGroup+"/search" && name == "cache":
		r.Kind, inner = Search, path
	case subresource != "proxy":
		return "", false, nil
	case collection == KarmadaClusterGroup+"/clusters" && name == "*":
		r.Kind = Wildcard
	case collection == KarmadaClusterGroup+"/clusters", collection == KubeVelaGroup+"/clustergateways":
		r.Kind, r.Cluster = Cluster, name
	case collection == KarmadaSearchGroup+"/proxying" && name == "fleet":
		r.Kind = Fleet
		r.View, inner, err = parseView(inner)
	case collection == KarmadaSearchGroup+"/proxying":
		r.Kind = Proxying
	default:
		return "", false, nil
	}
	r.Outer = &request.RequestInfo{
		IsResourceRequest: true, APIPrefix: "apis", APIGroup: group, APIVersion: version,
		Resource: resource, Name: name, Subresource: subresource,
	}
	return inner, true, err
}

// completeOuter gives Outer the verb that a hub's API server finds: that of a named object.
func (r *Request) completeOuter(method string, u *url.URL) {
	verb := strings.ToLower(method)
	switch method {
	case http.MethodPost:
		verb = "create"
	case http.MethodPut:
		verb = "update"
	case http.MethodHead:
		verb = "get"
	case http.MethodGet, http.MethodPatch, http.MethodDelete:
	default:
		verb = ""
	}
	r.Outer.Verb, r.Outer.Path = verb, u.Path
}
