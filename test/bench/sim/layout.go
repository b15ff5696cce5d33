package sim

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

const (
	// Spread is the number of clusters that run each workload.
	Spread = 4
	// GrantedNamespaces is the number of namespaces of each cluster in which one of Layout.Users may read.
	GrantedNamespaces = 3
)

// GrantedResources returns the types, all of the core group, that Layout.Users may read in their namespaces.
func GrantedResources() []string { return []string{"pods", "services", "configmaps"} }

// Layout decides all that a fleet holds, so another process can tell what to expect of it.
type Layout struct {
	Clusters int
	// Pods and Namespaces are the numbers in each cluster. Kubernetes' own namespaces come on top.
	Pods, Namespaces int
	// Replicas is the number of pods of one workload in a cluster. Zero means workload.Replicas.
	// A workload also has a Service and a ConfigMap, which are named after its pods' label "app".
	Replicas int
	// Users have rights in a few namespaces each. Every namespace has a binding for somebody else too.
	Users []string
	// CustomTypes is the number of CRDs in each cluster. Each has CustomObjects objects there.
	CustomTypes int
	// Workloads adds Kubernetes' types of workloads, and a Deployment and a ReplicaSet for each workload.
	Workloads bool
	// Deployments adds a production-sized Deployment for each workload, which can change. It excludes Workloads.
	Deployments bool
	// Nodes is the number of production-sized nodes in each cluster. With any, it also serves claims and quotas, and has none of those.
	Nodes int
	// Troubled is the number of clusters, from the first, in which some pods are crashing. Zero means all.
	Troubled int
	// Bulk adds large Secrets, puts large ConfigMaps in place of the workloads', and gives each cluster
	// a type of its own and OpenAPI v2.
	Bulk bool
}

// Validate reports sizes that the fleet cannot have.
func (l Layout) Validate() error {
	if l.Clusters < 1 || l.Pods < 1 || l.Namespaces < GrantedNamespaces {
		return fmt.Errorf("a simulated fleet needs a cluster, a pod and %d namespaces; got %d, %d and %d", GrantedNamespaces, l.Clusters, l.Pods, l.Namespaces)
	}
	if l.Workloads && l.Deployments {
		return errors.New("a simulated fleet has either Workloads or Deployments")
	}
	return nil
}

// Name returns the name of the nth cluster.
func Name(n int) string { return fmt.Sprintf("c%04d", n) }

func (l Layout) replicas() int { return cmp.Or(l.Replicas, workload.Replicas) }

func (l Layout) workloads() int { return (l.Pods + l.replicas() - 1) / l.replicas() }

// Pod returns a pod as it is before any change.
func (l Layout) Pod(cluster, index int) workload.Pod {
	return workload.Pod{
		Cluster: Name(cluster), Index: index, Workload: cluster/Spread*l.workloads() + index/l.replicas(),
		Namespaces: l.Namespaces, Version: pastVersion(cluster, index), Stamp: "none", Nodes: l.Nodes, Sound: l.Troubled > 0 && cluster >= l.Troubled,
	}
}

// FirstPod returns the first pod of a cluster's nth workload.
func (l Layout) FirstPod(cluster, n int) workload.Pod { return l.Pod(cluster, n*l.replicas()) }

// Granted returns the namespaces of a cluster in which the nth of Users may read. The first user has
// those of the cluster's first workloads, the second those of the next, and so on.
func (l Layout) Granted(cluster, user int) []string {
	names := make([]string, GrantedNamespaces)
	for i := range names {
		names[i] = l.FirstPod(cluster, user*GrantedNamespaces+i).Namespace()
	}
	return names
}

// pastVersion scatters the versions of a cluster's objects below firstVersion, as a long life does.
func pastVersion(cluster, index int) int {
	return firstVersion - 1 - (cluster+index+1)*48_271_003%(firstVersion/2)
}
