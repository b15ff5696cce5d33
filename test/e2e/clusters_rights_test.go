package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// Nobody gets the rights of the gateway's credential, or one cluster's rights in another.

// registerAt makes a Cluster whose Secret has the token of Admin. Further fields of its spec may follow.
func registerAt(t *testing.T, g *fleettest.Gateway, name, endpoint, more string) {
	t.Helper()
	secret := fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {namespace: members, name: %s}, stringData: {token: %q, caBundle: %q}}\n---",
		name, lab.Token(fleettest.Admin), lab.CA.PEM)
	spec := fmt.Sprintf("{syncMode: Push, apiEndpoint: %q, secretRef: {namespace: members, name: %s}, %s}", endpoint, name, more)
	g.Kubectl(t, fleet.GatewayContext).Input("# a Secret and its Cluster\n"+secret+clusterOf(name, spec)).Run(t, "create", "--validate=false", "-f", "-")
}

func patchSpec(t *testing.T, g *fleettest.Gateway, cluster, field, value string) {
	t.Helper()
	patch := fmt.Sprintf(`{"spec":{%q:%q}}`, field, value)
	noError(t, httpSend(t, g.Config("", fleettest.Admin), http.MethodPatch, clustersAPI+"/"+cluster, patch, "Content-Type", mergePatchType).expect(http.StatusOK))
}

func TestClustersBehindAFrontThatDropsImpersonationServeAdministratorsOnly(t *testing.T) {
	t.Parallel()
	ns, user, front := newNamespace(t), lab.NewUser(), west.NewFront(t, "")
	addConfigMap(t, west, ns, "hidden", "")
	addSecret(t, west, ns, "hidden")
	undo := front.DropHeaders("Impersonate-")
	g := lab.NewGateway(t, fleettest.GatewayOptions{
		Members: []fleettest.Context{front.Context().AsClone("mirror")}, Tunnelled: []fleettest.Context{front.Context().Named("agent")},
	})
	registerAt(t, g, "second", front.URL(), "impersonatorSecretRef: {namespace: members, name: second}")
	clusters := []string{"agent", "mirror", "second"}
	noError(t, g.AwaitClusters(t.Context(), clusters...))
	register(t, g, "ConfigMap", ns, "{}")
	awaitWhole(t, fleetView(g), configMapsPath(ns), "hidden@agent", "hidden@mirror", "hidden@second")

	for _, prefix := range []string{"/fleet", proxyingRoute, searchRoute, wildcardRoute} {
		for _, path := range []string{configMapsPath(ns), "/api/v1/namespaces/" + ns + "/secrets", configMapsPath(ns) + "/hidden"} {
			if prefix == searchRoute && strings.HasSuffix(path, "/secrets") {
				continue // it has only what a registry names
			}
			r := httpGet(t, g.Config(prefix, user), path)
			if strings.Contains(string(r.body), `"uid"`) || r.code == http.StatusOK && mentions(r.warnings(), clusters...) != nil {
				t.Errorf("%s: got %d with the warnings %q: %s", r.request, r.code, r.warnings(), r.body)
			}
		}
	}
	cli := clusterCLI(t, g.Config("", fleettest.Admin))
	for _, name := range clusters {
		for _, prefix := range []string{"/clusters/" + name, clustersAPI + "/" + name + "/proxy", velaProxy(name)} {
			httpGet(t, g.Config(prefix, user), configMapsPath(ns)).status(t, http.StatusServiceUnavailable, name, "administrators only", "Impersonate-User")
			noError(t, httpGet(t, g.Config(prefix, fleettest.Admin), configMapsPath(ns)).lists("hidden"))
		}
		bcsClient{g.Config(bcsPrefix, user), name}.send(t, http.MethodGet, bcsDefinitions, "").status(t, http.StatusServiceUnavailable, "administrators only")
		httpGet(t, g.Config("/fleet", user), configMapsPath(ns)+"/hidden@"+name).status(t, http.StatusServiceUnavailable, name)
		httpSend(t, g.Config("/fleet/write", user), http.MethodDelete, configMapsPath(ns)+"/hidden@"+name, "").status(t, http.StatusServiceUnavailable, name)
		if r := cli.Try(t.Context(), "check", name); r.Err == nil {
			t.Errorf("the check of %s passes:\n%s", name, r.Stdout)
		} else {
			expectLines(t, r.Stdout, "^ok +reachable", "^FAIL +may impersonate .*drops or refuses Impersonate-User.*Fix: ")
		}
	}
	if sent := front.Calls(func(c fleettest.Call) bool { return c.Header.Get("Impersonate-User") == user }); len(sent) > 0 {
		t.Errorf("the user's requests were sent: %v", sent)
	}

	undo()
	grantConfigMaps(t, west, ns, user)
	awaitWhole(t, g.Config("/fleet", user), configMapsPath(ns), "hidden@agent", "hidden@mirror", "hidden@second")
}

func TestClusterPointedAtAnotherServerShowsNothingOfTheFirst(t *testing.T) {
	t.Parallel()
	ns, user, front := newNamespace(t), lab.NewUser(), west.NewFront(t, "")
	addConfigMap(t, east, ns, "of-east", "")
	addConfigMap(t, west, ns, "of-west", "")
	grantConfigMaps(t, west, ns, user)
	g := lab.NewGateway(t, fleettest.GatewayOptions{})
	registerAt(t, g, "shop", east.URL(), "")
	awaitWhole(t, fleetView(g), configMapsPath(ns), "of-east@shop")

	// The new server answers reviews, and its list cannot replace the old objects.
	undo := front.Fail(fleettest.Lists("configmaps"), http.StatusInternalServerError)
	patchSpec(t, g, "shop", "apiEndpoint", front.URL())
	fleettest.Eventually(t, func() error {
		r := httpGet(t, g.Config("/fleet", user), configMapsPath(ns))
		if strings.Contains(string(r.body), "of-east") {
			t.Fatalf("west's rights show east's objects: %s", r.body)
		}
		// An administrator has no last known objects to see either.
		return errors.Join(mentions(string(r.body), "shop (unsynced"), httpGet(t, fleetView(g), configMapsPath(ns)).expect(http.StatusServiceUnavailable))
	})
	undo()
	awaitWhole(t, g.Config("/fleet", user), configMapsPath(ns), "of-west@shop")
}

func TestClusterServesOnlyTheClusterThatItsIDNames(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, west, ns, "flags", "")
	uidOf := func(m *fleettest.Member) string {
		system, err := m.Client.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{})
		noError(t, err)
		return string(system.UID)
	}
	relay, relayed := west.NewRelay(t)
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{west.Context().AsClone("mirror")}, Tunnelled: []fleettest.Context{relayed.Named("agent")}})
	registerAt(t, g, "own", west.URL(), fmt.Sprintf("id: %q", uidOf(west)))
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@agent", "flags@mirror", "flags@own")

	// The agent was admitted for west, and its tunnel stays open.
	relay.Redirect(east.Address)
	httpGet(t, g.Config("/clusters/agent", fleettest.Admin), configMapsPath(ns)).status(t, http.StatusServiceUnavailable, "agent")
	clusterSuite{g}.awaitNotReady(t, "agent", "leads to another cluster")

	for _, name := range []string{"mirror", "own"} {
		patchSpec(t, g, name, "id", uidOf(east))
		clusterSuite{g}.awaitNotReady(t, name, "another cluster than spec.id names")
		httpSend(t, g.Config("/clusters/"+name, fleettest.Admin), http.MethodDelete, configMapsPath(ns)+"/flags", "").status(t, http.StatusServiceUnavailable, name)
		expectLines(t, clusterCLI(t, g.Config("", fleettest.Admin)).Try(t.Context(), "check", name).Stdout, "^FAIL +reachable .*spec.id")
	}
	awaitGap(t, fleetView(g), configMapsPath(ns), "own", "flags@agent") // the last known of west

	relay.Redirect(west.Address)
	patchSpec(t, g, "mirror", "id", uidOf(west))
	patchSpec(t, g, "own", "id", "")
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@agent", "flags@mirror", "flags@own")
}
