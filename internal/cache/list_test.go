package cache_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

func laterPages(r cachetest.Request) bool { return pages(r) && r.HTTP.URL.Query().Has("continue") }

// fillFirstPage makes as many pods as one page holds. They come before those in the namespace shop.
func fillFirstPage(m *cachetest.Member) {
	for n := range 500 {
		put(m, fmt.Sprintf("bank/p%03d", n))
	}
}

// before calls do before the first matching request is served.
func before(m *cachetest.Member, match func(cachetest.Request) bool, do func()) {
	var once sync.Once
	answer(m, match, func() *http.Response {
		once.Do(do)
		return nil
	})
}

// expectVersions wants west's pods, given as NAMESPACE/NAME, at their versions, or absent for "".
func (r reader) expectVersions(want map[string]string) {
	r.Helper()
	for name, version := range want {
		namespace, name, _ := strings.Cut(name, "/")
		got := ""
		for _, e := range r.Store.Named(namespace, name, "west") {
			got = e.MemberVersion()
		}
		if got != version {
			r.Errorf("%s/%s is at version %q, want %q", namespace, name, got, version)
		}
	}
}

func TestOnlyTheFailedPageIsAskedForAgain(t *testing.T) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		simulate(t, cache.Options{}, func(r *rig) {
			fillFirstPage(r.west)
			put(r.west, "shop/a")
			undo := r.west.Fail(laterPages, code)
			all := r.open(pods, "")
			all.expectAfter(500*time.Millisecond, fleet.Unsynced)
			undo()
			if all.expectAfter(retried, fleet.Synced); all.held() != 501 {
				r.Errorf("got %d objects", all.held())
			}
			r.expectPages(1 + len(r.west.Requests(laterPages)))
		})
	}
}

func TestWhatABrokenFirstPageHasShownCanStillBeDeleted(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		undo := answer(r.west, pages, func() *http.Response {
			half := strings.NewReader(`{"kind":"PodList","items":[{"metadata":{"namespace":"shop","name":"gone","resourceVersion":"7"}},`)
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(io.MultiReader(half, iotest.ErrReader(errors.New("reset"))))}
		})
		all := r.open(pods, "")
		undo()
		advance(time.Second)
		all.expect("", "")
	})
}

func TestAListThatOutlivesItsTokenEndsAndTakesNothingBack(t *testing.T) {
	for _, watchesExpire := range []bool{false, true} {
		t.Run(fmt.Sprint("the first page's version is too old for a watch: ", watchesExpire), func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				fillFirstPage(r.west)
				put(r.west, "shop/changed", "shop/deleted", "shop/reborn", "shop/same")
				all, want := r.open(pods, ""), map[string]string{"bank/p001": "", "shop/deleted": ""}
				watcher, err := all.Store.Watch(r.Cache.Clock().Now(), store.Interest{})
				if err != nil {
					r.Fatal(err)
				}
				defer watcher.Close()
				before(r.west, laterPages, func() {
					put(r.west, "shop/changed", "shop/deleted", "shop/reborn")
					r.west.Delete(pods, "bank", "p001")
					r.west.Delete(pods, "shop", "deleted")
					r.west.Delete(pods, "shop", "reborn")
					for _, name := range []string{"bank/added", "bank/p000", "shop/added", "shop/changed", "shop/reborn"} {
						want[name] = put(r.west, name)
					}
					r.west.Compact(watchesExpire)
				})
				// The watch's state must win over that of a fetch which it overtakes.
				var overtaken atomic.Bool
				r.west.Intercept(func(req cachetest.Request) (*http.Response, error) {
					if req.Name != "p000" || overtaken.Swap(true) {
						return nil, nil
					}
					resp, err := r.west.RoundTrip(req.HTTP)
					want["bank/p000"] = put(r.west, "bank/p000")
					time.Sleep(time.Millisecond)
					return resp, err
				})
				r.west.ExpireWatches()
				all.expectAfter(5*time.Second, fleet.Synced)
				all.expectVersions(want)
				r.expectPages(2 + 3)
				r.expectRequests(byName, map[bool]int{true: 3 + 1}[watchesExpire])

				events, _, _, _ := watcher.Read(nil)
				for _, e := range events {
					if e.Cur != nil && (e.Cur.Name() == "deleted" || e.Prev != nil && e.Cur.MemberVersion() < e.Prev.MemberVersion()) {
						r.Errorf("%s went back to version %s", nameOf(e.Cur), e.Cur.MemberVersion())
					}
				}
			})
		})
	}
}

func TestALongListIsNotRepeatedWhenItsVersionIsTooOldForAWatch(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		fillFirstPage(r.west)
		put(r.west, "shop/a")
		before(r.west, laterPages, func() { time.Sleep(50 * time.Second) })
		want := map[string]string{}
		before(r.west, watches, func() {
			want["shop/a"] = put(r.west, "shop/a")
			r.west.Compact(true)
		})
		undo := r.west.Throttle(byName, time.Second)
		all := r.open(pods, "")
		all.expectAfter(time.Minute, fleet.Stale)
		undo()
		all.expectAfter(retried, fleet.Synced)
		all.expectVersions(want)
		r.expectPages(2)
	})
}

func TestAListWhoseTokenExpiresForGoodGoesWithoutPages(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		fillFirstPage(r.west)
		put(r.west, "shop/a")
		r.west.Fail(laterPages, http.StatusGone)
		all := r.open(pods, "")
		if all.expectAfter(time.Second, fleet.Synced); all.held() != 501 {
			r.Errorf("got %d objects", all.held())
		}
		r.expectPages(3)
	})
}
