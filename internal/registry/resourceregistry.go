package registry

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/registry/validation"
)

func newResourceRegistryStorage(o Options) (map[string]rest.Storage, error) {
	const plural = searchv1alpha1.ResourcePluralResourceRegistry
	version := searchv1alpha1.SchemeGroupVersion
	strategy := resourceRegistryStrategy{baseStrategy{o.Scheme}}
	// Karmada's key has the capital R. Without it, the objects in its etcd would not be found.
	store, err := location{o, version, etcd.ResourceRegistriesKey}.open(&searchv1alpha1.ResourceRegistry{}, &searchv1alpha1.ResourceRegistryList{},
		searchv1alpha1.Resource(plural), searchv1alpha1.ResourceSingularResourceRegistry, strategy, resourceRegistryTable(), nil)
	if err != nil {
		return nil, err
	}
	store.ResetFieldsStrategy = resetFields{version, []string{"status"}}
	return map[string]rest.Storage{
		plural:             store,
		plural + "/status": newStatusREST(redactingStore{store, o.Authorizer}, version, statusStrategy{strategy.baseStrategy, keepResourceRegistrySpec}),
	}, nil
}

type resourceRegistryStrategy struct{ baseStrategy }

func (resourceRegistryStrategy) PrepareForCreate(_ context.Context, obj runtime.Object) {
	r := obj.(*searchv1alpha1.ResourceRegistry)
	r.Status = searchv1alpha1.ResourceRegistryStatus{}
	r.Generation = 1
}

func (resourceRegistryStrategy) PrepareForUpdate(_ context.Context, obj, stored runtime.Object) {
	r, old := obj.(*searchv1alpha1.ResourceRegistry), stored.(*searchv1alpha1.ResourceRegistry)
	r.Status = old.Status
	if !equality.Semantic.DeepEqual(r.Spec, old.Spec) {
		r.Generation = old.Generation + 1
	}
}

func (resourceRegistryStrategy) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	return validation.ResourceRegistry(obj.(*searchv1alpha1.ResourceRegistry))
}

func (resourceRegistryStrategy) ValidateUpdate(_ context.Context, obj, old runtime.Object) field.ErrorList {
	return validation.ResourceRegistryUpdate(obj.(*searchv1alpha1.ResourceRegistry), old.(*searchv1alpha1.ResourceRegistry))
}

// WarningsOnCreate names the parts that are accepted for Karmada's sake but have no effect.
func (resourceRegistryStrategy) WarningsOnCreate(_ context.Context, obj runtime.Object) []string {
	spec := &obj.(*searchv1alpha1.ResourceRegistry).Spec
	var warnings []string
	for i, selector := range spec.ResourceSelectors {
		if selector.APIVersion == "" || selector.Kind == "" {
			warnings = append(warnings, fmt.Sprintf("spec.resourceSelectors[%d] selects nothing: set both apiVersion and kind", i))
		}
	}
	if spec.BackendStore != nil && spec.BackendStore.OpenSearch != nil {
		warnings = append(warnings, "spec.backendStore is stored, but the gateway writes nothing to OpenSearch")
	}
	return warnings
}

func (s resourceRegistryStrategy) WarningsOnUpdate(ctx context.Context, obj, _ runtime.Object) []string {
	return s.WarningsOnCreate(ctx, obj)
}

func keepResourceRegistrySpec(_ context.Context, obj, stored runtime.Object) {
	obj.(*searchv1alpha1.ResourceRegistry).Spec = stored.(*searchv1alpha1.ResourceRegistry).Spec
}
