package sample

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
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

	web := podTemplate("web", c.webImage)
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
	for i := range n {
		if err := addPod(ctx, client, fmt.Sprintf("web-%d", i), web, false); err != nil {
			return err
		}
	}
	return addPod(ctx, client, "db-0", podTemplate("db", "postgres:17"), c.crashing)
}

func podTemplate(app, image string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: app, Image: image}}},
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
	status := corev1.ContainerStatus{Name: pod.Spec.Containers[0].Name, Image: pod.Spec.Containers[0].Image}
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}
	if crashing {
		status.RestartCount = 12
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", FinishedAt: metav1.Now()}
	} else {
		status.Ready, ready.Status = true, corev1.ConditionTrue
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: metav1.Now()}
	}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{ready}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{status}
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}
