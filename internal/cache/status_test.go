package cache_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// await wants AwaitSync, with a deadline that far ahead, to take a time and return some gaps.
func (r reader) await(deadline time.Duration, selects func(*store.Cluster) bool, took time.Duration, gaps string) {
	r.Helper()
	began := time.Now()
	got := describe(r.AwaitSync(r.Context(), began.Add(deadline), selects, r.namespace))
	if time.Since(began) != took || got != gaps {
		r.Fatalf("got the gaps %q after %s, want %q after %s", got, time.Since(began), gaps, took)
	}
}

func onlyEast(cluster *store.Cluster) bool { return cluster.Name == "east" }
func onlyWest(cluster *store.Cluster) bool { return cluster.Name == "west" }

// trickle has a member's lists bring one byte a second, and end after that many seconds.
func trickle(m *cachetest.Member, seconds int) {
	m.Intercept(func(r cachetest.Request) (*http.Response, error) {
		if !pages(r) {
			return nil, nil
		}
		body, w := io.Pipe()
		go func() {
			defer func() { _ = w.Close() }()
			for range seconds {
				_, _ = io.WriteString(w, " ")
				select {
				case <-time.After(time.Second):
				case <-r.HTTP.Context().Done():
					return
				}
			}
			_, _ = io.WriteString(w, `{"kind":"PodList","metadata":{"resourceVersion":"100"},"items":[]}`)
		}()
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	})
}

func TestTheFirstWait(t *testing.T) {
	const second = time.Second
	silent := func(m *cachetest.Member) { m.Hang(pages) }
	failing := func(m *cachetest.Member) { m.Fail(pages, http.StatusInternalServerError) }
	slow := func(seconds int) func(*cachetest.Member) { return func(m *cachetest.Member) { trickle(m, seconds) } }
	prompt := slow(0)
	for name, tc := range map[string]struct {
		east, west     func(*cachetest.Member)
		deadline, took time.Duration
		gaps           string
	}{
		"is over when all have answered":            {prompt, slow(1), 2 * second, second, ""},
		"is not for a failed list":                  {prompt, failing, 2 * second, 0, "west:Unsynced"},
		"gives a silent member two seconds":         {prompt, silent, time.Minute, 2 * second, "west:Syncing"},
		"lets a slow list delay no other for long":  {prompt, slow(10), time.Minute, 2 * second, "west:Syncing"},
		"ends at the deadline with data to show":    {prompt, silent, second, second, "west:Syncing"},
		"ends at the deadline if data came by then": {slow(1), slow(10), 2 * second, 2 * second, "west:Syncing"},
		"outlasts the deadline with nothing":        {silent, silent, 0, 2 * second, "east:Syncing west:Syncing"},
		"goes on while the only list arrives":       {failing, slow(10), 2 * second, 10 * second, "east:Unsynced"},
		"ends two seconds after a late answer":      {slow(5), slow(20), 2 * second, 7 * second, "west:Syncing"},
		"ends although a list goes on for ever":     {failing, slow(1000), 2 * second, 32 * second, "east:Unsynced west:Syncing"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				tc.east(r.east)
				tc.west(r.west)
				r.open(pods, "").await(tc.deadline, everyCluster, tc.took, tc.gaps)
			})
		})
	}
}

func TestOnlyTheFirstReadersOfASilentMemberWait(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.east, "shop/a")
		put(r.west, "shop/a")
		undo := r.west.Hang(pages)
		all := r.open(pods, "")
		all.await(cache.FirstWait, onlyEast, 0, "")

		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		all.AwaitSync(ctx, time.Now().Add(cache.FirstWait), everyCluster, "")
		all.await(0, onlyWest, time.Second, "west:Syncing") // east's data is not this reader's
		all.await(cache.FirstWait, everyCluster, 0, "west:Syncing")
		all.expect("shop/a@east", "west:Syncing")

		undo()
		all.expect("shop/a@east shop/a@west", "")
	})
}
