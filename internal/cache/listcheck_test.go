package cache_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
)

// promised is the time within which a member that fails without breaking a connection is named.
const promised = 11 * time.Second

func TestASilentWatchIsNamedWhileListsFail(t *testing.T) {
	for name, tc := range map[string]struct {
		code    int
		want    fleet.SyncState
		relists bool
	}{
		"an error":   {http.StatusInternalServerError, fleet.Stale, true},
		"a refusal":  {http.StatusForbidden, fleet.Refused, true},
		"no answer":  {-1, fleet.Stale, false},
		"throttling": {http.StatusTooManyRequests, fleet.Stale, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				lease := r.open(1)
				r.expectAfter(time.Minute, lease, fleet.Synced)
				r.west.set("a", "last")
				r.west.with(func() { r.west.listCode = tc.code })
				if status := r.expectAfter(promised, lease, tc.want); status.Message == "" || r.held(lease) != 1 {
					r.Errorf("got %+v and %d objects, want a cause and the last known one", status, r.held(lease))
				}
				r.expectAfter(time.Minute, lease, tc.want)

				r.west.with(func() { r.west.listCode = 0 })
				r.expectAfter(2*time.Minute, lease, fleet.Synced)
				if lists, _ := r.west.counts("things1"); lists > 1 != tc.relists {
					r.Errorf("the type was listed %d times", lists)
				}
			})
		})
	}
}

func TestOneFailedListIsNoGap(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		lease := r.open(1)
		r.west.with(func() { r.west.listCode = http.StatusInternalServerError })
		for checks := 0; checks == 0; _, checks = r.west.counts("things1") {
			time.Sleep(100 * time.Millisecond)
		}
		r.west.with(func() { r.west.listCode = 0 })
		r.expectAfter(promised, lease, fleet.Synced)
		if lists, _ := r.west.counts("things1"); lists != 1 {
			r.Errorf("the type was listed %d times", lists)
		}
	})
}

func TestAWatchThatBringsChangesCostsNoList(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		lease := r.open(1)
		for range 20 {
			r.west.set("a", time.Now().String())
			r.expectAfter(3*time.Second, lease, fleet.Synced)
		}
		if _, checks := r.west.counts("things1"); checks > 0 {
			r.Errorf("got %d lists of one object", checks)
		}
	})
}

func TestManySilentTypesCostLittleAndDelayNoConvertedOne(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		for n := 1; n < simulatedTypes; n++ {
			r.open(n)
		}
		converted := r.open(0)
		time.Sleep(time.Minute)
		r.west.with(func() { clear(r.west.checks) })
		time.Sleep(2 * time.Minute)
		total := 0
		for n := range simulatedTypes {
			_, checks := r.west.counts(simulatedType(n).GVR.Resource)
			if total += checks; checks == 0 {
				r.Errorf("type %d was not checked", n)
			}
		}
		if total > 6*120 {
			r.Errorf("the member got %d requests in 120 s", total)
		}
		r.west.with(func() { r.west.listCode = http.StatusInternalServerError })
		r.expectAfter(promised, converted, fleet.Stale)
	})
}
