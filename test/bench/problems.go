package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	// findNoProblems keeps a gateway from caching the types that problems are made from.
	findNoProblems = "--problems=false"
	podsPerNode    = 30
	// The figures beside those of a gateway that finds problems.
	withoutName, sameTypesName = "without problems", "without, but the same types cached"
)

type problemOptions struct {
	troubled   int
	steadyTime time.Duration
}

func (o *problemOptions) addFlags(f *flag.FlagSet) {
	f.IntVar(&o.troubled, "troubled-clusters", 20, "Problems: clusters in which pods are crashing. The other sizes are those of scale")
	f.DurationVar(&o.steadyTime, "steady-time", time.Minute, "Problems: how long pods change at -change-rate, which should be whole checkpoint intervals")
}

// diagnosis is the section about problems.
type diagnosis struct {
	*bench
	layout sim.Layout
	// want has the name of each problem, in order.
	want []string
}

// upkeep is what a gateway has used until it was synced, and then while pods changed.
type upkeep struct {
	synced           usage
	steadyMB         float64
	steadyCPUSeconds float64
}

func runProblems(ctx context.Context, b *bench) error {
	if b.problems.troubled > b.smallClusters || b.smallClusters < sim.Spread || b.smallClusters >= b.clusters {
		return fmt.Errorf("-small-clusters is %d; it must be at least %d and -troubled-clusters, and less than -clusters", b.smallClusters, sim.Spread)
	}
	d := &diagnosis{bench: b, layout: sim.Layout{
		Clusters: b.clusters, Pods: b.clusterPods, Namespaces: b.namespaces, Workloads: true, Nodes: max(1, b.clusterPods/podsPerNode), Troubled: b.problems.troubled,
	}}
	for i := range d.layout.Troubled * d.layout.Pods {
		if pod := d.layout.Pod(i/d.layout.Pods, i%d.layout.Pods); pod.Crashing() {
			d.want = append(d.want, "deployment.apps:"+pod.App()+"@"+pod.Cluster)
		}
	}
	slices.Sort(d.want)
	d.want = slices.Compact(d.want)
	b.out.Title = fmt.Sprintf("Problems, simulated members: %d among %d pods in %d clusters", len(d.want), b.clusters*b.clusterPods, b.clusters)

	without, sameTypes, err := d.withoutProblems(ctx)
	if err != nil {
		return err
	}
	// The members start afresh, so both gateways get the same objects and the same changes.
	s, stop, err := b.startSimulator(d.layout)
	if err != nil {
		return err
	}
	defer stop()
	large, synced, err := d.sync(ctx, s, "problems", b.clusters, true)
	if err != nil {
		return err
	}
	defer large.Kill()
	with, err := d.keepUp(ctx, s, large, synced)
	if err != nil {
		return err
	}
	cost := func(name, unit string, of func(upkeep) float64, more ...figure) {
		b.out.add(name, unit, append([]figure{{gatewayName, of(with)}, {withoutName, of(without)}}, more...)...).against(withoutName, atMost(1.1))
	}
	cost("Resident after sync", "MB", func(u upkeep) float64 { return u.synced.residentMB })
	cost("Own CPU until synced", "s", func(u upkeep) float64 { return u.synced.cpuSeconds })
	cost("Resident while pods change", "MB", func(u upkeep) float64 { return u.steadyMB }, figure{sameTypesName, sameTypes.residentMB})
	cost("Own CPU while pods change", "s", func(u upkeep) float64 { return u.steadyCPUSeconds })

	small, _, err := d.sync(ctx, s, "small", b.smallClusters, true)
	if err != nil {
		return err
	}
	defer small.Kill()
	return errors.Join(d.growth(ctx, "Growth: the type", d.listType, large, small), d.growth(ctx, "Growth: the report", d.listReport, large, small))
}

// withoutProblems also returns the gateway's usage after it has gone on to cache the other types that problems are made from.
func (d *diagnosis) withoutProblems(ctx context.Context) (u upkeep, sameTypes usage, _ error) {
	s, stop, err := d.startSimulator(d.layout)
	if err != nil {
		return u, sameTypes, err
	}
	defer stop()
	g, synced, err := d.sync(ctx, s, "no-problems", d.clusters, false)
	if err != nil {
		return u, sameTypes, err
	}
	defer g.Kill()
	if u, err = d.keepUp(ctx, s, g, synced); err != nil {
		return u, sameTypes, err
	}
	if err := g.awaitCached(ctx, "/api/v1/nodes", "/api/v1/persistentvolumeclaims", "/api/v1/resourcequotas", "/apis/batch/v1/jobs", "/apis/apps/v1/replicasets"); err != nil {
		return u, sameTypes, err
	}
	sameTypes, err = d.settledUsage(ctx, g.PID())
	return u, sameTypes, err
}

// sync starts a gateway, and returns its usage once it has all pods, records its usual types, and lists the problems if it is to find them.
func (d *diagnosis) sync(ctx context.Context, s *simulator, name string, clusters int, finds bool) (*gateway, usage, error) {
	progress("syncing %d pods: %s", clusters*d.clusterPods, name)
	g, err := d.startGateway(ctx, name, s.contexts(clusters), fmt.Sprint("--problems=", finds))
	if err != nil {
		return nil, usage{}, err
	}
	profiled := g.startProfile(ctx, "sync")
	if err := errors.Join(g.awaitCached(ctx, allPods), g.awaitRecording(ctx), profiled()); err != nil {
		return nil, usage{}, err
	}
	if finds {
		if err := d.awaitProblems(ctx, g); err != nil {
			return nil, usage{}, err
		}
	}
	synced, err := d.settledUsage(ctx, g.PID())
	return g, synced, errors.Join(err, g.heapProfile(ctx, "sync"))
}

func (d *diagnosis) awaitProblems(ctx context.Context, g *gateway) error {
	return fleettest.Await(ctx, recordTimeout, func() error {
		_, err := d.listType(ctx, g)
		return err
	})
}

// keepUp has pods fail and pass their probes for -steady-time, and waits until the gateway has seen the last of that.
func (d *diagnosis) keepUp(ctx context.Context, s *simulator, g *gateway, synced usage) (upkeep, error) {
	progress("changing pods for %s", d.problems.steadyTime)
	var resident []float64
	before, beforeErr := readUsage(g.PID())
	profiled := g.startProfile(ctx, "steady")
	err := sampleDuring(ctx, readInterval, func() error {
		used, err := readUsage(g.PID())
		resident = append(resident, used.residentMB)
		return err
	}, func(ctx context.Context) error {
		stamp := strconv.FormatInt(time.Now().UnixMicro(), 10)
		if err := errors.Join(s.failProbes(ctx, int(d.problems.steadyTime.Seconds()*float64(d.changeRate)/2)), s.stamp(ctx, stamp)); err != nil {
			return err
		}
		last := d.layout.Pod(d.clusters-1, 0)
		return fleettest.Await(ctx, syncTimeout, func() error {
			return g.shows(ctx, "/api/v1/namespaces/"+last.Namespace()+"/pods/"+last.Name()+"@"+last.Cluster, stamp, 1)
		})
	})
	after, afterErr := readUsage(g.PID())
	if err := errors.Join(beforeErr, err, afterErr, profiled()); err != nil {
		return upkeep{}, err
	}
	return upkeep{synced, quantile(resident[len(resident)/2:], 0.5), after.cpuSeconds - before.cpuSeconds}, nil
}

// growth lets the two gateways take turns with one way to list the problems.
func (d *diagnosis) growth(ctx context.Context, name string, list func(context.Context, *gateway) (time.Duration, error), large, small *gateway) error {
	if err := d.awaitProblems(ctx, large); err != nil {
		return err
	}
	times, err := inTurns(d.samples, 2, func(party int) (float64, error) {
		took, err := list(ctx, []*gateway{large, small}[party])
		return milliseconds(took), err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	largeName, smallName := fmt.Sprint(d.clusters*d.clusterPods, " pods"), fmt.Sprint(d.smallClusters*d.clusterPods, " pods")
	d.out.add(name, "ms", figure{largeName, quantile(times[0], 0.5)}, figure{smallName, quantile(times[1], 0.5)}).against(smallName, atMost(2))
	return nil
}

func (d *diagnosis) listType(ctx context.Context, g *gateway) (time.Duration, error) {
	var list fleetv1.ProblemList
	took, err := g.timedGet(ctx, "/fleet/strict/apis/fleetgate.dev/v1/problems", &list)
	var got []string
	for _, p := range list.Items {
		got = append(got, p.Name)
	}
	return took, errors.Join(err, d.checkNames(got))
}

func (d *diagnosis) listReport(ctx context.Context, g *gateway) (time.Duration, error) {
	var report fleet.ProblemReport
	took, err := g.timedGet(ctx, fleet.ReportsPath+"/strict/"+fleet.ProblemsReport, &report)
	var got []string
	for _, trouble := range report.Items {
		for _, in := range trouble.Clusters {
			got = append(got, "deployment.apps:"+trouble.Name+"@"+in.Cluster)
		}
	}
	return took, errors.Join(err, d.checkNames(got))
}

func (d *diagnosis) checkNames(got []string) error {
	if slices.Sort(got); !slices.Equal(got, d.want) {
		return fmt.Errorf("got %d problems, want the %d Deployments with a crashing pod; they begin with %.200s and %.200s", len(got), len(d.want), fmt.Sprint(got), fmt.Sprint(d.want))
	}
	return nil
}

// timedGet returns the time until the last byte of a reply, and then decodes it.
func (s *server) timedGet(ctx context.Context, path string, into any) (time.Duration, error) {
	var body bytes.Buffer
	began := time.Now()
	if _, err := s.copy(ctx, path, &body); err != nil {
		return 0, err
	}
	return time.Since(began), json.Unmarshal(body.Bytes(), into)
}
