package member_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestApply(t *testing.T) {
	s, set := newServer(t, true, nil), member.NewSet(member.Options{})
	for _, name := range []string{"b", "c", "a"} {
		set.Apply(specOf(name, s.config()))
	}
	if !slices.IsSortedFunc(set.List(), func(a, b *member.Member) int { return strings.Compare(a.Name(), b.Name()) }) {
		t.Error("the list is not sorted")
	}
	m, _ := set.Get("b")
	first, changed := m.State(), set.Changed()

	spec := specOf("b", s.config())
	spec.Cluster.ResourceVersion, spec.Cluster.Status.KubernetesVersion = "2", "v1"
	set.Apply(spec)
	if m.State() != first || isClosed(changed) {
		t.Error("a change of status made a new state")
	}
	spec = specOf("b", s.config())
	spec.Cluster.Labels = map[string]string{"env": "prod"}
	set.Apply(spec)
	if m.State().Cluster.Labels["env"] != "prod" || m.State().Conn != first.Conn || !isClosed(changed) || !isClosed(first.Changed) {
		t.Error("a change of labels must make a new state with the same connection")
	}
	spec.Err = errors.New("no Secret")
	set.Apply(spec)
	if m.State().Conn != nil || m.State().Health.Message != "no Secret" {
		t.Errorf("an unusable member has the state %+v", m.State())
	}
	spec = specOf("b", s.config())
	spec.Cluster.UID = "again"
	if add(set, spec) == m || !m.State().Removed || !isClosed(m.State().Changed) || len(set.List()) != 3 {
		t.Error("a Cluster that was made again must be a new member")
	}
}

func TestRebuildAndRemovalEndStreamsAndLeaveNothing(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	s, set := newServer(t, true, nil), runSet(t, member.Options{})
	m := add(set, specOf("east", s.config()))
	rotated := specOf("east", s.config())
	rotated.Fingerprint = "2"
	for _, retire := range []func(){func() { set.Apply(rotated) }, func() { set.Remove("east") }} {
		conn := awaitReason(t, m, member.ReasonReady).Conn
		resp, err := send(conn, nil, newRequest(t, http.MethodGet, "/hold", nil))
		check(t, err)
		retire()
		if _, err := io.ReadAll(resp.Body); err == nil {
			t.Error("the stream ended cleanly")
		}
		_ = resp.Body.Close()
		if _, _, err := call(conn, nil, newRequest(t, http.MethodGet, "/echo", nil)); err == nil {
			t.Error("the old connection still works")
		}
	}
	fleettest.Eventually(t, func() error { return equal(s.open.Load(), 0) })
}

func TestHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var code atomic.Int32
		code.Store(http.StatusNotFound)
		m := add(runSet(t, member.Options{}), specOf("east", newMemoryServer(t, func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/readyz" {
				w.WriteHeader(int(code.Load()))
				_, _ = io.WriteString(w, "[+]ping ok\n[-]etcd failed: hunter2\n")
			}
			return r.URL.Path == "/readyz"
		}).config()))
		ready := awaitReason(t, m, member.ReasonReady)
		check(t, equal(ready.Version.GitVersion, "v1.34.0"))

		code.Store(http.StatusInternalServerError)
		down := awaitReason(t, m, member.ReasonNotReady)
		if !strings.HasSuffix(down.Health.Message, "failing checks: etcd") || down.APIs != ready.APIs || !down.Health.Since.After(ready.Health.Since) {
			t.Errorf("the state is %+v", down)
		}
		code.Store(http.StatusUnauthorized)
		check(t, equal(awaitReason(t, m, member.ReasonCredential).Health.Since, down.Health.Since))
		code.Store(http.StatusForbidden)
		awaitReason(t, m, member.ReasonReady)
	})
}

// lossyConn loses all that is written to it while silent is set.
type lossyConn struct {
	net.Conn
	silent *atomic.Bool
}

func (c lossyConn) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestASilentConnectionEndsItsStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryServer(t, nil)
		var silent atomic.Bool
		config := s.config()
		config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := s.memory.Dial(ctx, "", "")
			return lossyConn{conn, &silent}, err
		}
		m := add(runSet(t, member.Options{PingInterval: time.Second, ProbeTimeout: time.Second}), specOf("east", config))
		resp, err := send(awaitReason(t, m, member.ReasonReady).Conn, nil, newRequest(t, http.MethodGet, "/hold", nil))
		check(t, err)
		defer func() { _ = resp.Body.Close() }()

		silent.Store(true)
		if _, err := io.ReadAll(resp.Body); err == nil {
			t.Error("the stream ended cleanly")
		}
		awaitReason(t, m, member.ReasonNotReachable)
		silent.Store(false)
		awaitReason(t, m, member.ReasonReady)
	})
}

func TestAFailedVersionKeepsItsResources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var document atomic.Pointer[string]
		var notModified atomic.Int32
		document.Store(new(discoveryOf("x.io", "Current", "widgets")))
		s := newMemoryServer(t, func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path != "/apis" {
				return false
			}
			body := *document.Load()
			etag := fmt.Sprintf(`"%d"`, len(body))
			w.Header().Set("Etag", etag)
			if r.Header.Get("If-None-Match") == etag {
				notModified.Add(1)
				w.WriteHeader(http.StatusNotModified)
			}
			_, _ = io.WriteString(w, body)
			return true
		})
		m := add(runSet(t, member.Options{}), specOf("east", s.config()))
		first := awaitReason(t, m, member.ReasonReady)
		fleettest.Eventually(t, func() error { return equal(notModified.Load() > 1, true) })
		check(t, equal(m.State(), first))

		gv := schema.GroupVersion{Group: "x.io", Version: "v1"}
		document.Store(new(discoveryOf("x.io", "Stale")))
		apis := await(t, m, func(s *member.State) bool { return s.APIs.Unknown(gv) }).APIs
		_, widgets := apis.Find(gv.WithResource("widgets"))
		_, pods := apis.Find(schema.GroupVersionResource{Version: "v1", Resource: "pods"})
		check(t, errors.Join(equal(widgets, true), equal(pods, true)))

		document.Store(new(discoveryOf("x.io", "Current")))
		apis = await(t, m, func(s *member.State) bool { return !s.APIs.Unknown(gv) }).APIs
		check(t, equal(len(apis.Versions(gv.WithResource("widgets").GroupResource())), 0))
	})
}

func TestRefreshAPIsIsRateLimited(t *testing.T) {
	var reads atomic.Int32
	s := newServer(t, true, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/apis" {
			reads.Add(1)
		}
		return false
	})
	set := runSet(t, member.Options{ProbeInterval: time.Hour, DiscoveryInterval: time.Hour})
	awaitReason(t, add(set, specOf("east", s.config())), member.ReasonReady)
	started := time.Now()
	for range 100 {
		set.RefreshAPIs(t.Context())
	}
	fleettest.Eventually(t, func() error { return equal(reads.Load() > 1, true) })
	if n, allowed := int(reads.Load()), 2+int(time.Since(started).Seconds()); n > allowed {
		t.Errorf("discovery was read %d times, want at most %d", n, allowed)
	}
}

func TestEqualMembersShareTheirAPIs(t *testing.T) {
	s, set := newServer(t, true, nil), runSet(t, member.Options{ProbeInterval: time.Hour})
	for i := range 50 {
		set.Apply(specOf(fmt.Sprint(i), s.config()))
	}
	first := awaitReason(t, set.List()[0], member.ReasonReady).APIs
	for _, m := range set.List() {
		check(t, equal(awaitReason(t, m, member.ReasonReady).APIs, first))
	}
}
