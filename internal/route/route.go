// Package route says what a path means: who serves it, its cluster, and its inner request, which
// is the request that a single API server would see.
//
// Each API of the gateway describes its paths as Routes, and the server puts them in one Table.
// The server's chain calls Table.Parse, applies the filters that the Route asks for, and calls its
// Handler. A handler reads the result with From, and reports a failure with WriteError.
package route

import (
	"net/http"
	"strings"

	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// A Route is a set of paths, their handler, and all that the chain must know of them. Only Name,
// Path and Handler are required.
type Route struct {
	// Name is the value of the label "route" in metrics. Routes may share one.
	Name string
	// Path is a pattern such as "/clusters/{cluster}/...". A segment in braces matches any name, and
	// "{cluster}" also sets Request.Cluster. A final "/..." matches the rest of the path, if any.
	Path string
	// Base is put before the rest of the path to form the inner path.
	Base string
	// Resolve, if set, may refuse the rest of the path, or take segments off its start and note their
	// meaning in r. It returns what is left. It runs before the caller is known.
	Resolve func(r *Request, rest string) (string, error)
	// ClusterOf, if set, finds the cluster of a request whose path does not name it. It runs once the
	// caller is known, and before the hub is asked.
	ClusterOf func(*http.Request) (string, error)

	Handler http.Handler
	// Unfiltered passes requests to Handler as they come, without authentication, audit, timeout or
	// metrics. Of the fields below, only IsStream then applies.
	Unfiltered bool

	// Admission says what a hub must allow before Handler is called.
	Admission Admission
	// AllowAnonymous leaves it to Handler to refuse a request that impersonates the anonymous user.
	AllowAnonymous bool
	// ConstrainedImpersonation also accepts a right to impersonate that is limited to certain
	// requests. It is safe only if the inner request is about the gateway, and not about a member.
	ConstrainedImpersonation bool
	// IsStream reports whether a request has no end of its own. Nil means the rules of Kubernetes:
	// watches, upgraded connections, logs and proxied calls are streams.
	IsStream func(*Request) bool
	// LongLists exempts lists from the request timeout, since they are written at the client's pace.
	LongLists bool
	// Unmetered gives requests no memory account. It is for handlers that hold next to nothing.
	Unmetered bool
	// ReadsAsCaller sets Request.AsCaller, for a handler that is a client of the other routes.
	ReadsAsCaller bool
	// Audited returns a request as the audit log and its policy see it, and the cluster that its path
	// names. Nil means Request.Info and Request.Cluster.
	Audited func(*Request) (info *request.RequestInfo, cluster string)
}

// NamesCluster reports whether the route's caller addresses one cluster, and does not leave it to the gateway to find one.
func (r *Route) NamesCluster() bool {
	return r.ClusterOf != nil || strings.Contains(r.Path, "{cluster}")
}

// Admission is the question that a hub is asked about a request. A gateway without a hub asks none.
type Admission int

const (
	// AdmitByCluster asks whether the caller may use Request.Cluster.
	AdmitByCluster Admission = iota
	// AdmitByPath asks what the hub would ask if the request came through its aggregator: see Outer.
	// That answer stands for all clusters.
	AdmitByPath
	// AdmitByPathAndHandler is AdmitByPath, but the handler must still ask about each cluster.
	AdmitByPathAndHandler
	// AdmitByHandler leaves all questions to the handler.
	AdmitByHandler
)

// Service returns the route of a service under /fleetgate/. Every authenticated caller reaches
// handler, which must authorize the request. The inner path is the whole path. No request is a stream,
// unless the caller replaces IsStream.
func Service(path string, handler http.Handler) Route {
	return Route{
		Name: "service", Path: path, Base: strings.TrimSuffix(path, anyRest), Handler: handler,
		Admission: AdmitByHandler, IsStream: func(*Request) bool { return false },
	}
}

// Public returns the route of a path that answers anybody's GET with a value as JSON.
func Public[T any](path string, get func() T) Route {
	r := Service(path, HandlerFunc(func(w http.ResponseWriter, req *http.Request) error {
		if req.Method != http.MethodGet {
			return apistatus.NotAllowed("%s can only be read; use GET", path)
		}
		WriteJSON(w, http.StatusOK, get())
		return nil
	}))
	r.Unfiltered = true
	return r
}
