package karmada

import (
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/view"
)

// search answers with one JSON list of all cached copies, also for a named object. They show the members' own versions.
func (h *Handler) search(w http.ResponseWriter, req *http.Request, r *route.Request) error {
	switch {
	case req.Method != http.MethodGet:
		return apierrors.NewMethodNotSupported(schema.GroupResource{Group: searchv1alpha1.GroupName, Resource: "search"}, req.Method)
	case !r.Info.IsResourceRequest || r.Info.Subresource != "":
		return apistatus.BadRequest("search/cache takes the path of a type or of an object, such as api/v1/pods")
	}
	registered, err := h.isRegistered(r.Info)
	if err != nil {
		return err
	}
	scope := view.Scope{Naming: object.Annotated}
	if registered {
		scope.Source = view.Registered
	}
	call, err := h.API.Resolve(w, req, h.reader(callerOf(req)), scope, "")
	if err != nil {
		return err
	}
	var items []view.Item
	if registered {
		items, err = copiesOf(req.Context(), call.Request, r.Info.Verb)
		call.Announce()
	} else if err = call.Request.Clusters().Check(req.Context()); err == nil {
		call.Warn("no ResourceRegistry names " + call.Request.Resource().String() + ", so the answer is empty")
	}
	if err != nil {
		return err
	}
	format, _ := reply.Negotiate(http.Header{"Accept-Encoding": req.Header["Accept-Encoding"]}, nil, reply.List, false)
	return call.WritePage(format, &view.Page{Items: func(yield func(view.Item, error) bool) {
		for _, item := range items {
			item.Style.Version = 0
			if !yield(item, nil) {
				return
			}
		}
	}})
}

func copiesOf(ctx context.Context, r *view.Request, verb string) (items []view.Item, _ error) {
	if verb == "get" {
		copies, err := r.Find(ctx, view.GetOptions{})
		return copies.Items, err
	}
	if r.Query().Counts() {
		return nil, apistatus.BadRequest("search/cache answers with objects only; count them through /fleet")
	}
	page, err := r.List(ctx, view.ListOptions{})
	if err != nil {
		return nil, err
	}
	for item, err := range page.Items {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// writeSearchError sends a Status that also has the one field of Karmada's errors on this route.
func writeSearchError(w http.ResponseWriter, err error) {
	status := route.Status(err)
	route.WriteJSON(w, int(status.Code), struct {
		metav1.Status
		Error string `json:"error"`
	}{status, status.Message})
}
