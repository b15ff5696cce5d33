package chain

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"

	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/restriction"
	"github.com/fleetgate/fleetgate/internal/route"
)

// credentialAnnotation holds, in an audit event, the ID of the caller's credential.
const credentialAnnotation = "fleetgate.dev/credential"

// Credentials say whether a credential that has been authenticated counts. A *credential.Store is one.
type Credentials interface {
	Admit(*credential.Caller) error
	WhileAdmitted(context.Context, *credential.Caller) (_ context.Context, release func())
}

// whileAdmitted refuses a credential that does not count, and ends a long request when its own no longer does. Only
// the gateway itself, the reader of the metrics and an anonymous health check are no *credential.Caller.
func whileAdmitted(next http.Handler, credentials Credentials) route.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) error {
		ctx := req.Context()
		who, _ := request.UserFrom(ctx)
		if caller, ok := who.(*credential.Caller); ok {
			audit.AddAuditAnnotation(ctx, credentialAnnotation, caller.Credential.ID)
			if err := credentials.Admit(caller); err != nil {
				return err
			}
			if route.From(ctx).LongRunning() {
				ctx, release := credentials.WhileAdmitted(ctx, caller)
				defer release()
				req = req.WithContext(ctx)
			}
		}
		next.ServeHTTP(w, req)
		return nil
	}
}

type authenticatedKey struct{}

// authenticated is the result of an authenticator.Request.
type authenticated struct {
	response *authenticator.Response
	ok       bool
	err      error
}

// Library returns the route of the gateway's own API, which passes the API server library's whole chain. That has no
// place between authentication and impersonation, so the caller is authenticated and admitted before it. c must be complete.
func Library(handler http.Handler, c *genericserver.Config, credentials Credentials) route.Route {
	replaying := *c
	replaying.Authentication.Authenticator = authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		a := req.Context().Value(authenticatedKey{}).(authenticated)
		if a.ok {
			if caller, ok := a.response.User.(*credential.Caller); ok {
				audit.AddAuditAnnotation(req.Context(), credentialAnnotation, caller.Credential.ID)
			}
		}
		return a.response, a.ok, a.err
	})
	library := genericserver.DefaultBuildHandlerChain(handler, &replaying)

	serve := func(w http.ResponseWriter, req *http.Request) {
		var a authenticated
		a.response, a.ok, a.err = c.Authentication.Authenticator.AuthenticateRequest(req)
		ctx := context.WithValue(req.Context(), authenticatedKey{}, a)
		var caller *credential.Caller
		if a.ok {
			caller, _ = a.response.User.(*credential.Caller)
		}
		if caller == nil {
			library.ServeHTTP(w, req.WithContext(ctx))
			return
		}
		err := credentials.Admit(caller)
		if r := restriction.Of(caller); err == nil && len(r.Clusters) > 0 && impersonates(req.Header) {
			err = r.Refuse("act as another user on the gateway's own API") // the library would drop the restriction
		}
		if err != nil {
			refuse(w, req, c, caller, err)
			return
		}
		if route.From(ctx).LongRunning() {
			var release func()
			ctx, release = credentials.WhileAdmitted(ctx, caller)
			defer release()
		}
		library.ServeHTTP(w, req.WithContext(ctx))
	}
	return route.Route{Name: "own", Path: "/...", Handler: http.HandlerFunc(serve), Unfiltered: true}
}

// refuse answers a request that has passed no filter with an error, and audits that.
func refuse(w http.ResponseWriter, req *http.Request, c *genericserver.Config, caller *credential.Caller, err error) {
	ctx := request.WithRequestInfo(request.WithUser(req.Context(), caller), route.From(req.Context()).Info)
	answer := route.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) error {
		audit.AddAuditAnnotation(req.Context(), credentialAnnotation, caller.Credential.ID)
		return err
	})
	filters.WithAuditInit(filters.WithAudit(answer, c.AuditBackend, c.AuditPolicyRuleEvaluator, nil)).ServeHTTP(w, req.WithContext(ctx))
}
