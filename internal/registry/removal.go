package registry

import (
	"context"
	"path"

	clientv3 "go.etcd.io/etcd/client/v3"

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
