package capacity

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// Sample is the outcome of one read of a member. It is immutable.
type Sample struct {
	// Metrics are nil if the member has no nodes API, or refuses it.
	Metrics *clusterv1alpha1.Metrics
}

// ApplyTo puts the sample in a status, keeping what other controllers wrote. It replaces the
// status's pointers, and changes nothing behind them. A nil sample changes nothing.
func (s *Sample) ApplyTo(status *clusterv1alpha1.ClusterStatus) {
	if s == nil {
		return
	}
	m := s.Metrics
	if m == nil {
		m, status.NodeSummary = &clusterv1alpha1.Metrics{}, nil
	} else {
		status.NodeSummary = &clusterv1alpha1.NodeSummary{TotalNum: m.Nodes, ReadyNum: m.ReadyNodes, ControlPlaneNum: m.ControlPlaneNodes}
	}
	var resources clusterv1alpha1.ResourceSummary
	if status.ResourceSummary != nil {
		resources = *status.ResourceSummary
	}
	resources.Capacity, resources.Allocatable = m.Capacity.DeepCopy(), m.Allocatable.DeepCopy()
	if moved(resources.Usage, m.Usage, m.Capacity) {
		resources.Usage = m.Usage.DeepCopy()
	}
	status.ResourceSummary = &resources
	if equality.Semantic.DeepEqual(resources, clusterv1alpha1.ResourceSummary{}) {
		status.ResourceSummary = nil
	}
}

// moved reports whether a usage differs from the stored one by more than a tenth, and by more than
// a fiftieth of the capacity. Usage differs at every read, and each write reaches every watcher.
func moved(stored, now, capacity corev1.ResourceList) bool {
	for name, quantity := range now {
		old, known := stored[name]
		limit := capacity[name]
		was := old.AsApproximateFloat64()
		if !known || math.Abs(quantity.AsApproximateFloat64()-was) > max(was/10, limit.AsApproximateFloat64()/50) {
			return true
		}
	}
	return len(stored) != len(now)
}
