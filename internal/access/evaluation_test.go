package access_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

func TestWhichNamespacesAreReviewed(t *testing.T) {
	for name, c := range map[string]struct {
		script  script
		want    string
		reviews []string
	}{
		"those with a binding": {script{}, "east=a west=-", []string{"rules", "rules a", "rules b"}},
		"all, for a webhook": {
			script{webhook: true, grants: []rule{{namespace: "c"}}}, "east=a,c west=-", []string{"list", "list a", "list b", "list c", "rules"},
		},
		"all, without a list of rules":    {script{rulesCode: http.StatusForbidden}, "east=a west=-", []string{"list", "list a", "list b", "list c", "rules"}},
		"all, without watched RBAC":       {script{forbidden: []string{"rolebindings"}}, "east=a west=-", []string{"rules", "rules a", "rules b", "rules c"}},
		"none, with a cluster-wide right": {script{webhook: true, grants: []rule{{}}}, "east=* west=-", []string{"list", "rules"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.east.set(func(s *script) { *s = c.script })
				f.east.bind("a", rule{namespace: "a"})
				f.east.bind("b", rule{namespace: "b", verbs: only(access.Get)}) // a binding alone is no right
				f.expect(listPods(""), c.want)
				if got := slices.Compact(f.east.takeReviews()); !slices.Equal(got, c.reviews) {
					f.Errorf("reviewed %q, want %q", got, c.reviews)
				}
			})
		})
	}
}

func TestEachCauseIsNamedAndPasses(t *testing.T) {
	for name, c := range map[string]struct {
		script script
		want   string
	}{
		"an error":              {script{code: http.StatusInternalServerError}, "-!Unreviewed"},
		"no reply":              {script{latency: forever}, "-!Unreviewed"},
		"throttled rules":       {script{rulesCode: http.StatusTooManyRequests}, "-!Unreviewed"},
		"no impersonation":      {script{code: http.StatusForbidden}, "-!Refused"},
		"impersonation dropped": {script{dropsImpersonation: true}, "-!Refused"},
		"a broken webhook":      {script{webhook: true, broken: true}, "a!Undecided"},
		"hidden namespaces":     {script{webhook: true, forbidden: []string{"namespaces"}}, "a!Unenumerated"},
		"a slow search":         {script{webhook: true, latency: 1200 * time.Millisecond}, "a!Unfinished"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.east.set(func(s *script) { *s = c.script })
				f.east.bind("a", rule{namespace: "a"})
				f.east.addNamespaces(20)
				f.ask(listPods(""))
				cachetest.Advance(3 * time.Second)
				p := f.ask(listPods(""))
				f.is(p, "east="+c.want+" west=-")
				if refused := p.Unknown()[0].Cause == access.Refused; refused != (p.Refusal() != nil) || member.IsImpersonationFault(p.Refusal()) != c.script.dropsImpersonation {
					f.Errorf("the refusal is %v", p.Refusal())
				}
				if p.Refusal() != nil && !strings.HasPrefix(p.Refusal().Error(), `cluster "east": `) {
					f.Errorf("the refusal does not name its cluster: %v", p.Refusal())
				}
				cachetest.Advance(2 * time.Second)
				f.east.set(func(s *script) { *s = script{} })
				f.becomes(listPods(""), "east=a west=-", 10*time.Second)
			})
		})
	}
}

func TestASlowSearchShowsWhatItHasFoundAndFinishes(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.addNamespaces(100)
		f.east.set(func(s *script) {
			s.webhook, s.latency, s.forbidden = true, 400*time.Millisecond, []string{"roles"}
			s.grants = []rule{{namespace: "a"}, {namespace: "n099"}}
		})
		f.becomes(listPods(""), "east=a!Unfinished west=-", 8*time.Second)
		f.becomes(listPods(""), "east=a,n099 west=-", 8*time.Second)
		f.east.takeReviews()
		// Only what is granted is renewed, until the search is repeated.
		f.holds(listPods(""), "east=a,n099 west=-", time.Minute)
		if got := slices.Compact(f.east.takeReviews()); !slices.Equal(got, []string{"list", "list a", "list n099"}) {
			f.Errorf("renewed %q", got)
		}
		f.east.set(func(s *script) { s.grants = append(s.grants, rule{namespace: "n050"}) })
		f.becomes(listPods(""), "east=a,n050,n099 west=-", 2*time.Minute)
	})
}

func TestAGetIsReviewedByNameOnlyIfTheNameCanMatter(t *testing.T) {
	for name, c := range map[string]struct {
		script  script
		bound   rule
		web, db string
		reviews []string
	}{
		"RBAC allows all": {script{}, rule{}, "*", "*", []string{"rules a"}},
		"RBAC allows one": {script{}, rule{name: "web"}, "*", "-", []string{"rules a"}},
		"a webhook denies one": {
			script{webhook: true, denies: []rule{{name: "db"}}}, rule{}, "*", "-", []string{"get a db", "get a web", "rules a"},
		},
		"the member does not list rules": {
			script{rulesCode: http.StatusNotFound, denies: []rule{{name: "db"}}}, rule{}, "*", "-", []string{"get a db", "get a web", "rules a"},
		},
		"the member fails": {script{code: http.StatusInternalServerError}, rule{}, "-!Unreviewed", "-!Unreviewed", []string{"rules a"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.east.set(func(s *script) { *s = c.script })
				f.east.bind("x", c.bound)
				f.expect(getPod("web"), "east="+c.web+" west=-")
				f.expect(getPod("db"), "east="+c.db+" west=-")
				f.east.expectReviews(c.reviews...)
			})
		})
	}
}

func TestAGeneralRightDoesNotStandInForTheAnswerAboutAName(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.set(func(s *script) { s.webhook, s.grants = true, []rule{{}} })
		f.expect(getPod("web"), "east=* west=-")
		f.east.set(func(s *script) { s.code = http.StatusInternalServerError })
		f.expect(getPod("db"), "east=-!Unreviewed west=-")
	})
}

func TestAReplyThatBothAllowsAndDeniesIsARefusal(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.Intercept(func(r cachetest.Request) (*http.Response, error) {
			if r.Resource != "selfsubjectaccessreviews" {
				return nil, nil
			}
			return cachetest.Reply(http.StatusCreated, json.RawMessage(`{"status":{"allowed":true,"denied":true}}`)), nil
		})
		f.expect(listPods("a"), "east=- west=-")
	})
}

func TestSelectorsAreReviewedOnlyByAWebhookThatRefusedWithoutThem(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("a", rule{namespace: "a"})
		f.east.set(func(s *script) {
			s.webhook, s.grants = true, []rule{{namespace: "b", selector: "team=x"}, {namespace: "c", selector: "spec.nodeName=n"}}
		})
		attrs := listPods("")
		for _, c := range []struct{ labels, fields, want string }{
			{"team=x", "", "a,b"}, {"", "spec.nodeName=n", "a,c"}, {"team=y", "", "a"}, {"", "", "a"},
		} {
			attrs.LabelSelector, attrs.FieldSelector = c.labels, c.fields
			p := f.ask(attrs)
			f.is(p, "east="+c.want+" west=-")
			if got := p.Grant(f.members()[0].Cluster).BySelectors; got != (c.want != "a") {
				f.Errorf("%+v: BySelectors is %t", c, got)
			}
		}
		f.west.expectReviews("rules")
	})
}

func TestAWatchIsToldOfChangesThatConcernItsSelectors(t *testing.T) {
	simulate(t, func(f *fixture) {
		attrs := request(access.Watch, "a")
		attrs.LabelSelector = "team=x"
		watch := f.open(attrs)
		p := f.wait(watch)
		granted := script{webhook: true, grants: []rule{{selector: "team=x"}}}
		for _, c := range []struct {
			script script
			want   string
		}{{granted, "*"}, {script{webhook: true}, "-"}, {granted, "*"}, {script{}, "-"}} {
			f.east.set(func(s *script) { *s = c.script })
			since := p.Since
			for end := time.Now().Add(time.Minute); f.describe(p) != "east="+c.want+" west=-"; p = f.wait(watch) {
				f.expectChange(p, time.Until(end))
			}
			if p.Since <= since {
				f.Errorf("Since stayed when the grant became %q", c.want)
			}
			cachetest.Advance(5 * time.Second)
			p = f.wait(watch)
			if p.Since <= since {
				f.Errorf("Since went back after the grant became %q", c.want)
			}
		}
	})
}

func TestAGrantBetweenTheReviewsOfWatchAndListShowsInBoth(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.set(func(s *script) {
			s.webhook, s.latency = true, step
		})
		list := f.ask(listPods("a"))
		f.is(list, "east=- west=-")
		f.east.set(func(s *script) { s.grants = []rule{{}} })
		watch := f.ask(request(access.Watch, "a"))
		f.is(watch, "east=* west=-")
		if watch.Since <= list.Since {
			f.Error("a watch may continue a list that lacked what it is shown")
		}
	})
}

func TestCachedObjectsNameTheNamespacesThatTheGatewayMayNotList(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.set(func(s *script) {
			s.webhook, s.grants, s.forbidden = true, []rule{{namespace: "c"}}, []string{"namespaces"}
		})
		f.east.Put(cachetest.Pods, "c", "web", nil)
		f.expect(listPods(""), "east=-!Unenumerated west=-")
		lease, err := f.Cache.Open(cachetest.Pods, "")
		if err != nil {
			f.Fatal(err)
		}
		defer lease.Release()
		f.becomes(listPods(""), "east=c west=-", 6*time.Second)
	})
}
