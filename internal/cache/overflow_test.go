package cache_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

const clusterLimit = 64 << 10

// noise returns about size bytes that do not compress.
func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

// fill gives a member some objects of about that size.
func fill(m *cachetest.Member, resource member.Resource, count, size int) {
	for n := range count {
		m.Put(resource, "shop", fmt.Sprintf("o%04d", n), object{"data": noise(size)})
	}
}

func (r reader) expectOverLimit() {
	r.Helper()
	status, bytes := r.expectAfter(0, fleet.Partial), r.member("west").Bytes()
	if !status.OverLimit || !strings.Contains(status.Message, "--max-cluster-bytes") || bytes > clusterLimit || bytes < clusterLimit/2 {
		r.Fatalf("got %+v with %d bytes", status, bytes)
	}
}

func TestAListPastTheLimitIsAGapUntilItFits(t *testing.T) {
	simulate(t, cache.Options{MaxClusterBytes: clusterLimit}, func(r *rig) {
		fill(r.east, pods, 20, 1000)
		fill(r.west, pods, 520, 200)
		all := r.open(pods, "")
		all.expectOverLimit()
		advance(4 * time.Minute)
		r.expectPages(1)

		// All that is stored goes, and some that was left out stays.
		for n := range 510 {
			r.west.Delete(pods, "shop", fmt.Sprintf("o%04d", n))
		}
		all.expectAfter(promised, fleet.Synced)
		if all.held() != 10 {
			r.Errorf("got %d objects, want 10", all.held())
		}
	})
}

func TestAWatchPastTheLimitIsAGapUntilItFits(t *testing.T) {
	simulate(t, cache.Options{MaxClusterBytes: clusterLimit}, func(r *rig) {
		all := r.open(pods, "")
		fill(r.west, pods, 20, 1000)
		all.expectAfter(0, fleet.Synced)
		r.west.Put(pods, "shop", "large", object{"data": noise(2 * clusterLimit)})
		all.expectAfter(time.Minute, fleet.Partial)
		r.west.Delete(pods, "shop", "large")
		all.expectAfter(promised, fleet.Synced)

		fill(r.west, pods, 20, 10000)
		all.expectOverLimit()
		fill(r.west, pods, 20, 1000)
		all.expectAfter(promised, fleet.Synced)
	})
}

func TestTheLimitCountsAllTypesWhileTheyAreCached(t *testing.T) {
	simulate(t, cache.Options{MaxClusterBytes: clusterLimit, Idle: time.Minute}, func(r *rig) {
		fill(r.west, pods, 35, 1000)
		fill(r.west, cachetest.ConfigMaps, 35, 1000)
		first := r.open(pods, "")
		second := r.open(cachetest.ConfigMaps, "")
		first.expectAfter(0, fleet.Synced)
		second.expectOverLimit()

		first.Release()
		second.expectAfter(2*time.Minute, fleet.Synced)
		if west := r.member("west"); west.Bytes() != second.Store.Usage(west.Cluster).Bytes {
			r.Errorf("west counts %d bytes, and holds %+v", west.Bytes(), second.Store.Usage(west.Cluster))
		}
	})
}
