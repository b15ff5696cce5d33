package member_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/test/fleettest"
	"github.com/fleetgate/fleetgate/test/memnet"
)

func admin() user.Info { return &user.DefaultInfo{Name: "root", Groups: []string{"system:masters"}} }

func alice() user.Info {
	return &user.DefaultInfo{
		Name: "alice", UID: "1", Groups: []string{"dev", "system:authenticated"},
		Extra: map[string][]string{"x.io/Scope": {"a"}},
	}
}

// seen is what a simulated member's /echo answers.
type seen struct {
	URI, Cert string
	Header    http.Header
}

// server is a simulated member that is healthy, serves pods, and echoes under /echo.
type server struct {
	*httptest.Server
	accepted, open atomic.Int32
	memory         *memnet.Listener // nil on a real port
}

// override answers a request in the server's place, or returns false.
type override func(http.ResponseWriter, *http.Request) bool

func newServer(t *testing.T, h2 bool, first override) *server {
	return startServer(t, &server{}, h2, first)
}

// newMemoryServer returns a server without a network, so that a test can have a fake clock.
func newMemoryServer(t *testing.T, first override) *server {
	return startServer(t, &server{memory: memnet.Listen()}, true, first)
}

func startServer(t *testing.T, s *server, h2 bool, first override) *server {
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if first != nil && first(w, r) {
			return
		}
		switch path := strings.TrimPrefix(r.URL.Path, "/prefix"); {
		case path == "/readyz", path == "/healthz":
		case path == "/version":
			_, _ = io.WriteString(w, `{"gitVersion":"v1.34.0"}`)
		case path == "/api":
			_, _ = io.WriteString(w, discoveryOf("", "Current", "pods"))
		case path == "/apis":
			_, _ = io.WriteString(w, `{"kind":"APIGroupDiscoveryList"}`)
		case path == selfReviewPath:
			answerSelfReview(w, r)
		case path == "/hold":
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			panic(http.ErrAbortHandler)
		case strings.HasPrefix(path, "/echo"):
			out := seen{URI: r.RequestURI, Header: r.Header}
			if certs := r.TLS.PeerCertificates; len(certs) > 0 {
				out.Cert = certs[0].Subject.CommonName
			}
			_ = json.NewEncoder(w).Encode(out)
		default:
			http.NotFound(w, r)
		}
	}))
	s.EnableHTTP2, s.TLS = h2, &tls.Config{ClientAuth: tls.RequestClientCert}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.accepted.Add(1)
			s.open.Add(1)
		case http.StateClosed:
			s.open.Add(-1)
		}
	}
	if s.memory != nil {
		check(t, s.Listener.Close())
		s.Listener = s.memory
	}
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

const selfReviewPath = "/apis/authentication.k8s.io/v1/selfsubjectreviews"

func answerSelfReview(w http.ResponseWriter, r *http.Request) {
	who := authenticationv1.UserInfo{
		Username: r.Header.Get("Impersonate-User"), UID: r.Header.Get("Impersonate-Uid"), Groups: r.Header["Impersonate-Group"],
		Extra: map[string]authenticationv1.ExtraValue{},
	}
	for name, values := range r.Header {
		if key, ok := strings.CutPrefix(name, "Impersonate-Extra-"); ok {
			who.Extra[key] = values
		}
	}
	_ = json.NewEncoder(w).Encode(authenticationv1.SelfSubjectReview{Status: authenticationv1.SelfSubjectReviewStatus{UserInfo: who}})
}

func discoveryOf(group, freshness string, resources ...string) string {
	for i, name := range resources {
		resources[i] = fmt.Sprintf(`{"resource":%q,"responseKind":{"kind":"K%s"},"scope":"Namespaced","verbs":["get"]}`, name, name)
	}
	return fmt.Sprintf(`{"kind":"APIGroupDiscoveryList","items":[{"metadata":{"name":%q},"versions":[{"version":"v1","freshness":%q,"resources":[%s]}]}]}`,
		group, freshness, strings.Join(resources, ","))
}

func (s *server) ca() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
}

func (s *server) config() *rest.Config {
	config := &rest.Config{Host: s.URL, BearerToken: "stored", TLSClientConfig: rest.TLSClientConfig{CAData: s.ca()}}
	if s.memory != nil {
		config.Dial = s.memory.Dial
	}
	return config
}

func runSet(t *testing.T, opts member.Options) *member.Set {
	opts.ProbeInterval = cmp.Or(opts.ProbeInterval, 50*time.Millisecond)
	opts.DiscoveryInterval = cmp.Or(opts.DiscoveryInterval, 50*time.Millisecond)
	set := member.NewSet(opts)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- set.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		check(t, <-done)
	})
	return set
}

func specOf(name string, config *rest.Config) member.Spec {
	return member.Spec{Config: config, Cluster: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}}
}

func add(set *member.Set, spec member.Spec) *member.Member {
	set.Apply(spec)
	m, _ := set.Get(spec.Cluster.Name)
	return m
}

// connect returns the connection of a new member, once that is ready.
func connect(t *testing.T, opts member.Options, config *rest.Config) *member.Conn {
	t.Helper()
	return awaitReason(t, add(runSet(t, opts), specOf("east", config)), member.ReasonReady).Conn
}

func await(t *testing.T, m *member.Member, ok func(*member.State) bool) *member.State {
	t.Helper()
	timeout := time.After(fleettest.Timeout)
	for {
		state := m.State()
		if ok(state) {
			return state
		}
		select {
		case <-state.Changed:
		case <-timeout:
			t.Fatalf("%s did not reach the state wanted; its health is %+v", m.Name(), state.Health)
		}
	}
}

func awaitReason(t *testing.T, m *member.Member, reason string) *member.State {
	t.Helper()
	return await(t, m, func(s *member.State) bool { return s.Health.Reason == reason })
}

func newRequest(t *testing.T, method, target string, header http.Header) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), method, target, nil)
	check(t, err)
	req.Header = header
	return req
}

// send passes a request on as caller, or as the gateway if that is nil.
func send(conn *member.Conn, caller user.Info, req *http.Request) (*http.Response, error) {
	r := member.Passthrough(caller, req)
	r.AsGateway = caller == nil
	return conn.Do(req.Context(), r)
}

// call is send, and reads the reply.
func call(conn *member.Conn, caller user.Info, req *http.Request) (int, string, error) {
	resp, err := send(conn, caller, req)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body), err
}

func echo(t *testing.T, conn *member.Conn, caller user.Info, target string, header http.Header) (out seen) {
	t.Helper()
	_, body, err := call(conn, caller, newRequest(t, http.MethodGet, target, header))
	check(t, err)
	check(t, json.Unmarshal([]byte(body), &out))
	return out
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.WriteFile(path+".new", []byte(content), 0o600))
	check(t, os.Rename(path+".new", path))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}
