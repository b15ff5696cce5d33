package member_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/member"
)

// renewable is a member behind a proxy that goes by the token.
type renewable struct {
	*member.Member
	set              *member.Set
	server           *server
	conn             *member.Conn
	echoes, rejected atomic.Int32
}

func newRenewable(t *testing.T) *renewable {
	m := &renewable{set: runSet(t, member.Options{ProbeInterval: time.Hour})}
	m.server = newMemoryServer(t, func(w http.ResponseWriter, r *http.Request) bool {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		switch {
		case token == "expired":
			m.rejected.Add(1)
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == kubeSystem && token == "blind":
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Path == kubeSystem:
			_, _ = fmt.Fprintf(w, `{"metadata":{"uid":"%t"}}`, token != "elsewhere")
		case r.URL.Path == "/api/v1/pods":
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		default:
			if token == "unimpersonated" {
				r.Header.Del("Impersonate-User")
			}
			if r.URL.Path == "/echo" {
				m.echoes.Add(1)
			}
			return false
		}
		return true
	})
	m.Member = add(m.set, m.spec("stored"))
	m.conn = awaitReason(t, m.Member, member.ReasonReady).Conn
	echo(t, m.conn, alice(), "/echo", nil)
	m.echoes.Store(0)
	return m
}

func (m *renewable) spec(token string) member.Spec {
	spec := specOf("east", m.server.config())
	spec.ClusterUID, spec.Config.BearerToken, spec.Fingerprint = "true", token, token
	return spec
}

// watch opens a watch, and returns the channel that gets the error with which it ends.
func (m *renewable) watch(t *testing.T, r member.Request) <-chan error {
	r.Verb, r.Resource = "watch", pods
	resp, err := m.conn.Open(t.Context(), r) //nolint:bodyclose // the goroutine closes it
	check(t, err)
	ended := make(chan error, 1)
	go func() {
		_, err := io.ReadAll(resp.Body)
		ended <- errors.Join(err, resp.Body.Close())
	}()
	return ended
}

func TestARenewedCredentialEndsOnlyTheGatewaysOwnWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newRenewable(t)
		state := m.State()
		own, callers := m.watch(t, member.Request{AsGateway: true}), m.watch(t, member.Request{Caller: alice()})
		m.set.Apply(m.spec("renewed"))
		check(t, equal(echo(t, m.conn, alice(), "/echo", nil).Header.Get("Authorization"), "Bearer renewed"))
		check(t, equal(errors.Is(<-own, member.ErrRenewed), true))

		own = m.watch(t, member.Request{AsGateway: true})
		for i := range 5 {
			time.Sleep(time.Minute)
			check(t, errors.Join(equal(len(callers), 0), equal(m.State(), state), equal(len(own), min(i, 1))))
			m.set.Apply(m.spec(fmt.Sprint(i)))
		}
		time.Sleep(2 * time.Minute)
		check(t, atMost("connections", m.server.open.Load(), 2))

		m.set.Remove("east")
		check(t, equal(<-callers != nil, true))
	})
}

func TestATokenFileThatChangesEndsOnlyTheGatewaysOwnWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, file := newRenewable(t), filepath.Join(t.TempDir(), "token")
		rotate := func(token string) error {
			check(t, os.WriteFile(file, []byte(token), 0o600))
			time.Sleep(3 * time.Second)
			_ = m.AwaitProbe(t.Context()) // any request has the file read again
			synctest.Wait()
			return m.conn.ReadJSON(t.Context(), member.Request{Caller: alice(), Path: "/echo"}, 1<<20, new(json.RawMessage))
		}
		spec := m.spec("")
		spec.Config.BearerTokenFile = file
		check(t, os.WriteFile(file, []byte("first"), 0o600))
		m.set.Apply(spec)
		check(t, rotate("first"))
		own, callers := m.watch(t, member.Request{AsGateway: true}), m.watch(t, member.Request{Caller: alice()})
		check(t, errors.Join(rotate("first"), equal(len(own), 0)))
		check(t, errors.Join(rotate("second"), equal(len(own), 1), equal(len(callers), 0)))
		check(t, equal(errors.Is(<-own, member.ErrRenewed), true))
		check(t, equal(rotate("unimpersonated") != nil, true))
	})
}

func TestCallersDoNotSetThePaceOfAQuestionThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newRenewable(t)
		m.set.Apply(m.spec("expired"))
		for range 500 {
			err := m.conn.ReadJSON(t.Context(), member.Request{Caller: alice(), Path: "/echo"}, 1<<20, new(json.RawMessage))
			check(t, equal(err != nil, true))
			time.Sleep(10 * time.Millisecond)
		}
		check(t, atMost("rejected requests", m.rejected.Load(), 25))
	})
}

func TestAStreamOutlivesAnExpiredCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newRenewable(t)
		callers := m.watch(t, member.Request{Caller: alice()})
		m.set.Apply(m.spec("expired"))
		awaitReason(t, m.Member, member.ReasonCredential)
		m.set.Apply(m.spec("renewed"))
		synctest.Wait()
		check(t, errors.Join(equal(m.State().Health.Ready, true), equal(m.State().Conn, m.conn), equal(len(callers), 0)))
	})
}

func TestARenewedCredentialIsConfirmedBeforeItCarriesAnything(t *testing.T) {
	for token, want := range map[string]struct {
		reason  string
		rebuilt bool
	}{
		"elsewhere":      {member.ReasonOtherCluster, false},
		"unimpersonated": {member.ReasonReady, true},
		"blind":          {member.ReasonReady, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newRenewable(t)
			m.set.Apply(m.spec(token))
			_, _, err := call(m.conn, alice(), newRequest(t, http.MethodGet, "/echo", nil))
			synctest.Wait()
			if state := m.State(); !apierrors.IsServiceUnavailable(err) || m.echoes.Load() > 0 || state.Health.Reason != want.reason || (state.Conn != m.conn) != want.rebuilt {
				t.Errorf("with the token %s: got %v, %d requests and %+v", token, err, m.echoes.Load(), state)
			}
		})
	}
}

func TestMoreThanANewCredentialRebuilds(t *testing.T) {
	for name, edit := range map[string]func(*member.Spec){
		"impersonation": func(s *member.Spec) { s.Config.Impersonate.UserName = "reader" },
		"impersonator":  func(s *member.Spec) { s.Impersonator = s.Config },
		"authority":     func(s *member.Spec) { s.Config.CAData = append(s.Config.CAData, '\n') },
		"verification":  func(s *member.Spec) { s.Config.Insecure = true },
		"broken key":    func(s *member.Spec) { s.Config.KeyData = []byte("junk") },
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newRenewable(t)
			callers, spec := m.watch(t, member.Request{Caller: alice()}), m.spec("renewed")
			edit(&spec)
			m.set.Apply(spec)
			synctest.Wait()
			if m.State().Conn == m.conn || len(callers) == 0 {
				t.Errorf("a change of the %s kept the connection or its streams", name)
			}
		})
	}
}
