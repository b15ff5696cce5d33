package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// listOf returns the metadata of a list reply.
func listOf(t *testing.T, r httpReply) metav1.ListMeta {
	t.Helper()
	var list metav1.PartialObjectMetadataList
	noError(t, r.decode(&list))
	return list.ListMeta
}

func versionNumber(t *testing.T, version string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(version, 10, 64)
	if err != nil || n <= 0 {
		t.Fatalf("the version %q is no positive int64", version)
	}
	return n
}

func TestFleetPagesComeFromOneInstant(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	var before, after []string
	for _, m := range lab.Members() {
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			addConfigMap(t, m, ns, name, "")
			before = append(before, name+"@"+m.Name)
			after = append(after, strings.Replace(name, "e", "z", 1)+"@"+m.Name)
		}
	}
	view := fleetView(gateway)
	awaitList(t, view, configMapsPath(ns), before...)
	configMaps := typedClient(t, view).CoreV1().ConfigMaps(ns)
	page, err := configMaps.List(t.Context(), metav1.ListOptions{Limit: 3})
	noError(t, err)
	if len(page.Items) != 3 || page.Continue == "" {
		t.Fatalf("the first page has %d items and the token %q", len(page.Items), page.Continue)
	}
	version := page.ResourceVersion

	for _, m := range lab.Members() {
		editConfigMap(t, m, ns, "d", `{"data":{"edited":"yes"}}`)
		dropConfigMap(t, m, ns, "e")
		addConfigMap(t, m, ns, "z", "")
	}
	awaitList(t, view, configMapsPath(ns), after...)

	var got []string
	for {
		if page.ResourceVersion != version || len(page.Items) > 3 {
			t.Errorf("a page has version %s and %d items, want %s and at most 3", page.ResourceVersion, len(page.Items), version)
		}
		for _, cm := range page.Items {
			got = append(got, cm.Name)
			if cm.Data["edited"] != "" {
				t.Errorf("%s shows an edit made after the first page", cm.Name)
			}
		}
		if page.Continue == "" {
			break
		}
		page, err = configMaps.List(t.Context(), metav1.ListOptions{Limit: 3, Continue: page.Continue})
		noError(t, err)
	}
	noError(t, sameNames(got, before...))

	// A watch from the pages' version brings exactly what they did not show.
	w := watchConfigMaps(t, view, ns, metav1.ListOptions{ResourceVersion: version})
	noError(t, sameNames(readEvents(t, w, 6), "MODIFIED d@east", "DELETED e@east", "ADDED z@east", "MODIFIED d@west", "DELETED e@west", "ADDED z@west"))

	out := gateway.Kubectl(t, fleet.ReadContext).Run(t, "-n", ns, "get", "configmaps", "--chunk-size=4", "-o=jsonpath={.items[*].metadata.name}")
	noError(t, sameNames(strings.Fields(out), after...))
}

func TestFleetVersions(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	own := addConfigMap(t, east, ns, "flags", "")
	view, path := fleetView(gateway), configMapsPath(ns)
	var list corev1.ConfigMapList
	noError(t, awaitList(t, view, path, "flags@east").decode(&list))
	if item := versionNumber(t, list.Items[0].ResourceVersion); item <= versionNumber(t, own.ResourceVersion) || item > versionNumber(t, list.ResourceVersion) {
		t.Errorf("the object has version %d, in the member %s, in a list at %s", item, own.ResourceVersion, list.ResourceVersion)
	}

	for _, query := range []string{"0", list.ResourceVersion, list.ResourceVersion + "&resourceVersionMatch=NotOlderThan"} {
		r := httpGet(t, view, path+"?resourceVersion="+query)
		noError(t, r.lists("flags@east"))
		if got := listOf(t, r).ResourceVersion; query != "0" && versionNumber(t, got) < versionNumber(t, list.ResourceVersion) {
			t.Errorf("%s has the older version %s", r.request, got)
		}
	}

	addConfigMap(t, west, ns, "flags", "")
	awaitList(t, view, path, "flags@east", "flags@west")
	exact := httpGet(t, view, path+"?resourceVersionMatch=Exact&resourceVersion="+list.ResourceVersion)
	if exact.code != http.StatusGone {
		noError(t, exact.lists("flags@east"))
	}

	// These are the two answers after which a reflector lists afresh.
	future := httpGet(t, view, fmt.Sprintf("%s?resourceVersionMatch=NotOlderThan&resourceVersion=%d", path, versionNumber(t, list.ResourceVersion)+1_000_000))
	if future.code != http.StatusGone {
		future.status(t, http.StatusGatewayTimeout)
		noError(t, mentions(string(future.body), string(metav1.CauseTypeResourceVersionTooLarge)))
	}
}

func TestFleetGivesAStateOneVersionThatEveryWriteAccepts(t *testing.T) {
	t.Parallel()
	ns, view := newNamespace(t), fleetView(gateway, "/write")
	awaitWhole(t, view, configMapsPath(ns))
	first, second := watchConfigMaps(t, view, ns, metav1.ListOptions{}), watchConfigMaps(t, view, ns, metav1.ListOptions{})
	addConfigMap(t, west, ns, "flags", "")
	path, event := configMapsPath(ns)+"/flags@west", watch.Added
	for _, write := range []struct{ method, contentType, body string }{
		{http.MethodPut, "application/json", `{"metadata":{"name":"flags@west","resourceVersion":%q},"data":{"by":"put"}}`},
		{http.MethodPatch, mergePatchType, `{"metadata":{"resourceVersion":%q},"data":{"by":"patch"}}`},
		{http.MethodDelete, "application/json", `{"preconditions":{"resourceVersion":%q}}`},
	} {
		version := expectEvent(t, first, event, "flags@west").GetResourceVersion()
		var list corev1.ConfigMapList
		var single corev1.ConfigMap
		noError(t, httpGet(t, view, configMapsPath(ns)).decode(&list))
		noError(t, httpGet(t, view, path).decode(&single))
		others := []string{expectEvent(t, second, event, "flags@west").GetResourceVersion(), list.Items[0].ResourceVersion, single.ResourceVersion}
		noError(t, sameNames(others, version, version, version))
		noError(t, httpSend(t, view, write.method, path, fmt.Sprintf(write.body, version), "Content-Type", write.contentType).expect(http.StatusOK))
		event = watch.Modified
	}
	expectEvent(t, first, watch.Deleted, "flags@west")
}

func TestFleetListsAnIdleTypeAtANewerVersion(t *testing.T) {
	t.Parallel()
	ns, view := newNamespace(t), fleetView(gateway)
	path := "/api/v1/namespaces/" + ns + "/replicationcontrollers?labelSelector=" + fleet.ClusterLabel + "=east"
	awaitWhole(t, view, path)
	own := addConfigMap(t, east, ns, "flags", "").ResourceVersion
	issued := listOf(t, awaitList(t, view, configMapsPath(ns), "flags@east")).ResourceVersion
	for _, version := range []string{issued, own} {
		r := httpGet(t, view, path+"&resourceVersionMatch=NotOlderThan&resourceVersion="+version)
		noError(t, r.lists())
		if got := listOf(t, r).ResourceVersion; versionNumber(t, got) < versionNumber(t, version) {
			t.Errorf("%s has the older version %s", r.request, got)
		}
	}
}

func TestFleetRefusesBadRequestsAsAMemberDoes(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "a", "")
	addConfigMap(t, east, ns, "b", "")
	path := configMapsPath(ns)
	awaitList(t, fleetView(gateway), path, "a@east", "b@east")

	// TOKEN stands for a valid continue token of the server asked.
	for _, c := range []struct{ suffix, accept string }{
		{suffix: "?labelSelector=a+in+("},
		{suffix: "?labelSelector=a=b=c"},
		{suffix: "?fieldSelector=nonsense"},
		{suffix: "?fieldSelector=spec.nothing=x"},
		{suffix: "?limit=many"},
		{suffix: "?limit=1&continue=garbage"},
		{suffix: "?limit=1&continue=TOKEN&resourceVersion=5"},
		{suffix: "?limit=1&continue=TOKEN&resourceVersion=0&resourceVersionMatch=NotOlderThan"},
		{suffix: "?resourceVersion=abc"},
		{suffix: "?resourceVersionMatch=NotOlderThan"},
		{suffix: "?resourceVersionMatch=Exact&resourceVersion=0"},
		{suffix: "?resourceVersionMatch=Roughly&resourceVersion=0"},
		{suffix: "?sendInitialEvents=true"},
		{suffix: "?watch=true&sendInitialEvents=true"},
		{suffix: "?watch=true&resourceVersionMatch=NotOlderThan"},
		{suffix: "?watch=true&labelSelector=a+in+("},
		{suffix: "?includeObject=Everything", accept: acceptTable},
		{accept: "text/html"},
		{suffix: "/missing"},
		{suffix: "-unknown"},
	} {
		t.Run(c.suffix+c.accept, func(t *testing.T) {
			var codes [2]int
			var statuses [2]metav1.Status
			for i, cfg := range []*rest.Config{east.Config(fleettest.Admin), fleetView(gateway)} {
				token := listOf(t, httpGet(t, cfg, path+"?limit=1")).Continue
				r := httpGet(t, cfg, path+strings.Replace(c.suffix, "TOKEN", token, 1), "Accept", c.accept)
				if err := json.Unmarshal(r.body, &statuses[i]); err != nil || statuses[i].Kind != "Status" {
					t.Fatalf("%s%s: got %d %.300s, want a Status", cfg.Host, r.request, r.code, r.body)
				}
				codes[i] = r.code
			}
			if got, want := statuses[1], statuses[0]; codes[1] != codes[0] || got.Code != want.Code || got.Reason != want.Reason {
				t.Errorf("got %d %s (%s), want %d %s (%s)", codes[1], got.Reason, got.Message, codes[0], want.Reason, want.Message)
			}
		})
	}
}

func TestFleetRefusesTheVersionsOfAnEarlierRun(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "a", "")
	addConfigMap(t, east, ns, "b", "")
	g := ownGateway(t, lab.Contexts())
	view, path := fleetView(g), configMapsPath(ns)
	awaitList(t, view, path, "a@east", "b@east")
	old := listOf(t, httpGet(t, view, path+"?limit=1"))
	informer := startInformer(t, view, ns)
	informer.converges(t, east, west)

	g.Kill()
	dropConfigMap(t, east, ns, "a")
	addConfigMap(t, west, ns, "c", "")
	noError(t, g.Start(t.Context()))

	now := listOf(t, awaitList(t, view, path, "b@east", "c@west"))
	if versionNumber(t, now.ResourceVersion) <= versionNumber(t, old.ResourceVersion) {
		t.Errorf("the version went from %s to %s", old.ResourceVersion, now.ResourceVersion)
	}
	if status := httpGet(t, view, path+"?limit=1&continue="+old.Continue).status(t, http.StatusGone); status.Reason != metav1.StatusReasonExpired {
		t.Errorf("an old page has the reason %s, on which pagers do not start again", status.Reason)
	}
	expectExpired(t, watchConfigMaps(t, view, ns, metav1.ListOptions{ResourceVersion: old.ResourceVersion}))
	informer.converges(t, east, west)
}
