package search

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

// step is a request for objects, by the version that it starts from, and its reply.
type step struct {
	from, reply    string
	code           int
	gaps, failures string
}

// script is a gateway with pods and services. It ends the search after its last step.
type script struct {
	t     *testing.T
	steps []step
	end   context.CancelFunc
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	next := step{reply: `{}`}
	switch path := r.URL.Path; {
	case path == "/api":
		next.reply = `{"versions":["v1"]}`
	case path == "/api/v1":
		next.reply = `{"groupVersion":"v1","resources":[{"name":"pods","kind":"Pod","verbs":["watch"]},{"name":"services","kind":"Service"}]}`
	case path == "/apis":
		w.Header().Set("Warning", `299 - "the types of north are not known"`)
	case len(s.steps) == 0:
		s.end()
		return nil, context.Canceled
	default:
		next, s.steps = s.steps[0], s.steps[1:]
		if r.URL.Query().Get("resourceVersion") != next.from {
			s.t.Errorf("got the request %s, want one from version %q", r.URL, next.from)
		}
		if params := r.URL.Query(); params.Has("watch") && params.Get("timeoutSeconds") != "5" {
			s.t.Errorf("the watch %s would learn of a gap too late", r.URL)
		}
	}
	w.Header().Set(fleet.FailuresHeader, next.failures)
	if next.gaps != "" {
		w.Header().Set(fleet.GapsHeader, next.gaps)
		w.Header().Set("Warning", fmt.Sprintf(`299 - "%s (stale for %ds)"`, next.gaps, 100-len(s.steps)))
	}
	w.WriteHeader(cmp.Or(next.code, http.StatusOK))
	_, _ = w.WriteString(next.reply)
	return w.Result(), nil
}

// play runs a search against some steps, and compares its output and the end of its error.
func play(t *testing.T, o Options, wantStdout, wantErr string, steps ...step) (stderr string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		gateway := &script{t, steps, cancel}
		client, err := viewclient.New(&rest.Config{Host: "http://127.0.0.1", Transport: gateway, Timeout: time.Minute})
		if err != nil {
			t.Fatal(err)
		}
		var out, warnings strings.Builder
		o.Types, o.Output = cmp.Or(o.Types, "pod"), cmp.Or(o.Output, "csv")
		err = Run(ctx, client, o, &out, &warnings)
		if (err == nil) != (wantErr == "") || !strings.Contains(fmt.Sprint(err), wantErr) {
			t.Errorf("the search ended with %v, want %q", err, wantErr)
		}
		stderr = warnings.String()
		if out.String() != wantStdout || len(gateway.steps) > 0 {
			t.Errorf("with %d steps left, got\n%s\nwant\n%s", len(gateway.steps), &out, wantStdout)
		}
	})
	return stderr
}

// table takes pods as "NAME@CLUSTER CONTENT UID", of which the last two may be left out.
func table(version string, pods ...string) string {
	var rows []string
	for _, pod := range pods {
		parts := append(strings.Fields(pod), "", "")
		_, cluster, _ := strings.Cut(parts[0], "@")
		rows = append(rows, fmt.Sprintf(`{"object":{"metadata":{"name":%q,"uid":%q,"resourceVersion":%q,"labels":{%q:%q}},"spec":%q}}`,
			parts[0], parts[2], version, fleet.ClusterLabel, cluster, parts[1]))
	}
	return fmt.Sprintf(`{"metadata":{"resourceVersion":%q},"rows":[%s]}`, version, strings.Join(rows, ","))
}

func event(kind, object string) string { return fmt.Sprintf(`{"type":%q,"object":%s}`, kind, object) }

func status(code int, reason string) string {
	return fmt.Sprintf(`{"kind":"Status","code":%d,"reason":%q,"message":%[2]q}`, code, reason)
}

func TestAnIncompleteListIsPrintedAndFails(t *testing.T) {
	first := strings.Replace(table("1", "a@east"), `"metadata":{`, `"metadata":{"continue":"x",`, 1)
	play(t, Options{}, "NAME\na@east\nb@east\n\"INCOMPLETE: north, west: missing or out of date\"\n", "north, west may be missing", step{reply: first, gaps: "west"}, step{reply: table("1", "b@east"), gaps: "north"})
	play(t, Options{}, "NAME\na@east\n\"INCOMPLETE: where failed on 5 objects, which may match or not; the first is one\"\n", "where failed on 5 objects, which may match or not; the first is one",
		step{reply: first, failures: `2 "one"`}, step{reply: table("1"), failures: `3 "other"`})
	play(t, Options{Types: "service,pod", Output: "name"}, "pod/a@east\n", "ServiceUnavailable",
		step{code: 503, reply: status(503, "ServiceUnavailable")}, step{reply: table("1", "a@east")})
	play(t, Options{CountBy: "cluster"}, "CLUSTER,COUNT\neast,1\nINCOMPLETE: west: missing or out of date,\n", "west may be missing",
		step{reply: `{"kind":"Counts","by":"cluster","items":[{"value":"east","count":1}]}`, gaps: "west"})
	if stderr := play(t, Options{Output: "table"}, "", "any cluster may be missing", step{reply: table("1"), gaps: "*"}); strings.Contains(stderr, "Nothing found") {
		t.Errorf("got %q beside a gap", stderr)
	}
}

func TestAnIncompleteListSaysSoInJSONAndYAML(t *testing.T) {
	play(t, Options{Output: "yaml"}, "apiVersion: v1\nitems: []\ncomplete: false\ngaps:\n- clusters:\n  - west\n  message: missing or out of date\n  reason: Unavailable\nkind: List\n",
		"west may be missing", step{reply: `{"items":[]}`, gaps: "west"})
	play(t, Options{Output: "json"}, `{
  "apiVersion": "v1",
  "items": [],
  "kind": "List",
  "complete": false,
  "gaps": [
    {
      "reason": "Unavailable",
      "message": "any cluster may be missing or out of date"
    }
  ]
}
`, "any cluster may be missing", step{reply: `{"items":[]}`, gaps: "*"})
}

func TestSumsOfSeveralTypesAreAdded(t *testing.T) {
	counts := func(value, quantity string) step {
		sums := fmt.Sprintf(`"sums":[{"value":%s,"quantity":%q}]`, value, quantity)
		return step{reply: `{"kind":"Counts","by":"a,b","summed":["c"],` + sums + `,"items":[{"values":["x","y"],"count":1,` + sums + `}]}`}
	}
	o := Options{Types: "pod,service", CountBy: "a,b", Sum: "c"}
	play(t, o, "A,B,COUNT,C\nx,y,2,1610612736\n", "", counts("536870912", "512Mi"), counts("1073741824", "1Gi"))
	o.Output = "table"
	play(t, o, "A   B   COUNT   C\nx   y   2       1536Mi\n", "", counts("536870912", "512Mi"), counts("1073741824", "1Gi"))
	play(t, o, "A   B   COUNT   C\nx   y   2       ~1.9Gi\n", "", counts("1000000000", "1G"), counts("1073741824", "1Gi"))
}

func TestAGatewayThatIgnoresAnImageIsNotBelieved(t *testing.T) {
	play(t, Options{Image: "nginx"}, "", "does not know the parameter image", step{reply: table("1", "a@east")})
}

func TestAnUnknownTypeNamesTheClustersThatMayHaveIt(t *testing.T) {
	play(t, Options{Types: "gadgets,pod"}, "", "the types of north are not known")
}

func TestWatchNamesANewGap(t *testing.T) {
	play(t, Options{Watch: true}, "EVENT,NAME\nADDED,a@west\n", "west may be missing",
		step{reply: table("1", "a@west")}, step{from: "1"}, step{from: "1", gaps: "west"})
}

func TestWatchResumesAndListsAgain(t *testing.T) {
	play(t, Options{Watch: true}, "EVENT,NAME\nADDED,a\nADDED,b\nADDED,c\nADDED,e\nMODIFIED,a\nMODIFIED,c\nADDED,d\nDELETED,e\nADDED,e\nDELETED,b\n", "Forbidden",
		step{reply: table("3", "a", "b", "c", "e same uid1")},
		step{from: "3", reply: event("MODIFIED", table("4", "a new")) + event("BOOKMARK", table("9"))},
		step{from: "9", reply: event("ERROR", status(410, "Expired"))},
		step{reply: table("12", "a new", "c new", "d", "e same uid2")},
		step{from: "12", reply: event("ERROR", status(403, "Forbidden"))})
}

func TestWatchInventsNothingForAGap(t *testing.T) {
	const listed = "EVENT,NAME\nADDED,gone@east\nADDED,same@west\nADDED,changed@west\nADDED,gone@west\nDELETED,gone@east\n"
	steps := []step{
		{reply: table("1", "gone@east", "same@west", "changed@west", "gone@west")},
		{from: "1", reply: event("ERROR", status(410, "Expired"))},
		{code: 404, reply: status(404, "NotFound"), gaps: "east,west"},
		{reply: table("2"), gaps: "west"},
		{from: "2", gaps: "west"},
	}
	if stderr := play(t, Options{Watch: true}, listed, "west may be missing", steps...); strings.Count(stderr, "west (stale") != 1 {
		t.Errorf("the gap is not told once: %q", stderr)
	}
	play(t, Options{Watch: true}, listed+"MODIFIED,changed@west\nDELETED,gone@west\n", "", append(steps,
		step{from: "2", gaps: "west", reply: event("ADDED", table("3", "same@west")) + event("ADDED", table("4", "changed@west new"))},
		step{from: "4"},
		step{reply: table("5", "same@west", "changed@west new")},
		step{from: "5"})...)
}

func TestWatchEndsWhereTheExpressionFails(t *testing.T) {
	const listed, cause = "EVENT,NAME\nADDED,a\n", `1 "a: the cause"`
	bookmark := fmt.Sprintf(`{"rows":[{"object":{"metadata":{"annotations":{%q:%q}}}}]}`, fleet.FailuresAnnotation, cause)
	play(t, Options{Watch: true}, listed, "the cause", step{reply: table("1", "a"), failures: cause})
	play(t, Options{Watch: true}, listed, "the cause", step{reply: table("1", "a")},
		step{from: "1", reply: event("BOOKMARK", bookmark) + event("DELETED", table("2", "a"))})
	play(t, Options{Watch: true}, listed, "the cause", step{reply: table("1", "a")},
		step{from: "1", reply: event("ERROR", status(410, "Expired"))}, step{reply: table("2"), failures: cause})
}
