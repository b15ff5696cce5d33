package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func addSecret(t *testing.T, m *fleettest.Member, ns, name string) {
	t.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"home": m.Name}}
	_, err := m.Client.CoreV1().Secrets(ns).Create(t.Context(), secret, metav1.CreateOptions{})
	noError(t, err)
}

func TestFleetReadsSecretsLive(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	front := west.NewFront(t, "")
	g := ownGateway(t, eastAnd(front.Context()))
	view, path := fleetView(g), "/api/v1/namespaces/"+ns+"/secrets"

	// No waiting here: a live read shows a member's change at once.
	addSecret(t, east, ns, "key")
	noError(t, httpGet(t, view, path).lists("key@east"))
	addSecret(t, west, ns, "key")
	noError(t, httpGet(t, view, path).lists("key@east", "key@west"))
	var secret corev1.Secret
	noError(t, httpGet(t, view, path+"/key@west").decode(&secret))
	if secret.Name != "key@west" || string(secret.Data["home"]) != "west" {
		t.Errorf("got %s from %s", secret.Name, secret.Data["home"])
	}
	httpGet(t, view, path+"/key").status(t, http.StatusConflict, "key@east", "key@west")
	out := g.Kubectl(t, fleet.ReadContext).Run(t, "-n", ns, "get", "secrets", "--chunk-size=1")
	noError(t, mentions(out, "CLUSTER", "TYPE", "key@east", "key@west", "Opaque"))
	if report := cachedType(t, g, "secrets"); report != nil || len(front.Calls(fleettest.Watches("secrets"))) > 0 {
		t.Errorf("Secrets are cached although no registry names them: %+v", report)
	}

	if r := httpGet(t, view, path+"?watch=true&timeoutSeconds=1"); r.code/100 != 4 {
		t.Errorf("a watch of uncached Secrets in two clusters: got %d %.300s", r.code, r.body)
	}
	w, err := typedClient(t, view).CoreV1().Secrets(ns).Watch(t.Context(), metav1.ListOptions{LabelSelector: fleet.ClusterLabel + "=west"})
	noError(t, err)
	defer w.Stop()
	expectEvent(t, w, watch.Added, "key@west")

	defer front.Fail(fleettest.Lists("secrets"), http.StatusInternalServerError)()
	awaitGap(t, view, path, "west", "key@east")
	httpGet(t, fleetView(g, "/strict"), path).status(t, http.StatusServiceUnavailable, "west")
}

func TestFleetReadsMetricsLive(t *testing.T) {
	t.Parallel()
	const api = "/apis/metrics.k8s.io/v1beta1"
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		api: `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"metrics.k8s.io/v1beta1",
			"resources":[{"name":"nodes","kind":"NodeMetrics","namespaced":false,"verbs":["get","list"]}]}`,
		api + "/nodes": `{"kind":"NodeMetricsList","apiVersion":"metrics.k8s.io/v1beta1","metadata":{},
			"items":[{"metadata":{"name":"n1"},"usage":{"cpu":"250m"}}]}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body)
		})
	}
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)
	// An aggregated API shows in every discovery of its member, so it gets a member of its own.
	north := lab.NewMember(t, fleettest.MemberOptions{Name: "north"})
	lab.Kubectl(t, north.Config(fleettest.Admin)).Input(fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: metrics, namespace: default}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: default, name: metrics, port: %d}
`, server.Listener.Addr().(*net.TCPAddr).Port)).Run(t, "create", "--validate=false", "-f", "-")
	awaitList(t, north.Config(fleettest.Admin), api+"/nodes", "n1")

	g := ownGateway(t, eastAnd(north.Context()))
	noError(t, mentions(string(awaitList(t, fleetView(g, "/strict"), api+"/nodes", "n1@north").body), "250m"))
	if report := cachedType(t, g, "nodes"); report != nil {
		t.Errorf("a type without watch is cached: %+v", report)
	}
}
