package main

import (
	"context"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// compareStarts returns the median usage at sync of the gateway and of the baseline. They start in
// turns, because single starts of one binary differ by half, and the first finds the members cold.
func (r *reference) compareStarts(ctx context.Context, members []fleettest.Context) (own, before usage, err error) {
	binaries := []struct{ path, name string }{{"", "reference"}, {r.baseline, baselineName}}
	starts, err := inTurns(r.runs, len(binaries), func(i int) (usage, error) {
		g, err := r.startBinary(ctx, binaries[i].path, binaries[i].name, members)
		if err != nil {
			return usage{}, err
		}
		defer g.Kill()
		return g.awaitSync(ctx, r.selector, r.labelled, r.total)
	})
	if err != nil {
		return own, before, err
	}
	return medianUsage(starts[0]), medianUsage(starts[1]), nil
}

// medianUsage takes the median of each figure by itself. It leaves out the peak, which is read after the full lists.
func medianUsage(all []usage) usage {
	var resident, cpu, age []float64
	for _, u := range all {
		resident, cpu, age = append(resident, u.residentMB), append(cpu, u.cpuSeconds), append(age, u.ageSeconds)
	}
	return usage{residentMB: quantile(resident, 0.5), cpuSeconds: quantile(cpu, 0.5), ageSeconds: quantile(age, 0.5)}
}
