package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestWatchWithKubectl(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addPod(t, east, objectMeta(t, ns, "web", "test="+ns), "")
	awaitList(t, fleetView(gateway), "/api/v1/namespaces/"+ns+"/pods", "web@east")
	kubectl := gateway.Kubectl(t, fleet.ReadContext)
	all := kubectl.Begin(t, "get", "pods", "-A", "-l", "test="+ns, "--watch", "--output-watch-events")
	one := kubectl.Begin(t, "-n", ns, "get", "pod", "web@east", "--watch", "--output-watch-events")
	all.AwaitOutput(t, "web@east")
	one.AwaitOutput(t, "web@east")

	addPod(t, west, objectMeta(t, ns, "web", "test="+ns), "")
	// kubectl hides the first event of a named watch, so each must be seen watching before the deletion.
	direct := lab.Kubectl(t, east.Config(fleettest.Admin)).With("-n", ns)
	fleettest.Eventually(t, func() error {
		direct.Run(t, "annotate", "pod", "web", "--overwrite", "touch="+uniqueName("at"))
		return mentions(one.Stdout(), "MODIFIED")
	})
	direct.Run(t, "delete", "pod", "web")
	fleettest.Eventually(t, func() error { return hasLine(all.Stdout(), "ADDED", ns, "web@west", " west ", "Pending") })
	fleettest.Eventually(t, func() error { return hasLine(all.Stdout(), "DELETED", "web@east") })
	fleettest.Eventually(t, func() error { return hasLine(one.Stdout(), "DELETED", "web@east") })
	noError(t, hasLine(all.Stdout(), "NAMESPACE", "NAME", "CLUSTER", "READY", "STATUS", "AGE"))
	if mentions(one.Stdout(), "web@west") == nil {
		t.Errorf("the watch of web@east shows west's pod:\n%s", one.Stdout())
	}
}

func TestWatchResumesFromEveryVersionDelivered(t *testing.T) {
	t.Parallel()
	ns, view := newNamespace(t), fleetView(gateway)
	awaitWhole(t, view, configMapsPath(ns))
	from := listOf(t, httpGet(t, view, configMapsPath(ns))).ResourceVersion
	live := watchConfigMaps(t, view, ns, metav1.ListOptions{ResourceVersion: from})
	for _, m := range lab.Members() {
		addConfigMap(t, m, ns, "flags", "")
		editConfigMap(t, m, ns, "flags", `{"data":{"edited":"yes"}}`)
		dropConfigMap(t, m, ns, "flags")
	}

	var events []string
	versions := []string{from}
	order := map[string]string{}
	for i := range 6 {
		eventType, object := nextObject(t, live)
		if versionNumber(t, object.GetResourceVersion()) <= versionNumber(t, versions[i]) {
			t.Errorf("version %s follows %s", object.GetResourceVersion(), versions[i])
		}
		versions = append(versions, object.GetResourceVersion())
		events = append(events, fmt.Sprint(eventType, " ", object.GetName()))
		order[object.GetName()] += string(eventType) + " "
	}
	for _, name := range []string{"flags@east", "flags@west"} {
		if order[name] != "ADDED MODIFIED DELETED " {
			t.Errorf("%s had the events %s", name, order[name])
		}
	}

	// One more event marks the end, so that a repeated or stray one cannot go unseen.
	addConfigMap(t, east, ns, "end", "")
	events = append(events, "ADDED end@east")
	for i, version := range versions {
		resumed := watchConfigMaps(t, view, ns, metav1.ListOptions{ResourceVersion: version})
		if got := readEvents(t, resumed, len(events)-i); fmt.Sprint(got) != fmt.Sprint(events[i:]) {
			t.Errorf("resumed after %d events: got %q, want %q", i, got, events[i:])
		}
	}
}

func TestWatchFollowsObjectsIntoAndOutOfASelector(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "app=db")
	awaitList(t, fleetView(gateway), configMapsPath(ns), "flags@east")
	w := watchConfigMaps(t, fleetView(gateway), ns, metav1.ListOptions{LabelSelector: "app=web"})

	editConfigMap(t, east, ns, "flags", `{"metadata":{"labels":{"app":"web"}}}`)
	expectEvent(t, w, watch.Added, "flags@east")
	editConfigMap(t, east, ns, "flags", `{"data":{"edited":"yes"}}`)
	modified := expectEvent(t, w, watch.Modified, "flags@east")
	editConfigMap(t, east, ns, "flags", `{"metadata":{"labels":{"app":"db"}}}`)
	left := expectEvent(t, w, watch.Deleted, "flags@east")
	if left.GetLabels()["app"] != "web" || versionNumber(t, left.GetResourceVersion()) <= versionNumber(t, modified.GetResourceVersion()) {
		t.Errorf("want the previous content at a new version, got %v", left)
	}
	dropConfigMap(t, east, ns, "flags")
	addConfigMap(t, east, ns, "end", "app=web")
	expectEvent(t, w, watch.Added, "end@east")
}

func TestWatchAndListsAgreeOnANodesPods(t *testing.T) {
	t.Parallel()
	ns, view := newNamespace(t), fleetView(gateway)
	addPod(t, west, objectMeta(t, ns, "web", ""), "")
	path, pods := "/api/v1/namespaces/"+ns+"/pods", typedClient(t, view).CoreV1().Pods(ns)
	from := listOf(t, awaitList(t, view, path, "web@west")).ResourceVersion
	open := func(selector string) watch.Interface {
		w, err := pods.Watch(t.Context(), metav1.ListOptions{FieldSelector: selector, ResourceVersion: from})
		noError(t, err)
		t.Cleanup(w.Stop)
		return w
	}
	bound, unbound := open("spec.nodeName=n1"), open("spec.nodeName=")

	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Target: corev1.ObjectReference{Name: "n1"}}
	noError(t, west.Client.CoreV1().Pods(ns).Bind(t.Context(), binding, metav1.CreateOptions{}))
	expectEvent(t, bound, watch.Added, "web@west")
	expectEvent(t, unbound, watch.Deleted, "web@west")
	for _, query := range []string{"?", "?resourceVersion=0&"} {
		noError(t, httpGet(t, view, path+query+"fieldSelector=spec.nodeName=n1").lists("web@west"))
		noError(t, httpGet(t, view, path+query+"fieldSelector=spec.nodeName=").lists())
	}
}

func TestWatchStreamsAList(t *testing.T) {
	t.Parallel()
	ns, yes := newNamespace(t), true
	addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, west, ns, "flags", "")
	awaitList(t, fleetView(gateway), configMapsPath(ns), "flags@east", "flags@west")

	var watches []watch.Interface
	for selector, initial := range map[string][]string{"": {"ADDED flags@east", "ADDED flags@west"}, "app=late": nil} {
		w := watchConfigMaps(t, fleetView(gateway), ns, metav1.ListOptions{
			LabelSelector: selector, SendInitialEvents: &yes, AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
		})
		noError(t, sameNames(readEvents(t, w, len(initial)), initial...))
		end := expectEvent(t, w, watch.Bookmark, "")
		if end.GetAnnotations()[metav1.InitialEventsAnnotationKey] != "true" {
			t.Errorf("the bookmark %v does not end the initial events", end)
		}
		watches = append(watches, w, watchConfigMaps(t, fleetView(gateway), ns, metav1.ListOptions{ResourceVersion: end.GetResourceVersion()}))
	}
	addConfigMap(t, west, ns, "late", "app=late")
	for _, w := range watches {
		eventType, object := nextObject(t, w)
		for eventType == watch.Bookmark {
			eventType, object = nextObject(t, w)
		}
		if eventType != watch.Added || object.GetName() != "late@west" {
			t.Errorf("after the initial events: got %s %s", eventType, object.GetName())
		}
	}
}

func TestWatchEndsOnTimeWithABookmark(t *testing.T) {
	t.Parallel()
	ns, view, timeout := newNamespace(t), fleetView(gateway), int64(3)
	from := listOf(t, awaitList(t, view, configMapsPath(ns))).ResourceVersion
	addConfigMap(t, east, ns, "unselected", "")
	newest := listOf(t, awaitList(t, view, configMapsPath(ns), "unselected@east")).ResourceVersion

	options := metav1.ListOptions{ResourceVersion: from, LabelSelector: "app=none", TimeoutSeconds: &timeout}
	plain := watchConfigMaps(t, view, ns, options)
	options.AllowWatchBookmarks = true
	marked := watchConfigMaps(t, view, ns, options)
	if mark := expectEvent(t, marked, watch.Bookmark, "").GetResourceVersion(); versionNumber(t, mark) < versionNumber(t, newest) {
		t.Errorf("the bookmark is at %s, behind the change at %s", mark, newest)
	}
	expectEnd(t, marked)
	if event, open := receive(t, plain); open {
		t.Errorf("a watch that allows no bookmarks got %s", event.Type)
	}
}

func TestWatchInformerConvergesAfterAMemberRestarts(t *testing.T) {
	t.Parallel()
	north := lab.NewMember(t, fleettest.MemberOptions{Name: "north"})
	ns := newNamespace(t, north)
	for _, m := range []*fleettest.Member{east, north} {
		for _, name := range []string{"kept", "edited", "dropped", "remade"} {
			addConfigMap(t, m, ns, name, "")
		}
	}
	relay, through := north.NewRelay(t)
	view := fleetView(ownGateway(t, eastAnd(through)))
	informer := startInformer(t, view, ns)
	informer.converges(t, east, north)
	w := watchConfigMaps(t, view, ns, metav1.ListOptions{ResourceVersion: listOf(t, httpGet(t, view, configMapsPath(ns))).ResourceVersion})

	// The relay keeps the gateway away until the changes are made, so no watch tells it of them.
	north.Kill()
	relay.Refuse()
	noError(t, north.Start(t.Context()))
	editConfigMap(t, north, ns, "edited", `{"data":{"edited":"yes"}}`)
	dropConfigMap(t, north, ns, "dropped")
	dropConfigMap(t, north, ns, "remade")
	addConfigMap(t, north, ns, "remade", "")
	addConfigMap(t, north, ns, "new", "")
	relay.Restore()

	informer.converges(t, east, north)
	addConfigMap(t, north, ns, "end", "")
	noError(t, sameNames(readEvents(t, w, 6),
		"MODIFIED edited@north", "DELETED dropped@north", "DELETED remade@north", "ADDED remade@north", "ADDED new@north", "ADDED end@north"))
}

func TestWatchInformerConvergesAsClustersComeAndGo(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, west, ns, "flags", "")
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{east.Context()}})
	noError(t, g.AwaitClusters(t.Context(), "east"))
	noError(t, g.LabelCluster(t.Context(), "east", "env", "prod"))
	all, prod := startInformer(t, fleetView(g), ns), startInformer(t, fleetView(g, "/only/env=prod"), ns)
	all.converges(t, east)
	w := watchConfigMaps(t, fleetView(g), ns, metav1.ListOptions{})
	expectEvent(t, w, watch.Added, "flags@east")

	noError(t, g.SetMembers(lab.Contexts()...))
	all.converges(t, east, west)
	expectEvent(t, w, watch.Added, "flags@west")
	prod.converges(t, east)

	noError(t, g.LabelCluster(t.Context(), "west", "env", "prod"))
	prod.converges(t, east, west)
	noError(t, g.LabelCluster(t.Context(), "west", "env", "staging"))
	prod.converges(t, east)

	noError(t, g.SetMembers(west.Context()))
	all.converges(t, west)
	expectEvent(t, w, watch.Deleted, "flags@east")
	prod.converges(t)
}

func TestWatchCostsAMemberOneWatchWhateverTheClients(t *testing.T) {
	t.Parallel()
	ns, other := newNamespace(t), newNamespace(t)
	front := west.NewFront(t, "")
	g := ownGateway(t, eastAnd(front.Context()))
	awaitWhole(t, fleetView(g), configMapsPath(ns))
	awaitOpen(t, front, fleettest.Watches("configmaps"), 1)
	// The cache tests a watch that has been silent for some seconds with a list of one object, whatever the clients do.
	reads := func(c fleettest.Call) bool {
		return mentions(c.Path, "/configmaps") == nil && c.Query.Get("limit") != "1"
	}
	before := len(front.Calls(reads))

	var watches []watch.Interface
	for i := range 10 {
		for _, view := range []*rest.Config{fleetView(g), fleetView(g, "/strict")} {
			watches = append(watches, watchConfigMaps(t, view, ns, metav1.ListOptions{LabelSelector: fmt.Sprintf("client!=%d", i)}))
		}
	}
	informer := startInformer(t, fleetView(g), other)
	addConfigMap(t, west, ns, "flags", "")
	addConfigMap(t, west, other, "flags", "")
	for _, w := range watches {
		expectEvent(t, w, watch.Added, "flags@west")
	}
	informer.converges(t, east, west)
	kubectl := g.Kubectl(t, fleet.ReadContext)
	noError(t, hasLine(kubectl.Run(t, "get", "configmaps", "-A"), ns, "flags@west"))
	kubectl.Run(t, "-n", ns, "get", "configmap", "flags@west")

	if calls := front.Calls(reads); len(calls) != before || front.Open(fleettest.Watches("configmaps")) != 1 {
		t.Errorf("the clients caused %d further calls to the member, which has %d watches open", len(calls)-before, front.Open(fleettest.Watches("configmaps")))
	}
}
