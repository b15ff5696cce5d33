package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	idleReviewsBound, comebackBoundSeconds = 300, 120
	// idleStep is the time over which the highest rate of reviews is taken. That rate is judged, because a
	// mean would spread a slow check over the time before it begins.
	idleStep = time.Minute
)

// manyClusters has the callers watch a large simulated fleet, idle, and come back after kill -9.
func (t *team) manyClusters(ctx context.Context) error {
	layout, err := t.layout(t.clusters)
	if err != nil {
		return err
	}
	simulator, stopSimulator, err := t.startSimulator(layout)
	if err != nil {
		return err
	}
	defer stopSimulator()
	g, err := t.startGateway(ctx, "callers", simulator.contexts(t.clusters))
	if err != nil {
		return err
	}
	defer g.Kill()
	c, err := startCallers(ctx, g, layout, simulator.stamp)
	if err != nil {
		return err
	}
	defer c.stop()

	// A gateway that cannot serve the callers still gets the other rows, which show why.
	watches := fmt.Sprintf("%d watches in %d clusters", len(c.informers), t.clusters)
	startErr := t.timeCallers(ctx, g, c, simulator, "start", watches+": from the first start", time.Now(), nil)
	if err := t.idleCallers(ctx, g, c, simulator); err != nil {
		return errors.Join(startErr, err)
	}
	killed := time.Now()
	g.Kill()
	if err := g.Start(ctx); err != nil {
		return errors.Join(startErr, err)
	}
	backErr := t.timeCallers(ctx, g, c, simulator, "back", watches+": back after `kill -9`", killed, atMost(comebackBoundSeconds))

	marked, err := g.markedUnhealthy()
	if err == nil {
		t.out.add("Healthy clusters ever marked unreachable", "", figure{gatewayName, float64(len(marked))}).within(atMost(0))
		c.stop()
		stopSimulator()
		err = g.awaitMark(ctx)
	}
	return errors.Join(startErr, backErr, c.wrong(), err)
}

// timeCallers adds the row of the time until the callers are served.
func (t *team) timeCallers(ctx context.Context, g *gateway, c *callers, s *simulator, phase, name string, began time.Time, bound *target) error {
	before, beforeErr := s.requests(ctx)
	profiled := g.startProfile(ctx, phase)
	err := c.await(ctx, t.patience)
	r := t.out.add(name, "s", figure{gatewayName, time.Since(began).Seconds()})
	r.within(bound)
	r.missIf(err != nil)
	after, afterErr := s.requests(ctx)
	used, usageErr := readUsage(g.PID())
	progress("  own CPU %.1f s; the members got: %v", used.cpuSeconds, after.Since(before))
	return errors.Join(err, beforeErr, afterErr, usageErr, profiled())
}

func (t *team) idleCallers(ctx context.Context, g *gateway, c *callers, s *simulator) error {
	first, err := s.requests(ctx)
	before, usageErr := readUsage(g.PID())
	if err := errors.Join(err, usageErr); err != nil {
		return err
	}
	began, ended, profiled := time.Now(), c.ended(), g.startProfile(ctx, "idle")
	last, highest := first, 0.0
	for steps, step := max(1, t.idleTime/idleStep), time.Duration(0); step < steps && err == nil; step++ {
		earlier, since := last, time.Now()
		if err = pause(ctx, t.idleTime/steps); err == nil {
			last, err = s.requests(ctx)
		}
		highest = max(highest, float64(last.Since(earlier)[sim.Review])/time.Since(since).Seconds())
	}
	seconds, got := time.Since(began).Seconds(), last.Since(first)
	after, usageErr := readUsage(g.PID())
	if err := errors.Join(err, usageErr, profiled()); err != nil {
		return err
	}
	t.out.add(fmt.Sprintf("Reviews in the busiest minute of %.0f idle seconds", seconds), "/s", figure{gatewayName, highest},
		figure{"mean", float64(got[sim.Review]) / seconds}, figure{"mean of all requests", float64(got.Total()) / seconds}).within(atMost(idleReviewsBound))
	progress("  the members got: %v", got)
	t.out.add("Watches that ended meanwhile", "", figure{gatewayName, float64(c.ended() - ended)}).within(atMost(0))
	t.out.add("Cores busy meanwhile", "", figure{gatewayName, (after.cpuSeconds - before.cpuSeconds) / seconds})
	t.out.add("Resident afterwards", "MB", figure{gatewayName, after.residentMB}, figure{"peak", after.peakMB})
	return g.heapProfile(ctx, "idle")
}

// markedUnhealthy returns the clusters that the gateway has ever taken for anything but ready, in all its
// runs. They come from its log, because polling could miss a short spell.
func (g *gateway) markedUnhealthy() (sets.Set[string], error) {
	log, err := g.Log()
	marked := sets.New[string]()
	for _, found := range regexp.MustCompile(`"Cluster health changed".* cluster="([^"]+)" reason="([^"]+)"`).FindAllStringSubmatch(log, -1) {
		if found[2] != "ClusterReady" {
			marked.Insert(found[1])
		}
	}
	return marked, err
}

// awaitMark is called once the members are gone. It proves that markedUnhealthy can read this gateway's log.
func (g *gateway) awaitMark(ctx context.Context) error {
	return fleettest.Await(ctx, fleettest.Timeout, func() error {
		marked, err := g.markedUnhealthy()
		if err == nil && len(marked) == 0 {
			err = errors.New("the gateway's log does not show that the members are gone, so the count of unreachable clusters cannot be trusted")
		}
		return err
	})
}
