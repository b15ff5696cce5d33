package report

import (
	"context"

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
	scope := r.scope
	scope.LastKnown = true
	request, err := r.view.Resolve(ctx, r.Caller, scope, q)
	if err != nil {
		return nil, view.Gaps{}, err
	}
	copies, err := request.Find(ctx, view.GetOptions{})
	for _, item := range copies.Items {
		if r.memberNamed(item.Cluster()) != nil {
			clusters = append(clusters, item.Cluster())
		}
	}
	return clusters, copies.Gaps, err
}
