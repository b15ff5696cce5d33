package fleettest

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	containerCreating = "ContainerCreating"
	// firstBackOff is a kubelet's pause after the second failure of a container. Each further one doubles it.
	firstBackOff = 10 * time.Second
)

// advance sets the status that kubelet 1.34 would give a pod now. It leaves out init containers.
func (n *SimulatedNode) advance(ctx context.Context, pod *corev1.Pod, now time.Time) error {
	n.mu.Lock()
	started, running := n.started[pod.UID]
	n.mu.Unlock()
	var obstacle *corev1.ContainerStateWaiting
	if !running {
		var err error
		if obstacle, err = n.obstacle(ctx, pod, now); err != nil {
			return err
		} else if obstacle == nil {
			n.mu.Lock()
			started, n.started[pod.UID] = now, now
			n.mu.Unlock()
		}
	}
	s := &pod.Status
	if s.StartTime == nil {
		s.StartTime = &metav1.Time{Time: now}
	}
	s.ContainerStatuses = nil
	for _, c := range pod.Spec.Containers {
		status := corev1.ContainerStatus{State: corev1.ContainerState{Waiting: obstacle}}
		if obstacle == nil {
			status = behaviorOf(c).status(pod, c.Name, started, now)
		}
		if pod.DeletionTimestamp != nil && status.State.Terminated == nil {
			status.Ready, status.State = false, terminated(143, "Error", started, now)
		}
		status.Name, status.Image, status.Started = c.Name, c.Image, new(status.State.Running != nil)
		s.ContainerStatuses = append(s.ContainerStatuses, status)
	}
	s.Phase = phaseOf(pod, obstacle != nil)
	ready := !slices.ContainsFunc(s.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready })
	setPodCondition(s, corev1.PodReadyToStartContainers, obstacle == nil || obstacle.Reason != containerCreating, "", now)
	setPodCondition(s, corev1.PodInitialized, true, "", now)
	setPodCondition(s, corev1.PodReady, ready, "ContainersNotReady", now)
	setPodCondition(s, corev1.ContainersReady, ready, "ContainersNotReady", now)
	return nil
}

// obstacle returns what keeps a pod's containers from starting, or nil. A missing volume looks like any pod's first status.
func (n *SimulatedNode) obstacle(ctx context.Context, pod *corev1.Pod, now time.Time) (*corev1.ContainerStateWaiting, error) {
	creating := &corev1.ContainerStateWaiting{Reason: containerCreating}
	if pod.Status.StartTime == nil {
		return creating, nil
	}
	core := n.client.CoreV1()
	for _, v := range pod.Spec.Volumes {
		var err error
		if v.ConfigMap != nil {
			_, err = core.ConfigMaps(pod.Namespace).Get(ctx, v.ConfigMap.Name, metav1.GetOptions{})
		} else if v.Secret != nil {
			_, err = core.Secrets(pod.Namespace).Get(ctx, v.Secret.SecretName, metav1.GetOptions{})
		}
		if err != nil {
			return creating, nil
		}
	}
	for _, c := range pod.Spec.Containers {
		if c.Image == MissingImage {
			failure := fmt.Sprintf("failed to pull and unpack image %q: connection refused", c.Image)
			if now.Sub(pod.Status.StartTime.Time)/firstBackOff%2 == 0 {
				return &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: failure}, nil
			}
			return &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: fmt.Sprintf("Back-off pulling image %q: ErrImagePull: %s", c.Image, failure)}, nil
		}
		for _, from := range c.EnvFrom {
			var err error
			var source string
			if ref := from.ConfigMapRef; ref != nil {
				source = fmt.Sprintf("configmap %q", ref.Name)
				_, err = core.ConfigMaps(pod.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
			} else if ref := from.SecretRef; ref != nil {
				source = fmt.Sprintf("secret %q", ref.Name)
				_, err = core.Secrets(pod.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
			}
			if apierrors.IsNotFound(err) {
				return &corev1.ContainerStateWaiting{Reason: "CreateContainerConfigError", Message: source + " not found"}, nil
			} else if err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

func behaviorOf(c corev1.Container) Behavior {
	if len(c.Command) == 0 {
		return Serves
	}
	return Behavior(c.Command[len(c.Command)-1])
}

// status plays a container's life from its first start until now. The first restart comes at once. During a back-off
// the container shows as terminated, and only at its end as waiting.
func (b Behavior) status(pod *corev1.Pod, name string, start, now time.Time) (s corev1.ContainerStatus) {
	exit, exits := map[Behavior]corev1.ContainerStateTerminated{
		Completes: {Reason: "Completed"}, Crashes: {ExitCode: 1, Reason: "Error"}, ExceedsMemory: {ExitCode: 137, Reason: "OOMKilled"},
	}[b]
	policy := pod.Spec.RestartPolicy
	restarts := policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && exit.ExitCode != 0
	for pause := time.Second; ; pause = max(firstBackOff, 2*pause) {
		end := start.Add(2 * time.Second)
		if !exits || now.Before(end) {
			s.Ready, s.State = b != NeverReady, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(start)}}
			return s
		}
		s.State, start = terminated(exit.ExitCode, exit.Reason, start, end), end.Add(pause)
		if !restarts || now.Before(end.Add(pause*4/5)) {
			return s
		}
		s.LastTerminationState = s.State
		if now.Before(start) {
			message := fmt.Sprintf("back-off %s restarting failed container=%s pod=%s_%s(%s)", pause, name, pod.Name, pod.Namespace, pod.UID)
			s.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: message}}
			return s
		}
		s.RestartCount++
	}
}

func terminated(code int32, reason string, start, end time.Time) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, StartedAt: metav1.NewTime(start), FinishedAt: metav1.NewTime(end)}}
}

func phaseOf(pod *corev1.Pod, blocked bool) corev1.PodPhase {
	all, policy := pod.Status.ContainerStatuses, pod.Spec.RestartPolicy
	ended := !slices.ContainsFunc(all, func(c corev1.ContainerStatus) bool { return c.State.Terminated == nil })
	failed := ended && slices.ContainsFunc(all, func(c corev1.ContainerStatus) bool { return c.State.Terminated.ExitCode != 0 })
	switch {
	case pod.DeletionTimestamp != nil, failed && policy == corev1.RestartPolicyNever:
		return corev1.PodFailed
	case blocked:
		return corev1.PodPending
	case ended && !failed && policy != corev1.RestartPolicyAlways:
		return corev1.PodSucceeded
	}
	return corev1.PodRunning
}

func setPodCondition(s *corev1.PodStatus, name corev1.PodConditionType, holds bool, reasonIfNot string, now time.Time) {
	condition := corev1.PodCondition{Type: name, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now)}
	if !holds {
		condition.Status, condition.Reason = corev1.ConditionFalse, reasonIfNot
	}
	if i := slices.IndexFunc(s.Conditions, func(c corev1.PodCondition) bool { return c.Type == name }); i < 0 {
		s.Conditions = append(s.Conditions, condition)
	} else if s.Conditions[i].Status != condition.Status {
		s.Conditions[i] = condition
	}
}
