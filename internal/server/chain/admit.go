package chain

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

// A watch is judged again after each period. With answers cached for 5 s, a revoked right ends it within 10.
const rejudgePeriod, rejudgeTimeout = time.Second, 3 * time.Second

// admit lets through what the hub allows of a route as a whole. The fleet view asks about each cluster itself.
func (ch *chain) admit(w http.ResponseWriter, req *http.Request) {
	ctx := req.Context()
	r := route.From(ctx)
	caller, _ := request.UserFrom(ctx)
	if (r.Outer != nil || r.Kind.IsBCS()) && auth.IsAnonymous(caller) {
		route.WriteError(w, apierrors.NewUnauthorized("this route is open to authenticated callers only"))
		return
	}
	if r.Kind.IsBCS() {
		named := *r
		var err error
		if named.Cluster, err = ch.BCS.ClusterOf(req); err != nil {
			route.WriteError(w, err)
			return
		}
		audit.AddAuditAnnotation(ctx, fleet.ClusterLabel, named.Cluster)
		r, ctx = &named, route.With(ctx, &named)
		req = req.WithContext(ctx)
	}
	if ch.Hub == nil || r.Outer == nil && r.Kind == route.Fleet || member.IsAdministrator(caller) {
		ch.dispatch(w, req)
		return
	}
	asked := outerAttributes(caller, req.Method, r)
	if err := ch.judge(ctx, asked); err != nil {
		route.WriteError(w, err)
		return
	}
	if r.Kind != route.Fleet {
		ctx = access.Admitted(ctx)
	}
	if r.Info.Verb == "watch" {
		var judging sync.WaitGroup
		defer judging.Wait()
		watch, end := context.WithCancel(ctx)
		defer end()
		judging.Go(func() {
			ch.awaitRefusal(watch, asked)
			end()
		})
		ctx = watch
	}
	ch.dispatch(w, req.WithContext(ctx))
}

func outerAttributes(caller user.Info, method string, r *route.Request) authorizer.Attributes {
	o := r.Outer
	if o == nil {
		return access.UseOfCluster(caller, access.OuterVerb(method), r.Cluster)
	}
	return authorizer.AttributesRecord{
		User: caller, ResourceRequest: true, Verb: o.Verb, APIGroup: o.APIGroup, APIVersion: o.APIVersion,
		Resource: o.Resource, Subresource: o.Subresource, Name: o.Name,
	}
}

func (ch *chain) judge(ctx context.Context, asked authorizer.Attributes) error {
	decision, reason, err := ch.Hub.Authorize(ctx, asked)
	switch {
	case decision == authorizer.DecisionAllow:
		return nil
	case err != nil:
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the hub has not said whether you may do this; try again: %v", err))
	}
	return responsewriters.ForbiddenStatusError(asked, reason)
}

// awaitRefusal returns when ctx ends, or the hub no longer says yes.
func (ch *chain) awaitRefusal(ctx context.Context, asked authorizer.Attributes) {
	tick := time.NewTicker(rejudgePeriod)
	defer tick.Stop()
	for err := error(nil); err == nil; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		attempt, cancel := context.WithTimeout(ctx, rejudgeTimeout)
		err = ch.judge(attempt, asked)
		cancel()
	}
}
