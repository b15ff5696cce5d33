package sample

import (
	"context"
	"crypto/sha256"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const namespace = "shop"

// addWorkloads gives a cluster the same names as every other. No controller runs in it, so the
// pods and the statuses are written here.
func addWorkloads(ctx context.Context, client kubernetes.Interface, c cluster) error {
	create := metav1.CreateOptions{}
	if _, err := client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, create); err != nil {
		return err
	}
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}, Data: map[string]string{"environment": c.env}}
	if _, err := client.CoreV1().ConfigMaps(namespace).Create(ctx, settings, create); err != nil {
		return err
	}

	web := podTemplate("web", c.webImage, "250m")
	web.Spec.InitContainers = []corev1.Container{{Name: "render", Image: "docker.io/library/nginx:1.25"}}
	meta := metav1.ObjectMeta{Name: "web", Labels: web.Labels}
	service := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Selector: web.Labels, Ports: []corev1.ServicePort{{Port: 80}}}}
	if _, err := client.CoreV1().Services(namespace).Create(ctx, service, create); err != nil {
		return err
	}
	deployments := client.AppsV1().Deployments(namespace)
	deployment, err := deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: &c.webReplicas, Selector: &metav1.LabelSelector{MatchLabels: web.Labels}, Template: web,
	}}, create)
	if err != nil {
		return err
	}
	n := c.webReplicas
	deployment.Status = appsv1.DeploymentStatus{ObservedGeneration: deployment.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n}
	if _, err := deployments.UpdateStatus(ctx, deployment, metav1.UpdateOptions{}); err != nil {
		return err
	}
	meta.OwnerReferences = controlledBy(deployment, "Deployment")
	replicas, err := client.AppsV1().ReplicaSets(namespace).Create(ctx, &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{
		Replicas: &n, Selector: deployment.Spec.Selector, Template: web,
	}}, create)
	if err != nil {
		return err
	}
	web.OwnerReferences = controlledBy(replicas, "ReplicaSet")
	for i := range n {
		if err := addPod(ctx, client, fmt.Sprintf("web-%d", i), web, false); err != nil {
			return err
		}
	}
	return addPod(ctx, client, "db-0", podTemplate("db", "postgres:17", "1"), c.crashing)
}

func controlledBy(owner metav1.Object, kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind(kind))}
}

// imageID makes up the digest of an image.
func imageID(image string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(image))) }

func podTemplate(app, image, cpu string) corev1.PodTemplateSpec {
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse("256Mi")}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: app, Image: image, Resources: corev1.ResourceRequirements{Requests: requests}}}},
	}
}

// addPod binds the pod to no node, so that deleting it needs no kubelet.
func addPod(ctx context.Context, client kubernetes.Interface, name string, template corev1.PodTemplateSpec, crashing bool) error {
	pods := client.CoreV1().Pods(namespace)
	template.Name = name
	pod, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	status := corev1.ContainerStatus{Name: pod.Spec.Containers[0].Name, Image: pod.Spec.Containers[0].Image, ImageID: imageID(pod.Spec.Containers[0].Image)}
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}
	if crashing {
		status.RestartCount = 12
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", FinishedAt: metav1.Now()}
	} else {
		status.Ready, ready.Status = true, corev1.ConditionTrue
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: metav1.Now()}
	}
	for _, c := range pod.Spec.InitContainers {
		done := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, corev1.ContainerStatus{Name: c.Name, Image: c.Image, ImageID: imageID(c.Image), State: done})
	}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{ready}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{status}
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}
