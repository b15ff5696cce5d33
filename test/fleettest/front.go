package fleettest

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Front is an HTTPS reverse proxy before a member. It records requests, and can answer or delay
// chosen ones. Tokens and upgrades pass through it; client certificates cannot.
type Front struct {
	member *Member
	prefix string
	server *httptest.Server
	proxy  *httputil.ReverseProxy
	stop   context.CancelFunc

	mu        sync.Mutex // guards the fields below
	calls     []*Call
	rules     []*frontRule
	dropped   []string
	intercept func(http.ResponseWriter, *http.Request, http.Handler)
}

// Call is a request that a Front received.
type Call struct {
	Method string
	// Path is without the front's prefix.
	Path   string
	Query  url.Values
	Header http.Header
	// Open is true until the reply has ended.
	Open bool
}

// IsWatch reports whether the call is a watch.
func (c Call) IsWatch() bool { return c.Query.Get("watch") == "true" || c.Query.Get("watch") == "1" }

// Match chooses calls.
type Match func(Call) bool

// Path matches every call of exactly that path.
func Path(path string) Match { return func(c Call) bool { return c.Path == path } }

// Lists matches the lists of a resource such as "pods", in any namespace.
func Lists(resource string) Match {
	return func(c Call) bool {
		return c.Method == http.MethodGet && !c.IsWatch() && strings.HasSuffix(c.Path, "/"+resource)
	}
}

// Watches matches the watches of a resource such as "pods", in any namespace.
func Watches(resource string) Match {
	return func(c Call) bool { return c.IsWatch() && strings.HasSuffix(c.Path, "/"+resource) }
}

type frontRule struct {
	match   Match
	handler http.Handler
}

// StartFront starts a front that serves the member under a path prefix, which may be empty.
// It runs until Close.
func (m *Member) StartFront(prefix string) (*Front, error) {
	pair, err := tls.X509KeyPair(m.fleet.serving.Cert, m.fleet.serving.Key)
	if err != nil {
		return nil, err
	}
	trust, err := rest.TLSConfigFor(m.Config(Admin))
	if err != nil {
		return nil, err
	}
	// Broken connections are what tests cause on purpose.
	quiet := log.New(io.Discard, "", 0)
	// HTTP/1.1 toward the member lets every kind of upgrade through.
	transport := &http.Transport{TLSClientConfig: trust, DisableCompression: true, MaxIdleConnsPerHost: 64}
	closed, stop := context.WithCancel(context.Background())
	f := &Front{member: m, prefix: prefix, stop: func() { stop(); transport.CloseIdleConnections() }}
	f.proxy = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: m.Address}) },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      quiet,
	}
	f.server = httptest.NewUnstartedServer(http.StripPrefix(prefix, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx, cancel := context.WithCancel(req.Context())
		defer cancel()
		defer context.AfterFunc(closed, cancel)()
		f.serve(w, req.WithContext(ctx))
	})))
	f.server.EnableHTTP2 = true
	f.server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	f.server.Config.ErrorLog = quiet
	f.server.StartTLS()
	return f, nil
}

// NewFront is StartFront for a test.
func (m *Member) NewFront(t testing.TB, prefix string) *Front {
	t.Helper()
	f, err := m.StartFront(prefix)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f
}

// URL returns the member's base URL behind the front, prefix included.
func (f *Front) URL() string { return f.server.URL + f.prefix }

// Context returns a kubeconfig context that reaches the member through the front, as Admin.
func (f *Front) Context() Context {
	c := f.member.Context()
	c.Cluster.Server = f.URL()
	return c
}

// Calls returns the matching calls so far, oldest first.
func (f *Front) Calls(match Match) []Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	var calls []Call
	for _, c := range f.calls {
		if match(*c) {
			calls = append(calls, *c)
		}
	}
	return calls
}

// Open returns the number of matching calls whose reply has not ended.
func (f *Front) Open(match Match) int {
	return len(f.Calls(func(c Call) bool { return c.Open && match(c) }))
}

// Handle answers matching calls in the member's place, until undo is called. The newest rule wins.
func (f *Front) Handle(match Match, handler http.Handler) (undo func()) {
	rule := &frontRule{match, handler}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rules = slices.Insert(f.rules, 0, rule)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.rules = slices.DeleteFunc(f.rules, func(r *frontRule) bool { return r == rule })
	}
}

// Fail answers matching calls with a Status of the given code, until undo is called.
func (f *Front) Fail(match Match, code int) (undo func()) {
	return f.Handle(match, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		status := apierrors.NewGenericServerResponse(code, req.Method, schema.GroupResource{}, "", "injected fault", 0, false).Status()
		status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(status)
	}))
}

// Delay holds each matching call back for d. Undo ends the rule and lets waiting calls through.
func (f *Front) Delay(match Match, d time.Duration) (undo func()) {
	released := make(chan struct{})
	remove := f.Handle(match, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		select {
		case <-time.After(d):
		case <-released:
		case <-req.Context().Done():
			return
		}
		f.proxy.ServeHTTP(w, req)
	}))
	return sync.OnceFunc(func() {
		remove()
		close(released)
	})
}

// DropHeaders removes from every request the headers whose names start with one of the prefixes, such
// as "Impersonate-", until undo is called. Calls still show them. Open connections stay as they are.
func (f *Front) DropHeaders(prefixes ...string) (undo func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dropped = prefixes
	return func() { f.DropHeaders() }
}

// Intercept has serve take every further call, which it may pass on to the member. Calls and the rules
// then see nothing, so that a long run keeps no more than serve does.
func (f *Front) Intercept(serve func(w http.ResponseWriter, req *http.Request, member http.Handler)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.intercept = serve
}

// Cut closes the clients' connections, and with them their watches.
func (f *Front) Cut() { f.server.CloseClientConnections() }

// Close ends the front and its open calls.
func (f *Front) Close() {
	f.stop()
	f.Cut()
	f.server.Close()
}

func (f *Front) serve(w http.ResponseWriter, req *http.Request) {
	call := &Call{Method: req.Method, Path: req.URL.Path, Query: req.URL.Query(), Header: req.Header.Clone(), Open: true}
	var handler http.Handler = f.proxy
	f.mu.Lock()
	if intercept := f.intercept; intercept != nil {
		f.mu.Unlock()
		intercept(w, req, f.proxy)
		return
	}
	f.calls = append(f.calls, call)
	for _, prefix := range f.dropped {
		maps.DeleteFunc(req.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, prefix) })
	}
	if i := slices.IndexFunc(f.rules, func(r *frontRule) bool { return r.match(*call) }); i >= 0 {
		handler = f.rules[i].handler
	}
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		call.Open = false
	}()
	handler.ServeHTTP(w, req)
}
