package rules

import (
	"fmt"
	"testing"
	"time"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

func withConditionOf(name, value, message string) string {
	return fmt.Sprintf(`status: {conditions: [{type: %s, status: %q, message: %q, lastTransitionTime: "-1s"}]}`, name, value, message)
}

func TestPastProgressDeadline(t *testing.T) {
	const stuck = fleetv1.RolloutStuck
	testRule(t, "Deployment", []ruleCase{
		{name: "rolling", rest: withConditionOf("Progressing", "True", "")},
		{name: "paused", rest: withConditionOf("Progressing", "Unknown", "")},
		{name: "timed out", rest: withConditionOf("Progressing", "False", "web-1 has timed out"), soon: stuck, late: stuck, says: "web-1 has timed out"},
		{name: "changed since", metadata: "generation: 3", rest: `status: {observedGeneration: 2, conditions: [{type: Progressing, status: "False", lastTransitionTime: "-1h"}]}`, late: stuck},
	})
}

func TestCannotCreatePods(t *testing.T) {
	testRule(t, "Deployment", []ruleCase{
		{name: "refused", rest: withConditionOf("ReplicaFailure", "True", "violates PodSecurity"), soon: fleetv1.RolloutStuck, late: fleetv1.RolloutStuck, says: "PodSecurity"},
	})
}

func TestStatefulSetLacksPods(t *testing.T) {
	testRule(t, "StatefulSet", []ruleCase{
		{name: "whole", rest: `spec: {replicas: 2}, status: {replicas: 2}`},
		{name: "waiting for a pod", rest: `spec: {replicas: 3}, status: {replicas: 2, availableReplicas: 1}`},
		{name: "making no more", rest: `spec: {replicas: 3}, status: {replicas: 0}`, late: fleetv1.RolloutStuck, says: "0 of its 3 pods"},
	})
	s := newScene(t)
	for has := range 4 {
		s.put("StatefulSet/x", "", fmt.Sprintf(`spec: {replicas: 9}, status: {replicas: %d, availableReplicas: %[1]d}`, has))
		s.expect(patience-time.Second, "")
	}
}

func TestDaemonSetLacksPods(t *testing.T) {
	testRule(t, "DaemonSet", []ruleCase{
		{name: "whole", rest: `status: {currentNumberScheduled: 2, desiredNumberScheduled: 2}`},
		{name: "making no more", rest: `status: {currentNumberScheduled: 1, desiredNumberScheduled: 2}`, late: fleetv1.RolloutStuck},
	})
}

func TestJobFailed(t *testing.T) {
	failed := withConditionOf("Failed", "True", "backoff limit")
	testRule(t, "Job", []ruleCase{
		{name: "complete", rest: withConditionOf("Complete", "True", "")},
		{name: "failed", rest: failed, soon: fleetv1.JobFailed, late: fleetv1.JobFailed, says: "backoff limit"},
	})
	s := newScene(t)
	s.put("CronJob/nightly", "", `status: {lastSuccessfulTime: "-72h"}`)
	for _, name := range []string{"Job/nightly-1", "Job/nightly-2"} {
		s.put(name, `creationTimestamp: "-1h", `+ownedBy("batch/v1", "CronJob", "nightly"), failed)
	}
	s.expect(0, "CronJob/nightly JobFailed") // or it would close while the controller replaces one failed Job by the next
	s.put("CronJob/nightly", "", `status: {lastSuccessfulTime: "-1s"}`)
	s.expect(0, "")
}

func TestJobLacksPods(t *testing.T) {
	testRule(t, "Job", []ruleCase{
		{name: "refused", rest: `status: {startTime: "-1s"}`, late: fleetv1.CannotStart, says: "makes no pod"},
		{name: "running", rest: `status: {startTime: "-1h", active: 1}`},
		{name: "backing off", rest: `status: {startTime: "-1h", failed: 3}`},
		{name: "suspended", rest: `status: {startTime: "-1h", conditions: [{type: Suspended, status: "True"}]}`},
		{name: "queued", rest: `spec: {suspend: true}`},
	})
}

func TestNodeNotReady(t *testing.T) {
	const down, old = fleetv1.NodeNotReady, `creationTimestamp: "-24h"`
	network := withConditionOf("Ready", "False", "container runtime network not ready: NetworkReady=false")
	testRule(t, "Node", []ruleCase{
		{name: "ready", rest: withConditionOf("Ready", "True", "")},
		{name: "silent", metadata: `creationTimestamp: "-2s"`, rest: withConditionOf("Ready", "Unknown", "Kubelet stopped posting"), soon: down, late: down, says: "Kubelet stopped"},
		{name: "without a network", metadata: old, rest: network, soon: down, late: down},
		{name: "joining", metadata: `creationTimestamp: "-2s"`, rest: network, late: down},
		{name: "drained and stopped", metadata: old, rest: `spec: {unschedulable: true}, ` + withConditionOf("Ready", "Unknown", ""), late: down},
	})
}

func TestNodeUnderPressure(t *testing.T) {
	cases := []ruleCase{{name: "none", rest: withConditionOf("DiskPressure", "False", "")}}
	for _, name := range []string{"MemoryPressure", "DiskPressure", "PIDPressure"} {
		cases = append(cases, ruleCase{name: name, rest: withConditionOf(name, "True", ""), soon: fleetv1.NodePressure, late: fleetv1.NodePressure, says: name})
	}
	testRule(t, "Node", cases)
}

func TestNoEndpoints(t *testing.T) {
	const none = fleetv1.NoEndpoints
	testRule(t, "Service", []ruleCase{
		{name: "has a pod", rest: `spec: {selector: {app: web}, ports: [{targetPort: 80}]}`},
		{name: "has its port", rest: `spec: {selector: {app: web}, ports: [{targetPort: http}]}`},
		{name: "selects nothing", rest: `spec: {selector: {app: web, tier: fornt}}`, soon: none, late: none, says: "app=web,tier=fornt"},
		{name: "selects what has ended", rest: `spec: {selector: {app: once}}`, soon: none, late: none},
		{name: "is a Job's", rest: `spec: {clusterIP: None, selector: {app: once}}`},
		{name: "names no port", rest: `spec: {selector: {app: web}, ports: [{targetPort: htp}]}`, soon: none, late: none, says: "port named htp"},
		{name: "has no selector", rest: `spec: {ports: [{port: 80}]}`},
		{name: "is an alias", rest: `spec: {type: ExternalName, selector: {app: gone}}`},
	}, func(s *scene) {
		s.put("Pod/web", `labels: {app: web, tier: front}`, `spec: {containers: [{ports: [{name: http}]}]}, `+withConditionOf("Ready", "True", ""))
		s.put("Pod/once", `labels: {app: once}`, `status: {phase: Succeeded}`)
	})
}

func TestClaimUnbound(t *testing.T) {
	const unbound, young, pending = fleetv1.ClaimUnbound, `creationTimestamp: "-1s"`, `status: {phase: Pending}`
	testRule(t, "PersistentVolumeClaim", []ruleCase{
		{name: "bound", rest: `status: {phase: Bound}`},
		{name: "lost", rest: `spec: {volumeName: v}, status: {phase: Lost}`, soon: unbound, late: unbound, says: "lost its volume v"},
		{name: "no class", metadata: young, rest: pending, soon: unbound, late: unbound},
		{name: "unknown class", metadata: young, rest: `spec: {storageClassName: fats}, ` + pending, soon: unbound, late: unbound, says: "class fats"},
		{name: "being provisioned", metadata: young, rest: `spec: {storageClassName: fast}, ` + pending, late: unbound},
		{name: "waiting for a pod", metadata: `creationTimestamp: "-24h"`, rest: `spec: {storageClassName: local}, ` + pending},
		{name: "has got its pod", metadata: `creationTimestamp: "-24h", annotations: {` + selectedNode + `: node-1}`, rest: `spec: {storageClassName: local}, ` + pending, late: unbound},
	}, func(s *scene) {
		s.put("StorageClass/fast", "", `volumeBindingMode: Immediate`)
		s.put("StorageClass/local", "", `volumeBindingMode: WaitForFirstConsumer`)
	})
}

func TestQuotaExhausted(t *testing.T) {
	testRule(t, "ResourceQuota", []ruleCase{
		{name: "room", rest: `status: {hard: {cpu: "1"}, used: {cpu: 999e-3}}`},
		{name: "full", rest: `status: {hard: {memory: 1Gi, pods: "9"}, used: {memory: 1024Mi}}`, soon: fleetv1.QuotaExhausted, late: fleetv1.QuotaExhausted, says: "memory 1Gi of 1Gi"},
		{name: "a ban", rest: `status: {hard: {services.loadbalancers: "0", resourcequotas: "1"}, used: {services.loadbalancers: "0", resourcequotas: "1"}}`},
	})
}

func TestStuckDeleting(t *testing.T) {
	const stuck = fleetv1.StuckDeleting
	for _, typ := range allTypes()[:len(Builtin())+1] {
		t.Run(typ.Resource.Kind, func(t *testing.T) {
			testRule(t, typ.Resource.Kind, []ruleCase{
				{name: "held", metadata: `deletionTimestamp: "-1s", finalizers: [example.com/hold], labels: {a: b}`, late: stuck, says: "example.com/hold"},
				{name: "for long", metadata: `deletionTimestamp: "-1h"`, soon: stuck, late: stuck},
				{name: "in its grace period", metadata: `deletionTimestamp: "10m"`},
			})
		})
	}
}

func TestAPIServiceUnavailable(t *testing.T) {
	const reason = fleetv1.APIServiceUnavailable
	testRule(t, "APIService", []ruleCase{
		{name: "available", rest: withConditionOf("Available", "True", "")},
		{name: "unavailable", rest: withConditionOf("Available", "False", "no response"), soon: reason, late: reason, says: "no response"},
	})
}

func TestNotReady(t *testing.T) {
	const reason = fleetv1.NotReady
	testRule(t, "Widget", []ruleCase{
		{name: "ready", rest: withConditionOf("Ready", "True", "")},
		{name: "unknown", rest: withConditionOf("Ready", "Unknown", "")},
		{name: "not ready", rest: withConditionOf("Ready", "False", "no issuer"), soon: reason, late: reason, says: "no issuer"},
		{name: "reconciling", rest: `status: {conditions: [{type: Ready, status: "False"}, {type: Reconciling, status: "True"}]}`, late: reason},
		{name: "an earlier spec", metadata: "generation: 2", rest: `status: {conditions: [{type: Ready, status: "False", observedGeneration: 1}]}`, late: reason},
		{name: "odd fields", rest: `status: {conditions: [7, {type: Ready, status: "False", lastTransitionTime: 5, message: {}}]}`, soon: reason, late: reason},
		{name: "no time", rest: `status: {conditions: [{type: Ready, status: "False", lastTransitionTime: "1970-01-01T00:00:00Z"}, {type: Reconciling, status: "True"}]}`, late: reason},
		{name: "an odd status", rest: `status: fine`},
	})
}
