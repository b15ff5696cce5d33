package bcs

import (
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/route"
)

// definitionsPath is where a cluster serves its CustomResourceDefinitions.
const definitionsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

// Routes returns the routes of BCS, under both of its prefixes.
func (h *Handler) Routes() (routes route.Table) {
	for _, prefix := range []string{"/mesosdriver/v4", "/bcsapi/v4/scheduler/mesos"} {
		routes = append(routes,
			route.Route{
				Name: "bcs", Path: prefix + "/customresources/...", Base: "/apis",
				ClusterOf: h.clusterOf, Handler: h.handle((*call).serveResources),
			},
			route.Route{
				Name: "bcs", Path: prefix + "/customresourcedefinitions/...", Base: definitionsPath, Resolve: refuseSubresource,
				ClusterOf: h.clusterOf, Handler: h.handle((*call).serveDefinitions),
			},
			route.Route{Name: "bcs", Path: prefix + "/...", Resolve: refusePath, Handler: http.NotFoundHandler()})
	}
	return routes
}

// refuseSubresource accepts at most a name after the collection.
func refuseSubresource(r *route.Request, rest string) (string, error) {
	if name := strings.TrimPrefix(rest, "/"); strings.Contains(name, "/") || strings.Contains(strings.ToUpper(name), "%2F") {
		return refusePath(r, rest)
	}
	return rest, nil
}

func refusePath(r *route.Request, rest string) (string, error) {
	return "", failure(http.StatusNotFound, metav1.StatusReasonNotFound,
		"the path %.200q was not found; of BCS's API, only customresourcedefinitions[/NAME] and customresources/... are served", r.Prefix+rest)
}
