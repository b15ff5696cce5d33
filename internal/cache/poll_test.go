package cache_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

func TestATypeWithoutVersionsIsListedAgainAndAgain(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.west.with(func() { r.west.unversioned = true })
		r.west.set("a", "1")
		lease := r.open(1)
		r.expectAfter(0, lease, fleet.Synced)
		version := func() int64 { return lease.Store.Named("", "a", "west")[0].Version }
		first := version()
		if r.expectAfter(time.Minute, lease, fleet.Synced); version() != first {
			r.Error("an unchanged object has made an event")
		}
		r.west.set("a", "2")
		if r.expectAfter(promised, lease, fleet.Synced); version() == first {
			r.Error("a change has not arrived")
		}

		for _, code := range []int{http.StatusInternalServerError, -1} {
			r.west.with(func() { r.west.listCode = code })
			r.expectAfter(promised, lease, fleet.Stale)
			r.west.with(func() { r.west.listCode = 0 })
			r.expectAfter(2*time.Minute, lease, fleet.Synced)
		}

		r.west.set("a", "")
		r.CatchUp(r.Context(), lease.Resource, r.Members().Get("west"), "", "a", cache.Outcome{})
		if gaps := lease.Await(r.Context(), func(*store.Cluster) bool { return true }, ""); len(gaps) > 0 || r.held(lease) != 0 {
			r.Errorf("a read after a write has the gaps %+v and %d objects", gaps, r.held(lease))
		}
	})
}

func TestAListThatLosesItsVersionDeletesNothing(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.west.set("a", "1")
		lease := r.open(1)
		r.west.with(func() { r.west.listCode = http.StatusInternalServerError })
		r.expectAfter(promised, lease, fleet.Stale)
		r.west.with(func() { r.west.listCode, r.west.unversioned, r.west.objects = 0, true, nil })
		if r.expectAfter(time.Minute, lease, fleet.Stale); r.held(lease) != 1 {
			r.Error("the last known object is gone")
		}
	})
}
