package report

import (
	"context"
	"slices"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/view"
)

// lastKnown returns the JSON of the object that a query names in one cluster, from the cache if that has it.
func (r *run) lastKnown(ctx context.Context, q view.Query) ([]byte, error) {
	request, err := r.view.Resolve(ctx, r.Caller, view.Scope{Naming: object.Unchanged, LastKnown: true}, q)
	if err != nil {
		return nil, err
	}
	item, err := request.Get(ctx, view.GetOptions{})
	if err != nil {
		return nil, err
	}
	return item.JSON(), nil
}

// findCopies returns the clusters that have the object that a query names, and those that may have.
func (r *run) findCopies(ctx context.Context, q view.Query) (clusters []string, _ view.Gaps, _ error) {
	copies, err := r.readCopies(ctx, q)
	return clustersOf(copies.Items), copies.Gaps, err
}

func (r *run) readCopies(ctx context.Context, q view.Query) (view.Copies, error) {
	scope := r.scope
	scope.LastKnown = true
	request, err := r.view.Resolve(ctx, r.Caller, scope, q)
	if err != nil {
		return view.Copies{}, err
	}
	copies, err := request.Find(ctx, view.GetOptions{})
	copies.Items = slices.DeleteFunc(copies.Items, func(item view.Item) bool { return r.memberNamed(item.Cluster()) == nil })
	return copies, err
}

func clustersOf(items []view.Item) (clusters []string) {
	for _, item := range items {
		clusters = append(clusters, item.Cluster())
	}
	return clusters
}
