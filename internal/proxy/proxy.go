// Package proxy passes requests through to one cluster, streams and upgrades included.
//
// The server registers Options.Route for /clusters/NAME. A handler that has chosen a member by itself
// calls Options.Forward. Requests are sent by member.Conn.Do. Replies are copied here, and not by
// httputil.ReverseProxy, which has no stall timeout and adds more latency (docs/reference/performance.md).
package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
)

// Options configure a pass-through.
type Options struct {
	// StallTimeout is how long a client may read nothing of what is waiting for it before its
	// stream is closed. Zero means 30 seconds.
	StallTimeout time.Duration
	// Base, if set, is applied to the redirects and pages of a proxied workload.
	Base Base
	// Direct says that callers address this very member, although their route names no cluster.
	Direct bool
}

// Route returns the route of /clusters/NAME.
func (o Options) Route(members *member.Set) route.Route {
	serve := func(w http.ResponseWriter, req *http.Request) error {
		r := route.From(req.Context())
		if r == nil || r.Cluster == "" {
			return errors.New("the request names no cluster")
		}
		// Read first: a member that is absent after the sync is known to be absent.
		synced := members.Synced()
		if m, found := members.Get(r.Cluster); found {
			caller, _ := request.UserFrom(req.Context())
			o.Forward(w, req, m, r.Inner, caller)
			return nil
		}
		if !synced { // a client would read a 404 as the absence of the object that it asked for
			return apistatus.Unavailable("cluster %q is not known yet: the gateway is still reading its list of clusters", r.Cluster)
		}
		return apierrors.NewNotFound(clusterv1alpha1.SchemeGroupVersion.WithResource("clusters").GroupResource(), r.Cluster)
	}
	return route.Route{Name: "cluster", Path: route.ClusterPrefix + "{cluster}/...", Handler: route.HandlerFunc(serve), AllowAnonymous: true, Unmetered: true}
}

// Forward sends req to the path and query inner of a member, on behalf of caller, and writes the
// reply or a Status. It panics with http.ErrAbortHandler if the member breaks off its reply, so
// that the client cannot take a part for the whole.
func (o Options) Forward(w http.ResponseWriter, req *http.Request, m *member.Member, inner *url.URL, caller user.Info) {
	state := m.State()
	if state.Conn == nil {
		route.WriteError(w, apistatus.Unavailable("cluster %q cannot be used: %s", m.Name(), state.Health.Message))
		return
	}
	out := *req
	out.URL = inner
	if req.ContentLength == 0 {
		out.Body = nil
	} else if req.ContentLength > 0 {
		// The transport reads once more to see the end. By then the reply may have begun, which
		// closes an HTTP/1 request's body, and that error would break the member's connection.
		out.Body = struct {
			io.Reader
			io.Closer
		}{io.LimitReader(req.Body, req.ContentLength), req.Body}
	}
	r, passed := route.From(req.Context()), member.Passthrough(caller, &out)
	passed.Direct = o.Direct || r != nil && r.Route.NamesCluster()
	ctx := req.Context()
	if req.Header.Get("Upgrade") != "" {
		ctx, passed.Cut = context.WithCancelCause(ctx)
		defer passed.Cut(nil)
	}
	resp, err := state.Conn.Do(ctx, passed)
	if err != nil {
		route.WriteError(w, err)
		return
	}
	defer func() { _ = resp.Body.Close() }()

	c := client{w: w, control: http.NewResponseController(w), ctx: ctx, stall: cmp.Or(o.StallTimeout, 30*time.Second)}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		err = c.upgrade(resp, req.Header.Get("Upgrade"), path.Base(inner.Path) == "exec" || path.Base(inner.Path) == "attach")
	} else {
		c.isWatch = r != nil && r.Info.Verb == "watch"
		keepUnderPrefix(resp.Header, r)
		o.Base.apply(resp)
		err = c.reply(resp, passed.IsStream() || resp.ContentLength < 0 && !isAPIObject(resp.Header))
	}
	if err != nil {
		route.WriteError(w, apistatus.Unavailable("cluster %q got the request, but %v", m.Name(), err))
	}
}

// keepUnderPrefix makes a redirect within the member lead back to it, not to the gateway's own API.
// That is possible only where the prefix stands for the root of one cluster.
func keepUnderPrefix(header http.Header, r *route.Request) {
	location := header["Location"]
	if len(location) == 1 && r != nil && r.Cluster != "" && r.Route.Base == "" && strings.HasPrefix(location[0], "/") && !strings.HasPrefix(location[0], "//") {
		header["Location"] = []string{r.Prefix + location[0]}
	}
}

// isAPIObject reports whether a reply is one document, of which a client can use no part early.
func isAPIObject(header http.Header) bool {
	kind := header.Get("Content-Type")
	return (strings.HasPrefix(kind, "application/json") || strings.HasPrefix(kind, "application/vnd.kubernetes.protobuf")) &&
		!strings.Contains(kind, "stream=")
}
