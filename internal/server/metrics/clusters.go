package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// Clusters turns the summaries of clusters into gauges at each scrape.
type Clusters struct {
	read func() []clusterv1alpha1.Summary

	info, accepted, nodes, readyNodes, controlPlaneNodes, capacity, allocatable, usage *prometheus.Desc
}

// NewClusters returns a collector that calls read at each scrape.
func NewClusters(read func() []clusterv1alpha1.Summary) *Clusters {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("fleetgate_cluster_"+name, help, append([]string{"cluster"}, labels...), nil)
	}
	const units = ", in cores, bytes or pods."
	return &Clusters{
		read:              read,
		info:              desc("info", "Always 1. The labels describe the cluster.", "alias", "source", "credential_type", "endpoint", "unverified", "version"),
		accepted:          desc("accepted", "0 if the hub has not accepted the cluster, else 1."),
		nodes:             desc("nodes", "Nodes of a cluster."),
		readyNodes:        desc("ready_nodes", "Nodes that are Ready."),
		controlPlaneNodes: desc("control_plane_nodes", "Nodes with the role control-plane or master."),
		capacity:          desc("capacity", "What a cluster's nodes have"+units, "resource"),
		allocatable:       desc("allocatable", "What a cluster's nodes offer to pods"+units, "resource"),
		usage:             desc("usage", "What a cluster's nodes use, in cores or bytes.", "resource"),
	}
}

// Describe implements prometheus.Collector.
func (c *Clusters) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.info, c.accepted, c.nodes, c.readyNodes, c.controlPlaneNodes, c.capacity, c.allocatable, c.usage} {
		ch <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Clusters) Collect(ch chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		ch <- metric
	}
	for _, s := range c.read() {
		gauge(c.info, 1, s.Name, s.Alias, s.Source, s.CredentialType, redact.Address(s.Endpoint), strconv.FormatBool(s.Unverified), s.Version)
		var accepted float64
		if s.Accepted {
			accepted = 1
		}
		gauge(c.accepted, accepted, s.Name)
		m := s.Metrics
		if m == nil {
			continue
		}
		gauge(c.nodes, float64(m.Nodes), s.Name)
		gauge(c.readyNodes, float64(m.ReadyNodes), s.Name)
		gauge(c.controlPlaneNodes, float64(m.ControlPlaneNodes), s.Name)
		for desc, list := range map[*prometheus.Desc]corev1.ResourceList{c.capacity: m.Capacity, c.allocatable: m.Allocatable, c.usage: m.Usage} {
			for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods} {
				if quantity, ok := list[name]; ok {
					gauge(desc, quantity.AsApproximateFloat64(), s.Name, string(name))
				}
			}
		}
	}
}
