package server

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
	"github.com/fleetgate/fleetgate/internal/server/metrics"
)

// warmPatience is how long readiness waits for the cache, so that a slow member cannot keep the gateway out of service.
const warmPatience = 30 * time.Second

// agentPatience is how long readiness waits for the agents of clusters that were Ready.
const agentPatience = 10 * time.Second

// Report describes the clusters, their duplicates, and what the cache holds of them.
func (g *Gateway) Report() fleet.Report {
	report := g.view.report()
	report.Duplicates = g.clusters.Duplicates()
	return report
}

// installEndpoints adds the paths of the gateway's own API that are not stored kinds.
func (g *Gateway) installEndpoints() {
	mux := g.api.Handler.NonGoRestfulMux
	hub, _ := g.hubAuthorizers()
	for path, handler := range auth.SelfReviews(hub) {
		mux.UnlistedHandle(path, handler)
	}

	// The library's metrics are process-wide. The gateway's are its own, and are served together with them.
	own := prometheus.NewRegistry()
	own.MustRegister(g.requests, metrics.NewReport(g.Report), metrics.NewClusters(g.clusters.Summaries))
	own.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "fleetgate_leader", Help: "1 if this replica writes status and mirrors, else 0."}, func() float64 {
		if g.replicas.View().Leading {
			return 1
		}
		return 0
	}), prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "fleetgate_tunnels", Help: "Open tunnels of agents to this replica."}, func() float64 {
		return float64(g.tunnels.Count())
	}))
	mux.Unregister("/metrics")
	mux.Handle("/metrics", promhttp.HandlerFor(prometheus.Gatherers{legacyregistry.DefaultGatherer, own},
		promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
}

func (g *Gateway) serveReport(w http.ResponseWriter, req *http.Request) {
	if req.Method != http.MethodGet {
		route.WriteError(w, apierrors.NewMethodNotSupported(schema.GroupResource{Resource: fleet.ReportPath}, req.Method))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(g.Report()) // fails only if the client has gone
}

// readiness passes once the gateway has started and its cache is warm, and from then on:
// neither a member's failure nor a new ResourceRegistry takes a gateway out of service.
func (g *Gateway) readiness() healthz.HealthChecker {
	deadline, agentDeadline := time.Now().Add(warmPatience), time.Now().Add(agentPatience)
	return healthz.NamedCheck("fleet", func(*http.Request) error {
		select {
		case <-g.started:
		default:
			return errors.New("the clusters have not been read yet")
		}
		if !g.ready.Load() && time.Now().Before(agentDeadline) && !g.replicas.View().Leading && g.awaitsAgents() {
			return errors.New("some agents have not connected to this replica yet")
		}
		if !g.ready.Load() && time.Now().Before(deadline) && !g.view.warm() {
			return errors.New("the types of the ResourceRegistries are still syncing")
		}
		if !g.ready.Load() && time.Now().Before(deadline) && g.delegate != nil && !g.delegate.KnowsAggregator() {
			return errors.New("the hub's certificate authorities have not been read yet")
		}
		g.ready.Store(true)
		return nil
	})
}
