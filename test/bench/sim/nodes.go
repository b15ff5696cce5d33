package sim

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// nodes returns the type of Layout.Nodes. All are ready.
func (l Layout) nodes() *resource {
	r := &resource{plural: "nodes", kind: "Node", columns: columns()}
	r.objects = func(c *cluster, _ int) objects {
		name := func(i int) (string, string) { return "", workload.NodeName(Name(c.number), i) }
		return r.fixed(c, l.Nodes, name, func(b []byte, i int) []byte {
			node := workload.Node(c.number*l.Nodes + i)
			for n, condition := range node.Status.Conditions {
				if condition.Type == corev1.NodeReady {
					node.Status.Conditions[n].Status = corev1.ConditionTrue
				}
			}
			b = append(append(b, `"spec":`...), encode(node.Spec)...)
			return append(append(b, `,"status":`...), encode(node.Status)...)
		})
	}
	return r
}

// emptyType returns a namespaced type of the core group that has no objects.
func emptyType(plural, kind string) *resource {
	return &resource{plural: plural, kind: kind, namespaced: true, columns: columns(), objects: func(*cluster, int) objects { return objects{} }}
}
