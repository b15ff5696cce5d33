package rules

import (
	"fmt"
	"strings"
	"testing"
	"time"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

func TestCrashLoop(t *testing.T) {
	const loop = fleetv1.CrashLoopBackOff
	longRun := `{terminated: {exitCode: 1, startedAt: "-72h", finishedAt: "-2s"}}`
	testRule(t, "Pod", []ruleCase{
		{name: "healthy", rest: podWith("Running", serving)},
		{name: "backing off", rest: podWith("Running", crashing), soon: loop, late: loop, says: "exit code 3"},
		{name: "no last state", rest: podWith("Running", `state: {waiting: {reason: CrashLoopBackOff}}`), soon: loop, late: loop},
		{name: "just ended again", rest: podWith("Running", `restartCount: 1, state: `+crashed), soon: loop, late: loop},
		{name: "ready for a moment", rest: podWith("Running", serving+`, restartCount: 4, lastState: `+crashed), soon: loop},
		{name: "one restart", rest: podWith("Running", serving+`, restartCount: 1, lastState: `+crashed)},
		{name: "rare restarts", rest: podWith("Running", serving+`, restartCount: 9, lastState: `+longRun)},
		{name: "no such command", rest: podWith("Running", `restartCount: 2, state: {waiting: {reason: RunContainerError}}, lastState: {terminated: {reason: StartError, message: no such file}}`),
			soon: loop, late: loop, says: "cannot be run: no such file"},
		{name: "init container", rest: `status: {phase: Pending, initContainerStatuses: [{name: migrate, ` + crashing + `}], conditions: [{type: PodScheduled, status: "True"}]}`,
			soon: loop, late: loop, says: "container migrate"},
		{name: "init container that has succeeded at last", rest: `status: {phase: Running, conditions: [{type: Ready, status: "True"}],
			initContainerStatuses: [{name: migrate, restartCount: 3, state: {terminated: {exitCode: 0}}, lastState: ` + crashed + `}]}`},
		{name: "sidecar that ends", rest: `spec: {initContainers: [{name: proxy, restartPolicy: Always}]},
			status: {phase: Running, initContainerStatuses: [{name: proxy, restartCount: 2, state: {terminated: {exitCode: 0}}}]}`, soon: loop, late: loop},
		{name: "being deleted", metadata: `deletionTimestamp: "1h"`, rest: podWith("Running", crashing)},
	})
}

func TestACrashLoopStaysOpenThroughItsPhases(t *testing.T) {
	s := newScene(t)
	s.put("Pod/x", "", podWith("Running", crashing))
	s.expect(Settle, "Pod/x CrashLoopBackOff")
	lateNode := `ready: true, state: {running: {startedAt: "-1m"}}, restartCount: 5, lastState: ` + crashed
	for _, phase := range []string{lateNode, lateNode, `restartCount: 5, state: ` + crashed, crashing, lateNode} {
		s.put("Pod/x", "", podWith("Running", phase))
		s.expect(0, "Pod/x CrashLoopBackOff")
		s.expect(time.Second, "Pod/x CrashLoopBackOff")
	}
	s.expect(time.Second+recoverySlack, "")
}

func TestKilledForMemory(t *testing.T) {
	const oom, killed = fleetv1.OOMKilled, `{terminated: {exitCode: 137, reason: OOMKilled, finishedAt: "-2s"}}`
	testRule(t, "Pod", []ruleCase{
		{name: "in a loop", rest: podWith("Running", `restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}, lastState: `+killed), soon: oom, late: oom, says: "limit of 64Mi"},
		{name: "once, lately", rest: podWith("Running", serving+`, restartCount: 1, lastState: `+killed), soon: oom, late: oom},
		{name: "once, nine minutes ago", rest: podWith("Running", `ready: true, state: {running: {startedAt: "-9m"}}, restartCount: 1, lastState: `+killed), soon: oom},
		{name: "once, long ago", rest: podWith("Running", `ready: true, state: {running: {startedAt: "-1h"}}, restartCount: 1, lastState: `+killed)},
		{name: "for good", rest: podWith("Failed", `state: `+killed), soon: oom, late: oom},
		{name: "a Job's attempt", metadata: ownedBy("batch/v1", "Job", "j"), rest: podWith("Failed", `state: `+killed)},
	})
}

func waiting(reason, message string) string {
	return podWith("Pending", fmt.Sprintf(`state: {waiting: {reason: %s, message: %q}}`, reason, message))
}

func TestImageNotPulled(t *testing.T) {
	var cases []ruleCase
	for _, reason := range []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"} {
		cases = append(cases, ruleCase{name: reason, rest: waiting(reason, ""), soon: fleetv1.ImagePullBackOff, late: fleetv1.ImagePullBackOff, says: "image web:2"})
	}
	testRule(t, "Pod", cases)
}

func TestCannotStart(t *testing.T) {
	var cases []ruleCase
	for message, reason := range map[string]fleetv1.ProblemReason{
		`configmap "settings" not found`:                   fleetv1.ConfigMapMissing,
		`couldn't find key url in ConfigMap shop/settings`: fleetv1.ConfigMapMissing,
		`secret "db" not found`:                            fleetv1.SecretMissing,
		`couldn't find key password in Secret shop/db`:     fleetv1.SecretMissing,
		`container has runAsNonRoot and image will run`:    fleetv1.CannotStart,
	} {
		cases = append(cases, ruleCase{name: message, rest: waiting("CreateContainerConfigError", message), soon: reason, late: reason, says: message})
	}
	testRule(t, "Pod", cases)
}

func TestVolumeSourceMissing(t *testing.T) {
	with := func(volume string) string {
		return strings.Replace(waiting("ContainerCreating", ""), "containers: [{", "volumes: [{name: v, "+volume+"}], containers: [{volumeMounts: [{name: v}], ", 1)
	}
	testRule(t, "Pod", []ruleCase{
		{name: "ConfigMap", rest: with(`configMap: {name: gone}`), soon: fleetv1.ConfigMapMissing, late: fleetv1.ConfigMapMissing, says: "ConfigMap gone"},
		{name: "Secret", rest: with(`secret: {secretName: gone}`), soon: fleetv1.SecretMissing, late: fleetv1.SecretMissing},
		{name: "projected", rest: with(`projected: {sources: [{configMap: {name: there}}, {secret: {name: gone}}]}`), soon: fleetv1.SecretMissing, late: fleetv1.SecretMissing},
		{name: "optional", rest: with(`secret: {secretName: gone, optional: true}`), late: fleetv1.PodNotReady},
		{name: "not mounted", rest: strings.Replace(with(`secret: {secretName: gone}`), "[{name: v}]", "[]", 1), late: fleetv1.PodNotReady},
		{name: "the member does not say", rest: with(`secret: {secretName: refused}`), late: fleetv1.PodNotReady},
	}, func(s *scene) {
		s.answers["configmaps/gone"], s.answers["secrets/gone"] = Answer{Missing: true}, Answer{Missing: true}
	})
}

const noRoom = `status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: Insufficient cpu, lastTransitionTime: "-1s"}]}`

func TestUnschedulable(t *testing.T) {
	const reason = fleetv1.Unschedulable
	testRule(t, "Pod", []ruleCase{
		{name: "no room", rest: noRoom, soon: reason, late: reason, says: "Insufficient cpu"},
		{name: "preempting", rest: strings.Replace(noRoom, "phase:", "nominatedNodeName: node-1, phase:", 1), late: reason},
		{name: "gated", rest: `spec: {schedulingGates: [{name: queue}]}, ` + noRoom},
		{name: "no scheduler", metadata: `creationTimestamp: "-1s"`, rest: `spec: {schedulerName: mine}, status: {phase: Pending}`, late: reason, says: "scheduler mine"},
	})
}

func TestNeverReady(t *testing.T) {
	unready := podWith("Running", `state: {running: {startedAt: "-1s"}}`)
	testRule(t, "Pod", []ruleCase{
		{name: "failing its probe", rest: unready, late: fleetv1.PodNotReady, says: "runs, but is not ready"},
		{name: "for an hour", rest: strings.Replace(unready, `"-1s"`, `"-1h"`, 1), soon: fleetv1.PodNotReady, late: fleetv1.PodNotReady},
		{name: "with a clock that is ahead", rest: strings.Replace(unready, `"-1s"`, `"1h"`, 1), late: fleetv1.PodNotReady},
		{name: "slow by design", rest: strings.Replace(unready, "image:", "startupProbe: {periodSeconds: 10, failureThreshold: 30}, image:", 1)},
		{name: "of a Job", rest: strings.Replace(unready, "nodeName:", "restartPolicy: Never, nodeName:", 1)},
		{name: "not started", rest: waiting("ContainerCreating", ""), late: fleetv1.PodNotReady, says: "has not started"},
		{name: "succeeded", rest: podWith("Succeeded", `state: {terminated: {exitCode: 0}}`)},
		{name: "evicted", rest: `spec: {nodeName: node-1}, status: {phase: Failed, reason: Evicted}`},
	})
}

func TestAMembersTextStaysOneBoundedLine(t *testing.T) {
	s := newScene(t)
	s.put("Pod/x", "", strings.Replace(waiting("CreateContainerError", "a\n\x1b[2Jb"+strings.Repeat("c", 5000)), "64Mi", `"1e-999999999"`, 1))
	message := s.expect(Settle, "Pod/x CannotStart")[0].Spec.Message
	if !strings.Contains(message, "a [2Jb") || len(message) > maxMessageRunes+3 {
		t.Errorf("the message is %q", message)
	}
}
