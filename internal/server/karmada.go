package server

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/compat/karmada"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/proxy"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/hub"
)

// wireKarmada makes the handler of Karmada's routes that span clusters. It needs the view.
func (g *Gateway) wireKarmada(cluster, own http.Handler) http.Handler {
	o := karmada.Options{Fleet: g.view.handler, Cluster: cluster, Own: own, SharedIdentity: g.options.Hub.SharedIdentity}
	if limits := g.options.Limits; g.hub != nil {
		forwarder := hub.NewForwarder(g.hub,
			member.Options{MaxInFlight: limits.MemberRequests, MaxConnections: limits.MemberConnections},
			proxy.Options{StallTimeout: limits.StallTimeout})
		o.Hub, g.core = forwarder, append(g.core, forwarder.Run)
	}
	return karmada.New(o)
}

// unlessDisabled answers 404 for the routes that --disable-search and --disable-proxy remove.
func (o KarmadaOptions) unlessDisabled(next http.Handler) http.Handler {
	if !o.DisableSearch && !o.DisableProxy {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var flag string
		outer := route.From(req.Context()).Outer
		switch {
		case outer != nil && outer.Resource == "search" && o.DisableSearch:
			flag = "--disable-search"
		case outer != nil && outer.Resource == "proxying" && o.DisableProxy:
			flag = "--disable-proxy"
		default:
			next.ServeHTTP(w, req)
			return
		}
		err := apierrors.NewNotFound(schema.GroupResource{Group: outer.APIGroup, Resource: outer.Resource}, outer.Name)
		err.ErrStatus.Message += ": the gateway runs with " + flag
		route.WriteError(w, err)
	})
}
