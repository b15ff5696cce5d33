package validation

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
)

// ResourceRegistry checks a new ResourceRegistry.
func ResourceRegistry(r *searchv1alpha1.ResourceRegistry) field.ErrorList {
	errs := apivalidation.ValidateObjectMeta(&r.ObjectMeta, false, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))
	return append(errs, resourceRegistrySpec(&r.Spec, field.NewPath("spec"))...)
}

// ResourceRegistryUpdate checks a change to a ResourceRegistry. An unchanged spec passes, so that
// an object stored under looser rules can still be labelled and lose its finalizers.
func ResourceRegistryUpdate(r, old *searchv1alpha1.ResourceRegistry) field.ErrorList {
	if equality.Semantic.DeepEqual(r.Spec, old.Spec) {
		return nil
	}
	return resourceRegistrySpec(&r.Spec, field.NewPath("spec"))
}

func resourceRegistrySpec(spec *searchv1alpha1.ResourceRegistrySpec, path *field.Path) field.ErrorList {
	errs := clusterAffinity(&spec.TargetCluster, path.Child("targetCluster"))
	for i, selector := range spec.ResourceSelectors {
		at := path.Child("resourceSelectors").Index(i)
		if _, err := schema.ParseGroupVersion(selector.APIVersion); err != nil {
			errs = append(errs, field.Invalid(at.Child("apiVersion"), selector.APIVersion, "must be VERSION or GROUP/VERSION"))
		}
		if selector.Namespace != "" {
			errs = append(errs, invalid(at.Child("namespace"), selector.Namespace, apivalidation.ValidateNamespaceName(selector.Namespace, false))...)
		}
	}
	if spec.BackendStore != nil && spec.BackendStore.OpenSearch != nil {
		for i, address := range spec.BackendStore.OpenSearch.Addresses {
			_, bad := hostURL(path.Child("backendStore", "openSearch", "addresses").Index(i), address, "http", "https")
			errs = append(errs, bad...)
		}
	}
	return errs
}

// clusterAffinity refuses malformed selectors, which would match no cluster without saying why.
func clusterAffinity(a *searchv1alpha1.ClusterAffinity, path *field.Path) field.ErrorList {
	errs := metavalidation.ValidateLabelSelector(a.LabelSelector, metavalidation.LabelSelectorValidationOptions{}, path.Child("labelSelector"))
	if a.FieldSelector == nil {
		return errs
	}
	keys := []string{searchv1alpha1.ProviderField, searchv1alpha1.RegionField, searchv1alpha1.ZoneField}
	operators := []corev1.NodeSelectorOperator{corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn}
	for i, requirement := range a.FieldSelector.MatchExpressions {
		at := path.Child("fieldSelector", "matchExpressions").Index(i)
		if !slices.Contains(keys, requirement.Key) {
			errs = append(errs, field.NotSupported(at.Child("key"), requirement.Key, keys))
		}
		if !slices.Contains(operators, requirement.Operator) {
			errs = append(errs, field.NotSupported(at.Child("operator"), requirement.Operator, operators))
		} else if len(requirement.Values) == 0 {
			errs = append(errs, field.Required(at.Child("values"), "In and NotIn need at least one value"))
		}
	}
	return errs
}
