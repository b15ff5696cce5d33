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
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	genericfilters "k8s.io/apiserver/pkg/server/filters"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

// Authorized puts handler behind the authorization of the gateway's own API. It is for requests
// that have passed the lean chain and whose URL is the inner one. c must be complete.
func Authorized(handler http.Handler, c *genericserver.Config) http.Handler {
	handler = filters.WithAuthorization(handler, c.Authorization.Authorizer, c.Serializer)
	handler = filters.WithWarningRecorder(handler)
	handler = filters.WithCacheControl(handler)
	handler = filters.WithRequestInfo(handler, c.RequestInfoResolver)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// The library's patch handler needs an audit context, which the lean chain makes only when it audits.
		handler.ServeHTTP(w, req.WithContext(audit.WithAuditContext(req.Context())))
	})
}

// Restricted returns the route of a service that is guarded like a path of the gateway's own API.
// The caller needs the right to the path and the verb, and the library's limits on the time and the
// number of requests apply. c must be complete.
func Restricted(path string, handler http.Handler, c *genericserver.Config) route.Route {
	handler = Authorized(handler, c)
	handler = genericfilters.WithMaxInFlightLimit(handler, c.MaxRequestsInFlight, c.MaxMutatingRequestsInFlight, c.LongRunningFunc)
	handler = genericfilters.WithTimeoutForNonLongRunningRequests(handler, c.LongRunningFunc)
	// It gets no audit backend, since the lean chain already records a request that it refuses.
	handler = filters.WithRequestDeadline(handler, nil, nil, c.LongRunningFunc, c.Serializer, c.RequestTimeout)
	service := route.Service(path, handler)
	service.AllowAnonymous, service.ConstrainedImpersonation, service.Unmetered = true, true, true
	return service
}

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
