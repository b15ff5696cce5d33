package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

const (
	// maxOfOneRule bounds a pod's findings, and so the requests that it can cause. The others bound what is looked at.
	maxOfOneRule, maxVolumes, maxContainers = 32, 256, 256
	// maxAllowance bounds the time that a pod's probes can ask for.
	maxAllowance = time.Hour
)

// podMayBeTroubled is false for a pod that has succeeded, or is ready and has had no container end lately. It runs for each change to any pod.
func podMayBeTroubled(u *object.Unpacked) bool {
	c, ready := jsonscan.At(statusOf(u)), false
	if !c.EnterObject() {
		return true
	}
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		switch string(key) {
		case "phase":
			if string(c.Skip()) == `"Succeeded"` {
				return false
			}
		case "conditions":
			for more := c.EnterArray(); more && c.Item(); {
				condition := c.Skip()
				ready = ready || string(jsonscan.Find(condition, "type")) == `"Ready"` && string(jsonscan.Find(condition, "status")) == `"True"`
			}
		case "containerStatuses", "initContainerStatuses":
			for more := c.EnterArray(); more && c.Item(); {
				if containerMayBeTroubled(c.Skip()) {
					return true
				}
			}
		default:
			c.Skip()
		}
	}
	return !ready
}

func containerMayBeTroubled(status []byte) bool {
	state := jsonscan.Find(status, "state")
	if jsonscan.Find(state, "waiting") != nil {
		return true
	} else if jsonscan.Find(status, "lastState", "terminated") == nil {
		return false
	}
	started, err := time.Parse(time.RFC3339, jsonscan.FindString(state, "running", "startedAt"))
	return err != nil || time.Since(started) < forgiven
}

// HasEnded reports whether a pod has succeeded or failed.
func HasEnded(u *object.Unpacked) bool {
	phase := corev1.PodPhase(jsonscan.FindString(statusOf(u), "phase"))
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

func notePod(pod *corev1.Pod, s *Suspect) { s.node, s.claims = pod.Spec.NodeName, claimsOf(pod) }

func claimsOf(pod *corev1.Pod) (claims []inNamespace) {
	for _, volume := range pod.Spec.Volumes[:min(len(pod.Spec.Volumes), maxVolumes)] {
		if volume.PersistentVolumeClaim != nil {
			claims = append(claims, inNamespace{pod.Namespace, volume.PersistentVolumeClaim.ClaimName})
		} else if volume.Ephemeral != nil {
			claims = append(claims, inNamespace{pod.Namespace, pod.Name + "-" + volume.Name})
		}
	}
	return claims
}

func podCondition(pod *corev1.Pod, name corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == name }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

func unreadySince(pod *corev1.Pod) time.Time {
	return cmp.Or(podCondition(pod, corev1.PodReady).LastTransitionTime.Time, pod.CreationTimestamp.Time)
}

// volumeSourceMissing is for a pod that waits for its volumes. Its status does not say which, so the member is asked about each.
// The kubelet tells the same in an Event, so whoever may read those may know.
func volumeSourceMissing(pod *corev1.Pod) (found []*Finding) {
	if pod.Status.Phase != corev1.PodPending || pod.Spec.NodeName == "" || podCondition(pod, corev1.PodReadyToStartContainers).Status == corev1.ConditionTrue {
		return nil
	}
	namespace := pod.Namespace
	need := func(reason fleetv1.ProblemReason, kind, name string, optional *bool) {
		if optional != nil && *optional || len(found) == maxOfOneRule {
			return
		}
		f, resource := finding(reason, unreadySince(pod), "a volume needs the %s %s, which does not exist", kind, name), strings.ToLower(kind)+"s"
		f.confirmed = func(j *judgement) bool {
			return j.ask(Question{Resource: corev1.SchemeGroupVersion.WithResource(resource), Namespace: namespace, Name: name}).Missing
		}
		f.alsoFrom, found = "events", append(found, f)
	}
	for _, volume := range pod.Spec.Volumes[:min(len(pod.Spec.Volumes), maxVolumes)] {
		switch {
		case !isMounted(pod, volume.Name): // the kubelet ignores it
		case volume.ConfigMap != nil:
			need(fleetv1.ConfigMapMissing, "ConfigMap", volume.ConfigMap.Name, volume.ConfigMap.Optional)
		case volume.Secret != nil:
			need(fleetv1.SecretMissing, "Secret", volume.Secret.SecretName, volume.Secret.Optional)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if source.ConfigMap != nil {
					need(fleetv1.ConfigMapMissing, "ConfigMap", source.ConfigMap.Name, source.ConfigMap.Optional)
				} else if source.Secret != nil {
					need(fleetv1.SecretMissing, "Secret", source.Secret.Name, source.Secret.Optional)
				}
			}
		}
	}
	return found
}

func isMounted(pod *corev1.Pod, volume string) bool {
	mounts := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume })
	}
	return slices.ContainsFunc(pod.Spec.Containers, mounts) || slices.ContainsFunc(pod.Spec.InitContainers, mounts)
}

// unschedulable is no problem while room is being made: by preemption, or by the end of another pod of the same workload. It belongs to
// an unbound claim, or to the nodes if none is ready.
func unschedulable(pod *corev1.Pod) []*Finding {
	scheduled := podCondition(pod, corev1.PodScheduled)
	if pod.Spec.NodeName != "" || len(pod.Spec.SchedulingGates) > 0 || pod.Status.Phase != corev1.PodPending || scheduled.Status == corev1.ConditionTrue {
		return nil
	} else if scheduled.Status == "" {
		return one(finding(fleetv1.Unschedulable, pod.CreationTimestamp.Time, "the scheduler %s has not looked at the pod", pod.Spec.SchedulerName).ifLasting(true))
	}
	f := finding(fleetv1.Unschedulable, scheduled.LastTransitionTime.Time, "%s", cmp.Or(scheduled.Message, "no node can take the pod"))
	f.passing = pod.Status.NominatedNodeName != "" || scheduled.Reason == corev1.PodReasonSchedulerError
	workload, claims := siblings(pod.Namespace, metav1.GetControllerOf(pod)), claimsOf(pod)
	var nodes int
	_, _ = fmt.Sscanf(scheduled.Message, "0/%d nodes", &nodes) // it stays zero for another scheduler's words
	f.belongsElsewhere = func(j *judgement) bool {
		return !f.counted && j.makingRoom.Has(workload) || slices.ContainsFunc(claims, j.awaitsClaim) || nodes > 0 && nodes <= len(j.downNodes)
	}
	return one(f)
}

// siblings is equal for the pods of one workload, also across its ReplicaSets. It goes by a habit of names, so it never chooses a problem's object.
func siblings(namespace string, controller *metav1.OwnerReference) inNamespace {
	if controller == nil {
		return inNamespace{}
	} else if end := strings.LastIndex(controller.Name, "-"); controller.Kind == "ReplicaSet" && end > 0 {
		return inNamespace{namespace, controller.Name[:end]}
	}
	return inNamespace{namespace, controller.Kind + "/" + controller.Name}
}

// neverReady gives a pod the time that its own probes ask for, beside the patience. Nothing waits for a Job's pod to be ready.
func neverReady(pod *corev1.Pod) []*Finding {
	ready, phase := podCondition(pod, corev1.PodReady), pod.Status.Phase
	var f *Finding
	switch {
	case phase == corev1.PodPending && pod.Spec.NodeName != "":
		f = finding(fleetv1.PodNotReady, unreadySince(pod), "the pod has a node, but has not started: %s", podCondition(pod, corev1.PodInitialized).Message)
	case phase == corev1.PodRunning && ready.Status == corev1.ConditionFalse && cmp.Or(pod.Spec.RestartPolicy, corev1.RestartPolicyAlways) == corev1.RestartPolicyAlways:
		f = finding(fleetv1.PodNotReady, unreadySince(pod), "the pod runs, but is not ready: %s", ready.Message)
	default:
		return nil
	}
	for _, c := range pod.Spec.Containers {
		var seconds int64
		if p := c.StartupProbe; p != nil {
			seconds += int64(p.InitialDelaySeconds) + int64(p.PeriodSeconds)*int64(p.FailureThreshold)
		}
		if p := c.ReadinessProbe; p != nil {
			seconds += int64(p.InitialDelaySeconds)
		}
		f.allowance = max(f.allowance, time.Duration(min(seconds, int64(maxAllowance.Seconds())))*time.Second)
	}
	if i := slices.IndexFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready && c.State.Running != nil }); i >= 0 {
		f.container = pod.Status.ContainerStatuses[i].Name
	}
	return one(f.ifLasting(true))
}
