package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// awaitGap waits until a list holds the given names and its warning names the cluster.
func awaitGap(t *testing.T, cfg *rest.Config, path, cluster string, want ...string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		r := httpGet(t, cfg, path)
		return errors.Join(r.lists(want...), mentions(r.warnings(), cluster))
	})
}

// awaitWhole waits until a list holds the given names, without a warning.
func awaitWhole(t *testing.T, cfg *rest.Config, path string, want ...string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		r := httpGet(t, cfg, path)
		if r.warnings() != "" {
			return fmt.Errorf("%s warns: %s", r.request, r.warnings())
		}
		return r.lists(want...)
	})
}

func TestFleetKeepsAndNamesAnUnreachableCluster(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*fleettest.Relay){"refusing": (*fleettest.Relay).Refuse, "silent": (*fleettest.Relay).Silence} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := newNamespace(t)
			addConfigMap(t, east, ns, "flags", "")
			addConfigMap(t, west, ns, "flags", "")
			relay, through := west.NewRelay(t)
			g := ownGateway(t, eastAnd(through))
			noError(t, g.LabelCluster(t.Context(), "east", "env", "prod"))
			view, strict, path := fleetView(g), fleetView(g, "/strict"), configMapsPath(ns)
			awaitWhole(t, view, path, "flags@east", "flags@west")
			from := metav1.ListOptions{ResourceVersion: listOf(t, httpGet(t, strict, path)).ResourceVersion}
			lenientWatch, strictWatch := watchConfigMaps(t, view, ns, from), watchConfigMaps(t, strict, ns, from)

			fault(relay)
			awaitGap(t, view, path, "west", "flags@east", "flags@west")
			expectEnd(t, strictWatch)
			refused := httpGet(t, strict, path)
			refused.status(t, http.StatusServiceUnavailable, "west")
			if refused.header.Get("Retry-After") == "" {
				t.Error("the strict view's refusal has no Retry-After")
			}
			r := g.Kubectl(t, fleet.ReadContext).Try(t.Context(), "-n", ns, "get", "configmaps")
			noError(t, errors.Join(r.Err, mentions(r.Stdout, "flags@west"), hasLine(r.Stderr, "Warning", "west (stale")))

			// Requests that leave west out are whole, and east's changes keep coming.
			awaitWhole(t, fleetView(g, "/strict/only/env=prod"), path, "flags@east")
			awaitWhole(t, strict, path+"?labelSelector="+fleet.ClusterLabel+"=east", "flags@east")
			lateWatch := watchConfigMaps(t, view, ns, from)
			addConfigMap(t, east, ns, "meanwhile", "")
			expectEvent(t, lateWatch, watch.Added, "meanwhile@east")
			expectEvent(t, lenientWatch, watch.Added, "meanwhile@east")

			dropConfigMap(t, west, ns, "flags")
			relay.Restore()
			expectEvent(t, lenientWatch, watch.Deleted, "flags@west")
			awaitWhole(t, strict, path, "flags@east", "meanwhile@east")
		})
	}
}

func TestFleetAnswersWhileAReadyMemberFailsItsLists(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*fleettest.Front, fleettest.Match) func(){
		"500":     func(f *fleettest.Front, m fleettest.Match) func() { return f.Fail(m, http.StatusInternalServerError) },
		"403":     func(f *fleettest.Front, m fleettest.Match) func() { return f.Fail(m, http.StatusForbidden) },
		"hanging": func(f *fleettest.Front, m fleettest.Match) func() { return f.Delay(m, time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := newNamespace(t)
			addConfigMap(t, east, ns, "flags", "")
			addConfigMap(t, west, ns, "flags", "")
			front := west.NewFront(t, "")
			undo := fault(front, fleettest.Lists("configmaps"))
			g := ownGateway(t, eastAnd(front.Context()))
			path := configMapsPath(ns)

			// Even the very first answer may not hide the gap.
			noError(t, mentions(httpGet(t, fleetView(g), path).warnings(), "west"))
			awaitGap(t, fleetView(g), path, "west", "flags@east")
			httpGet(t, fleetView(g, "/strict"), path).status(t, http.StatusServiceUnavailable, "west")
			undo()
			awaitWhole(t, fleetView(g, "/strict"), path, "flags@east", "flags@west")
		})
	}
}

func TestFleetNamesAMemberWithAnotherVersionOfAType(t *testing.T) {
	t.Parallel()
	ns, group := newNamespace(t), uniqueName("shop")+".example.com"
	addWidgetType(t, east, group, "v1")
	addWidgetType(t, west, group, "v1beta1")
	addWidget(t, east, group+"/v1", ns, "gear", "{}")
	addWidget(t, west, group+"/v1beta1", ns, "gear", "{}")
	awaitGap(t, fleetView(gateway), "/apis/"+group+"/v1/widgets", "west", "gear@east")
	awaitGap(t, fleetView(gateway), "/apis/"+group+"/v1beta1/widgets", "east", "gear@west")
}

func TestFleetWithACredentialForOneNamespace(t *testing.T) {
	t.Parallel()
	allowed, denied, user := newNamespace(t), newNamespace(t), lab.NewUser()
	addConfigMap(t, west, allowed, "flags", "")
	addConfigMap(t, west, denied, "flags", "")
	grantConfigMaps(t, west, allowed, user)
	view := fleetView(ownGateway(t, eastAnd(fleettest.ContextOf("west", west.Config(user)))))

	awaitWhole(t, view, configMapsPath(allowed), "flags@west")
	w := watchConfigMaps(t, view, allowed, metav1.ListOptions{})
	expectEvent(t, w, watch.Added, "flags@west")
	editConfigMap(t, west, allowed, "flags", `{"data":{"edited":"yes"}}`)
	expectEvent(t, w, watch.Modified, "flags@west")

	awaitGap(t, view, configMapsPath(denied), "west")
	noError(t, mentions(httpGet(t, view, "/api/v1/configmaps").warnings(), "west"))
}
