package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// metricsAPI serves the usage of the node n1 and the pod default/web-0.
func metricsAPI(cpu string) http.Handler {
	const api, version = "/apis/metrics.k8s.io/v1beta1", `"apiVersion":"metrics.k8s.io/v1beta1"`
	usage := `"usage":{"cpu":"` + cpu + `","memory":"64Mi"}`
	node := `{"kind":"NodeMetrics",` + version + `,"metadata":{"name":"n1"},` + usage + `}`
	pod := `{"kind":"PodMetrics",` + version + `,"metadata":{"name":"web-0","namespace":"default"},"containers":[{"name":"main",` + usage + `}]}`
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		"": `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"metrics.k8s.io/v1beta1","resources":[
			{"name":"nodes","kind":"NodeMetrics","namespaced":false,"verbs":["get","list"]},
			{"name":"pods","kind":"PodMetrics","namespaced":true,"verbs":["get","list"]}]}`,
		"/nodes":                         `{"kind":"NodeMetricsList",` + version + `,"metadata":{},"items":[` + node + `]}`,
		"/nodes/n1":                      node,
		"/namespaces/default/pods":       `{"kind":"PodMetricsList",` + version + `,"metadata":{},"items":[` + pod + `]}`,
		"/namespaces/default/pods/web-0": pod,
	} {
		mux.HandleFunc(api+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body)
		})
	}
	return mux
}

func TestKubectlTop(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(metricsAPI("250m"))
	t.Cleanup(server.Close)
	// An aggregated API shows in every discovery of its member, so it gets a member of its own.
	north := lab.NewMember(t, fleettest.MemberOptions{Name: "north"})
	lab.Kubectl(t, north.Config(fleettest.Admin)).Input(fmt.Sprintf(`
apiVersion: v1
kind: Node
metadata: {name: n1}
status: {capacity: {cpu: "1", memory: 1Gi}}
---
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
	awaitList(t, north.Config(fleettest.Admin), "/apis/metrics.k8s.io/v1beta1/nodes", "n1")
	// South is north with other figures.
	south := north.NewFront(t, "")
	south.Handle(func(c fleettest.Call) bool { return strings.HasPrefix(c.Path, "/apis/metrics.k8s.io/v1beta1/") }, metricsAPI("750m"))
	g := ownGateway(t, []fleettest.Context{north.Context(), south.Context().AsClone("south")})
	noError(t, mentions(string(awaitList(t, fleetView(g, "/strict"), "/apis/metrics.k8s.io/v1beta1/nodes", "n1@north", "n1@south").body), "250m"))
	if report := cachedType(t, g, "nodes"); report != nil {
		t.Errorf("a type without watch is cached: %+v", report)
	}
	awaitList(t, fleetView(g), "/api/v1/nodes", "n1@north", "n1@south")

	kubectl := g.Kubectl(t, fleet.ReadContext)
	nodes, pods := kubectl.Run(t, "top", "nodes"), kubectl.Run(t, "top", "pods")
	noError(t, hasLine(nodes, "n1@north", "250m", "25%"))
	noError(t, hasLine(nodes, "n1@south", "750m", "75%"))
	noError(t, hasLine(pods, "web-0@north", "250m"))
	noError(t, hasLine(pods, "web-0@south", "750m"))
	showsOnly(t, kubectl.Run(t, "top", "node", "n1@south"), "north", "750m", "75%")
	showsOnly(t, kubectl.Run(t, "top", "pod", "web-0@north"), "south", "250m")
	fleettest.Eventually(t, func() error {
		return mentions(string(httpGet(t, g.Config("", fleettest.Admin), "/metrics").body), `fleetgate_cluster_usage{cluster="south",resource="cpu"} 0.75`)
	})
}
