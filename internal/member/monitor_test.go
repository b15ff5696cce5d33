package member_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const kubeSystem = "/api/v1/namespaces/kube-system"

// monitored is a ready member with the default intervals, whose answers a test can change.
type monitored struct {
	*member.Member
	conn            *member.Conn
	server          *server
	answer          atomic.Pointer[override]
	requests, dials atomic.Int32
	refusing        atomic.Bool
	lag             atomic.Int64 // how long the gateway's goroutines wait for a processor
}

func monitor(t *testing.T) *monitored {
	m := &monitored{}
	m.server = newMemoryServer(t, func(w http.ResponseWriter, r *http.Request) bool {
		m.requests.Add(1)
		wakeup.Sleep(r.Context(), 3*time.Duration(m.lag.Load())) // a request passes several goroutines
		if answer := m.answer.Load(); answer != nil && (*answer)(w, r) {
			return true
		}
		if r.URL.Path == kubeSystem {
			_, _ = io.WriteString(w, `{"metadata":{"uid":"east"}}`)
		}
		return r.URL.Path == kubeSystem
	})
	spec := specOf("east", m.server.config())
	spec.ClusterUID = "east"
	spec.Config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		m.dials.Add(1)
		if m.refusing.Load() {
			return nil, errors.New("connection refused")
		}
		return m.server.memory.Dial(ctx, network, address)
	}
	opts := member.Options{ProbeInterval: 5 * time.Second, DiscoveryInterval: 10 * time.Second}
	m.Member = add(runSet(t, opts.Lagging(func() { wakeup.Sleep(t.Context(), time.Duration(m.lag.Load())) })), spec)
	m.conn = awaitReason(t, m.Member, member.ReasonReady).Conn
	synctest.Wait()
	m.requests.Store(0)
	return m
}

func (m *monitored) answerWith(answer override) { m.answer.Store(&answer) }

func (m *monitored) kill() {
	m.refusing.Store(true)
	m.server.CloseClientConnections()
}

func throttle(retryAfter string, except ...string) override {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if len(except) > 0 && r.URL.Path == except[0] {
			return false
		}
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	}
}

func hang(_ http.ResponseWriter, r *http.Request) bool {
	<-r.Context().Done()
	return true
}

// repeat calls do ten times a second for a while.
func repeat(duration time.Duration, do func()) {
	for range duration / (100 * time.Millisecond) {
		do()
		time.Sleep(100 * time.Millisecond)
	}
}

func atMost[T int32 | time.Duration](what string, got, limit T) error {
	if got > limit {
		return fmt.Errorf("%s: got %v, want at most %v", what, got, limit)
	}
	return nil
}

func TestRequestedChecksThatFindNothingBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := monitor(t)
		m.Probe()
		synctest.Wait()
		check(t, equal(m.requests.Load(), 3))
		time.Sleep(time.Minute)
		m.requests.Store(0)
		time.Sleep(time.Minute)
		regular := m.requests.Swap(0)
		repeat(time.Minute, m.Probe)
		check(t, atMost("requests", m.requests.Load(), regular+20))
	})
}

func TestA429IsAPauseAndNoOutage(t *testing.T) {
	for _, tc := range []struct {
		answer override
		most   int32
	}{
		{throttle("1"), 6},
		{throttle(""), 6},
		{throttle("100"), 1},
		{throttle("1", "/readyz"), 15 + 6},
		{throttle("100", "/readyz"), 15 + 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := monitor(t)
			ready := m.State()
			m.answerWith(tc.answer)
			repeat(time.Minute, func() {
				m.Probe()
				m.conn.Reconfirm()
				m.AwaitProbe(t.Context())
			})
			check(t, errors.Join(atMost("requests", m.requests.Load(), tc.most), equal(m.State(), ready)))
		})
	}
}

func TestRequestsShareThePauseThatAConfirmationWasAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := monitor(t)
		var asked atomic.Int32
		m.answerWith(func(w http.ResponseWriter, r *http.Request) bool {
			return r.URL.Path == kubeSystem && asked.Add(1) > 0 && throttle("3")(w, r)
		})
		repeat(3*time.Second, func() {
			m.conn.Reconfirm()
			for _, r := range []member.Request{listOf("pods"), {Caller: alice(), Path: "/echo"}} {
				err := do(t, m.Member, r)
				delay, _ := apierrors.SuggestsClientDelay(err)
				check(t, errors.Join(equal(apierrors.IsTooManyRequests(err), true), equal(delay > 0, true)))
			}
			_, err := m.ClusterUID(t.Context())
			check(t, equal(apierrors.IsTooManyRequests(err), true))
		})
		check(t, equal(asked.Load(), 1))
		m.answer.Store(nil)
		check(t, do(t, m.Member, listOf("pods")))
	})
}

func TestAMemberThatDiesDuringItsPauseIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := monitor(t)
		m.answerWith(throttle("100"))
		time.Sleep(10 * time.Second)
		m.kill()
		synctest.Wait()
		check(t, equal(do(t, m.Member, listOf("pods")) != nil, true))
		synctest.Wait()
		check(t, equal(m.State().Health.Reason, member.ReasonNotReachable))
	})
}

func TestAMemberThatStaysDownIsDialledLess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := monitor(t)
		m.kill()
		repeat(2*time.Minute, m.Probe)
		check(t, atMost("dials in the first two minutes", m.dials.Swap(0), 110))
		repeat(time.Minute, m.Probe)
		check(t, atMost("dials in the third minute", m.dials.Load(), 18))
		m.refusing.Store(false)
		time.Sleep(6 * time.Second)
		check(t, equal(m.State().Health.Ready, true))
	})
}

func TestTheGatewaysOwnLagIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := monitor(t)
		ready := m.State()
		m.lag.Store(int64(3 * time.Second))
		time.Sleep(2 * time.Minute)
		check(t, errors.Join(equal(m.State(), ready), equal(m.requests.Load() > 5, true)))

		// It delays the verdict on a frozen member, but not for ever.
		m.answerWith(hang)
		time.Sleep(4 * time.Minute)
		check(t, equal(m.State().Health.Message, "no answer in time"))
	})
}

func TestAFrozenMemberIsNamedInTime(t *testing.T) {
	for after := range 6 {
		synctest.Test(t, func(t *testing.T) {
			m := monitor(t)
			repeat(time.Duration(after)*time.Second, func() { check(t, do(t, m.Member, listOf("pods"))) })
			m.answerWith(hang)
			frozen := time.Now()
			awaitReason(t, m.Member, member.ReasonNotReachable)
			check(t, atMost("time", time.Since(frozen), 11*time.Second))
		})
	}
}

func TestOtherRepliesGiveAProbeMoreTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := monitor(t)
		ready := m.State()
		m.answerWith(func(_ http.ResponseWriter, r *http.Request) bool {
			return r.URL.Path == "/readyz" && !wakeup.Sleep(r.Context(), 12*time.Second)
		})
		list := func() { check(t, do(t, m.Member, listOf("pods"))) }
		repeat(20*time.Second, list)
		check(t, equal(m.State(), ready))

		m.answerWith(func(w http.ResponseWriter, r *http.Request) bool { return r.URL.Path == "/readyz" && hang(w, r) })
		repeat(35*time.Second, list)
		check(t, equal(m.State().Health.Reason, member.ReasonNotReachable))
	})
}

func TestFirstChecksAreSpreadAndWaitForNoSilentMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, config := runSet(t, member.Options{ProbeInterval: time.Hour}), newMemoryServer(t, nil).config()
		var dials atomic.Int32
		config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
			dials.Add(1)
			<-ctx.Done()
			return nil, ctx.Err()
		}
		for i := range 200 {
			set.Apply(specOf(fmt.Sprint(i), config))
		}
		synctest.Wait()
		check(t, equal(dials.Load(), 64))
		time.Sleep(350 * time.Millisecond)
		check(t, equal(dials.Load(), 200))
	})
}
