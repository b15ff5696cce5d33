package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func everyCall(fleettest.Call) bool { return true }

func TestHungClustersHoldNoOtherUpAndAreLeftAloneOnceRemoved(t *testing.T) {
	t.Parallel()
	ns, mute, syncing := newNamespace(t), west.NewFront(t, ""), west.NewFront(t, "")
	addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, west, ns, "flags", "")
	mute.Delay(everyCall, time.Hour)
	syncing.Delay(fleettest.Lists("configmaps"), time.Hour)
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{mute.Context().AsClone("mute"), syncing.Context().AsClone("syncing"), east.Context()}})
	noError(t, g.AwaitClusters(t.Context(), "east", "syncing"))
	register(t, g, "ConfigMap", ns, "{}")
	awaitList(t, g.Config(searchRoute, fleettest.Admin), configMapsPath(ns), "flags")
	awaitOpen(t, syncing, fleettest.Lists("configmaps"), 1)
	noError(t, mentions(awaitList(t, fleetView(g), configMapsPath(ns), "flags@east").warnings(), "mute", "syncing"))

	g.Kubectl(t, fleet.GatewayContext).Run(t, "delete", "resourceregistries", "--all")
	noError(t, g.SetMembers(east.Context()))
	fleettest.Eventually(t, func() error {
		noError(t, httpGet(t, fleetView(g), configMapsPath(ns)+"/flags@east").expect(http.StatusOK))
		return httpGet(t, fleetView(g, "/strict"), configMapsPath(ns)).lists("flags@east")
	})
	awaitOpen(t, mute, everyCall, 0)
	awaitOpen(t, syncing, everyCall, 0)

	calls := func() int { return len(mute.Calls(everyCall)) + len(syncing.Calls(everyCall)) }
	before := calls()
	noError(t, g.SetMembers(lab.Contexts()...))
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@east", "flags@west")
	if n := calls() - before; n > 0 {
		t.Errorf("the removed clusters got %d more calls", n)
	}
}

func TestManyHungClustersAreListedInTurnsAndNamedInOneMessage(t *testing.T) {
	t.Parallel()
	const clusters, atOnce, named = 35, 16, 20
	front := east.NewFront(t, "")
	var contexts []fleettest.Context
	var names []string
	for i := range clusters {
		names = append(names, fmt.Sprintf("edge-%02d", i))
		contexts = append(contexts, front.Context().AsClone(names[i]))
	}
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: contexts})
	noError(t, g.AwaitClusters(t.Context(), names...))

	// A list that brings nothing keeps its turn for a second. A slow machine only makes the count lower.
	began, lists := time.Now(), fleettest.Lists("limitranges")
	var started atomic.Int64
	front.Handle(lists, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		if n, passed := started.Add(1), time.Since(began); n > atOnce*(1+int64(passed/time.Second)) {
			t.Errorf("%d lists began within %s", n, passed)
		}
		<-req.Context().Done()
	}))
	r := httpGet(t, fleetView(g), "/api/v1/limitranges")
	refusal := r.status(t, http.StatusServiceUnavailable, fmt.Sprint(clusters, " clusters"), fmt.Sprint("and ", clusters-named, " more"))
	if strings.Count(refusal.Message, "edge-") != named {
		t.Errorf("want %d names, got %q", named, refusal.Message)
	}
	awaitOpen(t, front, lists, clusters)
}

func TestStartingGatewayNeverPassesForAnEmptyFleet(t *testing.T) {
	t.Parallel()
	h, ns := sharedHub(t), newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	front, kubeconfig := h.NewFront(t, ""), tempFile(t, "hub", "")
	noError(t, fleettest.WriteKubeconfig(kubeconfig, front.Context()))
	in := followInventories(t, "kubevela", "--kubeconfig="+kubeconfig)
	in.apply(t, hubSecret(in.ns, "edge", velaTokenLabel, velaData(east, fleettest.Admin)))
	view, strict, path := fleetView(in.Gateway), fleetView(in.Gateway, "/strict"), configMapsPath(ns)
	awaitWhole(t, view, path, "flags@edge")
	noError(t, in.Stop())

	// The gateway is not ready without its inventory, so the harness must not wait for that.
	undo := front.Delay(func(c fleettest.Call) bool { return strings.HasSuffix(c.Path, "/secrets") }, time.Hour)
	lab.Fleetgate(t).Begin(t, in.Args...)
	own := typedClient(t, in.Config("", fleettest.Admin)).Discovery().RESTClient()
	fleettest.Eventually(t, func() error { return own.Get().AbsPath("/livez").Do(t.Context()).Error() })
	httpGet(t, strict, path).status(t, http.StatusServiceUnavailable)
	if r := httpGet(t, view, path); r.code != http.StatusServiceUnavailable {
		noError(t, r.expect(http.StatusOK))
		noError(t, mentions(r.warnings(), "sources of clusters"))
	}

	undo()
	fleettest.Eventually(t, func() error {
		r := httpGet(t, strict, path)
		if r.code != http.StatusServiceUnavailable {
			noError(t, r.lists("flags@edge"))
		}
		return r.expect(http.StatusOK)
	})
}
