package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/component-base/metrics/legacyregistry"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/problems"
)

// Sources are read at each scrape.
type Sources struct {
	Requests *Requests
	Report   func() fleet.Report
	Clusters func() []clusterv1alpha1.Summary
	Leading  func() bool
	Tunnels  func() int
	Members  func() []*member.Member
	// Problems is nil if the gateway looks for none.
	Problems *problems.Index
}

// Handler serves one gateway's metrics together with the library's, which belong to the whole process.
func Handler(s Sources) http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(s.Requests.count, s.Requests.latency, gauges(func(g scrape) {
		g.gauge("fleetgate_leader", "1 if this replica writes status and mirrors, else 0.")(oneIf(s.Leading()))
		g.gauge("fleetgate_tunnels", "Open tunnels of agents to this replica.")(float64(s.Tunnels()))
		g.report(s.Report())
		g.clusters(s.Clusters())
		g.budgets(s.Members())
		if s.Problems != nil {
			g.problems(s.Problems.Counts())
		}
	}))
	return promhttp.HandlerFor(prometheus.Gatherers{legacyregistry.DefaultGatherer, own}, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

func (ch scrape) budgets(members []*member.Member) {
	qps := ch.gauge("fleetgate_cluster_budget_qps", "The requests a second that the gateway may now send to the cluster of its own accord.", "cluster")
	waiting := ch.gauge("fleetgate_cluster_budget_waiting_requests", "Requests that wait for the cluster's request budget.", "cluster")
	for _, m := range members {
		if use, ok := m.State().Conn.Budget(); ok {
			qps(use.QPS, m.Name())
			waiting(float64(use.Waiting), m.Name())
		}
	}
}

func (ch scrape) problems(counts []problems.Count) {
	open := ch.gauge("fleetgate_problems", "Open problems. A reason that a cluster does not have has no series.", "cluster", "reason")
	checked := ch.gauge("fleetgate_problems_checked", "1 if all of the cluster is checked for problems, else 0.", "cluster")
	for _, c := range counts {
		checked(oneIf(c.Checked), c.Cluster)
		for reason, n := range c.Reasons {
			open(float64(n), c.Cluster, reason)
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// gauges is a collector that keeps no series: each scrape has those that the function sets.
type gauges func(scrape)

func (gauges) Describe(chan<- *prometheus.Desc)      {}
func (g gauges) Collect(ch chan<- prometheus.Metric) { g(ch) }

type scrape chan<- prometheus.Metric

// gauge returns the function that gives one series of a gauge its value.
func (ch scrape) gauge(name, help string, labels ...string) func(value float64, labels ...string) {
	desc := prometheus.NewDesc(name, help, labels, nil)
	return func(value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		ch <- metric
	}
}

// counter sets a counter without labels.
func (ch scrape) counter(name, help string, value int64) {
	ch <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.CounterValue, float64(value))
}
