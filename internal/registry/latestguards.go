package registry

import (
	"context"
	"encoding/json"
	"maps"
	"path"
	"strconv"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/types"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

// LatestGuards tells every replica of a change to a guard, ahead of the informer of Clusters. Nothing says how far that is
// behind, whereas a Follower knows. It holds copies with the version of their Cluster, and is in no backup.
type LatestGuards struct {
	*etcd.Follower
	kv   clientv3.KV
	root string

	mu     sync.RWMutex // guards byName
	byName map[string]guardsCopy
}

// guardsCopy holds the guards' annotations of one version of a Cluster.
type guardsCopy struct {
	UID         types.UID         `json:"uid"`
	Version     int64             `json:"version"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

func versionOf(c *clusterv1alpha1.Cluster) int64 {
	version, _ := strconv.ParseInt(c.ResourceVersion, 10, 64) // one that is not stored has none
	return version
}

// NewLatestGuards reads the copies. Call Run to follow them.
func NewLatestGuards(ctx context.Context, client *clientv3.Client, prefix string) (*LatestGuards, error) {
	l := &LatestGuards{kv: client, root: path.Join("/", prefix, etcd.GuardsKey) + "/", byName: map[string]guardsCopy{}}
	l.Follower = etcd.NewFollower(client, l.root, func(values map[string][]byte, whole bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if whole {
			clear(l.byName)
		}
		for name, value := range values {
			var copied guardsCopy
			_ = json.Unmarshal(value, &copied) // what is left has no UID, and so is no Cluster's
			l.byName[name] = copied
		}
	})
	return l, l.List(ctx)
}

func (l *LatestGuards) copyOf(c *clusterv1alpha1.Cluster) (_ guardsCopy, found bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	copied, found := l.byName[c.Name]
	return copied, found && copied.UID == c.UID
}

// Of returns the guards of a Cluster, or those of a later version of it.
func (l *LatestGuards) Of(c *clusterv1alpha1.Cluster) fleet.Guards {
	if copied, found := l.copyOf(c); found && copied.Version > versionOf(c) {
		return fleet.GuardsOf(copied.Annotations)
	}
	return fleet.GuardsOf(c.Annotations)
}

// announce copies the guards of a Cluster that has just been stored, if they have changed or the copy has others. It
// returns once this replica applies them.
func (l *LatestGuards) announce(ctx context.Context, c *clusterv1alpha1.Cluster, changed bool) error {
	next := guardsCopy{UID: c.UID, Version: versionOf(c), Annotations: map[string]string{}}
	for _, key := range guardAnnotations() {
		if value, set := c.Annotations[key]; set {
			next.Annotations[key] = value
		}
	}
	if known, found := l.copyOf(c); !changed && (!found || maps.Equal(known.Annotations, next.Annotations)) {
		return nil
	}
	err := etcd.Update(ctx, l.kv, l.root+c.Name, "the copy of a guard", func(stored []byte, _ bool) ([]byte, error) {
		var old guardsCopy
		if json.Unmarshal(stored, &old) == nil && old.Version >= next.Version {
			return nil, nil
		}
		return json.Marshal(next)
	})
	if err != nil {
		return err
	}
	return l.CatchUp(ctx)
}
