package e2e

import (
	"bufio"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// overEachProtocol gives check a kubectl that streams over WebSocket, and one that uses SPDY, each
// with the HTTP method of its upgrade.
func overEachProtocol(t *testing.T, kubectl fleettest.Command, check func(t *testing.T, kubectl fleettest.Command, method string)) {
	for protocol, c := range map[string]struct{ webSockets, method string }{"WebSocket": {"true", "GET"}, "SPDY": {"false", "POST"}} {
		t.Run(protocol, func(t *testing.T) {
			kubectl := kubectl
			kubectl.Env = append([]string{"KUBECTL_REMOTE_COMMAND_WEBSOCKETS=" + c.webSockets, "KUBECTL_PORT_FORWARD_WEBSOCKETS=" + c.webSockets}, kubectl.Env...)
			check(t, kubectl, c.method)
		})
	}
}

// upgradeIn returns the method of the upgrade that succeeds in a cluster when kubectl first tries the
// given one. An old release lacks kubectl's WebSocket protocols, and its refusal makes kubectl use SPDY.
func upgradeIn(cluster, method string) string {
	if cluster == west.Name && westIsOld() {
		return "POST"
	}
	return method
}

// checkStreams uses every kind of stream on the twins of one kubelet, which the fleet knows as cluster.
func checkStreams(t *testing.T, kubectl fleettest.Command, k *kubelet, cluster string) {
	pod, place := "web-0@"+cluster, k.place("web-0")
	t.Run("logs", func(t *testing.T) {
		for _, target := range []string{pod, "deploy/web@" + cluster} {
			if got, want := kubectl.Run(t, "logs", target), "log of "+place+"\n"; got != want {
				t.Errorf("logs %s: got %q, want %q", target, got, want)
			}
		}
		following := kubectl.Begin(t, "logs", "--follow", pod)
		for _, line := range []string{"first", "second"} {
			k.log(t, line)
			following.AwaitOutput(t, line)
		}
	})

	overEachProtocol(t, kubectl.With("-v=6"), func(t *testing.T, kubectl fleettest.Command, method string) {
		// kubectl falls back to SPDY unasked, so its log must show which upgrade succeeded.
		upgraded := func(log string) {
			t.Helper()
			noError(t, hasLine(log, upgradeIn(k.cluster, method), "101 Switching Protocols"))
		}
		streams := func(want string, args ...string) {
			t.Helper()
			r := kubectl.Input("typed").Try(t.Context(), args...)
			noError(t, r.Err)
			noError(t, mentions(r.Stdout, want))
			upgraded(r.Stderr)
		}
		streams(place+": typed", "exec", "-i", "deploy/web@"+cluster, "--", "sh", "-c", `echo "$PLACE: $(cat)"`)
		streams("attached to "+place+": typed", "attach", "-i", pod)

		r := kubectl.Try(t.Context(), "exec", pod, "--", "sh", "-c", `echo "$PLACE failed" >&2; exit 7`)
		if exit, ok := errors.AsType[*exec.ExitError](r.Err); !ok || exit.ExitCode() != 7 {
			t.Errorf("got %v, want the exit status 7", r.Err)
		}
		noError(t, mentions(r.Stderr, place+" failed"))

		content, name, back := strings.Repeat(rand.Text(), 20_000), uniqueName("file"), filepath.Join(t.TempDir(), "back")
		streams("", "cp", tempFile(t, "sent", content), pod+":"+name)
		streams("", "cp", pod+":"+name, back)
		for _, path := range []string{filepath.Join(k.dir, name), back} {
			if got, err := os.ReadFile(path); err != nil || string(got) != content {
				t.Errorf("%s holds %d bytes that are not the %d sent: %v", path, len(got), len(content), err)
			}
		}

		for target, port := range map[string]string{pod: ":8080", "svc/web@" + cluster: ":80"} {
			forward := kubectl.Begin(t, "port-forward", "--address=127.0.0.1", target, port)
			if got, want := pingThrough(t, forward), "port 8080 of "+place+": ping\n"; got != want {
				t.Errorf("port-forward %s: got %q, want %q", target, got, want)
			}
			upgraded(forward.Stderr())
		}
	})
}

// pingThrough sends a line to the local port of a kubectl port-forward, and returns the first line of the reply.
func pingThrough(t *testing.T, forward *fleettest.Running) string {
	t.Helper()
	forward.AwaitOutput(t, " -> ")
	var address string
	_, err := fmt.Sscanf(forward.Stdout(), "Forwarding from %s", &address)
	noError(t, err)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	noError(t, err)
	defer func() { _ = conn.Close() }()
	noError(t, conn.SetDeadline(time.Now().Add(fleettest.Timeout)))
	_, err = io.WriteString(conn, "ping\n")
	noError(t, err)
	line, err := bufio.NewReader(conn).ReadString('\n')
	noError(t, err)
	return line
}

func TestFleetStreams(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinDeployment, twinPod, twinService)
	checkStreams(t, w.read, w.kubelets[west], "west")
	if n := w.kubelets[east].calls.Load(); n > 0 {
		t.Errorf("east's kubelet got %d calls", n)
	}

	noError(t, mentions(w.read.Run(t, "logs", "-l", "app=web"), "web-0 in east", "web-0 in west"))
	noError(t, mentions(w.read.Run(t, "-n", w.ns+"@east", "exec", "deploy/web", "--", "sh", "-c", "echo $PLACE"), "web-0 in east"))
	w.add(t, west, strings.Replace(twinPod, "web-0", "lone", 1))
	noError(t, mentions(w.read.Run(t, "logs", "lone"), "lone in west"))
}

func TestFleetStreamsThroughAProxy(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinDeployment, twinPod, twinService)
	g := ownGateway(t, []fleettest.Context{west.Context()})
	// Nothing listens at the endpoint, so that no stream can go around the proxy.
	g.Kubectl(t, fleet.GatewayContext).Input(fmt.Sprintf(`
apiVersion: v1
kind: Secret
metadata: {name: far, namespace: default}
data: {token: %s, caBundle: %s}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: far}
spec:
  syncMode: Push
  apiEndpoint: https://127.0.0.1:1
  proxyURL: %s
  proxyHeader: {X-Pass: open}
  secretRef: {namespace: default, name: far}
`, base64.StdEncoding.EncodeToString([]byte(lab.Token(fleettest.Admin))), base64.StdEncoding.EncodeToString(lab.CA.PEM),
		fleettest.NewConnectProxy(t, "127.0.0.1:1", east.Address, "X-Pass", "open"))).Run(t, "create", "--validate=false", "-f", "-")
	noError(t, g.AwaitClusters(t.Context(), "far"))
	awaitList(t, fleetView(g), "/api/v1/namespaces/"+w.ns+"/pods", "web-0@far", "web-0@west")

	checkStreams(t, g.Kubectl(t, fleet.ReadContext).With("-n", w.ns), w.kubelets[east], "far")
	if n := w.kubelets[west].calls.Load(); n > 0 {
		t.Errorf("west's kubelet got %d calls", n)
	}
}

func TestFleetStreamsAsTheCaller(t *testing.T) {
	t.Parallel()
	w, user := newTwins(t, twinPod), lab.NewUser()
	for m, resources := range map[*fleettest.Member][]string{east: {"pods", "pods/log", "pods/exec"}, west: {"pods"}} {
		meta := metav1.ObjectMeta{Name: user}
		rules := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: resources, Verbs: []string{"get", "create"}}}
		_, err := m.Client.RbacV1().Roles(w.ns).Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
		noError(t, err)
		_, err = m.Client.RbacV1().RoleBindings(w.ns).Create(t.Context(), &rbacv1.RoleBinding{
			ObjectMeta: meta,
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: user},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
		}, metav1.CreateOptions{})
		noError(t, err)
		fleettest.Eventually(t, func() error {
			return httpGet(t, gateway.Config("/fleet", user), "/api/v1/namespaces/"+w.ns+"/pods/web-0@"+m.Name).expect(200)
		})
	}

	kubectl := lab.Kubectl(t, gateway.Config("/fleet", user)).With("-n", w.ns)
	noError(t, mentions(kubectl.Run(t, "logs", "web-0@east"), "web-0 in east"))
	noError(t, mentions(kubectl.Fail(t, "logs", "web-0@west"), user, "pods/log"))
	overEachProtocol(t, kubectl, func(t *testing.T, kubectl fleettest.Command, _ string) {
		noError(t, mentions(kubectl.Run(t, "exec", "web-0@east", "--", "sh", "-c", "echo $PLACE"), "web-0 in east"))
		noError(t, mentions(kubectl.Fail(t, "exec", "web-0@west", "--", "true"), user, "pods/exec"))
		noError(t, mentions(kubectl.Fail(t, "attach", "web-0@west"), user, "pods/attach"))
		noError(t, mentions(kubectl.Fail(t, "port-forward", "web-0@west", ":80"), user, "pods/portforward"))
	})
	if n := w.kubelets[west].calls.Load(); n > 0 {
		t.Errorf("west's kubelet got %d calls", n)
	}
}
