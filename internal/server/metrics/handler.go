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
		return oneIf(leading())
	})
}

// NewTunnels returns a gauge that calls count at each scrape.
func NewTunnels(count func() int) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "fleetgate_tunnels", Help: "Open tunnels of agents to this replica."}, func() float64 {
		return float64(count())
	})
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// setFunc gives one series of a gauge its value in a scrape.
type setFunc func(gauge *prometheus.Desc, value float64, labels ...string)

// gauges is a collector that keeps no series: each scrape has those that scrape sets.
type gauges struct {
	defined []*prometheus.Desc
	scrape  func(set setFunc)
}

func (g *gauges) define(name, help string, labels ...string) *prometheus.Desc {
	gauge := prometheus.NewDesc(name, help, labels, nil)
	g.defined = append(g.defined, gauge)
	return gauge
}

func (g *gauges) Describe(ch chan<- *prometheus.Desc) {
	for _, gauge := range g.defined {
		ch <- gauge
	}
}

func (g *gauges) Collect(ch chan<- prometheus.Metric) {
	g.scrape(func(gauge *prometheus.Desc, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(gauge, prometheus.GaugeValue, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(gauge, err)
		}
		ch <- metric
	})
}
