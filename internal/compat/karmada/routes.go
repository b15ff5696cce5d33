package karmada

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/compat"
	"github.com/fleetgate/fleetgate/internal/registry/compatkinds"
	"github.com/fleetgate/fleetgate/internal/route"
)

const (
	clustersPath = "/apis/cluster.karmada.io/v1alpha1/clusters/"
	searchPath   = "/apis/search.karmada.io/v1alpha1/"
)

// Routes returns the routes of Karmada. Two of them are further paths to the gateway's own routes
// cluster and fleet.
func (h *Handler) Routes(flags Flags, cluster, fleet route.Route) route.Table {
	cluster.Path = clustersPath + "{cluster}/proxy/..."
	cluster.Admission, cluster.AllowAnonymous = route.AdmitByPath, false
	fleet.Path = searchPath + "proxying/fleet/proxy/..."
	fleet.Admission, fleet.AllowAnonymous = route.AdmitByPathAndHandler, false

	wildcard := acrossClusters("wildcard", clustersPath+"*/proxy/...", h.wildcard, route.WriteError)
	search := acrossClusters("search", searchPath+"search/cache/...", h.search, writeSearchError)
	proxying := acrossClusters("proxying", searchPath+"proxying/{name}/proxy/...", h.proxying, route.WriteError)
	if flags.DisableSearch {
		search.Handler = disabledBy("--disable-search")
	}
	if flags.DisableProxy {
		fleet.Handler, proxying.Handler = disabledBy("--disable-proxy"), disabledBy("--disable-proxy")
	}
	return route.Table{wildcard, cluster, search, fleet, proxying}
}

// acrossClusters returns a route whose serve either answers, or returns an error for writeError.
func acrossClusters(name, path string, serve func(http.ResponseWriter, *http.Request, *route.Request) error, writeError func(http.ResponseWriter, error)) route.Route {
	return route.Route{
		Name: name, Path: path, Admission: route.AdmitByPath, LongLists: true,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if err := serve(w, req, route.From(req.Context())); err != nil {
				writeError(w, err)
			}
		}),
	}
}

// disabledBy answers with a 404 that names the flag.
func disabledBy(flag string) http.Handler {
	return route.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) error {
		outer := route.Outer(req.URL)
		err := apierrors.NewNotFound(schema.GroupResource{Group: outer.APIGroup, Resource: outer.Resource}, outer.Name)
		err.ErrStatus.Message += ": the gateway runs with " + flag
		return err
	})
}

// AddToScheme adds the kinds of Storage. Call it before the server's OpenAPI is configured.
func AddToScheme(scheme *runtime.Scheme) {
	scheme.AddKnownTypes(clusterv1alpha1.SchemeGroupVersion, &compatkinds.ClusterProxyOptions{})
	scheme.AddKnownTypes(searchv1alpha1.SchemeGroupVersion, &compatkinds.Search{}, &compatkinds.Proxying{})
}

// Storage returns the entries for registry.Options.Extra that list the routes in discovery.
func Storage(flags Flags) map[schema.GroupResource]rest.Storage {
	routes := map[schema.GroupResource]rest.Storage{
		clusterv1alpha1.Resource("clusters/proxy"): listed(&compatkinds.ClusterProxyOptions{}, "proxy", "clusters/NAME/proxy"),
	}
	if !flags.DisableSearch {
		search := listed(&compatkinds.Search{}, "search", "search/cache")
		search.ReadOnly = true
		routes[searchv1alpha1.Resource("search")] = search
	}
	if !flags.DisableProxy {
		routes[searchv1alpha1.Resource("proxying")] = listed(&compatkinds.Proxying{}, "proxying", "proxying/karmada/proxy or proxying/fleet/proxy")
	}
	return routes
}

func listed(kind runtime.Object, resource, usage string) compat.RouteStorage {
	return compat.RouteStorage{Kind: kind, Singular: resource, Subpaths: true, Refuse: func(name string) error {
		err := apierrors.NewNotFound(schema.GroupResource{Resource: resource}, name)
		err.ErrStatus.Message = "nothing is served at this path; use " + usage + " at the top of the server's API, followed by a Kubernetes path"
		return err
	}}
}
