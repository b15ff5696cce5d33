package registry

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/registry/validation"
)

func newAbsentClusterStorage(o Options) (map[string]rest.Storage, error) {
	const plural = fleetv1.ResourcePluralAbsentCluster
	store, err := location{o, fleetv1.SchemeGroupVersion, etcd.AbsentClustersKey}.open(&fleetv1.AbsentCluster{}, &fleetv1.AbsentClusterList{},
		fleetv1.Resource(plural), fleetv1.ResourceSingularAbsentCluster, absentClusterStrategy{baseStrategy{o.Scheme}}, absentClusterTable(), nil)
	if err != nil {
		return nil, err
	}
	store.BeginCreate = func(ctx context.Context, obj runtime.Object, _ *metav1.CreateOptions) (genericregistry.FinishFunc, error) {
		return nothingToFinish, checkAbsentWriter(ctx, obj)
	}
	store.BeginUpdate = func(ctx context.Context, obj, _ runtime.Object, _ *metav1.UpdateOptions) (genericregistry.FinishFunc, error) {
		return nothingToFinish, checkAbsentWriter(ctx, obj)
	}
	return map[string]rest.Storage{plural: redactingStore{store, o.Authorizer}}, nil
}

// checkAbsentWriter admits only administrators. Whoever writes an AbsentCluster chooses the name
// and the labels under which an entry's credential will be used.
func checkAbsentWriter(ctx context.Context, obj runtime.Object) error {
	if caller, _ := request.UserFrom(ctx); member.IsAdministrator(caller) {
		return nil
	}
	return apierrors.NewForbidden(fleetv1.Resource(fleetv1.ResourcePluralAbsentCluster), obj.(*fleetv1.AbsentCluster).Name,
		errors.New("only administrators may create or change an AbsentCluster; change the Cluster once it is back"))
}

type absentClusterStrategy struct{ baseStrategy }

func (absentClusterStrategy) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	return validation.AbsentCluster(obj.(*fleetv1.AbsentCluster))
}

func (s absentClusterStrategy) ValidateUpdate(ctx context.Context, obj, _ runtime.Object) field.ErrorList {
	return s.Validate(ctx, obj)
}
