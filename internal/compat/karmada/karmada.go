// Package karmada serves the routes of Karmada's aggregated API server and search server, and takes
// their flags. It holds all of Karmada's rules, and applies them over the same view and proxy as the
// gateway's own routes. Put Handler.Routes in the server's table.
package karmada

import (
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/kubeapi"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/view"
)

// Handler serves the routes of Karmada that span clusters. They show objects under the members' own
// names: a list holds every copy of a name, and a request about one object goes to the one cluster that has it.
type Handler struct {
	View *view.View
	// API parses and answers the inner requests.
	API *kubeapi.Handler
	// Cluster serves requests whose route names a cluster.
	Cluster http.Handler
	// Hub forwards an inner request to the hub as the caller. It is nil without a hub.
	Hub http.Handler
	// Own is the gateway's own API behind its authorization. It gets requests whose URL is the inner one.
	Own http.Handler
	// SharedIdentity lets every admitted caller read the cache as the stored credentials.
	SharedIdentity bool
}

// delegate passes on a request that is about no member's object.
func (h *Handler) delegate(w http.ResponseWriter, req *http.Request, r *route.Request) error {
	switch {
	case h.Hub != nil:
		h.Hub.ServeHTTP(w, req)
	case !r.Info.IsResourceRequest, discovery.IsOwnGroup(r.Info.APIGroup), view.IsProblems(resourceOf(r.Info)): // the fleet's API serves these read-only, as its discovery says
		return h.API.Serve(w, req)
	default:
		h.Own.ServeHTTP(w, r.InnerRequest(req))
	}
	return nil
}

// isRegistered reports whether a request is about a type that a ResourceRegistry names.
func (h *Handler) isRegistered(info *request.RequestInfo) (bool, error) {
	if !info.IsResourceRequest {
		return false, nil
	}
	return h.View.IsRegistered(resourceOf(info).WithVersion(info.APIVersion))
}

// reader returns who reads the cache for a caller.
func (h *Handler) reader(caller user.Info) user.Info {
	if h.SharedIdentity {
		return member.AsStored(caller)
	}
	return caller
}

func isCollectionWrite(info *request.RequestInfo) bool {
	return info.Verb == "deletecollection" || info.Verb == "create" && info.Subresource == ""
}

func resourceOf(info *request.RequestInfo) schema.GroupResource {
	return schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
}

// callerOf returns the user whom the chain has authenticated.
func callerOf(req *http.Request) user.Info {
	caller, _ := request.UserFrom(req.Context())
	return caller
}
