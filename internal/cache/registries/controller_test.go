package registries

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/api/fleet"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/inventory/inventorytest"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// scripted is a cache with one cluster in a chosen state.
type scripted struct {
	given atomic.Pointer[[]*searchv1alpha1.ResourceRegistry]
	state atomic.Pointer[fleet.SyncState]
	asked atomic.Int64
}

func (c *scripted) SetRegistries(all []*searchv1alpha1.ResourceRegistry) { c.given.Store(&all) }

func (c *scripted) RegistryStatus(*searchv1alpha1.ResourceRegistry) []searchv1alpha1.ClusterSync {
	c.asked.Add(1)
	return []searchv1alpha1.ClusterSync{clusterIn("east", *c.state.Load())}
}

func clusterIn(name string, state fleet.SyncState) searchv1alpha1.ClusterSync {
	return searchv1alpha1.ClusterSync{Name: name, Resources: []searchv1alpha1.ResourceSync{{APIVersion: "v1", Kind: "Pod", State: string(state)}}}
}

type countingWriter struct {
	StatusWriter
	writes atomic.Int64
}

func (w *countingWriter) UpdateStatus(ctx context.Context, r *searchv1alpha1.ResourceRegistry, o metav1.UpdateOptions) (*searchv1alpha1.ResourceRegistry, error) {
	w.writes.Add(1)
	return w.StatusWriter.UpdateStatus(ctx, r, o)
}

func TestController(t *testing.T) {
	_, client := inventorytest.StartRegistry(t, 0)
	cache, writer := &scripted{}, &countingWriter{StatusWriter: client.Registries()}
	cache.state.Store(new(fleet.Syncing))
	c := New(Options{Registries: client.RegistryInformer(), Writer: writer, Cache: cache})
	inventorytest.Run(t, c.Run, c.Lead)

	must := func(_ *searchv1alpha1.ResourceRegistry, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	awaitGiven := func(want int) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			if given := cache.given.Load(); given == nil || len(*given) != want {
				return fmt.Errorf("the cache has %v, want %d registries", given, want)
			}
			return nil
		})
	}
	awaitStatus := func(reason string, backendStore bool) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			r, err := client.Registries().Get(t.Context(), "pods", metav1.GetOptions{})
			if err != nil {
				return err
			}
			synced := meta.FindStatusCondition(r.Status.Conditions, conditionSynced)
			if synced == nil || synced.Reason != reason || (synced.Status == metav1.ConditionTrue) != (reason == "Synced") ||
				synced.ObservedGeneration != r.Generation || r.Status.Clusters[0].Name != "east" ||
				meta.IsStatusConditionFalse(r.Status.Conditions, conditionBackendStore) != backendStore {
				return fmt.Errorf("the status is %+v", r.Status)
			}
			return nil
		})
	}
	awaitChecks := func() {
		t.Helper()
		target := cache.asked.Load() + 3
		fleettest.Eventually(t, func() error {
			if cache.asked.Load() < target {
				return fmt.Errorf("the cache was asked %d times", cache.asked.Load())
			}
			return nil
		})
	}

	awaitGiven(0)
	must(client.Registries().Create(t.Context(), &searchv1alpha1.ResourceRegistry{
		ObjectMeta: metav1.ObjectMeta{Name: "pods"},
		Spec: searchv1alpha1.ResourceRegistrySpec{BackendStore: &searchv1alpha1.BackendStoreConfig{
			OpenSearch: &searchv1alpha1.OpenSearchConfig{Addresses: []string{"https://127.0.0.1:1"}},
		}},
	}, metav1.CreateOptions{}))
	awaitGiven(1)
	awaitStatus("Syncing", true)
	cache.state.Store(new(fleet.Stale))
	awaitStatus("Incomplete", true)
	cache.state.Store(new(fleet.Synced))
	must(client.Registries().Patch(t.Context(), "pods", types.MergePatchType, []byte(`{"spec":{"backendStore":null}}`), metav1.PatchOptions{}))
	awaitStatus("Synced", false)

	awaitChecks()
	writes, given := writer.writes.Load(), cache.given.Load()
	awaitChecks()
	if writer.writes.Load() != writes || cache.given.Load() != given {
		t.Error("the controller is busy although nothing changed")
	}

	must(nil, client.Registries().Delete(t.Context(), "pods", metav1.DeleteOptions{}))
	awaitGiven(0)
}

func TestLargeFleetKeepsItsFailuresInTheStatus(t *testing.T) {
	var clusters []searchv1alpha1.ClusterSync
	for i := range 5000 {
		clusters = append(clusters, clusterIn(fmt.Sprint("c", i), fleet.Synced))
	}
	status := statusOf(&searchv1alpha1.ResourceRegistry{}, append(clusters, clusterIn("last", fleet.Refused)))
	listed := slices.ContainsFunc(status.Clusters, func(c searchv1alpha1.ClusterSync) bool { return c.Name == "last" })
	if message := status.Conditions[0].Message; len(status.Clusters) != maxResourceEntries || !listed || !strings.HasPrefix(message, "1 of 5001 clusters are not synced: last;") {
		t.Errorf("%d clusters, the failing one listed: %t, message %q", len(status.Clusters), listed, message)
	}
}
