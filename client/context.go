package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"
)

// ErrNoCluster is wrapped by the error of a request whose context names no cluster.
var ErrNoCluster = errors.New("the request's context names no cluster; use client.WithCluster, or give ContextConfig a default")

// ErrInformer is wrapped by the error of an informer's first request through a ContextConfig.
var ErrInformer = errors.New("a cache on a ContextConfig would answer for every cluster with one cluster's objects; give it a Cluster's Config, or the fleet view")

type clusterKey struct{}

// WithCluster returns a context that sends the requests of a ContextConfig to the named cluster.
// A nil ctx counts as context.Background.
func WithCluster(ctx context.Context, name string) context.Context {
	if ctx == nil {
		ctx = context.Background()
	}
	return context.WithValue(ctx, clusterKey{}, name)
}

// ClusterFrom returns the name that WithCluster stored, and whether there is one.
func ClusterFrom(ctx context.Context) (name string, ok bool) {
	if ctx != nil {
		name, ok = ctx.Value(clusterKey{}).(string)
	}
	return name, ok
}

// ContextConfig returns a configuration whose every request goes to the cluster that its context
// names. If the context names none, the request goes to defaultCluster, or fails with ErrNoCluster
// if that is empty. An empty name in the context is always an error.
//
// Discovery clients send no context, so give controller-runtime a Cluster's Mapper or set a default.
// An informer fails with ErrInformer, since its cache would answer for one cluster with another's objects.
// The fleet must not be Direct.
func (f *Fleet) ContextConfig(defaultCluster string) (*rest.Config, error) {
	if f == nil || f.front == nil {
		return nil, errors.New("picking the cluster from the context needs a Fleet from ThroughGateway or ThroughHub")
	}
	if defaultCluster != "" {
		if err := checkName(defaultCluster); err != nil {
			return nil, err
		}
	}
	config := copyConfig(f.front.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &contextTransport{next: next, front: f.front, defaultCluster: defaultCluster}
	})
	return config, nil
}

// contextTransport moves each request under the prefix of its context's cluster.
type contextTransport struct {
	next           http.RoundTripper
	front          *front
	defaultCluster string
}

func (t *contextTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	routed, err := t.route(req)
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	return t.next.RoundTrip(routed)
}

// WrappedRoundTripper lets client-go reach the connections below.
func (t *contextTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *contextTransport) route(req *http.Request) (*http.Request, error) {
	name, named := ClusterFrom(req.Context())
	if !named {
		name = t.defaultCluster
		if name == "" {
			return nil, ErrNoCluster
		}
	}
	if fillsInformer(req.URL.Query()) {
		return nil, ErrInformer
	}
	prefix, err := t.front.prefix(name)
	if err != nil {
		return nil, err
	}
	if err := checkPath(req.URL.Path); err != nil {
		return nil, err
	}
	base := t.front.base()
	if req.URL.Host != t.front.url.Host || !strings.HasPrefix(req.URL.Path+"/", base+"/") {
		return nil, fmt.Errorf("the request leads away from %s%s, and so to no cluster", t.front.url.Host, base)
	}
	if isRedirect := req.Response != nil; isRedirect && strings.HasPrefix(req.URL.Path, prefix+"/") {
		return req, nil // the gateway has put the prefix on
	}
	routed := req.Clone(req.Context())
	routed.URL.Path = prefix + req.URL.Path[len(base):]
	if raw, ok := strings.CutPrefix(req.URL.RawPath, base); ok && raw != "" {
		routed.URL.RawPath = prefix + raw
	}
	return routed, nil
}

// fillsInformer knows the two ways in which client-go's reflector asks for its first objects.
func fillsInformer(query url.Values) bool {
	return query.Get("resourceVersion") == "0" && query.Get("limit") == "500" ||
		query.Get("sendInitialEvents") == "true" && query.Has("timeoutSeconds")
}
