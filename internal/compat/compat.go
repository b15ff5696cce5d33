// Package compat holds what its subpackages share. Each of them serves the API of another system
// on top of the gateway's own parts: it returns its routes for the server's route.Table, and no
// package below it has a branch for that system.
package compat

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
)

// RouteStorage lists a route in discovery and OpenAPI. The route itself is served before the API server
// library sees its requests.
type RouteStorage struct {
	Kind     runtime.Object
	Singular string
	// ReadOnly lists the method GET alone. Subpaths also lists the paths below the route's.
	ReadOnly, Subpaths bool
	// Refuse returns the error for a request that fits no route, and so reaches the library.
	Refuse func(name string) error
}

func (r RouteStorage) New() runtime.Object                               { return r.Kind.DeepCopyObject() }
func (RouteStorage) Destroy()                                            {}
func (RouteStorage) NamespaceScoped() bool                               { return false }
func (r RouteStorage) GetSingularName() string                           { return r.Singular }
func (r RouteStorage) NewConnectOptions() (runtime.Object, bool, string) { return nil, r.Subpaths, "" }

func (r RouteStorage) ConnectMethods() []string {
	if r.ReadOnly {
		return []string{http.MethodGet}
	}
	return []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions}
}

func (r RouteStorage) Connect(_ context.Context, name string, _ runtime.Object, _ rest.Responder) (http.Handler, error) {
	return nil, r.Refuse(name)
}
