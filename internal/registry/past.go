package registry

import (
	"context"
	"encoding/json"
	"time"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// A History is the registry's link to the record of changes.
type History interface {
	// PastClusters returns the JSON of those that the caller's credential reaches, if the request of ctx is about the past.
	PastClusters(ctx context.Context) (clusters [][]byte, isPast bool, _ error)
	// Now returns the time that the request of ctx is about.
	Now(ctx context.Context) time.Time
	// WroteCluster is told of a caller's write that has succeeded. deletes says that it was a deletion.
	WroteCluster(ctx context.Context, result metav1.Object, sent time.Time, deletes bool)
}

// listPast returns the selected Clusters of a request about the past, and nil for any other request.
func (s clusterStore) listPast(ctx context.Context, options *metainternalversion.ListOptions) (*clusterv1alpha1.ClusterList, error) {
	if s.opts.History == nil {
		return nil, nil
	}
	clusters, isPast, err := s.opts.History.PastClusters(ctx)
	if !isPast || err != nil {
		return nil, err
	}
	list := &clusterv1alpha1.ClusterList{Items: []clusterv1alpha1.Cluster{}}
	for _, text := range clusters {
		var c clusterv1alpha1.Cluster
		if err := json.Unmarshal(text, &c); err != nil {
			return nil, err
		}
		set, fields, _ := selectableByName(&c)
		if (options.LabelSelector == nil || options.LabelSelector.Matches(set)) && (options.FieldSelector == nil || options.FieldSelector.Matches(fields)) {
			list.Items = append(list.Items, c)
		}
	}
	return list, nil
}

// ConvertToTable counts ages from the time that the request is about.
func (s clusterStore) ConvertToTable(ctx context.Context, object, options runtime.Object) (*metav1.Table, error) {
	if s.opts.History == nil {
		return s.redactingStore.ConvertToTable(ctx, object, options)
	}
	return clusterTable().convertAt(s.opts.History.Now(ctx), object, options)
}

// noteWrite tells the history of the result of a caller's write, which may be a list.
func (s clusterStore) noteWrite(ctx context.Context, result runtime.Object, sent time.Time, dryRun []string, deletes bool) {
	if caller, known := request.UserFrom(ctx); s.opts.History == nil || len(dryRun) > 0 || !known || caller.GetName() == user.APIServerUser {
		return
	}
	switch result := result.(type) {
	case *clusterv1alpha1.Cluster:
		s.opts.History.WroteCluster(ctx, result, sent, deletes)
	case *clusterv1alpha1.ClusterList:
		for i := range result.Items {
			s.opts.History.WroteCluster(ctx, &result.Items[i], sent, deletes)
		}
	case *metav1.Status:
		if result.Details != nil {
			s.opts.History.WroteCluster(ctx, &metav1.ObjectMeta{Name: result.Details.Name, UID: result.Details.UID}, sent, deletes)
		}
	}
}
