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

const namespace, nodeName = "shop", "node-1"

// addWorkloads gives a cluster the same names as every other. No controller runs in it, so the
// pods and the statuses are written here.
func addWorkloads(ctx context.Context, client kubernetes.Interface, c cluster) error {
	create := metav1.CreateOptions{}
	if _, err := client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, create); err != nil {
		return err
	}
	for name, data := range map[string]map[string]string{"settings": {"environment": c.env}, webConfig: {upstreamKey: upstream}} {
		if _, err := client.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, create); err != nil {
			return err
		}
	}

	web := podTemplate("web", c.webImage, "250m")
	web.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: webConfig}}}}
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
		if err := addPod(ctx, client, webPod(i), web); err != nil {
			return err
		}
	}
	if err := addPod(ctx, client, dbPod, podTemplate("db", "postgres:17", "1")); err != nil || !c.dbCrashes {
		return err
	}
	return crash(ctx, client, dbPod, 12)
}

const dbPod = "db-0"

func webPod(i int32) string { return fmt.Sprintf("web-%d", i) }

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

// addPod adds one that is ready. It has no grace period, so that deleting it needs no kubelet.
func addPod(ctx context.Context, client kubernetes.Interface, name string, template corev1.PodTemplateSpec) error {
	pods := client.CoreV1().Pods(namespace)
	template.Name, template.Spec.NodeName, template.Spec.TerminationGracePeriodSeconds = name, nodeName, new(int64)
	pod, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	for _, c := range pod.Spec.InitContainers {
		done := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, corev1.ContainerStatus{Name: c.Name, Image: c.Image, ImageID: imageID(c.Image), State: done})
	}
	c, running := pod.Spec.Containers[0], corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: c.Name, Image: c.Image, ImageID: imageID(c.Image), ContainerID: "sample://" + string(pod.UID), Ready: true, State: running}}
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

// crash gives a pod the status and the warning of one in a crash loop.
func crash(ctx context.Context, client kubernetes.Interface, name string, restarts int32) error {
	pods, now := client.CoreV1().Pods(namespace), metav1.Now()
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: "ContainersNotReady", LastTransitionTime: now}}
	container := &pod.Status.ContainerStatuses[0]
	container.Ready, container.RestartCount = false, restarts
	container.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	container.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", ContainerID: container.ContainerID, StartedAt: now, FinishedAt: now}
	if _, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
		return err
	}
	_, err = client.CoreV1().Events(namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: name + "."},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: pod.UID},
		Source:         corev1.EventSource{Component: "kubelet", Host: nodeName},
		Type:           corev1.EventTypeWarning, Reason: "BackOff", Count: restarts, FirstTimestamp: now, LastTimestamp: now,
		Message: fmt.Sprintf("Back-off restarting failed container %s in pod %s_%s", container.Name, name, namespace),
	}, metav1.CreateOptions{})
	return err
}
