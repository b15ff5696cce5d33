package recorder

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// clusterLogBytes bounds the changes to Clusters that wait to be recorded.
const clusterLogBytes = 4 << 20

// clusterFeed keeps the gateway's own Clusters in a store, so that they are recorded as a member's objects are.
type clusterFeed struct {
	store   *store.Store
	gateway *store.Cluster
	objects *object.Type
	synced  func() bool
}

func newClusterFeed(informer toolscache.SharedInformer, clock *store.Clock) (*clusterFeed, error) {
	c := &clusterFeed{store: store.New(clock, store.NewBudget(clusterLogBytes, clusterLogBytes)), gateway: store.NewCluster("", nil)}
	c.objects = object.NewPassingType(clusterv1alpha1.SchemeGroupVersion.WithKind(history.Clusters().Kind))
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: c.put, UpdateFunc: func(_, cluster any) { c.put(cluster) },
		DeleteFunc: func(cluster any) {
			if name, err := toolscache.DeletionHandlingObjectToName(cluster); err == nil {
				c.store.Delete(object.NewKey("", name.Name, ""))
			}
		},
	})
	if err == nil {
		c.synced = registration.HasSynced
	}
	return c, err
}

// put stores a Cluster without its logins, and without the parts of its status that change by themselves.
func (c *clusterFeed) put(informed any) {
	cluster := *redact.Cluster(informed.(*clusterv1alpha1.Cluster))
	cluster.TypeMeta = metav1.TypeMeta{}
	cluster.Status = clusterv1alpha1.ClusterStatus{KubernetesVersion: cluster.Status.KubernetesVersion, Conditions: cluster.Status.Conditions}
	cluster.ManagedFields = slices.DeleteFunc(slices.Clone(cluster.ManagedFields), func(e metav1.ManagedFieldsEntry) bool { return e.Subresource == "status" })
	text, _ := json.Marshal(&cluster) // it came from JSON
	decoder := object.Decoder{Type: c.objects, MaxBytes: len(text)}
	draft, err := decoder.ReadObject(text)
	if err != nil {
		return // the registry accepts no name that a store does not
	}
	if held := c.store.Named("", cluster.Name, ""); len(held) == 0 || held[0].Digest().Content != draft.Digest().Content {
		c.store.Put(c.gateway, decoder.Pack())
	}
}

func (t *term) addClusterFeed(ctx context.Context) error {
	typ, err := t.writer.Type(ctx, history.Clusters())
	if err != nil {
		return err
	}
	gateway, err := t.writer.Cluster(ctx, member.Identity{}, nil)
	f := &feed{typ: typ, store: t.clusters.store}
	t.addFeed(f)
	f.streams[t.clusters.gateway] = &stream{
		Stream: history.Stream{Type: typ, Cluster: gateway}, feed: f, cluster: t.clusters.gateway, status: cache.Status{State: fleet.Synced},
	}
	return err
}
