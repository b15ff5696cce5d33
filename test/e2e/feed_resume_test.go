package e2e

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// firstPages selects the starts of the lists of a resource's whole objects, or else of their metadata.
func firstPages(resource string, whole bool) fleettest.Match {
	return func(c fleettest.Call) bool {
		return fleettest.Lists(resource)(c) && c.Query.Get("limit") == "500" && !c.Query.Has("continue") &&
			whole != strings.Contains(c.Header.Get("Accept"), "as=PartialObjectMetadataList")
	}
}

func expectCalls(t *testing.T, front *fleettest.Front, match fleettest.Match, want int) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		if calls := front.Calls(match); len(calls) != want {
			return fmt.Errorf("got the calls %v, want %d", calls, want)
		}
		return nil
	})
}

func TestFeedResumesACutWatchAndComparesOnlyWithCause(t *testing.T) {
	t.Parallel()
	ns, group, front := newNamespace(t), uniqueName("cut")+".example.test", west.NewFront(t, "")
	addWidgetType(t, west, group, "v1")
	addWidget(t, west, group+"/v1", ns, "a", `{"color":"red"}`)
	view, path := fleetView(ownGateway(t, []fleettest.Context{front.Context()})), "/apis/"+group+"/v1/namespaces/"+ns+"/widgets"
	awaitWhole(t, view, path, "a@west")

	startTimes := fleettest.Path("/metrics/slis")
	front.Cut()
	addWidget(t, west, group+"/v1", ns, "b", `{"color":"red"}`)
	if !westIsOld() {
		expectCalls(t, front, startTimes, 2)
	}
	awaitWhole(t, view, path, "a@west", "b@west")
	compared := 0
	if westIsOld() { // it does not say when it has started
		compared++
	}
	expectCalls(t, front, firstPages("widgets", false), compared)

	front.Fail(startTimes, http.StatusForbidden)
	front.Cut()
	expectCalls(t, front, firstPages("widgets", false), compared+1)
	addWidget(t, west, group+"/v1", ns, "c", `{"color":"red"}`)
	awaitWhole(t, view, path, "a@west", "b@west", "c@west")
	expectCalls(t, front, firstPages("widgets", true), 1)
}

func TestFeedFinishesAListThatOutlivesItsTokenAndResumesAfterARestart(t *testing.T) {
	t.Parallel()
	etcd, err := lab.StartEtcd(t.Context())
	noError(t, err)
	t.Cleanup(etcd.Stop)
	// Without a watch cache, versions expire when etcd is compacted, and outlast a restart.
	m := lab.NewMember(t, fleettest.MemberOptions{Name: "north", EtcdURL: etcd.URL, Args: []string{"--watch-cache=false"}})
	const ns = metav1.NamespaceDefault
	for _, name := range []string{"a", "b", "y"} {
		addConfigMap(t, m, ns, name, "")
	}

	target, err := url.Parse(m.URL())
	noError(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(m.Config(fleettest.Admin))
	noError(t, err)
	front, secondPage, expired := m.NewFront(t, ""), make(chan string, 1), make(chan struct{})
	var held atomic.Bool
	front.Handle(func(c fleettest.Call) bool { return c.Path == everyConfigMap && c.Query.Get("limit") == "500" }, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if token := req.URL.Query().Get("continue"); token != "" && !held.Swap(true) {
			secondPage <- token
			select {
			case <-expired:
			case <-req.Context().Done():
			}
		}
		req.URL.RawQuery = strings.Replace(req.URL.RawQuery, "limit=500", "limit=2", 1)
		forward.ServeHTTP(w, req)
	}))
	view := fleetView(ownGateway(t, []fleettest.Context{front.Context()}))
	var token string
	fleettest.Eventually(t, func() error {
		httpGet(t, view, configMapsPath(ns))
		select {
		case token = <-secondPage:
			return nil
		default:
			return fmt.Errorf("the member has got only %v", front.Calls(fleettest.Lists("configmaps")))
		}
	})
	dropConfigMap(t, m, ns, "a")
	addConfigMap(t, m, ns, "aa", "")
	addConfigMap(t, m, ns, "z", "")
	compactEtcd(t, etcd.URL)
	if _, err := m.Client.CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{Continue: token}); !apierrors.IsResourceExpired(err) {
		t.Fatalf("the token has not expired: %v", err)
	}
	close(expired)
	awaitWhole(t, view, configMapsPath(ns), "aa@north", "b@north", "y@north", "z@north")
	compared := len(front.Calls(firstPages("configmaps", false)))

	m.Kill()
	noError(t, m.Start(t.Context()))
	fleettest.Eventually(t, func() error {
		if n := len(front.Calls(firstPages("configmaps", false))); n == compared {
			return fmt.Errorf("no comparison has followed the restart")
		}
		return nil
	})
	dropConfigMap(t, m, ns, "b")
	awaitWhole(t, view, configMapsPath(ns), "aa@north", "y@north", "z@north")
	expectCalls(t, front, firstPages("configmaps", true), 1)
}

func compactEtcd(t *testing.T, endpoint string) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, Logger: zap.NewNop()})
	noError(t, err)
	defer func() { _ = client.Close() }()
	now, err := client.Get(t.Context(), "any")
	noError(t, err)
	_, err = client.Compact(t.Context(), now.Header.Revision)
	noError(t, err)
}
