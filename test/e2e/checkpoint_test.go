package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestARestartForgetsNothing(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	front := east.NewFront(t, "")
	relay, viaRelay := west.NewRelay(t)
	for _, m := range []*fleettest.Member{east, west} {
		addConfigMap(t, m, ns, "old", "")
		addSecret(t, m, ns, "key")
		grantConfigMaps(t, m, ns, user)
	}
	g := ownGateway(t, []fleettest.Context{front.Context(), viaRelay})
	g.Kubectl(t, fleet.GatewayContext).Input(registryOf("keys", "{}", "{apiVersion: v1, kind: Secret, namespace: "+ns+"}")).Run(t, "create", "-f", "-")
	awaitRegistry(t, g, "keys", "east Secret Synced", "west Secret Synced")
	maps := "/api/v1/namespaces/" + ns + "/configmaps"
	fleettest.Eventually(t, func() error { return httpGet(t, g.Config("/fleet/strict", user), maps).lists("old@east", "old@west") })
	// The clusters have none of these, so no object can tell the columns.
	empty := "/api/v1/namespaces/" + ns + "/replicationcontrollers"
	fleettest.Eventually(t, func() error { return httpGet(t, fleetView(g, "/strict"), empty).lists() })
	fullLists := func() int {
		return len(front.Calls(func(c fleettest.Call) bool { return fleettest.Lists("configmaps")(c) && c.Query.Has("includeObject") }))
	}

	noError(t, g.Stop())
	files, err := os.ReadDir(filepath.Join(g.DataDir, "checkpoint"))
	if noError(t, err); slices.ContainsFunc(files, func(f os.DirEntry) bool { return strings.HasPrefix(f.Name(), "secrets") }) {
		t.Errorf("the checkpoint has a file of Secrets: %v", files)
	}
	relay.Refuse()
	addConfigMap(t, east, ns, "new", "")
	noError(t, east.Client.CoreV1().ConfigMaps(ns).Delete(t.Context(), "old", metav1.DeleteOptions{}))
	before := fullLists()
	noError(t, g.Start(t.Context()))

	// The first answer that east is no gap in has all that happened there meanwhile.
	var onlyEast httpReply
	fleettest.Eventually(t, func() error {
		onlyEast = httpGet(t, fleetView(g, "/strict", "/only/"+fleet.ClusterNameKey+"=east"), maps)
		return onlyEast.expect(http.StatusOK)
	})
	noError(t, onlyEast.lists("new@east"))
	fleettest.Eventually(t, func() error {
		return mentions(httpGet(t, fleetView(g), maps).warnings(), "west (stale, unreachable for")
	})
	noError(t, httpGet(t, fleetView(g), maps).lists("new@east", "old@west"))
	if table := g.Kubectl(t, fleet.ReadContext).Run(t, "get", "cm", "-n", ns); hasLine(table, "old@west", "west(stale)") != nil {
		t.Errorf("west's last known object is not shown as stale:\n%s", table)
	}
	noError(t, mentions(string(httpGet(t, fleetView(g), empty, "Accept", acceptTable).body), `"Desired"`))
	// West has not said in this run what the user may read.
	fleettest.Eventually(t, func() error { return httpGet(t, g.Config("/fleet", user), maps).lists("new@east") })
	noError(t, mentions(httpGet(t, g.Config("/fleet", user), maps).warnings(), "1 cluster"))
	if after := fullLists(); after != before {
		t.Errorf("east has been listed %d times since the restart", after-before)
	}

	relay.Restore()
	fleettest.Eventually(t, func() error { return httpGet(t, g.Config("/fleet/strict", user), maps).lists("new@east", "old@west") })
}
