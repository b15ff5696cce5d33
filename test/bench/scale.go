package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/bench/workload"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	residentBoundMB, peakBoundMB = 1200, 1500
	firstPage                    = 500
)

// scale is two gateways before simulated members: one has all clusters, the other the first few.
type scale struct {
	*bench
	layout       sim.Layout
	simulator    *simulator
	small, large *sized
}

// sized is a gateway that has synced a number of clusters.
type sized struct {
	*gateway
	pods   int
	label  string
	synced usage
}

func (s *scale) measurements() []measurement {
	return []measurement{{"queries", s.queries}, {"rights", s.rights}, {"list", s.listAll}, {"changes", s.deliver}}
}

// lastMeasurements change what the gateway holds, so the peak is read before them.
func (s *scale) lastMeasurements() []measurement {
	return append(s.restarts(), measurement{"reports", s.reports})
}

func runScale(ctx context.Context, b *bench) error {
	b.out.Title = fmt.Sprintf("Scale, simulated members: %d pods in %d clusters", b.clusters*b.clusterPods, b.clusters)
	s := &scale{bench: b, layout: sim.Layout{Clusters: b.clusters, Pods: b.clusterPods, Namespaces: b.namespaces, Users: []string{fleettest.Bob}, Workloads: true}}
	if b.smallClusters < sim.Spread || b.smallClusters >= b.clusters {
		return fmt.Errorf("-small-clusters is %d; it must be at least %d, and less than -clusters", b.smallClusters, sim.Spread)
	}
	simulator, stop, err := b.startSimulator(s.layout)
	if err != nil {
		return err
	}
	defer stop()
	s.simulator = simulator
	if s.small, err = s.sync(ctx, "small", b.smallClusters); err != nil {
		return err
	}
	defer s.small.Kill()
	if s.large, err = s.sync(ctx, "large", b.clusters); err != nil {
		return err
	}
	defer s.large.Kill()

	b.out.add("Resident after sync", "MB", figure{gatewayName, s.large.synced.residentMB}).within(atMost(residentBoundMB))
	// Ten times the pods may cost eleven times as much.
	growth := atMost(1.1 * float64(b.clusters) / float64(b.smallClusters))
	grew := func(name, unit string, small, large float64, t *target) {
		b.out.add(name, unit, figure{s.large.label, large}, figure{s.small.label, small}).against(s.small.label, t)
	}
	grew("Growth: resident", "MB", s.small.synced.residentMB, s.large.synced.residentMB, growth)
	grew("Growth: start to synced", "s", s.small.synced.ageSeconds, s.large.synced.ageSeconds, growth)
	grew("Growth: own CPU until synced", "s", s.small.synced.cpuSeconds, s.large.synced.cpuSeconds, nil)

	measureErr := b.measure(ctx, s.measurements())
	used, err := readUsage(s.large.PID())
	if err := errors.Join(measureErr, err); err != nil {
		return err
	}
	b.out.add("Peak over all of the above", "MB", figure{gatewayName, used.peakMB}).within(atMost(peakBoundMB))
	if err := s.large.heapProfile(ctx, "end"); err != nil {
		return err
	}
	return b.measure(ctx, s.lastMeasurements())
}

// firstWorkload returns a selector, escaped for a URL, and the number of its pods.
func (s *scale) firstWorkload() (selector string, pods int) {
	return "app%3D" + s.layout.Pod(0, 0).App(), sim.Spread * min(workload.Replicas, s.layout.Pods)
}

func (s *scale) sync(ctx context.Context, name string, clusters int) (*sized, error) {
	pods := clusters * s.layout.Pods
	progress("syncing %d pods", pods)
	g, err := s.startGateway(ctx, name, s.simulator.contexts(clusters))
	if err != nil {
		return nil, err
	}
	selector, matches := s.firstWorkload()
	synced, err := g.awaitSync(ctx, selector, matches, pods)
	return &sized{gateway: g, pods: pods, label: fmt.Sprint(pods, " pods"), synced: synced}, err
}

func (s *scale) queries(ctx context.Context) error {
	pod, page := s.layout.Pod(0, 0), min(firstPage, s.small.pods)
	selector, matches := s.firstWorkload()
	for _, q := range []struct {
		name, phase, path string
		pods              int
	}{
		{"a get", "get", "/api/v1/namespaces/" + pod.Namespace() + "/pods/" + pod.Name() + "@" + pod.Cluster, 1},
		{fmt.Sprint("a first page of ", page), "page", fmt.Sprint(allPods, "?limit=", page), page},
		{fmt.Sprint(matches, " by label"), "label", allPods + "?labelSelector=" + selector, matches},
	} {
		large := request{s.large.server, "/fleet" + q.path, q.pods}
		figures, err := s.warmTimes(ctx, enter(s.large.label, large), enter(s.small.label, request{s.small.server, large.path, q.pods}))
		if err != nil {
			return err
		}
		s.out.add("Growth: "+q.name, "ms", figures...).against(s.small.label, atMost(1.5))
		if err := s.large.profile(ctx, q.phase, warm, large); err != nil {
			return err
		}
	}
	return nil
}

// rights counts the reviews until a restricted caller first has a complete list of all namespaces.
func (s *scale) rights(ctx context.Context) error {
	caller, err := s.newServer(s.small.Config("", fleettest.Bob))
	if err != nil {
		return err
	}
	list := request{caller, "/fleet/strict" + allPods, 0}
	for cluster := range s.smallClusters {
		granted := s.layout.Granted(cluster, 0)
		for index := range s.layout.Pods {
			if slices.Contains(granted, s.layout.Pod(cluster, index).Namespace()) {
				list.pods++
			}
		}
	}
	if err := fleettest.Await(ctx, fleettest.Timeout, func() error { return list.check(ctx) }); err != nil {
		return err
	}
	requests, err := s.simulator.requests(ctx)
	if err != nil {
		return err
	}
	// A cluster needs one review for itself and one for each grant. Each may be repeated once.
	name := fmt.Sprintf("Reviews per cluster: rights in %d of %d namespaces, %d clusters", sim.GrantedNamespaces, s.namespaces, s.smallClusters)
	s.out.add(name, "", figure{gatewayName, float64(requests[sim.Review]) / float64(s.smallClusters)}).within(atMost(2 * (1 + sim.GrantedNamespaces)))
	return nil
}

func (s *scale) listAll(ctx context.Context) error {
	began := time.Now()
	if err := (request{s.large.server, "/fleet/strict" + allPods, s.large.pods}).check(ctx); err != nil {
		return err
	}
	s.out.add(fmt.Sprintf("List all %d, once", s.large.pods), "s", figure{gatewayName, time.Since(began).Seconds()})
	return nil
}
