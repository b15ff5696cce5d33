package chain_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authentication/token/tokenfile"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	fakeaudit "k8s.io/apiserver/plugin/pkg/audit/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
	"github.com/fleetgate/fleetgate/internal/server/chain"
)

type fixture struct {
	*httptest.Server
	endStreams context.CancelFunc
	events     chan *auditinternal.Event
}

func start(t *testing.T, handler http.HandlerFunc) *fixture {
	t.Helper()
	f := &fixture{events: make(chan *auditinternal.Event, 100)}
	c := genericserver.NewConfig(scheme.Codecs)
	c.Authorization.Authorizer = authorizer.AuthorizerFunc((auth.AdminGroups{}).Standalone)
	c.Authentication.Authenticator = auth.NewAuthenticator(auth.Certificates{}, auth.IsHealthPath, tokenfile.New(map[string]*user.DefaultInfo{
		"ann":  {Name: "ann"},
		"root": {Name: "root", Groups: []string{user.SystemPrivilegedGroup}},
	}))
	c.AuditPolicyRuleEvaluator = policy.NewFakePolicyRuleEvaluator(auditinternal.LevelMetadata,
		[]auditinternal.Stage{auditinternal.StageRequestReceived, auditinternal.StageResponseStarted})
	c.AuditBackend = &fakeaudit.Backend{OnRequest: func(events []*auditinternal.Event) { f.events <- events[0].DeepCopy() }}

	var streams context.Context
	streams, f.endStreams = context.WithCancel(t.Context())
	f.Server = httptest.NewServer(chain.New(streams, c, chain.Options{
		Routes: route.Table{
			{Path: "/fleet/...", Resolve: route.ResolveViewOptions, Handler: handler},
			{Path: "/clusters/{cluster}/...", Handler: handler},
		},
		Observe:   func(*route.Request, int, time.Duration) {},
		Recognize: func(next http.Handler) http.Handler { return next },
		Budget:    budget.New(budget.DefaultBytes),
		Selectors: query.Limits{Bytes: 100, Terms: 2},
	}))
	t.Cleanup(f.Close)
	return f
}

// get returns the status code and the body as one string.
func (f *fixture) get(t *testing.T, path, token string, header ...string) (string, error) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, f.URL+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	resp, err := f.Client().Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body)), err
}

func TestWhatReachesTheHandler(t *testing.T) {
	f := start(t, func(w http.ResponseWriter, req *http.Request) {
		caller, _ := request.UserFrom(req.Context())
		_, deadline := req.Context().Deadline()
		_, _ = fmt.Fprintf(w, "%s %v deadline=%v headers=%q", caller.GetName(), caller.GetGroups(), deadline,
			req.Header.Get("Authorization")+req.Header.Get("Impersonate-User")+req.Header.Get("X-Remote-User"))
	})
	asAdmin := []string{"Impersonate-User", "ann", "Impersonate-Group", user.SystemPrivilegedGroup}
	for _, tc := range []struct {
		path, token string
		header      []string
		want        string
	}{
		{"/clusters/a/api/v1/pods", "ann", []string{"X-Remote-User", "root"}, `200 ann [system:authenticated] deadline=true headers=""`},
		{"/clusters/a/api/v1/pods?watch=1", "ann", nil, `200 ann [system:authenticated] deadline=false headers=""`},
		{"/fleet/api", "root", []string{"Impersonate-User", "bob"}, `200 bob [system:authenticated] deadline=true headers=""`},
		{"/fleet/api", "ann", asAdmin, "403 "},
		{"/clusters/a/api", "ann", asAdmin, "403 "},
		{"/fleet/api", "nobody", nil, "401 "},
		{"/fleet/readyz", "", nil, "401 "},
		{"/clusters/a/healthz", "", nil, "401 "},
		{"/readyz/../fleet/api", "", nil, "400 "},
		{"/fleet/only/a,b/only/c/api", "root", nil, "400 "},
		{"/fleet/only/" + strings.Repeat("a", 60) + "=" + strings.Repeat("b", 60), "root", nil, "400 "},
	} {
		if got, err := f.get(t, tc.path, tc.token, tc.header...); err != nil || !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s as %q %q: got %s (error: %v), want %s", tc.path, tc.token, tc.header, got, err, tc.want)
		}
	}
}

func TestAuditShowsTheInnerRequest(t *testing.T) {
	f := start(t, func(w http.ResponseWriter, req *http.Request) { _, _ = io.WriteString(w, req.Header.Get("Audit-ID")) })
	got, err := f.get(t, "/clusters/east/apis/apps/v1/namespaces/shop/deployments/web", "ann")
	if err != nil {
		t.Fatal(err)
	}
	e := <-f.events
	if e.Verb != "get" || e.User.Username != "ann" || e.ObjectRef.Resource != "deployments" || e.ObjectRef.Namespace != "shop" ||
		e.Annotations["fleetgate.dev/cluster"] != "east" || got != "200 "+string(e.AuditID) {
		t.Errorf("reply %q, event %+v", got, e)
	}
}

func TestStreamsEndAtShutdown(t *testing.T) {
	var f *fixture
	f = start(t, func(w http.ResponseWriter, req *http.Request) {
		control := http.NewResponseController(w)
		_, _ = fmt.Fprint(w, control.SetWriteDeadline(time.Now().Add(time.Hour)), control.Flush())
		f.endStreams()
		<-req.Context().Done()
	})
	if got, err := f.get(t, "/clusters/a/api/v1/pods?watch=1", "root"); err != nil || got != "200 <nil> <nil>" {
		t.Errorf("got %q (error: %v)", got, err)
	}
}

func TestHandlersCanHijack(t *testing.T) {
	f := start(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\nhello")
		_ = conn.Close()
	})
	if got, err := f.get(t, "/clusters/a/x", "ann", "Connection", "Upgrade", "Upgrade", "echo"); err != nil || got != "101 hello" {
		t.Errorf("got %q (error: %v)", got, err)
	}
}

func TestPanicsNeverPassForAReply(t *testing.T) {
	f := start(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/fleet/late" {
			_, _ = io.WriteString(w, "part")
			_ = http.NewResponseController(w).Flush()
		}
		panic("broken")
	})
	if got, err := f.get(t, "/fleet/early", "root"); err != nil || !strings.HasPrefix(got, `500 {"kind":"Status"`) {
		t.Errorf("before the header: got %q (error: %v)", got, err)
	}
	if got, err := f.get(t, "/fleet/late", "root"); err == nil {
		t.Errorf("after the header: got the complete reply %q", got)
	}
}
