package e2e

import (
	"fmt"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestARotatedTokenEndsNoStreamAndListsNothing(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	g := readyGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{front.Context()}})
	// rotate hands over the token of a new user who may read some resources, and returns the match of its calls.
	rotate := func(resources ...string) fleettest.Match {
		user := lab.NewUser()
		meta, rbac := metav1.ObjectMeta{Name: user}, west.Client.RbacV1()
		rules := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: resources, Verbs: []string{"get", "list", "watch"}}}
		_, err := rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
		noError(t, err)
		_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: user}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
		}, metav1.CreateOptions{})
		noError(t, err)
		fleettest.Eventually(t, func() error { return httpGet(t, west.Config(user), "/api/v1/namespaces/kube-system").expect(200) })
		renewed := front.Context()
		renewed.User.Token = lab.Token(user)
		noError(t, g.SetMembers(renewed))
		return func(c fleettest.Call) bool { return c.Header.Get("Authorization") == "Bearer "+lab.Token(user) }
	}

	addConfigMap(t, west, ns, "before", "")
	awaitList(t, fleetView(g), configMapsPath(ns), "before@west")
	passed := watchConfigMaps(t, g.Config("/clusters/west", fleettest.Admin), ns, metav1.ListOptions{})
	cached := watchConfigMaps(t, fleetView(g), ns, metav1.ListOptions{})
	expectEvent(t, passed, watch.Added, "before")
	expectEvent(t, cached, watch.Added, "before@west")

	renewed := rotate("namespaces", "configmaps")
	awaitOpen(t, front, func(c fleettest.Call) bool { return renewed(c) && fleettest.Watches("configmaps")(c) }, 1)
	addConfigMap(t, west, ns, "after", "")
	expectEvent(t, passed, watch.Added, "after")
	expectEvent(t, cached, watch.Added, "after@west")
	for _, call := range front.Calls(fleettest.Lists("configmaps")) {
		if renewed(call) && !strings.Contains(call.Header.Get("Accept"), "PartialObjectMetadata") {
			t.Errorf("the new token has listed %s?%s", call.Path, call.Query.Encode())
		}
	}

	rotate("namespaces")
	fleettest.Eventually(t, func() error {
		if reply := httpGet(t, fleetView(g), configMapsPath(ns)); strings.Contains(string(reply.body), "before@west") {
			return fmt.Errorf("the cache still shows what the credential may not read: %.200s", reply.body)
		}
		return nil
	})
}
