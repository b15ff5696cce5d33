package logs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/view"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// A place is a namespace of one cluster.
type place struct{ cluster, namespace string }

type podKey struct {
	place
	name string
}

func (k podKey) source(p *pod, container string) fleet.LogSource {
	return fleet.LogSource{Cluster: k.cluster, Namespace: k.namespace, Pod: k.name, Container: container, PodID: p.id}
}

// A finder lists the pods of a request, as its caller. It belongs to one goroutine.
type finder struct {
	*options
	view    *view.View
	maxPods int
	// selectors are those of the target, or of its Jobs, by their names. That of a deleted object stays until its pods have gone.
	selectors map[place]map[string]labels.Selector
	pods      map[podKey]*pod
}

// A listing is the result of one look at the fleet.
type listing struct {
	pods map[podKey]*pod
	// copies are the places that have the target, unless that is a pod. selecting counts those with a selector.
	copies    sets.Set[place]
	selecting int
	// gaps are by cluster, which is empty for all.
	gaps map[string]gap
	// queries are the lists that were made. A change to any may change the result.
	queries []view.Query
	// mayListPods and isCluster tell why a pod is missing. Each may be nil.
	mayListPods grants
	isCluster   func(string) bool
}

type gap struct {
	reason  fleet.GapReason
	message string
	// closing means that it is worth waiting for the gap to close. down means that the member does not answer.
	closing, down bool
	since         time.Time
}

// lacks reports whether a cluster may have pods that the caller may see, and the listing has not.
func (l *listing) lacks(cluster string) bool {
	return l.gaps[cluster].reason == fleet.GapUnavailable || l.gaps[""].reason == fleet.GapUnavailable
}

// whyLacks says why a pod of an earlier listing is not in this one.
func (l *listing) whyLacks(p place) string {
	switch {
	case l.isCluster != nil && !l.isCluster(p.cluster):
		return "its cluster has left the fleet"
	case !l.mayListPods.covers(p):
		return "you may no longer list its pod"
	}
	return "its pod is gone or no longer matches"
}

// grants says where the caller may list a type. It is nil if that is not known.
type grants func(cluster string) access.Grant

func (g grants) covers(p place) bool {
	if g == nil {
		return true
	}
	grant := g(p.cluster)
	return grant.All || slices.Contains(grant.Namespaces, p.namespace)
}

func (f *finder) find(ctx context.Context) (*listing, error) {
	account := budget.From(ctx).Another()
	defer account.Close()
	ctx = budget.With(ctx, account)

	l := &listing{pods: map[podKey]*pod{}, copies: sets.New[place](), gaps: map[string]gap{}, isCluster: f.view.IsCluster}
	q := view.Query{Resource: pods(), Namespace: f.Namespace, LabelSelector: f.LabelSelector}
	var current sets.Set[podKey]
	var mayListTarget grants
	if f.target.selects() {
		var err error
		if current, mayListTarget, err = f.findSelectors(ctx, l); err != nil || len(f.selectors) == 0 {
			return l, err
		}
		var all []labels.Selector
		for _, selectors := range f.selectors {
			all = slices.AppendSeq(all, maps.Values(selectors))
		}
		q.LabelSelector = strings.Trim(covering(all).String()+","+f.LabelSelector, ",")
	} else if f.target.name != "" {
		q.FieldSelector = "metadata.name=" + f.target.name
	}
	mayListPods, err := f.list(ctx, l, q, func(key podKey, item view.Item) error {
		if f.target.selects() && !f.matches(key.place, item.Object.Labels(), current) {
			return nil
		} else if len(l.pods) == f.maxPods {
			return apistatus.BadRequest("more than %d pods match, which is ten times --max-request-log-streams; %s", f.maxPods, askForLess)
		}
		p := f.pods[key]
		if version := item.Object.MemberVersion(); p == nil || p.version != version {
			p = readPod(version, item.JSON())
		}
		l.pods[key] = p
		return nil
	})
	if err != nil {
		return nil, err
	}
	f.pods, l.mayListPods = l.pods, mayListPods
	for p, selectors := range f.selectors {
		maps.DeleteFunc(selectors, func(name string, _ labels.Selector) bool { return !current.Has(podKey{p, name}) && !l.lacks(p.cluster) })
		if len(selectors) == 0 {
			delete(f.selectors, p)
		}
	}
	if f.target.selects() {
		f.noteUnequalRights(ctx, l, mayListTarget, mayListPods)
	}
	return l, nil
}

// findSelectors renews the selectors, and returns the objects that have them now.
func (f *finder) findSelectors(ctx context.Context, l *listing) (current sets.Set[podKey], _ grants, _ error) {
	current = sets.New[podKey]()
	keep := func(key podKey, resource schema.GroupVersionResource, text []byte) {
		if selector := selectorOf(resource, text); selector != nil {
			if f.selectors[key.place] == nil {
				f.selectors[key.place] = map[string]labels.Selector{}
			}
			f.selectors[key.place][key.name] = selector
			current.Insert(key)
			l.selecting++
		}
	}
	q := view.Query{Resource: f.target.resource, Namespace: f.Namespace, FieldSelector: "metadata.name=" + f.target.name}
	mayList, err := f.list(ctx, l, q, func(key podKey, item view.Item) error {
		l.copies.Insert(key.place)
		keep(key, f.target.resource, item.JSON())
		return nil
	})
	if err != nil || !f.target.isCronJob() || len(l.copies) == 0 {
		return current, mayList, err
	}
	mayListJobs, err := f.list(ctx, l, view.Query{Resource: jobs(), Namespace: f.Namespace}, func(key podKey, item view.Item) error {
		if l.copies.Has(key.place) {
			text := item.JSON()
			if kind, name := controllerOf(text); kind == "CronJob" && name == f.target.name {
				keep(key, jobs(), text)
			}
		}
		return nil
	})
	for p := range l.copies {
		l.noteForbidden(p, mayListJobs, "jobs")
	}
	return current, mayList, err
}

// matches reports whether a selector of a place matches a pod's labels, and adds the objects with such a selector to used.
func (f *finder) matches(p place, set labels.Labels, used sets.Set[podKey]) (matches bool) {
	for name, selector := range f.selectors[p] {
		if selector.Matches(set) {
			used.Insert(podKey{p, name})
			matches = true
		}
	}
	return matches
}

// list passes each object to visit, and adds what the list lacks to the gaps.
func (f *finder) list(ctx context.Context, l *listing, q view.Query, visit func(podKey, view.Item) error) (grants, error) {
	l.queries = append(l.queries, q)
	r, err := f.view.Resolve(ctx, f.Caller, f.scope, q)
	var page *view.Page
	if err == nil {
		page, err = r.List(ctx, view.ListOptions{})
	}
	if refusal, ok := errors.AsType[view.GapsError](err); ok {
		l.note(refusal.Gaps)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	l.note(page.Gaps)
	for item, err := range page.Items {
		if item.Style.Naming = object.Unchanged; err == nil { // selectors and owners as the member has them
			err = visit(podKey{place{item.Cluster(), item.Object.Namespace()}, item.Object.Name()}, item)
		}
		if err != nil {
			return nil, err
		}
	}
	return page.Grant, nil
}

func (l *listing) note(gaps view.Gaps) {
	if gaps.Unnamed {
		l.gaps[""] = gap{reason: fleet.GapUnavailable, message: "the gateway has not read all its sources of clusters yet", closing: true}
	}
	for _, g := range gaps.Items {
		l.gaps[g.Cluster] = gap{reason: fleet.GapUnavailable, message: g.Cause(), closing: g.MayClose(), down: g.Health.Down(), since: g.Since}
	}
}

// noteUnequalRights makes a gap of each cluster in which the caller may list the target but not its pods, or the other way round.
func (f *finder) noteUnequalRights(ctx context.Context, l *listing, mayListTarget, mayListPods grants) {
	for p := range l.copies {
		l.noteForbidden(p, mayListPods, "pods")
	}
	if mayListPods == nil || mayListTarget == nil {
		return
	}
	clusters := f.view.Clusters(ctx, f.Caller, f.scope)
	members, _, _ := clusters.Usable(ctx) // the lists have just asked the same
	for _, m := range members {
		l.noteHiddenTarget(place{m.Name(), f.Namespace}, mayListTarget, f.target.resource.Resource)
	}
}

// noteHiddenTarget makes a gap of a cluster that shows pods where it does not show the target. An empty namespace means all.
func (l *listing) noteHiddenTarget(p place, mayListTarget grants, resource string) {
	if l.mayListPods.covers(p) {
		l.noteForbidden(p, mayListTarget, resource)
	} else if p.namespace == "" {
		for _, namespace := range l.mayListPods(p.cluster).Namespaces {
			l.noteForbidden(place{p.cluster, namespace}, mayListTarget, resource)
		}
	}
}

func (l *listing) noteForbidden(p place, may grants, resource string) {
	if may.covers(p) || l.lacks(p.cluster) {
		return
	}
	where := "its namespace " + p.namespace
	if p.namespace == "" {
		where = "all its namespaces"
	}
	l.gaps[p.cluster] = gap{reason: fleet.GapForbidden, message: "you may not list " + resource + " in " + where}
}

// watch signals each change to the result of a query, until ctx ends.
func (f *finder) watch(ctx context.Context, q view.Query, changed chan<- struct{}) {
	for ok := true; ok; ok = wakeup.Sleep(ctx, listInterval) {
		r, err := f.view.Resolve(ctx, f.Caller, f.scope, q)
		if err != nil {
			continue
		}
		w, err := r.Watch(ctx, view.WatchOptions{SendInitialEvents: new(false), GapEvents: true})
		if apierrors.IsForbidden(err) {
			return // the lists at each listInterval find the changes
		} else if err != nil {
			continue
		}
		wakeup.Signal(changed)
		for event := range w.Events() {
			if event.Type != view.Idle {
				wakeup.Signal(changed)
			}
		}
		w.Close()
	}
}
