package reports

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

const progress = `{"apiVersion":"fleetgate.dev/v1","kind":"Progress","step":"reading clusters","done":1,"total":2}` + "\n"

// diffOf runs a comparison against a gateway that sends a reply.
func diffOf(t *testing.T, reply string) (stdout string, _ error) {
	t.Helper()
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if want := fleet.ReportsPath + "/only/env=prod/only/a%2Fb=c/diff"; req.URL.EscapedPath() != want {
			t.Errorf("got a request for %s, want %s", req.URL.EscapedPath(), want)
		}
		_, _ = io.WriteString(w, reply)
	}))
	defer gateway.Close()
	client, err := viewclient.New(&rest.Config{Host: gateway.URL + "/fleet/only/env=prod", Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	err = Command{Client: client, Selector: "a/b=c", Output: "table", Stdout: &out, Stderr: io.Discard}.Diff(t.Context(), DiffOptions{Namespace: "shop"})
	return out.String(), err
}

func TestOnlyAWholeReportIsASuccess(t *testing.T) {
	for reply, want := range map[string]string{
		progress: "ended before the report",
		progress + `{"kind":"Status","code":413,"message":"too large"}`: "too large",
		progress + `{"apiVersion":"fleetgate.dev/v1","kind":"Compari`:   "read the gateway's answer",
		`{"items":[]}`: "did not answer like a gateway",
	} {
		if out, err := diffOf(t, reply); out != "" || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %q and %v, want the error %q", reply, out, err, want)
		}
	}
}

func TestAWideFleetGetsCountsInPlaceOfColumns(t *testing.T) {
	var result fleet.Comparison
	result.APIVersion, result.Complete = fleet.ReportsAPIVersion, true
	for i := range 15 {
		result.Clusters = append(result.Clusters, fmt.Sprint("c", i))
	}
	result.Items = []fleet.ComparedObject{{Object: "configmap/\x1b", Missing: result.Clusters[14:], Variants: []fleet.Variant{
		{Clusters: result.Clusters[:12], YAML: "a: 1\n"}, {Clusters: result.Clusters[12:13], YAML: "a: \x1b\n"}, {Clusters: result.Clusters[13:14], Paths: []string{"a"}},
	}}}
	reply, _ := json.Marshal(result)
	const want = `OBJECT           SAME   DIFFERS   MISSING   UNKNOWN
configmap/\x1b   12     2         1         0

configmap/\x1b
Missing in: c14
--- c0, c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11
+++ c12
@@ -1,1 +1,1 @@
-a: 1
+a: \x1b
Other values in c13: a
`
	if out, err := diffOf(t, progress+string(reply)); out != want || !errors.Is(err, ErrFindings) {
		t.Errorf("got %v and\n%s", err, out)
	}
}
