package chain

import (
	"context"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

// A watch is authorized again after each period. The hub's answers are cached for 5 s, so a
// revoked right ends the watch within 10 s.
const reauthorizePeriod, reauthorizeTimeout = time.Second, 3 * time.Second

// admit passes a request on if the hub allows what its route.Admission asks.
func (ch *chain) admit(w http.ResponseWriter, req *http.Request) error {
	ctx := req.Context()
	r := route.From(ctx)
	caller, _ := request.UserFrom(ctx)
	if !r.Route.AllowAnonymous && auth.IsAnonymous(caller) {
		return apierrors.NewUnauthorized("this route is open to authenticated callers only")
	}
	if r.Route.ClusterOf != nil {
		named := *r
		var err error
		if named.Cluster, err = r.Route.ClusterOf(req); err != nil {
			return err
		}
		audit.AddAuditAnnotation(ctx, fleet.ClusterLabel, named.Cluster)
		r, ctx = &named, route.With(ctx, &named)
		req = req.WithContext(ctx)
	}
	if ch.Hub == nil || r.Route.Admission == route.AdmitByHandler || member.IsAdministrator(caller) {
		return ch.dispatch(w, req)
	}
	attributes := hubAttributes(caller, req, r)
	if err := ch.askHub(ctx, attributes); err != nil {
		return err
	}
	if r.Route.Admission != route.AdmitByPathAndHandler {
		ctx = access.Admitted(ctx)
	}
	if r.Info.Verb == "watch" {
		var checking sync.WaitGroup
		defer checking.Wait()
		watch, end := context.WithCancel(ctx)
		defer end()
		checking.Go(func() {
			ch.awaitRefusal(watch, attributes)
			end()
		})
		ctx = watch
	}
	return ch.dispatch(w, req.WithContext(ctx))
}

func hubAttributes(caller user.Info, req *http.Request, r *route.Request) authorizer.Attributes {
	verb := access.OuterVerb(req.Method)
	if r.Route.Admission == route.AdmitByCluster {
		return access.UseOfCluster(caller, verb, r.Cluster)
	}
	outer := route.Outer(req.URL)
	outer.User, outer.Verb = caller, verb
	return outer
}

func (ch *chain) askHub(ctx context.Context, attributes authorizer.Attributes) error {
	decision, reason, err := ch.Hub.Authorize(ctx, attributes)
	switch {
	case decision == authorizer.DecisionAllow:
		return nil
	case err != nil:
		return apistatus.Unavailable("the hub has not said whether you may do this; try again: %v", err)
	}
	return responsewriters.ForbiddenStatusError(attributes, reason)
}

// awaitRefusal returns when ctx ends, or the hub no longer allows the request.
func (ch *chain) awaitRefusal(ctx context.Context, attributes authorizer.Attributes) {
	_ = wait.PollUntilContextCancel(ctx, reauthorizePeriod, false, func(ctx context.Context) (refused bool, _ error) {
		ctx, cancel := context.WithTimeout(ctx, reauthorizeTimeout)
		defer cancel()
		return ch.askHub(ctx, attributes) != nil, nil
	})
}
