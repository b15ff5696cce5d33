package rules

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// replicaSet has the member say that a ReplicaSet belongs to the Deployment web, and returns the metadata of its pods.
func (s *scene) replicaSet(name string) string {
	if s.objects["Deployment/web"] == nil {
		s.put("Deployment/web", "", "")
	}
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "Deployment/web", Controller: new(true)}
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
	s.answers["replicasets/slow"], s.answers["replicasets/gone"] = Answer{Pending: true}, Answer{Missing: true}
	for _, id := range []string{"StatefulSet/db", "CronJob/nightly", "Job/once", "Widget/w"} {
		s.put(id, "", "")
	}
	for owner, want := range map[string]string{
		s.replicaSet("web-1"):                       "Deployment/web",
		ownedBy("apps/v1", "ReplicaSet", "again"):   "Pod/x",
		ownedBy("apps/v1", "ReplicaSet", "gone"):    "Pod/x",
		ownedBy("apps/v1", "DaemonSet", "gone"):     "Pod/x",
		ownedBy("apps/v1", "ReplicaSet", "refused"): "ReplicaSet/refused",
		ownedBy("apps/v1", "ReplicaSet", "slow"):    "",
		ownedBy("apps/v1", "StatefulSet", "db"):     "StatefulSet/db",
		ownedBy("batch/v1", "Job", "nightly-1"):     "CronJob/nightly",
		ownedBy("batch/v1", "Job", "once"):          "Job/once",
		ownedBy("example.com/v1", "Widget", "w"):    "Widget/w",
		ownedBy("example.com/v1", "Unknown", "u"):   "Pod/x",

		`ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: earlier, controller: true}]`: "Pod/x",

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
	s.put("Pod/web-1-a", s.replicaSet("web-1"), podWith("Running", `state: {running: {}}`))
	s.put("Deployment/web", "", withConditionOf("Progressing", "False", ""))
	s.put("Node/node-1", "", withConditionOf("Ready", "Unknown", ""))
	s.expect(time.Hour, "Node/node-1 NodeNotReady")
	s.put("Node/node-1", "", withConditionOf("Ready", "True", ""))
	s.expect(catchUp-time.Second, "")
	s.expect(time.Second, "Deployment/web PodNotReady, Pod/unready PodNotReady, Pod/evicted StuckDeleting")
}

func TestAPodThatWaitsForAClaimBelongsToIt(t *testing.T) {
	s := newScene(t)
	s.put("StorageClass/local", "", `volumeBindingMode: WaitForFirstConsumer`)
	for claim, class := range map[string]string{"a": "gone", "b": "local"} {
		s.put("PersistentVolumeClaim/"+claim, "", `spec: {storageClassName: `+class+`}`)
		s.put("Pod/"+claim, "", `spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: `+claim+`}}]}, `+noRoom)
	}
	s.put("Pod/web-1-a", s.replicaSet("web-1"), `spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: a}}]}, `+noRoom)
	s.put("Deployment/web", "", withConditionOf("Progressing", "False", ""))
	s.expect(time.Hour, "Pod/b Unschedulable, PersistentVolumeClaim/a ClaimUnbound")
}

func TestRefusedPodsAndTheirServiceBelongToTheQuota(t *testing.T) {
	s := newScene(t)
	s.put("Deployment/web", "", `spec: {template: {metadata: {labels: {app: web}}}}, `+withConditionOf("ReplicaFailure", "True", "exceeded quota: small, requested: pods=1"))
	s.put("Service/web", "", `spec: {selector: {app: web}}`)
	s.expect(Settle, "Deployment/web RolloutStuck")
	s.put("ResourceQuota/small", "", `status: {hard: {pods: "2"}, used: {pods: "2"}}`)
	s.put("StatefulSet/db", "", `spec: {replicas: 1}`)
	s.put("Job/once", "", `status: {startTime: "-1s"}`)
	s.expect(time.Hour, "ResourceQuota/small QuotaExhausted")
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

func TestAStuckDeletionIsThatOfWhatHoldsItUp(t *testing.T) {
	s := newScene(t)
	deleting := func(finalizer string) string { return `deletionTimestamp: "-1h", finalizers: [` + finalizer + `], ` }
	for _, name := range []string{"Pod/a", "Pod/b"} {
		s.put(name, deleting("example.com/hold")+s.replicaSet("web-1"), `spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]}`)
	}
	s.put("PersistentVolumeClaim/c", deleting("kubernetes.io/pvc-protection")+"labels: {}", "")
	s.put("PersistentVolume/v", deleting("kubernetes.io/pv-protection")+"labels: {}", `spec: {claimRef: {namespace: shop, name: c}}`)
	s.put("Deployment/web", deleting("foregroundDeletion")+ownedBy("example.com/v1", "Widget", "w"), "")
	s.put("Widget/w", deleting("foregroundDeletion")+"labels: {}", "")
	if p := s.expect(Settle, "Deployment/web StuckDeleting")[0]; p.Spec.Message != "pod a: its deletion waits for the finalizers example.com/hold" {
		t.Errorf("the message is %q", p.Spec.Message)
	}
	s.remove("Deployment/web")
	s.remove("Widget/w")
	if p := s.expect(0, "Pod/a StuckDeleting")[0]; p.Status.Pods != 2 {
		t.Errorf("the problem is %+v", p)
	}
}

func TestWhatAnAPIServiceLacksAndBlocksBelongsToIt(t *testing.T) {
	s := newScene(t)
	s.put("APIService/v1.example.com", "", `spec: {service: {namespace: shop, name: api}}, `+withConditionOf("Available", "False", ""))
	s.put("Service/api", "", `spec: {selector: {app: api}}`)
	s.put("Namespace/old", `deletionTimestamp: "-1h"`, withConditionOf("NamespaceDeletionDiscoveryFailure", "True", ""))
	s.expect(time.Hour, "APIService/v1.example.com APIServiceUnavailable")
}

func TestARestartBeginsNoPatienceAnew(t *testing.T) {
	s := newScene(t)
	s.initial = true
	s.put("StatefulSet/db", `managedFields: [{time: "-2h"}, {time: "-1h"}]`, `spec: {replicas: 1}`)
	s.put("StatefulSet/new", `managedFields: [{time: "-2h"}, {time: "-1s"}]`, `spec: {replicas: 1}`)
	s.expect(0, "StatefulSet/db RolloutStuck")
}

func TestARolloutMayFillAQuota(t *testing.T) {
	s := newScene(t)
	s.put("Deployment/web", "", `status: {replicas: 3, updatedReplicas: 1}`)
	s.put("ResourceQuota/small", "", `status: {hard: {pods: "3"}, used: {pods: "3"}}`)
	s.expect(time.Hour, "")
	s.put("Deployment/web", "", `status: {replicas: 3, updatedReplicas: 3}`)
	s.expect(catchUp, "ResourceQuota/small QuotaExhausted")
	s.put("Deployment/web", "", `status: {replicas: 3, updatedReplicas: 1}`)
	s.expect(time.Minute, "ResourceQuota/small QuotaExhausted")
}

func TestAPodWithoutAnyReadyNodeBelongsToTheNodes(t *testing.T) {
	s := newScene(t)
	s.put("Node/node-1", "", withConditionOf("Ready", "Unknown", ""))
	for _, nodes := range []string{"1", "2"} {
		s.put("Pod/of-"+nodes, "", strings.Replace(noRoom, "Insufficient cpu", "0/"+nodes+" nodes are available", 1))
	}
	s.expect(Settle, "Node/node-1 NodeNotReady, Pod/of-2 Unschedulable")
}
