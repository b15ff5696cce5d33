package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/component-base/metrics/legacyregistry"
)

// Handler serves one gateway's collectors together with the library's metrics, which belong to the whole process.
func Handler(collectors ...prometheus.Collector) http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(collectors...)
	return promhttp.HandlerFor(prometheus.Gatherers{legacyregistry.DefaultGatherer, own}, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// NewLeader returns a gauge that calls leading at each scrape.
func NewLeader(leading func() bool) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "fleetgate_leader", Help: "1 if this replica writes status and mirrors, else 0."}, func() float64 {
		if leading() {
			return 1
		}
		return 0
	})
}

// NewTunnels returns a gauge that calls count at each scrape.
func NewTunnels(count func() int) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "fleetgate_tunnels", Help: "Open tunnels of agents to this replica."}, func() float64 {
		return float64(count())
	})
}
