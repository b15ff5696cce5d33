package member_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/client"
	"github.com/fleetgate/fleetgate/internal/member"
)

// identity lists all in a request that says who is asking.
func identity(s seen) string {
	var out []string
	for name, values := range s.Header {
		if name == "Authorization" || strings.HasPrefix(name, "Impersonate-") || strings.HasPrefix(name, "X-Remote-") {
			out = append(out, strings.TrimPrefix(name, "Impersonate-")+"="+strings.Join(values, "+"))
		}
	}
	slices.Sort(out)
	return strings.TrimSpace(strings.Join(out, " ") + " " + s.Cert)
}

func TestIdentity(t *testing.T) {
	s, set := newServer(t, false, nil), runSet(t, member.Options{})
	builtIn := specOf("built-in", s.config())
	builtIn.Config.Impersonate = rest.ImpersonationConfig{UserName: "ops", Groups: []string{"system:masters"}}
	split := specOf("split", s.config())
	pair := issue(t, "stored-cert")
	split.Config.CertData, split.Config.KeyData = pair.Cert, pair.Key
	split.Impersonator = s.config()
	split.Impersonator.BearerToken = "impersonator"

	const aliceInFull = "Authorization=Bearer stored Extra-X.io%2f%53cope=a Group=dev Uid=1 User=alice"
	for _, tc := range []struct {
		spec   member.Spec
		caller user.Info
		want   string
	}{
		{specOf("plain", s.config()), nil, "Authorization=Bearer stored"},
		{specOf("plain", s.config()), admin(), "Authorization=Bearer stored"},
		{specOf("plain", s.config()), alice(), aliceInFull},
		{builtIn, nil, "Authorization=Bearer stored Group=system:masters User=ops"},
		{builtIn, admin(), "Authorization=Bearer stored Group=system:masters User=ops"},
		{builtIn, alice(), aliceInFull},
		{builtIn, &user.DefaultInfo{Name: "bob"}, "Authorization=Bearer stored User=bob"},
		{split, nil, "Authorization=Bearer stored stored-cert"},
		{split, admin(), "Authorization=Bearer impersonator Group=system:masters User=root"},
		{split, alice(), "Authorization=Bearer impersonator Extra-X.io%2f%53cope=a Group=dev User=alice"},
	} {
		got := echo(t, add(set, tc.spec).State().Conn, tc.caller, "/echo", http.Header{
			"Authorization": {"Bearer mine"}, "Impersonate-User": {"x"}, "impersonate-group": {"x"}, "Impersonate-Extra-A": {"x"},
			"X-Remote-User": {"x"}, "Connection": {"Impersonate-User, Upgrade"}, "Upgrade": {"h2c"},
			"Sec-Websocket-Protocol": {"v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.bWluZQ"},
		})
		if identity(got) != tc.want {
			t.Errorf("%s, %v:\n got %s\nwant %s", tc.spec.Cluster.Name, tc.caller, identity(got), tc.want)
		}
		if h := got.Header; h.Get("Sec-Websocket-Protocol") != "v5.channel.k8s.io" || h.Get("Connection") != "" || h.Get("Upgrade") != "" {
			t.Errorf("the member got %v", h)
		}
	}
}

func TestCallersThatCannotBeImpersonatedAreRefused(t *testing.T) {
	conn := connect(t, member.Options{}, newServer(t, false, nil).config())
	for _, caller := range []*user.DefaultInfo{{}, {Name: " root"}, {Name: user.Anonymous}, {Name: "a", Groups: []string{"system:masters "}},
		{Name: "a", Groups: []string{member.MastersGroup}}} {
		if _, _, err := call(conn, caller, newRequest(t, http.MethodGet, "/echo", nil)); !apierrors.IsBadRequest(err) && !apierrors.IsUnauthorized(err) {
			t.Errorf("%+v: got %v, want a refusal", caller, err)
		}
	}
}

func TestPathPrefix(t *testing.T) {
	s := newServer(t, true, nil)
	for _, prefix := range []string{"/prefix", "/prefix/"} {
		config := s.config()
		config.Host += prefix
		conn := connect(t, member.Options{}, config)
		check(t, equal(echo(t, conn, alice(), "/echo/a%2Fb//c/?x=%20;y", nil).URI, "/prefix/echo/a%2Fb//c/?x=%20;y"))
		if _, _, err := call(conn, alice(), newRequest(t, http.MethodGet, "/%2e%2e/echo", nil)); !apierrors.IsBadRequest(err) {
			t.Errorf("a path out of the prefix: got %v, want a 400", err)
		}
	}
}

func TestTrust(t *testing.T) {
	s, set := newServer(t, true, nil), runSet(t, member.Options{})
	for i, tc := range []struct {
		tls    rest.TLSClientConfig
		reason string
	}{
		{rest.TLSClientConfig{Insecure: true}, member.ReasonReady},
		{rest.TLSClientConfig{CAData: s.ca(), ServerName: "example.com"}, member.ReasonReady},
		{rest.TLSClientConfig{CAData: s.ca(), ServerName: "other.test"}, member.ReasonNotReachable},
		{rest.TLSClientConfig{}, member.ReasonNotReachable},
		{rest.TLSClientConfig{CAData: []byte("junk")}, member.ReasonUnusable},
	} {
		m := add(set, specOf(fmt.Sprint(i), &rest.Config{Host: s.URL, TLSClientConfig: tc.tls}))
		check(t, equal(await(t, m, func(s *member.State) bool { return s.Health.Probed }).Health.Reason, tc.reason))
	}
}

// splice joins a proxy's client to the one server that the test has.
func splice(near net.Conn, s *server) {
	defer func() { _ = near.Close() }()
	far, err := net.Dial("tcp", s.Listener.Addr().String())
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
}

func socksProxy(t *testing.T, s *server) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.ReadFull(conn, make([]byte, 3)) // the greeting, with one method
				_, _ = conn.Write([]byte{5, 0})
				_, _ = io.ReadFull(conn, make([]byte, 10)) // CONNECT to an IPv4 address
				_, _ = conn.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
				splice(conn, s)
			}()
		}
	}()
	return "socks5://" + listener.Addr().String()
}

func TestProxiesCarryRequestsAndUpgrades(t *testing.T) {
	s := newServer(t, true, nil)
	tunnel := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Header.Get("X-Pass") != "yes" {
			w.WriteHeader(http.StatusProxyAuthRequired)
		} else if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			splice(conn, s)
		}
	})
	plain, secure := httptest.NewServer(tunnel), httptest.NewUnstartedServer(tunnel)
	secure.EnableHTTP2 = true
	secure.StartTLS()
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)

	through := func(proxyURL, pass string) *rest.Config {
		// Nothing listens at the endpoint, so only the proxy leads to the member.
		config, err := client.RESTConfig(&clusterv1alpha1.Cluster{Spec: clusterv1alpha1.ClusterSpec{
			APIEndpoint: "https://127.0.0.1:1", ProxyURL: proxyURL, ProxyHeader: map[string]string{"X-Pass": pass},
			SecretRef: &clusterv1alpha1.LocalSecretReference{},
		}}, &corev1.Secret{Data: map[string][]byte{"token": []byte("t"), "caBundle": s.ca()}})
		check(t, err)
		return config
	}
	for _, proxyURL := range []string{plain.URL, secure.URL, socksProxy(t, s)} {
		conn := connect(t, member.Options{}, through(proxyURL, "yes"))
		got := echo(t, conn, alice(), "/echo", http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}})
		if got.Header.Get("Upgrade") != "SPDY/3.1" || got.Header.Get("X-Pass") != "" {
			t.Errorf("through %s the member got %v", proxyURL, got.Header)
		}
	}

	refused := through(strings.Replace(plain.URL, "//", "//me:hunter2@", 1), "no")
	message := awaitReason(t, add(runSet(t, member.Options{}), specOf("east", refused)), member.ReasonNotReachable).Health.Message
	if !strings.Contains(message, "407") || strings.Contains(message, "hunter2") {
		t.Errorf("the message is %q", message)
	}
}

func TestListsFromARemoteMemberAreCompressed(t *testing.T) {
	s := newServer(t, true, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/api/v1/pods" {
			return false
		}
		if r.Header.Get("Accept-Encoding") != "gzip" {
			_, _ = io.WriteString(w, "plain")
			return true
		}
		w.Header().Set("Content-Encoding", "gzip")
		zip := gzip.NewWriter(w)
		_, _ = io.WriteString(zip, "zipped")
		return zip.Close() == nil
	})
	config := s.config()
	config.Host = "https://127.0.0.1:1"
	config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, s.Listener.Addr().String())
	}
	local, remote := connect(t, member.Options{}, s.config()), connect(t, member.Options{}, config)
	for _, tc := range []struct {
		conn    *member.Conn
		request member.Request
		want    string
	}{
		{remote, member.Request{AsGateway: true, Verb: "list", Resource: pods}, "zipped"},
		{remote, member.Request{Caller: alice(), Verb: "list", Resource: pods}, "zipped"},
		{remote, member.Request{AsGateway: true, Verb: "watch", Resource: pods}, "plain"},
		{remote, member.Request{Caller: alice(), Verb: "watch", Resource: pods}, "plain"},
		{remote, member.Passthrough(alice(), newRequest(t, http.MethodGet, "/api/v1/pods", nil)), "plain"},
		{local, member.Request{AsGateway: true, Verb: "list", Resource: pods}, "plain"},
	} {
		resp, err := tc.conn.Open(t.Context(), tc.request)
		check(t, err)
		body, err := io.ReadAll(resp.Body)
		check(t, errors.Join(err, resp.Body.Close(), equal(string(body), tc.want)))
	}
}

func TestWritesAreNeverReplayed(t *testing.T) {
	for _, h2 := range []bool{false, true} {
		var writes atomic.Int32
		conn := connect(t, member.Options{}, newServer(t, h2, func(_ http.ResponseWriter, r *http.Request) bool {
			if r.Method != http.MethodGet && r.URL.Path != selfReviewPath {
				writes.Add(1)
				panic(http.ErrAbortHandler)
			}
			return false
		}).config())
		for _, body := range []string{"", "{}"} {
			for _, method := range []string{http.MethodPost, http.MethodDelete} {
				echo(t, conn, alice(), "/echo", nil) // only a used connection invites a replay
				req, err := http.NewRequestWithContext(t.Context(), method, "/echo", strings.NewReader(body))
				check(t, err)
				req.Header.Set("Idempotency-Key", "1")
				_, _, err = call(conn, alice(), req)
				if _, retry := apierrors.SuggestsClientDelay(err); !apierrors.IsServiceUnavailable(err) || retry {
					t.Errorf("got %v, want a 503 without Retry-After", err)
				}
				check(t, equal(writes.Swap(0), 1))
			}
		}
	}
}

func TestInFlightLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		arrived, release := make(chan struct{}), make(chan struct{})
		set, config := runSet(t, member.Options{MaxInFlight: 1}), newMemoryServer(t, func(_ http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/echo/slow" {
				close(arrived)
				<-release
			}
			return false
		}).config()
		conn, other := add(set, specOf("east", config)).State().Conn, add(set, specOf("west", config)).State().Conn
		var wg sync.WaitGroup
		wg.Go(func() { _, _, _ = call(conn, alice(), newRequest(t, http.MethodGet, "/echo/slow", nil)) })
		<-arrived
		if _, _, err := call(conn, alice(), newRequest(t, http.MethodGet, "/echo", nil)); !apierrors.IsTooManyRequests(err) {
			t.Errorf("got %v, want a 429", err)
		}
		echo(t, conn, nil, "/echo", nil)
		check(t, equal(set.List()[0].AwaitProbe(t.Context()), true))
		const pods = "/api/v1/namespaces/watch/pods"
		for target, counts := range map[string]bool{
			"/echo?watch=1": false, pods + "?watch=1": false, pods + "/p/log": false, pods + "/p/proxy/x": false,
			pods: true, pods + "/log": true, pods + "/p?watch=1": true,
		} {
			if _, _, err := call(conn, alice(), newRequest(t, http.MethodGet, target, nil)); apierrors.IsTooManyRequests(err) != counts {
				t.Errorf("%s: got %v", target, err)
			}
		}
		echo(t, other, alice(), "/echo", nil)
		close(release)
		wg.Wait()
		echo(t, conn, alice(), "/echo", nil)
	})
}

func TestConnectionLimit(t *testing.T) {
	conn := connect(t, member.Options{MaxConnections: 1, ProbeInterval: time.Hour}, newServer(t, true, nil).config())
	upgrade := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	if _, _, err := call(conn, alice(), newRequest(t, http.MethodGet, "/echo", upgrade)); !apierrors.IsTooManyRequests(err) {
		t.Errorf("got %v, want a 429", err)
	}
}

func TestABurstSharesOneConnection(t *testing.T) {
	s := newServer(t, true, nil)
	conn := add(runSet(t, member.Options{}), specOf("east", s.config())).State().Conn
	var wg sync.WaitGroup
	for range 80 {
		wg.Go(func() {
			for range 5 {
				if _, _, err := call(conn, alice(), newRequest(t, http.MethodGet, "/echo", nil)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if n := s.accepted.Load(); n > 4 {
		t.Errorf("the member accepted %d connections", n)
	}
}

func TestStalledStreamsBlockNoOther(t *testing.T) {
	const streams, window = 12, 1 << 20
	var full sync.WaitGroup
	full.Add(streams)
	s := newServer(t, true, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/flood" {
			return false
		}
		_, _ = w.Write(make([]byte, window))
		full.Done()
		if _, err := w.Write(make([]byte, window)); err == nil {
			t.Error("the gateway took two windows that nobody read")
		}
		return true
	})
	conn := connect(t, member.Options{}, s.config())
	for range streams {
		resp, err := send(conn, alice(), newRequest(t, http.MethodGet, "/flood", nil))
		check(t, err)
		defer func() { _ = resp.Body.Close() }()
	}
	full.Wait()
	echo(t, conn, alice(), "/echo", nil)
	check(t, equal(s.accepted.Load(), 1))
}

func TestASmallWindowLetsAMemberSendOnlyALittleAhead(t *testing.T) {
	const window = 64 << 10
	full, tookMore := make(chan struct{}), make(chan bool, 1)
	conn := connect(t, member.Options{}, newServer(t, true, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/flood" {
			return false
		}
		_, _ = w.Write(make([]byte, window))
		close(full)
		_, err := w.Write(make([]byte, window))
		tookMore <- err == nil
		return true
	}).config())
	resp, err := conn.Do(t.Context(), member.Request{Caller: alice(), Path: "/flood", SmallWindow: true})
	check(t, err)
	<-full
	echo(t, conn, alice(), "/echo", nil)
	check(t, errors.Join(resp.Body.Close(), equal(<-tookMore, false)))
}

func TestOnlyTheAPIServers401IsTheGatewaysFault(t *testing.T) {
	conn := connect(t, member.Options{}, newServer(t, true, func(w http.ResponseWriter, r *http.Request) bool {
		body := r.URL.Query().Get("deny")
		if body != "" {
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, body)
		}
		return body != ""
	}).config())
	const workload = "/api/v1/namespaces/n/services/s/proxy/"
	code, body, err := call(conn, alice(), newRequest(t, http.MethodGet, workload+"?deny=login", nil))
	check(t, errors.Join(err, equal(code, http.StatusUnauthorized), equal(body, "login")))
	for _, target := range []string{"/api/v1/pods?deny=x", workload + "?deny=Status+Failure"} {
		if _, _, err := call(conn, alice(), newRequest(t, http.MethodGet, target, nil)); !apierrors.IsServiceUnavailable(err) || !strings.Contains(err.Error(), "gateway's credential") {
			t.Errorf("%s: got %v", target, err)
		}
	}
}
