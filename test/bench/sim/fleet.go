// Package sim simulates many member clusters behind one handler, each under the path prefix /NAME.
// They serve what the gateway needs to cache pods and review rights. Pods are made on the fly.
//
// Lists and watches cover all namespaces and take no selectors; anything else is refused. To inject
// a fault, wrap the handler.
package sim

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

const (
	// Spread is the number of clusters that run each workload.
	Spread = 4
	// GrantedNamespaces is the number of namespaces of each cluster in which Layout.User may read pods.
	GrantedNamespaces = 3
	// firstVersion is the resource version of a cluster in which nothing has changed.
	firstVersion = 1_000_000
)

// Layout decides all that a fleet holds, so another process can tell what to expect of it.
type Layout struct {
	Clusters int
	// Pods and Namespaces are the numbers in each cluster.
	Pods, Namespaces int
	// User has rights in a few namespaces. Every namespace has a binding for somebody else.
	User string
	// Bulk adds large Secrets and ConfigMaps, and gives each cluster a type of its own and OpenAPI v2.
	Bulk bool
}

// Validate reports sizes that the fleet cannot have.
func (l Layout) Validate() error {
	if l.Clusters < 1 || l.Pods < 1 || l.Namespaces < GrantedNamespaces {
		return fmt.Errorf("a simulated fleet needs a cluster, a pod and %d namespaces; got %d, %d and %d", GrantedNamespaces, l.Clusters, l.Pods, l.Namespaces)
	}
	return nil
}

// Name returns the name of the nth cluster.
func Name(n int) string { return fmt.Sprintf("c%04d", n) }

// Pod returns a pod as it is before any change.
func (l Layout) Pod(cluster, index int) workload.Pod {
	workloads := (l.Pods + workload.Replicas - 1) / workload.Replicas
	return workload.Pod{
		Cluster: Name(cluster), Index: index, Workload: cluster/Spread*workloads + index/workload.Replicas,
		Namespaces: l.Namespaces, Version: max(1, firstVersion-index), Stamp: "none",
	}
}

// Granted returns the namespaces of a cluster in which User may read pods.
func (l Layout) Granted(cluster int) []string {
	var names []string
	for i := range GrantedNamespaces {
		names = append(names, l.Pod(cluster, i*workload.Replicas).Namespace())
	}
	return names
}

// Fleet is an http.Handler that serves the clusters of a Layout.
type Fleet struct {
	layout   Layout
	token    string
	row      *workload.Template
	clusters map[string]*cluster
	bulk     *bulk // nil without Layout.Bulk

	reviews, openAPIBytes atomic.Int64
}

type cluster struct {
	number int

	mu sync.Mutex // guards changes and changed
	// changes is only appended to, and never trimmed. changes[i] has the version firstVersion+i+1.
	changes []workload.Pod
	changed chan struct{} // closed and replaced on each change
}

// New returns a fleet whose clusters accept one bearer token, which may impersonate.
func New(layout Layout, token string) (*Fleet, error) {
	row, err := workload.NewRow()
	if err := errors.Join(err, layout.Validate()); err != nil {
		return nil, err
	}
	f := &Fleet{layout: layout, token: token, row: row, clusters: map[string]*cluster{}}
	for n := range layout.Clusters {
		f.clusters[Name(n)] = &cluster{number: n, changed: make(chan struct{})}
	}
	if layout.Bulk {
		f.bulk, err = newBulk()
	}
	return f, err
}

// Change sets the stamp of a pod of the layout, and tells the cluster's watches.
func (f *Fleet) Change(cluster, index int, stamp string) {
	c, pod := f.clusters[Name(cluster)], f.layout.Pod(cluster, index)
	c.mu.Lock()
	defer c.mu.Unlock()
	pod.Stamp, pod.Version = stamp, firstVersion+len(c.changes)+1
	c.changes = append(c.changes, pod)
	close(c.changed)
	c.changed = make(chan struct{})
}

// Reviews returns the number of access reviews that all clusters have answered.
func (f *Fleet) Reviews() int64 { return f.reviews.Load() }

// OpenAPIBytes returns how much OpenAPI all clusters have sent.
func (f *Fleet) OpenAPIBytes() int64 { return f.openAPIBytes.Load() }

// history returns all changes so far, and a channel that is closed on the next.
func (c *cluster) history() ([]workload.Pod, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clip(c.changes), c.changed
}
