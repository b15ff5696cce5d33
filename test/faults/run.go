// Package faults runs the real gateway between real API servers and busy clients, injects seeded
// faults, and records a history for the checkers of the promises.
package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	// settleEvery is the number of rounds between two checks of convergence.
	settleEvery = 4
	// lightSlowdown is how many times longer the clients of a light run pause.
	lightSlowdown = 3
	// recoveryTimeout bounds each wait for the fleet to recover.
	recoveryTimeout = 2 * fleettest.Timeout
)

// Options describes a run.
type Options struct {
	// Seed decides the faults, their order, targets and lengths, and each client's choices.
	Seed uint64
	// Duration is how long faults go on. Zero means each kind once.
	Duration time.Duration
	// Light means fewer and slower clients, and only one long round, for a run that shares its machine with other tests.
	Light bool
	// Slack is added to each time that a promise allows.
	Slack time.Duration
	// Logf reports progress.
	Logf func(format string, args ...any)
}

// Report is the outcome of a run.
type Report struct {
	History *history.History
	// Delivered counts the events that watchers and informers received.
	Delivered int64
	// Before and After are measured only in a run with a Duration.
	Before, After Footprint
}

// run owns the servers and clients.
type run struct {
	*journal
	lab     *fleettest.Fleet
	gateway *fleettest.Gateway
	// admin reaches the gateway's root.
	admin *client
	// uplink is between agents and the gateway.
	uplink *fleettest.Relay
	sites  []*site

	// writing is held for reading by each write, and for writing while copies are compared.
	writing sync.RWMutex
	copies  []clientCopy
	pagers  []*pager

	historian *historian
	// outage is that of the current round, once it has been healed.
	outage *history.Outage
}

// Run returns what happened. If the run could not go on, the report ends at that point, beside the error.
func Run(ctx context.Context, o Options) (*Report, error) {
	lab, err := fleettest.Start(ctx)
	if err != nil {
		return nil, err
	}
	r := &run{journal: newJournal(o), lab: lab, sites: newSites()}
	defer r.close()
	// Notice is a probe interval and its timeout, or the discovery interval and a probe.
	r.history.Bounds = history.Bounds{Wait: 2 * time.Second, Notice: 14 * time.Second, Revocation: 10 * time.Second, Grace: 5 * time.Minute, Slack: o.Slack}
	// The budget is below the default, so that these few clients can make the gateway reach it.
	r.history.Bounds.Load = history.Load{Budget: history.Rate{PerSecond: 25, Burst: 50}, Checks: history.Rate{PerSecond: 5, Burst: 30}, Renewal: 10}
	if err := r.start(ctx); err != nil {
		return nil, err
	}
	report := &Report{History: &r.history}
	stop, err := r.startClients(ctx)
	if err == nil {
		err = r.play(ctx, report)
	}
	stop()
	for _, s := range r.sites {
		err = errors.Join(err, s.storage.stopReading(ctx))
	}
	report.Delivered = r.delivered.Load()
	if err != nil {
		err = fmt.Errorf("%w\nthe gateway's log ends:\n%s", err, r.gateway.LogTail())
	}
	return report, err
}

func (r *run) start(ctx context.Context) (err error) {
	errs := make([]error, len(r.sites))
	var starting sync.WaitGroup
	for i, s := range r.sites {
		starting.Go(func() { errs[i] = s.start(ctx, r) })
	}
	starting.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	budget := r.history.Bounds.Budget
	// With a short history, watchers and pagers do fall out of it. Both it and etcd's reach their
	// full size before the first footprint.
	r.gateway, err = r.lab.StartGateway(ctx, fleettest.GatewayOptions{
		Members: []fleettest.Context{r.sites[1].context()},
		Args: []string{
			"--max-history-bytes=512Ki", "--etcd-compaction-interval=15s", "--stall-timeout=5s", "--snapshot-idle=20s", "--checkpoint-interval=2s", "--profiling",
			"--record=7d", "--record-types=" + qualified(widgets),
			fmt.Sprint("--max-etcd-bytes=", etcdQuota), fmt.Sprint("--cluster-api-qps=", budget.PerSecond), fmt.Sprint("--cluster-api-burst=", budget.Burst),
		},
		MeasureMemory: r.Duration > 0,
	})
	if err != nil {
		return err
	}
	if r.admin, err = newClient(r.gateway.Config("", fleettest.Admin)); err != nil {
		return err
	}
	if r.uplink, err = fleettest.StartRelay(r.gateway.Address); err != nil {
		return err
	}
	for _, s := range r.sites {
		if err := s.register(ctx); err != nil {
			return err
		}
	}
	if err := r.createRegistryObjects(ctx); err != nil || r.Duration == 0 {
		return err
	}
	// Only an etcd that opens an existing database maps all of it in. Both footprints are to include that.
	start := r.now()
	r.gateway.Kill()
	err = r.gateway.Start(ctx)
	r.record(func(h *history.History) {
		h.Faults = append(h.Faults, history.Fault{Name: "gateway restarted", Effect: history.Downs, Span: r.since(start), Excuses: history.Everything})
	})
	return err
}

func (r *run) close() {
	for _, s := range r.sites {
		s.close()
	}
	if r.uplink != nil {
		r.uplink.Close()
	}
	r.lab.Close()
}

func (r *run) play(ctx context.Context, report *Report) (err error) {
	if err := r.awaitRecovery(ctx); err != nil {
		return err
	}
	if err := r.historian.begin(ctx); err != nil {
		return err
	}
	// The load of the first lists and reviews is not to count against the first fault.
	if err := r.settle(ctx, nil); err != nil {
		return err
	}
	if r.Duration > 0 {
		if report.Before, err = r.firstFootprint(ctx); err != nil {
			return err
		}
	}
	rounds, start := newSchedule(r.Seed, r.sites), r.now()
	for n := 1; r.now()-start < r.Duration || rounds.pass == 1; n++ {
		round := rounds.next()
		if r.Light {
			round = round.shortened()
		}
		// The gateway is spared in the second half, so that one process has the time to show a leak.
		if err := r.playRound(ctx, round, r.Duration > 0 && rounds.pass > 1 && r.now()-start > r.Duration/2); err != nil {
			return fmt.Errorf("round %d: %w", n, err)
		}
		if n%settleEvery == 0 {
			if err := r.settle(ctx, nil); err != nil {
				return err
			}
		}
	}
	return r.settle(ctx, func() (err error) {
		if r.Duration > 0 {
			report.After, err = r.lastFootprint(ctx, report.Before)
		}
		return err
	})
}

// playRound injects a round's faults, holds them, heals them and waits for the fleet to recover.
func (r *run) playRound(ctx context.Context, round round, spareGateway bool) error {
	if spareGateway {
		round.faults = slices.DeleteFunc(round.faults, func(b fault) bool { return b.effect == history.Downs })
	}
	start, down := r.now(), false
	defer r.record(func(h *history.History) { // also if the round fails
		for _, b := range round.faults {
			h.Faults = append(h.Faults, history.Fault{Name: b.name, Cluster: b.cluster(), Effect: b.effect, Span: r.since(start), Excuses: b.excuses})
		}
	})
	r.Logf("%s: %s", start.Round(time.Second), round)
	var repairs []repair
	for _, b := range round.faults {
		heal, err := b.inject(ctx, target{r, b.site, b.random})
		if err != nil {
			return fmt.Errorf("inject %s: %w", b, err)
		}
		repairs, down = append(repairs, heal), down || b.effect == history.Downs
	}
	pause(ctx, round.hold)
	if !down {
		// A list that a fault holds up must not be rescued by the fault's end.
		if err := r.awaitPagers(ctx); err != nil {
			return err
		}
	}
	for i, heal := range slices.Backward(repairs) {
		if heal == nil {
			continue
		}
		if err := heal(ctx); err != nil {
			return fmt.Errorf("heal %s: %w", round.faults[i], err)
		}
	}
	if err := r.awaitRecovery(ctx); err != nil || r.outage == nil {
		return err
	}
	defer func() { r.outage = nil }()
	return r.historian.review(ctx, *r.outage)
}

// awaitRecovery waits until a strict list of each resource has every cluster.
func (r *run) awaitRecovery(ctx context.Context) error {
	return fleettest.Await(ctx, recoveryTimeout, func() error {
		for _, resource := range []string{configMaps, widgets} {
			l, err := r.list(ctx, r.admin, "runner", history.Scope{Resource: resource, Strict: true}, paging{})
			if err != nil {
				return fmt.Errorf("the fleet has not recovered: %w", err)
			}
			for _, s := range r.sites {
				if !slices.ContainsFunc(l.Objects, func(o history.Object) bool { return o.Cluster == s.name }) {
					return fmt.Errorf("the fleet has not recovered: %s has no %s", s.name, resource)
				}
			}
		}
		return nil
	})
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}
