package access_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// step is the resolution at which the tests look at time.
	step    = 100 * time.Millisecond
	forever = time.Hour
)

func ann() user.Info { return &user.DefaultInfo{Name: "ann"} }

func only(verb access.Verb) []access.Verb { return []access.Verb{verb} }

func request(verb access.Verb, namespace string) access.Attributes {
	return access.Attributes{Caller: ann(), Resource: cachetest.Pods, Verb: verb, Namespace: namespace}
}

func listPods(namespace string) access.Attributes { return request(access.List, namespace) }

func getPod(name string) access.Attributes {
	attrs := request(access.Get, "a")
	attrs.Name = name
	return attrs
}

// rule is a right to pods. A field that is not set matches everything, except that the subject is then ann.
type rule struct {
	subject                   rbacv1.Subject
	verbs                     []access.Verb
	namespace, name, selector string
}

// matchAny reports whether a rule covers a review, whose one selector may be of labels or fields.
func matchAny(rules []rule, caller string, a *authorizationv1.ResourceAttributes) bool {
	var selector string
	if a.LabelSelector != nil {
		selector = a.LabelSelector.RawSelector
	} else if a.FieldSelector != nil {
		selector = a.FieldSelector.RawSelector
	}
	return a.Resource == "pods" && slices.ContainsFunc(rules, func(r rule) bool {
		return r.appliesTo(caller) && (r.verbs == nil || slices.Contains(r.verbs, access.Verb(a.Verb))) &&
			cmp.Or(r.namespace, a.Namespace) == a.Namespace && cmp.Or(r.name, a.Name) == a.Name && cmp.Or(r.selector, selector) == selector
	})
}

// asRBAC returns the rule as a role has it.
func (r rule) asRBAC() authorizationv1.ResourceRule {
	listed := authorizationv1.ResourceRule{Verbs: []string{"*"}, APIGroups: []string{""}, Resources: []string{"pods"}}
	if r.verbs != nil {
		listed.Verbs = nil
	}
	for _, verb := range r.verbs {
		listed.Verbs = append(listed.Verbs, string(verb))
	}
	if r.name != "" {
		listed.ResourceNames = []string{r.name}
	}
	return listed
}

func (r rule) asRole() any { return map[string]any{"rules": []any{r.asRBAC()}} }

func (r rule) appliesTo(caller string) bool {
	return cmp.Or(r.subject.Name, "ann") == caller || r.subject.Name == user.AllAuthenticated
}

// script says how a member answers reviews. The zero value is a healthy member with RBAC alone.
type script struct {
	// webhook makes the list of a caller's rules incomplete, and broken adds an evaluation error to each refusal.
	webhook, broken bool
	// grants and denies go before RBAC, and show in no RBAC object. Without a webhook, the grants are listed, as those of ABAC are.
	grants, denies []rule
	// code, if set, answers all reviews, and rulesCode the rules reviews.
	code, rulesCode int
	retryAfter      string
	// latency delays each reply, and lag the effect of a deleted binding.
	latency, lag time.Duration
	// forbidden are the resources that the gateway's credential may not read.
	forbidden          []string
	dropsImpersonation bool
}

// server is a member with the namespaces a, b and c, whose authorizers follow a script.
type server struct {
	*cachetest.Member
	fleet       *cachetest.Fleet
	t           *testing.T
	connections int

	mu            sync.Mutex // guards the rest
	script        script
	rescripted    chan struct{}
	bindings      map[string]rule
	reviews       []string
	running, peak int
}

func (s *server) set(change func(*script)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.script)
	close(s.rescripted)
	s.rescripted = make(chan struct{})
}

func (s *server) addNamespaces(n int) {
	for i := range n {
		s.Put(cachetest.Namespaces, "", fmt.Sprintf("n%03d", i), nil)
	}
}

func (r rule) kinds() (role, binding member.Resource) {
	if r.namespace == "" {
		return cachetest.ClusterRoles, cachetest.ClusterRoleBindings
	}
	return cachetest.Roles, cachetest.RoleBindings
}

// bind grants a rule by a role and a binding of one name.
func (s *server) bind(name string, r rule) {
	s.set(func(*script) { s.bindings[name] = r })
	role, binding := r.kinds()
	s.Put(role, r.namespace, name, r.asRole())
	s.Put(binding, r.namespace, name, rbacv1.RoleBinding{
		RoleRef: rbacv1.RoleRef{Kind: role.Kind, Name: name}, Subjects: []rbacv1.Subject{cmp.Or(r.subject, rbacv1.Subject{Kind: "User", Name: "ann"})},
	})
}

func (s *server) editRole(name string, verbs ...access.Verb) {
	r := s.bindings[name]
	r.verbs = verbs
	s.set(func(*script) { s.bindings[name] = r })
	role, _ := r.kinds()
	s.Put(role, r.namespace, name, r.asRole())
}

func (s *server) unbind(name string) {
	r := s.bindings[name]
	_, binding := r.kinds()
	revoke := func() { s.set(func(*script) { delete(s.bindings, name) }) }
	if s.script.lag > 0 {
		time.AfterFunc(s.script.lag, revoke)
	} else {
		revoke()
	}
	s.Delete(binding, r.namespace, name)
}

// reconnect has the gateway build a new connection to the member.
func (s *server) reconnect(edit func(*member.Spec)) {
	s.connections++
	s.fleet.Apply(s.Member, func(spec *member.Spec) {
		spec.Fingerprint = fmt.Sprint(s.connections)
		if edit != nil {
			edit(spec)
		}
	})
}

// allows reports whether ann has a right now.
func (s *server) allows(verb access.Verb, namespace string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.allowsLocked("ann", &authorizationv1.ResourceAttributes{Resource: "pods", Verb: string(verb), Namespace: namespace})
}

func (s *server) allowsLocked(caller string, a *authorizationv1.ResourceAttributes) bool {
	return !matchAny(s.script.denies, caller, a) && (matchAny(s.script.grants, caller, a) || matchAny(slices.Collect(maps.Values(s.bindings)), caller, a))
}

func (s *server) intercept(r cachetest.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case slices.Contains(s.script.forbidden, r.Resource) && r.Verb != "get":
		return cachetest.Reply(http.StatusForbidden, nil), nil
	case r.Resource == "selfsubjectreviews" && s.script.dropsImpersonation:
		return cachetest.Reply(http.StatusCreated, authenticationv1.SelfSubjectReview{}), nil
	case r.APIGroup != authorizationv1.GroupName:
		return nil, nil
	}
	var review struct {
		Spec struct {
			Namespace          string
			ResourceAttributes *authorizationv1.ResourceAttributes
		}
		Status authorizationv1.SubjectAccessReviewStatus `json:"status"`
	}
	if err := json.NewDecoder(r.HTTP.Body).Decode(&review); err != nil {
		return nil, err
	}
	a, text := review.Spec.ResourceAttributes, "rules"
	if validation.IsDNS1123Label(review.Spec.Namespace) == nil {
		text += " " + review.Spec.Namespace
	} else if a != nil {
		text = strings.TrimSpace(a.Verb + " " + a.Namespace + " " + a.Name)
	}
	s.reviews = append(s.reviews, text)
	if err := s.delayLocked(r); err != nil {
		return nil, err
	}
	switch {
	case s.script.code != 0:
		resp := cachetest.Reply(s.script.code, nil)
		resp.Header.Set("Retry-After", s.script.retryAfter)
		return resp, nil
	case a == nil:
		rules := authorizationv1.SelfSubjectRulesReview{Status: s.rulesLocked(r.User, review.Spec.Namespace)}
		return cachetest.Reply(cmp.Or(s.script.rulesCode, http.StatusCreated), rules), nil
	}
	review.Status.Allowed = s.allowsLocked(r.User, a)
	if s.script.broken {
		review.Status.EvaluationError = "the webhook is down"
	}
	return cachetest.Reply(http.StatusCreated, review), nil
}

func (s *server) rulesLocked(caller, namespace string) authorizationv1.SubjectRulesReviewStatus {
	status := authorizationv1.SubjectRulesReviewStatus{Incomplete: s.script.webhook, ResourceRules: []authorizationv1.ResourceRule{
		{Verbs: []string{"create"}, APIGroups: []string{authorizationv1.GroupName}, Resources: []string{"selfsubjectrulesreviews"}},
	}}
	for _, r := range slices.AppendSeq(slices.Clone(s.script.grants), maps.Values(s.bindings)) {
		if r.appliesTo(caller) && cmp.Or(r.namespace, namespace) == namespace {
			status.ResourceRules = append(status.ResourceRules, r.asRBAC())
		}
	}
	return status
}

// delayLocked gives up the lock until a review has taken the script's latency, which may change meanwhile.
func (s *server) delayLocked(r cachetest.Request) error {
	s.running++
	s.peak = max(s.peak, s.running)
	ctx := r.HTTP.Context()
	for began := time.Now(); time.Since(began) < s.script.latency && ctx.Err() == nil; {
		over, rescripted := time.After(s.script.latency-time.Since(began)), s.rescripted
		s.mu.Unlock()
		select {
		case <-over:
		case <-rescripted:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	s.running--
	return ctx.Err()
}

// takeReviews returns the reviews since its last call, sorted. Each is "rules" or a verb, and then any namespace and name.
func (s *server) takeReviews() []string {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	reviews := slices.Sorted(slices.Values(s.reviews))
	s.reviews = nil
	return reviews
}

func (s *server) expectReviews(want ...string) {
	s.t.Helper()
	if got := s.takeReviews(); !slices.Equal(got, want) {
		s.t.Fatalf("%s got the reviews %q, want %q", s.Name, got, want)
	}
}

// fixture is a running Checker over the members east and west.
type fixture struct {
	*testing.T
	*cachetest.Fleet
	checker    *access.Checker
	east, west *server
}

func simulate(t *testing.T, test func(*fixture)) { simulateWith(t, access.Options{}, test) }

// simulateWith runs a test under a fake clock. It fails if a goroutine outlives Checker.Run.
func simulateWith(t *testing.T, opts access.Options, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, Fleet: cachetest.Start(t, cache.Options{})}
		f.east, f.west = f.add("east"), f.add("west")
		opts.Members = f.Set
		f.checker = access.New(f.Cache, opts)
		var running errgroup.Group
		running.Go(func() error { return f.checker.Run(t.Context()) })
		t.Cleanup(func() {
			if err := running.Wait(); err != nil {
				t.Error(err)
			}
		})
		test(f)
	})
}

func (f *fixture) add(name string) *server {
	s := &server{Member: cachetest.NewMember(name), fleet: f.Fleet, t: f.T, rescripted: make(chan struct{}), bindings: map[string]rule{}}
	s.Intercept(s.intercept)
	for _, namespace := range []string{"a", "b", "c"} {
		s.Put(cachetest.Namespaces, "", namespace, nil)
	}
	f.Apply(s.Member)
	return s
}

func (f *fixture) remove(name string) {
	f.Set.Remove(name)
	cachetest.Advance(step)
}

func (f *fixture) members() []*cache.Member { return f.Cache.Members().Items }

// open begins a Check that lasts until the test ends.
func (f *fixture) open(attrs access.Attributes) *access.Check {
	check := f.checker.Open(attrs)
	f.Cleanup(check.Close)
	return check
}

func (f *fixture) wait(check *access.Check) *access.Permissions {
	return check.Wait(f.Context(), time.Now().Add(cache.FirstWait), f.members, nil)
}

// ask makes one request, with a first wait.
func (f *fixture) ask(attrs access.Attributes) *access.Permissions {
	check := f.checker.Open(attrs)
	defer check.Close()
	return f.wait(check)
}

// peek makes one request that does not wait.
func (f *fixture) peek(attrs access.Attributes) *access.Permissions {
	check := f.checker.Open(attrs)
	defer check.Close()
	return check.Peek(f.members)
}

// poll is peek, after the members have had the chance to answer in no time.
func (f *fixture) poll(attrs access.Attributes) *access.Permissions {
	f.peek(attrs)
	synctest.Wait()
	return f.peek(attrs)
}

// settle leaves a decision that is given at this moment, and is long after the last RBAC change.
func (f *fixture) settle(attrs access.Attributes) {
	f.ask(attrs)
	cachetest.Advance(5 * time.Second)
	f.ask(attrs)
	f.east.takeReviews()
	f.west.takeReviews()
}

// loadRBAC has the members' RBAC listed, which a caller's first reviews would otherwise wait for.
func (f *fixture) loadRBAC() {
	f.open(listPods("")).Peek(func() []*cache.Member { return nil })
	cachetest.Advance(step)
}

// describeGrant gives "*" for all, "-" for nothing, and otherwise the namespaces.
func describeGrant(grant access.Grant) string {
	if grant.All {
		return "*"
	}
	return cmp.Or(strings.Join(grant.Namespaces, ","), "-")
}

// describe gives each member's grant and cause, as in "east=a,b west=-!Unreviewed".
func (f *fixture) describe(p *access.Permissions) string {
	causes := map[access.Cause]string{
		access.Unreviewed: "Unreviewed", access.Refused: "Refused", access.Undecided: "Undecided", access.Unenumerated: "Unenumerated", access.Unfinished: "Unfinished",
	}
	var parts []string
	for _, m := range f.members() {
		text := m.Name + "=" + describeGrant(p.Grant(m.Cluster))
		for _, u := range p.Unknown() {
			if u.Cluster == m.Cluster {
				text += "!" + causes[u.Cause]
			}
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, " ")
}

func (f *fixture) is(p *access.Permissions, want string) {
	f.Helper()
	if got := f.describe(p); got != want {
		f.Fatalf("at %s: got %q, want %q", time.Now().Format("04:05.000"), got, want)
	}
	if p.Nothing() == slices.ContainsFunc(f.members(), func(m *cache.Member) bool { return p.Reaches(m.Cluster) }) {
		f.Fatalf("Nothing is %t for %q", p.Nothing(), want)
	}
}

func (f *fixture) expect(attrs access.Attributes, want string) {
	f.Helper()
	f.is(f.ask(attrs), want)
}

// holds wants the same answer at each step, from now until d has passed.
func (f *fixture) holds(attrs access.Attributes, want string, d time.Duration) {
	f.Helper()
	f.is(f.poll(attrs), want)
	for range d / step {
		cachetest.Advance(step)
		f.is(f.poll(attrs), want)
	}
}

// becomes wants an answer at some step, before more than d has passed.
func (f *fixture) becomes(attrs access.Attributes, want string, d time.Duration) {
	f.Helper()
	for ; d > 0 && f.describe(f.poll(attrs)) != want; d -= step {
		cachetest.Advance(step)
	}
	f.is(f.poll(attrs), want)
}

func (f *fixture) expectChange(p *access.Permissions, within time.Duration) {
	f.Helper()
	select {
	case <-p.Changed():
	case <-time.After(within):
		f.Fatalf("still %q after %v", f.describe(p), within)
	}
	if !p.Stale() {
		f.Fatal("Changed is closed, but Stale is false")
	}
}

func (f *fixture) takes(want time.Duration, do func()) {
	f.Helper()
	start := time.Now()
	do()
	if took := time.Since(start); took != want {
		f.Fatalf("took %v, want %v", took, want)
	}
}
