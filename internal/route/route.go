// Package route says what a path means: the view, the cluster and the inner request.
package route

import (
	"context"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// Kind is the part of the gateway that serves a request.
type Kind int

const (
	// Own is the gateway's own API, at "/".
	Own Kind = iota
	// Cluster is the pass-through to one cluster, at "/clusters/NAME".
	Cluster
	// Fleet is the fleet view, at "/fleet".
	Fleet
	// Wildcard is Karmada's "clusters/*/proxy": all clusters, asked live.
	Wildcard
	// Search is Karmada's "search/cache".
	Search
	// Proxying is Karmada's "proxying/karmada/proxy".
	Proxying
	// BCSDefinitions is BCS's "customresourcedefinitions".
	BCSDefinitions
	// BCSResources is BCS's "customresources".
	BCSResources
)

// IsBCS reports whether k is a route of BCS, where a header names the cluster.
func (k Kind) IsBCS() bool { return k == BCSDefinitions || k == BCSResources }

// String returns the kind's name in logs and metrics.
func (k Kind) String() string {
	switch k {
	case Cluster:
		return "cluster"
	case Fleet:
		return "fleet"
	case Wildcard:
		return "wildcard"
	case Search:
		return "search"
	case Proxying:
		return "proxying"
	case BCSDefinitions, BCSResources:
		return "bcs"
	default:
		return "own"
	}
}

// View holds the options that follow "/fleet".
type View struct {
	// Write allows changes to members' objects.
	Write bool
	// Strict asks for an error in place of an incomplete answer.
	Strict bool
	// LastKnown asks for a cluster's last known objects, even where the request is about no other.
	LastKnown bool
	// Only selects clusters by their labels, with keys as the caller wrote them:
	// a key's "/" may appear as "_". Nil means all clusters.
	Only labels.Selector
}

// Request is a request with its routing prefix resolved. It is not changed after Parse.
type Request struct {
	Kind Kind
	// Cluster is the cluster's name, for Kind Cluster, and for a route of BCS once its caller is known.
	Cluster string
	// View is set for Kind Fleet.
	View View
	// Prefix is what was cut off the path, still escaped. It is empty for Kind Own.
	Prefix string
	// Inner holds the Path, RawPath and RawQuery that a single API server would see.
	// The path starts with "/" and has no dot segments.
	Inner *url.URL
	// Info describes the inner request. It is never nil.
	Info *request.RequestInfo
	// Outer is set on the routes of Karmada and KubeVela: the request as a hub's RBAC sees it.
	Outer *request.RequestInfo

	upgrade bool
}

// Stream reports whether the request has no end of its own: a watch, an upgraded
// connection, a log or a proxied call.
func (r *Request) Stream() bool {
	if r.upgrade {
		return true
	}
	if !r.Info.IsResourceRequest {
		return strings.HasPrefix(r.Info.Path, "/debug/pprof/")
	}
	switch r.Info.Subresource {
	case "log", "exec", "attach", "portforward", "proxy":
		return true
	}
	return r.Info.Verb == "watch" || r.Info.Verb == "proxy"
}

// LongRunning reports whether the request is exempt from the request timeout. Beside
// streams, that is a list of several clusters, which is written at the client's pace.
func (r *Request) LongRunning() bool {
	return r.Stream() || r.Kind != Own && r.Kind != Cluster && !r.Kind.IsBCS() && r.Info.Verb == "list"
}

type contextKey struct{}

// With returns a context that carries r.
func With(ctx context.Context, r *Request) context.Context {
	return context.WithValue(ctx, contextKey{}, r)
}

// From returns the Request that With stored, or nil.
func From(ctx context.Context) *Request {
	r, _ := ctx.Value(contextKey{}).(*Request)
	return r
}
