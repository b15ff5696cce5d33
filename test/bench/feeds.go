package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/bench/sim"
)

const (
	feedBoundKB = 12
	// residentSamples is how often the memory is read during -window. The first half is left out.
	residentSamples = 60
)

// idleState is a gateway whose feeds have nothing to do. A feed is one type in one member.
type idleState struct {
	feeds, goroutines    float64
	residentMB, storedMB float64
	cores, requestRate   float64
}

// idleFeeds compares one gateway before and after it has cached many more types.
func (t *team) idleFeeds(ctx context.Context) error {
	paths := grantedPaths()
	if t.feedTypes <= len(paths) {
		return fmt.Errorf("-feed-types is %d; it must be more than %d", t.feedTypes, len(paths))
	}
	layout := sim.Layout{Clusters: t.feedClusters, Pods: 2, Namespaces: t.namespaces, CustomTypes: t.feedTypes - len(paths)}
	simulator, stop, err := t.startSimulator(layout)
	if err != nil {
		return err
	}
	defer stop()
	// The rows are about a certain number of types.
	g, err := t.startGateway(ctx, "feeds", simulator.contexts(layout.Clusters), recordNothing, findNoProblems)
	if err != nil {
		return err
	}
	defer g.Kill()
	few, err := t.idleWith(ctx, g, simulator, paths)
	if err != nil {
		return err
	}
	for n := range layout.CustomTypes {
		paths = append(paths, sim.CustomPath(n))
	}
	many, err := t.idleWith(ctx, g, simulator, paths)
	if err != nil {
		return err
	}
	added := float64(layout.CustomTypes * layout.Clusters)
	if many.feeds-few.feeds != added {
		return fmt.Errorf("the gateway has gone from %.0f to %.0f synced feeds, and should have added %.0f", few.feeds, many.feeds, added)
	}

	each := (many.residentMB - few.residentMB - (many.storedMB - few.storedMB)) * 1000 / added
	before, size := fmt.Sprint(len(grantedPaths()), " types"), fmt.Sprintf("%d types in %d clusters", t.feedTypes, layout.Clusters)
	t.out.add("Resident for each idle feed", "KB", figure{gatewayName, each}).within(atMost(feedBoundKB))
	t.out.add(size+": resident", "MB", figure{gatewayName, many.residentMB}, figure{before, few.residentMB}, figure{"stored objects", many.storedMB})
	t.out.add(size+": goroutines", "", figure{gatewayName, many.goroutines}, figure{before, few.goroutines})
	t.out.add(size+": cores busy", "", figure{gatewayName, many.cores}, figure{before, few.cores})
	t.out.add(size+": requests to members", "/s", figure{gatewayName, many.requestRate}, figure{before, few.requestRate})
	return errors.Join(g.startProfile(ctx, "idle")(), g.heapProfile(ctx, "idle"), g.saveProfile(ctx, "idle.goroutine", "goroutine"))
}

// idleWith has some types cached, and then leaves the gateway alone for -window. No collection is forced.
func (t *team) idleWith(ctx context.Context, g *gateway, s *simulator, paths []string) (state idleState, _ error) {
	if err := errors.Join(g.awaitCached(ctx, paths...), pause(ctx, t.window/2)); err != nil {
		return state, err
	}
	asked, err := s.requests(ctx)
	first, usageErr := readUsage(g.PID())
	last, resident := first, []float64{}
	for err = errors.Join(err, usageErr); err == nil && len(resident) < residentSamples/2; {
		if err = pause(ctx, t.window/residentSamples); err == nil {
			last, err = readUsage(g.PID())
		}
		resident = append(resident, last.residentMB)
	}
	askedLater, askedErr := s.requests(ctx)
	goroutines, metricErr := g.metric(ctx, "go_goroutines")
	var report fleet.Report
	if err := errors.Join(err, askedErr, metricErr, g.decode(ctx, http.MethodGet, fleet.ReportPath, &report)); err != nil {
		return state, err
	}
	seconds := last.ageSeconds - first.ageSeconds
	state = idleState{
		goroutines: goroutines, residentMB: quantile(resident, 0.5),
		cores: (last.cpuSeconds - first.cpuSeconds) / seconds, requestRate: float64(askedLater.Since(asked).Total()) / seconds,
	}
	for _, cached := range report.Types {
		state.storedMB += float64(cached.Bytes) / 1e6
		for _, cluster := range cached.Clusters {
			if cluster.State == fleet.Synced {
				state.feeds++
			}
		}
	}
	progress("  %d types; while idle the members got: %v", len(paths), askedLater.Since(asked))
	return state, nil
}

// metric returns the value of a series that has no labels.
func (g *gateway) metric(ctx context.Context, name string) (float64, error) {
	var text bytes.Buffer
	if _, err := g.copy(ctx, "/metrics", &text); err != nil {
		return 0, err
	}
	found := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindSubmatch(text.Bytes())
	if found == nil {
		return 0, fmt.Errorf("the gateway has no metric %s", name)
	}
	return strconv.ParseFloat(string(found[1]), 64)
}
