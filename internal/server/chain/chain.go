// Package chain holds the filters that a request passes before its handler.
//
// New returns the lean chain, which finds a request's route and applies what that asks for. Unlike
// the API server library's chain, it starts no goroutine for a request, has no in-flight slots that
// one hung member could fill, and keeps a ResponseWriter that http.ResponseController can unwrap.
// Authorized and Restricted add the library's authorization behind it, and Library is for the gateway's own API.
package chain

import (
	"context"
	"errors"
	"net/http"
	"runtime/debug"
	"strings"
	"time"

	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/features"
	genericserver "k8s.io/apiserver/pkg/server"
	genericfilters "k8s.io/apiserver/pkg/server/filters"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/restriction"
	"github.com/fleetgate/fleetgate/internal/route"
)

// Options configure a chain. Only Hub may be nil.
type Options struct {
	Routes route.Table
	// Credentials refuses those that are revoked or have expired.
	Credentials Credentials
	// Hub answers the question of each route.Admission. Nil lets every authenticated caller pass.
	Hub authorizer.UnconditionalAuthorizer
	// Budget gives an account to each request of a metered route.
	Budget *budget.Budget
	// Recognize is a filter that runs once the caller is final, after impersonation.
	Recognize func(http.Handler) http.Handler
	// Observe is told of each finished request that was filtered.
	Observe func(r *route.Request, code int, elapsed time.Duration)
	// Selectors limit the selectors of /only, taken together.
	Selectors query.Limits
}

type chain struct {
	Options
	config   *genericserver.Config
	streams  context.Context
	filtered http.Handler
}

// New returns the server's outermost handler. It takes authentication, the right to
// impersonate, audit and the request timeout from c. Open streams end with streams.
func New(streams context.Context, c *genericserver.Config, o Options) http.Handler {
	ch := &chain{Options: o, config: c, streams: streams}

	handler := withImpersonation(o.Recognize(route.HandlerFunc(ch.admit)), c)
	handler = whileAdmitted(handler, o.Credentials)
	handler = filters.WithAudit(handler, c.AuditBackend, c.AuditPolicyRuleEvaluator, func(req *http.Request, _ *request.RequestInfo) bool {
		return route.From(req.Context()).Stream()
	})
	refuse := filters.WithFailedAuthenticationAudit(filters.Unauthorized(c.Serializer), c.AuditBackend, c.AuditPolicyRuleEvaluator)
	handler = filters.WithAuthentication(handler, c.Authentication.Authenticator, refuse, c.Authentication.APIAudiences, c.Authentication.RequestHeaderConfig)
	if c.AuditBackend != nil && c.AuditPolicyRuleEvaluator != nil {
		handler = filters.WithAuditInit(withAuditDetails(handler))
	}
	handler = genericfilters.WithCORS(handler, c.CorsAllowedOriginList, nil, nil, nil, "true")
	if c.GoawayChance > 0 {
		handler = genericfilters.WithProbabilisticGoaway(handler, c.GoawayChance)
	}
	ch.filtered = genericfilters.WithHSTS(handler, c.HSTSDirectives)
	return ch
}

func (ch *chain) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	growStack(false)
	r, err := ch.Routes.Parse(req)
	switch {
	case err != nil:
		route.WriteError(w, err)
	case r.Route.Unfiltered:
		r.Route.Handler.ServeHTTP(w, req.WithContext(route.With(req.Context(), r)))
	default:
		ch.serveLean(&recorder{ResponseWriter: w}, req, r)
	}
}

// serveLean bounds a request's life, passes it through the filters, and records its outcome.
func (ch *chain) serveLean(w *recorder, req *http.Request, r *route.Request) {
	start := time.Now()
	defer func() {
		abort := false
		if cause := recover(); cause != nil {
			abort = handlePanic(w, req, cause)
		}
		ch.Observe(r, w.status(), time.Since(start))
		if abort {
			panic(http.ErrAbortHandler)
		}
	}()

	// The library closes the audit log only after this group has drained.
	if err := ch.config.NonLongRunningRequestWaitGroup.Add(1); err != nil {
		w.Header().Set("Retry-After", "1")
		route.WriteError(w, apistatus.Unavailable("the gateway is shutting down; try again"))
		return
	}
	defer ch.config.NonLongRunningRequestWaitGroup.Done()

	ctx := request.WithRequestInfo(route.With(req.Context(), r), r.Info)
	var cancel context.CancelFunc
	switch {
	case r.Stream():
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(ch.streams, cancel)()
	case !r.LongRunning():
		deadline := start.Add(ch.config.RequestTimeout)
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
		if req.ContentLength != 0 {
			// A context does not interrupt the read of a body that never comes.
			_ = http.NewResponseController(w).SetReadDeadline(deadline)
		}
	}
	if req = req.WithContext(ctx); r.Route.ReadsAsCaller {
		r.AsCaller = newCallerTransport(ch, req)
	}
	ch.filtered.ServeHTTP(w, req)
}

// dispatch calls the handler of an admitted request, within the limits that its route needs.
func (ch *chain) dispatch(w http.ResponseWriter, req *http.Request) error {
	r := route.From(req.Context())
	if r.View.Only != nil {
		if terms, _ := r.View.Only.Requirements(); len(terms) > ch.Selectors.Terms || len(r.Prefix) > ch.Selectors.Bytes {
			return apistatus.BadRequest(
				"the /only selector has %d terms in %d bytes; the limits are %d (--max-selector-terms) and %d (--max-selector-bytes)",
				len(terms), len(r.Prefix), ch.Selectors.Terms, ch.Selectors.Bytes)
		}
	}
	if caller, ok := request.UserFrom(req.Context()); ok && !r.Route.Unmetered {
		account := ch.Budget.Open(caller.GetName())
		defer account.Close()
		w, req = WithAccount(w, req, account)
	}
	r.Route.Handler.ServeHTTP(w, req)
	return nil
}

type restrictionKey struct{}

// withImpersonation spares the requests that ask for no other identity the library's filter. Whoever is
// impersonated gets the restriction of the credential.
func withImpersonation(next http.Handler, c *genericserver.Config) http.Handler {
	restricted := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if r, ok := req.Context().Value(restrictionKey{}).(restriction.Restriction); ok {
			caller, _ := request.UserFrom(req.Context())
			req = req.WithContext(request.WithUser(req.Context(), r.Apply(caller)))
		}
		next.ServeHTTP(w, req)
	})
	unconstrained := impersonation.WithImpersonation(restricted, c.Authorization.Authorizer, c.Serializer)
	constrained := unconstrained
	if c.FeatureGate != nil && c.FeatureGate.Enabled(features.ConstrainedImpersonation) {
		constrained = impersonation.WithConstrainedImpersonation(restricted, c.Authorization.Authorizer, c.Serializer)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !impersonates(req.Header) {
			next.ServeHTTP(w, req)
			return
		}
		caller, _ := request.UserFrom(req.Context())
		req = req.WithContext(member.WithImpersonator(req.Context(), caller.GetName()))
		if r := restriction.Of(caller); r.Any() {
			req = req.WithContext(context.WithValue(req.Context(), restrictionKey{}, r))
		}
		if route.From(req.Context()).Route.ConstrainedImpersonation {
			constrained.ServeHTTP(w, req)
		} else {
			unconstrained.ServeHTTP(w, req)
		}
	})
}

func impersonates(header http.Header) bool {
	for name := range header {
		if strings.HasPrefix(name, "Impersonate-") {
			return true
		}
	}
	return false
}

// handlePanic logs a panic and answers with a 500. If the reply has begun, it reports that it must be
// broken off instead, so that the client does not take a part for the whole.
func handlePanic(w *recorder, req *http.Request, cause any) (abort bool) {
	if err, ok := cause.(error); ok && errors.Is(err, http.ErrAbortHandler) {
		return true
	}
	klog.FromContext(req.Context()).Error(nil, "Handler panicked",
		"method", req.Method, "path", req.URL.Path, "panic", cause, "stack", string(debug.Stack()))
	if w.code != 0 {
		return true
	}
	route.WriteError(w, errors.New("the request's handler failed; see the gateway's log"))
	return false
}

// withAuditDetails names the cluster in the audit event, and hands the event's ID on so that
// the member's audit log shows the same one.
func withAuditDetails(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		r := route.From(ctx)
		info, cluster := r.Info, r.Cluster
		if r.Route.Audited != nil {
			info, cluster = r.Route.Audited(r)
		}
		if cluster != "" {
			audit.AddAuditAnnotation(ctx, fleet.ClusterLabel, cluster)
		}
		// Only the library's filters read this one. The handlers go by the route's.
		req = req.WithContext(request.WithRequestInfo(ctx, info))
		req.Header.Set(auditinternal.HeaderAuditID, audit.GetAuditIDTruncated(ctx))
		next.ServeHTTP(w, req)
	})
}
