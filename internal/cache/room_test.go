package cache_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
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

// fill gives a member objects of about 1 KB, or with a size of zero deletes them.
func (s *simulated) fill(from, to, size int) {
	for n := from; n < to; n++ {
		s.set(fmt.Sprintf("o%04d", n), noise(size))
	}
}

func (r *rig) expectOverLimit(lease cache.Lease) {
	r.Helper()
	status, bytes := r.expectAfter(0, lease, fleet.Partial), r.Members().Get("west").Bytes()
	if !status.OverLimit || !strings.Contains(status.Message, "--max-cluster-bytes") || bytes > clusterLimit || bytes < clusterLimit/2 {
		r.Fatalf("got %+v with %d bytes", status, bytes)
	}
}

func TestAListPastTheLimitIsAGapUntilItFits(t *testing.T) {
	simulate(t, cache.Options{MaxClusterBytes: clusterLimit}, func(r *rig) {
		r.east.fill(0, 20, 1000)
		r.west.fill(0, 1200, 1000)
		lease := r.open(1)
		r.expectOverLimit(lease)
		time.Sleep(4 * time.Minute)
		if lists, _ := r.west.counts("things1"); lists != 1 {
			r.Errorf("the member was asked for %d pages, want only the first", lists)
		}

		// All that is stored goes, and some that was left out stays.
		r.west.fill(0, 1190, 0)
		if r.expectAfter(promised, lease, fleet.Synced); r.held(lease) != 10 {
			r.Errorf("got %d objects, want 10", r.held(lease))
		}
	})
}

func TestAWatchPastTheLimitIsAGapUntilItFits(t *testing.T) {
	simulate(t, cache.Options{MaxClusterBytes: clusterLimit}, func(r *rig) {
		lease := r.open(1)
		r.west.fill(0, 20, 1000)
		r.expectAfter(0, lease, fleet.Synced)
		r.west.set("large", noise(2*clusterLimit))
		r.expectAfter(time.Minute, lease, fleet.Partial)
		r.west.set("large", "")
		r.expectAfter(promised, lease, fleet.Synced)

		r.west.fill(0, 20, 10000)
		r.expectOverLimit(lease)
		r.west.fill(0, 20, 1000)
		r.expectAfter(promised, lease, fleet.Synced)
	})
}

func TestTheLimitCountsAllTypesWhileTheyAreCached(t *testing.T) {
	simulate(t, cache.Options{MaxClusterBytes: clusterLimit, Idle: time.Minute}, func(r *rig) {
		r.west.fill(0, 35, 1000)
		first := r.open(1)
		second := r.open(2)
		r.expectAfter(0, first, fleet.Synced)
		r.expectOverLimit(second)

		first.Release()
		r.expectAfter(2*time.Minute, second, fleet.Synced)
		if west := r.Members().Get("west"); west.Bytes() != second.Store.Usage(west.Cluster).Bytes {
			r.Errorf("west counts %d bytes, and holds %+v", west.Bytes(), second.Store.Usage(west.Cluster))
		}
	})
}
