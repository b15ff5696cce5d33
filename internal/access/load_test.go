package access_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const teamSize = 20

// team is callers who have rights in the namespaces a and b of east, and watch three types across all namespaces.
type team struct {
	*fixture
	watches []*access.Check
	shown   []*access.Permissions
}

func teammate(i int) user.Info { return &user.DefaultInfo{Name: fmt.Sprint("user-", i)} }

// newTeam returns once the watches have had a while to settle. Each request to east takes a round trip.
func newTeam(f *fixture, roundTrip time.Duration) *team {
	t := &team{fixture: f}
	f.remove("west")
	f.east.addNamespaces(30)
	f.east.Intercept(func(r cachetest.Request) (*http.Response, error) {
		wakeup.Sleep(r.HTTP.Context(), roundTrip)
		return nil, r.HTTP.Context().Err()
	})
	f.east.bind("root", rule{subject: rbacv1.Subject{Kind: "User", Name: "root"}})
	for i := range teamSize {
		for _, namespace := range []string{"a", "b"} {
			f.east.bind(fmt.Sprint(namespace, i), rule{namespace: namespace, subject: rbacv1.Subject{Kind: "User", Name: teammate(i).GetName()}})
		}
		for _, version := range []string{"v1", "v2", "v3"} {
			attrs := request(access.Watch, "")
			attrs.Caller, attrs.Resource.GVR.Version = teammate(i), version
			t.watches = append(t.watches, f.open(attrs))
			t.watches[len(t.watches)-1].Peek(f.members)
		}
	}
	cachetest.Advance(20 * time.Second)
	for _, watch := range t.watches {
		t.shown = append(t.shown, watch.Peek(f.members))
		f.is(t.shown[len(t.shown)-1], "east=a,b")
	}
	return t
}

// reviewsIn returns how many reviews east gets while some time passes.
func (t *team) reviewsIn(d time.Duration, meanwhile func()) int {
	t.east.takeReviews()
	end := time.Now().Add(d)
	meanwhile()
	cachetest.Advance(time.Until(end))
	return len(t.east.takeReviews())
}

func (t *team) expectNoChange() {
	t.Helper()
	if i := slices.IndexFunc(t.shown, (*access.Permissions).Stale); i >= 0 {
		t.Fatalf("watch %d was told of a change, and now has %q", i, t.describe(t.watches[i].Peek(t.members)))
	}
}

func (t *team) expectAll(want string) {
	t.Helper()
	for _, watch := range t.watches {
		t.is(watch.Peek(t.members), want)
	}
}

func isRBAC(r cachetest.Request) bool { return r.APIGroup == rbacv1.GroupName }

func TestAnIdleTeamCostsOneCheckAndTheSlowChecks(t *testing.T) {
	simulate(t, func(f *fixture) {
		team := newTeam(f, 0)
		if n := len(f.east.takeReviews()); n != 3*teamSize {
			f.Errorf("the first answers took %d reviews, want 3 for each caller", n)
		}
		if n := team.reviewsIn(450*time.Second, func() {}); n != 10 {
			f.Errorf("%d reviews in 450 seconds, want one in 45", n)
		}
		cachetest.Advance(33 * time.Minute)
		reviews := f.east.takeReviews()
		if n := len(slices.DeleteFunc(reviews, func(r string) bool { return r != "rules a" })); n < teamSize || n > 2*teamSize {
			f.Errorf("a namespace was checked %d times in 40 minutes, want about once for each caller", n)
		}
		team.expectNoChange()
	})
}

func TestACutOrARestartEndsNothingAndCostsNextToNoReviews(t *testing.T) {
	restart := func(down time.Duration) func(*fixture) {
		return func(f *fixture) {
			start := f.east.Stop()
			cachetest.Advance(down)
			starting := f.east.Fail(func(cachetest.Request) bool { return true }, http.StatusForbidden)
			start()
			cachetest.Advance(2 * time.Second)
			starting()
		}
	}
	for name, fault := range map[string]func(*fixture){
		"cut":            func(f *fixture) { f.east.CutWatches() },
		"relist":         func(f *fixture) { f.east.ExpireWatches() },
		"restart":        restart(10 * time.Second),
		"a long restart": restart(2 * time.Minute),
	} {
		for _, roundTrip := range []time.Duration{0, 200 * time.Millisecond} {
			t.Run(fmt.Sprint(name, "/", roundTrip), func(t *testing.T) {
				simulate(t, func(f *fixture) {
					team := newTeam(f, roundTrip)
					if n := team.reviewsIn(180*time.Second, func() { fault(f) }); n > 5 {
						f.Errorf("%d reviews, where an idle member gets 4", n)
					}
					team.expectNoChange()
				})
			})
		}
	}
}

func TestARestartOfAMemberWithAWebhookEndsNothing(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.set(func(s *script) { s.webhook, s.latency = true, 200*time.Millisecond })
		f.east.bind("a", rule{namespace: "a"})
		watch := f.open(request(access.Watch, ""))
		f.wait(watch)
		cachetest.Advance(20 * time.Second)
		p := watch.Peek(f.members)
		f.is(p, "east=a west=-")
		start := f.east.Stop()
		cachetest.Advance(2 * time.Minute)
		start()
		cachetest.Advance(time.Minute)
		if p.Stale() {
			f.Errorf("the watch was told of a change, and now has %q", f.describe(watch.Peek(f.members)))
		}
	})
}

func TestAChangeIsReviewedOnlyWhereItChangesRules(t *testing.T) {
	simulate(t, func(f *fixture) {
		team := newTeam(f, 0)
		f.east.takeReviews()
		f.east.bind("again", rule{namespace: "a", subject: rbacv1.Subject{Kind: "User", Name: "user-0"}})
		f.east.bind("bob", rule{namespace: "c", subject: rbacv1.Subject{Kind: "User", Name: "bob"}})
		cachetest.Advance(5 * time.Second)
		f.east.expectReviews()
		team.expectNoChange()

		f.east.unbind("b0")
		cachetest.Advance(5 * time.Second)
		f.east.expectReviews("rules b")
		f.is(team.watches[0].Peek(f.members), "east=a")
		team.shown = team.shown[3:]
		team.expectNoChange()
	})
}

func TestWhileRBACCannotBeWatchedAnswersInUseAreRenewed(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusTooManyRequests} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			simulate(t, func(f *fixture) {
				team := newTeam(f, 200*time.Millisecond)
				mend := f.east.Fail(isRBAC, code)
				// Each answer is renewed every 5 seconds, and the searches get 2 reviews a second.
				if n, limit := team.reviewsIn(2*time.Minute, f.east.CutWatches), 24*3*teamSize+2*120+20; n > limit {
					f.Errorf("%d reviews, want at most %d", n, limit)
				}
				team.expectNoChange()

				f.east.unbind("b0")
				f.expectChange(team.shown[0], 10*time.Second)
				f.is(team.watches[0].Peek(f.members), "east=a")

				mend()
				cachetest.Advance(2 * time.Minute)
				if n := team.reviewsIn(90*time.Second, func() {}); n != 2 {
					f.Errorf("%d reviews once RBAC is watched again, want 2", n)
				}
			})
		})
	}
}

func TestWatchesThatBreakAtOnceConfirmNothing(t *testing.T) {
	simulate(t, func(f *fixture) {
		team := newTeam(f, 0)
		f.east.Intercept(func(r cachetest.Request) (*http.Response, error) {
			if !isRBAC(r) {
				return nil, nil
			} else if r.Verb != "watch" {
				return cachetest.Reply(http.StatusInternalServerError, nil), nil
			}
			body, writer := io.Pipe()
			time.AfterFunc(600*time.Millisecond, func() { writer.CloseWithError(io.ErrUnexpectedEOF) })
			return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: body}, nil
		})
		f.Cleanup(func() { time.Sleep(time.Second) })
		f.east.CutWatches()
		f.east.unbind("b0")
		f.expectChange(team.shown[0], 10*time.Second)
	})
}

func TestTheLoadFallsWhileAMemberStruggles(t *testing.T) {
	for name, c := range map[string]struct {
		script script
		limit  int // of the reviews in a minute, which a healthy member without watched RBAC gets 720 of
	}{
		"429":              {script{code: http.StatusTooManyRequests}, 16},
		"429 with a delay": {script{code: http.StatusTooManyRequests, retryAfter: "20"}, 3},
		"500":              {script{code: http.StatusInternalServerError}, 16},
		"slow errors":      {script{code: http.StatusInternalServerError, latency: 3 * time.Second}, 10},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				team := newTeam(f, 10*time.Millisecond)
				f.east.set(func(s *script) { *s = c.script })
				mend := f.east.Fail(isRBAC, http.StatusTooManyRequests)
				f.east.CutWatches()
				cachetest.Advance(20 * time.Second)
				team.expectAll("east=-!Unreviewed")
				if n := team.reviewsIn(time.Minute, func() {}); n == 0 || n > c.limit {
					f.Errorf("%d reviews in a minute, want up to %d", n, c.limit)
				}
				mend()
				f.east.set(func(s *script) { *s = script{} })
				cachetest.Advance(90 * time.Second)
				team.expectAll("east=a,b")
			})
		})
	}
}

func TestAWebhookThatKeepsFailingIsAskedEverLessOften(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.set(func(s *script) { s.webhook, s.broken = true, true })
		watch := f.open(request(access.Watch, "a"))
		p := f.wait(watch)
		f.is(p, "east=-!Undecided west=-")
		cachetest.Advance(2 * time.Minute)
		f.east.takeReviews()
		cachetest.Advance(time.Minute)
		if n := len(f.east.takeReviews()); n > 4 || p.Stale() {
			f.Errorf("%d reviews in a minute, and Stale is %t", n, p.Stale())
		}
		f.east.set(func(s *script) { s.broken = false })
		cachetest.Advance(time.Minute)
		f.is(watch.Peek(f.members), "east=- west=-")
	})
}

func TestASlowMemberGetsFewerReviewsAtOnce(t *testing.T) {
	simulate(t, func(f *fixture) {
		team := newTeam(f, 0)
		f.east.set(func(s *script) { s.latency = 3 * time.Second })
		f.east.Fail(isRBAC, http.StatusTooManyRequests)
		f.east.CutWatches()
		cachetest.Advance(20 * time.Second)
		if n := team.reviewsIn(time.Minute, func() {}); n > 4*60/3 {
			f.Errorf("%d reviews in a minute, want 4 at a time", n)
		}
		cachetest.Advance(5 * time.Minute)
		for _, watch := range team.watches {
			if got := f.describe(watch.Peek(f.members)); got != "east=a,b" && !strings.Contains(got, "!") {
				f.Errorf("a watch has %q, and no gap", got)
			}
		}
	})
}

func TestReviewsUnderWayAreBounded(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.remove("west")
		f.east.addNamespaces(40)
		f.east.set(func(s *script) { s.webhook, s.latency = true, 10*time.Millisecond })
		f.expect(listPods(""), "east=-")
		if f.east.peak != 8 {
			f.Errorf("a search had %d reviews at once, want 8", f.east.peak)
		}

		f.east.set(func(s *script) { s.latency = forever })
		for i := range 100 {
			f.peek(listPods(fmt.Sprint("other-", i)))
		}
		cachetest.Advance(step)
		if f.east.peak != 12 {
			f.Errorf("a caller had %d reviews at once, want 12", f.east.peak)
		}

		servers := []*server{f.east}
		for i := range 9 {
			servers = append(servers, f.add(fmt.Sprint("more-", i)))
			servers[i+1].set(func(s *script) { s.latency = forever })
		}
		for i := range 50 {
			attrs := getPod("web")
			attrs.Caller = teammate(i)
			f.peek(attrs)
		}
		running := func() (n int) {
			for _, s := range servers {
				s.set(func(*script) { n += s.running })
			}
			return n
		}
		cachetest.Advance(step)
		if n := running(); n != 256 {
			f.Errorf("%d reviews at once, want 256", n)
		}
		// Members that hang hold up no other.
		f.add("north").bind("all", rule{})
		if p := f.ask(getPod("web")); !p.Reaches(f.Cache.Members().Get("north").Cluster) {
			f.Errorf("got %q", f.describe(p))
		}
		cachetest.Advance(5 * time.Second)
		if f.east.peak > 32 {
			f.Errorf("a member had %d reviews at once, want at most 32", f.east.peak)
		}
	})
}

func TestOneCallersFloodHoldsUpNeitherOthersNorRevocations(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.remove("west")
		f.east.set(func(s *script) { s.latency = step })
		f.east.bind("all", rule{})
		f.east.bind("bob", rule{subject: rbacv1.Subject{Kind: "User", Name: "bob"}})
		watched := f.wait(f.open(request(access.Watch, "a")))
		for i := range 2000 {
			f.peek(listPods(fmt.Sprint("n", i)))
		}
		cachetest.Advance(3 * time.Second)
		attrs, start := listPods("a"), time.Now()
		attrs.Caller = &user.DefaultInfo{Name: "bob"}
		f.expect(attrs, "east=*")
		if took := time.Since(start); took > 500*time.Millisecond {
			f.Errorf("another caller waited for %v", took)
		}
		f.east.unbind("all")
		f.expectChange(watched, time.Second)
	})
}

func TestAMemberWhoseRBACNeverArrivesIsSearchedAfterAWhile(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("a", rule{namespace: "a"})
		f.east.Hang(isRBAC)
		watch := f.open(request(access.Watch, ""))
		f.is(f.wait(watch), "east=-!Unreviewed west=-")
		cachetest.Advance(2 * time.Second)
		f.is(watch.Peek(f.members), "east=a west=-")
	})
}

func TestBindingsThatTakeSeveralPassesAreAllFound(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.remove("west")
		for i := range 5000 {
			f.east.Put(cachetest.RoleBindings, "a", fmt.Sprint(i), nil)
		}
		f.east.bind("last", rule{namespace: "c"})
		f.expect(listPods(""), "east=c")
		f.east.expectReviews("rules", "rules c")
	})
}

func TestNoNamespaceIsSearchedWhileRBACIsBeingListed(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("a", rule{namespace: "a"})
		release := f.east.Hang(isRBAC)
		watch := f.open(request(access.Watch, ""))
		f.is(f.wait(watch), "east=-!Unreviewed west=-")
		release()
		cachetest.Advance(10 * time.Second)
		f.is(watch.Peek(f.members), "east=a west=-")
		f.east.expectReviews("rules", "rules a")
	})
}
