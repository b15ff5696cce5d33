package access_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

const selfReviewRule = `{"verbs":["create"],"apiGroups":["authorization.k8s.io"],"resources":["selfsubjectrulesreviews"]}`

// listRules has a member answer every rules review with a status.
func (s *server) listRules(status string) {
	s.Intercept(func(r cachetest.Request) (*http.Response, error) {
		if r.Resource != "selfsubjectrulesreviews" {
			return nil, nil
		}
		return cachetest.Reply(http.StatusCreated, json.RawMessage(`{"status":`+status+`}`)), nil
	})
}

func TestRulesAreMatchedAsRBACDoes(t *testing.T) {
	for rules, want := range map[string]struct{ list, getWeb string }{
		`{"verbs":["*"],"apiGroups":["*"],"resources":["*"]}`:                                                               {"*", "*"},
		`{"verbs":["list"],"apiGroups":[""],"resources":["secrets","pods"]}`:                                                {"*", "-"},
		`{"verbs":["get","list"],"apiGroups":[""],"resources":["pods"],"resourceNames":["web"]}`:                            {"-", "*"},
		`{"verbs":["*"],"apiGroups":[""],"resources":["pods"],"resourceNames":["*"]}`:                                       {"-", "-"},
		`{"verbs":["*"],"apiGroups":[""],"resources":["pods/log","pods/*","*/status","pod*","Pods"]}`:                       {"-", "-"},
		`{"verbs":["*"],"apiGroups":["metrics.k8s.io"],"resources":["pods"]}`:                                               {"-", "-"},
		`{"verbs":["*"],"resources":["pods"]}`:                                                                              {"-", "-"},
		`{"verbs":["watch","LIST","update"],"apiGroups":[""],"resources":["pods"]}`:                                         {"-", "-"},
		`{"verbs":["list"],"apiGroups":[""],"resources":["nodes"]},{"verbs":["get"],"apiGroups":[""],"resources":["pods"]}`: {"-", "*"},
	} {
		t.Run(rules, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.remove("west")
				f.east.listRules(`{"resourceRules":[` + selfReviewRule + `,` + rules + `]}`)
				f.expect(listPods("a"), "east="+want.list)
				f.expect(getPod("web"), "east="+want.getWeb)
				f.east.expectReviews()
			})
		})
	}
}

func TestRulesDecideOnlyIfTheyAreAllThatDoes(t *testing.T) {
	const pods = `{"verbs":["*"],"apiGroups":[""],"resources":["pods"]}`
	const both = `"resourceRules":[` + selfReviewRule + `,` + pods + `]`
	master := &user.DefaultInfo{Name: "ann", Groups: []string{user.SystemPrivilegedGroup}}
	for name, c := range map[string]struct {
		status string
		caller user.Info
		decide bool
	}{
		"complete":                    {`{` + both + `}`, ann(), true},
		"a missing role":              {`{` + both + `,"evaluationError":"role.rbac.authorization.k8s.io \"x\" not found"}`, ann(), true},
		"incomplete":                  {`{` + both + `,"incomplete":true}`, ann(), false},
		"another error":               {`{` + both + `,"evaluationError":"the cache is cold"}`, ann(), false},
		"no rule for the review":      {`{"resourceRules":[` + pods + `]}`, ann(), false},
		"no status":                   {`null`, ann(), false},
		"a malformed status":          {`{` + both + `,"incomplete":"yes"}`, ann(), false},
		"a scoped token":              {`{` + both + `}`, &user.DefaultInfo{Name: "ann", Extra: map[string][]string{"scopes.authorization.openshift.io": {"user:info"}}}, false},
		"a master with some rules":    {`{` + both + `}`, master, false},
		"a master with all the rules": {`{"resourceRules":[{"verbs":["*"],"apiGroups":["*"],"resources":["*"]}]}`, master, true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.remove("west")
				f.east.reconnect(func(s *member.Spec) { s.Impersonator = s.Config })
				f.east.listRules(c.status)
				attrs := listPods("a")
				attrs.Caller = c.caller
				f.expect(attrs, map[bool]string{true: "east=*", false: "east=-"}[c.decide])
			})
		})
	}
}

// ABAC's rules look like RBAC's in a review, and so do those of a group that a proxy adds.
func TestRulesThatNoBindingExplainsAreRenewedWithinAMinute(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.set(func(s *script) { s.grants = []rule{{namespace: "a"}} })
		newTeam(f, 0) // whose answers serve the checks of the member's authorizers
		watch := f.open(request(access.Watch, "a"))
		p := f.wait(watch)
		f.is(p, "east=*")
		cachetest.Advance(10 * time.Second)
		f.east.set(func(s *script) { s.grants = nil })
		f.expectChange(p, time.Minute)
		f.is(watch.Peek(f.members), "east=-")
	})
}

func TestANewWebhookIsNoticedWithinAMinute(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		team := newTeam(f, 0)
		f.expect(getPod("web"), "east=*")
		f.east.set(func(s *script) {
			s.webhook, s.denies = true, []rule{{name: "web"}}
			for i := range teamSize {
				s.denies = append(s.denies, s.denies[0])
				s.denies[i+1].name, s.denies[i+1].subject.Name = "", teammate(i).GetName()
			}
		})
		cachetest.Advance(time.Minute)
		for _, watch := range team.watches {
			if p := watch.Peek(f.members); !p.Nothing() {
				f.Fatalf("a watch still has %q", f.describe(p))
			}
		}
		f.becomes(getPod("web"), "east=-", time.Second)
	})
}

func TestABindingThatComesAndGoesUnseenLeavesNoRight(t *testing.T) {
	simulate(t, func(f *fixture) {
		watch := f.open(request(access.Watch, "a"))
		f.wait(watch)
		mend := f.east.Fail(isRBAC, http.StatusTooManyRequests)
		f.east.CutWatches()
		f.east.set(func(s *script) { s.grants = []rule{{}} })
		cachetest.Advance(10 * time.Second)
		p := watch.Peek(f.members)
		f.is(p, "east=* west=-")
		f.east.set(func(s *script) { s.grants = nil })
		mend()
		f.expectChange(p, 10*time.Second)
	})
}
