package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// In these tests west sends what no API server would. It must be named, and east still served.

// endlessly sends head, and then filler for as long as the gateway reads.
func endlessly(head, filler string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		piece := strings.Repeat(filler, 1+64<<10/len(filler))
		for _, err := io.WriteString(w, head); err == nil; {
			_, err = io.WriteString(w, piece)
		}
	}
}

// nestedField is as deep as Go's decoders allow an object alone to be, and so too deep inside a list.
func nestedField() string { return `,"data":` + strings.Repeat("[", 9999) + strings.Repeat("]", 9999) }

// badLists are replies to a list of which nothing can be used.
func badLists(ns string) map[string]http.Handler {
	whole := listText(itemText(ns, "bad", 1, `,"data":{"a":"b"}`))
	head, _, _ := strings.Cut(whole, `b"}`)
	return map[string]http.Handler{
		"empty":          answering(""),
		"garbage":        answering("<html>\x00\xff</html>"),
		"truncated":      answering(head),
		"no array":       answering(`{"kind":"List","metadata":{"resourceVersion":"1"},"items":{}}`),
		"deep nesting":   answering(listText(itemText(ns, "bad", 1, nestedField()))),
		"wide table":     answering(`{"kind":"Table","metadata":{"resourceVersion":"1"},"columnDefinitions":[` + strings.Repeat("{},", 20000) + `{}],"rows":[]}`),
		"endless object": endlessly(head, "x"),
		"endless space":  endlessly("", " "),
	}
}

// awaitReported waits until the gateway's report gives west's state of a type a reason.
func awaitReported(t *testing.T, g *fleettest.Gateway, resource string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		if report := cachedType(t, g, resource); report != nil {
			for _, c := range report.Clusters {
				if c.Cluster == "west" && !c.State.Complete() && c.Message != "" {
					return nil
				}
			}
		}
		return fmt.Errorf("the report has no complaint about the %s of west", resource)
	})
}

func TestFeedSurvivesAMalformedMember(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	addConfigMap(t, east, ns, "fine", "")
	addSecret(t, east, ns, "fine")
	g := cappedGateway(t, eastAnd(front.Context()), "--max-object-bytes=2Mi")
	view, strict := fleetView(g), fleetView(g, "/strict")
	pathOf := func(resource string) string { return "/api/v1/namespaces/" + ns + "/" + resource }

	// Each fault gets a type of its own, so that none waits for the back-off from another.
	types := []string{
		"/api/v1/podtemplates", "/api/v1/limitranges", "/api/v1/resourcequotas", "/api/v1/replicationcontrollers", "/api/v1/persistentvolumeclaims",
		"/apis/apps/v1/daemonsets", "/apis/apps/v1/statefulsets", "/apis/apps/v1/controllerrevisions", "/apis/apps/v1/replicasets", "/apis/batch/v1/jobs",
		"/apis/batch/v1/cronjobs", "/apis/policy/v1/poddisruptionbudgets", "/apis/networking.k8s.io/v1/ingresses", "/apis/networking.k8s.io/v1/networkpolicies",
		"/apis/autoscaling/v2/horizontalpodautoscalers",
	}
	nextType := func() (resource, path string) {
		at := strings.LastIndexByte(types[0], '/')
		resource, path, types = types[0][at+1:], types[0][:at]+"/namespaces/"+ns+types[0][at:], types[1:]
		return resource, path
	}
	for name, bad := range badLists(ns) {
		t.Run("cached list/"+name, func(t *testing.T) {
			resource, path := nextType()
			script(t, front, resource)
			defer front.Handle(fleettest.Lists(resource), bad)()
			awaitGap(t, view, path, "west")
			awaitReported(t, g, resource)
			noError(t, httpGet(t, view, path, "Accept", acceptTable).expect(200))
			httpGet(t, strict, path).status(t, 503, "west")
		})
		t.Run("live list/"+name, func(t *testing.T) {
			defer front.Handle(fleettest.Lists("secrets"), bad)()
			awaitGap(t, view, pathOf("secrets"), "west", "fine@east")
			httpGet(t, strict, pathOf("secrets")).status(t, 503, "west")
			if r := httpGet(t, view, pathOf("secrets")+"?labelSelector="+fleet.ClusterLabel+"=west"); r.code == 200 {
				noError(t, mentions(r.warnings(), "west"))
			} else {
				r.status(t, 502, `"west"`)
			}
		})
	}
	t.Run("cached list/the same page again", func(t *testing.T) {
		resource, path := nextType()
		defer front.Handle(fleettest.Lists(resource), answering(`{"kind":"List","metadata":{"resourceVersion":"1","continue":"again"},"items":[]}`))()
		awaitGap(t, view, path, "west")
		awaitReported(t, g, resource)
	})
	t.Run("live list/endless", func(t *testing.T) {
		defer front.Handle(fleettest.Lists("secrets"), endlessly(`{"kind":"List","items":[`, itemText(ns, "bad", 1, noise(100<<10))+","))()
		awaitGap(t, view, pathOf("secrets"), "west", "fine@east")
		httpGet(t, view, pathOf("secrets")+"?labelSelector="+fleet.ClusterLabel+"=west").status(t, 502, `"west"`, "--max-request-memory")
	})
	t.Run("live list/refused as a bad request", func(t *testing.T) {
		defer front.Fail(fleettest.Lists("secrets"), http.StatusBadRequest)()
		awaitGap(t, view, pathOf("secrets"), "west", "fine@east")
	})

	event := eventText("ADDED", itemText(ns, "bad", 2, `,"data":{"a":"b"}`))
	head, _, _ := strings.Cut(event, `b"}`)
	// open keeps the watch open after a text, so that its end is not what gives the fault away.
	open := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, req *http.Request) {
			answering(text)(w, req)
			silentWatch()(w, req)
		}
	}
	for name, bad := range map[string]http.Handler{
		"garbage":                    open("<html>\n"),
		"no object":                  open(eventText("ADDED", "7")),
		"truncated in a string":      open(head + "\n" + event),
		"truncated between brackets": open(strings.TrimSuffix(event, "}\n") + "\n" + event),
		"deep nesting":               open(eventText("ADDED", itemText(ns, "bad", 2, nestedField()))),
		"endless object":             endlessly(head, "x"),
	} {
		t.Run("cached watch/"+name, func(t *testing.T) {
			resource, path := nextType()
			script(t, front, resource, itemText(ns, "known", 1, ""))
			defer front.Handle(fleettest.Watches(resource), bad)()
			awaitGap(t, view, path, "west", "known@west")
			awaitReported(t, g, resource)
		})
		t.Run("live watch/"+name, func(t *testing.T) {
			defer front.Handle(fleettest.Watches("secrets"), bad)()
			events := httpGet(t, view, pathOf("secrets")+"?watch=true&labelSelector="+fleet.ClusterLabel+"=west").body
			noError(t, hasLine(string(events), `"ERROR"`, `\"west\"`, `"code":502`))
		})
	}

	object := itemText(ns, "bad", 1, `,"data":{"a":"b"}`)
	head, _, _ = strings.Cut(object, `b"}`)
	for name, bad := range map[string]http.Handler{
		"garbage": answering("<html> "), "truncated": answering(head), "no metadata": answering(`{"kind":"Secret"}`), "deep nesting": answering(itemText(ns, "bad", 1, nestedField())),
		"bad status": answering(`{"kind":"Status","apiVersion":"v1","code":"x"}`), "oversized": answering(head + strings.Repeat("x", 2<<20) + `"}}`), "endless": endlessly(head, "x"),
	} {
		t.Run("one object/"+name, func(t *testing.T) {
			path := pathOf("secrets") + "/fine"
			defer front.Handle(fleettest.Path(path), bad)()
			httpGet(t, view, path+"@west").status(t, 502, `"west"`)
			httpSend(t, fleetView(g, "/write"), http.MethodPatch, path+"@west", "{}", "Content-Type", mergePatchType).status(t, 502, `"west"`)
			fleettest.Eventually(t, func() error {
				r := httpGet(t, view, path)
				return errors.Join(r.expect(200), mentions(r.warnings(), "west"))
			})
		})
	}

	t.Run("invalid UTF-8", func(t *testing.T) {
		script(t, front, "configmaps", `{"metadata":{"namespace":"`+ns+"\",\"name\":\"a\xff\"},\"data\":{\"a\":\"\xc3\"}}")
		if r := awaitList(t, view, pathOf("configmaps"), "a\uFFFD@west", "fine@east"); !utf8.Valid(r.body) {
			t.Errorf("a strict client cannot read %q", r.body)
		}
		next := listOf(t, httpGet(t, view, pathOf("configmaps")+"?limit=1")).Continue
		noError(t, httpGet(t, view, pathOf("configmaps")+"?limit=1&continue="+next).lists("fine@east"))
	})
	t.Run("east goes on", func(t *testing.T) {
		w := watchConfigMaps(t, strict, ns, metav1.ListOptions{LabelSelector: fleet.ClusterLabel + "=east"})
		expectEvent(t, w, watch.Added, "fine@east")
		editConfigMap(t, east, ns, "fine", `{"data":{"edited":"yes"}}`)
		expectEvent(t, w, watch.Modified, "fine@east")
	})
}

func TestFeedSurvivesMalformedDiscovery(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "fine", "")
	const aggregated = `{"kind":"APIGroupDiscoveryList","items":`
	faults := map[string]http.Handler{
		"garbage": answering("<html>"), "truncated": answering(aggregated + `[{"versions":[`), "endless": endlessly(aggregated, " "),
		"nested": answering(aggregated + strings.Repeat("[", 20000)),
	}
	members := []fleettest.Context{east.Context()}
	add := func(name string, bad http.Handler) {
		front := west.NewFront(t, "")
		front.Handle(fleettest.Path("/apis"), bad)
		members = append(members, front.Context().AsClone(name))
	}
	for name, bad := range faults {
		add(name, bad)
	}
	// This one parses, but its entries lack all that a client expects.
	add("hollow", answering(aggregated+`[null,{"versions":[null,{"resources":[null,{"responseKind":{"kind":"A"},"subresources":[null]}]}]},`+
		`{"metadata":{"name":"a/b"},"versions":[{"version":"c/d","resources":[{"resource":"e","responseKind":{"kind":"E"},"verbs":["list"]}]}]},`+
		`{"metadata":{"name":"odd.example.test"},"versions":[null,{"version":"c/d"},{"version":"v1","resources":[null,{"resource":"e/f","responseKind":{"kind":"E"}},{"resource":"g","subresources":[null]}]}]},`+
		`{"metadata":{"name":"none.example.test"}}]}`))
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: members})
	noError(t, g.AwaitClusters(t.Context(), "east", "hollow"))
	for name := range faults {
		clusterSuite{g}.awaitNotReady(t, name, "read the cluster's APIs")
		awaitGap(t, fleetView(g), configMapsPath(ns), name, "fine@east")
	}
	for _, path := range []string{"/api", "/apis", "/api/v1"} {
		if r := httpGet(t, fleetView(g), path); r.code != 200 || !json.Valid(r.body) {
			t.Errorf("%s: got %d %.300s", path, r.code, r.body)
		}
	}
	noError(t, mentions(g.Kubectl(t, fleet.ReadContext).Run(t, "-n", ns, "get", "configmaps,deployments"), "fine@east"))
}
