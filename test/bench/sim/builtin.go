package sim

import (
	"errors"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

func (l Layout) pods() (*resource, error) {
	object, objectErr := workload.NewObject()
	cells, cellsErr := workload.NewCells()
	of := func(count int, pod func(int) workload.Pod) objects {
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
	return &resource{
		plural: "pods", kind: "Pod", namespaced: true,
		columns: string(encode([]metav1.TableColumnDefinition{
			nameColumn(), column("Ready", "How many of the pod's containers are ready."), column("Status", "The state of the pod's containers, in one word."),
			column("Restarts", "How often the pod's containers were restarted, and when last."), ageColumn(), wide("IP", status["podIP"]),
			wide("Node", spec["nodeName"]), wide("Nominated Node", status["nominatedNodeName"]), wide("Readiness Gates", spec["readinessGates"]),
		})),
		objects: func(c *cluster, version int) objects {
			changed := map[int]workload.Pod{}
			until, _ := c.now().split(version)
			for _, pod := range until {
				changed[pod.Index] = pod
			}
			return of(l.Pods, func(i int) workload.Pod {
				if pod, ok := changed[i]; ok {
					return pod
				}
				return l.Pod(c.number, i)
			})
		},
		changes: func(s state, version int) objects {
			_, after := s.split(version)
			return of(len(after), func(i int) workload.Pod { return after[i] })
		},
	}, errors.Join(objectErr, cellsErr)
}

// ofWorkloads completes a type of which each workload has one object.
func (l Layout) ofWorkloads(r *resource, rest, cells func(b []byte, first workload.Pod) []byte) *resource {
	r.objects = func(c *cluster, _ int) objects {
		name := func(i int) (string, string) {
			first := l.FirstPod(c.number, i)
			return first.Namespace(), first.App()
		}
		all := r.fixed(c, l.workloads(), name, func(b []byte, i int) []byte { return rest(b, l.FirstPod(c.number, i)) })
		all.cells = cellsOf(name, func(b []byte, i int) []byte { return cells(b, l.FirstPod(c.number, i)) })
		return all
	}
	return r
}

func (l Layout) services() *resource {
	doc := corev1.ServiceSpec{}.SwaggerDoc()
	address := func(p workload.Pod) string { return fmt.Sprintf("127.96.%d.%d", p.Version>>8&0xff, p.Version&0xff) }
	return l.ofWorkloads(&resource{
		plural: "services", kind: "Service", namespaced: true,
		columns: columns(column("Type", doc["type"]), column("Cluster-IP", doc["clusterIP"]), column("External-IP", doc["externalIPs"]), column("Port(s)", doc["ports"])),
	}, func(b []byte, p workload.Pod) []byte {
		return fmt.Appendf(b, `"spec":{"ports":[{"name":"http","protocol":"TCP","port":80,"targetPort":8080}],"selector":{"app":%q},`+
			`"clusterIP":%q,"clusterIPs":[%[2]q],"type":"ClusterIP","sessionAffinity":"None"},"status":{"loadBalancer":{}}`, p.App(), address(p))
	}, func(b []byte, p workload.Pod) []byte {
		return fmt.Appendf(b, `"ClusterIP",%q,"<none>","80/TCP",`, address(p))
	})
}

func (l Layout) configMaps() *resource {
	return l.ofWorkloads(&resource{
		plural: "configmaps", kind: "ConfigMap", namespaced: true, columns: columns(column("Data", corev1.ConfigMap{}.SwaggerDoc()["data"])),
	}, func(b []byte, p workload.Pod) []byte {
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

// leases holds the identity of each cluster's one API server. A restart keeps the name and changes the holder.
func leases() *resource {
	r := &resource{
		group: coordinationv1.GroupName, plural: "leases", kind: "Lease", namespaced: true, columns: columns(),
		selector: "apiserver.kubernetes.io/identity=kube-apiserver",
	}
	r.objects = func(c *cluster, _ int) objects {
		s, own := c.now(), "apiserver-"+workload.UID(Name(c.number))[24:]
		all := r.fixed(c, 1, func(int) (string, string) { return metav1.NamespaceSystem, own }, nil)
		all.object = func(b []byte, _ int) []byte {
			b = r.appendHead(b, c, metav1.NamespaceSystem, own, s.leaseVersion, `"apiserver.kubernetes.io/identity":"kube-apiserver"`)
			return fmt.Appendf(b, `"spec":{"holderIdentity":"%s_%s","leaseDurationSeconds":3600,"renewTime":%q}}`,
				own, workload.UID(fmt.Sprint(own, s.restarts)), s.leaseRenewed.UTC().Format(metav1.RFC3339Micro))
		}
		return all
	}
	return r
}
