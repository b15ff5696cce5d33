package view

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

// maxNameBytes bounds the names that answers about rights are kept under.
const maxNameBytes = 4096

// A Request is a Query that has been parsed for one caller and scope. It belongs to one goroutine,
// and serves one call of a verb.
type Request struct {
	// Scope is the one that was given. Its Intent may be changed until a verb is called.
	Scope Scope

	view   *View
	caller user.Info
	asked  Query
	// resource has no Kind if it is a path of an aggregated API that holds no objects.
	resource member.Resource
	query    *query.Query
	clusters Clusters

	// What the verb has found out so far.
	target   Target
	gaps     Gaps
	warnings []string
}

// Target is what a request has turned out to be about, in the member's own names.
type Target struct {
	// Cluster is empty for a request about several clusters.
	Cluster string
	// Created is the name of the object that a create has made, or has tried to make.
	Created string
}

// Resolve finds a query's type, and parses its names and selectors. It asks nothing about the
// caller's rights, and starts the request's first wait.
func (v *View) Resolve(ctx context.Context, caller user.Info, scope Scope, q Query) (*Request, error) {
	r := v.newRequest(ctx, caller, scope, q)
	if err := cmp.Or(r.checkRestriction(), r.view.checkProblems(&r.asked)); err != nil {
		return nil, err
	}
	if scope.isPast() && q.Resource.GroupResource() == (schema.GroupResource{Resource: "secrets"}) {
		return nil, apistatus.BadRequest("the content of a Secret is never recorded; with --record-types secrets, \"fleetgate changes secrets\" shows when one changed")
	}
	if err := r.findResource(ctx); err != nil {
		return nil, err
	}
	if err := r.parseQuery(); err != nil {
		return nil, err
	}
	// Where clusters disagree about the type's kind or scope, those of the request decide.
	if own, differs := v.types.FindIn(r.resource, func() []*member.Member { return links(r.clusters.selected()) }); differs {
		r.resource = own
		if err := r.parseQuery(); err != nil {
			return nil, err
		}
	}
	if r.resource.Kind != "" && (r.resource.Namespaced && q.Name != "" && q.Namespace == "" || !r.resource.Namespaced && q.Namespace != "") {
		return nil, errNoSuchPath()
	}
	return r, nil
}

// checkRestriction refuses Secrets to a read-only credential. The cache may hold them, so the refusal at the door to a member is not enough.
func (r *Request) checkRestriction() error {
	if r.clusters.restriction.ReadOnly && r.asked.Resource.GroupResource() == (schema.GroupResource{Resource: "secrets"}) {
		return restriction.RefuseReadOnly("read or change Secrets")
	}
	return nil
}

func (r *Request) parseQuery() error {
	v, q, kind := r.view, r.asked, r.Kind()
	if r.resource.Kind == "" && !IsMetrics(kind.Group) { // the member gets the parameters as they are
		return r.parse(query.Input{Namespace: q.Namespace, Name: q.Name, Naming: r.Scope.Naming})
	}
	return r.parse(query.Input{
		Namespace: q.Namespace, Name: q.Name, LabelSelector: q.LabelSelector, FieldSelector: q.FieldSelector, Search: q.Search,
		Definite: r.Scope.Writable, Namespaced: r.resource.Namespaced, Naming: r.Scope.Naming,
		GoType: v.goType(kind), Fields: refs.Of(kind), Limits: v.limits, Compiler: v.compiler, Now: r.Scope.At,
	})
}

// goType returns the struct of a kind, or nil.
func (v *View) goType(kind schema.GroupVersionKind) reflect.Type {
	if kind == fleetv1.SchemeGroupVersion.WithKind(fleetv1.ResourceKindProblem) {
		return reflect.TypeFor[fleetv1.Problem]()
	}
	return v.scheme.AllKnownTypes()[kind]
}

func (v *View) newRequest(ctx context.Context, caller user.Info, scope Scope, q Query) *Request {
	return &Request{Scope: scope, view: v, caller: caller, asked: q, clusters: v.Clusters(ctx, caller, scope)}
}

func (r *Request) parse(in query.Input) (err error) {
	in.Only, in.Within, in.Names = r.clusters.only, r.clusters.restriction.Clusters, r.names()
	if r.query, err = query.Parse(in); err != nil {
		return err
	}
	r.query.Cluster = cmp.Or(r.asked.Cluster, r.query.Cluster)
	r.clusters.query, r.target.Cluster = r.query, r.query.Cluster
	return r.clusters.checkReach(r.query.Cluster)
}

// findResource fails with a 404 only if no member may serve the type, since clients take that for
// the absence of an object.
func (r *Request) findResource(ctx context.Context) error {
	if r.Scope.Source == Registered {
		t, _ := r.view.cache.Registered(r.asked.Resource)
		if t == nil {
			return errNoSuchPath()
		}
		r.resource = t.Resource
		return nil
	}
	// A metric is whatever the path calls it. Discovery lists only some, and none as a type of objects.
	isMetric := func() bool {
		return IsMetrics(r.asked.Resource.Group) && len(r.view.access.Aggregating(r.asked.Resource.GroupVersion())) > 0
	}
	var found bool
	if !isMetric() {
		r.resource, found = r.view.types.Find(ctx, r.asked.Resource, r.clusters.deadline)
	}
	if isMetric() || found && r.resource.Kind == "" {
		r.resource, found = member.Resource{GVR: r.asked.Resource, Namespaced: r.asked.Namespace != ""}, true
	}
	if found {
		return nil
	} else if r.Scope.isPast() {
		return r.findRecordedResource(ctx)
	}
	members := r.clusters.inScope()
	for _, name := range []string{r.asked.Name, r.asked.Namespace} {
		if _, cluster := r.names().SplitKnown(name); cluster != "" {
			members = []*cache.Member{r.clusters.all.Get(cluster)}
		}
	}
	members, err := r.clusters.usable(ctx, "get", members)
	if err != nil {
		return err
	}
	gaps := r.clusters.gaps(undiscovered(members))
	switch {
	case gaps.Empty():
		return errNoSuchPath()
	case len(gaps.Items) > 0 && len(gaps.Items) == len(r.clusters.all.Items):
		return apistatus.Retry("no cluster has answered yet, so no type is known: %s", gaps.Describe())
	}
	return r.refuse("no cluster is known to serve this type, but ", gaps)
}

// Resource returns the type that the request is about.
func (r *Request) Resource() schema.GroupResource { return r.resource.GVR.GroupResource() }

// Kind returns the kind of the request's objects.
func (r *Request) Kind() schema.GroupVersionKind {
	return r.resource.GVR.GroupVersion().WithKind(r.resource.Kind)
}

// Query returns the parsed query, in the members' own names. The caller must not change it.
func (r *Request) Query() *query.Query { return r.query }

// Clusters returns the clusters of the request.
func (r *Request) Clusters() *Clusters { return &r.clusters }

// Target returns what the request is known to be about, also after a verb has failed.
func (r *Request) Target() Target { return r.target }

// Gaps returns the clusters that the verb went on around, also if it has failed afterwards.
func (r *Request) Gaps() Gaps { return r.gaps }

// Warnings returns what else people should be told, such as a member's word that a type is deprecated.
func (r *Request) Warnings() []string { return r.warnings }

func (r *Request) warn(messages ...string) {
	for _, message := range messages {
		if len(r.warnings) < member.MaxWarnings && !slices.Contains(r.warnings, message) {
			r.warnings = append(r.warnings, message)
		}
	}
}

// askedName returns the name in the caller's words, for messages. A selector may give it too.
func (r *Request) askedName() string {
	if q := r.query; r.asked.Name == "" && q.Name != "" && q.Cluster != "" && q.Naming == object.Qualified {
		return object.Join(q.Name, q.Cluster)
	}
	return cmp.Or(r.asked.Name, r.query.Name)
}

func (r *Request) names() object.Names {
	all := r.clusters.all
	return object.Names{Plain: !r.Scope.hasFleetNames(), Resource: r.asked.Resource.GroupResource(), IsCluster: func(name string) bool { return all.Get(name) != nil }}
}

// is reports whether the request is about a resource of the core group.
func (r *Request) is(resource string) bool {
	return r.Resource() == schema.GroupResource{Resource: resource}
}
