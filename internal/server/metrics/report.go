package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// NewReport returns the gauges of a fleet.Report, which it reads at each scrape. There are series by
// cluster and by type, but none by both, whose number would be the product.
func NewReport(read func() fleet.Report) prometheus.Collector {
	g := new(gauges)
	ready := g.define("fleetgate_cluster_ready", "1 if the cluster is Ready, else 0.", "cluster")
	clusterObjects := g.define("fleetgate_cluster_cached_objects", "Cached objects of a cluster.", "cluster")
	clusterBytes := g.define("fleetgate_cluster_cached_bytes", "Stored size of a cluster's cached objects.", "cluster")
	objects := g.define("fleetgate_cache_objects", "Cached objects of a type.", "api_version", "resource")
	bytes := g.define("fleetgate_cache_bytes", "Stored size of a type's cached objects.", "api_version", "resource")
	history := g.define("fleetgate_cache_history_bytes", "Size of the changes kept for a type's watches.", "api_version", "resource")
	watchers := g.define("fleetgate_cache_watchers", "Open watches of a type.", "api_version", "resource")
	states := g.define("fleetgate_cache_clusters", "Clusters in each sync state for a type.", "api_version", "resource", "state")
	g.scrape = func(set setFunc) {
		report := read()
		for _, c := range report.Clusters {
			set(ready, oneIf(c.Ready), c.Name)
			set(clusterObjects, float64(c.Objects), c.Name)
			set(clusterBytes, float64(c.Bytes), c.Name)
		}
		for _, t := range report.Types {
			set(objects, float64(t.Objects), t.APIVersion, t.Resource)
			set(bytes, float64(t.Bytes), t.APIVersion, t.Resource)
			set(history, float64(t.HistoryBytes), t.APIVersion, t.Resource)
			set(watchers, float64(t.Watchers), t.APIVersion, t.Resource)
			counts := map[fleet.SyncState]float64{}
			for _, c := range t.Clusters {
				counts[c.State]++
			}
			for state, n := range counts {
				set(states, n, t.APIVersion, t.Resource, string(state))
			}
		}
	}
	return g
}

// NewClusters returns the gauges of the clusters' summaries, which it reads at each scrape.
func NewClusters(read func() []clusterv1alpha1.Summary) prometheus.Collector {
	g := new(gauges)
	info := g.define("fleetgate_cluster_info", "Always 1. The labels describe the cluster.",
		"cluster", "alias", "source", "credential_type", "endpoint", "unverified", "version")
	accepted := g.define("fleetgate_cluster_accepted", "0 if the hub has not accepted the cluster, else 1.", "cluster")
	nodes := g.define("fleetgate_cluster_nodes", "Nodes of a cluster.", "cluster")
	readyNodes := g.define("fleetgate_cluster_ready_nodes", "Nodes that are Ready.", "cluster")
	controlPlaneNodes := g.define("fleetgate_cluster_control_plane_nodes", "Nodes with the role control-plane or master.", "cluster")
	capacity := g.define("fleetgate_cluster_capacity", "What a cluster's nodes have, in cores, bytes or pods.", "cluster", "resource")
	allocatable := g.define("fleetgate_cluster_allocatable", "What a cluster's nodes offer to pods, in cores, bytes or pods.", "cluster", "resource")
	usage := g.define("fleetgate_cluster_usage", "What a cluster's nodes use, in cores or bytes.", "cluster", "resource")
	g.scrape = func(set setFunc) {
		for _, s := range read() {
			set(info, 1, s.Name, s.Alias, s.Source, s.CredentialType, redact.Address(s.Endpoint), strconv.FormatBool(s.Unverified), s.Version)
			set(accepted, oneIf(s.Accepted), s.Name)
			m := s.Metrics
			if m == nil {
				continue
			}
			set(nodes, float64(m.Nodes), s.Name)
			set(readyNodes, float64(m.ReadyNodes), s.Name)
			set(controlPlaneNodes, float64(m.ControlPlaneNodes), s.Name)
			for gauge, list := range map[*prometheus.Desc]corev1.ResourceList{capacity: m.Capacity, allocatable: m.Allocatable, usage: m.Usage} {
				for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods} {
					if quantity, ok := list[name]; ok {
						set(gauge, quantity.AsApproximateFloat64(), s.Name, string(name))
					}
				}
			}
		}
	}
	return g
}
