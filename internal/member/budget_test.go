package member_test

import (
	"context"
	"errors"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/member"
)

func listOf(resource string) member.Request {
	return member.Request{AsGateway: true, Verb: "list", Resource: corev1.SchemeGroupVersion.WithResource(resource)}
}

func madeUpReview() member.Request {
	return member.Request{
		Caller: admin(), Budgeted: true, Verb: "create", Body: []byte("{}"),
		Resource: authorizationv1.SchemeGroupVersion.WithResource("selfsubjectaccessreviews"),
	}
}

// keepSending has several senders repeat a request until the test ends, and counts those that were admitted.
func keepSending(t *testing.T, conn *member.Conn, senders int, r member.Request) *atomic.Int32 {
	var sent atomic.Int32
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	for range senders {
		wg.Go(func() {
			for r := r; t.Context().Err() == nil; {
				ctx, cancel := context.WithCancel(t.Context())
				r.Admitted = func() {
					sent.Add(1)
					time.AfterFunc(4*time.Second, cancel)
				}
				if resp, err := conn.Do(ctx, r); err == nil {
					_ = resp.Body.Close()
				}
				cancel()
			}
		})
	}
	return &sent
}

// expectRates waits for settle, and then checks that each counter grows at a rate from least to most.
func expectRates(t *testing.T, settle time.Duration, least, most float64, counters ...*atomic.Int32) {
	t.Helper()
	time.Sleep(settle)
	for _, counter := range counters {
		counter.Store(0)
	}
	time.Sleep(4 * time.Second)
	for i, counter := range counters {
		if got := float64(counter.Load()) / 4; got < least || got > most {
			t.Errorf("sender %d got %v requests a second, want %v to %v", i, got, least, most)
		}
	}
}

func TestTheQueuesOfTheBudgetTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := connect(t, member.Options{QPS: 30, Burst: 5, ProbeInterval: time.Hour}, newMemoryServer(t, nil).config())
		reviews := keepSending(t, conn, 25, madeUpReview())
		expectRates(t, time.Second, 29, 31, reviews)
		roles := member.Request{AsGateway: true, Verb: "watch", Resource: rbacv1.SchemeGroupVersion.WithResource("roles")}
		expectRates(t, time.Second, 9, 11, reviews, keepSending(t, conn, 25, listOf("pods")), keepSending(t, conn, 1, roles))
	})
}

func TestChecksAndCallersDoNotWaitForTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryServer(t, func(_ http.ResponseWriter, r *http.Request) bool {
			if path.Base(r.URL.Path) == "selfsubjectaccessreviews" && r.URL.RawQuery == "" {
				<-r.Context().Done()
			}
			return false
		})
		m := add(runSet(t, member.Options{QPS: 1, Burst: 2, MaxInFlight: 1, ProbeInterval: time.Hour}), specOf("east", s.config()))
		conn := awaitReason(t, m, member.ReasonReady).Conn
		sent := keepSending(t, conn, 5, madeUpReview())
		synctest.Wait()
		use, _ := conn.Budget()
		check(t, errors.Join(equal(sent.Load(), 2), equal(use, member.BudgetUse{QPS: 1, Waiting: 3})))

		began := time.Now()
		check(t, do(t, m, member.Passthrough(admin(), newRequest(t, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews?own", nil))))
		check(t, do(t, m, member.Request{Caller: alice(), Verb: "list", Resource: pods}))
		check(t, errors.Join(equal(m.AwaitProbe(t.Context()), true), equal(time.Since(began), 0)))
	})
}

func TestTheQueueOfTheBudgetIsBoundedAndEndsWithTheMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := runSet(t, member.Options{QPS: 0.01, Burst: 1, ProbeInterval: time.Hour})
		m := add(set, specOf("east", newMemoryServer(t, nil).config()))
		conn := awaitReason(t, m, member.ReasonReady).Conn
		check(t, do(t, m, listOf("pods")))
		var refused atomic.Int32
		for range 4097 {
			go func() {
				if err := conn.ReadJSON(t.Context(), listOf("pods"), 0, nil); apierrors.IsTooManyRequests(err) {
					refused.Add(1)
				}
			}()
		}
		synctest.Wait()
		check(t, equal(refused.Load(), 1))
		set.Remove("east")
		synctest.Wait()
		check(t, equal(refused.Load(), 4097))
	})
}

func TestTheBudgetShrinksWhileTheMemberIsOverloaded(t *testing.T) {
	const noReply = -1
	for _, code := range []int32{http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusGatewayTimeout, noReply} {
		synctest.Test(t, func(t *testing.T) {
			var answer atomic.Int32
			answer.Store(code)
			conn := connect(t, member.Options{QPS: 32, Burst: 32, ProbeInterval: time.Hour}, newMemoryServer(t, func(w http.ResponseWriter, r *http.Request) bool {
				if path.Dir(r.URL.Path) != "/api/v1" {
					return false
				}
				if code := answer.Load(); code == noReply {
					<-r.Context().Done()
				} else {
					w.WriteHeader(int(code))
				}
				return true
			}).config())
			counters := []*atomic.Int32{keepSending(t, conn, 4, listOf("pods")), keepSending(t, conn, 4, listOf("nodes"))}
			expectRates(t, 20*time.Second, 0.5, 1.5, counters...)
			if use, _ := conn.Budget(); use.QPS >= 32 {
				t.Errorf("after answers of %d the budget is %+v", code, use)
			}
			answer.Store(http.StatusOK)
			expectRates(t, 14*time.Second, 15, 17, counters...)
		})
	}
}

func TestOneOverloadedTypeLeavesTheBudgetToTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := connect(t, member.Options{QPS: 32, Burst: 4, ProbeInterval: time.Hour}, newMemoryServer(t, func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/api/v1/pods" {
				w.WriteHeader(http.StatusTooManyRequests)
			}
			return r.URL.Path == "/api/v1/pods"
		}).config())
		expectRates(t, 8*time.Second, 0.5, 1.5, keepSending(t, conn, 3, listOf("pods")))
		expectRates(t, 0, 30, 33, keepSending(t, conn, 1, listOf("nodes")))
	})
}
