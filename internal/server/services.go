package server

import (
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
)

// serveCheck serves fleet.CheckPath.
func serveCheck(members *member.Set) route.HandlerFunc {
	return serveGet(func(req *http.Request) (any, error) {
		name := req.URL.Query().Get("cluster")
		m, known := members.Get(name)
		if !known {
			return nil, apistatus.BadRequest(
				"the parameter cluster is %q, which this gateway does not know; if the Cluster is new, try again", name)
		}
		return m.Check(req.Context()), nil
	})
}

// mayGet returns a function that refuses the callers who may not get a path of the gateway's.
func mayGet(rights authorizer.UnconditionalAuthorizer, path string) func(context.Context, user.Info) error {
	return may(rights, authorizer.AttributesRecord{Verb: "get", Path: path})
}

// mayListClusters is mayGet for the gateway's own Clusters.
func mayListClusters(rights authorizer.UnconditionalAuthorizer) func(context.Context, user.Info) error {
	gvr := history.Clusters().GVR
	return may(rights, authorizer.AttributesRecord{Verb: "list", ResourceRequest: true, APIGroup: gvr.Group, APIVersion: gvr.Version, Resource: gvr.Resource})
}

func may(rights authorizer.UnconditionalAuthorizer, request authorizer.AttributesRecord) func(context.Context, user.Info) error {
	return func(ctx context.Context, caller user.Info) error {
		attributes := request
		attributes.User = caller
		switch decision, reason, err := rights.Authorize(ctx, attributes); {
		case decision == authorizer.DecisionAllow:
			return nil
		case err != nil:
			return apistatus.Unavailable("the hub has not said whether you may do this; try again: %v", err)
		default:
			return responsewriters.ForbiddenStatusError(attributes, reason)
		}
	}
}

// serveGet answers a GET with the result of get as JSON, and refuses other methods.
func serveGet(get func(*http.Request) (any, error)) route.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) error {
		if req.Method != http.MethodGet {
			return apierrors.NewMethodNotSupported(schema.GroupResource{Resource: req.URL.Path}, req.Method)
		}
		result, err := get(req)
		if err == nil {
			route.WriteJSON(w, http.StatusOK, result)
		}
		return err
	}
}
