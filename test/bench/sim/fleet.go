// Package sim simulates many member clusters behind one handler, each under the path prefix /NAME.
// They answer as kube-apiserver does, as far as the gateway and informers need it to cache objects and
// review rights. Objects are made on the fly, and only workloads change.
//
// Writes, protobuf, reads as a restricted user and most selectors are not simulated.
package sim

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

// Fleet is an http.Handler that serves the clusters of a Layout.
type Fleet struct {
	layout    Layout
	token     string
	clusters  map[string]*cluster
	resources map[string]*resource // by the path of a list of all namespaces
	discovery discovery
	rbac      rbac
	bulk      *bulk // nil without Layout.Bulk

	openAPIBytes atomic.Int64
}

// New returns a fleet whose clusters accept one bearer token, which may impersonate.
func New(layout Layout, token string) (*Fleet, error) {
	pods, err := layout.pods()
	if err := errors.Join(err, layout.Validate()); err != nil {
		return nil, err
	}
	f := &Fleet{layout: layout, token: token, clusters: map[string]*cluster{}, resources: map[string]*resource{}, rbac: newRBAC(layout)}
	for n := range layout.Clusters {
		f.clusters[Name(n)] = newCluster(n, time.Now())
	}
	all := slices.Concat([]*resource{pods, layout.services(), layout.namespaces()}, f.rbac.resources(), layout.customResources())
	if layout.Bulk {
		if f.bulk, err = newBulk(); err != nil {
			return nil, err
		}
		all = append(all, f.bulk.secrets(), f.bulk.configMaps())
	} else {
		all = append(all, layout.configMaps())
	}
	if layout.Workloads {
		all = append(all, layout.workloadTypes()...)
	}
	if layout.Deployments {
		all = append(all, layout.deployments())
	}
	if layout.Nodes > 0 {
		all = append(all, layout.nodes(), emptyType("persistentvolumeclaims", "PersistentVolumeClaim"), emptyType("resourcequotas", "ResourceQuota"))
	}
	all = append(all, apiServices(all))
	for _, r := range all {
		f.resources[r.path()] = r
	}
	f.discovery = newDiscovery(all)
	return f, nil
}

// Change sets the stamp of a pod of the layout, and tells the cluster's watches.
func (f *Fleet) Change(cluster, index int, stamp string) {
	pod := f.layout.Pod(cluster, index)
	pod.Stamp = stamp
	f.clusters[Name(cluster)].change(podType, pod)
}

// ChangeWorkload sets the stamp of a workload's first pod, and of its Service and ConfigMap.
func (f *Fleet) ChangeWorkload(cluster, n int, stamp string) {
	pod := f.layout.FirstPod(cluster, n)
	pod.Stamp = stamp
	for _, t := range []changingType{podType, serviceType, configMapType} {
		f.clusters[Name(cluster)].change(t, pod)
	}
}

// Restart ends the watches of a cluster, and gives its API server a new start time.
func (f *Fleet) Restart(cluster int) { f.clusters[Name(cluster)].restart() }

// Throttle ends the watches of a cluster, and makes it refuse requests from now on. The zero Throttling ends that.
func (f *Fleet) Throttle(cluster int, t Throttling) {
	c := f.clusters[Name(cluster)]
	c.throttling.Store(&t)
	c.cut()
}

// Requests returns what each cluster has been asked so far, refused requests included.
func (f *Fleet) Requests() []Counts {
	all := make([]Counts, len(f.clusters))
	for _, c := range f.clusters {
		for kind := range c.requests {
			all[c.number][kind] = c.requests[kind].Load()
		}
	}
	return all
}

// OpenAPIBytes returns how much OpenAPI all clusters have sent.
func (f *Fleet) OpenAPIBytes() int64 { return f.openAPIBytes.Load() }
