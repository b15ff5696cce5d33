package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/server"
)

func run(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	code = Main(t.Context(), args, &out, &errOut)
	return code, out.String(), errOut.String()
}

func sampleReport(now time.Time) fleet.Report {
	return fleet.Report{
		Clusters: []fleet.ClusterReport{
			{Name: "east", Ready: true, Version: "v1.34.3", Since: now.Add(-3 * time.Hour), Objects: 5002, Bytes: 5 << 20},
			{Name: "west", Message: "connection\nrefused\x1b", Since: now.Add(-90 * time.Second), Objects: 1, Bytes: 900},
		},
		Types: []fleet.TypeReport{{
			APIVersion: "v1", Resource: "pods", Warm: true, Objects: 5001, Bytes: 5 << 20, Watchers: 3,
			Clusters: []fleet.SyncReport{
				{Cluster: "east", State: fleet.Synced, Since: now.Add(-time.Hour)},
				{Cluster: "west", State: fleet.Stale, Message: "connection refused", Since: now.Add(-time.Minute)},
			},
		}, {
			APIVersion: "example.com/v1", Resource: "widgets", Objects: 2, Bytes: 1536,
			Clusters: []fleet.SyncReport{{Cluster: "east", State: fleet.Synced, Since: now}, {Cluster: "west", State: fleet.Absent}},
		}},
	}
}

func TestStatusTables(t *testing.T) {
	want, err := os.ReadFile("testdata/status.txt")
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	now := time.Now()
	if err := printReport(&got, sampleReport(now), now); err != nil || got.String() != string(want) {
		t.Errorf("got (error: %v)\n%s\nwant\n%s", err, &got, want)
	}
}

func TestProgressTellsOnlyChanges(t *testing.T) {
	var printed progress
	report := sampleReport(time.Now())
	expect := func(want ...string) {
		t.Helper()
		if got := printed.update(report); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	report.Types = report.Types[:1]
	expect("Cluster west is not ready: connection refused", "Clusters: 1 of 2 ready",
		"Cache of pods (v1): 1 of 2 clusters synced, 5001 objects in 5.0 MiB")
	report.Types[0].Objects++
	expect()
	report.Clusters[1].Ready, report.Types[0].Clusters[1].State = true, fleet.Synced
	expect("Clusters: 2 of 2 ready", "Cache of pods (v1): 2 of 2 clusters synced, 5002 objects in 5.0 MiB")
}

func TestStatusFindsTheGateway(t *testing.T) {
	// writeConfig returns a kubeconfig whose gateway reports one cluster of the name given.
	writeConfig := func(dir, name, prefix string) string {
		gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path != fleet.ReportPath || name == "member" {
				http.NotFound(w, req)
				return
			}
			_ = json.NewEncoder(w).Encode(fleet.Report{Clusters: []fleet.ClusterReport{{Name: name}}})
		}))
		t.Cleanup(gateway.Close)
		path := filepath.Join(dir, "admin.kubeconfig")
		if err := os.MkdirAll(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: %s,
  contexts: [{name: %[1]s, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}`, name, gateway.URL+prefix), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	writeConfig(server.DefaultDataDir(), "default", "/fleet")
	member := writeConfig(t.TempDir(), "member", "")
	view := writeConfig(t.TempDir(), "view", "/fleet/write/only/a=b")
	single := writeConfig(t.TempDir(), "single", "/clusters/fleet")

	for _, tc := range []struct {
		ambient string
		args    []string
		want    string
	}{
		{member, nil, `"name": "default"`},
		{member, []string{"--context", "default"}, `"name": "default"`},
		{view, nil, `"name": "view"`},
		{view, []string{"--kubeconfig", single}, `"name": "single"`},
		{view, []string{"--data-dir", filepath.Dir(single)}, `"name": "single"`},
		{view, []string{"--kubeconfig", member}, "is not a gateway"},
		{view, []string{"--data-dir", t.TempDir()}, `start it with "fleetgate serve"`},
	} {
		t.Setenv("KUBECONFIG", tc.ambient)
		if _, stdout, stderr := run(t, append([]string{"status", "-o", "json"}, tc.args...)...); !strings.Contains(stdout+stderr, tc.want) {
			t.Errorf("%v: got %s%s, want %s", tc.args, stdout, stderr, tc.want)
		}
	}
}

func TestFailuresAreOneLine(t *testing.T) {
	for _, args := range [][]string{
		{"srve"}, {"serve", "--max-body-bytes=1.5"}, {"serve", "extra"}, {"status", "-o", "xml"},
		{"search"}, {"search", "pods", "-o", "xml"}, {"search", "pods/web"}, {"diff", "pods"}, {"diff", "--bogus"},
		{"cluster", "join"}, {"cluster", "rename", "east"}, {"cluster", "list", "-o", "xml"},
	} {
		if code, stdout, stderr := run(t, args...); code == 0 || stdout != "" || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%v: exit status %d, stdout %q, stderr %q", args, code, stdout, stderr)
		}
	}
}

func TestEveryHelpHasAnExample(t *testing.T) {
	for _, command := range []string{"", "serve", "search", "diff", "status", "kubeconfig", "version", "cluster", "cluster list",
		"cluster show", "cluster add", "cluster remove", "cluster rename", "cluster alias", "cluster label", "cluster check"} {
		if code, stdout, _ := run(t, strings.Fields(command+" --help")...); code != 0 || !strings.Contains(stdout, "Examples:\n") {
			t.Errorf("%q: exit status %d, help:\n%s", command, code, stdout)
		}
	}
}

func TestDescribeBuild(t *testing.T) {
	info := &debug.BuildInfo{Main: debug.Module{Version: "v0.1.0"}, Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: "abc"}, {Key: "vcs.modified", Value: "true"}}}
	if got := describeBuild("", "", info); got != "v0.1.0, commit abc with changes" {
		t.Errorf("from build information: %q", got)
	}
	if got := describeBuild("v2", "def", info); got != "v2, commit def" {
		t.Errorf("from the linker: %q", got)
	}
}
