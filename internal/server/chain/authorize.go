package chain

import (
	"net/http"

	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/filters"
	genericserver "k8s.io/apiserver/pkg/server"
	genericfilters "k8s.io/apiserver/pkg/server/filters"

	"github.com/fleetgate/fleetgate/internal/route"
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
