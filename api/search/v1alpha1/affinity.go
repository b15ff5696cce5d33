package v1alpha1

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// The keys of a FieldSelector.
const (
	ProviderField = "provider"
	RegionField   = "region"
	ZoneField     = "zone"
)

// Matches reports whether a selects c. A nil or empty affinity selects every cluster,
// and a malformed one selects none.
func (a *ClusterAffinity) Matches(c *clusterv1alpha1.Cluster) bool {
	if a == nil {
		return true
	}
	if slices.Contains(a.ExcludeClusters, c.Name) || len(a.ClusterNames) > 0 && !slices.Contains(a.ClusterNames, c.Name) {
		return false
	}
	if a.LabelSelector != nil {
		selector, err := metav1.LabelSelectorAsSelector(a.LabelSelector)
		if err != nil || !selector.Matches(labels.Set(c.Labels)) {
			return false
		}
	}
	if a.FieldSelector != nil {
		for _, requirement := range a.FieldSelector.MatchExpressions {
			if !holds(requirement, &c.Spec) {
				return false
			}
		}
	}
	return true
}

func holds(r corev1.NodeSelectorRequirement, spec *clusterv1alpha1.ClusterSpec) bool {
	var have []string
	switch r.Key {
	case ProviderField:
		have = []string{spec.Provider}
	case RegionField:
		have = []string{spec.Region}
	case ZoneField:
		have = spec.Zones
	default:
		return false
	}
	overlap := slices.ContainsFunc(have, func(v string) bool { return v != "" && slices.Contains(r.Values, v) })
	return r.Operator == corev1.NodeSelectorOpIn && overlap || r.Operator == corev1.NodeSelectorOpNotIn && !overlap
}
