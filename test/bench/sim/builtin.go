package sim

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

func (l Layout) pods() (*resource, error) {
	object, objectErr := workload.NewObject()
	cells, cellsErr := workload.NewCells()
	of := func(_ *cluster, count int, pod func(int) workload.Pod) objects {
		return objects{
			count:  count,
			name:   func(i int) (string, string) { return pod(i).Namespace(), pod(i).Name() },
			object: func(b []byte, i int) []byte { return object.Append(b, pod(i)) },
			cells:  func(b []byte, i int) []byte { return cells.Append(b, pod(i)) },
		}
	}
	spec, status := corev1.PodSpec{}.SwaggerDoc(), corev1.PodStatus{}.SwaggerDoc()
	wide := func(name, description string) metav1.TableColumnDefinition {
		return metav1.TableColumnDefinition{Name: name, Type: "string", Description: description, Priority: 1}
	}
	return l.changing(&resource{
		plural: "pods", kind: "Pod", namespaced: true,
		columns: string(encode([]metav1.TableColumnDefinition{
			nameColumn(), column("Ready", "How many of the pod's containers are ready."), column("Status", "The state of the pod's containers, in one word."),
			column("Restarts", "How often the pod's containers were restarted, and when last."), ageColumn(), wide("IP", status["podIP"]),
			wide("Node", spec["nodeName"]), wide("Nominated Node", status["nominatedNodeName"]), wide("Readiness Gates", spec["readinessGates"]),
		})),
	}, podType, l.Pods, 1, of), errors.Join(objectErr, cellsErr)
}

// changing makes a type of count objects in each cluster, which can be changed. The nth follows from
// the pod at the index n times stride, and of returns the objects that follow from some pods.
func (l Layout) changing(r *resource, t changingType, count, stride int, of func(c *cluster, count int, pod func(int) workload.Pod) objects) *resource {
	r.changing = t
	r.objects = func(c *cluster, version int) objects {
		changed := map[int]workload.Pod{}
		until, _ := c.now().split(t, version)
		for _, pod := range until {
			changed[pod.Index] = pod
		}
		return of(c, count, func(n int) workload.Pod {
			if pod, ok := changed[n*stride]; ok {
				return pod
			}
			return l.Pod(c.number, n*stride)
		})
	}
	r.changes = func(c *cluster, s state, version int) objects {
		_, after := s.split(t, version)
		return of(c, len(after), func(i int) workload.Pod { return after[i] })
	}
	return r
}

// ofWorkloads completes a type of which each workload has one object.
func (l Layout) ofWorkloads(r *resource, t changingType, rest, cells func(b []byte, first workload.Pod) []byte) *resource {
	return l.changing(r, t, l.workloads(), l.replicas(), func(c *cluster, count int, first func(int) workload.Pod) objects {
		name := func(i int) (string, string) { return first(i).Namespace(), first(i).App() }
		return objects{
			count: count, name: name,
			object: func(b []byte, i int) []byte {
				p := first(i)
				b = r.appendHead(b, c, p.Namespace(), p.App(), p.Version, `"annotations":{"`+workload.StampAnnotation+`":"`+p.Stamp+`"},`)
				return append(rest(b, p), '}')
			},
			cells: cellsOf(name, func(b []byte, i int) []byte { return cells(b, first(i)) }),
		}
	})
}

func (l Layout) services() *resource {
	doc := corev1.ServiceSpec{}.SwaggerDoc()
	address := func(p workload.Pod) string { return fmt.Sprintf("127.96.%d.%d", p.Workload*37%256, p.Workload*101%251) }
	return l.ofWorkloads(&resource{
		plural: "services", kind: "Service", namespaced: true,
		columns: columns(column("Type", doc["type"]), column("Cluster-IP", doc["clusterIP"]), column("External-IP", doc["externalIPs"]), column("Port(s)", doc["ports"])),
	}, serviceType, func(b []byte, p workload.Pod) []byte {
		return fmt.Appendf(b, `"spec":{"ports":[{"name":"http","protocol":"TCP","port":80,"targetPort":8080}],"selector":{"app":%q},`+
			`"clusterIP":%q,"clusterIPs":[%[2]q],"type":"ClusterIP","sessionAffinity":"None"},"status":{"loadBalancer":{}}`, p.App(), address(p))
	}, func(b []byte, p workload.Pod) []byte {
		return fmt.Appendf(b, `"ClusterIP",%q,"<none>","80/TCP",`, address(p))
	})
}

func (l Layout) configMaps() *resource {
	return l.ofWorkloads(&resource{
		plural: "configmaps", kind: "ConfigMap", namespaced: true, columns: columns(column("Data", corev1.ConfigMap{}.SwaggerDoc()["data"])),
	}, configMapType, func(b []byte, p workload.Pod) []byte {
		return fmt.Appendf(b, `"data":{"cluster":%q,"tenant":%q}`, p.Cluster, workload.UID(p.App()))
	}, func(b []byte, _ workload.Pod) []byte { return append(b, "2,"...) })
}

func (l Layout) namespaces() *resource {
	r := &resource{plural: "namespaces", kind: "Namespace", columns: columns()}
	own := []string{metav1.NamespaceSystem, metav1.NamespaceDefault, metav1.NamespacePublic, corev1.NamespaceNodeLease}
	name := func(i int) (string, string) {
		if i < len(own) {
			return "", own[i]
		}
		return "", workload.Namespace(i - len(own))
	}
	r.objects = func(c *cluster, _ int) objects {
		return r.fixed(c, len(own)+l.Namespaces, name, func(b []byte, _ int) []byte {
			return append(b, `"spec":{"finalizers":["kubernetes"]},"status":{"phase":"Active"}`...)
		})
	}
	return r
}
