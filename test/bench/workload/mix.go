package workload

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// chance gives the values of one object, the same in every run.
type chance struct{ *rand.Rand }

func chanceOf(kind string, n int) chance { return chance{rand.New(rand.NewPCG(hash(kind), uint64(n)))} }

func (c chance) hex(digits int) string { return string(appendHex(nil, c.Uint64(), digits)) }
func (c chance) uid() string           { return string(appendUID(nil, c.Uint64())) }
func (c chance) word() string          { return word(c.IntN(1000)) }
func (c chance) time() metav1.Time     { return metav1.NewTime(time.Unix(1735689600+c.Int64N(3e7), 0)) }

func (c chance) sentence(words int) string {
	parts := make([]string, words)
	for i := range parts {
		parts[i] = c.word()
	}
	return strings.Join(parts, " ") + "."
}

func (c chance) resources(cores int) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(cores), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(cores)<<31-c.Int64N(1<<16)<<10, resource.BinarySI),
	}
}

// Node returns the nth node, which has 30 of 400 images.
func Node(n int) *corev1.Node {
	c := chanceOf("node", n)
	name, cores := "node-"+c.hex(10), 4<<c.IntN(4)
	node := &corev1.Node{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
			corev1.LabelTopologyZone: fmt.Sprint("zone-", n%3), corev1.LabelInstanceTypeStable: fmt.Sprint("standard-", cores),
		}},
		Spec: corev1.NodeSpec{ProviderID: "example://" + c.uid(), PodCIDR: fmt.Sprintf("127.%d.%d.0/24", 64+n/250%64, n%250)},
		Status: corev1.NodeStatus{
			Capacity: c.resources(cores), Allocatable: c.resources(cores - 1),
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("127.1.%d.%d", n/250%250, n%250+1)}},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: c.hex(32), SystemUUID: c.uid(), BootID: c.uid(), KernelVersion: "6.8.0", OSImage: "Linux",
				ContainerRuntimeVersion: "containerd://2.1.0", KubeletVersion: "v1.34.0", OperatingSystem: "linux", Architecture: "amd64",
			},
		},
	}
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: kind, Status: corev1.ConditionFalse, Reason: "Kubelet" + string(kind), Message: "the kubelet reports on " + string(kind),
			LastHeartbeatTime: c.time(), LastTransitionTime: c.time(),
		})
	}
	for _, i := range c.Perm(400)[:30] {
		image, repository := chanceOf("image", i), "registry.example.com/shop/"+Pod{Workload: i}.App()
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{repository + "@sha256:" + image.hex(64), fmt.Sprint(repository, ":v1.", i%40)}, SizeBytes: image.Int64N(1e9),
		})
	}
	return node
}

// Deployment returns the nth deployment, of one to three containers, in the namespace "default".
func Deployment(n int) *appsv1.Deployment {
	c, app := chanceOf("deployment", n), Pod{Workload: n}.App()
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{
		Labels: map[string]string{"app": app}, Annotations: map[string]string{"checksum/config": c.hex(64)},
	}}
	for i := range 1 + c.IntN(3) {
		container := corev1.Container{
			Name: fmt.Sprint(c.word(), i), Image: "registry.example.com/shop/" + app + "@sha256:" + c.hex(64),
			Ports:     []corev1.ContainerPort{{ContainerPort: 8000 + c.Int32N(1000)}},
			Resources: corev1.ResourceRequirements{Requests: c.resources(1 + c.IntN(4))},
		}
		for k := range 2 + c.IntN(12) {
			container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint(strings.ToUpper(c.word()), "_", k), Value: "http://" + c.hex(12) + ".svc"})
		}
		template.Spec.Containers = append(template.Spec.Containers, container)
	}
	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: app, Labels: map[string]string{"app": app, "team": c.word()}},
		Spec:       appsv1.DeploymentSpec{Replicas: new(1 + c.Int32N(50)), Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}
}

// Event returns the nth event, in the namespace "default".
func Event(n int) *corev1.Event {
	c := chanceOf("event", n)
	pod := Pod{Cluster: "mix", Index: n, Workload: c.IntN(100)}
	reason, message := "Scheduled", "Assigned "+pod.Name()+" to "+pod.Node()
	switch n % 3 {
	case 1:
		reason, message = "Pulled", fmt.Sprintf("Pulled registry.example.com/shop/%s in %d ms. Size: %d bytes", pod.App(), c.IntN(9000), c.IntN(1e9))
	case 2:
		reason, message = "Killing", "Stopping the container "+c.hex(64)
	}
	return &corev1.Event{
		TypeMeta:       metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:     metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: pod.Name() + "." + c.hex(16)},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: metav1.NamespaceDefault, Name: pod.Name(), UID: types.UID(c.uid())},
		Type:           corev1.EventTypeNormal, Reason: reason, Message: message, Count: 1 + c.Int32N(20),
		Source: corev1.EventSource{Component: "kubelet", Host: pod.Node()}, FirstTimestamp: c.time(), LastTimestamp: c.time(),
	}
}

// ConfigMap returns the nth ConfigMap, with 50 to 250 KB of random base64, in the namespace "default".
func ConfigMap(n int) *corev1.ConfigMap {
	c := chanceOf("configmap", n)
	data := make([]byte, (50_000+c.IntN(200_000))*3/4)
	for i := range data {
		data[i] = byte(c.Uint32())
	}
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("bundle-", n)},
		Data:       map[string]string{"bundle": base64.StdEncoding.EncodeToString(data)},
	}
}

// Definition returns the nth CRD, whose schema has some hundreds of fields with descriptions from a small vocabulary.
func Definition(n int) *apiextensionsv1.CustomResourceDefinition {
	c := chanceOf("definition", n)
	group, schema := fmt.Sprintf("%s%d.example.com", c.word(), n), c.schema(3)
	return &apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: "widgets." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: apiextensionsv1.NamespaceScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "widgets", Kind: "Widget"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &schema},
			}},
		},
	}
}

func (c chance) schema(depth int) apiextensionsv1.JSONSchemaProps {
	s := apiextensionsv1.JSONSchemaProps{Type: [...]string{"string", "integer", "boolean"}[c.IntN(3)], Description: c.sentence(5 + c.IntN(25))}
	if depth > 0 {
		s.Type, s.Properties = "object", map[string]apiextensionsv1.JSONSchemaProps{}
		for range 3 + c.IntN(6) {
			s.Properties[c.word()+c.hex(4)] = c.schema(depth - 1)
		}
	}
	return s
}
