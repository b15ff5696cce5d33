package access_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

func TestPermissionsAllowObjectsByClusterAndNamespace(t *testing.T) {
	simulate(t, func(f *fixture) {
		for _, s := range []*server{f.east, f.west} {
			for _, namespace := range []string{"a", "b", "c"} {
				s.Put(cachetest.Pods, namespace, "web", nil)
			}
		}
		lease, err := f.Cache.Open(cachetest.Pods, "")
		if err != nil {
			f.Fatal(err)
		}
		defer lease.Release()
		expect := func(objects string, namespaces ...string) {
			f.Helper()
			cachetest.Advance(step)
			p := f.ask(listPods(""))
			var shown []string
			for _, m := range f.members() {
				for _, e := range lease.Store.Entries(m.Cluster) {
					if p.Allows(e, access.Latest) {
						shown = append(shown, m.Name+"/"+e.Namespace())
					}
				}
			}
			slices.Sort(shown)
			if strings.Join(shown, " ") != objects || !slices.Equal(p.Namespaces(), namespaces) || p.Everything() {
				f.Errorf("got %q in %q, want %q in %q", shown, p.Namespaces(), objects, namespaces)
			}
		}
		expect("")
		f.east.bind("c", rule{namespace: "c"})
		f.west.bind("a", rule{namespace: "a"})
		expect("east/c west/a", "a", "c")
		f.west.bind("all", rule{})
		expect("east/c west/a west/b west/c")
	})
}

func TestSinceMovesOnlyWhenTheGrantDoes(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("a", rule{namespace: "a"})
		list := f.ask(listPods(""))
		watch := f.open(request(access.Watch, ""))
		first := f.wait(watch)
		f.east.bind("b", rule{namespace: "b", verbs: only(access.Get)})
		cachetest.Advance(time.Minute)
		if first.Since != list.Since || first.Stale() {
			f.Fatalf("Since went from %d to %d, and Stale is %t, without a change", list.Since, first.Since, first.Stale())
		}

		// A list must not be continued across a change to the right to watch either.
		before := f.Cache.Clock().Now()
		f.east.editRole("a", access.List)
		f.expectChange(first, time.Second)
		next := watch.Peek(f.members)
		f.is(next, "east=- west=-")
		if next.Since <= before || next.Since > f.Cache.Clock().Now() || next.Stale() || f.ask(listPods("")).Since != next.Since {
			f.Errorf("Since is %d after a change that followed %d", next.Since, before)
		}
	})
}

func TestAnAnswerThatExpiresUnseenIsNoChange(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		before := f.ask(listPods("a"))
		cachetest.Advance(time.Minute)
		if after := f.ask(listPods("a")); after.Since != before.Since {
			f.Errorf("Since went from %d to %d", before.Since, after.Since)
		}
	})
}

func TestAWatchLearnsOfALateAnswerAndOfAnExpiredOne(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.west.set(func(s *script) { s.grants, s.latency, s.forbidden = []rule{{}}, forever, []string{"roles"} })
		watch, start := f.open(request(access.Watch, "a")), time.Now()
		p := f.wait(watch)
		f.is(p, "east=- west=-!Unreviewed")
		if !p.Unknown()[0].Since.Equal(start) {
			f.Errorf("the gap is since %v, want %v", p.Unknown()[0].Since, start)
		}
		for _, c := range []struct {
			code int
			want string
		}{{0, "east=- west=*"}, {http.StatusInternalServerError, "east=- west=-!Unreviewed"}} {
			f.west.set(func(s *script) { s.latency, s.code = 0, c.code })
			f.expectChange(p, 10*time.Second)
			since, version := p.Since, f.Cache.Clock().Now()
			p = watch.Peek(f.members)
			f.is(p, c.want)
			if late := c.code == 0; (p.Since == since) != late || p.LastChange(access.Latest) <= since || p.LastChange(access.Latest) > version {
				f.Errorf("on the way to %q, Since went from %d to %d, with the additions %v", c.want, since, p.Since, p.Additions(0))
			}
		}
	})
}

func TestOnlyOpenWatchesKeepAnswersFresh(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.ask(request(access.Watch, "a"))
		f.east.takeReviews()
		cachetest.Advance(time.Minute)
		f.east.expectReviews()
	})
}

func TestMembersComeAndGo(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		watch := f.open(request(access.Watch, "a"))
		p := f.wait(watch)
		after := func(want string, moves bool) {
			f.Helper()
			next := f.wait(watch)
			f.is(next, want)
			if (next.Since > p.Since) != moves {
				f.Errorf("%s: Since went from %d to %d", want, p.Since, next.Since)
			}
			p = next
		}
		f.remove("west")
		after("east=*", false)
		f.add("north")
		after("east=* north=-", false)
		f.add("south").bind("all", rule{})
		after("east=* north=- south=*", false)
		f.remove("east")
		after("north=- south=*", true)
		f.add("east")
		after("east=- north=- south=*", false)
	})
}

func TestAdministratorsAreReviewedOnlyWhereTheyAreImpersonated(t *testing.T) {
	master, named := &user.DefaultInfo{Name: "root", Groups: []string{user.SystemPrivilegedGroup}}, member.AsAdministrator(ann())
	for name, c := range map[string]struct {
		spec     func(*member.Spec)
		reviewed []user.Info
	}{
		"one credential":  {nil, nil},
		"an impersonator": {func(s *member.Spec) { s.Impersonator = s.Config }, []user.Info{master, named}},
		"an agent":        {func(s *member.Spec) { s.ImpersonateAdministrators = true }, []user.Info{named}},
	} {
		for i, caller := range []user.Info{master, named, member.AsStored(ann())} {
			t.Run(fmt.Sprint(name, "/", i), func(t *testing.T) {
				simulate(t, func(f *fixture) {
					attrs := listPods("a")
					attrs.Caller = caller
					before := f.open(attrs).Wait(f.Context(), time.Now(), func() []*cache.Member { panic("no member is needed") }, nil)
					f.west.reconnect(c.spec)
					after, reviewed := f.ask(attrs), slices.Contains(c.reviewed, caller)
					if !before.Everything() || after.Everything() == reviewed || (after.Since > before.Since) != reviewed || reviewed && !before.Stale() {
						f.Errorf("got %+v and then %+v", before, after)
					}
					f.east.expectReviews()
					if !reviewed {
						f.is(after, "east=* west=*")
						f.west.expectReviews()
						return
					}
					f.is(after, "east=* west=-")
					f.west.reconnect(nil)
					if last := f.ask(attrs); !last.Everything() || last.Since <= after.Since {
						f.Errorf("got %+v after the exception ended", last)
					}
				})
			})
		}
	}
}

func TestAnAdministratorGetsNothingOfAReviewingMemberThatWasNotAsked(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.west.reconnect(func(s *member.Spec) { s.Impersonator = s.Config })
		for _, attrs := range []access.Attributes{listPods("a"), getPod("web")} {
			attrs.Caller = member.AsAdministrator(ann())
			// An administrator who selects no cluster is not refused, so Nothing is false even then.
			for _, asked := range [][]*cache.Member{f.members()[:1], nil} {
				p := f.open(attrs).Peek(func() []*cache.Member { return asked })
				f.is(p, "east=* west=-")
				if p.Everything() {
					f.Error("Everything is true, although west was not asked")
				}
			}
		}
		f.west.expectReviews()
	})
}

func TestAggregatingNamesTheMembersWithAnAggregatedAPI(t *testing.T) {
	simulate(t, func(f *fixture) {
		metrics := schema.GroupVersion{Group: "metrics.k8s.io", Version: "v1"}
		expect := func(gv schema.GroupVersion, want ...string) {
			f.Helper()
			if got := f.checker.Aggregating(gv); !slices.Equal(got, want) {
				f.Errorf("%s is aggregated in %q, want %q", gv, got, want)
			}
		}
		expect(metrics)
		f.west.Aggregate(metrics)
		f.west.Serve(cachetest.Resource(metrics.WithResource("pods"), "PodMetrics", true))
		cachetest.Advance(15 * time.Second)
		expect(metrics, "west")
		expect(cachetest.Pods.GVR.GroupVersion())
		f.remove("west")
		expect(metrics)
	})
}

func TestKeptAnswersAreBounded(t *testing.T) {
	for name, pressure := range map[string]func(*fixture){
		"by age": func(f *fixture) { cachetest.Advance(12 * time.Minute) },
		"by size": func(f *fixture) {
			long := strings.Repeat("x", 1<<20)
			for i := range 200 {
				check := f.checker.Open(listPods(long[i:]))
				check.Peek(func() []*cache.Member { return nil })
				check.Close()
			}
			cachetest.Advance(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.remove("west")
				f.east.bind("all", rule{})
				watched, unused := f.wait(f.open(request(access.Watch, "a"))), f.ask(listPods("b"))
				cachetest.Advance(time.Second)
				pressure(f)
				// Nothing is known of the time before an answer was forgotten, so Since must move.
				if f.ask(listPods("b")).Since <= unused.Since {
					f.Error("the unused answer was kept")
				}
				if f.ask(listPods("a")).Since != watched.Since {
					f.Error("the watched answer was forgotten")
				}
			})
		})
	}
}

func TestIdentitiesDifferWhereverAMemberCouldTell(t *testing.T) {
	seen := map[access.Identity]bool{}
	for _, caller := range []user.Info{
		ann(), member.AsStored(ann()), &user.DefaultInfo{Name: "an", UID: "n"}, &user.DefaultInfo{Name: "ann", UID: "x"},
		&user.DefaultInfo{Name: "ann", Groups: []string{"x"}}, &user.DefaultInfo{Name: "ann", Groups: []string{"x", "y"}},
		&user.DefaultInfo{Name: "ann", Groups: []string{"xy"}}, &user.DefaultInfo{Name: "ann", Groups: []string{"x1:y"}},
		&user.DefaultInfo{Name: "ann", Extra: map[string][]string{"x": {"y"}}}, &user.DefaultInfo{Name: "ann", Extra: map[string][]string{"x": {"z"}}},
		&user.DefaultInfo{Name: "ann", Extra: map[string][]string{"x": nil, "y": nil}},
	} {
		if seen[access.IdentityOf(caller)] {
			t.Errorf("%+v has another caller's identity", caller)
		}
		seen[access.IdentityOf(caller)] = true
	}
}
