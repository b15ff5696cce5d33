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
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/proxy"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t testing.TB, h2 bool, handler http.HandlerFunc) *httptest.Server {
	s := httptest.NewUnstartedServer(handler)
	s.EnableHTTP2 = h2
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

// serveMember also answers the review that proves impersonation.
func serveMember(t testing.TB, h2 bool, handler http.HandlerFunc) *httptest.Server {
	return serve(t, h2, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") {
			handler(w, r)
			return
		}
		_, _ = fmt.Fprintf(w, `{"status":{"userInfo":{"username":%q,"groups":[%q]}}}`, r.Header.Get("Impersonate-User"), r.Header.Get("Impersonate-Group"))
	})
}

func insecure(host string) *rest.Config {
	return &rest.Config{Host: host, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
}

func named(name string) *clusterv1alpha1.Cluster {
	return &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// gateway serves the cluster east. A caller's bearer token is the name of its group.
func gateway(t testing.TB, h2 bool, opts proxy.Options, east *rest.Config) (*httptest.Server, *member.Set) {
	set := member.NewSet(member.Options{})
	set.Apply(member.Spec{Cluster: named("east"), Config: east})
	handler := proxy.New(set, opts)
	s := serve(t, h2, func(w http.ResponseWriter, req *http.Request) {
		r, err := route.Table{handler.Route(), {Path: "/..."}}.Parse(req)
		if err != nil {
			route.WriteError(w, err)
			return
		}
		caller := &user.DefaultInfo{Name: "alice", Groups: strings.Fields(strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer"))}
		handler.ServeHTTP(w, req.WithContext(request.WithUser(route.With(req.Context(), r), caller)))
	})
	s.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	t.Cleanup(func() { set.Remove("east") })
	return s, set
}

// reply is a response whose body is closed when the test ends.
type reply struct{ *http.Response }

func send(t *testing.T, s *httptest.Server, method, target, body string) reply {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), fleettest.Patience)
	t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, method, s.URL+target, strings.NewReader(body))
	check(t, err)
	resp, err := s.Client().Do(req)
	check(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	return reply{resp}
}

func bothProtocols(t *testing.T, test func(t *testing.T, h2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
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
		s, _ := gateway(t, h2, proxy.Options{}, insecure(east.URL+"/prefix/"))
		for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"} {
			for _, body := range []string{"", strings.Repeat("x", 100_000)} {
				resp := send(t, s, method, "/clusters/east/a%2Fb//c/?x=%20;y&x", body)
				got, err := io.ReadAll(resp.Body)
				check(t, err)
				if want := method + " /prefix/a%2Fb//c/?x=%20;y&x " + body; string(got) != want {
					t.Errorf("got %.60s, want %.60s", got, want)
				}
				if h := resp.Header; resp.StatusCode != http.StatusTemporaryRedirect || len(h["Warning"]) != 2 || h.Get("Location") != "/clusters/east/elsewhere" {
					t.Errorf("%s: got %d %v", method, resp.StatusCode, h)
				}
			}
		}
	})
}

func TestABodyIsNotReadPastItsLength(t *testing.T) {
	east := serveMember(t, true, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	_, set := gateway(t, false, proxy.Options{}, insecure(east.URL))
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
	s, set := gateway(t, true, proxy.Options{}, insecure("https://127.0.0.1:1"))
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
		s, _ := gateway(t, h2, proxy.Options{StallTimeout: stall}, insecure(east.URL))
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
	case <-time.After(fleettest.Patience):
		t.Fatal("the member's stream is still open")
	}
}

func TestAClientThatReadsNothingIsClosed(t *testing.T) {
	bothProtocols(t, func(t *testing.T, h2 bool) {
		done := make(chan struct{})
		east := serveMember(t, true, func(w http.ResponseWriter, _ *http.Request) { flood(w, done) })
		s, _ := gateway(t, h2, proxy.Options{StallTimeout: 500 * time.Millisecond}, insecure(east.URL))
		resp := send(t, s, http.MethodGet, "/clusters/east/api/v1/namespaces/n/pods/p/log", "")
		awaitClosed(t, done)
		if _, err := io.Copy(io.Discard, resp.Body); err == nil {
			t.Error("the stream ended cleanly")
		}
	})
}

// upgrading returns a member that accepts an upgrade and hands the stream to run.
func upgrading(t *testing.T, run func(upgraded)) *rest.Config {
	return insecure(serveMember(t, true, func(w http.ResponseWriter, r *http.Request) {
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
	}).URL)
}

// upgraded is the member's end of an upgraded connection.
type upgraded struct {
	buffered io.Reader
	*tls.Conn
}

func (u upgraded) Read(p []byte) (int, error) { return u.buffered.Read(p) }

// dialUpgrade asks for an upgrade, with early sent right behind the request.
func dialUpgrade(t *testing.T, s *httptest.Server, protocol, query, early string) (*tls.Conn, *bufio.Reader, reply) {
	conn, err := tls.Dial("tcp", s.Listener.Addr().String(), &tls.Config{InsecureSkipVerify: true})
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(fleettest.Patience)))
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
	s, _ := gateway(t, false, proxy.Options{}, upgrading(t, func(stream upgraded) {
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
	payload := make([]byte, 8<<20)
	_, _ = rand.Read(payload)
	s, _ := gateway(t, false, proxy.Options{}, upgrading(t, func(stream upgraded) {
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
	done := make(chan struct{})
	s, _ := gateway(t, false, proxy.Options{StallTimeout: 500 * time.Millisecond}, upgrading(t, func(stream upgraded) { flood(stream, done) }))
	dialUpgrade(t, s, "websocket", "command=ls", "")
	awaitClosed(t, done)
}

func TestClientGoThroughToARealAPIServer(t *testing.T) {
	s, _ := gateway(t, true, proxy.Options{}, fleettest.New(t, "east").Member("east").Config(fleettest.Admin))
	clientIn := func(group string) kubernetes.Interface {
		config := insecure(s.URL + "/clusters/east")
		config.BearerToken = group
		return kubernetes.NewForConfigOrDie(config)
	}
	ctx, cancel := context.WithTimeout(t.Context(), fleettest.Patience)
	defer cancel()
	if _, err := clientIn("dev").CoreV1().Namespaces().List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "alice") {
		t.Errorf("got %v, want a 403 for alice", err)
	}

	namespaces := clientIn(user.SystemPrivilegedGroup).CoreV1().Namespaces()
	events, err := namespaces.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=shop", ResourceVersion: "0"})
	check(t, err)
	defer events.Stop()
	_, err = namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, metav1.CreateOptions{})
	check(t, err)
	if event := <-events.ResultChan(); event.Type != watch.Added {
		t.Errorf("got the event %+v", event)
	}
}

func BenchmarkGet(b *testing.B) {
	pod := make([]byte, 7700)
	east := serveMember(b, true, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(pod)
	})
	s, _ := gateway(b, true, proxy.Options{}, insecure(east.URL))
	for name, base := range map[string]string{"direct": east.URL, "proxied": s.URL + "/clusters/east"} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				resp, err := s.Client().Get(base + "/api/v1/namespaces/n/pods/p")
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
