// Package bcs serves the custom-resource API of BCS, "v4", on clusters that have only
// apiextensions.k8s.io/v1. It stores nothing. A server calls New, and adds Handler.Routes to its table.
package bcs

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/install"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/proxy"
	"github.com/fleetgate/fleetgate/internal/route"
)

// Options configure a Handler.
type Options struct {
	Proxy proxy.Options
	// MaxBodyBytes bounds a request's body.
	MaxBodyBytes int64
	// SharedIdentity makes every caller act as the cluster's stored credential.
	SharedIdentity bool
}

// Handler serves the routes of BCS.
type Handler struct {
	Options
	members *member.Set
	// aliases is rebuilt after the members have changed.
	aliases atomic.Pointer[aliasIndex]
	convert converter
	// defined remembers the types that were found to have a CustomResourceDefinition.
	defined *cache.LRUExpireCache
}

// New returns a Handler for the given members.
func New(members *member.Set, o Options) *Handler {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	return &Handler{Options: o, members: members, convert: converter{scheme}, defined: cache.NewLRUExpireCache(maxDefined)}
}

// call is one request, with its cluster and caller known.
type call struct {
	*Handler
	w      http.ResponseWriter
	req    *http.Request
	info   *request.RequestInfo
	inner  *url.URL
	member *member.Member
	state  *member.State
	caller user.Info
}

// handle returns a handler that finds the member of an admitted request and calls serve.
func (h *Handler) handle(serve func(*call) error) http.Handler {
	return route.HandlerFunc(func(w http.ResponseWriter, req *http.Request) error {
		r := route.From(req.Context())
		c := &call{Handler: h, w: w, req: req, info: r.Info, inner: r.Inner}
		c.caller, _ = request.UserFrom(req.Context())
		if h.SharedIdentity {
			c.caller = member.AsStored(c.caller)
		}
		if err := c.connect(r.Cluster); err != nil {
			return err
		}
		if r.Info.Verb == "watch" {
			return apistatus.NotFound("this API has no watches; use /clusters/%s%s", r.Cluster, r.Inner.Path)
		}
		return serve(c)
	})
}

func (c *call) connect(cluster string) error {
	synced := c.members.Synced()
	m, found := c.members.Get(cluster)
	if !found {
		if !synced {
			return apistatus.Unavailable("the gateway is still reading its list of clusters; try again")
		}
		return apistatus.BadRequest("%s is %.200q, which is no cluster's name or alias; see \"fleetgate cluster list\"", ClusterHeader, cluster)
	}
	c.member, c.state = m, m.State()
	if c.state.Conn == nil {
		return apistatus.Unavailable("cluster %q cannot be used: %s", cluster, c.state.Health.Message)
	}
	return nil
}

func (c *call) methodNotAllowed() error {
	return apistatus.NotAllowed("this API has no %s on this path; use /clusters/%s%s", c.req.Method, c.member.Name(), c.inner.Path)
}

// explained puts what was being done before the message of a member's refusal.
func explained(doing string, err error) error {
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		refusal.ErrStatus.Message = doing + ": " + refusal.ErrStatus.Message
	}
	return err
}

// definitionsPath is where a cluster serves its CustomResourceDefinitions.
const definitionsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

// Routes returns the routes of BCS, under both of its prefixes.
func (h *Handler) Routes() (routes route.Table) {
	for _, prefix := range []string{"/mesosdriver/v4", "/bcsapi/v4/scheduler/mesos"} {
		routes = append(routes,
			route.Route{
				Name: "bcs", Path: prefix + "/customresources/...", Base: "/apis",
				ClusterOf: h.clusterOf, Handler: h.handle((*call).serveResources),
			},
			route.Route{
				Name: "bcs", Path: prefix + "/customresourcedefinitions/...", Base: definitionsPath, Resolve: refuseSubresource,
				ClusterOf: h.clusterOf, Handler: h.handle((*call).serveDefinitions),
			},
			route.Route{Name: "bcs", Path: prefix + "/...", Resolve: refusePath, Handler: http.NotFoundHandler()})
	}
	return routes
}

// refuseSubresource accepts at most a name after the collection.
func refuseSubresource(r *route.Request, rest string) (string, error) {
	if name := strings.TrimPrefix(rest, "/"); strings.Contains(name, "/") || strings.Contains(strings.ToUpper(name), "%2F") {
		return refusePath(r, rest)
	}
	return rest, nil
}

func refusePath(r *route.Request, rest string) (string, error) {
	return "", apistatus.NotFound("the path %.200q was not found; of BCS's API, only customresourcedefinitions[/NAME] and customresources/... are served", r.Prefix+rest)
}
