package karmada

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/kubeapi"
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

// conflictFunc returns the error for a name that several clusters hold, as Karmada does on that route.
type conflictFunc func(clusters []string) error

func soleCopy(copies view.Copies, conflict conflictFunc) (view.Item, error) {
	switch len(copies.Items) {
	case 0:
		return view.Item{}, copies.NotFound
	case 1:
		return copies.Items[0], nil
	}
	var clusters []string
	for _, item := range copies.Items {
		clusters = append(clusters, item.Cluster())
	}
	return view.Item{}, conflict(clusters)
}

// locate returns the one cluster that holds the object of a call. It changes nothing.
func locate(req *http.Request, r *route.Request, call *kubeapi.Call, conflict conflictFunc) (string, error) {
	copies, err := call.Request.Find(req.Context(), view.GetOptions{})
	call.Announce()
	if err != nil {
		return "", err
	}
	// The cluster that was meant may be one that did not answer, so only a read proceeds despite a gap.
	acts := req.Method != http.MethodGet || r.Stream() && r.Info.Subresource != "log"
	if acts && len(copies.Items) < 2 && !copies.Gaps.Empty() {
		if copies.Gaps.Unnamed {
			return "", apistatus.Retry("%s", copies.Gaps)
		}
		return "", apistatus.Unavailable("cannot tell which cluster holds the object: %s did not answer; name the cluster", copies.Gaps.Describe())
	}
	item, err := soleCopy(copies, conflict)
	if err != nil {
		return "", err
	}
	return item.Cluster(), nil
}
