package member_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/member"
)

var pods = corev1.SchemeGroupVersion.WithResource("pods")

// traffic records what Conn.Do has judged, and what the member has received.
type traffic struct {
	mu               sync.Mutex
	judged, received []string
}

func (tr *traffic) add(to *[]string, line string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	*to = append(*to, line)
}

// take returns all since the last call, and fails if a request has gone round Do.
func (tr *traffic) take(t *testing.T) (judged, received string) {
	t.Helper()
	synctest.Wait()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if len(tr.judged) != len(tr.received) {
		t.Errorf("Do saw %q, but the member got %q", tr.judged, tr.received)
	}
	judged, received = strings.Join(slices.Compact(tr.judged), "\n"), strings.Join(tr.received, "\n")
	tr.judged, tr.received = nil, nil
	return judged, received
}

func observedMember(t *testing.T) (*member.Member, *traffic) {
	tr := &traffic{}
	s := newMemoryServer(t, func(w http.ResponseWriter, r *http.Request) bool {
		tr.add(&tr.received, r.Method+" "+r.RequestURI)
		switch {
		case strings.HasSuffix(r.URL.Path, "/kube-system"):
			_, _ = io.WriteString(w, `{"metadata":{"uid":"east"}}`)
		case strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews"):
			_, _ = io.WriteString(w, `{"status":{"allowed":true}}`)
		default:
			return false
		}
		return true
	})
	spec := specOf("east", s.config())
	spec.ClusterUID = "east"
	opts := member.Options{ProbeInterval: time.Hour}.Observed(func(line string) { tr.add(&tr.judged, line) })
	m := add(runSet(t, opts), spec)
	awaitReason(t, m, member.ReasonReady)
	return m, tr
}

func do(t *testing.T, m *member.Member, r member.Request) error {
	resp, err := m.State().Conn.Do(t.Context(), r)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestTheMembersOwnChecksPassDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const (
			ready  = "check get /readyz\n"
			uid    = "check get v1/namespaces kube-system kube-system"
			review = "check create authorization.k8s.io/v1/selfsubjectaccessreviews - -\n"
			proof  = "check create authentication.k8s.io/v1/selfsubjectreviews - -\n"
		)
		m, tr := observedMember(t)
		judged, _ := tr.take(t)
		check(t, equal(judged, ready+uid+"\ncheck get /api\ncheck get /apis\ncheck list apiregistration.k8s.io/v1/apiservices - -\ncheck get /version"))

		check(t, do(t, m, member.Request{Caller: alice(), Path: "/version"}))
		judged, _ = tr.take(t)
		check(t, equal(judged, "alice get /version\n"+strings.TrimSpace(proof)))

		m.Check(t.Context())
		judged, _ = tr.take(t)
		check(t, equal(judged, ready+review+proof+review+uid))
	})
}

func TestDoJudgesWhatIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, tr := observedMember(t)
		tr.take(t)
		root := admin()
		passed := func(method, target string) member.Request {
			return member.Passthrough(root, newRequest(t, method, target, nil))
		}
		machines := schema.GroupVersionResource{Group: "x.io", Version: "v1", Resource: "machines"}
		for _, tc := range []struct {
			request          member.Request
			judged, received string
		}{
			{member.Request{AsGateway: true, Verb: "list", Resource: pods, Query: url.Values{"limit": {"1"}}}, "gateway list v1/pods - -", "GET /api/v1/pods?limit=1"},
			{member.Request{AsGateway: true, Verb: "watch", Resource: pods, Namespace: "n"}, "gateway watch v1/pods n -", "GET /api/v1/namespaces/n/pods?watch=true"},
			{member.Request{AsGateway: true, Path: "/openapi/v2"}, "gateway get /openapi/v2", "GET /openapi/v2"},
			{member.Request{Caller: root, Verb: "create", Resource: machines, Body: []byte("{}")}, "root create x.io/v1/machines - -", "POST /apis/x.io/v1/machines"},
			{member.Request{Caller: root, Verb: "delete", Resource: machines, Name: "a?b#c d"}, "root delete x.io/v1/machines - a?b#c d", "DELETE /apis/x.io/v1/machines/a%3Fb%23c%20d"},
			{member.Request{Caller: root, Verb: "patch", Resource: pods, Namespace: "n", Name: "p", Subresource: "status"}, "root patch v1/pods/status n p", "PATCH /api/v1/namespaces/n/pods/p/status"},
			{member.Request{Caller: root, Resource: machines, Name: "m", Subresource: "vnc", Subpath: []string{"shot"}}, "root get x.io/v1/machines/vnc - m", "GET /apis/x.io/v1/machines/m/vnc/shot"},
			{passed("DELETE", "/api/v1/namespaces/n/pods/"), "root deletecollection v1/pods n -", "DELETE /api/v1/namespaces/n/pods/"},
			{passed("POST", "/api/v1/namespaces/n/pods/p%2Fexec"), "root create v1/pods/exec n p", "POST /api/v1/namespaces/n/pods/p%2Fexec"},
			{passed("GET", "/api/v1/pods?watch&fieldSelector=metadata.name=p"), "root watch v1/pods - p", "GET /api/v1/pods?watch&fieldSelector=metadata.name=p"},
			{passed("GET", "/metrics"), "root get /metrics", "GET /metrics"},
		} {
			check(t, do(t, m, tc.request))
			judged, received := tr.take(t)
			check(t, errors.Join(equal(judged, tc.judged), equal(received, tc.received)))
		}
	})
}

func TestDoSendsNothingThatWouldMeanSomethingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, tr := observedMember(t)
		tr.take(t)
		for _, r := range []member.Request{
			{Resource: pods, Namespace: "n", Name: ".."},
			{Resource: pods, Namespace: "n", Name: "p/exec"},
			{Resource: pods, Namespace: "n", Name: "p%2Fexec"},
			{Resource: pods, Namespace: "n/secrets", Name: "p"},
			{Resource: pods, Namespace: "n", Subresource: "log"},
			{Resource: pods, Namespace: "n", Name: "p", Subpath: []string{"exec"}},
			{Resource: pods, Namespace: "n", Name: "p", Subresource: "proxy", Subpath: []string{".."}},
			{Resource: pods, Namespace: "n", Verb: "delete"},
			{Resource: pods, Namespace: "n", Verb: "get"},
			{Resource: pods, Namespace: "n", Verb: "list", Name: "p"},
			{Resource: pods, Verb: "list", Query: url.Values{"watch": {"1"}}},
			{Resource: pods, Verb: "impersonate"},
			{Resource: corev1.SchemeGroupVersion.WithResource("status"), Namespace: "n", Verb: "update"},
			{Resource: corev1.SchemeGroupVersion.WithResource("namespaces"), Name: "n", Subresource: "secrets"},
			{Path: "/api/v1/namespaces/n/secrets/s"},
			{Path: "/openapi/../api/v1/secrets"},
		} {
			r.Caller = admin()
			if err := do(t, m, r); !apierrors.IsBadRequest(err) {
				t.Errorf("%+v: got %v, want a 400", r, err)
			}
		}
		for _, r := range []member.Request{{Path: "/version"}, {Path: "/version", Caller: alice(), AsGateway: true}} {
			if err := do(t, m, r); !apierrors.IsUnauthorized(err) {
				t.Errorf("%+v: got %v, want a 401", r, err)
			}
		}
		_, received := tr.take(t)
		check(t, equal(received, ""))
	})
}

func TestReadJSONIsBoundedAndReportsRefusals(t *testing.T) {
	conn := connect(t, member.Options{}, newServer(t, true, nil).config())
	var got struct{ GitVersion string }
	version := member.Request{AsGateway: true, Path: "/version"}
	check(t, conn.ReadJSON(t.Context(), version, 24, &got))
	check(t, equal(got.GitVersion, "v1.34.0"))
	check(t, equal(fmt.Sprint(conn.ReadJSON(t.Context(), version, 23, &got)), "read the cluster's reply: the reply is longer than 23 bytes"))
	check(t, equal(apierrors.IsNotFound(conn.ReadJSON(t.Context(), member.Request{AsGateway: true, Path: "/none"}, 24, &got)), true))
}

func TestWarningsAreDistinctAndBounded(t *testing.T) {
	header := http.Header{"Warning": {`299 - "known"`, `110 - "stale"`, "junk", `299 - "a` + strings.Repeat("é", 1000) + `"`}}
	for i := range 100 {
		header.Add("Warning", fmt.Sprintf(`299 - "%d"`, i))
	}
	got := member.AppendWarnings([]string{"known"}, header)
	check(t, errors.Join(equal(len(got), member.MaxWarnings), equal(got[1], "a"+strings.Repeat("é", 511)), equal(got[2], "0")))
}
