// Package karmada serves the routes of Karmada's aggregated API server and search server, from the
// same cache, proxy and access rules as the fleet view.
package karmada

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/fleet"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
)

// Options configure a Handler.
type Options struct {
	Fleet *fleet.Handler
	// Cluster serves requests whose route names a cluster.
	Cluster http.Handler
	// Hub forwards an inner request to the hub as the caller. It is nil without a hub.
	Hub http.Handler
	// Own is the gateway's own API behind its authorization. It gets requests whose URL is the inner one.
	Own http.Handler
	// SharedIdentity lets every admitted caller read the cache as the stored credentials.
	SharedIdentity bool
}

// Handler serves the routes of Karmada that span clusters. See Routes.
type Handler struct {
	opts Options
}

// New returns a Handler.
func New(opts Options) *Handler { return &Handler{opts: opts} }

// proxying reads registered types from the cache, sends their writes and subresources to the
// cluster that holds the object, and leaves all else to the hub.
func (h *Handler) proxying(w http.ResponseWriter, req *http.Request, r *route.Request) error {
	view, err := h.registered(req, r.Info)
	switch {
	case err != nil:
		return err
	case view.Type == nil:
		h.elsewhere(w, req, r)
		return nil
	case isCollectionWrite(r.Info):
		return apierrors.NewMethodNotSupported(resourceOf(r.Info), r.Info.Verb)
	}
	return h.opts.Fleet.ServePlain(w, req, view)
}

func (h *Handler) registered(req *http.Request, info *request.RequestInfo) (view fleet.Plain, err error) {
	view.Ambiguous = func(clusters []string) error {
		return apierrors.NewConflict(resourceOf(info), info.Name, fmt.Errorf("ambiguous objects in clusters [%s]", strings.Join(clusters, ", ")))
	}
	if caller, ok := request.UserFrom(req.Context()); ok && h.opts.SharedIdentity {
		view.Reader = member.AsStored(caller)
	}
	if info.IsResourceRequest {
		view.Type, err = h.opts.Fleet.Registered(info)
	}
	return view, err
}

// elsewhere serves what is about no member's object.
func (h *Handler) elsewhere(w http.ResponseWriter, req *http.Request, r *route.Request) {
	switch {
	case h.opts.Hub != nil:
		h.opts.Hub.ServeHTTP(w, req)
	case !r.Info.IsResourceRequest, discovery.IsOwnGroup(r.Info.APIGroup): // as its discovery says, it only reads those
		h.opts.Fleet.ServeHTTP(w, req)
	default:
		inner := req.WithContext(req.Context())
		inner.URL, inner.RequestURI = r.Inner, r.Inner.RequestURI()
		h.opts.Own.ServeHTTP(w, inner)
	}
}

// wildcard lists all clusters live, and passes a request about one object on to its cluster.
func (h *Handler) wildcard(w http.ResponseWriter, req *http.Request, r *route.Request) error {
	view := fleet.Plain{Ambiguous: func(clusters []string) error {
		return apierrors.NewConflict(resourceOf(r.Info), r.Info.Name, errors.New("conflict resource, exist in more than one cluster: "+strings.Join(clusters, ",")))
	}}
	switch {
	case !r.Info.IsResourceRequest:
		h.elsewhere(w, req, r)
		return nil
	case r.Info.Verb == "list":
		return h.opts.Fleet.ServePlain(w, req, view)
	case len(r.Info.Parts) < 2 && r.Info.Name == "" || isCollectionWrite(r.Info):
		return apierrors.NewMethodNotSupported(resourceOf(r.Info), r.Info.Verb)
	}
	m, err := h.opts.Fleet.Locate(w, req, view)
	if err != nil {
		return err
	}
	toCluster := *r
	toCluster.Kind, toCluster.Cluster = route.Cluster, m.Name()
	h.opts.Cluster.ServeHTTP(w, req.WithContext(route.With(req.Context(), &toCluster)))
	return nil
}

// search answers with a list of all cached copies, also for a named object.
func (h *Handler) search(w http.ResponseWriter, req *http.Request, r *route.Request) error {
	switch {
	case req.Method != http.MethodGet:
		return apierrors.NewMethodNotSupported(schema.GroupResource{Group: searchv1alpha1.GroupName, Resource: "search"}, req.Method)
	case !r.Info.IsResourceRequest || r.Info.Subresource != "":
		return apierrors.NewBadRequest("search/cache takes the path of a type or of an object, such as api/v1/pods")
	}
	view, err := h.registered(req, r.Info)
	if err != nil {
		return err
	}
	view.ReadOnly = true
	return h.opts.Fleet.ServeCopies(w, req, view)
}

// writeSearchError sends a Status that also has the one field of Karmada's errors on this route.
func writeSearchError(w http.ResponseWriter, err error) {
	status := route.Status(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(struct {
		metav1.Status
		Error string `json:"error"`
	}{status, status.Message}) // fails only if the client has gone
}

func isCollectionWrite(info *request.RequestInfo) bool {
	return info.Verb == "deletecollection" || info.Verb == "create" && info.Subresource == ""
}

func resourceOf(info *request.RequestInfo) schema.GroupResource {
	return schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
}
