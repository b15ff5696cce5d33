package cache_test

import (
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
)

// register has a registry keep some namespaces' pods in the clusters with the label warm. It
// returns a reader of what is kept, who holds no lease.
func (r *rig) register(namespaces ...string) (reader, *searchv1alpha1.ResourceRegistry) {
	r.Helper()
	registry := &searchv1alpha1.ResourceRegistry{}
	registry.Spec.TargetCluster.LabelSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"warm": "yes"}}
	for _, namespace := range namespaces {
		registry.Spec.ResourceSelectors = append(registry.Spec.ResourceSelectors, searchv1alpha1.ResourceSelector{APIVersion: "v1", Kind: "Pod", Namespace: namespace})
	}
	r.Cache.SetRegistries([]*searchv1alpha1.ResourceRegistry{registry})
	synctest.Wait()
	t, known := r.Cache.Registered(pods.GVR)
	if t == nil || !known {
		r.Fatal("the type is not registered")
	}
	return reader{r, cache.Lease{Type: t}, cache.WarmNamespaces}, registry
}

var warmLabel = cachetest.Labels(map[string]string{"warm": "yes"})

func TestARegistryKeepsItsClustersAndNamespacesWithoutAReader(t *testing.T) {
	simulate(t, cache.Options{Idle: time.Minute}, func(r *rig) {
		put(r.east, "shop/a")
		put(r.west, "bank/a", "shop/a")
		r.Apply(r.west, warmLabel)
		warm, _ := r.register("shop")
		advance(2 * time.Minute)
		warm.expect("shop/a@west", "")
		first, east, west := warm.Coverage(), r.member("east").Cluster, r.member("west").Cluster
		if !first.Covers(west, "shop") || !first.Covers(west, cache.WarmNamespaces) || first.Covers(west, "") || first.Covers(east, "shop") {
			r.Errorf("got the coverage %+v", first)
		}
		if len(r.east.Requests(pages))+len(r.west.Requests(podsIn("", "bank"))) > 0 {
			r.Error("more was asked for than the registry names")
		}

		r.Apply(r.east, warmLabel)
		warm.expect("shop/a@east shop/a@west", "")
		if now := warm.Coverage(); now.Same(first) || now.Since != first.Since {
			r.Error("a further cluster must change the coverage, and end no watch")
		}

		before := r.Cache.Clock().Now()
		r.register("bank")
		warm.expect("bank/a@west", "")
		if warm.Coverage().Since <= before {
			r.Error("a watch could take the objects that left the coverage for deleted")
		}

		r.Cache.SetRegistries(nil)
		advance(retried)
		if r.Cache.Find(pods) != nil || r.west.OpenWatches() > 0 {
			r.Error("the type outlives its registry")
		}
	})
}

func TestAReaderWidensAWarmTypeUntilItIsIdle(t *testing.T) {
	simulate(t, cache.Options{Idle: time.Minute}, func(r *rig) {
		put(r.east, "shop/a")
		put(r.west, "bank/a", "shop/a")
		r.Apply(r.west, warmLabel)
		warm, _ := r.register("shop")
		all := r.open(pods, "")
		all.expect("bank/a@west shop/a@east shop/a@west", "")
		if open := r.west.OpenWatches(); open != 1 {
			r.Errorf("%d watches are open", open)
		}
		all.Release()
		advance(2 * time.Minute)
		warm.expect("shop/a@west", "")
		all.expect("shop/a@west", "east:Unsynced west:Unsynced")
	})
}

func TestARefusedNamespaceHidesAClusterFromTheReadersOfARegistry(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "bank/a", "shop/a")
		r.Apply(r.west, warmLabel)
		warm, _ := r.register("bank", "shop")
		r.west.Hang(podsIn("bank")) // the first gap is then not the refusal
		undo := r.refuse("shop")
		warm.expect("", "west:Stale")
		undo()
		advance(retried)
		warm.expect("bank/a@west shop/a@west", "west:Stale")
	})
}

func TestTheCacheIsWarmOnceEachListHasComeOrHadItsWait(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.Apply(r.west, warmLabel)
		undo := r.west.Hang(pages)
		if r.Cache.Warm() {
			r.Error("warm before the registries are known")
		}
		_, registry := r.register("")
		expect := func(warm bool, state string) {
			r.Helper()
			synctest.Wait()
			if status := r.Cache.RegistryStatus(registry); r.Cache.Warm() != warm || len(status) != 1 || status[0].Name != "west" || status[0].Resources[0].State != state {
				r.Errorf("got warm %t and %+v, want %t and %s", r.Cache.Warm(), status, warm, state)
			}
		}
		expect(false, "Syncing")
		advance(cache.FirstWait)
		expect(true, "Syncing")
		undo()
		expect(true, "Synced")
		r.west.Unserve(pods)
		advance(retried)
		expect(true, "Absent")
	})
}
