package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fleetgate/fleetgate/test/bench/sim"
)

const slowerBound = 1.25

// burst is one measurement of delivery, on a gateway of its own.
type burst struct {
	delivered
	cpuSeconds float64
	// recorded and gaps are what the history has afterwards.
	recorded, gaps int
}

// deliverWhileRecording lets gateways that record pods take turns with some that record nothing. Only one runs at a time.
func (r *recording) deliverWhileRecording(ctx context.Context) error {
	bursts, err := inTurns(r.runs, 2, func(party int) (burst, error) { return r.burst(ctx, party == 0) })
	if err != nil {
		return err
	}
	medians := func(of func(burst) float64) (figures []figure) {
		for party, name := range []string{gatewayName, offName} {
			var values []float64
			for _, b := range bursts[party] {
				values = append(values, of(b))
			}
			figures = append(figures, figure{name, quantile(values, 0.5)})
		}
		return figures
	}
	var recorded, gaps, lost, events int
	for _, b := range bursts[0] {
		recorded, gaps, lost, events = recorded+b.recorded, gaps+b.gaps, lost+b.lost, events+len(b.delays)
	}
	made := r.runs * r.changes
	if recorded > made {
		return fmt.Errorf("the history has %d changes, but only %d were made", recorded, made)
	}
	r.out.add(fmt.Sprintf("Recording %d pods: changes made", r.smallClusters*r.clusterPods), "/s", medians(func(b burst) float64 { return b.rate })...).within(atLeast(0.99 * float64(r.changeRate)))
	r.out.add("Recording: changes lost", "", figure{gatewayName, float64(made - recorded)}, figure{"recorded", float64(recorded)}).within(atMost(0))
	r.out.add("Recording: gaps", "", figure{gatewayName, float64(gaps)}).within(atMost(0))
	r.out.add(fmt.Sprintf("Recording: events lost, %d watchers", r.watchers), "", figure{gatewayName, float64(lost)}, figure{"delivered", float64(events)}).within(atMost(0))
	r.out.add("Recording: delivery, median", "ms", medians(func(b burst) float64 { return quantile(b.delays, 0.5) })...).against(offName, atMost(slowerBound))
	r.out.add("Recording: delivery, 99th percentile", "ms", medians(func(b burst) float64 { return quantile(b.delays, 0.99) })...).against(offName, atMost(slowerBound))
	r.out.add("Recording: own CPU for a change", "µs", medians(func(b burst) float64 { return b.cpuSeconds * 1e6 / float64(r.changes) })...).against(offName, nil)
	return nil
}

func (r *recording) burst(ctx context.Context, records bool) (b burst, _ error) {
	layout := sim.Layout{Clusters: r.smallClusters, Pods: r.clusterPods, Namespaces: r.namespaces}
	s, stop, err := r.startSimulator(layout)
	if err != nil {
		return b, err
	}
	defer stop()
	var g *gateway
	if records {
		g, err = r.startRecorder(ctx, "recording", s.contexts(layout.Clusters), []string{allPods}, recordPods)
	} else {
		g, err = r.startGateway(ctx, "not-recording", s.contexts(layout.Clusters), recordNothing, findNoProblems)
	}
	if err != nil {
		return b, err
	}
	defer g.Kill()
	if err := errors.Join(g.awaitCached(ctx, allPods), pause(ctx, r.settle)); err != nil {
		return b, err
	}
	began := time.Now()
	before, beforeErr := readUsage(g.PID())
	b.delivered, err = delivery{r.bench, layout, s, g}.run(ctx)
	after, afterErr := readUsage(g.PID())
	if err := errors.Join(beforeErr, err, afterErr); err != nil {
		return b, err
	}
	b.cpuSeconds = after.cpuSeconds - before.cpuSeconds
	progress("  %s: median %.3g ms, 99th percentile %.3g ms", g.name, quantile(b.delays, 0.5), quantile(b.delays, 0.99))
	if !records {
		return b, nil
	}
	// The last changes may be ones that no watcher has waited for.
	if err := errors.Join(g.awaitCaughtUp(ctx), g.awaitRecording(ctx, allPods)); err != nil {
		return b, err
	}
	b.recorded, b.gaps, err = g.stopAndCount(ctx, began)
	return b, err
}

// awaitCaughtUp waits until the number of recorded changes stands still.
func (g *gateway) awaitCaughtUp(ctx context.Context) error {
	const stillness = 250 * time.Millisecond
	for last := int64(-1); ; {
		report, err := g.historyReport(ctx)
		if err != nil || report.Changes == last {
			return err
		}
		if last, err = report.Changes, pause(ctx, stillness); err != nil {
			return err
		}
	}
}
