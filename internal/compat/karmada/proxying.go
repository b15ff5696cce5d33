package karmada

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/view"
)

// proxying reads registered types from the cache, sends their writes and subresources to the
// cluster that holds the object, and leaves all else to the hub.
func (h *Handler) proxying(w http.ResponseWriter, req *http.Request, r *route.Request) error {
	info, caller := r.Info, callerOf(req)
	switch registered, err := h.isRegistered(info); {
	case err != nil:
		return err
	case !registered:
		return h.delegate(w, req, r)
	case isCollectionWrite(info):
		return apierrors.NewMethodNotSupported(resourceOf(info), info.Verb)
	}
	scope := view.Scope{Source: view.Registered, Naming: object.Annotated, Writable: true}
	call, err := h.API.Resolve(w, req, h.reader(caller), scope, "")
	if err != nil {
		return err
	}
	conflict := func(clusters []string) error {
		return apierrors.NewConflict(resourceOf(info), info.Name, fmt.Errorf("ambiguous objects in clusters [%s]", strings.Join(clusters, ", ")))
	}
	if info.Subresource == "" && (info.Verb == "get" || info.Verb == "list" || info.Verb == "watch") {
		if err := checkVersion(r.Inner.Query().Get("resourceVersion")); err != nil {
			return call.Refuse(err)
		}
		if info.Verb != "get" {
			return call.Serve()
		}
		return call.ServeObject(func(opts view.GetOptions) (view.Item, error) {
			copies, err := call.Request.Find(req.Context(), opts)
			if err != nil {
				return view.Item{}, err
			}
			return soleCopy(copies, conflict)
		})
	}
	// The reader only finds the cluster. The request itself goes there as the caller.
	var cluster string
	if info.Name != "" {
		if cluster, err = locate(req, r, call, conflict); err != nil {
			return err
		}
	}
	scope.Naming = object.Unchanged
	if call, err = h.API.Resolve(w, req, caller, scope, cluster); err != nil {
		return err
	}
	return call.Serve()
}

// checkVersion expires a version that is no number. It may be one of Karmada's, which a client holds
// from before a migration and must give up.
func checkVersion(version string) error {
	if _, err := strconv.ParseUint(version, 10, 64); err != nil && version != "" {
		return apistatus.Expired("resource version %.60q is not one of this server's; list again", version)
	}
	return nil
}
