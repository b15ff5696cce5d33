package cli

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// The heap may grow past its live size by this many bytes before it is collected, or by this
// share of it, whichever is more. Go's default would double a large cache.
const (
	headroomBytes   = 64 << 20
	headroomPercent = 35
)

// paceCollector keeps the garbage collector's headroom in step with the cache until ctx ends.
// Most of the heap is compressed bytes, which hold no pointers, so collecting often is cheap.
// An operator's GOGC wins.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for current := 100; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		metrics.Read(live)
		percent := max(headroomPercent, int(100*headroomBytes/max(live[0].Value.Uint64(), headroomBytes)))
		percent /= 5
		if percent*5 != current { // a change stops the world, so small ones are skipped
			current = percent * 5
			debug.SetGCPercent(current)
		}
	}
}
