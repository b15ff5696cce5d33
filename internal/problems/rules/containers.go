package rules

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

const (
	// forgiven is how long a container must run for the kubelet to forget its earlier failures.
	forgiven = 10 * time.Minute
	// A container has left its crash loop when it is ready, and has outlived its last run twice over and by recoverySlack.
	recoverySlack = 5 * time.Second
)

// eachContainer returns what a rule finds in a pod's containers, as far as those are still meant to run.
func eachContainer(pod *corev1.Pod, rule func(c *corev1.ContainerStatus, runsOnce bool) *Finding) (found []*Finding) {
	// What a controller's pod has ended with is for the controller to make up for, or to fail on.
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed && len(pod.OwnerReferences) > 0 {
		return nil
	}
	all := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for i, c := range all[:min(len(all), maxContainers)] {
		isSidecar := slices.ContainsFunc(pod.Spec.InitContainers, func(spec corev1.Container) bool {
			return spec.Name == c.Name && ptr.Deref(spec.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
		})
		isInit := i < len(pod.Status.InitContainerStatuses)
		runsOnce := !isSidecar && (isInit || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure || pod.Spec.RestartPolicy == corev1.RestartPolicyNever)
		if f := rule(&c, runsOnce); f != nil && len(found) < maxOfOneRule {
			f.container, found = c.Name, append(found, f)
		}
	}
	return found
}

// lastEnd returns how a container has last ended, or nil.
func lastEnd(c *corev1.ContainerStatus) *corev1.ContainerStateTerminated {
	return cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
}

func waitsFor(c *corev1.ContainerStatus, reasons ...string) bool {
	return c.State.Waiting != nil && slices.Contains(reasons, c.State.Waiting.Reason)
}

// failing returns a finding about a container that has ended at least once. A pod keeps the time of its last two ends only.
func failing(reason fleetv1.ProblemReason, pod *corev1.Pod, c *corev1.ContainerStatus, format string, args ...any) *Finding {
	since := unreadySince(pod)
	if end := cmp.Or(c.LastTerminationState.Terminated, c.State.Terminated); end != nil && !end.FinishedAt.IsZero() && (c.Ready || end.FinishedAt.Time.Before(since)) {
		since = end.FinishedAt.Time
	}
	f := finding(reason, since, format, args...)
	f.latest = c.RestartCount > 1 && since.After(pod.CreationTimestamp.Time)
	return f
}

func killedForMemory(pod *corev1.Pod) []*Finding {
	return eachContainer(pod, func(c *corev1.ContainerStatus, _ bool) *Finding {
		end := lastEnd(c)
		if end == nil || end.Reason != "OOMKilled" || c.State.Waiting != nil && !waitsFor(c, "CrashLoopBackOff") {
			return nil
		}
		limit := "and has no limit"
		for _, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if memory := spec.Resources.Limits.Memory(); spec.Name == c.Name && !memory.IsZero() {
				limit = "with a limit of " + memory.String()
			}
		}
		f := failing(fleetv1.OOMKilled, pod, c, "container %s was killed for lack of memory, %s", c.Name, limit)
		if c.State.Running != nil {
			f.until, f.recovered = c.State.Running.StartedAt.Add(forgiven), c.RestartCount < 2
		}
		return f
	})
}

// crashLoop holds through all phases of the loop: waiting, running for a moment, and having just ended.
func crashLoop(pod *corev1.Pod) []*Finding {
	return eachContainer(pod, func(c *corev1.ContainerStatus, runsOnce bool) *Finding {
		end := lastEnd(c)
		if end == nil && waitsFor(c, "CrashLoopBackOff") {
			return failing(fleetv1.CrashLoopBackOff, pod, c, "container %s keeps ending", c.Name)
		} else if end == nil || pod.Status.Phase == corev1.PodFailed {
			return nil
		}
		var ran time.Duration
		if end.StartedAt.Unix() > 0 { // one that could not start has the epoch
			ran = max(end.FinishedAt.Sub(end.StartedAt.Time), 0)
		}
		f := failing(fleetv1.CrashLoopBackOff, pod, c, "container %s keeps ending, with exit code %d", c.Name, end.ExitCode)
		if end.Reason == "StartError" || end.Reason == "ContainerCannotRun" {
			f = failing(fleetv1.CrashLoopBackOff, pod, c, "container %s cannot be run: %s", c.Name, end.Message)
		}
		switch running := c.State.Running; {
		case waitsFor(c, "CrashLoopBackOff"), waitsFor(c, "RunContainerError") && c.RestartCount > 0:
		case c.RestartCount == 0, ran > forgiven, runsOnce && end.ExitCode == 0, c.State.Waiting != nil:
			return nil
		case running != nil && c.RestartCount < 2:
			return nil
		case running != nil && c.Ready:
			f.recovery = min(2*ran+recoverySlack, forgiven)
			f.until = running.StartedAt.Add(f.recovery)
		case running != nil:
			f.until = running.StartedAt.Add(forgiven)
		}
		return f
	})
}

// imageNotPulled leaves the kubelet's message out, which changes with each attempt.
func imageNotPulled(pod *corev1.Pod) []*Finding {
	return eachContainer(pod, func(c *corev1.ContainerStatus, _ bool) *Finding {
		if !waitsFor(c, "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed") {
			return nil
		}
		image := c.Image // that of the last run, if there was one
		for _, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if spec.Name == c.Name {
				image = spec.Image
			}
		}
		return finding(fleetv1.ImagePullBackOff, unreadySince(pod), "container %s cannot get its image %s", c.Name, image)
	})
}

// cannotStart tells by the kubelet's words whether the environment lacks a ConfigMap, a Secret or one of their keys.
func cannotStart(pod *corev1.Pod) []*Finding {
	return eachContainer(pod, func(c *corev1.ContainerStatus, _ bool) *Finding {
		if !waitsFor(c, "CreateContainerConfigError", "CreateContainerError", "RunContainerError") {
			return nil
		}
		reason, message := fleetv1.CannotStart, c.State.Waiting.Message
		lacks := func(kind string) bool {
			return strings.HasPrefix(message, strings.ToLower(kind)+` "`) && strings.HasSuffix(message, `" not found`) ||
				strings.HasPrefix(message, "couldn't find key ") && strings.Contains(message, " in "+kind+" ")
		}
		if lacks("ConfigMap") {
			reason = fleetv1.ConfigMapMissing
		} else if lacks("Secret") {
			reason = fleetv1.SecretMissing
		}
		return finding(reason, unreadySince(pod), "container %s cannot start: %s", c.Name, message)
	})
}
