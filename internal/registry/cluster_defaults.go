package registry

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// normalizeClusterSpec gives spec its stored form. It consults the spec being replaced,
// so that applying one manifest twice changes nothing.
func normalizeClusterSpec(spec, old *clusterv1alpha1.ClusterSpec) {
	// A bad zone stays where it is, so that the error names the field that was written.
	if spec.Zone != "" && len(utilvalidation.IsValidLabelValue(spec.Zone)) == 0 {
		moved := []string{spec.Zone}
		movedBefore := slices.Equal(spec.Zones, moved) && slices.Equal(old.Zones, moved)
		if len(spec.Zones) == 0 || movedBefore {
			spec.Zone, spec.Zones = "", moved
		}
	}

	for i := range spec.Taints {
		taint := &spec.Taints[i]
		if taint.Effect != corev1.TaintEffectNoExecute || taint.TimeAdded != nil {
			continue
		}
		taint.TimeAdded = new(metav1.Now())
		for _, before := range old.Taints {
			if before.MatchTaint(taint) && before.Value == taint.Value && before.TimeAdded != nil {
				taint.TimeAdded = before.TimeAdded.DeepCopy()
			}
		}
	}

	if models := spec.ResourceModels; len(models) > 0 {
		slices.SortStableFunc(models, func(a, b clusterv1alpha1.ResourceModel) int { return cmp.Compare(a.Grade, b.Grade) })
		lowest, highest := models[0].Ranges, models[len(models)-1].Ranges
		for i := range lowest {
			lowest[i].Min.Set(0)
		}
		for i := range highest {
			highest[i].Max.Set(math.MaxInt64)
		}
	}
}

// AreDefaultModels reports whether models are those of a Cluster that was created without any.
func AreDefaultModels(models []clusterv1alpha1.ResourceModel) bool {
	return len(models) == 0 || equality.Semantic.DeepEqual(models, defaultResourceModels())
}

func defaultResourceModels() []clusterv1alpha1.ResourceModel {
	const gi = 1 << 30
	cpu := []int64{0, 1, 2, 4, 8, 16, 32, 64, 128, math.MaxInt64}
	memory := []int64{0, 4 * gi, 16 * gi, 32 * gi, 64 * gi, 128 * gi, 256 * gi, 512 * gi, 1024 * gi, math.MaxInt64}
	between := func(name corev1.ResourceName, bounds []int64, format resource.Format) clusterv1alpha1.ResourceModelRange {
		return clusterv1alpha1.ResourceModelRange{
			Name: name,
			Min:  *resource.NewQuantity(bounds[0], format),
			Max:  *resource.NewQuantity(bounds[1], format),
		}
	}
	models := make([]clusterv1alpha1.ResourceModel, len(cpu)-1)
	for grade := range models {
		models[grade] = clusterv1alpha1.ResourceModel{Grade: uint(grade), Ranges: []clusterv1alpha1.ResourceModelRange{
			between(corev1.ResourceCPU, cpu[grade:], resource.DecimalSI),
			between(corev1.ResourceMemory, memory[grade:], resource.BinarySI),
		}}
	}
	return models
}
