package registry

import (
	"reflect"
	"slices"
	"sync"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// maxSharedAPIs bounds the group versions that are remembered, should they come and go without end.
const maxSharedAPIs = 4096

// sharedParts lets the Clusters in an informer share their lists of resources and their resource
// models, which are most of each Cluster and nearly the same in all.
type sharedParts struct {
	mu     sync.Mutex // guards the fields below, which hold the latest of each part
	apis   map[string][]clusterv1alpha1.APIResource
	models []clusterv1alpha1.ResourceModel
}

// transform is a cache.TransformFunc.
func (s *sharedParts) transform(object any) (any, error) {
	cluster, ok := object.(*clusterv1alpha1.Cluster)
	if !ok {
		return object, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.apis == nil || len(s.apis) > maxSharedAPIs {
		s.apis = map[string][]clusterv1alpha1.APIResource{}
	}
	for i, api := range cluster.Status.APIEnablements {
		if last := s.apis[api.GroupVersion]; slices.Equal(last, api.Resources) {
			cluster.Status.APIEnablements[i].Resources = last
		} else {
			s.apis[api.GroupVersion] = api.Resources
		}
	}
	if reflect.DeepEqual(s.models, cluster.Spec.ResourceModels) {
		cluster.Spec.ResourceModels = s.models
	} else {
		s.models = cluster.Spec.ResourceModels
	}
	return cluster, nil
}
