package e2e

import (
	"testing"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// An API server without a type's conversion webhook stays ready, and keeps the type's watches open and silent.
func TestFleetNamesAMemberWhoseConversionWebhookIsDead(t *testing.T) {
	t.Parallel()
	ns, group := newNamespace(t), uniqueName("shop")+".example.com"
	kubectl := lab.Kubectl(t, west.Config(fleettest.Admin))
	kubectl.Input(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.`+group+`}
spec:
  group: `+group+`
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:1/convert"}}}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
`).Run(t, "create", "--validate=false", "-f", "-")
	// A type that cannot be read must not stay in a member that other tests share.
	defer lab.Kubectl(t, west.Config(fleettest.Admin)).Run(t, "patch", "crd", "widgets."+group, "--type=merge", "-p", `{"spec":{"conversion":{"strategy":"None","webhook":null}}}`)

	// While there is no object, nothing needs the webhook.
	view, path := fleetView(gateway), "/apis/"+group+"/v2/widgets"
	awaitWhole(t, view, path)
	addWidget(t, west, group+"/v1", ns, "gear", "{}")
	awaitGap(t, view, path, "west")
}
