package workload

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Decode returns the pod of a template from NewObject.
func (t *Template) Decode(p Pod) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	return pod, json.Unmarshal(t.Append(nil, p), pod)
}

// Vary gives the pod of the nth workload a shape of its own, where the template differs only in its values.
// It gets one to three containers, and labels, annotations, volumes, probes and placement by chance.
func Vary(pod *corev1.Pod, n int) {
	c, spec := chanceOf("lone pod", n), &pod.Spec
	for range c.IntN(6) {
		pod.Labels[c.word()+".example.com/"+c.word()] = c.word() + "-" + c.hex(c.IntN(7)+1)
	}
	for range c.IntN(4) {
		pod.Annotations[c.word()+".example.com/"+c.word()] = [...]string{c.sentence(2 + c.IntN(12)), c.hex(40), c.uid()}[c.IntN(3)]
	}
	if c.IntN(2) == 0 {
		spec.NodeSelector = map[string]string{"pool": c.word()}
	}
	if c.IntN(2) == 0 {
		spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(1000 + c.Int64N(60000)), RunAsNonRoot: new(true)}
	}
	mounts := spec.Containers[0].VolumeMounts
	for i := range c.IntN(4) {
		name := fmt.Sprint(c.word(), "-", i)
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: c.volume(name)})
		mounts = append(mounts, corev1.VolumeMount{Name: name, MountPath: "/etc/" + c.word() + "/" + name})
	}

	like := pod.Status.ContainerStatuses[0]
	spec.Containers, pod.Status.ContainerStatuses = Deployment(n).Spec.Template.Spec.Containers, nil
	for i := range spec.Containers {
		container := &spec.Containers[i]
		c.varyContainer(container)
		container.VolumeMounts = mounts[:1+c.IntN(len(mounts))]
		status := like
		status.Name, status.Image, status.ImageID, status.ContainerID = container.Name, container.Image, container.Image, "containerd://"+c.hex(64)
		status.VolumeMounts = nil
		for _, mount := range container.VolumeMounts {
			status.VolumeMounts = append(status.VolumeMounts, corev1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly})
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
	}
}

func (c chance) volume(name string) corev1.VolumeSource {
	name += "-" + c.hex(10)
	return [...]corev1.VolumeSource{
		{EmptyDir: &corev1.EmptyDirVolumeSource{}},
		{Secret: &corev1.SecretVolumeSource{SecretName: name}},
		{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}},
		{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}},
	}[c.IntN(4)]
}

func (c chance) varyContainer(container *corev1.Container) {
	for range c.IntN(6) {
		container.Args = append(container.Args, fmt.Sprintf("--%s-%s=%d", c.word(), c.word(), c.IntN(10000)))
	}
	for i := range c.IntN(3) {
		container.Env = append(container.Env, corev1.EnvVar{
			Name: fmt.Sprint(strings.ToUpper(c.word()), "_KEY_", i),
			ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: corev1.LocalObjectReference{Name: c.word() + "-" + c.hex(8)}, Key: c.word(),
			}},
		})
	}
	probe := func() *corev1.Probe {
		port := intstr.FromInt32(container.Ports[0].ContainerPort)
		return [...]*corev1.Probe{
			nil,
			{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: port}}, PeriodSeconds: 1 + c.Int32N(30)},
			{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/" + c.word(), Port: port}}, InitialDelaySeconds: c.Int32N(60)},
		}[c.IntN(3)]
	}
	container.LivenessProbe, container.ReadinessProbe = probe(), probe()
}
