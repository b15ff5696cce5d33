package compare

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/diff"
)

func read(t *testing.T, cluster, text string) reading {
	t.Helper()
	shown, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(text, "HERE", cluster)))
	if err != nil {
		t.Fatal(err)
	}
	found, err := diff.Decode(schema.GroupVersionKind{Version: "v1", Kind: "Pod"}, cluster, shown)
	if err != nil {
		t.Fatal(err)
	}
	return reading{cluster: cluster, object: found.Object}
}

func TestReport(t *testing.T) {
	const object = `{metadata: {name: web@HERE, uid: HERE, labels: {fleetgate.dev/cluster: HERE}}, status: {at: HERE}, spec: `
	readings := []reading{
		read(t, "a", object+`{note: "\e"}}`), read(t, "b", object+`{note: plain}}`), read(t, "c", object+`{note: plain}}`),
		{cluster: "d"}, {cluster: "e", err: errors.New("stale\x1b")},
	}
	var stdout, stderr strings.Builder
	widgets := viewclient.Type{APIResource: metav1.APIResource{Name: "widgets", Kind: "Widget", Group: "example.com", Version: "v1"}}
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
	client, err := viewclient.New(&rest.Config{Host: gateway.URL, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	var stdout strings.Builder
	_, err = Run(t.Context(), client, Options{Type: "service", Name: "web"}, &stdout, io.Discard)
	if err == nil || stdout.String() != "Group 1: east\nNot read: west\n" {
		t.Errorf("got the error %v, and\n%s", err, &stdout)
	}
	_, err = Run(t.Context(), client, Options{Type: "gadget", Name: "g"}, io.Discard, io.Discard)
	if err == nil || !strings.Contains(err.Error(), "the types of north") {
		t.Errorf("got %v for an unknown type", err)
	}
}
