package diff

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/cli/view"
)

func read(t *testing.T, cluster, text string) reading {
	t.Helper()
	r := reading{cluster: cluster}
	shown, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(text, "HERE", cluster)))
	if err == nil {
		r.object, err = asInMember(view.Type{APIResource: metav1.APIResource{Version: "v1", Kind: "Pod"}}, shown, cluster)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestReport(t *testing.T) {
	const object = `{metadata: {name: web@HERE, uid: HERE, labels: {fleetgate.dev/cluster: HERE}}, status: {at: HERE}, spec: `
	readings := []reading{
		read(t, "a", object+`{note: "\e"}}`), read(t, "b", object+`{note: plain}}`), read(t, "c", object+`{note: plain}}`),
		{cluster: "d"}, {cluster: "e", err: errors.New("stale\x1b")},
	}
	var stdout, stderr strings.Builder
	widgets := view.Type{APIResource: metav1.APIResource{Name: "widgets", Kind: "Widget", Group: "example.com", Version: "v1"}}
	different, err := report(widgets, Options{}, readings, &stdout, &stderr)
	const want = `Group 1: b, c
Group 2: a
Missing in: d
Not read: e

--- b, c
+++ a
@@ -3,4 +3,4 @@
 metadata:
   name: web
 spec:
-  note: plain
+  note: "\e"
`
	if !different || err == nil || stdout.String() != want || stderr.String() != "Cannot read e: stale\\x1b\n" {
		t.Errorf("different: %t, error: %v, stderr %q, stdout:\n%s", different, err, &stderr, &stdout)
	}
}

func TestWhatCounts(t *testing.T) {
	const nodePort, volumeName = `"f:spec": {"f:ports": {'k:{"port":80,"protocol":"TCP"}': {"f:nodePort": {}}}}`, `"f:spec": {"f:volumeName": {}}`
	sent := func(manager, fields string) string {
		return `managedFields: [{manager: ` + manager + `, fieldsV1: {` + fields + `}}]`
	}
	for _, tc := range []struct {
		group, resource, object string
		variants                int
	}{
		{"", "pods", `{metadata: {ownerReferences: [{name: web@HERE, uid: HERE}], ` + sent("kubectl", ``) + `}, spec: {nodeName: HERE, volumes: [{name: kube-api-access-HERE}]}}`, 1},
		{"", "pods", `{metadata: {` + sent("kube-controller-manager", `"f:spec": {"f:nodeName": {}}`) + `}, spec: {nodeName: HERE}}`, 2},
		{"", "pods", `{metadata: {` + sent("kubectl", `"f:spec": {"f:volumes": {'k:{"name":"kube-api-access-HERE"}': {}}}`) + `}, spec: {volumes: [{name: kube-api-access-HERE}]}}`, 2},
		{"", "pods", `{spec: {volumes: [{name: HERE}]}}`, 2},
		{"", "pods", `{spec: {serviceAccountName: app@HERE, volumes: [{secret: {secretName: key@HERE}}]}}`, 1},
		{"", "pods", `{spec: {imagePullSecrets: [{name: key@HERE@HERE}]}}`, 2},
		{"batch", "jobs", `{metadata: {uid: HERE}, spec: {selector: {matchLabels: {controller-uid: HERE}}, template: {metadata: {labels: {controller-uid: HERE}}}}}`, 1},
		{"batch", "jobs", `{metadata: {uid: other-HERE}, spec: {selector: {matchLabels: {controller-uid: HERE}}}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", ``) + `}, spec: {clusterIP: HERE, clusterIPs: [HERE], healthCheckNodePort: HERE, ports: [{nodePort: HERE}]}}`, 1},
		{"", "services", `{metadata: {` + sent("kubectl", `"f:spec": {"f:clusterIP": {}}`) + `}, spec: {clusterIP: HERE}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", `"f:spec": {"f:clusterIPs": {}}`) + `}, spec: {clusterIPs: [HERE]}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", `"f:spec": {"f:healthCheckNodePort": {}}`) + `}, spec: {healthCheckNodePort: HERE}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", nodePort) + `}, spec: {ports: [{port: 80, protocol: TCP, nodePort: HERE}]}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", nodePort) + `}, spec: {ports: [{port: 80, protocol: UDP, nodePort: HERE}]}}`, 1},
		{"", "services", `{spec: {ports: [{nodePort: HERE}]}}`, 2}, // nothing says who chose it
		{"", "persistentvolumeclaims", `{metadata: {` + sent("kube-controller-manager", volumeName) + `}, spec: {volumeName: HERE}}`, 1},
		{"", "persistentvolumeclaims", `{metadata: {` + sent("kubectl", volumeName) + `}, spec: {volumeName: pvc-HERE}}`, 2},
		{"", "persistentvolumeclaims", `{metadata: {uid: HERE}, spec: {volumeName: pvc-HERE}}`, 1},
		{"apps", "deployments", `{metadata: {annotations: {deployment.kubernetes.io/revision: HERE}}}`, 1},
		{"", "configmaps", `{metadata: {annotations: {deployment.kubernetes.io/revision: HERE}}}`, 2},
		{"example.com", "widgets", `{metadata: {` + sent("kubectl", `"f:status": {"f:at": {}}`) + `}, status: {at: HERE}}`, 2},
		{"example.com", "widgets", `{metadata: {` + sent("operator, subresource: status", `"f:status": {"f:at": {}}`) + `}, status: {at: HERE}}`, 1},
		{"example.com", "services", `{spec: {clusterIP: HERE}}`, 2},
		{"", "configmaps", `{data: {status: web@HERE}}`, 2},
		{"", "secrets", `{metadata: {annotations: {copy: HERE}}, data: {key: same}}`, 2},
	} {
		kind := view.Type{APIResource: metav1.APIResource{Name: tc.resource, Group: tc.group}}
		variants, err := sortOut(kind, []reading{read(t, "east", tc.object), read(t, "west", tc.object)})
		if err != nil || len(variants) != tc.variants {
			t.Fatalf("%s: got %v (error: %v), want %d variants", tc.object, variants, err, tc.variants)
		}
		if text := variants[0].yaml; tc.resource == "secrets" && (strings.Contains(text, "east") || strings.Contains(text, "same")) {
			t.Errorf("a Secret's values show:\n%s", text)
		}
	}
}

func TestTemplatesOfOldAndNewReleasesAreTheSame(t *testing.T) {
	const object = `{spec: {jobTemplate: {metadata: {UNSET}, spec: {template: {metadata: {labels: {a: b}, UNSET}}}}, claims: [{metadata: {UNSET}}]}}`
	old, current := strings.ReplaceAll(object, "UNSET", "creationTimestamp: null"), strings.ReplaceAll(object, "UNSET", "")
	kind := view.Type{APIResource: metav1.APIResource{Name: "cronjobs", Group: "batch"}}
	if variants, err := sortOut(kind, []reading{read(t, "east", current), read(t, "west", old)}); err != nil || len(variants) != 1 {
		t.Errorf("got %v (error: %v), want one variant", variants, err)
	}
}

func TestAnObjectThatIsBeingDeletedDiffers(t *testing.T) {
	const going = `{metadata: {name: a, deletionTimestamp: HERE}}`
	variants, err := sortOut(view.Type{}, []reading{read(t, "east", going), read(t, "north", going), read(t, "west", `{metadata: {name: a}}`)})
	if err != nil || len(variants) != 2 || variants[0].label() != "east, north" {
		t.Errorf("got %v (error: %v), want west apart", variants, err)
	}
}

// westFrozen is a gateway whose cache has yet to learn that west does not answer.
func westFrozen(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	reply := `{"metadata":{"name":"web"}}`
	switch path := r.URL.Path; {
	case path == "/api":
		reply = `{"versions":["v1"]}`
	case path == "/api/v1":
		reply = `{"groupVersion":"v1","resources":[{"name":"services","kind":"Service"}]}`
	case path == "/apis":
		w.Header().Set("Warning", `299 - "the types of north are not known"`)
	case strings.HasSuffix(path, "/clusters"):
		reply = `{"items":[{"metadata":{"name":"east"}},{"metadata":{"name":"west"}}]}`
	case strings.HasSuffix(path, "@west") && r.Header.Get("Cache-Control") == "no-cache":
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, reply)
}

func TestAClusterThatDoesNotAnswerIsNamed(t *testing.T) {
	gateway := httptest.NewServer(http.HandlerFunc(westFrozen))
	defer gateway.Close()
	client, err := view.New(&rest.Config{Host: gateway.URL, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	var stdout strings.Builder
	if _, err = Run(t.Context(), client, Options{Type: "service", Name: "web"}, &stdout, io.Discard); err == nil || stdout.String() != "Group 1: east\nNot read: west\n" {
		t.Errorf("got the error %v, and\n%s", err, &stdout)
	}
	if _, err = Run(t.Context(), client, Options{Type: "gadget", Name: "g"}, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), "the types of north") {
		t.Errorf("got %v for an unknown type", err)
	}
}
