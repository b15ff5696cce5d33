package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Report turns a fleet.Report into gauges at each scrape. There are series by cluster and
// by type, but none by both, whose number would be the product.
type Report struct {
	read func() fleet.Report

	ready, clusterObjects, clusterBytes       *prometheus.Desc
	objects, bytes, history, watchers, states *prometheus.Desc
}

// NewReport returns a collector that calls read at each scrape.
func NewReport(read func() fleet.Report) *Report {
	byCluster, byType := []string{"cluster"}, []string{"api_version", "resource"}
	return &Report{
		read:           read,
		ready:          prometheus.NewDesc("fleetgate_cluster_ready", "1 if the cluster is Ready, else 0.", byCluster, nil),
		clusterObjects: prometheus.NewDesc("fleetgate_cluster_cached_objects", "Cached objects of a cluster.", byCluster, nil),
		clusterBytes:   prometheus.NewDesc("fleetgate_cluster_cached_bytes", "Stored size of a cluster's cached objects.", byCluster, nil),
		objects:        prometheus.NewDesc("fleetgate_cache_objects", "Cached objects of a type.", byType, nil),
		bytes:          prometheus.NewDesc("fleetgate_cache_bytes", "Stored size of a type's cached objects.", byType, nil),
		history:        prometheus.NewDesc("fleetgate_cache_history_bytes", "Size of the changes kept for a type's watches.", byType, nil),
		watchers:       prometheus.NewDesc("fleetgate_cache_watchers", "Open watches of a type.", byType, nil),
		states: prometheus.NewDesc("fleetgate_cache_clusters", "Clusters in each sync state for a type.",
			[]string{"api_version", "resource", "state"}, nil),
	}
}

// Describe implements prometheus.Collector.
func (r *Report) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{r.ready, r.clusterObjects, r.clusterBytes, r.objects, r.bytes, r.history, r.watchers, r.states} {
		ch <- desc
	}
}

// Collect implements prometheus.Collector.
func (r *Report) Collect(ch chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		ch <- metric
	}
	report := r.read()
	for _, c := range report.Clusters {
		var ready int64
		if c.Ready {
			ready = 1
		}
		gauge(r.ready, ready, c.Name)
		gauge(r.clusterObjects, int64(c.Objects), c.Name)
		gauge(r.clusterBytes, c.Bytes, c.Name)
	}
	for _, t := range report.Types {
		gauge(r.objects, int64(t.Objects), t.APIVersion, t.Resource)
		gauge(r.bytes, t.Bytes, t.APIVersion, t.Resource)
		gauge(r.history, t.HistoryBytes, t.APIVersion, t.Resource)
		gauge(r.watchers, int64(t.Watchers), t.APIVersion, t.Resource)
		states := map[fleet.SyncState]int64{}
		for _, c := range t.Clusters {
			states[c.State]++
		}
		for state, n := range states {
			gauge(r.states, n, t.APIVersion, t.Resource, string(state))
		}
	}
}
