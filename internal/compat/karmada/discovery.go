package karmada

import (
	"context"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/compat"
)

// Karmada's proxy routes are served before the API server library sees them. The storage here only
// lists them in discovery and OpenAPI.

// routeKind is the kind that discovery gives for a route. No object of it is ever sent.
type routeKind struct {
	metav1.TypeMeta `json:",inline"`
}

type (
	clusterProxyKind struct{ routeKind }
	searchKind       struct{ routeKind }
	proxyingKind     struct{ routeKind }
)

func (k *clusterProxyKind) DeepCopyObject() runtime.Object { return new(*k) }
func (k *searchKind) DeepCopyObject() runtime.Object       { return new(*k) }
func (k *proxyingKind) DeepCopyObject() runtime.Object     { return new(*k) }

func (clusterProxyKind) OpenAPIModelName() string {
	return clusterv1alpha1.Cluster{}.OpenAPIModelName() + "ProxyOptions"
}
func (searchKind) OpenAPIModelName() string   { return searchModel("Search") }
func (proxyingKind) OpenAPIModelName() string { return searchModel("Proxying") }

func searchModel(kind string) string {
	return strings.TrimSuffix(searchv1alpha1.ResourceRegistry{}.OpenAPIModelName(), "ResourceRegistry") + kind
}

// AddToScheme adds the kinds of Storage. Call it before the server's OpenAPI is configured.
func AddToScheme(scheme *runtime.Scheme) {
	scheme.AddKnownTypeWithName(clusterv1alpha1.SchemeGroupVersion.WithKind("ClusterProxyOptions"), &clusterProxyKind{})
	scheme.AddKnownTypeWithName(searchv1alpha1.SchemeGroupVersion.WithKind("Search"), &searchKind{})
	scheme.AddKnownTypeWithName(searchv1alpha1.SchemeGroupVersion.WithKind("Proxying"), &proxyingKind{})
}

func definitions(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	all := map[string]common.OpenAPIDefinition{}
	for _, name := range []string{clusterProxyKind{}.OpenAPIModelName(), searchKind{}.OpenAPIModelName(), proxyingKind{}.OpenAPIModelName()} {
		all[name] = common.OpenAPIDefinition{Schema: spec.Schema{SchemaProps: spec.SchemaProps{
			Description: "A route that takes a Kubernetes path after its own.", Type: []string{"object"},
			Properties: map[string]spec.Schema{"apiVersion": *spec.StringProperty(), "kind": *spec.StringProperty()},
		}}}
	}
	return all
}

// Storage returns the entries for registry.Options.Extra that list the routes in discovery, and adds
// their schemas to config.
func Storage(flags Flags, config *server.Config) map[schema.GroupResource]rest.Storage {
	compat.AddOpenAPI(config, definitions)
	all := []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions}
	routes := map[schema.GroupResource]rest.Storage{
		clusterv1alpha1.Resource("clusters/proxy"): routeStorage{&clusterProxyKind{}, "proxy", all, "clusters/NAME/proxy"},
	}
	if !flags.DisableSearch {
		routes[searchv1alpha1.Resource("search")] = routeStorage{&searchKind{}, "search", all[:1], "search/cache"}
	}
	if !flags.DisableProxy {
		routes[searchv1alpha1.Resource("proxying")] = routeStorage{&proxyingKind{}, "proxying", all, "proxying/karmada/proxy or proxying/fleet/proxy"}
	}
	return routes
}

type routeStorage struct {
	kind    runtime.Object
	name    string
	methods []string
	usage   string
}

func (r routeStorage) New() runtime.Object                             { return r.kind.DeepCopyObject() }
func (routeStorage) Destroy()                                          {}
func (routeStorage) NamespaceScoped() bool                             { return false }
func (r routeStorage) GetSingularName() string                         { return r.name }
func (r routeStorage) ConnectMethods() []string                        { return r.methods }
func (routeStorage) NewConnectOptions() (runtime.Object, bool, string) { return nil, true, "" }

// Connect gets the requests that fit no route.
func (r routeStorage) Connect(_ context.Context, name string, _ runtime.Object, _ rest.Responder) (http.Handler, error) {
	err := apierrors.NewNotFound(schema.GroupResource{Resource: r.name}, name)
	err.ErrStatus.Message = "nothing is served at this path; use " + r.usage + " at the top of the server's API, followed by a Kubernetes path"
	return nil, err
}
