package report

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/view"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// A report waits for the cache for as long as some further cluster has synced within stalledAfter.
	stalledAfter = 20 * time.Second
	listAgain    = 250 * time.Millisecond
)

// fleetList is one type in all of a report's clusters, as the cache has it.
type fleetList struct {
	resource schema.GroupVersionResource
	// page is nil if no cluster has the type, or if there is an error.
	page     *view.Page
	gaps     view.Gaps
	warnings []string
	err      error
}

// listFleet lists some types at about one instant. Unlike a client's list, it waits for the clusters that are syncing.
// What the lists lack becomes the report's gaps. It fails if none of them could be read.
func (r *run) listFleet(ctx context.Context, types []schema.GroupVersionResource, namespace string) ([]fleetList, error) {
	lists := make([]fleetList, len(types))
	for fewest, since := math.MaxInt, time.Now(); ; {
		var listing sync.WaitGroup
		for i, t := range types {
			listing.Go(func() { lists[i] = r.listType(ctx, t, namespace) })
		}
		listing.Wait()
		awaited := 0
		for _, l := range lists {
			awaited += l.awaited()
		}
		if awaited < fewest {
			fewest, since = awaited, time.Now()
		}
		total := len(types) * len(r.members)
		r.Progress("filling the cache", max(total-awaited, 0), total)
		if awaited == 0 || time.Since(since) > stalledAfter || !wakeup.Sleep(ctx, listAgain) {
			break
		}
	}
	if len(lists) == 0 {
		return nil, apistatus.Unavailable("none of the report's types had been recorded by that time; ask about a later one")
	} else if !slices.ContainsFunc(lists, func(l fleetList) bool { return l.err == nil }) {
		return nil, lists[0].err
	}
	for _, l := range lists {
		name := l.resource.GroupResource().String()
		for _, gap := range l.gaps.Items {
			if gap.Health.Down() {
				r.addGap(gap.Cluster, "", fleet.GapUnavailable, gap.Cause())
			} else {
				r.addGap(gap.Cluster, name, fleet.GapUnavailable, gap.Cause())
			}
		}
		if apierrors.IsForbidden(l.err) {
			r.addGap("", name, fleet.GapForbidden, forbiddenToYou)
		} else if l.err != nil {
			r.addGap("", name, fleet.GapUnavailable, l.err.Error())
		}
	}
	r.noteUnequalRights(lists)
	return lists, nil
}

// noteUnequalRights makes a gap of each type that the caller may not list where they may list another.
func (r *run) noteUnequalRights(lists []fleetList) {
	for _, m := range r.members {
		var widest access.Grant
		for _, l := range lists {
			grant := l.grant(m.Name())
			widest.All, widest.Namespaces = widest.All || grant.All, append(widest.Namespaces, grant.Namespaces...)
		}
		for _, l := range lists {
			grant := l.grant(m.Name())
			if l.page == nil || grant.All || l.hasGap(m.Name()) {
				continue
			}
			if widest.All || slices.ContainsFunc(widest.Namespaces, func(namespace string) bool { return !covers(grant, namespace) }) {
				r.addGap(m.Name(), l.resource.GroupResource().String(), fleet.GapForbidden, "forbidden to you in some namespaces where you may list other types")
			}
		}
	}
}

func (l fleetList) grant(cluster string) access.Grant {
	if l.page == nil {
		return access.Grant{}
	}
	return l.page.Grant(cluster)
}

func (l fleetList) hasGap(cluster string) bool {
	return slices.ContainsFunc(l.gaps.Items, func(g view.Gap) bool { return g.Cluster == cluster })
}

func covers(grant access.Grant, namespace string) bool {
	_, found := slices.BinarySearch(grant.Namespaces, namespace)
	return grant.All || found
}

// checkNamespaceExists keeps a mistyped namespace from passing for an empty one. It says nothing to a caller who may not look.
func (r *run) checkNamespaceExists(ctx context.Context, namespace string) error {
	if namespace == "" || !r.complete() {
		return nil
	}
	request, err := r.view.Resolve(ctx, r.Caller, r.scope, view.Query{Resource: schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}, Name: namespace})
	if err == nil {
		if copies, err := request.Find(ctx, view.GetOptions{}); err == nil && apierrors.IsNotFound(copies.NotFound) {
			return apistatus.NotFound("none of these clusters has the namespace %q; check its name", namespace)
		}
	}
	return nil
}

func (r *run) listType(ctx context.Context, resource schema.GroupVersionResource, namespace string) fleetList {
	l := fleetList{resource: resource}
	request, err := r.view.Resolve(ctx, r.Caller, r.scope, view.Query{Resource: resource, Namespace: namespace})
	if err == nil {
		l.page, err = request.List(ctx, view.ListOptions{})
		l.gaps, l.warnings = request.Gaps(), request.Warnings()
	}
	if !apierrors.IsNotFound(err) {
		l.err = err
	}
	if refusal, ok := errors.AsType[view.GapsError](l.err); ok {
		l.gaps = refusal.Gaps
	}
	return l
}

// awaited returns how many of the list's gaps are worth waiting for.
func (l fleetList) awaited() (n int) {
	for _, gap := range l.gaps.Items {
		if gap.MayClose() {
			n++
		}
	}
	return n
}
