package workload

import (
	"encoding/json"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func inOrderOfTime(entries []metav1.ManagedFieldsEntry) bool {
	return slices.IsSortedFunc(entries, func(a, b metav1.ManagedFieldsEntry) int { return a.Time.Compare(b.Time.Time) })
}

func TestEachChangeOfAPodIsEitherToItsStatusOrToItsLabels(t *testing.T) {
	template, err := NewObject()
	if err != nil {
		t.Fatal(err)
	}
	var last *corev1.Pod
	for changes := range 3*int(podSteps) + 1 {
		p := Pod{Cluster: "east", Namespaces: 1, Changes: changes}
		pod, err := template.Decode(p)
		if err != nil {
			t.Fatalf("after %d changes: %v", changes, err)
		}
		if last != nil {
			sameStatus, sameLabels := equality.Semantic.DeepEqual(pod.Status, last.Status), equality.Semantic.DeepEqual(pod.Labels, last.Labels)
			newID := pod.Status.ContainerStatuses[0].ContainerID != last.Status.ContainerStatuses[0].ContainerID
			if sameStatus == sameLabels || sameStatus != (p.lastStep() == relabelled) || newID != (p.lastStep() == restarted) || !inOrderOfTime(pod.ManagedFields) {
				t.Errorf("change %d leads from %v to %v", changes, last, pod)
			}
		}
		last = pod
	}
	if got := last.Status.ContainerStatuses[0]; got.RestartCount != 3 || !got.Ready || got.LastTerminationState.Terminated == nil {
		t.Errorf("got %+v, want a ready container that was restarted three times", got)
	}
}

func TestEachChangeOfADeploymentIsEitherToItsStatusOrToItsSpec(t *testing.T) {
	for n := range 20 {
		p := Pod{Cluster: "east", Workload: n, Namespaces: 1}
		last := DeploymentOf(p)
		for p.Changes = 1; p.Changes <= 3*int(deploymentSteps); p.Changes++ {
			d := DeploymentOf(p)
			_, err := json.Marshal(d)
			sameStatus, sameSpec := equality.Semantic.DeepEqual(d.Status, last.Status), equality.Semantic.DeepEqual(d.Spec, last.Spec)
			if err != nil || sameStatus == sameSpec || sameSpec != (d.Generation == last.Generation) || !inOrderOfTime(d.ManagedFields) {
				t.Fatalf("change %d leads from %v to %v, with the error %v", p.Changes, last, d, err)
			}
			last = d
		}
	}
}
