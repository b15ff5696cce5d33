package route

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/endpoints/request"
)

// Request is a request with its route resolved. To change one, make a copy and store it with With.
type Request struct {
	Route *Route
	// Cluster is the name of the one cluster that the route leads to, or "".
	Cluster string
	// View is set on the routes of the fleet view.
	View ViewOptions
	// Prefix is what was cut off the path, still escaped.
	Prefix string
	// Inner holds the Path, RawPath and RawQuery that a single API server would see.
	// The path starts with "/" and has no dot segments.
	Inner *url.URL
	// Info describes the inner request. It is never nil.
	Info *request.RequestInfo
	// AsCaller answers a GET of any path of the gateway as if this request's caller had sent it, until this request
	// ends. Each reply is gathered whole, at the cost of the budget.Account in the GET's context. See Route.ReadsAsCaller.
	AsCaller http.RoundTripper

	stream bool
}

// Stream reports whether the request has no end of its own. See Route.IsStream.
func (r *Request) Stream() bool { return r.stream }

// LongRunning reports whether the request is exempt from the request timeout.
func (r *Request) LongRunning() bool {
	return r.stream || r.Route.LongLists && r.Info.Verb == "list"
}

func isStream(info *request.RequestInfo) bool {
	if !info.IsResourceRequest {
		return strings.HasPrefix(info.Path, "/debug/pprof/")
	}
	return IsStreamSubresource(info.Subresource) || info.Verb == "watch" || info.Verb == "proxy"
}

// IsStreamSubresource reports whether a subresource's bytes pass through untouched, for as long as the client likes.
func IsStreamSubresource(subresource string) bool {
	return slices.Contains([]string{"log", "exec", "attach", "portforward", "proxy"}, subresource)
}

// InnerRequest returns a shallow copy of req whose URL is the inner one, for a handler that knows no routes.
func (r *Request) InnerRequest(req *http.Request) *http.Request {
	inner := req.WithContext(req.Context())
	inner.URL, inner.RequestURI = r.Inner, r.Inner.RequestURI()
	return inner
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
