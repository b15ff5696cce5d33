package e2e

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestKubectlGetsAndDescribes(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinDeployment, twinPod, twinService, strings.Replace(twinPod, "web-0", "only-$CLUSTER", 1))
	for m, address := range map[*fleettest.Member]string{east: "10.1.0.1", west: "10.2.0.1"} {
		w.add(t, m, twinReplicaSet(w.uid(t, m, "deployments/web"), 2), `
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web-1, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: "", port: 8080}]
endpoints: [{addresses: [`+address+`]}]
`, `
apiVersion: v1
kind: Event
metadata: {name: web-0.1}
involvedObject: {apiVersion: v1, kind: Pod, namespace: $NAMESPACE, name: web-0, uid: `+w.uid(t, m, "pods/web-0")+`}
type: Normal
reason: Pulled
message: pulled in $CLUSTER
`)
	}

	for _, c := range []struct {
		command, foreign string
		want             []string
	}{
		{"get deploy/web@west -o wide", "east", []string{"web@west", "west/web:2"}},
		{"get pod web-0@east -o yaml", "west", []string{"name: web-0@east", "east/web:2"}},
		{"get pod only-west -o wide", "east", []string{"only-west", "Running"}},
		{"get pods -l app=web,cluster.fleetgate.dev/env=prod", "west", []string{"web-0@east", "only-east@east"}},
		{"describe pod web-0@west", "east", []string{"west/web:2", "pulled in west"}},
		{"describe deploy web@east", "west", []string{"east/web:2", "web-2@east"}},
		{"describe svc web@west", "10.1.0.1", []string{"10.2.0.1:8080"}},
		{"describe node " + w.node + "@east", "west", []string{"(2 in total)", "only-east@east"}},
		{"events --for pod/web-0@east", "west", []string{"pulled in east"}},
		{"events -n " + w.ns + "@west", "east", []string{"pulled in west"}},
	} {
		t.Run(strings.NewReplacer(w.node, "NODE", w.ns, "NS").Replace(c.command), func(t *testing.T) {
			showsOnly(t, w.read.Run(t, strings.Fields(c.command)...), c.foreign, c.want...)
		})
	}
	noError(t, mentions(w.read.Run(t, "events"), "pulled in east", "pulled in west"))
	noError(t, mentions(w.read.Fail(t, "get", "pod", "web-0"), "web-0@east", "web-0@west"))
	noError(t, mentions(w.read.Run(t, "explain", "deployment.spec.replicas"), "FIELD: replicas <integer>"))
}

func TestKubectlWaits(t *testing.T) {
	t.Parallel()
	unready := strings.Replace(twinPod, `"True"`, `"False"`, 1)
	w := newTwins(t, unready, strings.Replace(unready, "web-0", "only-$CLUSTER", 1))
	setReady := func(t *testing.T, m *fleettest.Member, pod string) {
		t.Helper()
		patch := []byte(`{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`)
		_, err := m.Client.CoreV1().Pods(w.ns).Patch(t.Context(), pod, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		noError(t, err)
	}
	// waits requires that kubectl gets as far as a watch, and is satisfied once act has run.
	waits := func(t *testing.T, condition, pod string, act func()) {
		t.Helper()
		waiting := w.read.Begin(t, "-v=6", "wait", "--timeout=5m", "--for="+condition, "pod/"+pod)
		fleettest.Eventually(t, func() error { return hasLine(waiting.Stderr(), "watch=true", "200 OK") })
		if out := waiting.Stdout(); out != "" {
			t.Fatalf("the wait for %s of %s ended early: %s", condition, pod, out)
		}
		act()
		waiting.AwaitOutput(t, "pod/"+pod+" condition met")
	}

	// East's pod of the same name is ready, and then gone, all along.
	setReady(t, east, "web-0")
	for asked, pod := range map[string]string{"web-0@west": "web-0", "only-west": "only-west"} {
		waits(t, "condition=Ready", asked, func() { setReady(t, west, pod) })
	}
	noError(t, east.Client.CoreV1().Pods(w.ns).Delete(t.Context(), "web-0", metav1.DeleteOptions{}))
	for asked, pod := range map[string]string{"web-0@west": "web-0", "only-west": "only-west"} {
		waits(t, "delete", asked, func() {
			noError(t, west.Client.CoreV1().Pods(w.ns).Delete(t.Context(), pod, metav1.DeleteOptions{}))
		})
	}
}
