package cache_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

// restart takes west's positions through JSON into a new cache, whose reader it returns. Between the two, it calls meanwhile.
func (r reader) restart(meanwhile func(), edits ...func(*member.Spec)) (next reader, since time.Time) {
	r.Helper()
	since = time.Now()
	taken, entries := r.Contents(r.member("west"))
	var positions map[string]cache.Position
	text, err := json.Marshal(taken)
	if err := errors.Join(err, json.Unmarshal(text, &positions)); err != nil {
		r.Fatal(err)
	}
	r.Set.Remove("east")
	r.Set.Remove("west")
	advance(time.Minute)
	meanwhile()

	r.Fleet = cachetest.Start(r.T, cache.Options{})
	r.Apply(r.east)
	r.Apply(r.west, edits...)
	return reader{r.rig, r.Cache.OpenAt(r.Resource, r.member("west"), positions, entries, since), ""}, since
}

func TestAPositionIsResumedWithoutAList(t *testing.T) {
	for _, restarted := range []bool{false, true} {
		simulate(t, cache.Options{}, func(r *rig) {
			put(r.west, "shop/a", "shop/b")
			var open func()
			all, _ := r.open(pods, "").restart(func() {
				r.west.Delete(pods, "shop", "b")
				if open = r.west.Hang(watches); restarted {
					r.west.Restart()
				}
			})
			all.expect("shop/a@west shop/b@west", "west:Syncing")
			open()
			advance(time.Minute)
			all.expect("shop/a@west", "")
			r.expectPages(1)
			r.expectRequests(comparisons, map[bool]int{true: 1}[restarted])
		})
	}
}

func TestObjectsAheadOfAPositionDoNotGoBack(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		all := r.open(pods, "")
		release := r.west.HoldWatches()
		put(r.west, "shop/a", "shop/a", "shop/b")
		r.west.Delete(pods, "shop", "b")
		r.catchUp("a", cache.Outcome{}, 500*time.Millisecond)
		r.catchUp("b", cache.Outcome{}, 0)
		all, _ = all.restart(func() {})
		expectEvents := all.watch()
		release()
		all.expectAfter(time.Second, fleet.Synced)
		expectEvents("")
		all.expect("shop/a@west", "")
	})
}

func TestRestoredObjectsOfAMemberThatIsDownAreStale(t *testing.T) {
	for _, connected := range []bool{true, false} {
		simulate(t, cache.Options{}, func(r *rig) {
			put(r.west, "shop/a")
			var start func()
			all, since := r.open(pods, "").restart(func() { start = r.west.Stop() }, func(spec *member.Spec) { spec.Withheld = !connected })
			if status := all.expectAfter(time.Minute, fleet.Stale); !status.Since.Equal(since) || status.Message == "" {
				r.Errorf("got %+v, want a cause and the age since %s", status, since)
			}
			all.expect("shop/a@west", "west:Stale")
			if positions, entries := all.Contents(r.member("west")); !positions[""].StaleSince.Equal(since) || len(entries) != 1 {
				r.Errorf("the next checkpoint would have %+v and %d objects", positions, len(entries))
			}
			start()
			r.Apply(r.west)
			all.expectAfter(3*time.Second, fleet.Synced)
			r.expectPages(1)
		})
	}
}

func TestWhatAPositionKeepsOfATypeThatIsNotWhole(t *testing.T) {
	for name, tc := range map[string]struct {
		before, after func(*rig)
		lastKnown     bool
	}{
		"a first list is partly stored": {before: func(r *rig) { r.west.Hang(laterPages) }},
		"it is refused":                 {after: func(r *rig) { r.refuse("") }},
		"a later list is partly stored": {after: func(r *rig) { r.west.Hang(laterPages); r.west.ExpireWatches() }, lastKnown: true},
		"an object is skipped":          {after: func(r *rig) { r.west.Put(pods, "", "bad", nil) }, lastKnown: true},
		"an object does not fit":        {after: func(r *rig) { r.west.Put(pods, "shop", "b", object{"data": noise(2 << 20)}) }, lastKnown: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{MaxClusterBytes: 1 << 20}, func(r *rig) {
				fillFirstPage(r.west)
				put(r.west, "shop/a")
				if tc.before != nil {
					tc.before(r)
				}
				all := r.open(pods, "")
				if tc.after != nil {
					tc.after(r)
				}
				advance(time.Second)
				positions, entries := all.Contents(r.member("west"))
				if position, kept := positions[""]; kept != tc.lastKnown || position.Version != "" || len(entries) > 0 != tc.lastKnown {
					r.Errorf("got %+v and %d objects", positions, len(entries))
				}
			})
		})
	}
}

func TestAFailedResumeShowsTheRestoredObjectsAsStale(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/a")
		all, since := r.open(pods, "").restart(func() { r.west.Fail(watches, http.StatusServiceUnavailable) })
		if status := all.expectAfter(time.Minute, fleet.Stale); !status.Since.Equal(since) || all.held() != 1 {
			r.Errorf("got %+v and %d objects", status, all.held())
		}
	})
}
