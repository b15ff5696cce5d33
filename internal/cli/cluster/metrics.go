package cluster

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// metrics returns a cluster's count of nodes, and a table of its resources. Either is empty where unknown.
func metrics(c *clusterv1alpha1.Cluster) (nodes string, rows [][]string) {
	if n := c.Status.NodeSummary; n != nil {
		nodes = fmt.Sprintf("%d of %d ready", n.ReadyNum, n.TotalNum)
	}
	rows = [][]string{{"RESOURCE", "ALLOCATABLE"}}
	r := c.Status.ResourceSummary
	if r == nil {
		return nodes, rows
	}
	lists := []corev1.ResourceList{r.Allocatable}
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
