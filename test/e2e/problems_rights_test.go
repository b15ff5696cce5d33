package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// readRules returns the rights to read some types, each given as RESOURCE.GROUP.
func readRules(types ...string) (rules []rbacv1.PolicyRule) {
	for _, name := range types {
		resource := schema.ParseGroupResource(name)
		rule := readRule(resource.Resource)
		rule.APIGroups = []string{resource.Group}
		rules = append(rules, rule)
	}
	return rules
}

// testSources gives one user all that a problem is made from, and each further user all but one of those types.
func (f *quietFleet) testSources(t *testing.T) {
	type reader struct {
		user, ns, problem string
		sees              bool
	}
	var readers []reader
	for _, c := range []struct {
		ns, problem, rightsIn string
		// The problem tells something about each of these.
		atLeast []string
	}{
		{"shop", webProblem, "shop", []string{"deployments.apps", "pods"}},
		{"shop", apiProblem, "shop", []string{"deployments.apps", "pods", "events"}},
		{"shop", orphanProblem, "shop", []string{"services", "pods"}},
		{"ops", jobProblem, "ops", []string{"jobs.batch"}},
		{"default", nodeProblem, "", []string{"nodes"}},
	} {
		var problem fleetv1.Problem
		noError(t, httpGet(t, fleetView(f.gateway), problemsIn(c.ns)+"/"+c.problem).decode(&problem))
		sources := problem.Spec.MadeFrom
		if slices.ContainsFunc(c.atLeast, func(name string) bool { return !slices.Contains(sources, name) }) {
			t.Errorf("%s is made from %q, want at least %q", c.problem, sources, c.atLeast)
		}
		add := func(rightsIn string, sees bool, types ...string) {
			user := lab.NewUser()
			grantRule(t, f.south, rightsIn, userSubject(user), readRules(types...)...)
			readers = append(readers, reader{user, c.ns, c.problem, sees})
		}
		for i := range sources {
			// A right to the type itself stands in for nothing.
			add(c.rightsIn, false, slices.Concat(sources[:i], sources[i+1:], []string{"problems.fleetgate.dev", "serviceaccounts"})...)
		}
		// A RoleBinding gives no right in another namespace, nor to a node from the namespace default.
		add(map[bool]string{true: "default", false: "healthy"}[c.rightsIn == ""], false, sources...)
		add(c.rightsIn, true, sources...)
	}
	// Once the last grant holds, so do the earlier ones.
	for _, r := range slices.Backward(readers) {
		if r.sees {
			fleettest.Eventually(t, func() error { return f.shows(t, r.user, r.ns, r.problem, true) })
		} else if err := f.shows(t, r.user, r.ns, r.problem, false); err != nil {
			t.Error(err)
		}
	}
}

// shows requires that each way to read a problem gives it to a user, or that none does.
func (f *quietFleet) shows(t *testing.T, user, ns, problem string, want bool) (err error) {
	name, _, _ := strings.Cut(problem, "@")
	past := "/fleet/at/" + f.troubled
	for _, path := range []string{
		"/fleet" + allProblems, "/fleet" + problemsIn(ns), "/fleet" + problemsIn(ns) + "/" + problem, "/fleet" + problemsIn(ns) + "/" + name,
		"/fleet" + problemsIn(ns) + "?fieldSelector=metadata.name=" + problem,
		past + allProblems, past + problemsIn(ns) + "/" + problem,
		changesPath + "?types=problems.fleetgate.dev&objects=true&since=" + f.healthy,
	} {
		for _, accept := range []string{"application/json", acceptTable + ",application/json"} {
			r := httpGet(t, f.gateway.Config("", user), path, "Accept", accept)
			if !slices.Contains([]int{http.StatusOK, http.StatusForbidden, http.StatusNotFound}, r.code) || want != (r.code == http.StatusOK && strings.Contains(string(r.body), name)) {
				err = errors.Join(err, fmt.Errorf("%s is to see %s: %t; %s gave %d: %.300s", user, problem, want, r.request, r.code, r.body))
			}
		}
	}
	// A refusal is the same whether the problem exists or not.
	if cfg := f.gateway.Config("/fleet", user); !want {
		err = errors.Join(err, httpGet(t, cfg, problemsIn(ns)+"/"+problem).expect(httpGet(t, cfg, problemsIn(ns)+"/"+strings.Replace(problem, ":", ":no", 1)).code))
	}
	return err
}

// testRights follows a user of the namespace shop who gains and loses the right to its pods.
func (f *quietFleet) testRights(t *testing.T) {
	user := lab.NewUser()
	cfg := f.gateway.Config("/fleet", user)
	kubectl := lab.Kubectl(t, cfg)
	canI := func(args ...string) string {
		return strings.Fields(kubectl.With("auth", "can-i").Try(t.Context(), args...).Stdout + " nothing")[0]
	}
	httpGet(t, f.gateway.Config("/fleet", lab.NewUser()), allProblems).status(t, http.StatusForbidden)

	grantRule(t, f.south, "shop", userSubject(user), readRules("deployments.apps", "replicasets.apps", "services", "events")...)
	grantRule(t, f.south, "", userSubject(user), readRules("nodes")...)
	awaitList(t, cfg, allProblems, nodeProblem)
	log := followProblems(t, cfg)
	revoke := grantRule(t, f.south, "shop", userSubject(user), readRules("pods")...)
	inShop := []string{webProblem, apiProblem, orphanProblem}
	for _, name := range inShop {
		log.await(t, "shop", name, "open", func(e problemEvent) bool { return e.action != "closed" })
	}
	noError(t, httpGet(t, cfg, allProblems).lists(append(inShop, nodeProblem)...))
	if got := []string{canI("list", "problems", "-n", "shop"), canI("delete", "problems", "-n", "shop"), canI("list", "problems", "-n", "ops")}; !slices.Equal(got, []string{"yes", "no", "no"}) {
		t.Errorf("can-i answers %q to a list and a delete in shop, and to a list in ops", got)
	}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	noError(t, fleettest.WriteKubeconfig(kubeconfig, fleettest.ContextOf("test", cfg)))
	changes := lab.Fleetgate(t).With("--kubeconfig", kubeconfig, "changes", "problems", "-A", "--since", f.healthy)
	showsOnly(t, changes.Run(t), "backup", "deployment.apps:web", "node:spare")

	client, err := dynamic.NewForConfig(cfg)
	noError(t, err)
	problems := client.Resource(fleetv1.ProblemsResource())
	list, err := problems.List(t.Context(), metav1.ListOptions{})
	noError(t, err)
	w, err := problems.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
	noError(t, err)
	defer w.Stop()
	revoke()
	expectExpired(t, watch.Filter(w, func(e watch.Event) (watch.Event, bool) { return e, e.Type != watch.Modified }))
	for _, name := range inShop {
		log.awaitClosed(t, "shop", name)
		fleettest.Eventually(t, func() error { return f.shows(t, user, "shop", name, false) })
	}
	showsOnly(t, changes.Run(t), "deployment", "node:spare")
	noError(t, sameNames(log.story("ops", time.Time{})))
}
