package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	hubClusters = "/apis/cluster.karmada.io/v1alpha1/clusters"
	hubEast     = hubClusters + "/east/proxy"
	hubFleet    = "/apis/search.karmada.io/v1alpha1/proxying/fleet/proxy"
)

func hubRule(resource string, verbs []string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{"cluster.karmada.io", "search.karmada.io"}, Resources: []string{resource}, Verbs: verbs, ResourceNames: names}
}

func awaitCode(t *testing.T, cfg *rest.Config, path string, code int, headers ...string) {
	t.Helper()
	fleettest.Eventually(t, func() error { return httpGet(t, cfg, path, headers...).expect(code) })
}

// awaitWatchEnd fails if a watch goes on.
func awaitWatchEnd(t *testing.T, w watch.Interface) {
	t.Helper()
	for timeout := time.After(fleettest.Timeout); ; {
		select {
		case _, open := <-w.ResultChan():
			if !open {
				return
			}
		case <-timeout:
			t.Fatal("the watch is still open")
		}
	}
}

func TestHubAggregatesDiscoveryAndOpenAPI(t *testing.T) {
	t.Parallel()
	h := sharedHub(t)
	admin := h.Config(fleettest.Admin)
	kubectl := lab.Kubectl(t, admin)
	noError(t, mentions(kubectl.Run(t, "get", "--raw", "/apis/cluster.karmada.io/v1alpha1"), `"clusters/proxy"`, `"ClusterProxyOptions"`))
	noError(t, mentions(kubectl.Run(t, "get", "--raw", "/apis/search.karmada.io/v1alpha1"), `"search"`, `"proxying"`, `"resourceregistries"`))
	for path, word := range map[string]string{
		"/openapi/v2": "/clusters/{name}/proxy/{path}",
		"/openapi/v3/apis/search.karmada.io/v1alpha1": "resourceSelectors",
	} {
		fleettest.Eventually(t, func() error {
			if r := httpGet(t, admin, path); !strings.Contains(string(r.body), word) {
				return fmt.Errorf("%s answers %d without %q", path, r.code, word)
			}
			return nil
		})
	}
	noError(t, hasLine(kubectl.Run(t, "get", "clusters.cluster.karmada.io"), "east", "True"))
	httpGet(t, admin, "/apis/search.karmada.io/v1alpha1/search/opensearch/api/v1/pods").status(t, http.StatusNotFound, "search/cache")
	noError(t, httpGet(t, h.Gateway.Config("", fleettest.Admin), "/api/v1/namespaces/default/secrets/east").expect(http.StatusNotFound))
	noError(t, hasLine(h.Gateway.Kubectl(t, "gateway").Run(t, "get", "clusters"), "west", "True"))
}

func TestHubCarriesKubectl(t *testing.T) {
	t.Parallel()
	h, ns := sharedHub(t), newNamespace(t)
	addPod(t, east, objectMeta(t, ns, "web", ""), startKubelet(t, east).name)
	var watches []*fleettest.Running
	var late <-chan time.Time
	for path, pod := range map[string]string{hubEast: "web", hubFleet: "web@east"} {
		kubectl := lab.Kubectl(t, h.Through(path, fleettest.Admin)).With("-n", ns)
		running := kubectl.Begin(t, "get", "pods", "--watch")
		running.AwaitOutput(t, pod)
		watches, late = append(watches, running), time.After(hubTimeout+time.Second)
		noError(t, hasLine(kubectl.Run(t, "get", "pods"), pod, "Pending"))
		overEachProtocol(t, kubectl, func(t *testing.T, kubectl fleettest.Command, _ string) {
			noError(t, mentions(kubectl.Input("typed").Run(t, "exec", "-i", pod, "--", "sh", "-c", `echo "$PLACE: $(cat)"`), "web in east: typed"))
		})
	}
	<-late
	addPod(t, east, objectMeta(t, ns, "latecomer", ""), "")
	for _, running := range watches {
		running.AwaitOutput(t, "latecomer")
	}
}

func TestHubSaysWhoCallersAre(t *testing.T) {
	t.Parallel()
	h := sharedHub(t)
	whoami := func(cfg *rest.Config, args ...string) string {
		return lab.Kubectl(t, cfg).With(args...).Run(t, "auth", "whoami")
	}
	noError(t, mentions(whoami(h.Gateway.Config("/fleet", fleettest.Alice)), "alice", "dev"))

	pair, err := lab.CA.Issue("carol", "ops")
	noError(t, err)
	carol := h.Gateway.Config("/fleet", fleettest.Alice)
	carol.BearerToken, carol.CertData, carol.KeyData = "", pair.Cert, pair.Key
	noError(t, mentions(whoami(carol), "carol", "ops"))
	// Only the aggregator's certificate may name a user in a header, and it is nobody by itself.
	httpGet(t, carol, "/apis/cluster.karmada.io/v1alpha1/clusters", "X-Remote-User", "admin", "X-Remote-Group", "system:masters").status(t, http.StatusForbidden, "carol")
	pair, err = lab.FrontProxyCA.Issue("front-proxy-client")
	noError(t, err)
	front := h.Gateway.Config("", fleettest.Alice)
	front.BearerToken, front.CertData, front.KeyData = "", pair.Cert, pair.Key
	noError(t, httpGet(t, front, hubEast+"/version", "X-Remote-User", "admin", "X-Remote-Group", "system:masters").expect(http.StatusOK))
	noError(t, httpGet(t, front, "/version", "X-Remote-User", "system:anonymous", "X-Remote-Group", "system:unauthenticated").expect(http.StatusUnauthorized))
	noError(t, httpGet(t, front, "/version").expect(http.StatusUnauthorized))
	nobody := rest.AnonymousClientConfig(front)
	noError(t, httpGet(t, nobody, "/version").expect(http.StatusUnauthorized))
	noError(t, httpGet(t, nobody, "/readyz").expect(http.StatusOK))

	deputy := lab.NewUser()
	h.grant(t, deputy, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"users"}, Verbs: []string{"impersonate"}, ResourceNames: []string{"bob"}})
	view := h.Gateway.Config("/fleet", deputy)
	fleettest.Eventually(t, func() error { return httpGet(t, view, "/api", "Impersonate-User", "bob").expect(http.StatusOK) })
	httpGet(t, view, "/api", "Impersonate-User", "alice").status(t, http.StatusForbidden, "impersonate")

	// What Karmada's proxy does not cache goes to the hub, as the caller.
	const proxying = "/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy"
	user := lab.NewUser()
	h.grant(t, user, hubRule("proxying/proxy", []string{"get"}, "karmada"), readRule("namespaces"))
	awaitCode(t, h.Through(proxying, user), "/api/v1/namespaces/default", http.StatusOK)
	httpGet(t, h.Through(proxying, user), "/api/v1/namespaces/default/secrets/east").status(t, http.StatusForbidden, user, "secrets")
}

func TestHubSaysWhoMayUseEachCluster(t *testing.T) {
	t.Parallel()
	h, ns, user := sharedHub(t), newNamespace(t), lab.NewUser()
	path, get := configMapsPath(ns), []string{"get"}
	for _, m := range lab.Members() {
		addConfigMap(t, m, ns, "flags", "")
		grantRule(t, m, ns, userSubject(user), readRule("configmaps", "*"), readRule("pods/log"))
	}
	h.grant(t, user, hubRule("proxying/proxy", get, "fleet"))
	revoke := h.grant(t, user, hubRule("clusters/proxy", get, "east"))
	awaitCode(t, h.Through(hubEast, user), path, http.StatusOK)
	direct, view, alias := h.Gateway.Config("/clusters/east", user), h.Gateway.Config("/fleet/write", user), h.Through(hubFleet, user)
	awaitCode(t, direct, path, http.StatusOK)
	if r := awaitList(t, view, path, "flags@east"); r.warnings() != "" {
		t.Errorf("got the warnings %q", r.warnings())
	}
	awaitList(t, alias, path, "flags@east")
	noError(t, httpGet(t, view, path+"/flags").expect(http.StatusOK))

	for _, refused := range []httpReply{
		httpGet(t, h.Gateway.Config("/clusters/west", user), path),
		httpGet(t, h.Gateway.Config(hubClusters+"/west/proxy", user), path),
		httpGet(t, h.Gateway.Config(hubClusters+"/*/proxy", user), path),
		httpGet(t, view, path+"/flags@west"),
		httpGet(t, view, "/api/v1/namespaces/"+ns+"/pods/web@west/log"),
		httpSend(t, view, http.MethodDelete, path+"/flags@east", ""),
		httpSend(t, direct, http.MethodDelete, path+"/flags", ""),
	} {
		refused.status(t, http.StatusForbidden, user, "clusters/proxy")
	}
	httpGet(t, h.Gateway.Config("", user), hubClusters).status(t, http.StatusForbidden, user)
	group := uniqueName("shop") + ".example.com"
	addWidgetType(t, west, group, "v1")
	schema := "/openapi/v3/apis/" + group + "/v1"
	awaitCode(t, h.Gateway.Config("/fleet", fleettest.Admin), schema, http.StatusOK)
	noError(t, httpGet(t, view, schema).expect(http.StatusNotFound))
	kubectl := lab.Kubectl(t, view).With("-n", ns, "auth", "can-i")
	noError(t, mentions(kubectl.Run(t, "get", "configmaps"), "yes"))
	for _, question := range [][]string{{"get", "configmaps/flags@west"}, {"delete", "configmaps"}} {
		noError(t, mentions(kubectl.Try(t.Context(), question...).Stdout, "no", "clusters/proxy"))
	}

	watches := map[*rest.Config]watch.Interface{}
	for cfg, name := range map[*rest.Config]string{direct: "flags", h.Through(hubEast, user): "flags", view: "flags@east", alias: "flags@east"} {
		watches[cfg] = watchConfigMaps(t, cfg, ns, metav1.ListOptions{})
		expectEvent(t, watches[cfg], watch.Added, name)
	}
	revoke()
	expectExpired(t, watches[view])
	for cfg, w := range watches {
		awaitWatchEnd(t, w)
		awaitCode(t, cfg, path, http.StatusForbidden)
	}

	h.grant(t, user, hubRule("clusters/proxy", []string{"get", "delete"}))
	awaitList(t, view, path, "flags@east", "flags@west")
	fleettest.Eventually(t, func() error {
		return httpSend(t, view, http.MethodDelete, path+"/flags@west", "").expect(http.StatusOK)
	})
}

func TestHubHoldsTheSecrets(t *testing.T) {
	t.Parallel()
	h, name, ns := sharedHub(t), uniqueName("rotated"), newNamespace(t)
	addConfigMap(t, west, ns, "flags", "")
	front := h.NewFront(t, "")
	kubeconfig := tempFile(t, "hub", "")
	noError(t, fleettest.WriteKubeconfig(kubeconfig, front.Context()))
	g := h.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{east.Context()}, Args: []string{
		"--kubeconfig=" + kubeconfig, "--authentication-kubeconfig=" + h.Kubeconfig, "--authorization-kubeconfig=" + h.Kubeconfig,
	}})
	cluster := g.Config("/clusters/"+name, fleettest.Admin)
	noError(t, h.AddCluster(t.Context(), g, name, west.Config(fleettest.Bob)))
	awaitCode(t, cluster, configMapsPath(ns), http.StatusForbidden)
	noError(t, h.SetSecret(t.Context(), name, west.Config(fleettest.Admin)))
	awaitList(t, cluster, configMapsPath(ns), "flags")

	secrets := func(c fleettest.Call) bool { return strings.HasSuffix(c.Path, "/secrets") }
	for _, call := range front.Calls(secrets) {
		if call.Path != "/api/v1/namespaces/default/secrets" || call.Query.Get("fieldSelector") != "metadata.name="+name {
			t.Errorf("the gateway asked the hub for %s?%s", call.Path, call.Query.Encode())
		}
	}
	awaitOpen(t, front, secrets, 1)

	user := lab.NewUser()
	own := g.Config("", user)
	h.grant(t, user, hubRule("clusters", []string{"*"}),
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}, ResourceNames: []string{name}})
	awaitCode(t, own, hubClusters, http.StatusOK)
	create := func(secret, annotations string) httpReply {
		return httpSend(t, own, http.MethodPost, hubClusters+"?dryRun=All", fmt.Sprintf(`{"metadata":{"name":"mine","annotations":{%s}},
			"spec":{"syncMode":"Push","apiEndpoint":%q,"secretRef":{"namespace":"default","name":%q}}}`, annotations, west.URL(), secret))
	}
	patch := func(body string) httpReply {
		return httpSend(t, own, http.MethodPatch, hubClusters+"/east", body, "Content-Type", "application/merge-patch+json")
	}
	noError(t, create(name, "").expect(http.StatusCreated))
	create("east", "").status(t, http.StatusForbidden, "cannot get Secret default/east")
	create(name, `"fleetgate.dev/mirror":"kubeconfig/mine","fleetgate.dev/entry":"east"`).status(t, http.StatusForbidden, "only administrators")
	patch(`{"metadata":{"annotations":{"fleetgate.dev/entry":"other"}}}`).status(t, http.StatusForbidden, "only administrators")
	patch(`{"metadata":{"labels":{"fleetgate.dev/source":null}}}`).status(t, http.StatusForbidden, "only administrators")
	noError(t, patch(`{"metadata":{"labels":{"team":"shop"}}}`).expect(http.StatusOK))

	noError(t, h.Client.CoreV1().Secrets("default").Delete(t.Context(), name, metav1.DeleteOptions{}))
	awaitCode(t, cluster, configMapsPath(ns), http.StatusServiceUnavailable)
	noError(t, httpSend(t, own, http.MethodDelete, hubClusters+"/"+name, "").expect(http.StatusOK))
	awaitOpen(t, front, secrets, 0)
}

func TestHubSharesTheStoredIdentityOnlyWhileItAnswers(t *testing.T) {
	t.Parallel()
	h, ns, user := sharedHub(t), newNamespace(t), lab.NewUser()
	addConfigMap(t, east, ns, "flags", "")
	front := h.NewFront(t, "")
	kubeconfig := tempFile(t, "hub", "")
	noError(t, fleettest.WriteKubeconfig(kubeconfig, front.Context()))
	g := h.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{east.Context()}, Args: []string{
		"--authorization-kubeconfig=" + kubeconfig, "--legacy-shared-identity",
	}})
	register(t, g, "ConfigMap", ns, "{}")
	h.grant(t, user, hubRule("proxying/proxy", []string{"get"}), hubRule("clusters/proxy", []string{"get"}))
	path, view := configMapsPath(ns), g.Config("/fleet", user)
	proxying := g.Config("/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy", user)
	awaitList(t, proxying, path, "flags")
	for _, own := range []*rest.Config{view, g.Config(hubFleet, user), g.Config(hubEast, user)} {
		httpGet(t, own, path).status(t, http.StatusForbidden, user)
	}

	grantConfigMaps(t, east, ns, user)
	awaitList(t, view, path, "flags@east")
	shared, own := watchConfigMaps(t, proxying, ns, metav1.ListOptions{}), watchConfigMaps(t, view, ns, metav1.ListOptions{})
	undo := front.Fail(fleettest.Path("/apis/authorization.k8s.io/v1/subjectaccessreviews"), http.StatusInternalServerError)
	awaitWatchEnd(t, shared)
	awaitWatchEnd(t, own)
	httpGet(t, view, path).status(t, http.StatusServiceUnavailable, "the hub has not said")
	awaitList(t, g.Config("/fleet", fleettest.Admin), path, "flags@east")
	undo()
	awaitList(t, view, path, "flags@east")
}

func TestHubFlagsNeedAHub(t *testing.T) {
	t.Parallel()
	serve := lab.Fleetgate(t).With("serve", "--data-dir="+t.TempDir(), "--secure-port=0")
	for flag, words := range map[string]string{
		"--legacy-shared-identity":               "needs --kubeconfig",
		"--authorization-kubeconfig=hub":         "need --kubeconfig",
		"--kubeconfig=" + tempFile(t, "hub", ""): "no current context",
		"--feature-gates=Failover=perhaps":       "true or false",
		"--feature-gates=Failovers=true":         "Failovers",
	} {
		noError(t, mentions(serve.Fail(t, flag), words))
	}
}
