package registry

import (
	"cmp"
	"context"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/registry/validation"
)

func newClusterStorage(o Options) (map[string]rest.Storage, error) {
	const plural = clusterv1alpha1.ResourcePluralCluster
	version := clusterv1alpha1.SchemeGroupVersion
	strategy := clusterStrategy{baseStrategy{o.Scheme}, o.NoDefaultModels}
	store, err := location{o, version, etcd.ClustersKey}.open(&clusterv1alpha1.Cluster{}, &clusterv1alpha1.ClusterList{},
		clusterv1alpha1.Resource(plural), clusterv1alpha1.ResourceSingularCluster, strategy, clusterTable(), selectableByName)
	if err != nil {
		return nil, err
	}
	store.ResetFieldsStrategy = resetFields{version, []string{"status"}}
	limit := int64(cmp.Or(o.MaxClusters, DefaultMaxClusters))
	admission := clusterAdmission{store: store, authorizer: o.Authorizer, limit: limit, creates: semaphore.NewWeighted(maxCreates)}
	store.BeginCreate, store.BeginUpdate = admission.beginCreate, admission.beginUpdate
	return map[string]rest.Storage{
		plural:             clusterStore{redactingStore{store, o.Authorizer}, o},
		plural + "/status": newStatusREST(redactingStore{store, o.Authorizer}, version, statusStrategy{strategy.baseStrategy, keepClusterSpec}),
	}, nil
}

type clusterStrategy struct {
	baseStrategy
	noDefaultModels bool
}

func (s clusterStrategy) PrepareForCreate(_ context.Context, obj runtime.Object) {
	c := obj.(*clusterv1alpha1.Cluster)
	c.Status = clusterv1alpha1.ClusterStatus{}
	c.Generation = 1
	if len(c.Spec.ResourceModels) == 0 && !s.noDefaultModels {
		c.Spec.ResourceModels = defaultResourceModels()
	}
	normalizeClusterSpec(&c.Spec, &clusterv1alpha1.ClusterSpec{})
}

func (clusterStrategy) PrepareForUpdate(_ context.Context, obj, stored runtime.Object) {
	c, old := obj.(*clusterv1alpha1.Cluster), stored.(*clusterv1alpha1.Cluster)
	c.Status = old.Status
	normalizeClusterSpec(&c.Spec, &old.Spec)
	if !equality.Semantic.DeepEqual(c.Spec, old.Spec) {
		c.Generation = old.Generation + 1
	}
}

func (clusterStrategy) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	return validation.Cluster(obj.(*clusterv1alpha1.Cluster))
}

func (clusterStrategy) ValidateUpdate(_ context.Context, obj, old runtime.Object) field.ErrorList {
	return validation.ClusterUpdate(obj.(*clusterv1alpha1.Cluster), old.(*clusterv1alpha1.Cluster))
}

func keepClusterSpec(ctx context.Context, obj, stored runtime.Object) {
	c, old := obj.(*clusterv1alpha1.Cluster), stored.(*clusterv1alpha1.Cluster)
	c.Spec = old.Spec
	// These decide which entry may take the Cluster over. Another controller may not even know them.
	if caller, _ := request.UserFrom(ctx); !member.IsAdministrator(caller) {
		c.Status.KubeSystemUID, c.Status.Duplicates, c.Status.DuplicateCount = old.Status.KubeSystemUID, old.Status.Duplicates, old.Status.DuplicateCount
	}
}
