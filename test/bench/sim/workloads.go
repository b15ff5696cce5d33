package sim

import (
	"fmt"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// workloadTypes returns the types whose objects have containers, other than pods. Each workload is a Deployment with
// one ReplicaSet, and the other types have no objects.
func (l Layout) workloadTypes() []*resource {
	deployments := &resource{group: "apps", plural: "deployments", kind: "Deployment"}
	replicaSets := &resource{group: "apps", plural: "replicasets", kind: "ReplicaSet"}
	all := []*resource{
		deployments, replicaSets, {group: "apps", plural: "statefulsets", kind: "StatefulSet"}, {group: "apps", plural: "daemonsets", kind: "DaemonSet"},
		{group: "batch", plural: "jobs", kind: "Job"}, {group: "batch", plural: "cronjobs", kind: "CronJob"}, {plural: "replicationcontrollers", kind: "ReplicationController"},
	}
	for _, r := range all {
		r.namespaced, r.columns = true, columns()
		r.objects = func(c *cluster, _ int) objects {
			if r != deployments && r != replicaSets {
				return objects{}
			}
			name := func(i int) (string, string) {
				if p := l.FirstPod(c.number, i); r == replicaSets {
					return p.Namespace(), p.ReplicaSet()
				}
				return l.FirstPod(c.number, i).Namespace(), l.FirstPod(c.number, i).App()
			}
			return objects{
				count: l.workloads(), name: name, cells: cellsOf(name, func(b []byte, _ int) []byte { return b }),
				object: func(b []byte, i int) []byte { return l.appendWorkload(b, r.kind, l.FirstPod(c.number, i)) },
			}
		}
	}
	return all
}

// appendWorkload appends the Deployment or the ReplicaSet of a pod.
func (l Layout) appendWorkload(b []byte, kind string, p workload.Pod) []byte {
	name, uid, owner := p.App(), workload.UID(p.Cluster+p.App()), ""
	if kind == "ReplicaSet" {
		owner = fmt.Sprintf(`,"ownerReferences":[{"apiVersion":"apps/v1","kind":"Deployment","name":%q,"uid":%q,"controller":true}]`, name, uid)
		name, uid = p.ReplicaSet(), p.ReplicaSetUID()
	}
	b = fmt.Appendf(b, `{"kind":%q,"apiVersion":"apps/v1","metadata":{"name":%q,"namespace":%q,"uid":%q,"resourceVersion":"%d",`+
		`"creationTimestamp":"2025-01-01T00:00:00Z","labels":{"app":%q}%s},`, kind, name, p.Namespace(), uid, p.Version, p.App(), owner)
	return fmt.Appendf(b, `"spec":{"replicas":%d,"selector":{"matchLabels":{"app":%q}},"template":{"metadata":{"labels":{"app":%[2]q}},`+
		`"spec":{"containers":[{"name":"app","image":%q},{"name":"proxy","image":%q}]}}},"status":{"replicas":%[1]d}}`, l.replicas(), p.App(), p.Image(), p.ProxyImage())
}
