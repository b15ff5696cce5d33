package metrics

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// report sets the gauges of a fleet.Report. There are series by
// cluster and by type, but none by both, whose number would be the product.
func (ch scrape) report(report fleet.Report) {
	ready := ch.gauge("fleetgate_cluster_ready", "1 if the cluster is Ready, else 0.", "cluster")
	clusterObjects := ch.gauge("fleetgate_cluster_cached_objects", "Cached objects of a cluster.", "cluster")
	clusterBytes := ch.gauge("fleetgate_cluster_cached_bytes", "Stored size of a cluster's cached objects.", "cluster")
	objects := ch.gauge("fleetgate_cache_objects", "Cached objects of a type.", "api_version", "resource")
	bytes := ch.gauge("fleetgate_cache_bytes", "Stored size of a type's cached objects.", "api_version", "resource")
	history := ch.gauge("fleetgate_cache_history_bytes", "Size of the changes kept for a type's watches.", "api_version", "resource")
	watchers := ch.gauge("fleetgate_cache_watchers", "Open watches of a type.", "api_version", "resource")
	states := ch.gauge("fleetgate_cache_clusters", "Clusters in each sync state for a type.", "api_version", "resource", "state")
	ch.history(report.History)
	for _, c := range report.Clusters {
		ready(oneIf(c.Ready), c.Name)
		clusterObjects(float64(c.Objects), c.Name)
		clusterBytes(float64(c.Bytes), c.Name)
	}
	for _, t := range report.Types {
		objects(float64(t.Objects), t.APIVersion, t.Resource)
		bytes(float64(t.Bytes), t.APIVersion, t.Resource)
		history(float64(t.HistoryBytes), t.APIVersion, t.Resource)
		watchers(float64(t.Watchers), t.APIVersion, t.Resource)
		counts := map[fleet.SyncState]float64{}
		for _, c := range t.Clusters {
			counts[c.State]++
		}
		for state, n := range counts {
			states(n, t.APIVersion, t.Resource, string(state))
		}
	}
}

func (ch scrape) history(h *fleet.HistoryReport) {
	if h == nil {
		return
	}
	ch.gauge("fleetgate_history_recording", "1 if changes are being recorded, by this replica or another, else 0.")(oneIf(h.Problem == ""))
	ch.gauge("fleetgate_history_bytes", "What the history takes on disk.")(float64(h.Bytes))
	ch.gauge("fleetgate_history_span_seconds", "How far back the history reaches.")(h.Through.Sub(h.Since).Seconds())
	ch.counter("fleetgate_history_changes_total", "Changes that this replica has recorded.", h.Changes)
	ch.counter("fleetgate_history_gaps_total", "How often the store has failed this replica, or fallen behind.", h.Gaps)
}

func (ch scrape) clusters(summaries []clusterv1alpha1.Summary) {
	info := ch.gauge("fleetgate_cluster_info", "Always 1. The labels describe the cluster.",
		"cluster", "alias", "source", "credential_type", "endpoint", "unverified", "version")
	accepted := ch.gauge("fleetgate_cluster_accepted", "0 if the hub has not accepted the cluster, else 1.", "cluster")
	nodes := ch.gauge("fleetgate_cluster_nodes", "Nodes of a cluster.", "cluster")
	readyNodes := ch.gauge("fleetgate_cluster_ready_nodes", "Nodes that are Ready.", "cluster")
	controlPlaneNodes := ch.gauge("fleetgate_cluster_control_plane_nodes", "Nodes with the role control-plane or master.", "cluster")
	capacity := ch.gauge("fleetgate_cluster_capacity", "What a cluster's nodes have, in cores, bytes or pods.", "cluster", "resource")
	allocatable := ch.gauge("fleetgate_cluster_allocatable", "What a cluster's nodes offer to pods, in cores, bytes or pods.", "cluster", "resource")
	usage := ch.gauge("fleetgate_cluster_usage", "What a cluster's nodes use, in cores or bytes.", "cluster", "resource")
	for _, s := range summaries {
		info(1, s.Name, s.Alias, s.Source, s.CredentialType, redact.Address(s.Endpoint), strconv.FormatBool(s.Unverified), s.Version)
		accepted(oneIf(s.Accepted), s.Name)
		m := s.Metrics
		if m == nil {
			continue
		}
		nodes(float64(m.Nodes), s.Name)
		readyNodes(float64(m.ReadyNodes), s.Name)
		controlPlaneNodes(float64(m.ControlPlaneNodes), s.Name)
		setResources(capacity, m.Capacity, s.Name)
		setResources(allocatable, m.Allocatable, s.Name)
		setResources(usage, m.Usage, s.Name)
	}
}

func setResources(set func(float64, ...string), list corev1.ResourceList, cluster string) {
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods} {
		if quantity, ok := list[name]; ok {
			set(quantity.AsApproximateFloat64(), cluster, string(name))
		}
	}
}
