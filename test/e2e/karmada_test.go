package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	proxyingRoute   = "/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy"
	searchRoute     = "/apis/search.karmada.io/v1alpha1/search/cache"
	wildcardRoute   = clustersAPI + "/*/proxy"
	cachedFromField = "resource.karmada.io/cached-from-cluster"
)

// register makes a ResourceRegistry of one kind in one namespace, and waits until it routes.
func register(t *testing.T, g *fleettest.Gateway, kind, ns, target string) {
	t.Helper()
	g.Kubectl(t, fleet.GatewayContext).Input("apiVersion: search.karmada.io/v1alpha1\nkind: ResourceRegistry\nmetadata: {name: "+strings.ToLower(kind)+"-"+ns+"}\n"+
		"spec: {targetCluster: "+target+", resourceSelectors: [{apiVersion: v1, kind: "+kind+", namespace: "+ns+"}]}").Run(t, "apply", "-f", "-")
	fleettest.Eventually(t, func() error {
		return httpGet(t, g.Config(proxyingRoute, fleettest.Admin), "/api/v1/"+strings.ToLower(kind)+"s").expect(200)
	})
}

// sameAndOwn puts "both" in east and west, and "sole" in west.
func sameAndOwn(t *testing.T) (ns string) {
	ns = newNamespace(t)
	addConfigMap(t, east, ns, "both", "")
	addConfigMap(t, west, ns, "both", "")
	addConfigMap(t, west, ns, "sole", "app=sole")
	return ns
}

func TestKarmadaProxyingReadsWhatRegistriesKeep(t *testing.T) {
	t.Parallel()
	ns, outside, user := sameAndOwn(t), newNamespace(t), lab.NewUser()
	addConfigMap(t, east, outside, "unregistered", "")
	g := ownGateway(t, lab.Contexts())
	register(t, g, "ConfigMap", ns, "{}")
	cfg := g.Config(proxyingRoute, fleettest.Admin)
	// The fleet view caches more, which must not show here.
	awaitWhole(t, fleetView(g), configMapsPath(outside), "unregistered@east")
	if r := awaitList(t, cfg, "/api/v1/configmaps", "both", "both", "sole"); r.warnings() != "" {
		t.Errorf("got the warning %s", r.warnings())
	}
	noError(t, httpGet(t, cfg, configMapsPath(outside)).lists())
	httpGet(t, cfg, configMapsPath(outside)+"/unregistered").status(t, 404)

	var sole corev1.ConfigMap
	noError(t, httpGet(t, cfg, configMapsPath(ns)+"/sole").decode(&sole))
	if sole.Name != "sole" || sole.Annotations[cachedFromField] != "west" || len(sole.Labels) != 1 {
		t.Errorf("got %+v", sole.ObjectMeta)
	}
	httpGet(t, cfg, configMapsPath(ns)+"/both").status(t, 409, "ambiguous objects in clusters [east, west]")
	httpGet(t, cfg, configMapsPath(ns)+"/both@east").status(t, 404)
	noError(t, hasLine(lab.Kubectl(t, cfg).Run(t, "-n", ns, "get", "configmaps", "--chunk-size=1"), "sole", "west"))
	expectExpired(t, watchConfigMaps(t, cfg, ns, metav1.ListOptions{ResourceVersion: "eyJhIjoiMTAifQ"}))

	awaitCode(t, g.Config(proxyingRoute, user), "/api/v1/configmaps", 403)
	httpGet(t, g.Config(proxyingRoute, user), "/api/v1/configmaps").status(t, 403)
	grantConfigMaps(t, east, ns, user)
	awaitList(t, g.Config(proxyingRoute, user), "/api/v1/configmaps", "both")
	noError(t, httpGet(t, cfg, clustersAPI).lists("east", "west"))
	httpSend(t, cfg, "DELETE", clustersAPI+"/east", "").status(t, 405, "--context gateway")
}

func TestKarmadaProxyingWritesToTheOneHolder(t *testing.T) {
	t.Parallel()
	ns, g := sameAndOwn(t), ownGateway(t, lab.Contexts())
	register(t, g, "ConfigMap", ns, "{}")
	cfg := g.Config(proxyingRoute, fleettest.Admin)
	awaitList(t, cfg, configMapsPath(ns), "both", "both", "sole")
	configMaps := typedClient(t, cfg).CoreV1().ConfigMaps(ns)
	sole, err := configMaps.Get(t.Context(), "sole", metav1.GetOptions{})
	noError(t, err)
	w := watchConfigMaps(t, cfg, ns, metav1.ListOptions{LabelSelector: "app=sole"})
	expectEvent(t, w, watch.Added, "sole")

	sole.Data["note"] = "sole@west"
	updated, err := configMaps.Update(t.Context(), sole, metav1.UpdateOptions{})
	noError(t, err)
	if seen := expectEvent(t, w, watch.Modified, "sole"); seen.GetResourceVersion() != updated.ResourceVersion || len(updated.Annotations) != 0 {
		t.Errorf("the reply is %+v; the event has version %s", updated.ObjectMeta, seen.GetResourceVersion())
	}
	if stored := storedText(t, west, ns); strings.Contains(stored, cachedFromField) || !strings.Contains(stored, `"note":"sole@west"`) {
		t.Errorf("west holds %s", stored)
	}
	stale := `{"metadata":{"resourceVersion":"` + sole.ResourceVersion + `"},"data":{"note":"stale"}}`
	httpSend(t, cfg, "PATCH", configMapsPath(ns)+"/sole", stale, "Content-Type", mergePatchType).status(t, 409)
	httpSend(t, cfg, "DELETE", configMapsPath(ns)+"/both", "").status(t, 409, "ambiguous")
	httpSend(t, cfg, "DELETE", configMapsPath(ns)+"/none", "").status(t, 404)
	httpSend(t, cfg, "POST", configMapsPath(ns), `{"metadata":{"name":"new"}}`).status(t, 405)
	noError(t, configMaps.Delete(t.Context(), "sole", metav1.DeleteOptions{}))
	noError(t, httpGet(t, cfg, configMapsPath(ns)).lists("both", "both"))
}

func TestKarmadaProxyingWritesNothingWhileAHolderMayBeUnseen(t *testing.T) {
	t.Parallel()
	ns, front := sameAndOwn(t), west.NewFront(t, "")
	undo := front.Fail(func(c fleettest.Call) bool { return strings.Contains(c.Path, "/configmaps") }, 500)
	g := ownGateway(t, eastAnd(front.Context()))
	register(t, g, "ConfigMap", ns, "{}")
	cfg := g.Config(proxyingRoute, fleettest.Admin)
	awaitGap(t, cfg, configMapsPath(ns), "west", "both")
	httpSend(t, cfg, "DELETE", configMapsPath(ns)+"/both", "").status(t, 503, "west")
	undo()
	httpSend(t, cfg, "DELETE", configMapsPath(ns)+"/both", "").status(t, 409, "ambiguous")
	noError(t, httpGet(t, east.Config(fleettest.Admin), configMapsPath(ns)).lists("both"))
}

func TestKarmadaProxyingFollowsClustersFromNone(t *testing.T) {
	t.Parallel()
	ns := sameAndOwn(t)
	g := ownGateway(t, []fleettest.Context{east.Context()}, recording)
	register(t, g, "ConfigMap", ns, "{exclude: [east]}")
	cfg := g.Config(proxyingRoute, fleettest.Admin)
	noError(t, httpGet(t, cfg, configMapsPath(ns)).lists())
	w := watchConfigMaps(t, cfg, ns, metav1.ListOptions{LabelSelector: "app=sole"})
	noError(t, g.SetMembers(lab.Contexts()...))
	expectEvent(t, w, watch.Added, "sole")

	empty := ownGateway(t, nil)
	register(t, empty, "ConfigMap", ns, "{}")
	noError(t, mentions(string(httpGet(t, empty.Config(proxyingRoute, fleettest.Admin), configMapsPath(ns)).body), `"kind":"ConfigMapList"`, `"items":[]`))
}

func TestKarmadaSearchAnswersWithLists(t *testing.T) {
	t.Parallel()
	ns, g := sameAndOwn(t), ownGateway(t, lab.Contexts())
	register(t, g, "ConfigMap", ns, "{}")
	cfg := g.Config(searchRoute, fleettest.Admin)
	awaitList(t, cfg, "/api/v1/configmaps?limit=1&watch=true", "both", "both", "sole")
	noError(t, httpGet(t, cfg, configMapsPath(ns)+"/both").lists("both", "both"))
	noError(t, httpGet(t, cfg, configMapsPath(ns)+"/none").lists())

	var list corev1.ConfigMapList
	noError(t, httpGet(t, cfg, configMapsPath(ns)+"?labelSelector=app%3Dsole", "Accept", acceptTable).decode(&list))
	stored, err := west.Client.CoreV1().ConfigMaps(ns).Get(t.Context(), "sole", metav1.GetOptions{})
	noError(t, err)
	if item := list.Items[0]; list.Kind != "ConfigMapList" || list.ResourceVersion != "" || item.Kind != "ConfigMap" ||
		item.ResourceVersion != stored.ResourceVersion || item.Annotations[cachedFromField] != "west" {
		t.Errorf("got %+v", list)
	}
	unregistered := httpGet(t, cfg, "/api/v1/services")
	noError(t, unregistered.lists())
	noError(t, mentions(unregistered.warnings(), "no ResourceRegistry"))
	httpGet(t, cfg, "/api/v1/services?labelSelector=fleetgate.dev/cluster=nope").status(t, 400, "nope")
	bad := httpGet(t, cfg, "/api/v1/configmaps?labelSelector=(")
	bad.status(t, 400)
	noError(t, mentions(string(bad.body), `"error":"`))
	awaitCode(t, g.Config(searchRoute, fleettest.Bob), "/api/v1/configmaps", 403)
	httpGet(t, g.Config(searchRoute, fleettest.Bob), "/api/v1/configmaps").status(t, 403)
}

func TestKarmadaAnnotatesParallelRepliesAndNotTheCache(t *testing.T) {
	t.Parallel()
	ns, g := sameAndOwn(t), ownGateway(t, lab.Contexts())
	editConfigMap(t, west, ns, "sole", `{"metadata":{"annotations":{"note":"kept"}}}`)
	register(t, g, "ConfigMap", ns, "{}")
	awaitWhole(t, fleetView(g), configMapsPath(ns), "both@east", "both@west", "sole@west")
	var readers sync.WaitGroup
	for route, want := range map[string]int{searchRoute: 3, proxyingRoute: 3, "/fleet": 0} {
		client := typedClient(t, g.Config(route, fleettest.Admin)).CoreV1().RESTClient()
		for range 20 {
			readers.Go(func() {
				body, err := client.Get().AbsPath(configMapsPath(ns)).SetHeader("Accept", "application/json").DoRaw(t.Context())
				if text := string(body); err != nil || strings.Count(text, cachedFromField) != want || strings.Count(text, `"note":"kept"`) != 1 {
					t.Errorf("%s: want %d objects that name their cluster, got %s (error: %v)", route, want, text, err)
				}
			})
		}
	}
	readers.Wait()
}

func TestKarmadaWildcardAsksEveryCluster(t *testing.T) {
	t.Parallel()
	ns := sameAndOwn(t)
	relay, flaky := east.NewRelay(t)
	g := ownGateway(t, []fleettest.Context{flaky, west.Context()})
	cfg, all := g.Config(wildcardRoute, fleettest.Admin), configMapsPath(ns)
	listed := httpGet(t, cfg, all)
	noError(t, listed.lists("both", "both", "sole"))
	noError(t, mentions(string(listed.body), `"items":[{"kind":"ConfigMap","apiVersion":"v1"`))
	noError(t, httpGet(t, g.Config(clustersAPI+"/east/proxy", fleettest.Admin), all).lists("both"))
	httpGet(t, cfg, all+"/none").status(t, 404)
	httpGet(t, cfg, all+"?watch=true").status(t, 405)
	httpSend(t, cfg, "POST", all, "{}").status(t, 405)
	httpSend(t, cfg, "DELETE", all+"/both", "").status(t, 409, "exist in more than one cluster: east,west")
	lab.Kubectl(t, cfg).Run(t, "-n", ns, "label", "configmap", "sole", "marked=yes")
	noError(t, httpGet(t, west.Config(fleettest.Admin), all+"?labelSelector=marked").lists("sole"))
	if cachedType(t, g, "configmaps") != nil {
		t.Error("the wildcard cached a type")
	}

	relay.Refuse()
	noError(t, mentions(awaitList(t, cfg, all, "both", "sole").warnings(), "east"))
	httpSend(t, cfg, "DELETE", all+"/both", "").status(t, http.StatusServiceUnavailable, "east")
	noError(t, httpGet(t, west.Config(fleettest.Admin), all).lists("both", "sole"))
}

func TestKarmadaRoutesThroughTheHub(t *testing.T) {
	t.Parallel()
	h, ns, user := sharedHub(t), newNamespace(t), lab.NewUser()
	addPod(t, east, objectMeta(t, ns, "web", ""), startKubelet(t, east).name)
	register(t, h.Gateway, "Pod", ns, "{}")
	for _, route := range []string{searchRoute, wildcardRoute, proxyingRoute} {
		awaitList(t, h.Through(route, fleettest.Admin), "/api/v1/namespaces/"+ns+"/pods", "web")
	}
	running := lab.Kubectl(t, h.Through(proxyingRoute, fleettest.Admin)).Begin(t, "-n", ns, "get", "pods", "--watch")
	running.AwaitOutput(t, "web")
	pastTimeout := time.After(hubTimeout + time.Second)
	for _, route := range []string{wildcardRoute, proxyingRoute} {
		overEachProtocol(t, lab.Kubectl(t, h.Through(route, fleettest.Admin)), func(t *testing.T, kubectl fleettest.Command, _ string) {
			noError(t, mentions(kubectl.Run(t, "-n", ns, "exec", "web", "--", "sh", "-c", "echo $PLACE"), "web in east"))
		})
	}

	// A type that no registry names is the hub's, under the caller's own rights there.
	const services = "/api/v1/namespaces/default/services"
	noError(t, httpGet(t, h.Through(proxyingRoute, fleettest.Admin), services+"/kubernetes").expect(200))
	h.grant(t, user, hubRule("proxying/proxy", []string{"get"}))
	fleettest.Eventually(t, func() error { return httpGet(t, h.Through(proxyingRoute, user), "/version").expect(200) })
	httpGet(t, h.Through(proxyingRoute, user), services).status(t, 403, user, "services")

	<-pastTimeout
	addPod(t, west, objectMeta(t, ns, "latecomer", ""), "")
	running.AwaitOutput(t, "latecomer")
}
