package cache_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

func TestARestoredMemberConverges(t *testing.T) {
	other := func(m *cachetest.Member) { m.Put(cachetest.ConfigMaps, "shop", "a", nil) }
	labelled := func(value string) func(*cachetest.Member) {
		return func(m *cachetest.Member) {
			m.Put(pods, "shop", "a", object{"metadata": object{"labels": object{"l": value}}})
		}
	}
	created := func(m *cachetest.Member) { put(m, "shop/b") }
	for name, tc := range map[string]struct {
		undone, instead func(*cachetest.Member)
		events          string
	}{
		"its version went back":            {created, func(*cachetest.Member) {}, "-shop/b@west"},
		"an object is gone":                {created, other, "-shop/b@west"},
		"an object is new":                 {other, created, "+shop/b@west"},
		"an object is older":               {labelled("x"), other, "~shop/a@west"},
		"a version has another UID":        {created, created, "-shop/b@west +shop/b@west"},
		"a version has different metadata": {labelled("x"), labelled("y"), "~shop/a@west"},
	} {
		for _, showsStart := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				simulate(t, cache.Options{}, func(r *rig) {
					if !showsStart {
						r.west.Fail(startTimes, http.StatusForbidden)
					}
					put(r.west, "shop/a")
					restore := r.west.Snapshot()
					tc.undone(r.west)
					all := r.open(pods, "")
					expectEvents := all.watch()
					restore()
					tc.instead(r.west)
					all.expectAfter(4*time.Second, fleet.Synced)
					expectEvents(tc.events)
				})
			})
		}
	}
}

func TestACutIsCauseUnlessAKnownServerAnswers(t *testing.T) {
	const metric = "#\nprocess_start_time_seconds "
	for name, tc := range map[string]struct {
		replies     []string // one before the list, and one after each cut
		comparisons int
	}{
		"the same":            {[]string{metric + "1.5e+09\n", metric + "1.5e+09\n"}, 0},
		"two that take turns": {[]string{metric + "1\n", metric + "2\n", metric + "1\n", metric + "2\n"}, 1},
		"no start time":       {[]string{"ok", "ok"}, 1},
		"a start time of 0":   {[]string{metric + "0\n", metric + "0\n"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				for _, reply := range tc.replies {
					answer(r.west, startTimes, func() *http.Response {
						return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(reply))}
					})
					r.west.CutWatches()
					r.open(pods, "").expectAfter(retried, fleet.Synced)
				}
				r.expectRequests(comparisons, tc.comparisons)
			})
		})
	}
}

func TestEventsOnTheirWayAreNoDifference(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/changed", "shop/deleted", "shop/same")
		all := r.open(pods, "")
		before(r.west, comparisons, func() {
			time.AfterFunc(time.Second, r.west.HoldWatches())
			put(r.west, "shop/added", "shop/changed")
			r.west.Delete(pods, "shop", "deleted")
		})
		r.west.Restart()
		advance(time.Minute)
		all.expect("shop/added@west shop/changed@west shop/same@west", "")
		r.expectPages(1)
		r.expectRequests(comparisons, 1)

		r.west.CutWatches() // the new server is known by now
		advance(time.Minute)
		r.expectRequests(comparisons, 1)
	})
}

func TestAMembersTypesShareOneQuestionAndAreComparedInTurnWithRBACFirst(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		types := []member.Resource{pods, cachetest.Secrets, cachetest.Roles, cachetest.ConfigMaps, cachetest.ClusterRoleBindings}
		for _, resource := range types {
			r.open(resource, "")
		}
		r.expectRequests(startTimes, 1)
		r.west.CutWatches()
		advance(time.Minute)
		r.expectRequests(startTimes, 2)

		var last atomic.Int64
		answer(r.west, comparisons, func() *http.Response {
			if now := time.Now().UnixMilli(); now-last.Swap(now) < 100 {
				r.Error("two comparisons went without a pause")
			}
			return nil
		})
		r.west.Restart()
		advance(2 * time.Second)
		r.expectRequests(comparisons, len(types))
		if first := r.west.Requests(comparisons)[:2]; slices.ContainsFunc(first, func(r cachetest.Request) bool { return r.APIGroup != rbacv1.GroupName }) {
			r.Errorf("the first comparisons were of %s and %s", first[0].Resource, first[1].Resource)
		}
		r.west.Restart()
		advance(2 * time.Second)
		r.expectRequests(comparisons, len(types)) // each type has just had one
		advance(retried)
		r.expectRequests(comparisons, 2*len(types))
		r.expectPages(len(types))
	})
}

func TestAComparisonThatFailsIsAGap(t *testing.T) {
	for code, lists := range map[int]int{http.StatusTooManyRequests: 1, http.StatusInternalServerError: 2, http.StatusNotAcceptable: 2} {
		simulate(t, cache.Options{}, func(r *rig) {
			all := r.open(pods, "")
			undo := r.west.Fail(comparisons, code)
			r.west.Restart()
			all.expectAfter(promised, map[int]fleet.SyncState{1: fleet.Stale, 2: fleet.Synced}[lists])
			undo()
			all.expectAfter(time.Minute, fleet.Synced)
			r.expectPages(lists)
		})
	}
}

func TestACustomResourceIsListedAgainUnlessItsCRDIsTheSame(t *testing.T) {
	things := custom(0, "v1")
	definitions := func(r cachetest.Request) bool { return r.Resource == "customresourcedefinitions" }
	for name, tc := range map[string]struct {
		after time.Duration
		end   func(*cachetest.Member)
		lists int
	}{
		"the same":   {0, (*cachetest.Member).CutWatches, 1},
		"edited":     {time.Minute, func(m *cachetest.Member) { m.EditDefinition(things) }, 2},
		"unreadable": {0, func(m *cachetest.Member) { m.Fail(definitions, http.StatusForbidden); m.CutWatches() }, 2},
		"throttled": {0, func(m *cachetest.Member) {
			time.AfterFunc(3*time.Second, m.Throttle(definitions, time.Second))
			m.CutWatches()
		}, 1},
		"edited just before the list":   {time.Second, (*cachetest.Member).EndWatches, 2},
		"the same, long after the list": {time.Minute, (*cachetest.Member).EndWatches, 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				r.serve(things)
				all := r.open(things, "")
				advance(tc.after)
				tc.end(r.west)
				all.expectAfter(promised, fleet.Synced)
				r.expectPages(tc.lists)
			})
		})
	}
}

func TestAnAggregatedAPIIsListedAgainAfterACutButNotAfterA429(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		things := custom(0, "v1")
		r.west.Aggregate(things.GVR.GroupVersion())
		r.serve(things)
		time.AfterFunc(5*time.Second, r.west.Throttle(watches, time.Second))
		all := r.open(things, "")
		all.expectAfter(retried, fleet.Synced)
		r.expectPages(1)
		r.expectRequests(comparisons, 1) // the member's API server is not its server
		r.west.CutWatches()
		all.expectAfter(time.Second, fleet.Synced)
		r.expectPages(2)
	})
}
