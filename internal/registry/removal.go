package registry

import (
	"context"
	"path"

	clientv3 "go.etcd.io/etcd/client/v3"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

// Removals returns the Options.RecordRemoval that writes to etcd. An agent's identity is good for as long as a
// Cluster of its UID exists, so a restore must know which not to bring back. The record is that UID and
// the name. It is never encrypted, since a restore has no keys.
func Removals(kv clientv3.KV, prefix string) func(context.Context, *clusterv1alpha1.Cluster) error {
	return func(ctx context.Context, c *clusterv1alpha1.Cluster) error {
		if _, err := kv.Put(ctx, path.Join("/", prefix, etcd.RemovedKey, string(c.UID)), c.Name); err != nil {
			return apistatus.Unavailable("record the removal of cluster %q in etcd: %v; try again", c.Name, err)
		}
		return nil
	}
}

// clusterStore records the removal of an agent's Cluster before it takes effect.
type clusterStore struct {
	redactingStore
	record func(context.Context, *clusterv1alpha1.Cluster) error
}

func (s clusterStore) Delete(ctx context.Context, name string, check rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	return s.redactingStore.Delete(ctx, name, s.recording(check, options), options)
}

func (s clusterStore) DeleteCollection(ctx context.Context, check rest.ValidateObjectFunc, options *metav1.DeleteOptions, selection *metainternalversion.ListOptions) (runtime.Object, error) {
	return s.redactingStore.DeleteCollection(ctx, s.recording(check, options), options, selection)
}

// recording extends the check that the store makes last, after the request's preconditions.
func (s clusterStore) recording(check rest.ValidateObjectFunc, options *metav1.DeleteOptions) rest.ValidateObjectFunc {
	if s.record == nil || options != nil && len(options.DryRun) > 0 {
		return check
	}
	return func(ctx context.Context, object runtime.Object) error {
		if err := check(ctx, object); err != nil {
			return err
		}
		if c := object.(*clusterv1alpha1.Cluster); c.UsesAgent() {
			return s.record(ctx, c)
		}
		return nil
	}
}
