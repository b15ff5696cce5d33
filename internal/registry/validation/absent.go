package validation

import (
	"slices"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

// AbsentCluster checks that a Cluster could be made from a.
func AbsentCluster(a *fleetv1.AbsentCluster) field.ErrorList {
	spec := field.NewPath("spec")
	return slices.Concat(
		apivalidation.ValidateObjectMeta(&a.ObjectMeta, false, apivalidation.NameIsDNSLabel, field.NewPath("metadata")),
		invalid(spec.Child("clusterName"), a.Spec.ClusterName, clusterName(a.Spec.ClusterName, false)),
		clusterSpec(&a.Spec.ClusterSpec, spec.Child("clusterSpec")),
	)
}
