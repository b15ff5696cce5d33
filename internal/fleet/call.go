package fleet

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/route"
)

// call is one request. It belongs to the goroutine that serves it.
type call struct {
	*Handler
	w      http.ResponseWriter
	req    *http.Request
	ctx    context.Context
	route  *route.Request
	caller user.Info

	// plain is nil in the fleet view. coverage goes with its Type.
	plain    *Plain
	coverage cache.Coverage

	// prepare sets these for a request about a resource.
	roster   *cache.MemberList
	resource member.Resource
	params   url.Values
	query    *query.Query
	// resuming says that the request carries on a list or a watch that was accepted before.
	resuming bool

	// authorize sets these for a read.
	rights
	// stale holds the clusters that were named as gaps, and whether their objects are out of date.
	stale map[string]bool
}

// awaitRoster returns the members, once the sources of clusters have had their first wait.
func (c *call) awaitRoster() *cache.MemberList {
	roster := c.cache.Members()
	if roster.Synced {
		return roster
	}
	ctx, cancel := context.WithTimeout(c.ctx, cache.FirstWait)
	defer cancel()
	for ; !roster.Synced && ctx.Err() == nil; roster = c.cache.Members() {
		select {
		case <-roster.Changed():
		case <-ctx.Done():
		}
	}
	return roster
}

// prepare finds the type, and parses the names and selectors.
func (c *call) prepare() (err error) {
	info := c.route.Info
	c.roster = c.awaitRoster()
	if c.registered() {
		c.resource = c.plain.Type.Resource
	} else if r, found := c.opts.Discovery.Find(c.ctx, schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}); found {
		c.resource = r
	} else {
		return c.unknownType()
	}
	in := query.Input{
		Namespace: info.Namespace, Only: c.only(), Definite: c.takesWrites(), Names: c.names(), Namespaced: c.resource.Namespaced,
		GoType: c.goTypes[c.kind()], Fields: refs.Of(c.kind()), Limits: c.limits, Compiler: c.compiler,
	}
	// The name in Info can also come from a field selector, which the query reads itself.
	if len(info.Parts) > 1 {
		_, in.Name, _ = splitProxyName(info)
	}
	if c.resource.GVR.GroupResource() == (schema.GroupResource{Resource: "namespaces"}) {
		in.Namespace = "" // a Namespace's own path looks as if it were inside itself
	}
	if c.resource.Namespaced && in.Name != "" && in.Namespace == "" || !c.resource.Namespaced && in.Namespace != "" {
		return errNoSuchPath()
	}
	if raw := c.route.Inner.RawQuery; raw != "" {
		// A pair that does not parse may be a selector, and dropping it would select too much.
		if c.params, err = url.ParseQuery(raw); err != nil {
			return badRequest("the query string does not parse: %.200v", err)
		}
	}
	if info.Verb == "list" || info.Verb == "watch" {
		in.LabelSelector, in.FieldSelector = c.params.Get("labelSelector"), c.params.Get("fieldSelector")
		in.Where, in.OrderBy, in.CountBy = c.params.Get(fleet.WhereParameter), c.params.Get(fleet.OrderByParameter), c.params.Get(fleet.CountByParameter)
	}
	if info.Verb == "watch" && in.OrderBy+in.CountBy != "" {
		return badRequest("a watch sends changes as they come, so it takes neither %s nor %s", fleet.OrderByParameter, fleet.CountByParameter)
	}
	if c.registered() {
		in.Naming = object.Annotated
	} else if c.plain != nil {
		in.Naming = object.Unchanged
	}
	if c.query, err = query.Parse(in); err != nil {
		return err
	}
	if c.query.Naming == object.Bare && c.needsFullNames() {
		c.query.Naming = object.Qualified
	}
	c.auditCluster(c.query.Cluster)
	c.resuming = c.resumes()
	if err := c.checkClusters(c.query.Selector); err != nil || c.plain != nil {
		return err
	}
	return cmp.Or(c.checkSelected(), c.refuseHelm())
}

func errNoSuchPath() error {
	return statusError(http.StatusNotFound, metav1.StatusReasonNotFound, "the server could not find the requested resource")
}

// unknownType answers for a type that no member is known to serve. It is a 404 only if none may:
// clients take that for the absence of an object.
func (c *call) unknownType() error {
	members := c.membersOf(c.only())
	for _, name := range []string{c.route.Info.Name, c.route.Info.Namespace} {
		if _, cluster := c.names().SplitKnown(name); cluster != "" {
			members = []*cache.Member{c.roster.Get(cluster)}
		}
	}
	members, err := c.usable("get", members)
	if err != nil {
		return err
	}
	gaps := undiscovered(members)
	switch {
	case !c.incomplete(gaps):
		return errNoSuchPath()
	case len(gaps) > 0 && len(gaps) == len(c.roster.Items):
		return unavailable("no cluster has answered yet, so no type is known: " + c.describeGaps(gaps))
	}
	refusal := c.refuseGaps(gaps)
	refusal.ErrStatus.Message = "no cluster is known to serve this type, but " + refusal.ErrStatus.Message
	return refusal
}

// undiscovered returns the members whose types have never been read.
func undiscovered(members []*cache.Member) (gaps []cache.Gap) {
	for _, m := range members {
		if state := m.Link.State(); state.APIs == nil {
			gaps = append(gaps, gapOf(m, state))
		}
	}
	return gaps
}

func (c *call) kind() schema.GroupVersionKind {
	return c.resource.GVR.GroupVersion().WithKind(c.resource.Kind)
}

func (c *call) names() object.Names {
	return object.Names{Plain: c.plain != nil, Resource: c.resource.GVR.GroupResource(), IsCluster: func(name string) bool { return c.roster.Get(name) != nil }}
}

// inView reports whether the request is about a cluster, by its labels as they are now.
func (c *call) inView(cluster *store.Cluster) bool {
	return c.selects(cluster) && (!c.registered() || c.coverage.Covers(cluster, c.cachedNamespace()))
}

func (c *call) selects(cluster *store.Cluster) bool {
	return c.query.MatchesCluster(cluster.Name, cluster.Labels())
}

// members returns the members that the query selects. The caller must not change the result.
func (c *call) members() []*cache.Member {
	switch {
	case !c.query.SelectsClusters():
		return c.roster.Items
	case c.query.Cluster == "":
		return slices.DeleteFunc(slices.Clone(c.roster.Items), func(m *cache.Member) bool { return !c.selects(m.Cluster) })
	}
	if m := c.roster.Get(c.query.Cluster); m != nil && c.selects(m.Cluster) {
		return []*cache.Member{m}
	}
	return nil
}

// relabelled reports whether a cluster has moved into or out of the view after a version.
func (c *call) relabelled(after int64) bool {
	return c.query.ReadsClusterLabels() && c.cache.Relabelled(after, c.query.Moves)
}

func (c *call) negotiate(shape reply.Shape) (reply.Format, error) {
	format, err := reply.Negotiate(c.req.Header, c.params, shape, c.goTypes[c.kind()] != nil)
	format.Account = budget.From(c.ctx)
	return format, err
}

// item shows an entry. One that was read live has no version of the gateway's.
func (c *call) item(e *store.Entry) reply.Item {
	return reply.Item{Object: &e.Object, Style: c.style(c.query.Naming, e.Version), Stale: c.stale[e.Cluster.Name]}
}

func unavailable(message string) *apierrors.StatusError {
	err := apierrors.NewServiceUnavailable(message)
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(retryAfter / time.Second)}
	return err
}
