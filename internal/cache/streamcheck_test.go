package cache_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

// failLists answers a type's lists with a code, or not at all for zero.
func failLists(m *cachetest.Member, resource member.Resource, code int) (undo func()) {
	if code == 0 {
		return m.Hang(cachetest.Matching("list", resource))
	}
	return m.Fail(cachetest.Matching("list", resource), code)
}

func TestASilentWatchIsNamedWhileListsFail(t *testing.T) {
	for name, tc := range map[string]struct {
		code int
		want fleet.SyncState
		// What the member is asked for to make up for the failure.
		lists, comparisons int
	}{
		"an error":   {http.StatusInternalServerError, fleet.Stale, 0, 1},
		"a refusal":  {http.StatusForbidden, fleet.Refused, 1, 0},
		"no answer":  {0, fleet.Stale, 0, 0},
		"throttling": {http.StatusTooManyRequests, fleet.Stale, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				all := r.open(pods, "")
				all.expectAfter(time.Minute, fleet.Synced)
				put(r.west, "shop/a")
				undo := failLists(r.west, pods, tc.code)
				if status := all.expectAfter(promised, tc.want); status.Message == "" || all.held() != 1 {
					r.Errorf("got %+v and %d objects, want a cause and the last known one", status, all.held())
				}
				all.expectAfter(time.Minute, tc.want)

				undo()
				all.expectAfter(2*time.Minute, fleet.Synced)
				r.expectPages(1 + tc.lists)
				r.expectRequests(comparisons, tc.comparisons)
			})
		})
	}
}

func TestASilentWatchWhoseVersionWentBackIsListedAgain(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		all := r.open(pods, "")
		undo := answer(r.west, checks, func() *http.Response { return listOf("1", "") })
		advance(7 * time.Second)
		undo()
		all.expectAfter(time.Second, fleet.Synced)
		r.expectPages(2)
	})
}

func TestOneFailedListIsNoGap(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		all := r.open(pods, "")
		undo := r.west.Fail(checks, http.StatusInternalServerError)
		for len(r.west.Requests(checks)) == 0 {
			advance(100 * time.Millisecond)
		}
		undo()
		all.expectAfter(promised, fleet.Synced)
		r.expectPages(1)
	})
}

func TestAWatchThatBringsChangesCostsNoList(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		all := r.open(pods, "")
		for range 20 {
			put(r.west, "shop/a")
			all.expectAfter(3*time.Second, fleet.Synced)
		}
		if n := len(r.west.Requests(checks)); n > 0 {
			r.Errorf("got %d lists of one object", n)
		}
	})
}

func TestManySilentTypesCostLittleAndDelayNoConvertedOne(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		types := []member.Resource{custom(0, "v2")}
		for n := range 100 {
			types = append(types, custom(n, "v1"))
		}
		r.serve(types...)
		for _, resource := range types[2:] {
			r.open(resource, "")
		}
		converted := r.open(types[1], "")
		advance(30 * time.Second)
		before := len(r.west.Requests(checks))
		advance(time.Minute)
		sent, checked := r.west.Requests(checks)[before:], map[string]bool{}
		for _, request := range sent {
			checked[request.Resource] = true
		}
		if len(sent) > 6*60 || len(checked) != 100 {
			r.Errorf("the member got %d requests for %d types in 60 s", len(sent), len(checked))
		}
		failLists(r.west, converted.Resource, http.StatusInternalServerError)
		converted.expectAfter(promised, fleet.Stale)
	})
}

func TestAChangeThatAWatchOfRBACWithholdsArrivesWithinAMinute(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.west.Put(cachetest.RoleBindings, "shop", "readers", nil)
		undo := r.west.Intercept(func(q cachetest.Request) (*http.Response, error) {
			if !watches(q) {
				return nil, nil
			}
			silent, w := io.Pipe()
			context.AfterFunc(q.HTTP.Context(), func() { _ = w.CloseWithError(context.Canceled) })
			return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: silent}, nil
		})
		bindings := r.open(cachetest.RoleBindings, "")
		undo()
		r.west.Delete(cachetest.RoleBindings, "shop", "readers")
		advance(25 * time.Second)
		bindings.expect("shop/readers@west", "")
		advance(27 * time.Second)
		bindings.expect("", "")
		r.expectPages(1)
	})
}
