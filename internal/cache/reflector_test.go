package cache_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
)

type object = map[string]any

func listOf(version, next string, items ...object) *http.Response {
	return cachetest.Reply(http.StatusOK, object{"kind": "List", "metadata": object{"resourceVersion": version, "continue": next}, "items": append([]object{}, items...)})
}

// answer gives the matching requests the reply of a function.
func answer(m *cachetest.Member, match func(cachetest.Request) bool, reply func() *http.Response) (undo func()) {
	return m.Intercept(func(r cachetest.Request) (*http.Response, error) {
		if !match(r) {
			return nil, nil
		}
		return reply(), nil
	})
}

func TestAWatchThatRanOutIsResumedUnlessTheVersionWentBack(t *testing.T) {
	simulate(t, cache.Options{WatchTimeout: 10 * time.Second}, func(r *rig) {
		all := r.open(pods, "")
		expectEvents := all.watch()
		put(r.west, "shop/a")
		version := put(r.west, "shop/a")
		all.expectAfter(time.Minute, fleet.Synced)
		r.west.Delete(pods, "shop", "a")
		expectEvents("+shop/a@west ~shop/a@west -shop/a@west")
		watches := r.west.Requests(cachetest.Matching("watch", pods))
		if from := watches[len(watches)-1].HTTP.URL.Query().Get("resourceVersion"); len(watches) < 3 || from != version {
			r.Errorf("the last of %d watches began at %s, want %s", len(watches), from, version)
		}
		r.expectPages(1)

		answer(r.west, checks, func() *http.Response { return listOf("1", "") })
		advance(retried + time.Second)
		if len(r.west.Requests(pages)) == 1 {
			r.Error("a member whose version went back was not listed again")
		}
	})
}

func TestABrokenWatchIsFollowedByAListOfWhichOnlyDifferencesShow(t *testing.T) {
	for name, end := range map[string]func(*cachetest.Member){"cut": (*cachetest.Member).CutWatches, "410": (*cachetest.Member).ExpireWatches} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				put(r.west, "shop/changed", "shop/deleted", "shop/reborn", "shop/same")
				all := r.open(pods, "")
				expectEvents := all.watch()
				release := r.west.HoldWatches()
				r.west.Delete(pods, "shop", "deleted")
				r.west.Delete(pods, "shop", "reborn")
				put(r.west, "shop/added", "shop/changed", "shop/reborn")
				end(r.west)
				release()
				all.expect("shop/changed@west shop/deleted@west shop/reborn@west shop/same@west", "west:Stale")

				all.expectAfter(time.Second, fleet.Synced)
				expectEvents("+shop/added@west ~shop/changed@west -shop/reborn@west +shop/reborn@west -shop/deleted@west")
				r.expectPages(2)
			})
		})
	}
}

func TestAListThatFailsHalfWayDeletesNothing(t *testing.T) {
	for name, reply := range map[string]func() *http.Response{
		"an error":            func() *http.Response { return cachetest.Reply(http.StatusGone, nil) },
		"the same page again": func() *http.Response { return listOf("200", "next") },
		"no version":          func() *http.Response { return listOf("", "") },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				put(r.west, "shop/a")
				all := r.open(pods, "")
				answer(r.west, pages, func() *http.Response { return listOf("200", "next") })
				answer(r.west, func(r cachetest.Request) bool { return r.HTTP.URL.Query().Has("continue") }, reply)
				r.west.CutWatches()
				advance(retried)
				all.expect("shop/a@west", "west:Stale")
			})
		})
	}
}

func TestAListIsReadInPages(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		for n := range 501 {
			put(r.west, fmt.Sprint("shop/p", n))
		}
		if held := r.open(pods, "").held(); held != 501 {
			r.Errorf("got %d objects", held)
		}
		r.expectPages(2)
	})
}

func TestFailedListsAreRetriedEverLaterUntilAWatchHasLasted(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		attempts := make(chan time.Time, 100)
		undo := answer(r.west, pages, func() *http.Response {
			attempts <- time.Now()
			return cachetest.Reply(http.StatusInternalServerError, nil)
		})
		all := r.open(pods, "")
		last, least := <-attempts, 100*time.Millisecond
		for range 10 {
			next := <-attempts
			if pause := next.Sub(last); pause < least || pause > least*3/2 {
				r.Fatalf("paused for %s, want %s and up to half more", pause, least)
			}
			last, least = next, min(2*least, 10*time.Second)
		}
		all.expect("", "west:Unsynced")

		undo()
		all.expectAfter(2*retried, fleet.Synced)
		r.west.CutWatches()
		all.expectAfter(0, fleet.Stale)
		all.expectAfter(151*time.Millisecond, fleet.Synced)
	})
}

func TestAListThatBringsNothingForAMinuteIsGivenUp(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.west.Hang(pages)
		all := r.open(pods, "")
		all.expectAfter(59*time.Second, fleet.Syncing)
		all.expectAfter(2*time.Second, fleet.Unsynced)
		r.expectPages(2)
	})
}

func TestSixteenListsRunAtOnceAndSilentOnesGiveWay(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		members := []*cachetest.Member{r.east, r.west}
		for n := range 18 {
			members = append(members, r.Add(fmt.Sprint("m", n)))
		}
		for _, m := range members {
			m.Hang(pages)
		}
		r.open(pods, "")
		for _, want := range []int{16, 20} {
			got := 0
			for _, m := range members {
				got += len(m.Requests(pages))
			}
			if got != want {
				r.Errorf("%d members have been asked, want %d", got, want)
			}
			advance(time.Second)
		}
	})
}

func TestObjectsThatCannotBeStoredAreLeftOutAndNamed(t *testing.T) {
	for name, bad := range map[string]func(*cachetest.Member) (namespace string){
		"too large": func(m *cachetest.Member) string {
			m.Put(pods, "shop", "bad", object{"data": noise(8 << 10)})
			return "shop"
		},
		"no namespace": func(m *cachetest.Member) string { m.Put(pods, "", "bad", nil); return "" },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{MaxObjectBytes: 4 << 10}, func(r *rig) {
				namespace := bad(r.west)
				put(r.west, "shop/good")
				all := r.open(pods, "")
				all.expect("shop/good@west", "west:Partial")
				r.west.Delete(pods, namespace, "bad")
				all.expectAfter(3*time.Minute, fleet.Synced)

				bad(r.west)
				if status := all.expectAfter(0, fleet.Partial); !strings.HasPrefix(status.Message, "1 left out") || status.OverLimit {
					r.Errorf("got %+v", status)
				}
			})
		})
	}
}

func TestAMembersWarningsAreKeptWhileItIsFollowed(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		answer(r.west, pages, func() *http.Response {
			resp := listOf("100", "")
			resp.Header["Warning"] = []string{`299 - "old"`, `299 - "deprecated"`, `299 - "old"`}
			return resp
		})
		all := r.open(pods, "")
		if got := all.Warnings(everyCluster); !slices.Equal(got, []string{"deprecated", "old"}) {
			r.Errorf("got %q", got)
		}
		if got := all.Warnings(onlyEast); len(got) > 0 {
			r.Errorf("a reader of east got %q", got)
		}
		r.Set.Remove("west")
		advance(time.Second)
		if got := all.Warnings(everyCluster); len(got) > 0 {
			r.Errorf("got %q from a removed member", got)
		}
	})
}
