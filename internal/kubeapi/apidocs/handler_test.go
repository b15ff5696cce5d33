package apidocs_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/kubeapi/apidocs"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// served is a Handler over members, served on loopback.
type served struct {
	*discovery.Types
	set *member.Set
	url string
}

func newServed(t *testing.T, members map[string]*rest.Config) served {
	set := member.NewSet(member.Options{})
	for name, cfg := range members {
		set.Apply(member.Spec{Cluster: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}}, Config: cfg})
	}
	set.MarkSynced()
	var wg sync.WaitGroup
	wg.Go(func() { _ = set.Run(t.Context()) })
	t.Cleanup(wg.Wait)

	types := discovery.New(set)
	h := apidocs.New(types, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.Contains(req.Header.Get("Accept"), "json") { // the gateway's own API, with no kinds
			_, _ = io.WriteString(w, "{}")
		}
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		types.Await(req.Context(), set.List(), time.Now().Add(time.Minute))
		if err := h.Serve(w, req, req.URL.Path, set.List()); err != nil {
			route.WriteError(w, err)
		}
	}))
	t.Cleanup(server.Close)
	return served{types, set, server.URL}
}

func (v served) awaitReady(t *testing.T, name string, ready bool) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		if m, _ := v.set.Get(name); m.State().Health.Ready != ready {
			return fmt.Errorf("cluster %s: %+v", name, m.State().Health)
		}
		return nil
	})
}

// expect sends a request with header name-value pairs and checks the reply's status and content.
func (v served) expect(t *testing.T, method, path string, status int, content string, header ...string) http.Header {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, v.url+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status || !strings.Contains(string(body), content) {
		t.Errorf("%s %s = %d %.300s, %v; want %d with %s", method, path, resp.StatusCode, body, err, status, content)
	}
	return resp.Header
}

func TestWithoutClusters(t *testing.T) {
	v := newServed(t, nil)
	for _, legacy := range []bool{false, true} {
		client := clientdiscovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: v.url})
		client.UseLegacyDiscovery = legacy
		lists, err := client.ServerPreferredResources()
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"selfsubjectreviews", "selfsubjectaccessreviews", "selfsubjectrulesreviews"} {
			if !strings.Contains(fmt.Sprint(lists), name) {
				t.Errorf("legacy=%t: %s is not among %v", legacy, name, lists)
			}
		}
	}

	header := v.expect(t, "GET", "/apis", 200, `"kind":"APIGroupDiscoveryList"`, "Accept", clientdiscovery.AcceptV2)
	if got := header.Get("Content-Type"); got != clientdiscovery.AcceptV2 {
		t.Errorf("Content-Type = %s, want %s", got, clientdiscovery.AcceptV2)
	}
	v.expect(t, "GET", "/apis", 304, "", "Accept", clientdiscovery.AcceptV2, "If-None-Match", header.Get("ETag"))
	v.expect(t, "GET", "/apis/", 200, `"kind":"APIGroupList"`, "Accept", "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json")
	v.expect(t, "GET", "/apis/authorization.k8s.io", 200, `"kind":"APIGroup"`)
	v.expect(t, "GET", "/api", 200, `"kind":"APIVersions"`)
	v.expect(t, "GET", "/version", 200, `"gitVersion": "v1.`)
	v.expect(t, "GET", "/openapi/v3", 200, `"paths":{}`)
	v.expect(t, "GET", "/openapi/v2", 406, `"reason":"NotAcceptable"`, "Accept", "text/html")
	v.expect(t, "POST", "/apis", 405, `"reason":"MethodNotAllowed"`)
	for _, path := range []string{"/", "/other", "/version/x", "/api/v9", "/apis/none", "/apis/authorization.k8s.io/v9", "/openapi", "/openapi/v3/apis/none/v1"} {
		v.expect(t, "GET", path, 404, `"reason":"NotFound"`)
	}
}

func TestMembersThatFail(t *testing.T) {
	const document = "/openapi/v3/apis/apps/v1"
	server := fleettest.New(t, "only").Member("only")
	relay, _ := server.NewRelay(t)
	relayed := server.Config(fleettest.Admin)
	relayed.Host = "https://" + relay.Address
	front := server.NewFront(t, "/prefix")
	fronted := server.Config(fleettest.Admin)
	fronted.Host = front.URL()

	v := newServed(t, map[string]*rest.Config{"a": relayed, "b": fronted})
	v.awaitReady(t, "a", true)
	v.awaitReady(t, "b", true)
	pods := schema.GroupVersionResource{Version: "v1", Resource: "pods"}

	t.Run("one of two equal members is asked", func(t *testing.T) {
		header := v.expect(t, "GET", document, 200, "DeploymentSpec")
		v.expect(t, "GET", document, 200, "DeploymentSpec", "Accept-Encoding", "identity")
		v.expect(t, "GET", document, 304, "", "If-None-Match", header.Get("ETag"))
		if calls := front.Calls(fleettest.Path(document)); len(calls) != 0 {
			t.Errorf("the second member was asked %d times", len(calls))
		}
	})
	t.Run("only a small document without an ETag is asked for each time", func(t *testing.T) {
		alone := newServed(t, map[string]*rest.Config{"b": fronted})
		alone.awaitReady(t, "b", true)
		for path, size := range map[string]int{"/openapi/v3/apis/batch/v1": 1, "/openapi/v2": 4 << 20} {
			var asked atomic.Int32
			defer front.Handle(fleettest.Path(path), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				_, _ = fmt.Fprintf(w, `{"edition":%d,"filler":%q}`, asked.Add(1), strings.Repeat("x", size))
			}))()
			alone.expect(t, "GET", path, 200, `"edition":1`)
			alone.expect(t, "GET", path, 200, map[bool]string{true: `"edition":2`, false: `"edition":1`}[size == 1])
		}
	})
	t.Run("Find", func(t *testing.T) {
		if r, ok := v.Find(t.Context(), pods, time.Now()); !ok || r.Kind != "Pod" || !r.Namespaced {
			t.Errorf("pods = %+v, %t", r, ok)
		}
		if r, ok := v.Find(t.Context(), pods.GroupVersion().WithResource("none"), time.Now()); ok {
			t.Errorf("found %+v", r)
		}
		ctx := t.Context()
		if n := testing.AllocsPerRun(10000, func() { v.Find(ctx, pods, time.Time{}) }); n != 0 {
			t.Errorf("a hit allocates %v times", n)
		}
	})
	t.Run("a silent member is passed over", func(t *testing.T) {
		relay.Silence()
		if warning := v.expect(t, "GET", document, 200, "DeploymentSpec").Get("Warning"); warning != "" {
			t.Errorf("a complete document has the warning %s", warning)
		}
	})
	t.Run("a schema that nobody serves is named", func(t *testing.T) {
		defer front.Fail(fleettest.Path(document), 500)()
		v.expect(t, "GET", document, 503, "clusters that have them (a)")
	})
	t.Run("the types of an unreachable member stay", func(t *testing.T) {
		relay.Refuse()
		v.set.Remove("b")
		v.awaitReady(t, "a", false)
		v.expect(t, "GET", "/apis/apps/v1", 200, `"deployments/scale"`)
		if warning := v.expect(t, "GET", "/openapi/v3", 200, "paths").Get("Warning"); !strings.Contains(warning, "(a)") {
			t.Errorf("warning = %q, want one that names cluster a", warning)
		}
	})
	t.Run("the types of a removed member go", func(t *testing.T) {
		v.set.Remove("a")
		v.expect(t, "GET", "/apis/apps/v1", 404, "NotFound")
		if _, ok := v.Find(t.Context(), pods, time.Now()); ok {
			t.Error("pods are still found")
		}
	})
}
