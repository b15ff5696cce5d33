package kubeapi

import (
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/view"
)

// A Call is one HTTP request and its reply. Its methods either answer, or return an error without
// having written a body.
type Call struct {
	// Request is what the call asks of the view.
	Request *view.Request

	handler *Handler
	w       http.ResponseWriter
	req     *http.Request
	route   *route.Request
	params  url.Values
	caller  user.Info
	scope   view.Scope
	// kubectl is empty for other clients, and where names hold no cluster.
	kubectl command
}

func (h *Handler) newCall(w http.ResponseWriter, req *http.Request, caller user.Info, scope view.Scope) *Call {
	c := &Call{handler: h, w: w, req: req, route: route.From(req.Context()), caller: caller, scope: scope, kubectl: commandOf(req.Header)}
	c.scope.Host, c.scope.Intent = req.Host, c.kubectl.intent(c.route.Info, scope.Writable)
	c.scope.KeepsBareNames = c.kubectl == "" && isKubectl(req.Header)
	c.scope.NeedsOne = c.kubectl != "" && c.kubectl != "get" || req.Method != http.MethodGet || c.route.Info.Subresource != ""
	if scope.Naming != object.Qualified { // kubectl's other rules guard the fleet's names
		c.kubectl, c.scope.Intent = "", min(c.scope.Intent, view.Decide)
	}
	return c
}

// Resolve parses the inner request of a route as one about a resource in a scope, for a caller. A cluster
// that is not empty limits it to that one. The scope's Host and Intent are taken from the request.
func (h *Handler) Resolve(w http.ResponseWriter, req *http.Request, caller user.Info, scope view.Scope, cluster string) (*Call, error) {
	c := h.newCall(w, req, caller, scope)
	return c, c.resolve(cluster)
}

func (c *Call) resolve(cluster string) (err error) {
	info := c.route.Info
	// A path that starts with watch/ has that verb whatever the method, and a write must not be answered with a 200.
	if info.Verb == "watch" && c.req.Method != http.MethodGet && c.req.Method != http.MethodHead {
		return apistatus.NotAllowed("a watch does not take %.20s; use GET, or leave watch/ out of the path", c.req.Method)
	}
	q := view.Query{Resource: schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}, Cluster: cluster}
	// The name in Info can also come from a field selector, which the view reads itself.
	if len(info.Parts) > 1 {
		if _, q.Name, _ = splitProxyName(info); q.Name == "" { // as in pods//status, which must not be taken for the collection
			return apistatus.BadRequest("the path has an empty name after %.100q; give the object's name", info.Resource)
		}
	}
	if !isNamespaces(info) { // a Namespace's own path looks as if it were inside itself
		q.Namespace = info.Namespace
	}
	if raw := c.route.Inner.RawQuery; raw != "" && info.Subresource != "proxy" {
		// A pair that does not parse may be a selector, and dropping it would select too much.
		if c.params, err = url.ParseQuery(raw); err != nil {
			return apistatus.BadRequest("the query string does not parse: %.200v", err)
		}
		q.Parameters = c.params
	}
	if info.Verb == "list" || info.Verb == "watch" || info.Verb == "deletecollection" || view.IsMetrics(info.APIGroup) {
		q.LabelSelector, q.FieldSelector = c.params.Get("labelSelector"), c.params.Get("fieldSelector")
		if len(c.params[fleet.WhereParameter]) > 1 || len(c.params[fleet.ImageParameter]) > 1 {
			return apistatus.BadRequest("%s and %s can each be given only once", fleet.WhereParameter, fleet.ImageParameter)
		}
		list := func(name string) string { return strings.Join(c.params[name], ",") }
		q.Search = query.Search{
			Where: c.params.Get(fleet.WhereParameter), Image: c.params.Get(fleet.ImageParameter),
			OrderBy: list(fleet.OrderByParameter), CountBy: list(fleet.CountByParameter), Sum: list(fleet.SumParameter), Columns: list(fleet.ColumnsParameter),
		}
	}
	if c.Request, err = c.handler.view.Resolve(c.req.Context(), c.caller, c.scope, q); err != nil {
		return err
	}
	auditCluster(c.req.Context(), c.Request.Target().Cluster)
	if c.kubectl.checksNamespace(info) && c.Request.Clusters().Len() > 1 {
		c.Request.Scope.Intent = view.Show
	}
	return nil
}

// Serve answers the call as its verb and subresource ask.
func (c *Call) Serve() error {
	info := c.route.Info
	if err := c.Request.CheckPresent(); err != nil && (info.Verb != "get" && info.Verb != "list" || info.Subresource != "" || view.IsMetrics(info.APIGroup)) {
		return err
	}
	switch {
	case view.IsMetrics(info.APIGroup):
		return c.getMetrics()
	case route.IsStreamSubresource(info.Subresource), c.Request.PassesThrough(access.OuterVerb(c.req.Method), info.Subresource):
		return c.stream()
	case info.Verb == "get" && info.Subresource != "":
		return c.getSubresource()
	case info.Verb == "get" && c.Request.Query().AllCopies:
		return c.getCopies()
	case info.Verb == "get":
		return c.ServeObject(func(opts view.GetOptions) (view.Item, error) { return c.Request.Get(c.req.Context(), opts) })
	case info.Verb == "list":
		return c.list()
	case info.Verb == "watch":
		return c.watch()
	}
	return c.write()
}

// Announce puts what the Request has found out into the reply's header and the audit event. Call it once,
// after a verb of the Request, whether that has failed or not. Gaps are named to people in a Warning, and
// to programs in a header of their own.
func (c *Call) Announce() {
	auditCluster(c.req.Context(), c.Request.Target().Cluster)
	if gaps := c.Request.Gaps(); !gaps.Empty() {
		named := fleet.Gaps{Unnamed: gaps.Unnamed}
		for _, gap := range gaps.Items {
			named.Clusters = append(named.Clusters, gap.Cluster)
		}
		c.w.Header().Add(fleet.GapsHeader, named.String())
		c.Warn(gaps.String())
	}
	if len(c.params) > 0 {
		for _, name := range fleet.SearchParameters() {
			if c.params.Has(name) {
				c.w.Header().Add(fleet.SearchHeader, name)
			}
		}
	}
	for _, message := range c.Request.Warnings() {
		c.Warn(message)
	}
}

// announceFailures tells of the objects on which an expression has failed.
func (c *Call) announceFailures(failures fleet.Failures) {
	if failures.Count > 0 {
		c.w.Header().Set(fleet.FailuresHeader, failures.Value())
		c.Warn(failures.String())
	}
}

// Warn adds a Warning to the reply.
func (c *Call) Warn(message string) {
	if header, err := utilnet.NewWarningHeader(299, "", strings.ToValidUTF8(message, "")); err == nil {
		c.w.Header().Add("Warning", header)
	}
}

func (c *Call) negotiate(shape reply.Shape) (reply.Format, error) {
	format, err := reply.Negotiate(c.req.Header, c.params, shape, c.handler.replies.Scheme.Recognizes(c.Request.Kind()))
	format.Account, format.Now = budget.From(c.req.Context()), c.scope.At
	// kubectl takes the columns of --label-columns from the rows, and does not say which it wants.
	format.ClusterLabels = format.IsTable() && c.scope.Naming == object.Qualified && isKubectl(c.req.Header)
	if format.Cells = c.Request.Query().Cells(); err == nil && format.Cells != nil && !format.IsTable() {
		err = apistatus.BadRequest("%s is for a table; ask for one with the header \"Accept: application/json;as=Table;g=meta.k8s.io;v=v1\"", fleet.ColumnsParameter)
	}
	return format, err
}

// newWriter returns a Writer for the Request's objects. The caller closes it.
func (c *Call) newWriter(format reply.Format, columns []*object.Columns) *reply.Writer {
	return c.handler.replies.New(c.w, format, c.Request.Kind(), columns)
}
