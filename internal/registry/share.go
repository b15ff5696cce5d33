package registry

import (
	"slices"
	"sync"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// maxSharedAPIs bounds the group versions that are remembered, should they come and go without end.
const maxSharedAPIs = 4096

// sharedAPIs lets the Clusters in an informer share their lists of resources, which are most of
// each Cluster and nearly the same in all.
type sharedAPIs struct {
	mu   sync.Mutex // guards last
	last map[string][]clusterv1alpha1.APIResource
}

// transform is a cache.TransformFunc.
func (s *sharedAPIs) transform(object any) (any, error) {
	cluster, ok := object.(*clusterv1alpha1.Cluster)
	if !ok {
		return object, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil || len(s.last) > maxSharedAPIs {
		s.last = map[string][]clusterv1alpha1.APIResource{}
	}
	for i, api := range cluster.Status.APIEnablements {
		if last := s.last[api.GroupVersion]; slices.Equal(last, api.Resources) {
			cluster.Status.APIEnablements[i].Resources = last
		} else {
			s.last[api.GroupVersion] = api.Resources
		}
	}
	return cluster, nil
}
