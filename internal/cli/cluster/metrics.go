package cluster

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// metrics returns a cluster's count of nodes, and a table of its resources. Either is empty where unknown.
func metrics(m *clusterv1alpha1.Metrics) (nodes string, rows [][]string) {
	rows = [][]string{{"RESOURCE", "CAPACITY", "ALLOCATABLE", "USAGE"}}
	if m == nil {
		return "", rows
	}
	nodes = fmt.Sprintf("%d of %d ready, %d in the control plane", m.ReadyNodes, m.Nodes, m.ControlPlaneNodes)
	lists := []corev1.ResourceList{m.Capacity, m.Allocatable, m.Usage}
	names := corev1.ResourceList{}
	for _, list := range lists {
		maps.Copy(names, list)
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		row := []string{string(name)}
		for _, list := range lists {
			cell := ""
			if amount, known := list[name]; known {
				cell = amount.String()
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	return nodes, rows
}
