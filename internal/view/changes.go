package view

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// A ChangeQuery says which recorded changes a caller asks for. Names and selectors may hold clusters, as those of a Query.
type ChangeQuery struct {
	// Resources are the types. Empty means all but Problems that the caller may read, and that the field selector fits.
	Resources []schema.GroupResource
	// A Namespace also stands for its own object. A Name needs one of Resources.
	Namespace, Name string
	// A selector must match the object before the change, or after it.
	LabelSelector, FieldSelector string
	Since, Until                 time.Time
	// Status also asks for the changes to nothing but the status.
	Status bool
	// MayReadClusters returns a Status unless the caller may list the gateway's own Clusters.
	MayReadClusters func(context.Context) error
}

// Changes are those of some time that one caller may see. They belong to one goroutine.
type Changes struct {
	*history.Window
	// Unrecorded are the types of the query that have no past. Forbidden are those that a query without types leaves out for the caller, in order.
	Unrecorded []schema.GroupResource
	Forbidden  []string

	query ChangeQuery
	reads map[*history.Type]*read
	// members has the present ones by their records.
	members  map[*history.Cluster]*cache.Member
	unpacked object.Unpacked
	// search is that of Items, and met says that it has come upon an object that the caller may see.
	search history.Search
	met    bool
}

// Changes finds out what the caller may see of the changes in a scope's clusters. The right to list a type shows
// its changes, and the right to get an object shows that one's.
func (v *View) Changes(ctx context.Context, caller user.Info, scope Scope, q ChangeQuery) (*Changes, error) {
	store, err := v.recorded()
	if err != nil {
		return nil, err
	}
	c := &Changes{query: q, reads: map[*history.Type]*read{}, members: map[*history.Cluster]*cache.Member{}}
	if c.Window, err = store.Between(ctx, q.Since, q.Until); err != nil {
		return nil, err
	}
	types, err := c.chooseTypes(v)
	if err != nil {
		return nil, err
	}
	scope.At = q.Until
	reads, errs := make([]*read, len(types)), make([]error, len(types))
	var asking sync.WaitGroup
	for i, t := range types {
		asking.Go(func() { reads[i], errs[i] = c.authorize(ctx, v.newRequest(ctx, caller, scope, c.queryOf(t)), t) })
	}
	asking.Wait()
	if err := c.keepReadable(types, reads, errs); err != nil {
		return nil, err
	}
	for _, m := range v.cache.Members().Items {
		c.members[c.Cluster(m.Link.Identity())] = m
	}
	delete(c.members, nil)
	return c, nil
}

// keepReadable takes the outcome of authorize for each type. A query without types passes over those that the caller may not
// list, or that its selectors do not fit, but not over all that it is about.
func (c *Changes) keepReadable(types []*history.Type, reads []*read, errs []error) error {
	var unfit error
	named, readable := len(c.query.Resources) > 0, false
	for i, err := range errs {
		switch t := types[i]; {
		case err == nil:
			c.reads[t], readable = reads[i], readable || named || !isClusters(t) && (t.Namespaced || c.query.Namespace == "")
		case !named && apierrors.IsForbidden(err):
			c.Forbidden = append(c.Forbidden, t.GVR.Resource)
		case !named && apierrors.IsBadRequest(err):
			unfit = cmp.Or(unfit, err)
		default:
			return err
		}
	}
	slices.Sort(c.Forbidden)
	switch {
	case readable:
		return nil
	case unfit == nil && len(c.Forbidden) > 0:
		return apistatus.Errorf(403, metav1.StatusReasonForbidden, "no cluster lets you list any of the recorded types there; name an object that you may get, or another namespace")
	}
	return cmp.Or(unfit, errStarting())
}

// chooseTypes returns the recorded versions of the query's types. One that was looked at within the window goes before one that was not.
func (c *Changes) chooseTypes(v *View) (types []*history.Type, _ error) {
	q, all, recorded := c.query, c.Types(), sets.New[*history.Type]()
	for _, s := range c.Recorded() {
		recorded.Insert(s.Type)
	}
	choose := func(wanted func(*history.Type) bool) bool {
		found := slices.DeleteFunc(slices.Clone(all), func(t *history.Type) bool { return !wanted(t) })
		if slices.ContainsFunc(found, recorded.Has) {
			found = slices.DeleteFunc(found, func(t *history.Type) bool { return !recorded.Has(t) })
		}
		types = append(types, found...)
		return len(found) > 0
	}
	if len(q.Resources) == 0 {
		choose(func(t *history.Type) bool {
			return (q.Namespace == "" || t.Namespaced || isNamespaces(t)) && !IsProblems(t.GVR.GroupResource())
		})
	}
	for _, resource := range q.Resources {
		if !choose(func(t *history.Type) bool { return t.GVR.GroupResource() == resource }) {
			c.Unrecorded = append(c.Unrecorded, resource)
		}
	}
	if len(types) == 0 && len(c.Unrecorded) > 0 {
		return nil, v.errNotRecorded(member.Resource{GVR: c.Unrecorded[0].WithVersion("")}, nil)
	}
	return types, nil
}

func isNamespaces(t *history.Type) bool {
	return t.GVR.GroupResource() == schema.GroupResource{Resource: "namespaces"}
}

func isClusters(t *history.Type) bool { return t.GVR == history.Clusters().GVR }

func (c *Changes) queryOf(t *history.Type) Query {
	q := Query{Resource: t.GVR, Name: c.query.Name, LabelSelector: c.query.LabelSelector, FieldSelector: c.query.FieldSelector}
	if t.Namespaced {
		q.Namespace = c.query.Namespace
	} else if isNamespaces(t) && len(c.query.Resources) == 0 {
		q.Name = c.query.Namespace
	}
	return q
}

func (c *Changes) authorize(ctx context.Context, r *Request, t *history.Type) (*read, error) {
	r.resource = t.Resource
	rd := &read{Request: r, verb: access.List}
	if err := cmp.Or(r.checkRestriction(), r.view.checkProblems(&r.asked)); err != nil {
		return nil, err
	}
	if err := r.parseQuery(); err != nil {
		return nil, err
	}
	if err := checkSelection(ctx, rd); err != nil {
		return nil, err
	}
	switch q := r.query; {
	case isClusters(t):
		return rd, c.query.MayReadClusters(ctx)
	case q.Cluster != "" && r.clusters.all.Get(q.Cluster) == nil:
		return nil, apistatus.BadRequest("%s", noSuchCluster(q.Cluster))
	case history.IsSecret(t.Resource) && (q.SelectsLabels() || q.SelectsContent()):
		return nil, apistatus.BadRequest("the labels and the content of Secrets are not recorded; select them by name, namespace or cluster")
	}
	if r.asked.Name != "" && (r.query.Namespace != "" || !t.Namespaced) {
		rd.verb = access.Get
	}
	if err := rd.authorize(ctx); err != nil {
		return nil, err
	}
	rd.check.Close()
	return rd, checkPaths(ctx, rd, slices.Values(rows{}))
}

// Items yields the changes, the oldest first. An error is the last thing yielded.
func (c *Changes) Items(ctx context.Context) iter.Seq2[history.Change, error] {
	search := history.Search{Status: c.query.Status, Keep: func(s history.Stream, namespace, name string) bool {
		keeps := c.keeps(s, namespace, name)
		c.met = c.met || keeps
		return keeps
	}}
	for t, rd := range c.reads {
		if search.Types = append(search.Types, t); c.query.Name != "" {
			search.Name = rd.query.Name
		}
		search.Namespace = cmp.Or(search.Namespace, rd.query.Namespace)
	}
	c.search = search
	return func(yield func(history.Change, error) bool) {
		for change, err := range c.Changes(ctx, search) {
			matches := false
			if err == nil {
				matches, err = c.matches(change)
			}
			if (matches || err != nil) && !yield(change, err) || err != nil {
				return
			}
		}
	}
}

// NamesNothing reports, after Items, whether the query is about one name, and the caller may see no object that had it.
func (c *Changes) NamesNothing() bool {
	return c.search.ByName() && !c.met && !slices.ContainsFunc(c.query.Resources, IsProblems) && c.Through().After(c.Since)
}

// keeps reports whether the query names an object, and the caller may see it.
func (c *Changes) keeps(s history.Stream, namespace, name string) bool {
	rd, m := c.reads[s.Type], c.members[s.Cluster]
	if cmp.Or(rd.query.Name, name) != name || cmp.Or(rd.query.Namespace, namespace) != namespace {
		return false
	} else if isClusters(s.Type) {
		return true
	} else if m == nil || rd.judged.Get(m.Name) != m || !rd.clusters.selects(m.Cluster) {
		return false
	}
	_, refuses := rd.refusesNow(m)
	return !refuses && rd.mayShowPast(m, namespace)
}

func (c *Changes) matches(change history.Change) (bool, error) {
	rd := c.reads[change.Stream.Type]
	var clusterLabels labels.Set
	if isClusters(change.Stream.Type) {
		if clusterLabels = rd.clusters.labelsOfOwn(change.Object()); !rd.query.MatchesCluster(change.Object().Name(), clusterLabels) {
			return false, nil
		}
	} else {
		cluster := c.members[change.Stream.Cluster].Cluster
		if slices.ContainsFunc([]*object.Object{change.Before, change.After}, func(o *object.Object) bool { return o != nil && !rd.permissions.AllowsDerived(cluster, o) }) {
			return false, nil
		}
		clusterLabels = cluster.Labels()
	}
	for _, o := range []*object.Object{change.Before, change.After} {
		if o == nil || !rd.query.MatchesLabels(o.Labels()) {
			continue
		}
		if matches, err := rd.query.MatchesContent(query.Row{Object: o, ClusterLabels: clusterLabels}, &c.unpacked); matches || err != nil {
			return matches, err
		}
	}
	return false, nil
}

// labelsOfOwn returns those that the cluster of one of the gateway's Clusters has now, or else that object's.
func (c *Clusters) labelsOfOwn(cluster *object.Object) labels.Set {
	if m := c.all.Get(cluster.Name()); m != nil {
		return m.Labels()
	}
	set := labels.Set{}
	for term := range cluster.Labels().Terms() {
		key, value := term.Split()
		set[key] = value
	}
	return set
}
