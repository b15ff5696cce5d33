package cache_test

import (
	"fmt"
	"io"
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

func TestAnExpiredWatchIsFollowedByAListOfWhichOnlyDifferencesShow(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/changed", "shop/deleted", "shop/reborn", "shop/same")
		all := r.open(pods, "")
		expectEvents := all.watch()
		release := r.west.HoldWatches()
		r.west.Delete(pods, "shop", "deleted")
		r.west.Delete(pods, "shop", "reborn")
		put(r.west, "shop/added", "shop/changed", "shop/reborn")
		r.west.ExpireWatches()
		release()
		all.expect("shop/changed@west shop/deleted@west shop/reborn@west shop/same@west", "west:Stale")

		all.expectAfter(time.Second, fleet.Synced)
		expectEvents("+shop/added@west ~shop/changed@west -shop/reborn@west +shop/reborn@west -shop/deleted@west")
		r.expectPages(2)
	})
}

func TestACutWatchIsResumedWithEveryEventAndNoList(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 200 * time.Millisecond} {
		simulate(t, cache.Options{}, func(r *rig) {
			r.west.Intercept(func(cachetest.Request) (*http.Response, error) {
				time.Sleep(roundTrip)
				return nil, nil
			})
			put(r.west, "shop/a", "shop/b")
			all := r.open(pods, "")
			all.expectAfter(time.Second, fleet.Synced)
			expectEvents := all.watch()
			r.west.CutWatches()
			put(r.west, "shop/a", "shop/a")
			r.west.Delete(pods, "shop", "b")
			r.west.Put(cachetest.ConfigMaps, "shop", "a", nil) // the watch cannot reach the member's version
			all.expect("shop/a@west shop/b@west", "west:Stale")

			all.expectAfter(500*time.Millisecond+4*roundTrip, fleet.Synced)
			expectEvents("~shop/a@west ~shop/a@west -shop/b@west")
			all.expectAfter(time.Minute, fleet.Synced)
			r.expectPages(1)
			r.expectRequests(comparisons, 0)
		})
	}
}

// watchOf answers a watch with some lines, one each tenth of a second, and then ends it or stays silent.
func watchOf(r cachetest.Request, end bool, lines ...string) *http.Response {
	body, w := io.Pipe()
	go func() {
		defer func() { _ = w.Close() }()
		for _, line := range lines {
			time.Sleep(100 * time.Millisecond)
			_, _ = io.WriteString(w, line+"\n")
		}
		if !end {
			<-r.HTTP.Context().Done()
		}
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: body}
}

func TestAResumedWatchIsAGapWhileMissedEventsArrive(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		all := r.open(pods, "")
		r.west.CutWatches()
		var lines []string
		for range 20 {
			lines = append(lines, fmt.Sprintf(`{"type":"ADDED","object":{"metadata":{"namespace":"shop","name":"a","resourceVersion":%q}}}`, put(r.west, "shop/a")))
		}
		r.west.Intercept(func(r cachetest.Request) (*http.Response, error) {
			if !watches(r) {
				return nil, nil
			}
			return watchOf(r, false, lines...), nil
		})
		for range 20 {
			all.expectAfter(100*time.Millisecond, fleet.Stale)
		}
		all.expectAfter(250*time.Millisecond, fleet.Synced)
	})
}

func TestAListGetsPastAnEventThatEndsEveryWatch(t *testing.T) {
	for _, line := range []string{`{"type":"ERROR","object":{"kind":"Status","code":500}}`, `{"type":"ADDED"{"type":"ADDED"}`} {
		simulate(t, cache.Options{}, func(r *rig) {
			r.west.Intercept(func(r cachetest.Request) (*http.Response, error) {
				if !watches(r) || r.HTTP.URL.Query().Get("resourceVersion") != "100" {
					return nil, nil
				}
				return watchOf(r, true, line), nil
			})
			all := r.open(pods, "")
			put(r.west, "shop/a")
			advance(2 * time.Second)
			all.expect("shop/a@west", "")
			r.expectPages(2)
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
				r.west.ExpireWatches()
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
			last, least = next, min(2*least, 20*time.Second)
		}
		all.expect("", "west:Unsynced")

		undo()
		all.expectAfter(retried+promised, fleet.Synced)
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
