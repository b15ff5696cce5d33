package cache_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
)

func TestATypeWithoutVersionsIsListedAgainAndAgain(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.serve(custom(0, "v1"))
		var items atomic.Pointer[[]object]
		set := func(data string) { items.Store(&[]object{{"metadata": object{"name": "a"}, "data": data}}) }
		set("1")
		answer(r.west, pages, func() *http.Response { return listOf("", "", *items.Load()...) })
		things := r.open(custom(0, "v1"), "")
		expectEvents := things.watch()
		things.expectAfter(time.Minute, fleet.Synced)
		expectEvents("")
		set("2")
		things.expectAfter(promised, fleet.Synced)
		expectEvents("~a@west")

		for _, code := range []int{http.StatusInternalServerError, 0} {
			undo := failLists(r.west, things.Resource, code)
			things.expectAfter(promised, fleet.Stale)
			undo()
			things.expectAfter(retried, fleet.Synced)
		}
	})
}

// The reader that waits for a write runs beside the reflector that brings it, so one write seldom shows a wrong order.
func TestAReadAfterAWriteToATypeWithoutVersionsHasNoGap(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.serve(custom(0, "v1"))
		var items atomic.Pointer[[]object]
		items.Store(&[]object{})
		answer(r.west, pages, func() *http.Response { return listOf("", "", *items.Load()...) })
		things := r.open(custom(0, "v1"), "")
		for write := 1; write <= 400; write++ {
			want := []object{{"metadata": object{"name": "a"}}}[:write%2]
			items.Store(&want)
			r.Cache.CatchUp(r.Context(), things.Resource, r.member("west"), "", "a", cache.Outcome{})
			if gaps := things.AwaitSync(r.Context(), time.Now().Add(cache.FirstWait), everyCluster, ""); len(gaps) > 0 || things.held() != len(want) {
				r.Fatalf("a read after write %d has the gaps %+v and %d objects, want none and %d", write, gaps, things.held(), len(want))
			}
		}
	})
}

func TestAListThatLosesItsVersionDeletesNothing(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.serve(custom(0, "v1"))
		r.west.Put(custom(0, "v1"), "", "a", nil)
		things := r.open(custom(0, "v1"), "")
		answer(r.west, pages, func() *http.Response { return listOf("", "") })
		r.west.ExpireWatches()
		advance(time.Minute)
		things.expect("a@west", "west:Stale")
	})
}
