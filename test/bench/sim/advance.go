package sim

import (
	"errors"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// Advancing is a type whose objects can go through lifelike changes.
type Advancing changingType

// The types that can advance. Deployments need Layout.Deployments.
const (
	Pods        = Advancing(podType)
	Deployments = Advancing(deploymentType)
)

// Advance takes a pod of the layout, or its Deployment, some changes further. Watches get one event.
func (f *Fleet) Advance(t Advancing, cluster, index, changes int) {
	if t == Deployments {
		index -= index % f.layout.replicas()
	}
	f.clusters[Name(cluster)].advance(changingType(t), f.layout.Pod(cluster, index), changes)
}

// Probe has a pod of the layout fail its readiness probe, or pass it again.
func (f *Fleet) Probe(cluster, index int, passes bool) {
	pod := f.layout.Pod(cluster, index)
	if pod.Changes = 1; passes {
		pod.Changes = 2
	}
	f.clusters[Name(cluster)].change(podType, pod)
}

// PodTables makes what a cluster's watch of tables brings, for a caller that takes the place of the clusters.
type PodTables struct {
	pods          *resource
	object, cells *workload.Template
}

// NewPodTables returns a PodTables whose first table has the definitions of the columns.
func NewPodTables() (*PodTables, error) {
	pods, podsErr := Layout{}.pods()
	object, objectErr := workload.NewObject()
	cells, cellsErr := workload.NewCells()
	return &PodTables{pods, object, cells}, errors.Join(podsErr, objectErr, cellsErr)
}

// Append adds a table with the row of one pod.
func (t *PodTables) Append(b []byte, p workload.Pod) []byte {
	b = asTable.appendListHead(b, t.pods, "", t.pods.columns)
	t.pods.columns = "null"
	return append(asTable.appendItem(b, objects{
		count:  1,
		object: func(b []byte, _ int) []byte { return t.object.Append(b, p) },
		cells:  func(b []byte, _ int) []byte { return t.cells.Append(b, p) },
	}, 0), "]}"...)
}

// VersionAfter returns the least version that a cluster has after some changes.
func VersionAfter(changes int) int { return firstVersion + changes }
