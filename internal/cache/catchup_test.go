package cache_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
)

// byName selects the lists with which the cache fetches a written object.
func byName(r cachetest.Request) bool { return r.Verb == "list" && r.Name != "" }

// catchUp reports a write to a pod in west's namespace shop, and wants that to take a time.
func (r *rig) catchUp(name string, outcome cache.Outcome, took time.Duration) {
	r.Helper()
	began := time.Now()
	r.Cache.CatchUp(r.Context(), pods, r.member("west"), "shop", name, outcome)
	if time.Since(began) != took {
		r.Fatalf("catching up took %s, want %s", time.Since(began), took)
	}
}

func TestAWriteWaitsForItsEvent(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.catchUp("a", cache.Outcome{Version: "1"}, 0) // nothing is cached, so there is nothing to wait for
		all := r.open(pods, "")
		const delay = 100 * time.Millisecond
		time.AfterFunc(delay, r.west.HoldWatches())
		r.catchUp("a", cache.Outcome{Version: put(r.west, "shop/a")}, delay)

		time.AfterFunc(delay, r.west.HoldWatches())
		before, uid := r.Cache.Before(pods, r.member("west"), "shop", "a"), r.west.Delete(pods, "shop", "a")
		r.catchUp("a", cache.Removed(before, uid), delay)
		all.expect("", "")
		if len(r.west.Requests(byName)) > 0 {
			r.Error("an object was fetched although the watch brought it")
		}
	})
}

func TestAWriteThatTheWatchDoesNotBringIsFetched(t *testing.T) {
	for _, told := range []bool{true, false} {
		t.Run(fmt.Sprint("the reply tells the outcome: ", told), func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				put(r.west, "shop/a", "shop/b")
				all := r.open(pods, "")
				expectEvents := all.watch()
				release := r.west.HoldWatches()
				version := put(r.west, "shop/a", "shop/b", "shop/a")
				changed := cache.Outcome{Version: version}
				removed := cache.Removed(r.Cache.Before(pods, r.member("west"), "shop", "b"), r.west.Delete(pods, "shop", "b"))
				if !told {
					changed, removed = cache.Outcome{}, cache.Outcome{}
				}
				r.catchUp("a", changed, 500*time.Millisecond)
				r.catchUp("b", removed, 500*time.Millisecond)
				all.expect("shop/a@west", "")
				expectEvents("~shop/a@west -shop/b@west")

				release()
				expectEvents("") // the watch's older states do not come back
				if got := all.Store.Named("shop", "a", "west")[0].MemberVersion(); got != version {
					r.Errorf("got the version %s, want %s", got, version)
				}
				put(r.west, "shop/b")
				expectEvents("+shop/b@west")
				r.expectPages(1)
			})
		})
	}
}

func TestAWriteThatCannotBeFetchedIsAGapInItsNamespaceUntilItArrives(t *testing.T) {
	for _, by := range []string{"watch", "fetch"} {
		simulate(t, cache.Options{}, func(r *rig) {
			shop, bank := r.open(pods, "shop"), r.open(pods, "bank")
			undo := map[string]func(){"watch": r.west.HoldWatches(), "fetch": r.west.Throttle(byName, time.Second)}
			r.catchUp("a", cache.Outcome{Version: put(r.west, "shop/a")}, 500*time.Millisecond)
			shop.expect("", "west:Syncing behind")
			bank.await(cache.FirstWait, everyCluster, 0, "")
			shop.await(cache.FirstWait, everyCluster, cache.FirstWait, "west:Syncing behind")

			undo[by]()
			advance(map[string]time.Duration{"watch": time.Second, "fetch": retried}[by])
			shop.expect("shop/a@west", "")
			r.expectPages(1)
		})
	}
}

func TestALaterWriteHoldsNoRequestPastItsDeadline(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		shop := r.open(pods, "shop")
		r.west.Throttle(watches, time.Minute)
		r.west.CutWatches()
		advance(time.Second)
		time.AfterFunc(time.Second, func() { r.Cache.CatchUp(r.Context(), pods, r.member("west"), "shop", "a", cache.Outcome{}) })
		r.catchUp("a", cache.Outcome{}, 0)
		shop.await(cache.FirstWait, onlyWest, cache.FirstWait, "west:Stale behind")
	})
}

func TestAWriteWhileTheWatchIsCutShowsWithoutAList(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		shop := r.open(pods, "shop")
		r.west.HoldWatches()
		r.west.CutWatches()
		advance(time.Millisecond)
		r.catchUp("a", cache.Outcome{Version: put(r.west, "shop/a")}, 0)
		shop.AwaitSync(r.Context(), time.Now().Add(cache.FirstWait), everyCluster, "shop")
		shop.expect("shop/a@west", "")
		r.expectPages(1)
	})
}

func TestAListForAWriteDoesNotWaitForTheBackOff(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		shop := r.open(pods, "shop")
		r.west.HoldWatches()
		r.west.Fail(byName, http.StatusBadRequest)
		for range 10 {
			version := put(r.west, "shop/a")
			r.catchUp("a", cache.Outcome{Version: version}, 500*time.Millisecond)
			shop.expect("shop/a@west", "")
			if got := shop.Store.Named("shop", "a", "west")[0].MemberVersion(); got != version {
				r.Fatalf("got the version %s, want %s", got, version)
			}
		}
	})
}

func TestAWriteDuringAListIsNotLost(t *testing.T) {
	for _, writes := range []int{1, 1100} { // the second is more than are remembered by name
		simulate(t, cache.Options{}, func(r *rig) {
			r.west.HoldWatches()
			undo := answer(r.west, pages, func() *http.Response {
				time.Sleep(time.Second)
				return listOf("100", "")
			})
			shop := r.open(pods, "shop")
			undo()
			advance(time.Millisecond)
			for n := 1; n < writes; n++ {
				r.catchUp(fmt.Sprint("gone", n), cache.Outcome{}, 0)
			}
			r.catchUp("a", cache.Outcome{Version: put(r.west, "shop/a")}, 0)
			shop.expect("", "west:Syncing behind")
			shop.AwaitSync(r.Context(), time.Now().Add(cache.FirstWait), everyCluster, "shop")
			shop.expect("shop/a@west", "")
		})
	}
}

func TestAFetchDoesNotAskForTheCRDOfColumnsThatAreKnown(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		things := custom(0, "v1")
		r.serve(things)
		answer(r.west, func(r cachetest.Request) bool { return pages(r) || byName(r) }, func() *http.Response {
			return cachetest.Reply(http.StatusOK, object{
				"kind": "Table", "metadata": object{"resourceVersion": "100"}, "columnDefinitions": []object{{"name": "Due", "type": "date"}},
			})
		})
		r.open(things, "")
		definitions := func(r cachetest.Request) bool { return r.Resource == "customresourcedefinitions" }
		r.expectRequests(definitions, 2) // its identity, and the column's path
		r.Cache.CatchUp(r.Context(), things, r.member("west"), "", "a", cache.Outcome{})
		r.expectRequests(byName, 1)
		r.expectRequests(definitions, 2)
	})
}

func TestAWriteShowsInEveryCachedVersionOfItsType(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.serve(custom(0, "v1"), custom(0, "v2"))
		v2 := r.open(custom(0, "v2"), "")
		r.west.HoldWatches()
		r.Cache.CatchUp(r.Context(), custom(0, "v1"), r.member("west"), "", "a", cache.Outcome{Version: r.west.Put(custom(0, "v1"), "", "a", nil)})
		v2.expect("a@west", "")
	})
}

func TestAWriteToATypeThatDiscoveryLacksIsNotTakenForAbsent(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		things := r.open(custom(0, "v1"), "")
		r.west.Serve(things.Resource)
		r.Cache.CatchUp(r.Context(), things.Resource, r.member("west"), "", "a", cache.Outcome{Version: r.west.Put(things.Resource, "", "a", nil)})
		things.AwaitSync(r.Context(), time.Now().Add(cache.FirstWait), everyCluster, "")
		if things.held() != 1 {
			r.Error("a read after the write does not show it")
		}
	})
}
