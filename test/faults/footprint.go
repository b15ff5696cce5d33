package faults

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	// warmUp lets the clients fill the history, and the gateway pass through its periodic work.
	warmUp = time.Minute
	// coolDown outlasts the time for which the gateway keeps an idle connection.
	coolDown = 4 * time.Minute
)

// Footprint is what the gateway holds while all clients are connected and nothing changes.
type Footprint struct {
	Goroutines float64
	// Descriptors are its connections and a constant number of files.
	Descriptors float64
	// HeapMB is what a garbage collection leaves.
	HeapMB, ResidentMB float64
	// HeapProfile is for go tool pprof.
	HeapProfile []byte
}

func (f Footprint) String() string {
	return fmt.Sprintf("%.0f goroutines, %.0f descriptors, %.1f MB of heap, %.1f MB resident", f.Goroutines, f.Descriptors, f.HeapMB, f.ResidentMB)
}

// Exceeds reports whether anything has grown by more than a tenth since an earlier footprint.
func (f Footprint) Exceeds(before Footprint) bool {
	return max(f.Goroutines/before.Goroutines, f.Descriptors/before.Descriptors, f.HeapMB/before.HeapMB, f.ResidentMB/before.ResidentMB) > 1.1
}

func (r *run) firstFootprint(ctx context.Context) (f Footprint, err error) {
	pause(ctx, warmUp)
	err = r.settle(ctx, func() error {
		f, err = r.footprint(ctx)
		return err
	})
	return f, err
}

// lastFootprint gives the gateway the time to return to an earlier footprint.
func (r *run) lastFootprint(ctx context.Context, before Footprint) (Footprint, error) {
	for start := r.now(); ; {
		f, err := r.footprint(ctx)
		if err != nil || !f.Exceeds(before) || r.now()-start > coolDown || !pause(ctx, 5*time.Second) {
			return f, err
		}
	}
}

func (r *run) footprint(ctx context.Context) (f Footprint, err error) {
	ctx, cancel := context.WithTimeout(ctx, fleettest.Timeout)
	defer cancel()
	var profile, text []byte
	// The second collection empties the pools.
	for _, path := range []string{"/debug/pprof/heap?gc=1", "/debug/pprof/heap?gc=1", "/metrics"} {
		a, err := r.admin.open(ctx, http.MethodGet, path, nil)
		if err != nil {
			return f, err
		}
		profile = text
		text, err = io.ReadAll(a.body)
		_ = a.body.Close()
		if err != nil {
			return f, err
		}
	}
	gauge := func(name string) float64 {
		_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
		line, _, _ := strings.Cut(rest, "\n")
		value, parseErr := strconv.ParseFloat(line, 64)
		if parseErr != nil {
			err = fmt.Errorf("read the metric %s: %w", name, parseErr)
		}
		return value
	}
	f = Footprint{gauge("go_goroutines"), gauge("process_open_fds"), gauge("go_gc_heap_live_bytes") / 1e6, gauge("process_resident_memory_bytes") / 1e6, profile}
	return f, err
}
