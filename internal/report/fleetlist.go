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
	page *view.Page
	gaps view.Gaps
	err  error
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
	if !slices.ContainsFunc(lists, func(l fleetList) bool { return l.err == nil }) {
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
	return lists, nil
}

func (r *run) listType(ctx context.Context, resource schema.GroupVersionResource, namespace string) fleetList {
	l := fleetList{resource: resource}
	request, err := r.view.Resolve(ctx, r.Caller, r.scope, view.Query{Resource: resource, Namespace: namespace})
	if err == nil {
		l.page, err = request.List(ctx, view.ListOptions{})
		l.gaps = request.Gaps()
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
