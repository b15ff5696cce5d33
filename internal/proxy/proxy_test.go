package proxy_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/proxy"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/test/fleettest"
	"github.com/fleetgate/fleetgate/test/memnet"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// server usually listens in memory, so that a test can have a fake clock.
type server struct {
	*httptest.Server
	memory *memnet.Listener // nil on a real socket
}

// onSockets marks a test whose servers need real sockets, such as one about resets.
type onSockets struct{ testing.TB }

func serve(t testing.TB, h2 bool, handler http.HandlerFunc) server {
	s := server{Server: httptest.NewUnstartedServer(handler)}
	if _, sockets := t.(onSockets); !sockets {
		check(t, s.Listener.Close())
		s.memory = memnet.Listen()
		s.Listener = s.memory
	}
	s.EnableHTTP2 = h2
	s.StartTLS()
	s.Client().Transport.(*http.Transport).DialContext = s.dial
	t.Cleanup(s.Close)
	return s
}

func (s server) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if s.memory != nil {
		return s.memory.Dial(ctx, "", "")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", s.Listener.Addr().String())
}

func (s server) config(prefix string) *rest.Config {
	return &rest.Config{Host: s.URL + prefix, Dial: s.dial, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
}

// serveMember also answers the review that proves impersonation.
func serveMember(t testing.TB, h2 bool, handler http.HandlerFunc) server {
	return serve(t, h2, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") {
			handler(w, r)
			return
		}
		_, _ = fmt.Fprintf(w, `{"status":{"userInfo":{"username":%q,"groups":[%q]}}}`, r.Header.Get("Impersonate-User"), r.Header.Get("Impersonate-Group"))
	})
}

func named(name string) *clusterv1alpha1.Cluster {
	return &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// gateway serves the cluster east. Every caller is alice.
func gateway(t testing.TB, h2 bool, opts proxy.Options, east *rest.Config) (server, *member.Set) {
	set := member.NewSet(member.Options{})
	set.Apply(member.Spec{Cluster: named("east"), Config: east})
	cluster := opts.Route(set)
	s := serve(t, h2, func(w http.ResponseWriter, req *http.Request) {
		r, err := route.Table{cluster, {Path: "/..."}}.Parse(req)
		if err != nil {
			route.WriteError(w, err)
			return
		}
		maps.Copy(w.Header(), http.Header{"Audit-Id": {"gateway"}, "Warning": {"gateway"}})
		caller := &user.DefaultInfo{Name: "alice"}
		cluster.Handler.ServeHTTP(w, req.WithContext(request.WithUser(route.With(req.Context(), r), caller)))
	})
	s.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	t.Cleanup(func() { set.Remove("east") })
	return s, set
}

// reply is a response whose body is closed when the test ends.
type reply struct{ *http.Response }

func send(t *testing.T, s server, method, target, body string) reply {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), fleettest.Timeout)
	t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, method, s.URL+target, strings.NewReader(body))
	check(t, err)
	resp, err := s.Client().Do(req)
	check(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	return reply{resp}
}

func bothProtocols(t *testing.T, test func(t *testing.T, h2 bool)) {
	for name, h2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, h2) }) })
	}
}

func TestRequestsAndRepliesPassUntouched(t *testing.T) {
	bothProtocols(t, func(t *testing.T, h2 bool) {
		east := serveMember(t, h2, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header()["Warning"] = []string{"one", "two"}
			w.Header().Set("Location", "/prefix/elsewhere")
			w.WriteHeader(http.StatusTemporaryRedirect)
			_, _ = fmt.Fprintf(w, "%s %s %s", r.Method, r.RequestURI, body)
		})
		s, _ := gateway(t, h2, proxy.Options{}, east.config("/prefix/"))
		for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"} {
			for _, body := range []string{"", strings.Repeat("x", 100_000)} {
				resp := send(t, s, method, "/clusters/east/a%2Fb//c/?x=%20;y&x", body)
				got, err := io.ReadAll(resp.Body)
				check(t, err)
				if want := method + " /prefix/a%2Fb//c/?x=%20;y&x " + body; string(got) != want {
					t.Errorf("got %.60s, want %.60s", got, want)
				}
				if h := resp.Header; resp.StatusCode != http.StatusTemporaryRedirect || len(h["Warning"]) != 3 || h.Get("Location") != "/clusters/east/elsewhere" {
					t.Errorf("%s: got %d %v", method, resp.StatusCode, h)
				}
			}
		}
	})
}

func TestTrailersPassAndHopHeadersDoNot(t *testing.T) {
	bothProtocols(t, func(t *testing.T, h2 bool) {
		east := serveMember(t, false, func(w http.ResponseWriter, r *http.Request) {
			maps.Copy(w.Header(), http.Header{
				"Connection": {"X-Hop"}, "X-Hop": {"1"}, "Trailer": {"X-Sum"}, "Audit-Id": {"member"}, "Warning": {"member"},
				"Content-Type": r.URL.Query()["type"],
			})
			_, _ = io.WriteString(w, "<html>")
			w.Header().Set("X-Sum", "6")
		})
		s, _ := gateway(t, h2, proxy.Options{}, east.config(""))
		for query, kind := range map[string]string{"": "", "type=application/json": "application/json"} {
			resp := send(t, s, http.MethodGet, "/clusters/east/a?"+query, "")
			_, err := io.ReadAll(resp.Body)
			check(t, err)
			h := resp.Header
			if got := fmt.Sprint(h["X-Hop"], h["Audit-Id"], h["Warning"], resp.Trailer["X-Sum"]); got != "[] [member] [gateway member] [6]" || h.Get("Content-Type") != kind {
				t.Errorf("got the header %v and the trailer %v", h, resp.Trailer)
			}
		}
	})
}

func TestABrokenDocumentIsNeverTakenForAWholeOne(t *testing.T) {
	bothProtocols(t, func(t *testing.T, h2 bool) {
		east := serveMember(t, h2, func(w http.ResponseWriter, r *http.Request) {
			size, _ := strconv.Atoi(r.URL.RawQuery)
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(make([]byte, size))
			w.(http.Flusher).Flush()
			time.Sleep(time.Second)
			panic(http.ErrAbortHandler)
		})
		s, _ := gateway(t, h2, proxy.Options{}, east.config(""))
		resp := send(t, s, http.MethodGet, "/clusters/east/a?10", "")
		if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusServiceUnavailable || !bytes.Contains(body, []byte("broke off its reply")) {
			t.Errorf("a short one: got %s %q", resp.Status, body)
		}
		if _, err := io.ReadAll(send(t, s, http.MethodGet, "/clusters/east/a?100000", "").Body); err == nil {
			t.Error("a long one ended cleanly")
		}
	})
}

func TestAtShutdownOnlyAWatchEndsCleanly(t *testing.T) {
	bothProtocols(t, func(t *testing.T, h2 bool) {
		east := serveMember(t, h2, func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			panic(http.ErrAbortHandler)
		})
		inner, _ := gateway(t, h2, proxy.Options{}, east.config(""))
		s := serve(t, h2, func(w http.ResponseWriter, req *http.Request) {
			ctx, cancel := context.WithCancel(req.Context())
			time.AfterFunc(time.Second, cancel)
			inner.Config.Handler.ServeHTTP(w, req.WithContext(ctx))
		})
		for target, clean := range map[string]bool{"pods?watch=1": true, "namespaces/n/pods/p/log": false} {
			if _, err := io.ReadAll(send(t, s, http.MethodGet, "/clusters/east/api/v1/"+target, "").Body); (err == nil) != clean {
				t.Errorf("%s ended with %v", target, err)
			}
		}
	})
}

func TestABodyIsNotReadPastItsLength(t *testing.T) {
	east := serveMember(t, true, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	_, set := gateway(t, false, proxy.Options{}, east.config(""))
	m, _ := set.Get("east")
	req := httptest.NewRequest(http.MethodPost, "/a", io.MultiReader(strings.NewReader("body"), iotest.ErrReader(http.ErrBodyReadAfterClose)))
	req.ContentLength = 4
	w := httptest.NewRecorder()
	proxy.Options{}.Forward(w, req, m, req.URL, &user.DefaultInfo{Name: "alice"})
	if w.Body.String() != "body" {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

func TestErrorsAreStatuses(t *testing.T) {
	s, set := gateway(t, true, proxy.Options{}, &rest.Config{Host: "https://127.0.0.1:1"})
	set.Apply(member.Spec{Cluster: named("broken"), Err: errors.New("no Secret")})
	expect := func(cluster string, code int, text string) {
		resp := send(t, s, http.MethodPost, "/clusters/"+cluster+"/api/v1/namespaces", "{}")
		var status metav1.Status
		check(t, json.NewDecoder(resp.Body).Decode(&status))
		if resp.StatusCode != code || !strings.Contains(status.Message, text) || resp.Header.Get("Retry-After") != "" {
			t.Errorf("%s: got %d %v %q", cluster, resp.StatusCode, resp.Header, status.Message)
		}
	}
	expect("west", http.StatusServiceUnavailable, "not known yet")
	set.MarkSynced()
	expect("west", http.StatusNotFound, `"west" not found`)
	expect("broken", http.StatusServiceUnavailable, "no Secret")
	expect("east", http.StatusServiceUnavailable, `cluster "east" is unreachable`)
}

func TestAStreamIsFlushedMayIdleAndBreaksWithItsMember(t *testing.T) {
	bothProtocols(t, func(t *testing.T, h2 bool) {
		const stall = time.Second
		next := make(chan struct{})
		east := serveMember(t, h2, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.(http.Flusher).Flush()
			<-next
			<-time.After(2 * stall) // a silent member is no stalled client
			_, _ = io.WriteString(w, "event\n")
			w.(http.Flusher).Flush()
			<-next
			panic(http.ErrAbortHandler)
		})
		defer close(next)
		s, _ := gateway(t, h2, proxy.Options{StallTimeout: stall}, east.config(""))
		lines := bufio.NewReader(send(t, s, http.MethodGet, "/clusters/east/api/v1/pods?watch=1", "").Body)
		next <- struct{}{}
		if line, err := lines.ReadString('\n'); line != "event\n" {
			t.Fatalf("got %q, %v", line, err)
		}
		next <- struct{}{}
		if _, err := io.ReadAll(lines); err == nil {
			t.Error("a broken stream ended cleanly")
		}
	})
}

// flood writes until it fails, and then closes done.
func flood(w io.Writer, done chan<- struct{}) {
	defer close(done)
	for chunk := make([]byte, 64<<10); ; {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

func awaitClosed(t *testing.T, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(fleettest.Timeout):
		t.Fatal("the member's stream is still open")
	}
}

func TestAClientThatReadsNothingIsClosed(t *testing.T) {
	bothProtocols(t, func(t *testing.T, h2 bool) {
		done := make(chan struct{})
		east := serveMember(t, true, func(w http.ResponseWriter, _ *http.Request) { flood(w, done) })
		s, _ := gateway(t, h2, proxy.Options{StallTimeout: 500 * time.Millisecond}, east.config(""))
		resp := send(t, s, http.MethodGet, "/clusters/east/api/v1/namespaces/n/pods/p/log", "")
		awaitClosed(t, done)
		if _, err := io.Copy(io.Discard, resp.Body); err == nil {
			t.Error("the stream ended cleanly")
		}
	})
}

// upgrading returns a member that accepts an upgrade and hands the stream to run.
func upgrading(t testing.TB, run func(upgraded)) *rest.Config {
	return serveMember(t, true, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "command=ls" {
			http.Error(w, "no such command", http.StatusForbidden)
			return
		}
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = conn.Close() }()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\nX-Stream-Protocol-Version: v4\r\n\r\n", r.Header.Get("Upgrade"))
		run(upgraded{buffered, conn.(*tls.Conn)})
	}).config("")
}

// upgraded is the member's end of an upgraded connection.
type upgraded struct {
	buffered io.Reader
	*tls.Conn
}

func (u upgraded) Read(p []byte) (int, error) { return u.buffered.Read(p) }

// dialUpgrade asks for an upgrade, with early sent right behind the request.
func dialUpgrade(t *testing.T, s server, protocol, query, early string) (*tls.Conn, *bufio.Reader, reply) {
	raw, err := s.dial(t.Context(), "", "")
	check(t, err)
	conn := tls.Client(raw, &tls.Config{InsecureSkipVerify: true})
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(fleettest.Timeout)))
	_, err = fmt.Fprintf(conn, "POST /clusters/east/api/v1/namespaces/n/pods/p/exec?%s HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n%s", query, protocol, early)
	check(t, err)
	reader := bufio.NewReader(conn)
	resp, err := http.ReadResponse(reader, nil)
	check(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	return conn, reader, reply{resp}
}

// slowReader lags behind, so that data still waits in the buffers when the sender closes.
type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return r.Reader.Read(p)
}

func TestUpgradesKeepHalfCloseAndRefusals(t *testing.T) {
	t.Parallel()
	s, _ := gateway(onSockets{t}, false, proxy.Options{}, upgrading(onSockets{t}, func(stream upgraded) {
		all, _ := io.ReadAll(stream)
		_, _ = stream.Write(all)
	}))
	payload := make([]byte, 4<<20)
	_, _ = rand.Read(payload)
	for _, protocol := range []string{"websocket", "SPDY/3.1"} {
		conn, reader, resp := dialUpgrade(t, s, protocol, "command=ls", "early")
		if resp.StatusCode != http.StatusSwitchingProtocols || resp.Header.Get("X-Stream-Protocol-Version") != "v4" {
			t.Fatalf("got %d %v", resp.StatusCode, resp.Header)
		}
		_, err := conn.Write(payload)
		check(t, errors.Join(err, conn.CloseWrite()))
		if got, err := io.ReadAll(slowReader{reader}); err != nil || !bytes.Equal(got, append([]byte("early"), payload...)) {
			t.Errorf("%s: got %d bytes back, %v", protocol, len(got), err)
		}

		_, _, resp = dialUpgrade(t, s, protocol, "command=rm", "")
		if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusForbidden || string(body) != "no such command\n" {
			t.Errorf("%s: the refusal is %d %q", protocol, resp.StatusCode, body)
		}
	}
}

// kubectl pings while it reads. A ping that meets a closed socket resets it, and the rest of the output is lost.
func TestASlowClientThatPingsGetsTheEndOfAnUpgradedStream(t *testing.T) {
	t.Parallel()
	payload := make([]byte, 8<<20)
	_, _ = rand.Read(payload)
	s, _ := gateway(onSockets{t}, false, proxy.Options{}, upgrading(onSockets{t}, func(stream upgraded) {
		_, _ = stream.Write(payload)
		_ = stream.CloseWrite()
		_, _ = io.Copy(io.Discard, stream)
	}))
	conn, reader, _ := dialUpgrade(t, s, "websocket", "command=ls", "")
	var got bytes.Buffer
	for {
		if _, err := io.CopyN(&got, slowReader{reader}, 64<<10); err != nil {
			break
		}
		_, _ = conn.Write([]byte("ping"))
	}
	if !bytes.Equal(got.Bytes(), payload) {
		t.Errorf("got %d of %d bytes", got.Len(), len(payload))
	}
}

func TestAnUpgradedClientThatReadsNothingIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done := make(chan struct{})
		s, _ := gateway(t, false, proxy.Options{StallTimeout: 500 * time.Millisecond}, upgrading(t, func(stream upgraded) { flood(stream, done) }))
		dialUpgrade(t, s, "websocket", "command=ls", "")
		awaitClosed(t, done)
	})
}

func TestAnUpgradeToAnotherProtocolIsRefusedAndClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done := make(chan struct{})
		east := serveMember(t, false, func(w http.ResponseWriter, _ *http.Request) {
			defer close(done)
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		})
		s, _ := gateway(t, false, proxy.Options{}, east.config(""))
		if _, _, resp := dialUpgrade(t, s, "websocket", "", ""); resp.StatusCode != http.StatusServiceUnavailable {
			t.Errorf("got %s", resp.Status)
		}
		awaitClosed(t, done)
	})
}

func BenchmarkGet(b *testing.B) {
	pod := make([]byte, 7700)
	east := serveMember(onSockets{b}, true, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(pod)
	})
	s, _ := gateway(onSockets{b}, true, proxy.Options{}, east.config(""))
	for name, prefix := range map[string]string{"direct": "", "proxied": "/clusters/east"} {
		s := s
		if prefix == "" {
			s = east
		}
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				resp, err := s.Client().Get(s.URL + prefix + "/api/v1/namespaces/n/pods/p")
				check(b, err)
				_, err = io.Copy(io.Discard, resp.Body)
				check(b, errors.Join(err, resp.Body.Close()))
				if resp.StatusCode != http.StatusOK {
					b.Fatalf("got %s", resp.Status)
				}
			}
		})
	}
}
