package cache_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

func TestATypeIsCachedOnceForAllReadersUntilItHasBeenIdle(t *testing.T) {
	simulate(t, cache.Options{Idle: time.Minute}, func(r *rig) {
		put(r.west, "shop/a")
		first, second := r.open(pods, ""), r.open(pods, "shop")
		first.Release()
		advance(2 * time.Minute)
		second.expect("shop/a@west", "")
		r.expectPages(1)

		second.Release()
		advance(50 * time.Second)
		first.Touch()
		advance(50 * time.Second)
		if r.Cache.Find(pods) != first.Type {
			r.Fatal("the type went although it was read")
		}
		advance(30 * time.Second)
		if r.Cache.Find(pods) != nil || r.west.OpenWatches() > 0 || r.member("west").Bytes() > 0 {
			r.Fatal("an idle type is still cached, watched or counted")
		}

		before := r.Cache.Clock().Now()
		again := r.open(pods, "")
		again.expect("shop/a@west", "")
		if again.Since <= before {
			r.Error("a watch could resume from when the type was not cached")
		}
	})
}

func TestPastTheLimitOfTypesAReaderIsRefusedUntilOneIsIdle(t *testing.T) {
	simulate(t, cache.Options{Idle: time.Minute, MaxTypes: 1}, func(r *rig) {
		r.open(pods, "").Release()
		if _, err := r.Cache.Open(cachetest.ConfigMaps, ""); !apierrors.IsTooManyRequests(err) || !strings.Contains(err.Error(), "--max-cached-types") {
			r.Errorf("got %v", err)
		}
		r.open(pods, "shop").Release()
		advance(2 * time.Minute)
		r.open(cachetest.ConfigMaps, "").expect("", "")
	})
}

func TestChangesAreKeptForTenMinutes(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		all := r.open(pods, "")
		before := r.Cache.Clock().Now()
		put(r.west, "shop/a")
		advance(9 * time.Minute)
		if _, err := all.Store.SnapshotAt(store.Selection{}, before); err != nil {
			r.Errorf("after 9 minutes: %v", err)
		}
		advance(2 * time.Minute)
		if _, err := all.Store.SnapshotAt(store.Selection{}, before); !errors.Is(err, store.ErrExpired) {
			r.Errorf("after 11 minutes: %v", err)
		}
	})
}
