package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	bcsPrefix      = "/bcsapi/v4/scheduler/mesos"
	bcsDefinitions = "/customresourcedefinitions"
)

// bcsClient sends requests as bcs-client does.
type bcsClient struct {
	config  *rest.Config
	cluster string
}

func bcsAdmin(g *fleettest.Gateway, cluster string) bcsClient {
	return bcsClient{g.Config(bcsPrefix, fleettest.Admin), cluster}
}

func (c bcsClient) send(t *testing.T, method, path, body string, headers ...string) httpReply {
	t.Helper()
	return httpSend(t, c.config, method, path, body, append(headers, "BCS-ClusterID", c.cluster, "Accept", "application/json")...)
}

// bcsType is a namespaced custom type in a group of its own.
type bcsType struct{ group, plural string }

func newBCSType(plural string) bcsType { return bcsType{uniqueName("bcs") + ".example.test", plural} }

func (k bcsType) name() string { return k.plural + "." + k.group }

func (k bcsType) definition() string {
	return fmt.Sprintf(`{"apiVersion":"v4","kind":"CustomResourceDefinition","metadata":{"name":%q},
		"spec":{"group":%q,"versions":[{"name":"v1","served":true,"storage":true}],"names":{"plural":%q,"kind":"Kiln"}}}`, k.name(), k.group, k.plural)
}

func (k bcsType) in(ns string) string {
	return "/customresources/" + k.group + "/v1/namespaces/" + ns + "/" + k.plural
}

// object takes further fields of metadata, each with a comma before it.
func (k bcsType) object(name, metadata string) string {
	return fmt.Sprintf(`{"apiVersion":"%s/v1","kind":"Kiln","metadata":{"name":%q%s},"spec":{"celsius":1200}}`, k.group, name, metadata)
}

func (c bcsClient) define(t *testing.T, k bcsType, definition string) {
	t.Helper()
	noError(t, c.send(t, http.MethodPost, bcsDefinitions, definition).expect(http.StatusCreated))
	awaitCode(t, c.config, k.in("default"), http.StatusOK, "BCS-ClusterID", c.cluster)
}

func TestBCSClientSequence(t *testing.T) {
	t.Parallel()
	g := ownGateway(t, eastAnd(west.Context()))
	g.Kubectl(t, fleet.GatewayContext).Run(t, "annotate", "cluster", "west", fleet.AliasAnnotation+"=BCS-K8S-10001")
	c, k, ns := bcsAdmin(g, "bcs-k8s-10001"), newBCSType("kilns"), uniqueName("studio")
	awaitCode(t, c.config, bcsDefinitions+"?limit=1", http.StatusOK, "BCS-ClusterID", c.cluster)
	definition := bcsDefinitions + "/" + k.name()

	c.send(t, http.MethodGet, definition, "").status(t, http.StatusNotFound, "not found")
	c.define(t, k, k.definition())
	bcsAdmin(g, "EAST").send(t, http.MethodGet, definition, "").status(t, http.StatusNotFound)
	var list v1beta1.CustomResourceDefinitionList
	driver := bcsClient{g.Config("/mesosdriver/v4", fleettest.Admin), "West"}
	noError(t, driver.send(t, http.MethodGet, bcsDefinitions+"?fieldSelector=metadata.name%3D"+k.name(), "").decode(&list))
	if list.APIVersion != "v4" || len(list.Items) != 1 || list.Items[0].Spec.Version != "v1" || list.Items[0].Spec.Names.Singular != "kiln" {
		t.Fatalf("the list is %+v", list)
	}
	noError(t, mentions(string(c.send(t, http.MethodGet, bcsDefinitions+"?labelSelector=none", "").body), `"items":[]`))

	c.send(t, http.MethodGet, k.in(ns)+"/big", "").status(t, http.StatusNotFound, "not found")
	noError(t, c.send(t, http.MethodPost, k.in(ns), k.object("big", `,"namespace":"`+ns+`"`)).expect(http.StatusCreated))
	var stored unstructured.Unstructured
	noError(t, c.send(t, http.MethodGet, k.in(ns)+"/big", "").decode(&stored))
	stored.Object["spec"] = map[string]any{"glaze": map[string]string{"color": "blue"}}
	edited, err := json.Marshal(&stored)
	noError(t, err)
	noError(t, c.send(t, http.MethodPut, k.in(ns)+"/big", string(edited)).expect(http.StatusOK))
	c.send(t, http.MethodPut, k.in(ns)+"/big", string(edited)).status(t, http.StatusConflict)
	all := c.send(t, http.MethodGet, "/customresources/"+k.group+"/v1/kilns", "")
	noError(t, all.lists("big"))
	noError(t, mentions(string(all.body), `"glaze":{"color":"blue"}`))

	var crd v1beta1.CustomResourceDefinition
	noError(t, c.send(t, http.MethodGet, definition, "").decode(&crd))
	update := strings.NewReplacer(`"metadata":{`, `"metadata":{"resourceVersion":"`+crd.ResourceVersion+`",`, `"names":{`, `"names":{"shortNames":["kl"],`)
	noError(t, c.send(t, http.MethodPut, definition, update.Replace(k.definition())).decode(&crd))
	if crd.APIVersion != "v4" || len(crd.Spec.Names.ShortNames) != 1 {
		t.Errorf("the update gave %+v", crd)
	}

	if r := c.send(t, http.MethodDelete, k.in(ns)+"/big", ""); r.code != http.StatusOK || strings.Contains(string(r.body), `"message"`) {
		t.Errorf("the delete gave %d %s", r.code, r.body)
	}
	noError(t, mentions(string(c.send(t, http.MethodDelete, definition, "").body), `"kind":"CustomResourceDefinition","apiVersion":"v4"`))
}

// TestBCSDefects has a case for each known defect of BCS's own proxy.
func TestBCSDefects(t *testing.T) {
	t.Parallel()
	front := west.NewFront(t, "/behind/a/prefix")
	down := west.Context().Named("down")
	down.Cluster.Server = "ftp://127.0.0.1:1"
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{front.Context(), down}, Args: []string{"--max-body-bytes=64Ki", "--request-timeout=10s", "-v=4"}})
	noError(t, g.AwaitClusters(t.Context(), "west"))
	c, k := bcsAdmin(g, "west"), newBCSType("watchdogs")
	c.define(t, k, k.definition())
	user := lab.NewUser()
	caller := bcsClient{g.Config(bcsPrefix, user), "west"}
	grantRule(t, west, "", userSubject(user), rbacv1.PolicyRule{APIGroups: []string{k.group}, Resources: []string{"*"}, Verbs: []string{"*"}})
	awaitCode(t, caller.config, k.in("default"), http.StatusOK, "BCS-ClusterID", "west")

	namespaceExists := func(t *testing.T, ns string, want int) {
		t.Helper()
		noError(t, httpGet(t, west.Config(fleettest.Admin), "/api/v1/namespaces/"+ns).expect(want))
	}
	// refused also requires that the member has heard nothing of the request.
	refused := func(t *testing.T, c bcsClient, method, path, body string, code int, words ...string) {
		t.Helper()
		agent := uniqueName("agent")
		c.send(t, method, path, body, "User-Agent", agent).status(t, code, words...)
		if calls := front.Calls(func(c fleettest.Call) bool { return c.Header.Get("User-Agent") == agent }); len(calls) > 0 {
			t.Errorf("the member got %+v", calls)
		}
	}

	t.Run("only custom resources are reachable", func(t *testing.T) {
		refused(t, c, http.MethodGet, "/customresources/rbac.authorization.k8s.io/v1/clusterroles", "", http.StatusNotFound, "not found")
		refused(t, c, http.MethodGet, "/customresources/apps/v1/deployments", "", http.StatusNotFound)
		refused(t, c, http.MethodGet, "/customresources/apiextensions.k8s.io/v1/customresourcedefinitions", "", http.StatusNotFound)
		refused(t, c, http.MethodGet, "/customresources/%2e%2e/api/v1/secrets", "", http.StatusBadRequest, "..")
		refused(t, c, http.MethodGet, bcsDefinitions+"/a%2Fstatus", "", http.StatusNotFound)
		c.send(t, http.MethodGet, "/customresources/metrics.k8s.io/v1beta1/nodes", "").status(t, http.StatusNotFound, "nodes.metrics.k8s.io")
		bcsClient{g.Config(bcsPrefix, fleettest.Bob), "west"}.send(t, http.MethodGet, k.in("default"), "").status(t, http.StatusForbidden, "bob")
		caller.send(t, http.MethodGet, bcsDefinitions, "").status(t, http.StatusForbidden, user)
	})
	t.Run("the caller's identity headers stay here", func(t *testing.T) {
		caller.send(t, http.MethodGet, k.in("default"), "", "Impersonate-User", fleettest.Admin).status(t, http.StatusForbidden, "impersonate")
		ns := uniqueName("ns")
		noError(t, caller.send(t, http.MethodGet, k.in(ns), "", "X-Remote-User", fleettest.Admin).expect(http.StatusOK))
		sent := front.Calls(func(c fleettest.Call) bool { return strings.Contains(c.Path, ns) })[0].Header
		if sent.Get("Authorization") != "Bearer "+lab.Token(fleettest.Admin) || sent.Get("Impersonate-User") != user || sent.Get("X-Remote-User") != "" {
			t.Errorf("the member was asked as %q", sent.Get("Impersonate-User"))
		}
	})
	t.Run("a watch is told by its verb", func(t *testing.T) {
		noError(t, c.send(t, http.MethodGet, k.in("watch")+"?watch=false", "").lists())
		for _, path := range []string{k.in("default") + "?watch=true", bcsDefinitions + "?watch=1", "/customresources/" + k.group + "/v1/watch/watchdogs"} {
			refused(t, c, http.MethodGet, path, "", http.StatusNotFound, "no watches")
		}
	})
	t.Run("an empty or mistyped namespace is refused", func(t *testing.T) {
		for _, value := range []string{`""`, "7", "null", "{}"} {
			refused(t, c, http.MethodPost, k.in("default"), k.object("a", `,"namespace":`+value), http.StatusBadRequest, "metadata.namespace")
		}
	})
	t.Run("only a real create makes the URL's namespace", func(t *testing.T) {
		ns := uniqueName("ns")
		refused(t, c, http.MethodPost, k.in("default"), k.object("a", `,"namespace":"`+ns+`"`), http.StatusBadRequest, ns, "default")
		refused(t, c, http.MethodPost, k.in("a%3Fb"), k.object("a", ""), http.StatusBadRequest, "namespace")
		c.send(t, http.MethodPost, k.in(ns)+"?dryRun=All", k.object("a", "")).status(t, http.StatusNotFound, ns)
		c.send(t, http.MethodPost, k.in(ns), `{"apiVersion":"other/v1","kind":"Kiln"}`).status(t, http.StatusBadRequest)
		namespaceExists(t, ns, http.StatusNotFound)
	})
	t.Run("a namespace's failures are told apart", func(t *testing.T) {
		ns := uniqueName("ns")
		caller.send(t, http.MethodPost, k.in(ns), k.object("a", "")).status(t, http.StatusForbidden, "create the missing namespace", user)
		undo := front.Fail(fleettest.Path("/api/v1/namespaces"), http.StatusInternalServerError)
		c.send(t, http.MethodPost, k.in(ns), k.object("a", "")).status(t, http.StatusInternalServerError, "create the missing namespace")
		undo()
		namespaceExists(t, ns, http.StatusNotFound)

		t.Run("racing", func(t *testing.T) {
			defer front.Delay(fleettest.Path("/api/v1/namespaces"), 300*time.Millisecond)()
			var racers errgroup.Group
			for i := range 4 {
				racers.Go(func() error {
					return c.send(t, http.MethodPost, k.in(ns), k.object(fmt.Sprint("racer", i), "")).expect(http.StatusCreated)
				})
			}
			noError(t, racers.Wait())
		})
		noError(t, httpSend(t, west.Config(fleettest.Admin), http.MethodDelete, "/api/v1/namespaces/"+ns, "").expect(http.StatusOK))
		fleettest.Eventually(t, func() error {
			return mentions(string(c.send(t, http.MethodPost, k.in(ns), k.object(uniqueName("late"), "")).body), "being terminated")
		})
	})
	t.Run("a namespace call ends with its request", func(t *testing.T) {
		creates := fleettest.Path("/api/v1/namespaces")
		defer front.Handle(creates, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }))()
		c.send(t, http.MethodPost, k.in(uniqueName("ns")), k.object("a", "")).status(t, http.StatusGatewayTimeout)
		fleettest.Eventually(t, func() error {
			if open := front.Open(creates); open > 0 {
				return fmt.Errorf("%d calls are open", open)
			}
			return nil
		})
	})
	t.Run("what cannot be converted is not sent", func(t *testing.T) {
		refused(t, c, http.MethodPost, bcsDefinitions, `{"apiVersion":"v4","kind":"CustomResourceDefinition","spec":7}`, http.StatusBadRequest, "spec")
		refused(t, c, http.MethodPost, bcsDefinitions, strings.Replace(k.definition(), `"versions"`, `"version":"v2","versions"`, 1), http.StatusBadRequest, "spec.version")
		for _, path := range []string{bcsDefinitions, k.in("default")} {
			refused(t, c, http.MethodPost, path, "", http.StatusBadRequest, "empty")
			refused(t, c, http.MethodPost, path, "kind: Kiln", http.StatusBadRequest, "JSON")
		}
	})
	t.Run("a reply is converted by field, not by text", func(t *testing.T) {
		const text = "apiextensions.k8s.io/v1"
		noted := newBCSType("notes")
		body := strings.Replace(noted.definition(), `"metadata":{`, `"metadata":{"annotations":{"a":"`+text+`"},`, 1)
		noError(t, mentions(string(c.send(t, http.MethodPost, bcsDefinitions, body, "Accept-Encoding", "gzip").body), `"apiVersion":"v4"`, `"a":"`+text+`"`))
		c.send(t, http.MethodPost, bcsDefinitions, body).status(t, http.StatusConflict, "customresourcedefinitions.apiextensions.k8s.io")
	})
	t.Run("a v1 definition is not taken for v4", func(t *testing.T) {
		refused(t, c, http.MethodPost, bcsDefinitions, strings.Replace(k.definition(), `"v4"`, `"apiextensions.k8s.io/v1"`, 1), http.StatusBadRequest, "apiVersion v4")
	})
	t.Run("bodies are limited and not logged", func(t *testing.T) {
		refused(t, c, http.MethodPost, k.in("default"), k.object(strings.Repeat("x", 64<<10), ""), http.StatusRequestEntityTooLarge, "--max-body-bytes")
		noError(t, c.send(t, http.MethodPost, k.in("default"), k.object("a", `,"labels":{"a":"private-words"}`)).expect(http.StatusCreated))
		if log, err := g.Log(); err != nil || strings.Contains(log, "private-words") || strings.Contains(log, lab.Token(fleettest.Admin)) {
			t.Errorf("the log shows a body or a token, or cannot be read: %v", err)
		}
	})
	t.Run("the server's path prefix and host are used", func(t *testing.T) {
		hosts := make(chan string, 1)
		defer front.Handle(fleettest.Path("/apis/"+k.group+"/v1/namespaces/probe/watchdogs"), http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			hosts <- req.Host
		}))()
		noError(t, c.send(t, http.MethodGet, k.in("probe"), "").expect(http.StatusOK))
		noError(t, mentions(front.URL(), <-hosts))
	})
	t.Run("a cluster that is absent or unusable is an error", func(t *testing.T) {
		refused(t, bcsAdmin(g, ""), http.MethodGet, bcsDefinitions, "", http.StatusBadRequest, "BCS-ClusterID")
		refused(t, bcsAdmin(g, "absent"), http.MethodGet, bcsDefinitions, "", http.StatusBadRequest, "absent")
		bcsAdmin(g, "down").send(t, http.MethodGet, bcsDefinitions, "").status(t, http.StatusServiceUnavailable, "down")
	})
}

func TestBCSWithHub(t *testing.T) {
	t.Parallel()
	h, user := sharedHub(t), lab.NewUser()
	shared := h.NewGateway(t, fleettest.GatewayOptions{Members: eastAnd(west.Context()), Args: []string{"--legacy-shared-identity"}})
	h.grant(t, user, hubRule("clusters/proxy", []string{"get"}, "east"))
	awaitCode(t, shared.Config(bcsPrefix, user), bcsDefinitions+"?limit=1", http.StatusOK, "BCS-ClusterID", "east")
	for _, cluster := range []string{"west", "absent"} {
		bcsClient{shared.Config(bcsPrefix, user), cluster}.send(t, http.MethodGet, bcsDefinitions, "").status(t, http.StatusForbidden, "clusters/proxy")
	}
	fleettest.Eventually(t, func() error {
		r := bcsClient{h.Gateway.Config(bcsPrefix, user), "east"}.send(t, http.MethodGet, bcsDefinitions, "")
		return mentions(string(r.body), `cannot list resource \"customresourcedefinitions\"`)
	})
}
