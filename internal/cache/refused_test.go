package cache_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
)

// refuse has west forbid the gateway pods in some namespaces, where "" is the whole cluster.
func (r *rig) refuse(namespaces ...string) (undo func()) {
	undo = r.west.Fail(podsIn(namespaces...), http.StatusForbidden)
	r.west.CutWatches()
	advance(retried)
	return undo
}

func TestARefusingClusterIsHiddenUntilItIsListedAgain(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.east, "shop/a")
		put(r.west, "shop/a")
		all := r.open(pods, "")
		expectEvents := all.watch()
		previous := all.RefusedClusters("")
		if !previous.Empty() || previous.Stale() || previous.StatusChanged() {
			r.Fatalf("before any refusal, got %+v", previous)
		}
		expectChange := func(hidden bool) {
			r.Helper()
			before := r.Cache.Clock().Now()
			now := all.RefusedClusters("")
			if !previous.StatusChanged() || !previous.Stale() || now.Stale() || previous.Hides(r.member("west").Cluster) == hidden {
				r.Fatalf("the earlier value %+v has changed, or does not tell of %+v", previous, now)
			}
			if since := now.Since(onlyWest); since <= before || since > r.Cache.Clock().Now() || now.Since(onlyEast) != 0 {
				r.Fatalf("got %+v after version %d", now, before)
			}
			if again := all.RefusedClusters(""); now.Stale() || again.Since(onlyWest) != now.Since(onlyWest) {
				r.Fatal("asking again counts as a change")
			}
			previous = now
		}

		undo := r.refuse("")
		expectChange(true)
		all.expect("shop/a@east", "west:Refused")

		undo()
		advance(retried)
		expectChange(false)
		all.expect("shop/a@east shop/a@west", "")
		expectEvents("")
	})
}

func TestAnotherFailureAfterARefusalShowsNothing(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/a")
		all := r.open(pods, "")
		undo := r.refuse("") // nobody reads meanwhile
		r.west.Fail(pages, http.StatusInternalServerError)
		undo()
		advance(retried)
		all.expect("", "west:Stale")
		r.open(pods, "shop").expect("", "west:Stale")
	})
}

func TestARemovedClusterStaysHiddenUntilItsObjectsAreGone(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/a")
		all := r.open(pods, "")
		r.refuse("")
		all.expect("", "west:Refused")
		defer holdARequest(r.west)()
		west := r.member("west")
		r.Set.Remove("west")
		advance(time.Second)
		all.expect("", "")
		if !all.Holds(west.Cluster, "") {
			r.Error("the objects went too early for this test")
		}
	})
}

func TestOneRefusalOfAStartingServerHidesNothing(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/a")
		all := r.open(pods, "")
		undo := r.west.Fail(podsIn(""), http.StatusForbidden)
		ready := r.west.Fail(func(r cachetest.Request) bool { return r.Path == "/readyz" }, http.StatusInternalServerError)
		r.west.CutWatches()
		advance(time.Minute)
		all.expect("shop/a@west", "west:Stale")
		undo()
		ready()
		all.expectAfter(retried, fleet.Synced)
		if !all.RefusedClusters("").Empty() {
			r.Error("the cluster has been hidden")
		}
	})
}

func TestAnEmptyTypeOfAStartingServerIsBackAsSoonAsThatIsReady(t *testing.T) {
	for _, listed := range []bool{true, false} {
		simulate(t, cache.Options{}, func(r *rig) {
			if listed {
				r.open(pods, "")
			}
			started := r.west.Fail(everything, http.StatusForbidden)
			r.west.CutWatches()
			all := r.open(pods, "")
			advance(time.Minute)
			refused := len(r.west.Requests(pages))
			started()
			all.expectAfter(2500*time.Millisecond, fleet.Synced)
			r.expectPages(refused + map[bool]int{false: 1}[listed])
		})
	}
}

func TestAClusterThatRefusesFromTheStartChangesNoView(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.refuse("")
		all := r.open(pods, "")
		all.expect("", "west:Refused")
		if !all.RefusedClusters("").Empty() {
			r.Error("a cluster without objects is hidden, which would end watches for nothing")
		}
	})
}

func TestARefusingClusterIsFollowedInTheNamespacesThatReadersAskFor(t *testing.T) {
	simulate(t, cache.Options{Idle: time.Minute}, func(r *rig) {
		put(r.west, "bank/a", "shop/a")
		all := r.open(pods, "")
		undo := r.refuse("", "bank")

		answerShop := r.west.Hang(podsIn("shop"))
		shop := r.open(pods, "shop")
		shop.expect("", "west:Syncing") // what is left of the cluster-wide list stays hidden
		answerShop()
		put(r.west, "bank/b", "shop/b")
		shop.expect("shop/a@west shop/b@west", "")
		all.expect("", "west:Refused")
		if shop.Since <= all.Since {
			r.Error("a watch of the namespace could resume from before it was followed")
		}

		bank := r.open(pods, "bank")
		advance(time.Second)
		bank.expect("", "west:Refused")

		shop.Release()
		advance(2 * time.Minute)
		shop.expect("", "west:Refused")
		if open := r.west.OpenWatches(); open != 0 {
			r.Errorf("%d watches are open for a namespace that nobody reads", open)
		}

		shop = r.open(pods, "shop")
		undo()
		advance(retried)
		all.expect("bank/a@west bank/b@west shop/a@west shop/b@west", "")
		bank.expect("bank/a@west bank/b@west", "")
		if open := r.west.OpenWatches(); open != 1 {
			r.Errorf("%d watches are open, want only the cluster-wide one", open)
		}
	})
}
