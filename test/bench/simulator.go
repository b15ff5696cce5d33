package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// The simulator's own paths, beside those of its clusters.
const (
	reviewsPath      = "/control/reviews"
	openAPIBytesPath = "/control/openapi-bytes"
	changesPath      = "/control/changes"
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

// simulated returns the first clusters of a simulator.
func simulated(simulator *server, clusters int) []fleettest.Context {
	contexts := make([]fleettest.Context, clusters)
	for n := range contexts {
		config := rest.CopyConfig(simulator.config)
		config.Host += "/" + sim.Name(n)
		contexts[n] = fleettest.ContextOf(sim.Name(n), config)
	}
	return contexts
}

func simulatorHandler(config childConfig) (http.Handler, error) {
	fleet, err := sim.New(config.Layout, config.Token)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/", fleet)
	mux.HandleFunc("GET "+reviewsPath, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(fleet.Reviews()) })
	mux.HandleFunc("GET "+openAPIBytesPath, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(fleet.OpenAPIBytes()) })
	// The reply is the seconds that the changes took. A stamp holds the number of its change and the
	// time at which that was due, so a simulator that falls behind hides no delay.
	mux.HandleFunc("POST "+changesPath, func(w http.ResponseWriter, req *http.Request) {
		defer sparingly()()
		places, began := changedPods(config.Layout, config.Changes), time.Now()
		for n, p := range places {
			due := began.Add(time.Duration(n) * time.Second / time.Duration(config.ChangeRate))
			time.Sleep(time.Until(due))
			if req.Context().Err() != nil {
				return
			}
			fleet.Change(p.cluster, p.index, fmt.Sprintf("%d/%d", n, due.UnixNano()))
		}
		_ = json.NewEncoder(w).Encode(time.Since(began).Seconds())
	})
	return mux, nil
}
