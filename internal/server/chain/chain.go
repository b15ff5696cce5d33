// Package chain holds the filters that a request passes before its handler.
//
// Requests for the gateway's own API take the API server library's chain. Requests for a
// cluster or the fleet take a lean one: no goroutine per request, no in-flight slots that
// one hung member could fill, and a ResponseWriter that http.ResponseController can unwrap.
package chain

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	genericfilters "k8s.io/apiserver/pkg/server/filters"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/route"
)

// Options holds the handlers and limits of a chain. All fields but Hub, Budget, Recognize and Audited are required.
type Options struct {
	// Own serves route.Own behind filters of its own.
	Own http.Handler
	// Cluster and Fleet get authenticated requests, and authorize them themselves.
	Cluster, Fleet http.Handler
	// BCS serves the routes of BCS.
	BCS BCS
	// Karmada serves the other kinds of route.
	Karmada http.Handler
	// Hub says who may use a cluster or another system's route. Nil lets every authenticated caller pass.
	Hub authorizer.UnconditionalAuthorizer
	// Budget gives an account to each request that is not merely passed on. Nil sets no bound.
	Budget *budget.Budget
	// Recognize is a filter that runs once the caller is final, after impersonation.
	Recognize func(http.Handler) http.Handler
	// Audited returns a request as the audit log and its policy see it, and the cluster that its path names.
	Audited func(*route.Request) (info *request.RequestInfo, cluster string)
	// Observe is told of each finished request for a cluster or the fleet.
	Observe func(r *route.Request, code int, elapsed time.Duration)
	// MaxSelectorBytes and MaxSelectorTerms limit the selectors of /only, taken together.
	MaxSelectorBytes, MaxSelectorTerms int
}

// BCS is a handler whose requests name their cluster in a header.
type BCS interface {
	http.Handler
	ClusterOf(*http.Request) (string, error)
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
	audited := c.AuditBackend != nil && c.AuditPolicyRuleEvaluator != nil

	var handler http.Handler = http.HandlerFunc(ch.admit)
	if o.Recognize != nil {
		handler = o.Recognize(handler)
	}
	handler = withImpersonation(handler, c)
	handler = filters.WithAudit(handler, c.AuditBackend, c.AuditPolicyRuleEvaluator, func(req *http.Request, _ *request.RequestInfo) bool {
		return route.From(req.Context()).Stream()
	})
	refuse := filters.WithFailedAuthenticationAudit(filters.Unauthorized(c.Serializer), c.AuditBackend, c.AuditPolicyRuleEvaluator)
	handler = filters.WithAuthentication(handler, c.Authentication.Authenticator, refuse, c.Authentication.APIAudiences, c.Authentication.RequestHeaderConfig)
	if audited {
		handler = filters.WithAuditInit(ch.withAuditTrail(handler))
	}
	handler = genericfilters.WithCORS(handler, c.CorsAllowedOriginList, nil, nil, nil, "true")
	if c.GoawayChance > 0 {
		handler = genericfilters.WithProbabilisticGoaway(handler, c.GoawayChance)
	}
	ch.filtered = genericfilters.WithHSTS(handler, c.HSTSDirectives)
	return ch
}

func (ch *chain) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r, err := route.Parse(req)
	if err == nil && r.Stream() {
		var release func()
		req, release = untilExpiry(req)
		defer release()
	}
	switch {
	case err != nil:
		route.WriteError(w, err)
	case r.Kind == route.Own:
		ch.Own.ServeHTTP(w, req.WithContext(route.With(req.Context(), r)))
	default:
		ch.serveLean(&recorder{ResponseWriter: w}, req, r)
	}
}

func (ch *chain) serveLean(w *recorder, req *http.Request, r *route.Request) {
	start := time.Now()
	defer func() {
		abort := false
		if cause := recover(); cause != nil {
			abort = answerPanic(w, req, cause)
		}
		ch.Observe(r, w.status(), time.Since(start))
		if abort {
			panic(http.ErrAbortHandler)
		}
	}()

	// The library closes the audit log only after this group has drained.
	if err := ch.config.NonLongRunningRequestWaitGroup.Add(1); err != nil {
		closing := apierrors.NewServiceUnavailable("the gateway is shutting down; try again")
		w.Header().Set("Retry-After", "1")
		route.WriteError(w, closing)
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
	ch.filtered.ServeHTTP(w, req.WithContext(ctx))
}

func (ch *chain) dispatch(w http.ResponseWriter, req *http.Request) {
	r := route.From(req.Context())
	if r.Kind == route.Cluster {
		ch.Cluster.ServeHTTP(w, req)
		return
	}
	if caller, ok := request.UserFrom(req.Context()); ok {
		account := ch.Budget.Open(caller.GetName())
		defer account.Close()
		w, req = Charged(w, req, account)
	}
	if r.Kind.IsBCS() {
		ch.BCS.ServeHTTP(w, req)
		return
	}
	if r.Kind != route.Fleet {
		ch.Karmada.ServeHTTP(w, req)
		return
	}
	if r.View.Only != nil {
		if terms, _ := r.View.Only.Requirements(); len(terms) > ch.MaxSelectorTerms || len(r.Prefix) > ch.MaxSelectorBytes {
			route.WriteError(w, apierrors.NewBadRequest(fmt.Sprintf(
				"the /only selector has %d terms in %d bytes; the limits are %d (--max-selector-terms) and %d (--max-selector-bytes)",
				len(terms), len(r.Prefix), ch.MaxSelectorTerms, ch.MaxSelectorBytes)))
			return
		}
	}
	ch.Fleet.ServeHTTP(w, req)
}

// withImpersonation spares the requests that ask for no other identity the library's filter.
func withImpersonation(next http.Handler, c *genericserver.Config) http.Handler {
	judge := impersonation.WithImpersonation(next, c.Authorization.Authorizer, c.Serializer)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		for name := range req.Header {
			if strings.HasPrefix(name, "Impersonate-") {
				judge.ServeHTTP(w, req)
				return
			}
		}
		next.ServeHTTP(w, req)
	})
}

// answerPanic reports whether the reply must be broken off, so that the client does not
// take the part already sent for the whole.
func answerPanic(w *recorder, req *http.Request, cause any) (abort bool) {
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

// withAuditTrail names the cluster in the audit event, and hands the event's ID on so that
// the member's audit log shows the same one.
func (ch *chain) withAuditTrail(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		r := route.From(ctx)
		info, cluster := r.Info, r.Cluster
		if ch.Audited != nil {
			info, cluster = ch.Audited(r)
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

// Authorized puts the gateway's own API behind its authorization, for requests that have
// passed the lean chain and whose URL is the inner one.
func Authorized(api http.Handler, c *genericserver.Config) http.Handler {
	handler := filters.WithAuthorization(api, c.Authorization.Authorizer, c.Serializer)
	handler = filters.WithWarningRecorder(handler)
	handler = filters.WithCacheControl(handler)
	handler = filters.WithRequestInfo(handler, c.RequestInfoResolver)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// The library's patch handler needs an audit context, which the lean chain makes only when it audits.
		handler.ServeHTTP(w, req.WithContext(audit.WithAuditContext(req.Context())))
	})
}
