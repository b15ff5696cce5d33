package e2e

import (
	"testing"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestFleetPassesOnThatATypeIsDeprecated(t *testing.T) {
	t.Parallel()
	const warning = "widgets are going away"
	ns, group := newNamespace(t), uniqueName("shop")+".example.com"
	for _, m := range lab.Members() {
		addWidgetType(t, m, group, "v1")
		addWidget(t, m, group+"/v1", ns, "gear", "{}")
	}
	path := "/apis/" + group + "/v1/namespaces/" + ns + "/widgets"
	awaitWhole(t, fleetView(gateway), path, "gear@east", "gear@west")

	lab.Kubectl(t, west.Config(fleettest.Admin)).Run(t, "patch", "crd", "widgets."+group, "--type=json", "-p", `[
		{"op":"add","path":"/spec/versions/0/deprecated","value":true},
		{"op":"add","path":"/spec/versions/0/deprecationWarning","value":"`+warning+`"}]`)
	fleettest.Eventually(t, func() error { return mentions(httpGet(t, fleetView(gateway), path).warnings(), warning) })
	for _, read := range []string{path + "/gear@west", path + "?watch=true&timeoutSeconds=1"} {
		noError(t, mentions(httpGet(t, fleetView(gateway), read).warnings(), warning))
	}
	kubectl := gateway.Kubectl(t, fleet.ReadContext).With("get", "widgets."+group, "--warnings-as-errors")
	noError(t, mentions(kubectl.Fail(t, "-n", ns), warning))
	kubectl.Run(t, "-n", ns+"@east")
}
