package cli

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// The heap may grow past its live size by this many bytes before it is collected, or by this
// share of it, whichever is more. Go's default would double a large cache.
const (
	headroomBytes   = 32 << 20
	headroomPercent = 20
)

// tuneGC adjusts the garbage collector's target to the size of the heap until ctx ends.
// Most of the heap is compressed bytes, which hold no pointers, so collecting often is cheap.
// An operator's GOGC wins.
func tuneGC(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	current := 100
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(samples)
		if percent := gcPercent(samples[0].Value.Uint64(), samples[1].Value.Uint64()); percent != current {
			current = percent
			debug.SetGCPercent(current)
		}
	}, time.Second)
}

// gcPercent returns the GOGC that leaves the headroom. The runtime takes that share of the stacks too.
func gcPercent(live, stacks uint64) int {
	headroom := max(headroomBytes, live*headroomPercent/100)
	percent := int(100 * headroom / max(live+stacks, headroom))
	return max(5, (percent+2)/5*5) // a change stops the world, so small ones are skipped
}
