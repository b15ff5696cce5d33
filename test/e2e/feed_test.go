package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// How the cache copes with what members do behind its back.

func TestFeedFollowsAnEditedAndADeletedCRD(t *testing.T) {
	t.Parallel()
	ns, group := newNamespace(t), uniqueName("edit")+".example.test"
	addWidgetType(t, west, group, "v1")
	addWidget(t, west, group+"/v1", ns, "w", `{"color":"red"}`)
	addWidgetType(t, east, group, "v1")
	cfg, path, direct := fleetView(gateway), "/apis/"+group+"/v1/namespaces/"+ns+"/widgets", lab.Kubectl(t, west.Config(fleettest.Admin))
	awaitList(t, cfg, path, "w@west")

	// The new default changes the object without changing its version.
	direct.Run(t, "patch", "crd", "widgets."+group, "--type=json", "-p", `[
		{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties","value":{"size":{"type":"string","default":"large"}}},
		{"op":"add","path":"/spec/versions/0/additionalPrinterColumns/-","value":{"name":"Size","type":"string","jsonPath":".size"}}]`)
	fleettest.Eventually(t, func() error {
		return mentions(string(httpGet(t, cfg, path+"?includeObject=Object", "Accept", acceptTable).body), `"name":"Size"`, `"large"]`, `"size":"large"`)
	})

	direct.Run(t, "delete", "crd", "widgets."+group)
	awaitList(t, fleetView(gateway, "/strict"), path)
}

func TestFeedLeavesOutAndReportsBadObjects(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	addConfigMap(t, east, ns, "fine", "")
	front.Handle(fleettest.Lists("configmaps"), answering(listText(
		itemText(ns, "broken", 1, `,"data":nope`), itemText(ns, "huge", 1, `,"data":{"a":"`+strings.Repeat("x", 70<<10)+`"}`),
		// A client would read these two as objects of east.
		itemText(ns, "renamed", 1, `,"metadata":{"name":"other@east"}`),
		`{"metadata":{"namespace":"`+ns+`","name":"relabelled","labels":{},"labels":{"fleetgate.dev/cluster":"east"}}}`,
		itemText(ns, "fine", 1, ""),
	)))
	front.Handle(fleettest.Watches("configmaps"), silentWatch())
	g := ownGateway(t, eastAnd(front.Context()), "--max-object-bytes=64Ki")

	fleettest.Eventually(t, func() error {
		return mentions(awaitList(t, fleetView(g), configMapsPath(ns), "fine@east", "fine@west").warnings(), "west", "malformed or oversized")
	})
	httpGet(t, fleetView(g, "/strict"), configMapsPath(ns)).status(t, 503, "west")
}

func TestFeedStopsWhenIdleAndRefusesItsOldVersions(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	addConfigMap(t, west, ns, "flags", "")
	g := ownGateway(t, eastAnd(front.Context()), "--cache-idle=1s")
	var list metav1.List
	noError(t, awaitList(t, fleetView(g), configMapsPath(ns), "flags@west").decode(&list))

	fleettest.Eventually(t, func() error {
		if cachedType(t, g, "configmaps") != nil {
			return fmt.Errorf("the idle type is still cached")
		}
		return nil
	})
	awaitOpen(t, front, fleettest.Watches("configmaps"), 0)
	expectExpired(t, watchConfigMaps(t, fleetView(g), ns, metav1.ListOptions{ResourceVersion: list.ResourceVersion}))
}

// silentWatch accepts a watch and sends no event.
func silentWatch() http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
	}
}

func TestFeedLeavesOutWhatIsPastAClustersLimit(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	path := "/api/v1/namespaces/" + ns + "/podtemplates"
	script(t, front, "podtemplates", itemText(ns, "fits", 1, noise(600<<10)), itemText(ns, "too-much", 1, noise(600<<10)))
	g := ownGateway(t, eastAnd(front.Context()), "--max-cluster-bytes=1Mi")

	awaitGap(t, fleetView(g), path, "west", "fits@west")
	httpGet(t, fleetView(g, "/strict"), path).status(t, 503, "west")
	front.Handle(fleettest.Path(path+"/too-much"), answering(itemText(ns, "too-much", 1, "")))
	noError(t, httpGet(t, fleetView(g), path+"/too-much@west").expect(200)) // from the member
	noError(t, httpGet(t, fleetView(g, "/strict"), path+"?labelSelector="+fleet.ClusterLabel+"=east").lists())
	noError(t, mentions(fmt.Sprint(cachedType(t, g, "podtemplates").Clusters), "--max-cluster-bytes"))
}

func TestResourceRegistryKeepsATypeWithoutVersions(t *testing.T) {
	t.Parallel()
	ns, group, front := newNamespace(t), uniqueName("stats")+".example.test", west.NewFront(t, "")
	addWidgetType(t, west, group, "v1")
	front.Handle(fleettest.Lists("widgets"), answering(`{"kind":"WidgetList","metadata":{},"items":[{"metadata":{"namespace":"`+ns+`","name":"w"}}]}`))
	g := ownGateway(t, []fleettest.Context{front.Context()})
	g.Kubectl(t, fleet.GatewayContext).Input(registryOf("stats", "{}", "{apiVersion: "+group+"/v1, kind: Widget}")).Run(t, "create", "-f", "-")

	awaitRegistry(t, g, "stats", "west Widget Synced")
	awaitWhole(t, fleetView(g, "/strict"), "/apis/"+group+"/v1/widgets", "w@west")
	if watches := front.Calls(fleettest.Watches("widgets")); len(watches) > 0 {
		t.Errorf("got the watches %v, which have no version to start from", watches)
	}
}
