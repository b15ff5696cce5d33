package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/bench/sim"
)

const (
	recordingBoundMB = 100
	// readInterval lies between the reads beside the changes, and between the readings of the memory.
	readInterval = 100 * time.Millisecond
)

// busy is the memory of a gateway under changes and reads.
type busy struct {
	// residentMB is the median of the second half of that time. peakMB is that of the process's whole life.
	residentMB, peakMB float64
	types              int
}

// addedMemory runs the gateway twice from a cold start: with its history, and without but with the same types cached.
func (r *recording) addedMemory(ctx context.Context, f *filled, rounds int) error {
	if err := f.Stop(); err != nil {
		return err
	}
	if err := f.resume(ctx); err != nil {
		return err
	}
	before, err := f.historyReport(ctx)
	if err != nil {
		return err
	}
	with, err := f.underLoad(ctx, f.presentNamespace, f.pastNamespace, f.objectHistory(rounds))
	if err != nil {
		return err
	}
	if err := errors.Join(f.awaitChanges(ctx, before, r.changes), f.heapProfile(ctx, "busy"), f.Stop()); err != nil {
		return err
	}

	f.Args = append(f.Args, recordNothing)
	if err := f.startCold(ctx); err != nil {
		return err
	}
	if err := f.awaitCached(ctx, append(defaultPaths(), allPods)...); err != nil {
		return err
	}
	without, err := f.underLoad(ctx, f.presentNamespace)
	if err != nil {
		return err
	} else if with.types != without.types {
		return fmt.Errorf("the gateway caches %d types while it records, and %d otherwise", with.types, without.types)
	}
	added := func(name string, with, without float64) {
		r.out.add(name+" with "+f.label, "MB", figure{gatewayName, with - without}, figure{"recording", with}, figure{offName, without}).within(atMost(recordingBoundMB))
	}
	added("Resident memory added", with.residentMB, without.residentMB)
	added("Peak memory added", with.peakMB, without.peakMB)
	return nil
}

// underLoad has -changes made at -change-rate, and repeats some reads meanwhile. No collection is forced.
func (f *filled) underLoad(ctx context.Context, reads ...query) (busy, error) {
	var resident []float64
	err := sampleDuring(ctx, readInterval, func() error {
		for _, read := range reads {
			if err := read(ctx); err != nil {
				return err
			}
		}
		used, err := readUsage(f.PID())
		resident = append(resident, used.residentMB)
		return err
	}, func(ctx context.Context) error { return f.simulator.advance(ctx, sim.Pods, f.bench.changes) })
	var report fleet.Report
	used, usageErr := readUsage(f.PID())
	if err := errors.Join(err, usageErr, f.decode(ctx, http.MethodGet, fleet.ReportPath, &report)); err != nil {
		return busy{}, err
	}
	return busy{residentMB: quantile(resident[len(resident)/2:], 0.5), peakMB: used.peakMB, types: len(report.Types)}, nil
}
