package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// namesGap requires a request to name a cluster in a warning, and to fail for it under /strict.
func namesGap(t *testing.T, g *fleettest.Gateway, user, path, cluster string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		lenient, strict := httpGet(t, g.Config("/fleet", user), path), httpGet(t, g.Config("/fleet/strict", user), path)
		said := lenient.warnings()
		if lenient.code == http.StatusServiceUnavailable {
			said = string(lenient.body)
		}
		err := errors.Join(mentions(said, "incomplete", cluster), strict.expect(http.StatusServiceUnavailable), mentions(string(strict.body), cluster))
		if err != nil {
			return fmt.Errorf("%s as %s: %w", path, user, err)
		}
		return nil
	})
}

// cannotSay requires "auth can-i" to fail for a cluster, without saying no.
func cannotSay(t *testing.T, kubectl fleettest.Command, cluster string, question ...string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		r := kubectl.Try(t.Context(), append([]string{"auth", "can-i"}, question...)...)
		if r.Stdout != "" || r.Err == nil {
			return fmt.Errorf("can-i %s: got %+v", question, r)
		}
		return mentions(r.Stderr, cluster)
	})
}

func TestAccessNamesACredentialThatHasLostItsBinding(t *testing.T) {
	t.Parallel()
	ns, stored, user := newNamespace(t), lab.NewUser(), lab.NewUser()
	everything := rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}}
	revoke := grantRule(t, west, "", userSubject(stored), everything)
	for _, m := range []*fleettest.Member{east, west} {
		grantRule(t, m, ns, userSubject(user), readRule("secrets"), readRule("endpoints"), readRule("limitranges"))
	}
	addSecret(t, west, ns, "key")
	limited := west.Context()
	limited.User.Token = lab.Token(stored)
	g, in := ownGateway(t, eastAnd(limited)), "/api/v1/namespaces/"+ns
	// These answers about the caller outlast the binding.
	awaitWhole(t, g.Config("/fleet", user), in+"/secrets", "key@west")
	awaitCode(t, g.Config("/fleet", user), in+"/secrets/key", http.StatusOK)

	revoke()
	awaitCode(t, west.Config(stored), everyConfigMap, http.StatusForbidden)
	for _, caller := range []string{user, fleettest.Admin} {
		for _, path := range []string{"/limitranges/any", "/limitranges", "/endpoints?watch=1&timeoutSeconds=1", "/secrets", "/secrets/key"} {
			namesGap(t, g, caller, in+path, "west")
		}
	}
	// East refuses this, which is not the whole answer.
	namesGap(t, g, user, in+"/pods", "west")
	cannotSay(t, lab.Kubectl(t, g.Config("/fleet", user)), "west", "list", "pods", "-n", ns)
}

func TestAccessTakesABindingWithoutARoleForNoGap(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	addConfigMap(t, west, ns, "flags", "")
	grantConfigMaps(t, west, ns, user)
	_, err := west.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: user}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "absent"}, Subjects: []rbacv1.Subject{userSubject(user)},
	}, metav1.CreateOptions{})
	noError(t, err)
	fleettest.Eventually(t, func() error {
		return mentions(string(httpGet(t, west.Config(user), everyConfigMap).body), "not found")
	})
	view := gateway.Config("/fleet/strict", user)
	awaitWhole(t, view, everyConfigMap, "flags@west")
	awaitCode(t, view, "/api/v1/pods", http.StatusForbidden)
	if r := lab.Kubectl(t, view).Try(t.Context(), "auth", "can-i", "list", "pods"); !strings.HasPrefix(r.Stdout, "no") {
		t.Errorf("got %+v, want no", r)
	}
}

func TestAccessNamesAMemberWhoseNamespacesCannotBeReviewed(t *testing.T) {
	t.Parallel()
	ns, user, front := newNamespace(t), lab.NewUser(), west.NewFront(t, "")
	addConfigMap(t, west, ns, "flags", "")
	grantConfigMaps(t, west, ns, user)
	front.Handle(fleettest.Path(rulesReviews), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"status":{"incomplete":true}}`)
	}))
	front.Fail(fleettest.Path("/api/v1/namespaces"), http.StatusForbidden)
	g := ownGateway(t, eastAnd(front.Context()))
	namesGap(t, g, user, "/api/v1/pods", "west")
	awaitWhole(t, g.Config("/fleet/strict", user), configMapsPath(ns), "flags@west")
}
