package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// tableBookmark is a bookmark of a watch for tables. Its row is no object.
const tableBookmark = `{"type":"BOOKMARK","object":{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":%[1]q},"columnDefinitions":null,
"rows":[{"cells":["",0,"<unknown>"],"object":{"kind":"ConfigMap","apiVersion":"v1","metadata":{"resourceVersion":%[1]q}}}]}}`

// choppedWatches serves a member's watches in pieces of random size, after a bookmark.
// It ends the first few of them once that many bytes have passed, wherever that falls.
func choppedWatches(t *testing.T, m *fleettest.Member, few int32, bytes int64) http.HandlerFunc {
	client, err := rest.HTTPClientFor(m.Config(fleettest.Admin))
	noError(t, err)
	var watches atomic.Int32
	return func(w http.ResponseWriter, req *http.Request) {
		onward, err := http.NewRequestWithContext(req.Context(), http.MethodGet, m.URL()+req.URL.RequestURI(), nil)
		if err != nil {
			t.Error(err)
			return
		}
		onward.Header.Set("Accept", req.Header.Get("Accept"))
		resp, err := client.Do(onward)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer func() { _ = resp.Body.Close() }()
		events := io.MultiReader(strings.NewReader(fmt.Sprintf(tableBookmark, req.URL.Query().Get("resourceVersion"))), resp.Body)
		if watches.Add(1) <= few {
			events = io.LimitReader(events, bytes)
		}
		for piece := make([]byte, 2048); err == nil; {
			var n int
			n, err = events.Read(piece[:1+rand.N(len(piece)>>rand.N(8))])
			_, _ = w.Write(piece[:n])
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func TestWatchDeliversWholeEventsFromChoppedAndBrokenStreams(t *testing.T) {
	t.Parallel()
	const breaks, burst = 2, 6
	ns, front := newNamespace(t), west.NewFront(t, "")
	front.Handle(fleettest.Watches("configmaps"), choppedWatches(t, west, breaks, 100_000))
	view := fleetView(ownGateway(t, []fleettest.Context{front.Context()}))
	awaitWhole(t, view, configMapsPath(ns))
	var watches []watch.Interface
	for range 3 {
		watches = append(watches, watchConfigMaps(t, view, ns, metav1.ListOptions{}))
	}

	var names, texts []string
	for range breaks + 1 {
		for i := range burst {
			name, text := fmt.Sprintf("n%02d", len(names)), strings.Repeat(`é"}\`, 1+i%2*8000)
			_, err := west.Client.CoreV1().ConfigMaps(ns).Create(t.Context(),
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"text": text}}, metav1.CreateOptions{})
			noError(t, err)
			names, texts = append(names, name+"@west"), append(texts, text)
		}
		awaitWhole(t, view, configMapsPath(ns), names...)
	}
	if n := len(front.Calls(fleettest.Watches("configmaps"))); n <= breaks {
		t.Errorf("the member has served %d watches, so fewer than %d broke", n, breaks)
	}
	// The clients have read nothing so far.
	for _, w := range watches {
		for i, name := range names {
			if got := expectEvent(t, w, watch.Added, name).(*corev1.ConfigMap).Data["text"]; got != texts[i] {
				t.Errorf("%s holds %d bytes that are not the %d stored", name, len(got), len(texts[i]))
			}
		}
	}
}

func TestFleetListsMembersInPagesAndDeletesNothingBeforeTheLast(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	addConfigMap(t, west, ns, "kept", "")
	addConfigMap(t, west, ns, "dropped", "")
	view, lists := fleetView(ownGateway(t, []fleettest.Context{front.Context()})), fleettest.Lists("configmaps")
	from := listOf(t, awaitList(t, view, configMapsPath(ns), "dropped@west", "kept@west")).ResourceVersion
	w := watchConfigMaps(t, view, ns, metav1.ListOptions{ResourceVersion: from})
	awaitOpen(t, front, fleettest.Watches("configmaps"), 1)

	// Version 0 would void the limit, and old members refuse a streamed list.
	for _, call := range front.Calls(fleettest.Path(everyConfigMap)) {
		if q := call.Query; q.Has("sendInitialEvents") || !call.IsWatch() && (q.Get("limit") == "" || q.Get("resourceVersion") != "") {
			t.Errorf("the member was asked for %s", q.Encode())
		}
	}

	secondPages := func(c fleettest.Call) bool { return lists(c) && c.Query.Get("continue") == "second" }
	undo := front.Handle(lists, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"kind":"ConfigMapList","metadata":{"resourceVersion":"1","continue":"second"},"items":[]}`)
	}))
	front.Fail(secondPages, http.StatusInternalServerError)
	expire := front.Fail(fleettest.Watches("configmaps"), http.StatusGone)
	front.Cut()
	fleettest.Eventually(t, func() error {
		if n := len(front.Calls(secondPages)); n < 2 {
			return fmt.Errorf("%d lists have failed halfway", n)
		}
		return nil
	})
	dropConfigMap(t, west, ns, "dropped")
	awaitGap(t, view, configMapsPath(ns), "west", "dropped@west", "kept@west")

	expire()
	undo()
	expectEvent(t, w, watch.Deleted, "dropped@west")
	addConfigMap(t, west, ns, "end", "")
	expectEvent(t, w, watch.Added, "end@west")
}

func TestRepointedClusterShowsOnlyItsNewMember(t *testing.T) {
	t.Parallel()
	ns, old := newNamespace(t), east.NewFront(t, "")
	addConfigMap(t, east, ns, "both", "")
	addConfigMap(t, east, ns, "old", "")
	addConfigMap(t, west, ns, "both", "")
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{old.Context().Named("west")}})
	awaitWhole(t, fleetView(g), configMapsPath(ns), "both@west", "old@west")
	informer := startInformer(t, fleetView(g), ns)

	// The old member is busy all through the change, so that its last events are under way.
	noError(t, g.SetMembers(west.Context()))
	fleettest.Eventually(t, func() error {
		editConfigMap(t, east, ns, "old", `{"data":{"edit":"`+uniqueName("at")+`"}}`)
		return httpGet(t, fleetView(g), configMapsPath(ns)).lists("both@west")
	})
	awaitOpen(t, old, fleettest.Watches("configmaps"), 0)
	addConfigMap(t, west, ns, "new", "")
	informer.converges(t, west)
}
