package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	everyConfigMap = "/api/v1/configmaps"
	accessReviews  = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
	rulesReviews   = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
)

func anyReview(c fleettest.Call) bool { return c.Path == accessReviews || c.Path == rulesReviews }

func readRule(resource string, verbs ...string) rbacv1.PolicyRule {
	if len(verbs) == 0 {
		verbs = []string{"get", "list", "watch"}
	}
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: verbs}
}

func userSubject(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.UserKind, Name: name}
}

// grantRule binds rules to a subject in a namespace, or in all for "". Revoke empties the role.
func grantRule(t *testing.T, m *fleettest.Member, ns string, to rbacv1.Subject, rules ...rbacv1.PolicyRule) (revoke func()) {
	t.Helper()
	rbac, meta, subjects := m.Client.RbacV1(), metav1.ObjectMeta{Name: uniqueName("rule")}, []rbacv1.Subject{to}
	role, err := rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
	noError(t, err)
	if ref := (rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}); ns == "" {
		_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}, metav1.CreateOptions{})
	} else {
		_, err = rbac.RoleBindings(ns).Create(t.Context(), &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}, metav1.CreateOptions{})
	}
	noError(t, err)
	return func() {
		role.Rules = nil
		_, err := rbac.ClusterRoles().Update(t.Context(), role, metav1.UpdateOptions{})
		noError(t, err)
	}
}

// rbacReads leaves out the group's discovery, which a member without aggregated discovery is asked for.
func rbacReads(c fleettest.Call) bool {
	return strings.HasPrefix(c.Path, "/apis/"+rbacv1.SchemeGroupVersion.String()+"/")
}

func TestAccessFollowsGrantsAndRevocations(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"watching RBAC", "on a timer"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			g, west, own := gateway, west, []*fleettest.Member{}
			if mode == "on a timer" {
				// Each round reviews every namespace, of which the shared member has too many for a busy machine.
				west = lab.NewMember(t, fleettest.MemberOptions{Name: "west"})
				own = append(own, west)
				front := west.NewFront(t, "")
				front.Fail(rbacReads, http.StatusForbidden)
				g = ownGateway(t, eastAnd(front.Context()))
			}
			first, user := newNamespace(t, own...), lab.NewUser()
			addConfigMap(t, west, first, "one", "")
			addConfigMap(t, west, first, "two", "")
			addConfigMap(t, east, first, "hidden", "")
			revoke := grantRule(t, west, first, userSubject(user), readRule("configmaps"))
			view := g.Config("/fleet", user)
			awaitWhole(t, view, everyConfigMap, "one@west", "two@west")
			page := listOf(t, httpGet(t, view, everyConfigMap+"?limit=1"))
			before := metav1.ListOptions{ResourceVersion: page.ResourceVersion}
			w := watchConfigMaps(t, view, "", before)
			informer := startInformer(t, view, "")
			holds := func(want ...string) {
				t.Helper()
				fleettest.Eventually(t, func() error {
					held, err := informer.lister.List(labels.Everything())
					var got []string
					for _, cm := range held {
						got = append(got, cm.Name)
					}
					return errors.Join(err, sameNames(got, want...))
				})
			}

			// A right that is about another type leaves the watch alone, even once it has been reviewed.
			grantRule(t, west, first, userSubject(user), readRule("pods"))
			awaitWhole(t, view, "/api/v1/pods")
			editConfigMap(t, east, first, "hidden", `{"data":{"edited":"yes"}}`)
			editConfigMap(t, west, first, "one", `{"data":{"edited":"yes"}}`)
			expectEvent(t, w, watch.Modified, "one@west")

			second := newNamespace(t, own...)
			addConfigMap(t, west, second, "three", "")
			grantRule(t, west, second, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: user + "-group"}, readRule("configmaps"))
			expectExpired(t, w)
			expectExpired(t, watchConfigMaps(t, view, "", before))
			httpGet(t, view, everyConfigMap+"?limit=1&continue="+url.QueryEscape(page.Continue)).status(t, http.StatusGone, "list again")
			fresh := httpGet(t, view, everyConfigMap+"?resourceVersion="+before.ResourceVersion)
			noError(t, fresh.lists("one@west", "two@west", "three@west"))
			holds("one@west", "two@west", "three@west")

			w = watchConfigMaps(t, view, "", metav1.ListOptions{ResourceVersion: listOf(t, fresh).ResourceVersion})
			editConfigMap(t, west, second, "three", `{"data":{"edited":"yes"}}`)
			expectEvent(t, w, watch.Modified, "three@west")
			revoke()
			expectExpired(t, w)
			holds("three@west")
			httpGet(t, view, configMapsPath(first)+"/one@west").status(t, http.StatusForbidden, user, `cannot get resource "configmaps"`, first)
		})
	}
}

func TestAccessRefusesWithoutCachingAndKeepsPagesToTheirCaller(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	g := ownGateway(t, lab.Contexts())
	view := g.Config("/fleet", user)
	awaitCode(t, view, everyConfigMap, http.StatusForbidden) // until every cluster has answered, the list is empty and names a gap
	for _, path := range []string{everyConfigMap, configMapsPath(ns), configMapsPath(ns) + "?watch=1", configMapsPath(ns) + "/absent"} {
		httpGet(t, view, path).status(t, http.StatusForbidden, user, "configmaps")
	}
	if cachedType(t, g, "configmaps") != nil {
		t.Error("a refused request cached its type")
	}

	// The same user name, with and without the group that has rights in west.
	for _, name := range []string{"a", "b"} {
		addConfigMap(t, east, ns, name, "")
		addConfigMap(t, west, ns, name, "")
	}
	grantRule(t, east, ns, userSubject(user), readRule("configmaps", "list"))
	grantRule(t, west, ns, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: user + "-group"}, readRule("configmaps", "list"))
	alone := fleetView(g)
	alone.Impersonate.UserName, alone.Impersonate.UID = user, user+"-uid"
	awaitWhole(t, alone, configMapsPath(ns), "a@east", "b@east")
	awaitWhole(t, view, configMapsPath(ns), "a@east", "a@west", "b@east", "b@west")
	next := configMapsPath(ns) + "?continue=" + url.QueryEscape(listOf(t, httpGet(t, view, configMapsPath(ns)+"?limit=1")).Continue)
	noError(t, httpGet(t, alone, next).lists("b@east"))
	noError(t, httpGet(t, view, next).lists("a@west", "b@east", "b@west"))
}

func TestAccessReviewsANamespaceInsideItself(t *testing.T) {
	t.Parallel()
	ns, other, user := newNamespace(t), newNamespace(t), lab.NewUser()
	grantRule(t, west, ns, userSubject(user), readRule("namespaces"))
	view := gateway.Config("/fleet", user)
	fleettest.Eventually(t, func() error { return httpGet(t, view, "/api/v1/namespaces/"+ns).expect(http.StatusOK) })
	for _, path := range []string{"", "/" + ns + "@east", "/" + other, "?fieldSelector=metadata.name%3D" + ns} {
		noError(t, httpGet(t, view, "/api/v1/namespaces"+path).expect(http.StatusForbidden))
	}
}

func TestAccessToSecretsReadLive(t *testing.T) {
	t.Parallel()
	first, second, third, user := newNamespace(t), newNamespace(t), newNamespace(t), lab.NewUser()
	for i, ns := range []string{first, second, third} {
		addSecret(t, east, ns, fmt.Sprint("key-", i))
		addSecret(t, west, ns, fmt.Sprint("key-", i))
	}
	revoke := grantRule(t, west, first, userSubject(user), readRule("secrets"))
	grantRule(t, west, second, userSubject(user), readRule("secrets"))
	view := gateway.Config("/fleet/strict", user)
	awaitWhole(t, view, "/api/v1/secrets", "key-0@west", "key-1@west")
	w, err := typedClient(t, view).CoreV1().Secrets(first+"@west").Watch(t.Context(), metav1.ListOptions{})
	noError(t, err)
	defer w.Stop()
	expectEvent(t, w, watch.Added, "key-0")
	revoke()
	expectExpired(t, w)
}

func TestAccessWhileAMemberIsUnreachable(t *testing.T) {
	t.Parallel()
	ns, both, eastOnly := newNamespace(t), lab.NewUser(), lab.NewUser()
	addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, west, ns, "flags", "")
	grantConfigMaps(t, east, ns, both)
	grantConfigMaps(t, west, ns, both)
	grantConfigMaps(t, east, ns, eastOnly)
	relay, through := west.NewRelay(t)
	lenient, strict := ownGateway(t, eastAnd(through)), ownGateway(t, eastAnd(through), "--access-grace=1s")
	path := configMapsPath(ns)
	awaitWhole(t, lenient.Config("/fleet", both), path, "flags@east", "flags@west")
	awaitWhole(t, lenient.Config("/fleet", eastOnly), path, "flags@east")
	awaitWhole(t, strict.Config("/fleet", both), path, "flags@east", "flags@west")
	w := watchConfigMaps(t, strict.Config("/fleet", both), ns, metav1.ListOptions{})
	readEvents(t, w, 2)

	relay.Refuse()
	expectExpired(t, w)
	awaitGap(t, strict.Config("/fleet", both), path, "west", "flags@east")
	httpGet(t, strict.Config("/fleet/strict", both), path).status(t, http.StatusServiceUnavailable, "west")
	httpGet(t, strict.Config("/fleet", both), path+"/flags@west").status(t, http.StatusServiceUnavailable, "west")
	awaitGap(t, lenient.Config("/fleet", both), path, "west", "flags@east", "flags@west")
	awaitWhole(t, lenient.Config("/fleet/strict", eastOnly), path, "flags@east")
	httpGet(t, lenient.Config("/fleet", lab.NewUser()), path).status(t, http.StatusServiceUnavailable, "west")
	cannotSay(t, lab.Kubectl(t, lenient.Config("/fleet", eastOnly)), "west", "list", "pods", "-n", ns)

	relay.Restore()
	awaitWhole(t, strict.Config("/fleet", both), path, "flags@east", "flags@west")
}

func TestAccessShowsNothingOfAMemberThatFailsReviews(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	addConfigMap(t, west, ns, "flags", "")
	grantConfigMaps(t, west, ns, user)
	grantConfigMaps(t, east, ns, user)
	front := west.NewFront(t, "")
	front.Fail(rbacReads, http.StatusForbidden)
	view := ownGateway(t, eastAnd(front.Context())).Config("/fleet", user)
	awaitWhole(t, view, configMapsPath(ns), "flags@west")
	// The member is reachable, so no grace applies.
	front.Fail(anyReview, http.StatusTooManyRequests)
	awaitGap(t, view, configMapsPath(ns), "west")
}

func TestAccessGrantedBetweenTheReviewsOfWatchAndList(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	var reviews atomic.Int32
	front.Fail(fleettest.Path(rulesReviews), http.StatusNotFound)
	front.Handle(fleettest.Path(accessReviews), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"status":{"allowed":%t}}`, reviews.Add(1) > 1)
	}))
	g := ownGateway(t, []fleettest.Context{front.Context()})
	w := watchConfigMaps(t, g.Config("/fleet", fleettest.Bob), ns, metav1.ListOptions{})
	addConfigMap(t, west, ns, "a", "")
	expectEvent(t, w, watch.Added, "a@west")
}

func TestAccessGoesOnAroundASlowMemberAndAddsItsObjectsLater(t *testing.T) {
	t.Parallel()
	ns, user, front := newNamespace(t), lab.NewUser(), west.NewFront(t, "")
	addConfigMap(t, west, ns, "flags", "")
	grantConfigMaps(t, west, ns, user)
	g := ownGateway(t, eastAnd(front.Context()))
	noError(t, g.AwaitClusters(t.Context(), "east", "west"))
	release := front.Delay(anyReview, time.Minute)
	view := g.Config("/fleet", user)
	httpGet(t, view, configMapsPath(ns)).status(t, http.StatusServiceUnavailable, "west")

	// A watch starts without the slow member, and gets its objects once it answers.
	addConfigMap(t, east, ns, "flags", "")
	grantConfigMaps(t, east, ns, user)
	awaitGap(t, view, configMapsPath(ns), "west", "flags@east")
	w := watchConfigMaps(t, view, ns, metav1.ListOptions{})
	expectEvent(t, w, watch.Added, "flags@east")
	release()
	expectEvent(t, w, watch.Added, "flags@west")
	awaitWhole(t, view, configMapsPath(ns), "flags@east", "flags@west")
}

func TestAccessEndsWithTheStoredCredentialsRights(t *testing.T) {
	t.Parallel()
	ns, stored := newNamespace(t), lab.NewUser()
	addConfigMap(t, west, ns, "flags", "")
	revoke := grantRule(t, west, "", userSubject(stored), readRule("configmaps"))
	front := west.NewFront(t, "")
	limited := front.Context()
	limited.User.Token = lab.Token(stored)
	g := ownGateway(t, []fleettest.Context{limited})
	view := fleetView(g)
	awaitWhole(t, view, configMapsPath(ns), "flags@west")
	httpGet(t, g.Config("/fleet", fleettest.Alice), configMapsPath(ns)).status(t, http.StatusForbidden, "cannot impersonate")
	w := watchConfigMaps(t, view, ns, metav1.ListOptions{})
	expectEvent(t, w, watch.Added, "flags@west")

	revoke()
	fleettest.Eventually(t, func() error { return httpGet(t, west.Config(stored), everyConfigMap).expect(http.StatusForbidden) })
	front.Cut()
	expectExpired(t, w)
	fleettest.Eventually(t, func() error {
		r := httpGet(t, view, configMapsPath(ns))
		return errors.Join(r.expect(http.StatusServiceUnavailable), mentions(string(r.body), "west", "refusing the gateway"))
	})
	noError(t, httpGet(t, view, configMapsPath(ns)+"/flags@west").expect(http.StatusForbidden))

	grantRule(t, west, "", userSubject(stored), readRule("configmaps"))
	awaitWhole(t, view, configMapsPath(ns), "flags@west")
}

func TestAccessReviewsFollowTheCallersNamespaces(t *testing.T) {
	t.Parallel()
	const namespaces, allowed = 40, 3
	user := lab.NewUser()
	var want []string
	var ns string
	for i := range namespaces {
		ns = newNamespace(t)
		if i >= namespaces-allowed {
			want = append(want, addConfigMap(t, west, ns, fmt.Sprint("flags-", i), "").Name+"@west")
			grantConfigMaps(t, west, ns, user)
		}
	}
	front := west.NewFront(t, "")
	g := ownGateway(t, []fleettest.Context{front.Context()})
	reviews := func() int { return len(front.Calls(anyReview)) }
	awaitList(t, fleetView(g), configMapsPath(ns), want[allowed-1])
	if calls := reviews() + len(front.Calls(rbacReads)); calls > 0 {
		t.Fatalf("an administrator's list caused %d reviews or reads of RBAC", calls)
	}
	view := g.Config("/fleet", user)
	awaitWhole(t, view, everyConfigMap, want...)
	if got := reviews(); got >= namespaces {
		t.Fatalf("rights in %d namespaces took %d reviews", allowed, got)
	}
	// The same answers serve other verbs and types. One of them may be renewed meanwhile.
	fleettest.Eventually(t, func() error {
		before := reviews()
		for i := range 20 {
			noError(t, httpGet(t, view, everyConfigMap).lists(want...))
			noError(t, httpGet(t, view, configMapsPath(ns)+"/"+uniqueName(fmt.Sprint("absent-", i))).expect(http.StatusNotFound))
			noError(t, httpGet(t, view, "/api/v1/pods?fieldSelector=metadata.name%3D"+uniqueName("pod")).expect(http.StatusForbidden))
		}
		if more := reviews() - before; more > 0 {
			return fmt.Errorf("repeated reads took %d reviews", more)
		}
		return nil
	})

	// The member's answers equal its RBAC objects, so a new binding has only its own namespace reviewed.
	other := newNamespace(t)
	want = append(want, addConfigMap(t, west, other, "later", "").Name+"@west")
	before := reviews()
	grantRule(t, west, ns, userSubject(user), readRule("pods", "delete"))
	grantConfigMaps(t, west, other, user)
	awaitWhole(t, view, everyConfigMap, want...)
	if more := reviews() - before; more > allowed {
		t.Errorf("a right in one more namespace took %d reviews", more)
	}
}

func TestAccessSelfReviews(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	addConfigMap(t, west, ns, "flags", "")
	addConfigMap(t, east, ns, "hidden", "")
	grantRule(t, east, ns, userSubject(user), readRule("pods", "delete"))
	grantConfigMaps(t, west, ns, user)
	view := gateway.Config("/fleet", user)
	kubectl, admin := lab.Kubectl(t, view), gateway.Kubectl(t, "fleet")
	for question, want := range map[string]string{
		"list configmaps -n " + ns:           "yes",
		"list configmaps -n " + ns + "@west": "yes",
		"list configmaps -n " + ns + "@east": "no",
		"get configmaps/flags@west -n " + ns: "yes",
		"get configmaps/flags@east -n " + ns: "no",
		"get configmaps/flags@none -n " + ns: "no",
		"delete pods -n " + ns:               "yes",
		"delete configmaps -n " + ns:         "no",
		"list clusters -A":                   "yes",
		"delete clusters -A":                 "no",
		"get /version":                       "yes",
	} {
		args := append([]string{"auth", "can-i"}, strings.Fields(question)...)
		for _, asking := range []fleettest.Command{kubectl, admin.With("--as", user)} {
			if got := asking.Try(t.Context(), args...); !strings.HasPrefix(got.Stdout, want) {
				t.Errorf("can-i %s: got %+v, want %s", question, got, want)
			}
		}
	}
	rules := kubectl.Run(t, "auth", "can-i", "--list", "-n", ns)
	noError(t, errors.Join(hasLine(rules, "pods", "delete"), hasLine(rules, "configmaps", "watch")))
	noError(t, mentions(kubectl.Run(t, "auth", "whoami"), user, user+"-group"))
	noError(t, mentions(admin.Run(t, "auth", "whoami", "--as", user), user))
	noError(t, mentions(kubectl.Fail(t, "get", "configmaps", "--as", fleettest.Admin), "impersonate"))
	fleettest.Eventually(t, func() error {
		return sameNames(strings.Fields(admin.Try(t.Context(), "get", "configmaps", "-A", "-o", "name", "--as", user).Stdout), "configmap/flags@west")
	})

	const review = `{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectAccessReview","spec":{"resourceAttributes":{"verb":"list","resource":"configmaps","namespace":%q}}}`
	for selector, want := range map[string]string{"env=staging": `"allowed":true`, "env=prod": `"allowed":false`, "env=prod,env=staging": `"allowed":false`} {
		r := httpSend(t, gateway.Config("/fleet/only/"+selector, user), http.MethodPost, accessReviews, fmt.Sprintf(review, ns))
		noError(t, errors.Join(r.expect(http.StatusCreated), mentions(string(r.body), want)))
	}
	httpSend(t, view, http.MethodPost, accessReviews, `{"spec":`).status(t, http.StatusBadRequest, "SelfSubjectAccessReview")
	_, err := typedClient(t, view).AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods", Namespace: ns + "@east", Name: "web@west"}},
	}, metav1.CreateOptions{})
	if !apierrors.IsBadRequest(err) {
		t.Errorf("a review that names two clusters gave %v, want a 400", err)
	}
}
