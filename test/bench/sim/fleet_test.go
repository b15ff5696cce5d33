package sim

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const asTableAccept = "application/json;as=Table;v=v1;g=meta.k8s.io"

func newFleet(t *testing.T) *Fleet {
	t.Helper()
	f, err := New(Layout{Clusters: 2, Pods: 7, Replicas: 1, Namespaces: 9, Users: []string{"ann", "ben"}, CustomTypes: 5}, "token")
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// ask sends a request to the first cluster: a GET, or with a body a POST. Headers are given as pairs.
func ask(ctx context.Context, f *Fleet, path, body string, headers ...string) *httptest.ResponseRecorder {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req := httptest.NewRequestWithContext(ctx, method, "/"+Name(0)+path, strings.NewReader(body))
	req.Header.Set("Authorization", "Bearer token")
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	reply := httptest.NewRecorder()
	f.ServeHTTP(reply, req)
	return reply
}

func decode[T any](t *testing.T, reply *httptest.ResponseRecorder) (value T) {
	t.Helper()
	if err := json.Unmarshal(reply.Body.Bytes(), &value); err != nil || reply.Code >= http.StatusMultipleChoices {
		t.Fatalf("got %d and the error %v: %s", reply.Code, err, reply.Body)
	}
	return value
}

func TestEveryTypeHasTheSameObjectsInTablesAndInPagesOfMetadata(t *testing.T) {
	f := newFleet(t)
	for path := range f.resources {
		table := decode[metav1.Table](t, ask(t.Context(), f, path+"?includeObject=Object", "", "Accept", asTableAccept))
		var inTable, inPages []string
		for _, row := range table.Rows {
			if len(row.Cells) != len(table.ColumnDefinitions) {
				t.Errorf("%s: got the cells %v for %d columns", path, row.Cells, len(table.ColumnDefinitions))
			}
			inTable = append(inTable, row.Cells[0].(string))
		}
		for next := ""; ; {
			page := decode[metav1.PartialObjectMetadataList](t, ask(t.Context(), f, path+"?limit=2&continue="+next, "", "Accept", "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"))
			for _, item := range page.Items {
				inPages = append(inPages, item.Name)
			}
			if next = page.Continue; next == "" {
				break
			}
			if left := int(*page.RemainingItemCount); left != len(inTable)-len(inPages) {
				t.Errorf("%s: %d remain after %d of %d", path, left, len(inPages), len(inTable))
			}
		}
		if !slices.Equal(inTable, inPages) {
			t.Errorf("%s: the table has %v, and the pages have %v", path, inTable, inPages)
		}
	}
}

func TestRulesFollowTheBindings(t *testing.T) {
	f := newFleet(t)
	for namespace, want := range map[string]bool{f.layout.Granted(0, 0)[0]: false, f.layout.Granted(0, 1)[2]: true} {
		rules := decode[authorizationv1.SelfSubjectRulesReview](t, ask(t.Context(), f, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
			`{"spec":{"namespace":"`+namespace+`"}}`, "Impersonate-User", "ben")).Status
		got := slices.ContainsFunc(rules.ResourceRules, func(r authorizationv1.ResourceRule) bool { return slices.Contains(r.Resources, "pods") })
		bound := strings.Contains(ask(t.Context(), f, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+namespace+"/rolebindings", "").Body.String(), `"ben"`)
		if got != want || bound != want || rules.Incomplete || len(rules.NonResourceRules) == 0 {
			t.Errorf("%s: got a binding: %t, and the rules %+v; want pods: %t", namespace, bound, rules, want)
		}
	}
	if got := f.Requests()[0]; got[Review] != 2 || got[FullList] != 2 || got.Total() != 4 {
		t.Errorf("counted %v", got)
	}
}

func TestAWatchResumesAndGetsBookmarks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		f.Change(0, 1, "seen")
		version := decode[metav1.List](t, ask(t.Context(), f, "/api/v1/pods", "")).ResourceVersion
		f.Change(0, 1, "missed")
		reply := ask(t.Context(), f, "/api/v1/pods?watch=true&allowWatchBookmarks=true&timeoutSeconds=90&resourceVersion="+version, "", "Accept", asTableAccept)
		var got []string
		for line := range strings.Lines(reply.Body.String()) {
			var event struct {
				Type   string
				Object metav1.Table
			}
			if err := json.Unmarshal([]byte(line), &event); err != nil {
				t.Fatal(err)
			}
			got = append(got, event.Type+" "+event.Object.ResourceVersion)
		}
		if want := []string{"MODIFIED 80000002", "BOOKMARK 80000008", "BOOKMARK 80000010"}; !slices.Equal(got, want) {
			t.Errorf("got the events %v, want %v", got, want)
		}
	})
}

func TestOnlyARestartChangesTheStartTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t)
		started := func() string {
			_, value, _ := strings.Cut(ask(t.Context(), f, "/metrics/slis", "").Body.String(), "\nprocess_start_time_seconds ")
			return value
		}
		first := started()
		time.Sleep(time.Minute)
		later := started()
		f.Restart(0)
		if first != later || started() == first {
			t.Errorf("got %q, then %q, and after a restart %q", first, later, started())
		}
	})
}

func TestThrottlingSparesHealth(t *testing.T) {
	f := newFleet(t)
	f.Throttle(0, Throttling{All: true, RetryAfter: 3})
	list, health := ask(t.Context(), f, "/api/v1/pods", ""), ask(t.Context(), f, "/readyz", "")
	if list.Code != http.StatusTooManyRequests || list.Header().Get("Retry-After") != "3" || health.Code != http.StatusOK {
		t.Errorf("got %d with %v for a list, and %d for /readyz", list.Code, list.Header(), health.Code)
	}
}
