package sim

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// deployments returns the type of Layout.Deployments.
func (l Layout) deployments() *resource {
	doc := appsv1.DeploymentStatus{}.SwaggerDoc()
	wide := func(name, description string) metav1.TableColumnDefinition {
		return metav1.TableColumnDefinition{Name: name, Type: "string", Description: description, Priority: 1}
	}
	r := &resource{
		group: "apps", plural: "deployments", kind: "Deployment", namespaced: true,
		columns: string(encode([]metav1.TableColumnDefinition{
			nameColumn(), column("Ready", "How many of the pods are ready."), column("Up-to-date", doc["updatedReplicas"]), column("Available", doc["availableReplicas"]), ageColumn(),
			wide("Containers", "The names of the containers."), wide("Images", "The images of the containers."), wide("Selector", appsv1.DeploymentSpec{}.SwaggerDoc()["selector"]),
		})),
	}
	return l.changing(r, deploymentType, l.workloads(), l.replicas(), func(_ *cluster, count int, first func(int) workload.Pod) objects {
		return objects{
			count:  count,
			name:   func(i int) (string, string) { return first(i).Namespace(), first(i).App() },
			object: func(b []byte, i int) []byte { return append(b, encode(workload.DeploymentOf(first(i)))...) },
			cells:  func(b []byte, i int) []byte { return appendDeploymentCells(b, workload.DeploymentOf(first(i))) },
		}
	})
}

func appendDeploymentCells(b []byte, d *appsv1.Deployment) []byte {
	var names, images []string
	for _, c := range d.Spec.Template.Spec.Containers {
		names, images = append(names, c.Name), append(images, c.Image)
	}
	return fmt.Appendf(b, `[%q,"%d/%d",%d,%d,"400d",%q,%q,"app=%[1]s"]`, d.Name, d.Status.ReadyReplicas, *d.Spec.Replicas,
		d.Status.UpdatedReplicas, d.Status.AvailableReplicas, strings.Join(names, ","), strings.Join(images, ","))
}
