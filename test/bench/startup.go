package main

import (
	"context"
	"math/rand/v2"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// compareStarts returns the median usage at sync of the gateway and of the baseline. They start in
// turns, because single starts of one binary differ by half, and the first finds the members cold.
func (r *reference) compareStarts(ctx context.Context, members []fleettest.Context) (own, before usage, err error) {
	binaries := []struct {
		path, name string
		starts     []usage
	}{{name: "reference"}, {path: r.baseline, name: baselineName}}
	for range r.runs {
		for _, i := range rand.Perm(len(binaries)) {
			binary := &binaries[i]
			g, err := r.startBinary(ctx, binary.path, binary.name, members)
			if err != nil {
				return own, before, err
			}
			synced, err := g.awaitSync(ctx, r.selector, r.labelled, r.total)
			g.Kill()
			if err != nil {
				return own, before, err
			}
			binary.starts = append(binary.starts, synced)
		}
	}
	return medianUsage(binaries[0].starts), medianUsage(binaries[1].starts), nil
}

// medianUsage takes the median of each figure by itself.
func medianUsage(all []usage) usage {
	var resident, peak, cpu, age []float64
	for _, u := range all {
		resident, peak = append(resident, u.residentMB), append(peak, u.peakMB)
		cpu, age = append(cpu, u.cpuSeconds), append(age, u.ageSeconds)
	}
	return usage{residentMB: quantile(resident, 0.5), peakMB: quantile(peak, 0.5), cpuSeconds: quantile(cpu, 0.5), ageSeconds: quantile(age, 0.5)}
}
