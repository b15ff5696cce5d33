package member_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/member"
)

// changeable is an address whose cluster a test can change.
type changeable struct {
	*server
	// answer is the UID of kube-system, or the code of a refusal.
	answer         atomic.Pointer[string]
	asked, changes atomic.Int32
}

func newChangeable(t *testing.T, h2 bool) *changeable {
	c := &changeable{}
	c.answer.Store(new("first"))
	c.server = newServer(t, h2, func(w http.ResponseWriter, req *http.Request) bool {
		if req.Method != http.MethodGet && req.URL.Path != selfReviewPath || req.Header.Get("Upgrade") != "" {
			c.changes.Add(1)
		}
		if req.URL.Path != "/api/v1/namespaces/kube-system" {
			return false
		}
		c.asked.Add(1)
		switch answer := *c.answer.Load(); answer {
		case "403":
			w.WriteHeader(http.StatusForbidden)
		case "500":
			w.WriteHeader(http.StatusInternalServerError)
		default:
			_, _ = fmt.Fprintf(w, `{"metadata":{"uid":%q}}`, answer)
		}
		return true
	})
	return c
}

func (c *changeable) become(answer string) {
	c.answer.Store(&answer)
	c.CloseClientConnections()
}

// outcomeOf sends a request until it has an outcome that is not due to the closed connection.
func outcomeOf(t *testing.T, conn *member.Conn, method string, header http.Header) (err error) {
	for range 100 {
		req := newRequest(t, method, "/echo", header)
		if method == http.MethodPost {
			req.Body = io.NopCloser(strings.NewReader("{}"))
		}
		if _, _, err = call(conn, alice(), req); err == nil || strings.Contains(err.Error(), "kube-system") {
			break
		}
	}
	return err
}

func TestANewNetworkConnectionMustLeadToTheSameCluster(t *testing.T) {
	upgrade := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
	for _, h2 := range []bool{true, false} {
		for _, tc := range []struct {
			method, answer string
			header         http.Header
			passes         bool
		}{
			{http.MethodPost, "second", nil, false},
			{http.MethodDelete, "second", nil, false},
			{http.MethodGet, "second", upgrade, false},
			{http.MethodGet, "second", nil, false},
			{http.MethodDelete, "500", nil, false},
			{http.MethodGet, "500", nil, false},
			{http.MethodDelete, "403", nil, true},
			{http.MethodDelete, "first", nil, true},
		} {
			t.Run(fmt.Sprintf("h2=%t %s %v to %s", h2, tc.method, tc.header["Upgrade"], tc.answer), func(t *testing.T) {
				s := newChangeable(t, h2)
				spec := specOf("east", s.config())
				spec.ClusterUID = "first"
				conn := awaitReason(t, add(runSet(t, member.Options{ProbeInterval: time.Hour}), spec), member.ReasonReady).Conn
				s.become(tc.answer)
				err := outcomeOf(t, conn, tc.method, tc.header)
				if tc.passes {
					check(t, err)
				} else if !apierrors.IsServiceUnavailable(err) || strings.Contains(err.Error(), "may have been made") || s.changes.Load() > 0 {
					t.Errorf("got %v, and the server has seen %d changes", err, s.changes.Load())
				}
			})
		}
	}
}

func TestAnUpgradeIsNotConfirmedByAnOlderConnection(t *testing.T) {
	first, second := newChangeable(t, true), newChangeable(t, true)
	second.answer.Store(new("second"))
	var target atomic.Pointer[changeable]
	target.Store(first)
	spec := specOf("east", first.config())
	spec.ClusterUID = "first"
	spec.Config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, target.Load().Listener.Addr().String())
	}
	m := add(runSet(t, member.Options{}), spec)
	conn := awaitReason(t, m, member.ReasonReady).Conn
	held, err := send(conn, nil, newRequest(t, http.MethodGet, "/hold", nil))
	check(t, err)
	defer func() { _ = held.Body.Close() }()
	upgrade := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	check(t, outcomeOf(t, conn, http.MethodGet, upgrade))

	target.Store(second)
	if err := outcomeOf(t, conn, http.MethodGet, upgrade); !apierrors.IsServiceUnavailable(err) || second.changes.Load() > 0 {
		t.Errorf("got %v, and the other cluster has seen %d upgrades", err, second.changes.Load())
	}
	awaitReason(t, m, member.ReasonOtherCluster)
	for try := 0; ; try++ { // a check that finds the other cluster closes all connections, and with them a read that is under way
		if uid, err := m.ClusterUID(t.Context()); err == nil || try == 10 {
			check(t, errors.Join(err, equal(uid, "second")))
			return
		}
	}
}

func TestAMemberIsReadyOnlyAsTheClusterThatIsExpected(t *testing.T) {
	s, set := newChangeable(t, true), runSet(t, member.Options{})
	spec := specOf("east", s.config())
	spec.ClusterUID = "first"
	m := add(set, spec)
	conn := awaitReason(t, m, member.ReasonReady).Conn
	for range 10 {
		check(t, outcomeOf(t, conn, http.MethodDelete, nil))
	}
	check(t, equal(s.asked.Load(), 1))

	s.become("second")
	awaitReason(t, m, member.ReasonOtherCluster)
	spec.ClusterUID = "second"
	check(t, outcomeOf(t, awaitReason(t, add(set, spec), member.ReasonReady).Conn, http.MethodDelete, nil))
	check(t, equal(m.State().Removed, true))
}
