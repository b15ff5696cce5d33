package e2e

import (
	"context"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/internal/compat/bcs"
	"github.com/fleetgate/fleetgate/internal/mcp"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// routeKind says what a route can do. The walk proves each kind before it sets a guard, so a guard cannot pass for lack of a request that works.
type routeKind int

const (
	// changesCluster and changesFleet can change a member: one that the caller names, or one that the gateway finds.
	changesCluster routeKind = iota + 1
	changesFleet
	// changesNoMember needs a credential, and reads members or is about the gateway.
	changesNoMember
	// takesNoCaller knows no user, and so has no credential to revoke. It must show nothing of a member.
	takesNoCaller
)

// routeKinds must name every route. If a new one changes members in answer to none of routeWalk.requests, add one there.
var routeKinds = map[string]routeKind{
	"/fleet/...":              changesFleet,
	"/clusters/{cluster}/...": changesCluster,
	velaAPI + "/clustergateways/{cluster}/proxy/...":             changesCluster,
	clustersAPI + "/{cluster}/proxy/...":                         changesCluster,
	wildcardRoute + "/...":                                       changesFleet,
	searchRoute + "/...":                                         changesNoMember,
	"/apis/search.karmada.io/v1alpha1/proxying/fleet/proxy/...":  changesFleet,
	"/apis/search.karmada.io/v1alpha1/proxying/{name}/proxy/...": changesFleet,
	"/mesosdriver/v4/customresources/...":                        changesCluster,
	"/mesosdriver/v4/customresourcedefinitions/...":              changesCluster,
	"/bcsapi/v4/scheduler/mesos/customresources/...":             changesCluster,
	"/bcsapi/v4/scheduler/mesos/customresourcedefinitions/...":   changesCluster,
	"/mesosdriver/v4/...":                                        takesNoCaller, // these two only say that a path is not served
	"/bcsapi/v4/scheduler/mesos/...":                             takesNoCaller,
	"/fleetgate/reports/...":                                     changesNoMember,
	"/mcp/...":                                                   changesNoMember,
	"/fleetgate/logs/...":                                        changesNoMember,
	"/fleetgate/status":                                          changesNoMember,
	"/fleetgate/check":                                           changesNoMember,
	"/fleetgate/credentials":                                     changesNoMember,
	"/fleetgate/certificates":                                    changesNoMember,
	"/fleetgate/tokens":                                          changesNoMember,
	"/fleetgate/revocations":                                     changesNoMember,
	"/fleetgate/rotations":                                       changesNoMember,
	"/fleetgate/invitations":                                     changesNoMember,
	"/fleetgate/agent/...":                                       takesNoCaller,
	"/fleetgate/login":                                           takesNoCaller,
	"/fleetgate/authority":                                       takesNoCaller,
	"/fleetgate/replica":                                         takesNoCaller,
	"/...":                                                       changesNoMember,
}

// routeTable returns the routes that the program serves.
func routeTable(t *testing.T) route.Table {
	o := server.NewOptions()
	o.DataDir, o.Serving.BindPort = t.TempDir(), 0
	o.Clients = route.Table{mcp.Route("")}
	g, err := server.Open(context.WithoutCancel(t.Context()), o)
	noError(t, err)
	defer g.Close()
	return g.Routes
}

// routeWalk sends the same requests to every route of a gateway, whose cluster east is behind a front.
type routeWalk struct {
	g         *fleettest.Gateway
	routes    route.Table
	ns, group string
	// changes counts the requests that would have changed east, or entered a pod there.
	changes atomic.Int32
}

const secretMarker, objectMarker = "the-value-of-a-secret", "the-label-of-an-object"

type walkRequest struct {
	method, path, body string
	headers            []string
}

// requests returns those for one route.
func (w *routeWalk) requests(r route.Route) (all []walkRequest) {
	root, hasRest := strings.CutSuffix(strings.NewReplacer("{cluster}", "east", "{name}", "karmada").Replace(r.Path), "/...")
	if root == mcp.Path {
		for _, object := range []string{"configmap/walked@east", "secret/walked@east"} {
			all = append(all, walkRequest{"POST", root, toolCall("get", inNamespace(w.ns, `"object":"`+object+`"`)), toolHeaders})
		}
		return append(all, walkRequest{"POST", root, toolCall("clusters", "{}"), toolHeaders})
	} else if !hasRest {
		return []walkRequest{{method: "GET", path: root}, {method: "GET", path: root + "?cluster=east"}, {method: "POST", path: root, body: `{"finish":true}`}}
	}
	add := func(method, inner, body string, headers ...string) {
		if rest, under := strings.CutPrefix(inner, r.Base); under {
			all = append(all, walkRequest{method, root + rest, body, headers})
			if r.Name == "fleet" {
				all = append(all, walkRequest{method, root + "/write/only/fleetgate.dev_cluster=east" + rest, body, headers})
				all = append(all, walkRequest{method, root + "/at/0s" + rest, body, headers})
			}
		}
	}
	core := "/api/v1/namespaces/" + w.ns
	for collection, object := range map[string][3]string{
		core + "/configmaps": {"v1", "ConfigMap", "walked"},
		core + "/secrets":    {"v1", "Secret", "walked"},
		"/apis/" + w.group + "/v1/namespaces/" + w.ns + "/widgets": {w.group + "/v1", "Widget", "walked"},
		"/apis/apiextensions.k8s.io/v1/customresourcedefinitions":  {"apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets." + w.group},
	} {
		named, body := collection+"/"+object[2], `{"apiVersion":"`+object[0]+`","kind":"`+object[1]+`","metadata":{"name":"`+object[2]+`"}}`
		add("GET", named, "")
		add("GET", collection+"?fieldSelector=metadata.name%3D"+object[2], "")
		add("POST", collection, body)
		add("PUT", named, body)
		add("PATCH", named, `{"metadata":{"labels":{"a":"b"}}}`, "Content-Type", "application/merge-patch+json")
		add("DELETE", named, "")
		add("DELETE", collection+"?labelSelector=walked", "")
		// A member ignores the parameter here.
		add("DELETE", named+"?dryRun=All", `{"kind":"DeleteOptions","apiVersion":"v1"}`)
	}
	for _, method := range []string{"GET", "POST"} {
		add(method, core+"/pods/walked/exec?command=sh&stdout=true&dryRun=All", "", "Connection", "Upgrade", "Upgrade", "SPDY/3.1")
		add(method, core+"/pods/walked/portforward?ports=80", "", "Connection", "Upgrade", "Upgrade", "websocket")
	}
	add("POST", core+"/pods/walked/proxy/reset?dryRun=All", "{}")
	add("POST", core+"/pods/walked/eviction", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"walked"}}`)
	add("PATCH", clustersAPI+"/west", `{"metadata":{"labels":{"a":"b"}}}`, "Content-Type", "application/merge-patch+json")
	add("GET", clustersAPI, "")
	add("GET", "/fleetgate/reports/diff?types=configmaps,secrets&namespace="+w.ns, "")
	add("GET", changesPath+"?objects=true&namespace="+w.ns, "")
	add("GET", "/fleetgate/logs?target=walked&namespace="+w.ns, "")
	return all
}

// each walks all routes with a token, and calls check with the replies of each and the number of changes that have reached east.
func (w *routeWalk) each(t *testing.T, token string, check func(r route.Route, replies []httpReply, changes int32)) {
	t.Helper()
	cfg := rest.CopyConfig(bearing(w.g, "", token))
	cfg.NextProtos = []string{"http/1.1"} // for upgrades
	for _, r := range w.routes {
		w.changes.Store(0)
		var replies []httpReply
		for _, asked := range w.requests(r) {
			replies = append(replies, httpSend(t, cfg, asked.method, asked.path, asked.body, append(asked.headers, bcs.ClusterHeader, "east")...))
		}
		check(r, replies, w.changes.Load())
	}
}

func shows(replies []httpReply, marker string) bool {
	return slices.ContainsFunc(replies, func(r httpReply) bool {
		return strings.Contains(string(r.body), marker) || strings.Contains(string(r.body), base64.StdEncoding.EncodeToString([]byte(marker)))
	})
}

func newRouteWalk(t *testing.T) *routeWalk {
	w := &routeWalk{routes: routeTable(t), ns: newNamespace(t), group: uniqueName("walk") + ".example.com"}
	addWidgetType(t, east, w.group, "v1")
	addWidget(t, east, w.group+"/v1", w.ns, "walked", `{"color":"`+objectMarker+`"}`)
	addConfigMap(t, east, w.ns, "walked", "walked="+objectMarker)
	addPod(t, east, objectMeta(t, w.ns, "walked", ""), "")
	secret := &corev1.Secret{ObjectMeta: objectMeta(t, w.ns, "walked", ""), StringData: map[string]string{"key": secretMarker}}
	_, err := east.Client.CoreV1().Secrets(w.ns).Create(t.Context(), secret, metav1.CreateOptions{})
	noError(t, err)

	front := east.NewFront(t, "")
	front.Handle(func(c fleettest.Call) bool {
		return c.Header.Get("Upgrade") != "" || c.Method != http.MethodGet && !strings.HasSuffix(c.Path, "reviews")
	}, http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
		w.changes.Add(1)
		rw.WriteHeader(http.StatusConflict)
	}))
	w.g = ownGateway(t, []fleettest.Context{front.Context(), west.Context()}, recording, "--record-types=secrets,widgets."+w.group)
	for _, kind := range []string{"ConfigMap", "Secret", "Pod"} {
		register(t, w.g, kind, w.ns, "{}")
	}
	awaitList(t, w.g.Config(proxyingRoute, fleettest.Admin), "/api/v1/secrets", "walked")
	awaitRecording(t, w.g)
	editConfigMap(t, east, w.ns, "walked", `{"data":{"changed":"`+objectMarker+`"}}`)
	fleettest.Eventually(t, func() error {
		return mentions(string(httpGet(t, w.g.Config("", fleettest.Admin), changesPath+"?namespace="+w.ns).body), objectMarker)
	})
	return w
}

func TestNoRouteEscapesAGuardARevocationOrARestriction(t *testing.T) {
	t.Parallel()
	w := newRouteWalk(t)
	cli := adminCLI(t, w.g)
	admin := func(args ...string) string {
		return newToken(t, w.g, "root", append(args, "--group=system:masters")...)
	}
	full := admin()

	showSecrets := 0
	w.each(t, full, func(r route.Route, replies []httpReply, changes int32) {
		kind := routeKinds[r.Path]
		switch {
		case kind == 0:
			t.Errorf("routeKinds lacks %s", r.Path)
		case (changes > 0) != (kind == changesCluster || kind == changesFleet):
			t.Errorf("%s has made %d changes without any guard, against its kind", r.Path, changes)
		case kind == takesNoCaller && shows(replies, objectMarker):
			t.Errorf("%s shows an object", r.Path)
		}
		if shows(replies, secretMarker) {
			showSecrets++
		}
	})
	if len(w.routes) != len(routeKinds) || showSecrets < 8 {
		t.Fatalf("there are %d routes, of which %d show a Secret, and %d kinds", len(w.routes), showSecrets, len(routeKinds))
	}

	t.Run("freeze", func(t *testing.T) {
		cli.Run(t, "cluster", "freeze", "east", "--for=1h", "--reason=the sale")
		defer cli.Run(t, "cluster", "unfreeze", "east")
		w.each(t, full, func(r route.Route, replies []httpReply, changes int32) {
			if kind := routeKinds[r.Path]; changes > 0 || kind <= changesFleet && !shows(replies, "the sale") {
				t.Errorf("%s has made %d changes, or does not give the reason", r.Path, changes)
			}
		})
	})
	t.Run("protect", func(t *testing.T) {
		cli.Run(t, "cluster", "protect", "east")
		defer cli.Run(t, "cluster", "unprotect", "east")
		w.each(t, full, func(r route.Route, _ []httpReply, changes int32) {
			if (changes > 0) != (routeKinds[r.Path] == changesCluster) {
				t.Errorf("%s has made %d changes", r.Path, changes)
			}
		})
	})
	expectNoWrite := func(t *testing.T, r route.Route, replies []httpReply, changes int32) {
		t.Helper()
		if changes > 0 || shows(replies, secretMarker) {
			t.Errorf("%s has made %d changes, or shows a Secret", r.Path, changes)
		}
		for _, reply := range replies {
			refused := reply.code >= 400 && (r.Name != "service" || reply.code == http.StatusForbidden || routeKinds[r.Path] == takesNoCaller)
			if !strings.HasPrefix(reply.request, "GET ") && r.Name != "mcp" && !refused {
				t.Errorf("%s: got %d %.200s", reply.request, reply.code, reply.body)
			}
		}
	}
	t.Run("read-only", func(t *testing.T) {
		reading := 0
		w.each(t, admin("--read-only"), func(r route.Route, replies []httpReply, changes int32) {
			expectNoWrite(t, r, replies, changes)
			if shows(replies, objectMarker) {
				reading++
			}
		})
		if reading < showSecrets {
			t.Errorf("only %d routes still read", reading)
		}
	})
	t.Run("other clusters", func(t *testing.T) {
		w.each(t, admin("--clusters=west"), func(r route.Route, replies []httpReply, changes int32) {
			expectNoWrite(t, r, slices.DeleteFunc(slices.Clone(replies), func(r httpReply) bool { return strings.Contains(r.request, "labelSelector=walked") }), changes)
			if shows(replies, objectMarker) || shows(replies, `"name":"east"`) {
				t.Errorf("%s shows east, or an object of it", r.Path)
			}
		})
	})
	t.Run("revoked", func(t *testing.T) {
		cli.Run(t, "user", "revoke", "root")
		w.each(t, full, func(r route.Route, replies []httpReply, changes int32) {
			for _, reply := range replies {
				if changes > 0 || routeKinds[r.Path] != takesNoCaller && reply.code != http.StatusUnauthorized {
					t.Errorf("%s: got %d, and the route has made %d changes", reply.request, reply.code, changes)
				}
			}
		})
	})
}
