package logs

import (
	"cmp"
	"encoding/json"
	"hash/crc32"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// A pod is what a session keeps of one.
type pod struct {
	version string
	// id tells pods of one name apart.
	id         uint32
	containers []container
	// unreported means that its node has stopped reporting.
	unreported bool
}

type container struct {
	name string
	containerStatus
}

// containerStatus says which of a container's logs its kubelet has.
type containerStatus struct {
	// waiting says why a container has never run. It then has no log, and the rest is zero.
	waiting string
	// run is the number of restarts before the container's present log.
	run               int32
	running, deleting bool
	// restarted means that there is a previous log. While a container waits for its restart that is also the
	// present one, and otherwise it isEarlier.
	restarted, isEarlier bool
	// started is when the present run began, and previousEnded when the one before it ended. Either may be zero.
	started, previousEnded time.Time
}

func readPod(version string, object []byte) *pod {
	p := &pod{version: version, id: crc32.ChecksumIEEE(jsonscan.Find(object, "metadata", "uid"))}
	var status corev1.PodStatus
	_ = json.Unmarshal(jsonscan.Find(object, "status"), &status) // without it, no container has started
	// The node controller then takes the readiness away, and unlike a kubelet gives no reason.
	p.unreported = status.Phase == corev1.PodRunning && slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse && c.Reason == ""
	}) && slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.ContainersReady && c.Status == corev1.ConditionTrue
	})
	statuses := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses)
	deleting := jsonscan.FindString(object, "metadata", "deletionTimestamp") != ""
	for _, list := range []string{"initContainers", "containers", "ephemeralContainers"} {
		for spec := range jsonscan.Elements(jsonscan.Find(object, "spec", list)) {
			c := container{name: jsonscan.FindString(spec, "name")}
			c.waiting = cmp.Or(status.Reason, string(status.Phase), string(corev1.PodPending))
			if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == c.name }); i >= 0 {
				c.containerStatus = statusOf(statuses[i], deleting)
			}
			p.containers = append(p.containers, c)
		}
	}
	return p
}

func statusOf(given corev1.ContainerStatus, deleting bool) containerStatus {
	s, state, last := containerStatus{run: given.RestartCount, deleting: deleting}, given.State, given.LastTerminationState.Terminated
	switch {
	case state.Running != nil:
		s.running, s.started = true, state.Running.StartedAt.Time
	case state.Terminated != nil:
		s.started = state.Terminated.StartedAt.Time
	case last != nil:
		s.restarted, s.started = true, last.StartedAt.Time
		return s
	case state.Waiting != nil && state.Waiting.Reason != "":
		return containerStatus{waiting: state.Waiting.Reason}
	default:
		return containerStatus{waiting: "Waiting"}
	}
	if last != nil {
		s.restarted, s.isEarlier, s.previousEnded = true, true, last.FinishedAt.Time
	}
	return s
}
