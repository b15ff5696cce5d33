package e2e

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestProxyPassesEveryVerbToOneCluster(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	untouched := addConfigMap(t, east, ns, "flags", "")
	kubectl := lab.Kubectl(t, gateway.Config("/clusters/west", fleettest.Admin)).With("-n", ns)
	const flags = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: flags}\ndata: "

	kubectl.Run(t, "create", "configmap", "flags", "--from-literal=a=1")
	kubectl.Input(flags+"{b: '2'}").Run(t, "replace", "-f", "-")
	kubectl.Run(t, "patch", "configmap", "flags", "-p", `{"data":{"c":"3"}}`)
	kubectl.Input(flags+"{d: '4'}").Run(t, "apply", "--server-side", "-f", "-")
	direct := httpGet(t, west.Config(fleettest.Admin), configMapsPath(ns)+"/flags")
	noError(t, mentions(string(direct.body), `"data":{"b":"2","c":"3","d":"4"}`))

	issued, err := gateway.IssuedConfig("west")
	noError(t, err)
	if proxied := httpGet(t, issued, configMapsPath(ns)+"/flags"); !bytes.Equal(proxied.body, direct.body) {
		t.Errorf("the proxy changed the reply:\n got %s\nwant %s", proxied.body, direct.body)
	}

	addConfigMap(t, west, ns, "other", "")
	kubectl.Run(t, "delete", "configmap", "flags")
	httpGet(t, issued, configMapsPath(ns)+"/flags").status(t, http.StatusNotFound, `"flags"`)
	noError(t, httpSend(t, issued, http.MethodDelete, configMapsPath(ns), "").expect(http.StatusOK))
	noError(t, httpGet(t, west.Config(fleettest.Admin), configMapsPath(ns)).lists())

	inEast, err := east.Client.CoreV1().ConfigMaps(ns).Get(t.Context(), "flags", metav1.GetOptions{})
	noError(t, err)
	if inEast.ResourceVersion != untouched.ResourceVersion {
		t.Errorf("east's object changed to %v", inEast)
	}
}

func TestProxyNamesAnUnknownCluster(t *testing.T) {
	t.Parallel()
	httpGet(t, gateway.Config("/clusters/atlantis", fleettest.Admin), "/api/v1/pods").status(t, http.StatusNotFound, "atlantis")
}

func TestProxyActsAsTheCaller(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	addConfigMap(t, east, ns, "flags", "")
	grantConfigMaps(t, east, ns, user)

	inEast := gateway.Config("/clusters/east", user)
	noError(t, mentions(lab.Kubectl(t, inEast).Run(t, "auth", "whoami"), user, user+"-group", user+"-uid"))
	noError(t, httpGet(t, inEast, configMapsPath(ns)).lists("flags"))
	httpSend(t, inEast, http.MethodDelete, configMapsPath(ns)+"/flags", "").status(t, http.StatusForbidden, user)
	httpGet(t, gateway.Config("/clusters/west", user), configMapsPath(ns)).status(t, http.StatusForbidden, user)

	as := lab.Kubectl(t, gateway.Config("/clusters/east", fleettest.Admin)).With("--as="+user, "-n", ns)
	noError(t, mentions(as.Run(t, "get", "configmaps"), "flags"))
	noError(t, mentions(as.Fail(t, "get", "secrets"), "forbidden", user))
}

func TestProxyToAMemberUnderAPathPrefix(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	front := west.NewFront(t, "/k8s/clusters/c-1")
	g := ownGateway(t, []fleettest.Context{front.Context()}, "--request-timeout=3s")

	t.Run("the caller's credential stays behind", func(t *testing.T) {
		httpGet(t, g.Config("/clusters/west", fleettest.Alice), configMapsPath(ns)+"/private").status(t, http.StatusForbidden, fleettest.Alice)
		calls := front.Calls(fleettest.Path(configMapsPath(ns) + "/private"))
		if len(calls) != 1 {
			t.Fatalf("the member got %d calls, want 1", len(calls))
		}
		if strings.Contains(calls[0].Header.Get("Authorization"), lab.Token(fleettest.Alice)) {
			t.Error("the member got the caller's token")
		}
		noError(t, sameNames(calls[0].Header.Values("Impersonate-Group"), "dev"))
	})

	t.Run("streams outlive the request timeout", func(t *testing.T) {
		cfg := g.Config("/clusters/west", fleettest.Admin)
		node := startKubelet(t, west)
		addPod(t, west, objectMeta(t, ns, "web", ""), node.name)
		logs := lab.Kubectl(t, cfg).Begin(t, "-n", ns, "logs", "--follow", "web")
		node.log(t, "before")
		logs.AwaitOutput(t, "before")
		proxied := watchConfigMaps(t, cfg, ns, metav1.ListOptions{})
		merged := watchConfigMaps(t, fleetView(g), ns, metav1.ListOptions{})

		// An ordinary request that starts later and times out proves that the streams are past the timeout.
		slow := configMapsPath(ns) + "/slow"
		defer front.Delay(fleettest.Path(slow), time.Hour)()
		httpGet(t, cfg, slow).status(t, http.StatusGatewayTimeout)

		addConfigMap(t, west, ns, "late", "")
		expectEvent(t, proxied, watch.Added, "late")
		expectEvent(t, merged, watch.Added, "late@west")
		node.log(t, "after")
		logs.AwaitOutput(t, "after")
	})
}

func TestProxyUpgrades(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addPod(t, east, objectMeta(t, ns, "web", ""), startKubelet(t, east).name)
	// kubectl falls back to SPDY unasked, so its log must show which upgrade succeeded.
	for protocol, c := range map[string]struct{ webSockets, verb string }{"WebSocket": {"true", "GET"}, "SPDY": {"false", "POST"}} {
		t.Run(protocol, func(t *testing.T) {
			kubectl := lab.Kubectl(t, gateway.Config("/clusters/east", fleettest.Admin)).Input("typed")
			kubectl.Env = append(kubectl.Env, "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+c.webSockets)
			r := kubectl.Try(t.Context(), "-v=6", "-n", ns, "exec", "-i", "web", "--", "echo", "a b&c")
			noError(t, r.Err)
			if want := `["echo" "a b&c"] typed`; r.Stdout != want {
				t.Errorf("got %q, want %q", r.Stdout, want)
			}
			noError(t, hasLine(r.Stderr, c.verb, "/exec", "101 Switching Protocols"))
		})
	}
}

func TestProxyReusesConnections(t *testing.T) {
	t.Parallel()
	relay, through := west.NewRelay(t)
	cfg := ownGateway(t, []fleettest.Context{through}).Config("/clusters/west", fleettest.Admin)
	const requests = 100
	before := relay.Accepted()
	for range requests {
		noError(t, httpGet(t, cfg, "/api/v1/namespaces/default").expect(http.StatusOK))
	}
	if made := relay.Accepted() - before; made > requests/10 {
		t.Errorf("%d requests made %d connections", requests, made)
	}

	relay.Refuse()
	if r := httpGet(t, cfg, "/api/v1/namespaces/default"); r.code < 500 || mentions(string(r.body), `"Status"`, "west") != nil {
		t.Errorf("an unreachable member: got %d %s, want a Status that names it", r.code, r.body)
	}
}
