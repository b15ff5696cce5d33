package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/test/bench/sim"
)

const (
	boundName = "bound"
	// diskInterval lies between two readings of the folder's size.
	diskInterval = 2 * time.Millisecond
)

// bound makes more changes than a small history has room for.
func (r *recording) bound(ctx context.Context) error {
	layout := sim.Layout{Clusters: 1, Pods: r.history.objects, Namespaces: r.namespaces}
	s, stop, err := r.startSimulator(layout)
	if err != nil {
		return err
	}
	defer stop()
	g, err := r.startRecorder(ctx, "bound", s.contexts(layout.Clusters), []string{allPods}, recordPods, fmt.Sprintf("--record-bytes=%dMi", r.history.boundMiB))
	if err != nil {
		return err
	}
	defer g.Kill()
	began, largest := time.Now(), int64(0)
	err = sampleDuring(ctx, diskInterval, func() error {
		size, err := folderBytes(g.historyFolder())
		largest = max(largest, size)
		return err
	}, func(ctx context.Context) error { return g.record(ctx, s, sim.Pods, r.history.overflow) })
	if err != nil {
		return err
	}
	_, refusal := g.copy(ctx, pastPath(began)+allPods+"?limit=1", io.Discard)
	kept, gaps, err := g.stopAndCount(ctx, began)
	overflowed := kept < r.history.overflow
	switch {
	case err != nil:
		return err
	case gaps > 0:
		return fmt.Errorf("the %d changes that are kept have %d gaps", kept, gaps)
	case overflowed && (refusal == nil || !strings.Contains(refusal.Error(), "does not reach back")):
		return errors.Join(errors.New("changes are missing, but the time before them is not refused as too old"), refusal)
	}
	size := r.out.add(fmt.Sprintf("The most on disk during %d changes", r.history.overflow), "MiB", figure{gatewayName, float64(largest) / (1 << 20)}, figure{boundName, float64(r.history.boundMiB)})
	size.against(boundName, atMost(1))
	size.missIf(!overflowed)
	r.out.add("The newest changes that are kept of those", "", figure{gatewayName, float64(kept)})
	return nil
}
