package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// The simulator's own paths, beside those of its clusters.
const (
	requestsPath     = "/control/requests"
	throttlePath     = "/control/throttle"
	stampPath        = "/control/stamp"
	openAPIBytesPath = "/control/openapi-bytes"
	changesPath      = "/control/changes"
	advancePath      = "/control/advance"
	probesPath       = "/control/probes"
	skipPath         = "/control/skip"
)

// place is a pod of a simulated fleet.
type place struct{ cluster, index int }

// changedPods returns the pod of each change. It is the same in the benchmark and in the simulator.
func changedPods(layout sim.Layout, changes int) []place {
	random, places := rand.New(rand.NewPCG(1, 2)), make([]place, changes)
	for i := range places {
		places[i] = place{random.IntN(layout.Clusters), random.IntN(layout.Pods)}
	}
	return places
}

// simulator is the process that serves the simulated members.
type simulator struct{ *server }

func (b *bench) startSimulator(layout sim.Layout) (_ *simulator, stop func(), err error) {
	if err := layout.Validate(); err != nil {
		return nil, nil, err
	}
	s, stop, err := b.startChild(simulatorRole, childConfig{Layout: layout, Token: b.fleet.Token(fleettest.Admin), Changes: b.changes, ChangeRate: b.changeRate})
	return &simulator{s}, stop, err
}

func (s *simulator) configOf(cluster int) *rest.Config {
	config := rest.CopyConfig(s.config)
	config.Host += "/" + sim.Name(cluster)
	return config
}

// contexts returns the first clusters.
func (s *simulator) contexts(clusters int) []fleettest.Context {
	contexts := make([]fleettest.Context, clusters)
	for n := range contexts {
		contexts[n] = fleettest.ContextOf(sim.Name(n), s.configOf(n))
	}
	return contexts
}

func (s *simulator) requestsByCluster(ctx context.Context) (all []sim.Counts, err error) {
	err = s.decode(ctx, http.MethodGet, requestsPath, &all)
	return all, err
}

// requests returns what all clusters together have been asked so far.
func (s *simulator) requests(ctx context.Context) (sim.Counts, error) {
	all, err := s.requestsByCluster(ctx)
	return sim.Sum(all...), err
}

// throttle applies to every cluster.
func (s *simulator) throttle(ctx context.Context, t sim.Throttling) error {
	return s.order(ctx, throttlePath, t)
}

// stamp changes the workloads that stampedWorkloads names.
func (s *simulator) stamp(ctx context.Context, stamp string) error {
	return s.order(ctx, stampPath, stamp)
}

// stampedWorkloads returns a few workloads of a cluster, so that over the fleet every cluster and every user has one.
func stampedWorkloads(layout sim.Layout, cluster int) (workloads []int) {
	users := max(1, len(layout.Users))
	for turn := cluster; turn < max(layout.Clusters, users); turn += layout.Clusters {
		workloads = append(workloads, turn%users*sim.GrantedNamespaces)
	}
	return workloads
}

// advancing is an order for lifelike changes, each to an object that is picked by chance.
type advancing struct {
	Type    sim.Advancing
	Changes int
}

// advance makes changes at -change-rate, and returns after the last.
func (s *simulator) advance(ctx context.Context, t sim.Advancing, changes int) error {
	return s.order(ctx, advancePath, advancing{t, changes})
}

// failProbes has pods of the clusters without trouble fail a probe and pass the next, at -change-rate. It returns after the last change.
func (s *simulator) failProbes(ctx context.Context, pods int) error {
	return s.order(ctx, probesPath, pods)
}

// skip takes every pod some changes further, with one event for each pod.
func (s *simulator) skip(ctx context.Context, changes int) error {
	return s.order(ctx, skipPath, changes)
}

func (s *simulator) order(ctx context.Context, path string, order any) error {
	text, err := json.Marshal(order)
	if err != nil {
		return err
	}
	return s.decode(ctx, http.MethodPost, path+"?order="+url.QueryEscape(string(text)), new(any))
}

// obey serves an order.
func obey[Order any](do func(context.Context, Order)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var order Order
		if err := json.Unmarshal([]byte(req.URL.Query().Get("order")), &order); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		do(req.Context(), order)
		_ = json.NewEncoder(w).Encode(true)
	}
}

// inEachCluster serves an order that holds for all clusters.
func inEachCluster[Order any](layout sim.Layout, do func(cluster int, order Order)) http.HandlerFunc {
	return obey(func(_ context.Context, order Order) {
		for cluster := range layout.Clusters {
			do(cluster, order)
		}
	})
}

// pace makes changes at a rate in a second, until ctx ends. It returns the time that they took.
func pace(ctx context.Context, changes, rate int, change func(n int, due time.Time)) time.Duration {
	defer sparingly()()
	began := time.Now()
	for n := 0; n < changes && ctx.Err() == nil; n++ {
		due := began.Add(time.Duration(n) * time.Second / time.Duration(rate))
		time.Sleep(time.Until(due))
		change(n, due)
	}
	return time.Since(began)
}

func simulatorHandler(config childConfig) (http.Handler, error) {
	fleet, err := sim.New(config.Layout, config.Token)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/", fleet)
	mux.HandleFunc("GET "+requestsPath, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(fleet.Requests()) })
	mux.Handle("POST "+throttlePath, inEachCluster(config.Layout, fleet.Throttle))
	mux.Handle("POST "+stampPath, inEachCluster(config.Layout, func(cluster int, stamp string) {
		for _, n := range stampedWorkloads(config.Layout, cluster) {
			fleet.ChangeWorkload(cluster, n, stamp)
		}
	}))
	mux.HandleFunc("GET "+openAPIBytesPath, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(fleet.OpenAPIBytes()) })
	// The reply is the seconds that the changes took. A stamp holds the number of its change and the
	// time at which that was due, so a simulator that falls behind hides no delay.
	mux.HandleFunc("POST "+changesPath, func(w http.ResponseWriter, req *http.Request) {
		places := changedPods(config.Layout, config.Changes)
		took := pace(req.Context(), len(places), config.ChangeRate, func(n int, due time.Time) {
			fleet.Change(places[n].cluster, places[n].index, fmt.Sprintf("%d/%d", n, due.UnixNano()))
		})
		_ = json.NewEncoder(w).Encode(took.Seconds())
	})
	mux.Handle("POST "+advancePath, obey(func(ctx context.Context, order advancing) {
		pace(ctx, order.Changes, config.ChangeRate, func(int, time.Time) {
			fleet.Advance(order.Type, rand.IntN(config.Layout.Clusters), rand.IntN(config.Layout.Pods), 1)
		})
	}))
	mux.Handle("POST "+probesPath, obey(func(ctx context.Context, pods int) {
		sound := config.Layout
		sound.Clusters -= sound.Troubled
		places, batch := changedPods(sound, pods), max(1, config.ChangeRate/10)
		// A batch of pods fails, and then the same batch passes.
		pace(ctx, 2*pods, config.ChangeRate, func(n int, _ time.Time) {
			first := n / (2 * batch) * batch
			size, step := min(batch, pods-first), n-2*first
			at := places[first+step%size]
			fleet.Probe(sound.Troubled+at.cluster, at.index, step >= size)
		})
	}))
	mux.Handle("POST "+skipPath, inEachCluster(config.Layout, func(cluster, changes int) {
		for index := range config.Layout.Pods {
			fleet.Advance(sim.Pods, cluster, index, changes)
		}
	}))
	return mux, nil
}
