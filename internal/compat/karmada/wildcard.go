package karmada

import (
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/view"
)

// wildcard lists all clusters live, and passes a request about one object on to its cluster.
func (h *Handler) wildcard(w http.ResponseWriter, req *http.Request, r *route.Request) error {
	info := r.Info
	switch {
	case !info.IsResourceRequest:
		return h.delegate(w, req, r)
	case info.Verb != "list" && info.Name == "", isCollectionWrite(info):
		return apierrors.NewMethodNotSupported(resourceOf(info), info.Verb)
	}
	call, err := h.API.Resolve(w, req, callerOf(req), view.Scope{Source: view.Live, Naming: object.Unchanged, Writable: true}, "")
	if err != nil {
		return err
	}
	if info.Verb == "list" {
		return call.Serve()
	}
	toCluster := *r
	toCluster.Cluster, err = locate(req, r, call, func(clusters []string) error {
		return apierrors.NewConflict(resourceOf(info), info.Name, errors.New("conflict resource, exist in more than one cluster: "+strings.Join(clusters, ",")))
	})
	if err != nil {
		return err
	}
	h.Cluster.ServeHTTP(w, req.WithContext(route.With(req.Context(), &toCluster)))
	return nil
}
