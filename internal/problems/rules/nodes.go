package rules

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object"
)

// joinedWithin is how soon after its node a kubelet's first condition appears.
const joinedWithin = time.Minute

func isPressure(name string) bool {
	return slices.Contains([]corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure}, corev1.NodeConditionType(name))
}

func nodeMayBeTroubled(u *object.Unpacked) bool {
	return hasCondition(u, func(name, value []byte) bool {
		return string(name) == "Ready" && string(value) != "True" || string(value) == "True" && isPressure(string(name))
	})
}

// nodeNotReady is patient with a node that is joining, or that has been cordoned and so may be meant to stop.
func nodeNotReady(node *corev1.Node) []*Finding {
	for _, c := range node.Status.Conditions {
		if c.Type != corev1.NodeReady || c.Status == corev1.ConditionTrue {
			continue
		}
		starts := func(words string) bool { return strings.Contains(c.Message, words) }
		joining := c.LastTransitionTime.Sub(node.CreationTimestamp.Time) < joinedWithin &&
			slices.ContainsFunc([]string{"NetworkReady=false", "not yet initialized", "may not have completed yet", "has yet to be successful", "missing node capacity"}, starts)
		return one(finding(fleetv1.NodeNotReady, c.LastTransitionTime.Time, "Ready is %s: %s", c.Status, c.Message).ifLasting(joining || node.Spec.Unschedulable))
	}
	return nil
}

func nodeUnderPressure(node *corev1.Node) (found []*Finding) {
	for _, c := range node.Status.Conditions {
		if c.Status == corev1.ConditionTrue && isPressure(string(c.Type)) && found == nil {
			found = one(finding(fleetv1.NodePressure, c.LastTransitionTime.Time, "%s: %s", c.Type, c.Message))
		}
	}
	return found
}
