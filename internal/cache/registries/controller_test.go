package registries

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	fakesource "k8s.io/client-go/tools/cache/testing"

	"github.com/fleetgate/fleetgate/api/fleet"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
)

// scripted is a cache with one cluster in a chosen state.
type scripted struct {
	given atomic.Pointer[[]*searchv1alpha1.ResourceRegistry]
	state atomic.Pointer[fleet.SyncState]
}

func (c *scripted) SetRegistries(all []*searchv1alpha1.ResourceRegistry) { c.given.Store(&all) }

func (c *scripted) RegistryStatus(*searchv1alpha1.ResourceRegistry) []searchv1alpha1.ClusterSync {
	return []searchv1alpha1.ClusterSync{clusterIn("east", *c.state.Load())}
}

func clusterIn(name string, state fleet.SyncState) searchv1alpha1.ClusterSync {
	return searchv1alpha1.ClusterSync{Name: name, Resources: []searchv1alpha1.ResourceSync{{APIVersion: "v1", Kind: "Pod", State: string(state)}}}
}

// server holds the registries, and counts the attempts to write a status.
type server struct {
	*fakesource.FakeControllerSource
	writes  atomic.Int64
	failing atomic.Bool
}

func (s *server) UpdateStatus(_ context.Context, r *searchv1alpha1.ResourceRegistry, _ metav1.UpdateOptions) (*searchv1alpha1.ResourceRegistry, error) {
	s.writes.Add(1)
	if s.failing.Load() {
		return nil, errors.New("etcd is down")
	}
	s.Modify(r.DeepCopy())
	return r, nil
}

func TestController(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, fake := &server{FakeControllerSource: fakesource.NewFakeControllerSource()}, &scripted{}
		defer api.Shutdown()
		fake.state.Store(new(fleet.Syncing))
		informer := cache.NewSharedInformer(api, &searchv1alpha1.ResourceRegistry{}, 0)
		var clustersKnown atomic.Bool
		c := &Controller{Registries: informer, Writer: api, Cache: fake, ClustersKnown: clustersKnown.Load}
		ctx, stop := context.WithCancel(t.Context())
		var running errgroup.Group
		running.Go(func() error { informer.RunWithContext(ctx); return nil })
		running.Go(func() error { return c.Run(ctx) })
		running.Go(func() error { return c.Lead(ctx) })
		defer func() {
			stop()
			if err := running.Wait(); err != nil {
				t.Error(err)
			}
		}()

		expectGiven := func(want int) {
			t.Helper()
			time.Sleep(time.Second)
			if given := fake.given.Load(); given == nil || len(*given) != want {
				t.Fatalf("the cache has %v, want %d registries", given, want)
			}
		}
		expectStatus := func(reason string, backendStore bool) *searchv1alpha1.ResourceRegistry {
			t.Helper()
			time.Sleep(maxRetryPause + time.Second)
			synctest.Wait() // the controller ticks at this very instant
			r := informer.GetStore().List()[0].(*searchv1alpha1.ResourceRegistry)
			synced := meta.FindStatusCondition(r.Status.Conditions, conditionSynced)
			if synced == nil || synced.Reason != reason || (synced.Status == metav1.ConditionTrue) != (reason == "Synced") ||
				synced.ObservedGeneration != r.Generation || r.Status.Clusters[0].Name != "east" ||
				meta.IsStatusConditionFalse(r.Status.Conditions, conditionBackendStore) != backendStore {
				t.Fatalf("the status is %+v", r.Status)
			}
			return r.DeepCopy()
		}

		expectGiven(0)
		api.Add(&searchv1alpha1.ResourceRegistry{
			ObjectMeta: metav1.ObjectMeta{Name: "pods", Generation: 1},
			Spec:       searchv1alpha1.ResourceRegistrySpec{BackendStore: &searchv1alpha1.BackendStoreConfig{}},
		})
		expectGiven(1)
		if api.writes.Load() > 0 {
			t.Error("a status was written before the clusters were known")
		}
		clustersKnown.Store(true)
		expectStatus("Syncing", true)

		api.failing.Store(true)
		fake.state.Store(new(fleet.Stale))
		time.Sleep(time.Minute)
		if writes := api.writes.Load(); writes < 5 || writes > 15 {
			t.Errorf("a failing write was tried %d times in a minute", writes)
		}
		api.failing.Store(false)
		r := expectStatus("Incomplete", true)

		fake.state.Store(new(fleet.Synced))
		r.Spec.BackendStore, r.Generation = nil, 2
		api.Modify(r)
		r = expectStatus("Synced", false)

		writes, given := api.writes.Load(), fake.given.Load()
		time.Sleep(time.Minute)
		if api.writes.Load() != writes || fake.given.Load() != given {
			t.Error("the controller is busy although nothing changed")
		}

		api.Delete(r)
		expectGiven(0)
	})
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
