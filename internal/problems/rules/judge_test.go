package rules

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// replicaSet has the member say that a ReplicaSet belongs to the Deployment web, and returns the metadata of its pods.
func (s *scene) replicaSet(name string) string {
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", Controller: new(true)}
	s.answers["replicasets/"+name] = Answer{Metadata: metav1.ObjectMeta{UID: types.UID("ReplicaSet/" + name), OwnerReferences: []metav1.OwnerReference{owner}}}
	return ownedBy("apps/v1", "ReplicaSet", name)
}

func TestAWorkloadHasOneProblem(t *testing.T) {
	s := newScene(t)
	for i := range 50 {
		s.put(fmt.Sprintf("Pod/web-%02d", i), s.replicaSet(fmt.Sprint("web-", i%2)), podWith("Running", crashing))
	}
	s.put("Pod/web-new", s.replicaSet("web-2"), noRoom)
	s.put("Deployment/web", "", withConditionOf("Progressing", "False", ""))
	began := s.now.Add(-2 * time.Second)
	p := s.expect(Settle, "Deployment/web CrashLoopBackOff")[0]
	if p.Status.Pods != 51 || p.Status.Pod != "web-00" || p.Status.Container != "app" || !p.CreationTimestamp.Time.Equal(began) ||
		!slices.Equal(p.Spec.MadeFrom, []string{"deployments.apps", "pods"}) {
		t.Errorf("the problem is %+v", p)
	}
}

func TestThePodsOwner(t *testing.T) {
	s := newScene(t)
	s.put("Job/nightly-1", ownedBy("batch/v1", "CronJob", "nightly"), "")
	s.answers["replicasets/slow"] = Answer{Pending: true}
	for owner, want := range map[string]string{
		s.replicaSet("web-1"):                      "Deployment/web",
		ownedBy("apps/v1", "ReplicaSet", "again"):  "ReplicaSet/again",
		ownedBy("apps/v1", "ReplicaSet", "slow"):   "",
		ownedBy("apps/v1", "StatefulSet", "db"):    "StatefulSet/db",
		ownedBy("batch/v1", "Job", "nightly-1"):    "CronJob/nightly",
		ownedBy("batch/v1", "Job", "once"):         "Job/once",
		ownedBy("example.com/v1", "Widget", "w"):   "Widget/w",
		ownedBy("example.com/v1", "Unknown", "u"):  "Pod/x",
		ownedBy("v1", "Node", "node-1"):            "Pod/x",
		ownedBy("apps/v1", "Deployment", "a@west"): "Pod/x",
	} {
		s.answers["replicasets/again"] = s.answers["replicasets/web-1"] // which has another UID
		if s.put("Pod/x", owner, podWith("Running", crashing)); want != "" {
			want += " CrashLoopBackOff"
		}
		s.expect(Settle, want)
	}
}

func TestADeadNodesPodsBelongToIt(t *testing.T) {
	s := newScene(t)
	s.put("Pod/unready", "", podWith("Running", `state: {running: {}}`))
	s.put("Pod/evicted", `deletionTimestamp: "-1h"`, podWith("Running", serving))
	s.put("Node/node-1", "", withConditionOf("Ready", "Unknown", ""))
	s.expect(time.Hour, "Node/node-1 NodeNotReady")
	s.put("Node/node-1", "", withConditionOf("Ready", "True", ""))
	s.expect(catchUp-time.Second, "")
	s.expect(time.Second, "Pod/unready PodNotReady, Pod/evicted StuckDeleting")
}

func TestAPodThatWaitsForAClaimBelongsToIt(t *testing.T) {
	s := newScene(t)
	s.put("StorageClass/local", "", `volumeBindingMode: WaitForFirstConsumer`)
	for claim, class := range map[string]string{"a": "gone", "b": "local"} {
		s.put("PersistentVolumeClaim/"+claim, "", `spec: {storageClassName: `+class+`}`)
		s.put("Pod/"+claim, "", `spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: `+claim+`}}]}, `+noRoom)
	}
	s.expect(time.Hour, "Pod/b Unschedulable, PersistentVolumeClaim/a ClaimUnbound")
}

func TestRefusedPodsAndTheirServiceBelongToTheQuota(t *testing.T) {
	s := newScene(t)
	s.put("Deployment/web", "", `spec: {template: {metadata: {labels: {app: web}}}}, `+withConditionOf("ReplicaFailure", "True", "exceeded quota: small, requested: pods=1"))
	s.put("Service/web", "", `spec: {selector: {app: web}}`)
	s.expect(Settle, "Deployment/web RolloutStuck")
	s.put("ResourceQuota/small", "", `status: {hard: {pods: "2"}, used: {pods: "2"}}`)
	s.expect(Settle, "ResourceQuota/small QuotaExhausted")
}

func TestARolloutThatMakesRoomIsNoProblem(t *testing.T) {
	s := newScene(t)
	s.put("Pod/old", `deletionTimestamp: "30s", `+s.replicaSet("web-1"), podWith("Running", serving))
	s.put("Pod/new", s.replicaSet("web-2"), noRoom)
	s.expect(30*time.Second, "")
	s.remove("Pod/old")
	s.expect(catchUp-time.Second, "")
	s.expect(time.Second, "Deployment/web Unschedulable")
}

func TestAStuckNamespaceBelongsToWhatHoldsIt(t *testing.T) {
	s := newScene(t)
	s.put("Namespace/shop", `deletionTimestamp: "-1h"`, withConditionOf("NamespaceContentRemaining", "True", "secrets has 1"))
	s.put("Service/web", "", `spec: {selector: {app: web}}`)
	s.put("Widget/w", `deletionTimestamp: "-1h"`, "")
	s.expect(Settle, "Widget/w StuckDeleting")
	s.remove("Widget/w")
	if p := s.expect(catchUp, "Namespace/shop StuckDeleting")[0]; p.Spec.Message != "its deletion waits: secrets has 1" || p.Namespace != "default" {
		t.Errorf("the problem is %+v", p)
	}
}

func TestAnUnreadyResourceBelongsToItsUnreadyOwner(t *testing.T) {
	s, unready := newScene(t), withConditionOf("Ready", "False", "")
	owners := map[string]string{"child": "parent", "parent": "top", "top": "ready", "hen": "egg", "egg": "hen"}
	for name, owner := range owners {
		s.put("Widget/"+name, ownedBy("example.com/v1", "Widget", owner), unready)
	}
	s.expect(Settle, "Widget/egg NotReady, Widget/hen NotReady, Widget/top NotReady")
}

func TestNoTimePassesForWhatIsNotKnown(t *testing.T) {
	s := newScene(t)
	s.put("Pod/x", "", podWith("Running", `state: {running: {}}`))
	s.suspects["Pod/x"].KnownUntil = s.now.Add(time.Minute)
	s.expect(time.Hour, "")
}

func TestAnOpenProblemNeedsNoPatience(t *testing.T) {
	s, down := newScene(t), withConditionOf("Ready", "Unknown", "")
	s.put("Node/node-1", "", down)
	s.put("Deployment/web", "generation: 1", `status: {observedGeneration: 1, conditions: [{type: Progressing, status: "False"}]}`)
	s.expect(Settle, "Node/node-1 NodeNotReady, Deployment/web RolloutStuck")
	s.put("Node/node-1", "", `spec: {unschedulable: true}, `+down)
	s.put("Deployment/web", "generation: 2", `status: {observedGeneration: 1, conditions: [{type: Progressing, status: "False"}]}`)
	s.expect(0, "Node/node-1 NodeNotReady, Deployment/web RolloutStuck")
}
