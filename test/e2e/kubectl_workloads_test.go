package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// twinReplicaSet is a revision of twinDeployment, as the Deployment controller would make it.
func twinReplicaSet(ownerUID string, revision int) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: web-%[2]d
  labels: {app: web}
  annotations: {deployment.kubernetes.io/revision: "%[2]d"}
  ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: %[1]s, controller: true}]
spec:
  selector: {matchLabels: {app: web, pod-template-hash: h%[2]d}}
  template:
    metadata: {labels: {app: web, pod-template-hash: h%[2]d}}
    spec: {containers: [{name: main, image: "$CLUSTER/web:%[2]d"}]}
`, ownerUID, revision)
}

func TestKubectlRollsOut(t *testing.T) {
	t.Parallel()
	const complete = `{"observedGeneration":1,"replicas":1,"updatedReplicas":1,"readyReplicas":1,"availableReplicas":1}`
	w := newTwins(t)
	w.add(t, east, twinDeployment+"status: "+complete)
	w.add(t, west, twinDeployment)
	for _, m := range lab.Members() {
		uid := w.uid(t, m, "deployments/web")
		w.add(t, m, twinReplicaSet(uid, 1), twinReplicaSet(uid, 2))
	}

	noError(t, mentions(w.read.Run(t, "rollout", "status", "deploy/web@east"), "successfully rolled out"))
	status := w.read.Begin(t, "rollout", "status", "deploy/web@west")
	status.AwaitOutput(t, "Waiting for")
	_, err := west.Client.AppsV1().Deployments(w.ns).Patch(t.Context(), "web", types.MergePatchType,
		[]byte(`{"status":`+complete+`}`), metav1.PatchOptions{}, "status")
	noError(t, err)
	status.AwaitOutput(t, `"web@west" successfully rolled out`)

	showsOnly(t, w.read.Run(t, "rollout", "history", "deploy/web@west", "--revision=1"), "east", "west/web:1")
	w.sets(t, "west/deployments/web", `"image":"west/web:1"`, w.write, "rollout", "undo", "deploy/web@west")
	w.sets(t, "east/deployments/web", "restartedAt", w.write, "rollout", "restart", "deploy/web@east")
	w.sets(t, "west/deployments/web", "restartedAt", w.write, "rollout", "restart", "deploy", "-l", "app=web,cluster.fleetgate.dev/env=staging")
}

func TestKubectlDebugs(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinPod)
	debug := w.write.With("debug", "--image=shop/tools:1", "--profile=general")
	w.sets(t, "west/pods/web-0", `"ephemeralContainers":[{"image":"shop/tools:1"`, debug, "web-0@west")
	w.sets(t, "east/pods/copy", `"image":"east/web:2"`, debug, "web-0@east", "--copy-to=copy@east")
	w.sets(t, "east/pods/node-debugger-"+w.node+"-*", `"nodeName":"`+w.node+`"`, debug, "node/"+w.node+"@east")
}

func TestKubectlCordonsAndDrains(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinPod)
	w.sets(t, "east/nodes/"+w.node, `"unschedulable":true`, w.write, "cordon", w.node+"@east")
	if node, _ := w.changes(t, "east/nodes/"+w.node, w.write, "uncordon", w.node+"@east"); strings.Contains(node, `"unschedulable":true`) {
		t.Errorf("the node is still cordoned: %s", node)
	}

	var out string
	changed := w.changed(t, func() { out = w.write.Run(t, "drain", w.node+"@west", "--force") })
	noError(t, sameNames(slices.Collect(maps.Keys(changed)), "west/nodes/"+w.node, "west/pods/web-0"))
	showsOnly(t, out, "east", "pod/web-0@west evicted")
	if pod := changed["west/pods/web-0"]; pod != "" {
		t.Errorf("west still has %s", pod)
	}
}
