package access_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
)

func TestRequestsShareAnAnswer(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		f.east.set(func(s *script) { s.latency = 100 * time.Millisecond })
		for range 5 {
			f.open(listPods("a")).Peek(f.members)
		}
		f.expect(listPods("a"), "east=* west=-")
		f.expect(listPods("a"), "east=* west=-")
		f.expect(request(access.Watch, "a"), "east=* west=-")
		f.expect(getPod("web"), "east=* west=-")
		f.east.expectReviews("rules a")
	})
}

func TestAnAnswerServesNoOtherCallerOrRequest(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{verbs: only(access.List)})
		f.expect(listPods("a"), "east=* west=-")
		for _, change := range []func(*access.Attributes){
			func(a *access.Attributes) { a.Caller = &user.DefaultInfo{Name: "bob"} },
			func(a *access.Attributes) { a.Verb = access.Get },
			func(a *access.Attributes) { a.Verb = access.Watch },
			func(a *access.Attributes) { a.Resource.GVR.Resource = "secrets" },
		} {
			attrs := listPods("a")
			change(&attrs)
			f.expect(attrs, "east=- west=-")
		}
	})
}

func TestAnswersAreRenewedAndExpire(t *testing.T) {
	for name, c := range map[string]struct {
		script          script
		review          string
		renewed, expiry time.Duration
	}{
		"with RBAC alone":      {script{}, "rules a", 40 * time.Second, 53 * time.Second}, // its answer is 5 seconds old
		"with a webhook":       {script{webhook: true}, "list a", 45 * time.Second, 58 * time.Second},
		"without watched RBAC": {script{forbidden: []string{"clusterroles"}}, "rules a", 5 * time.Second, 9 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.east.set(func(s *script) { *s = c.script })
				f.east.bind("all", rule{})
				f.settle(listPods("a"))
				f.east.set(func(s *script) { s.code = http.StatusInternalServerError })
				f.holds(listPods("a"), "east=* west=-", c.renewed-step)
				f.east.expectReviews()
				f.holds(listPods("a"), "east=* west=-", step)
				f.east.expectReviews(c.review)
				f.holds(listPods("a"), "east=* west=-", c.expiry-c.renewed-2*step)
				f.becomes(listPods("a"), "east=-!Unreviewed west=-", 2*step)
			})
		})
	}
}

func TestAnUnusedAnswerIsNotRenewedAndNotUsedPastItsAge(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.set(func(s *script) { s.webhook, s.grants = true, []rule{{}} })
		f.settle(listPods("a"))
		f.east.set(func(s *script) { s.grants = nil })
		cachetest.Advance(58 * time.Second)
		f.east.expectReviews()
		f.expect(listPods("a"), "east=- west=-")
	})
}

func TestFailedReviewsAreRepeatedAfterGrowingPauses(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.set(func(s *script) { s.code = http.StatusInternalServerError })
		f.loadRBAC()
		f.holds(listPods("a"), "east=-!Unreviewed west=-", time.Second-step)
		f.east.expectReviews("rules a")
		f.holds(listPods("a"), "east=-!Unreviewed west=-", 2*time.Second-step)
		f.east.expectReviews("rules a")
		f.east.set(func(s *script) { s.code = 0 })
		f.becomes(listPods("a"), "east=- west=-", 2*step)
	})
}

func TestARevokedRightEndsInTime(t *testing.T) {
	unbind := func(s *server) { s.unbind("a") }
	ungrant := func(s *server) { s.set(func(s *script) { s.grants = nil }) }
	webhook := []rule{{namespace: "a"}}
	for name, c := range map[string]struct {
		script script
		revoke func(*server)
		within time.Duration
	}{
		"binding deleted":              {script{}, unbind, time.Second},
		"role edited":                  {script{}, func(s *server) { s.editRole("a", access.Get) }, time.Second},
		"authorizer behind its RBAC":   {script{lag: 1900 * time.Millisecond}, unbind, 3 * time.Second},
		"RBAC not watched":             {script{forbidden: []string{"rolebindings"}}, unbind, 10 * time.Second},
		"webhook":                      {script{webhook: true, grants: webhook}, ungrant, time.Minute},
		"webhook and RBAC not watched": {script{webhook: true, grants: webhook, forbidden: []string{"roles"}}, ungrant, 10 * time.Second},
	} {
		for _, verb := range []access.Verb{access.List, access.Watch} {
			t.Run(fmt.Sprint(name, "/", verb), func(t *testing.T) {
				simulate(t, func(f *fixture) {
					if !c.script.webhook {
						f.east.bind("a", rule{namespace: "a"})
					}
					f.east.set(func(s *script) { *s = c.script })
					attrs := request(verb, "")
					f.settle(attrs)
					f.expect(attrs, "east=a west=-")
					if verb == access.List {
						c.revoke(f.east)
						f.becomes(attrs, "east=- west=-", c.within)
						return
					}
					// A watch makes no further request: it must be told.
					watch := f.open(attrs)
					p := f.wait(watch)
					c.revoke(f.east)
					for end := time.Now().Add(c.within); f.describe(p) != "east=- west=-"; p = watch.Peek(f.members) {
						f.expectChange(p, time.Until(end))
					}
				})
			})
		}
	}
}

func TestOnlyAChangeForTheCallerCausesAnAccessReview(t *testing.T) {
	const robot = "system:serviceaccount:a:robot"
	for name, c := range map[string]struct {
		subject  rbacv1.Subject
		concerns bool
	}{
		"user":                      {rbacv1.Subject{Kind: "User", Name: robot}, true},
		"group":                     {rbacv1.Subject{Kind: "Group", Name: "dev"}, true},
		"everybody":                 {rbacv1.Subject{Kind: "Group", Name: user.AllAuthenticated}, true},
		"service account":           {rbacv1.Subject{Kind: "ServiceAccount", Name: "robot"}, true},
		"service accounts":          {rbacv1.Subject{Kind: "Group", Name: "system:serviceaccounts:a"}, true},
		"account of the same name":  {rbacv1.Subject{Kind: "ServiceAccount", Name: "robot", Namespace: "b"}, false},
		"user named like the group": {rbacv1.Subject{Kind: "User", Name: "dev"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.east.set(func(s *script) { s.webhook = true })
				attrs := listPods("b")
				attrs.Caller = &user.DefaultInfo{Name: robot, Groups: []string{"dev"}}
				f.settle(attrs)
				var want []string
				if c.concerns {
					want = []string{"list b"}
				}
				for _, change := range []func(){
					func() { f.east.bind("x", rule{namespace: "a", subject: c.subject}) },
					func() { f.east.editRole("x", access.Get) },
					func() { f.east.unbind("x") },
				} {
					change()
					for _, pause := range []time.Duration{step, 2 * time.Second} {
						cachetest.Advance(pause)
						f.expect(attrs, "east=- west=-")
						f.east.expectReviews(want...)
					}
				}
				f.west.expectReviews()
			})
		})
	}
}

func TestGraceIsForAMemberThatCannotBeReached(t *testing.T) {
	const grace = 30 * time.Second
	answer := func(code int) func(*fixture) {
		return func(f *fixture) { f.east.set(func(s *script) { s.code = code }) }
	}
	for name, c := range map[string]struct {
		fail   func(*fixture)
		stands time.Duration
	}{
		"down":              {func(f *fixture) { f.east.Stop() }, grace},
		"all hangs":         {func(f *fixture) { f.east.Hang(func(cachetest.Request) bool { return true }) }, grace},
		"reviews hang":      {func(f *fixture) { f.east.set(func(s *script) { s.latency = forever }) }, 9 * time.Second},
		"bad gateway":       {answer(http.StatusBadGateway), 9 * time.Second},
		"internal error":    {answer(http.StatusInternalServerError), 9 * time.Second},
		"too many requests": {answer(http.StatusTooManyRequests), 9 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulateWith(t, access.Options{Grace: grace}, func(f *fixture) {
				f.east.set(func(s *script) { s.forbidden = []string{"roles"} })
				f.east.bind("all", rule{})
				f.settle(listPods("a"))
				c.fail(f)
				f.holds(listPods("a"), "east=* west=-", c.stands-step)
				f.becomes(listPods("a"), "east=-!Unreviewed west=-", step)
			})
		})
	}
}

func TestAReadyMemberGetsNoGraceHoweverItsReviewsFail(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		f.settle(request(access.Watch, "a"))
		watch := f.open(request(access.Watch, "a"))
		p := f.wait(watch)
		ofRights := func(r cachetest.Request) bool { return strings.HasSuffix(r.APIGroup, "authorization.k8s.io") }
		undo := f.east.Fail(ofRights, http.StatusServiceUnavailable)
		f.east.CutWatches()
		f.east.unbind("all")
		const gap = "east=-!Unreviewed west=-"
		for end := time.Now().Add(10 * time.Second); f.describe(p) != gap; p = watch.Peek(f.members) {
			f.expectChange(p, time.Until(end))
		}
		for _, code := range []int{http.StatusBadGateway, http.StatusInternalServerError, http.StatusGatewayTimeout} {
			undo()
			undo = f.east.Fail(ofRights, code)
			f.holds(listPods("a"), gap, 20*time.Second)
		}
	})
}

func TestAnAnswerFromBeforeAnRBACChangeGetsNoGrace(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		f.settle(listPods("a"))
		f.east.unbind("all")
		cachetest.Advance(step)
		f.east.Stop()
		f.becomes(listPods("a"), "east=-!Unreviewed west=-", 10*time.Second)
		cachetest.Advance(4 * time.Minute) // the change is remembered for as long as the grace lasts
		f.expect(listPods("a"), "east=-!Unreviewed west=-")
	})
}

func TestARebuiltConnectionVoidsAnswers(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		f.settle(listPods("a"))
		f.east.set(func(s *script) { s.latency = time.Second })
		f.poll(listPods("b"))
		cachetest.Advance(500 * time.Millisecond)
		f.east.reconnect(nil)
		f.is(f.peek(listPods("a")), "east=-!Unreviewed west=-")
		// A reply that is still on its way over the old connection does not count either.
		f.holds(listPods("b"), "east=-!Unreviewed west=-", time.Second-step)
	})
}

func TestAStartingMembersRefusalsDoNotEndTheGrace(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		f.settle(listPods("a"))
		f.east.Fail(func(r cachetest.Request) bool { return r.Resource != "selfsubjectreviews" }, http.StatusForbidden)
		cachetest.Advance(time.Minute)
		f.holds(listPods("a"), "east=* west=-", 2*time.Second)
		cachetest.Advance(4*time.Minute + 10*time.Second)
		f.expect(listPods("a"), "east=-!Unreviewed west=-")
	})
}

func TestAMemberThatIsSlowWithItsErrorsGetsNoGrace(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.set(func(s *script) { s.forbidden = []string{"roles"} })
		f.east.bind("all", rule{})
		f.settle(listPods("a"))
		f.east.unbind("all")
		f.east.set(func(s *script) { s.code, s.latency = http.StatusInternalServerError, 3*time.Second })
		f.becomes(listPods("a"), "east=-!Unreviewed west=-", 10*time.Second)
		f.holds(listPods("a"), "east=-!Unreviewed west=-", 20*time.Second)
	})
}

func TestADecisionWithinTheAuthorizersLagGetsGraceOnlyOnceRenewed(t *testing.T) {
	for renewed, want := range map[bool]string{false: "east=-!Unreviewed west=-", true: "east=* west=-"} {
		t.Run(fmt.Sprint("renewed=", renewed), func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.east.bind("all", rule{})
				f.east.set(func(s *script) { s.lag = 1900 * time.Millisecond })
				f.settle(listPods("a"))
				if renewed {
					f.east.bind("other", rule{namespace: "b"})
				} else {
					f.east.unbind("all")
				}
				cachetest.Advance(1800 * time.Millisecond)
				f.expect(listPods("a"), "east=* west=-")
				cachetest.Advance(time.Second)
				if renewed {
					f.poll(listPods("a"))
				}
				f.east.Stop()
				cachetest.Advance(10 * time.Second)
				f.expect(listPods("a"), want)
				cachetest.Advance(4 * time.Minute)
				f.expect(listPods("a"), want)
			})
		})
	}
}

func TestADecisionThatMayPredateMissedRBACEventsGetsNoGrace(t *testing.T) {
	for name, c := range map[string]struct {
		askAfter time.Duration
		want     string
	}{
		"asked before the loss":        {0, "east=-!Unreviewed west=-"},
		"asked while no event is read": {time.Second / 2, "east=-!Unreviewed west=-"},
		"asked after the reads resume": {8 * time.Second, "east=* west=-"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.east.set(func(s *script) { s.webhook = true })
				f.east.bind("all", rule{})
				f.settle(listPods("a"))
				// The change log drops an event before the Checker has read it.
				f.east.bind("first", rule{namespace: "c", subject: rbacv1.Subject{Kind: "User", Name: "bob"}})
				synctest.Wait()
				f.east.bind("other", rule{namespace: "b", subject: rbacv1.Subject{Kind: "User", Name: "bob"}})
				synctest.Wait()
				f.Cache.Find(cachetest.RoleBindings).Store.Forget(f.Cache.Clock().Now())
				if c.askAfter > 0 {
					cachetest.Advance(c.askAfter)
					f.is(f.poll(listPods("a")), "east=* west=-")
				}
				f.east.Stop()
				cachetest.Advance(10 * time.Second)
				f.expect(listPods("a"), c.want)
			})
		})
	}
}
