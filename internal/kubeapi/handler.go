// Package kubeapi serves the fleet as one Kubernetes API, at /fleet. It is a face of package view: it
// parses a request, calls one verb of the view, and encodes the answer. It also knows the habits of
// kubectl and Helm, which it tells the view as an Intent.
//
// Put Handler.Route in the server's table. Another system's route that speaks the Kubernetes API with
// its own rules calls Handler.Resolve with a Scope of its own.
package kubeapi

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/kubeapi/apidocs"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/view"
)

// Options configure a Handler.
type Options struct {
	// Own is the gateway's own API behind its authorization. It gets authenticated requests whose
	// URL is the inner one.
	Own http.Handler
	// MaxBodyBytes bounds a body that the gateway parses.
	MaxBodyBytes int64
	// StallTimeout is how long a client may read nothing.
	StallTimeout time.Duration
}

// Handler serves the requests of its Route. The view authorizes them.
type Handler struct {
	view      *view.View
	opts      Options
	documents *apidocs.Handler
	bodies    bodyReader
	replies   *reply.Factory
}

// New returns a Handler that shows a view, and the members' types in its discovery.
func New(v *view.View, types *discovery.Types, opts Options) *Handler {
	return &Handler{
		view: v, opts: opts, documents: apidocs.New(types, opts.Own),
		bodies:  bodyReader{scheme: v.Scheme(), maxBytes: opts.MaxBodyBytes},
		replies: &reply.Factory{Scheme: v.Scheme(), StallTimeout: opts.StallTimeout},
	}
}

// Route returns the route of /fleet.
func (h *Handler) Route() route.Route {
	return route.Route{
		Name: "fleet", Path: route.FleetPrefix + "/...", Resolve: route.ResolveViewOptions, Handler: route.HandlerFunc(h.Serve),
		Admission: route.AdmitByHandler, AllowAnonymous: true, LongLists: true, Audited: h.audited,
	}
}

// Serve answers a request, or returns an error without having written a body.
func (h *Handler) Serve(w http.ResponseWriter, req *http.Request) error {
	caller, ok := request.UserFrom(req.Context())
	if !ok {
		return apierrors.NewUnauthorized("the request has no authenticated user")
	}
	r := route.From(req.Context())
	info := r.Info
	if !r.Stream() && strings.Contains(r.Inner.RawQuery, "timeout=") {
		ctx, cancel, err := withClientTimeout(req.Context(), r.Inner.Query().Get("timeout"))
		if err != nil {
			return err
		}
		defer cancel()
		req = req.WithContext(ctx)
	}
	at, badTime := r.View.Time()
	scope := view.Scope{Clusters: r.View.Only, Writable: r.View.Write, Strict: r.View.Strict, LastKnown: r.View.LastKnown, At: at}
	c := h.newCall(w, req, caller, scope)
	switch {
	case badTime != nil && (info.IsResourceRequest || c.kubectl == ""): // kubectl shows it only with its real request
		return badTime
	case discovery.IsOwnGroup(info.APIGroup):
		return c.readOwnKind()
	case info.Path == "/healthz", info.Path == "/livez", info.Path == "/readyz":
		return c.serveOwn()
	case caller.GetName() == user.Anonymous:
		return apierrors.NewUnauthorized("the fleet view is open to authenticated callers only")
	case !info.IsResourceRequest:
		return c.discover()
	case isSelfReview(info):
		return c.review()
	case info.Verb == "get" && req.Header.Get("Cache-Control") == "no-cache":
		c.scope.Source = view.Live
	}
	if err := c.resolve(""); err != nil {
		return err
	}
	if err := refuseHelm(c.Request); err != nil {
		return err
	}
	return c.Serve()
}

// withClientTimeout applies the parameter "timeout", which can only shorten a request.
func withClientTimeout(ctx context.Context, text string) (context.Context, context.CancelFunc, error) {
	timeout, err := time.ParseDuration(cmp.Or(text, "0s"))
	switch {
	case err != nil:
		return nil, nil, apistatus.BadRequest("invalid timeout specified in the request URL: %.60q is no duration; write it as 30s or 2m", text)
	case timeout <= 0:
		return ctx, func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, cancel, nil
}

// readOwnKind serves a request about the gateway's own kinds. The fleet view only reads them: a client that
// says "clusters" there may well mean a member's type.
func (c *Call) readOwnKind() error {
	if c.req.Method != http.MethodGet && c.req.Method != http.MethodHead {
		return errOwnKindsReadOnly()
	}
	if info := c.route.Info; c.route.View.At != "" && (info.Resource != clusterv1alpha1.ResourcePluralCluster || info.Subresource != "" || info.Verb == "watch") {
		return apistatus.BadRequest("of the gateway's own kinds, only Clusters have a past, and it can only be got and listed; use the view without /at/")
	}
	if c.route.Info.Verb != "watch" && c.scope.Clusters != nil {
		clusters := c.handler.view.Clusters(c.req.Context(), c.caller, c.scope)
		if err := clusters.Check(c.req.Context()); err != nil {
			return err
		}
	}
	return c.serveOwn()
}

func errOwnKindsReadOnly() error {
	return apistatus.NotAllowed("this is one of the gateway's own kinds, which the fleet view only reads; change it with --context %s, or give a member's type with its group", fleet.GatewayContext)
}

// serveOwn hands the request to the gateway's own API.
func (c *Call) serveOwn() error {
	if slices.ContainsFunc(fleet.SearchParameters(), c.route.Inner.Query().Has) {
		return apistatus.BadRequest("the gateway's own kinds cannot be searched; select them by label")
	}
	c.handler.opts.Own.ServeHTTP(c.w, c.route.InnerRequest(c.req))
	return nil
}
