package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestSearchKnowsZerosAndQuantities(t *testing.T) {
	t.Parallel()
	ns, group := newNamespace(t), uniqueName("zero")+".example.test"
	kubectl := lab.Kubectl(t, west.Config(fleettest.Admin))
	kubectl.Input(`
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: web, resources: {limits: {memory: 900Mi}}}]}}}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.`+group+`}, spec: {group: `+group+`,
  scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema:
    {type: object, properties: {spec: {type: object, properties: {size: {type: integer}}}, status: {type: object, properties: {ready: {type: integer}}}}}}}]}}
`).Run(t, "create", "--validate=false", "-n", ns, "-f", "-")
	search := commandIn(t, gateway).With("search", "-n", ns, "-o", "name")

	awaitPrinted(t, search, 0, "deployment.apps/web@west\n", "deploy", "--where=object.status.readyReplicas < object.spec.replicas && !has(object.status.readyReplicas)")
	const memory = "object.spec.template.spec.containers[0].resources.limits.memory"
	noError(t, mentions(search.Fail(t, "deploy", "--where="+memory+" > '1Gi'"), "isGreaterThan"))
	awaitPrinted(t, search, 0, "deployment.apps/web@west\n", "deploy", "--where=quantity("+memory+").isLessThan(quantity('1Gi'))")

	fleettest.Eventually(t, func() error {
		return httpGet(t, west.Config(fleettest.Admin), "/apis/"+group+"/v1/widgets").expect(200)
	})
	addWidget(t, west, group+"/v1", ns, "w", `{"size":1}`)
	awaitPrinted(t, search, 0, "widget."+group+"/w@west\n", "widgets."+group, "--where=object.status.ready < object.spec.size")

	for resource, has := range map[string]string{"deploy": "readyReplicas", "widgets." + group: "(it has ready)"} {
		noError(t, mentions(search.Fail(t, resource, "--where=object.status.?redy.orValue(0) > 0"), `no field "redy"`, has))
	}
	noError(t, mentions(search.Fail(t, "secrets", "--where=object.?dta.hasValue()"), "secrets lack", `no field "dta"`))
	noError(t, mentions(search.Fail(t, "deploy", "--where=object.spec.replicas != '2'"), "never equal"))
}

// ConfigMaps come from the cache, and Secrets from the members.
func TestSearchCountsTheObjectsOnWhichItFails(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	for _, m := range []*fleettest.Member{east, west} {
		for i, labels := range []string{"", "tier=a", "", "tier=a", "tier=b", ""} {
			addConfigMap(t, m, ns, fmt.Sprint("o", i), labels)
			_, err := m.Client.CoreV1().Secrets(ns).Create(t.Context(), &corev1.Secret{ObjectMeta: objectMeta(t, ns, fmt.Sprint("o", i), labels)}, metav1.CreateOptions{})
			noError(t, err)
		}
	}
	const where, optional = `object.metadata.labels.tier == "a"`, `object.metadata.labels.?tier.orValue("")`
	search := commandIn(t, gateway).With("search", "-n", ns, "-o", "csv")
	awaitPrinted(t, search, 0, "NAME,COUNT\no5,2\n", "cm", "--name=o5", "--count-by=name")
	awaitPrinted(t, search, 0, "CLUSTER,COUNT\nwest,1\n", "cm", "--name=o5@west", "--count-by=cluster")
	for _, resource := range []string{"configmaps", "secrets"} {
		for _, how := range [][]string{{"--chunk-size=0"}, {"--chunk-size=1"}, {"--chunk-size=3", "--sort-by=-name"}} {
			r := search.With(how...).Try(t.Context(), resource, "--where="+where)
			if exitStatusOf(r) != 1 || strings.Count(r.Stdout, "\no") != 4 || hasLine(r.Stdout, "INCOMPLETE", "failed on 6") != nil || mentions(r.Stderr, "failed on 6 objects", optional) != nil {
				t.Errorf("%s %s: exit status %d, stderr %q, stdout:\n%s", resource, how, exitStatusOf(r), r.Stderr, r.Stdout)
			}
		}
		path := "/api/v1/namespaces/" + ns + "/" + resource + "?where="
		var counts fleet.Counts
		noError(t, httpGet(t, fleetView(gateway), path+url.QueryEscape(where)+"&countBy=cluster").decode(&counts))
		if counts.Total != 4 || counts.Failed != 6 {
			t.Errorf("%s: got %+v", resource, counts)
		}
		strict := fleetView(gateway, "/strict")
		httpGet(t, strict, path+url.QueryEscape(where)).status(t, 400, "failed on 6 objects", optional)
		noError(t, httpGet(t, strict, path+url.QueryEscape(optional+` == "b"`)).lists("o4@east", "o4@west"))
	}
}

func TestSearchWatchTellsOfAFailure(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "tier=a")
	awaitList(t, fleetView(gateway), configMapsPath(ns), "flags@east")
	var watches []*fleettest.Running
	for _, c := range [][2]string{{"/fleet", "table"}, {"/fleet", "json"}, {"/fleet/strict", "table"}} {
		w := commandAs(t, c[0], fleettest.Admin).Begin(t, "search", "cm", "-n", ns, "-w", "-o", c[1], "--where=object.metadata.labels.tier == 'a'")
		w.AwaitOutput(t, "flags@east")
		watches = append(watches, w)
	}
	editConfigMap(t, east, ns, "flags", `{"metadata":{"labels":null}}`)
	for _, w := range watches {
		if err := w.Wait(t); err == nil || strings.Contains(w.Stdout(), "DELETED") || mentions(w.Stderr(), "failed on 1 object", "flags@east", ".?tier") != nil {
			t.Errorf("the watch ended with %v, stderr %q, stdout:\n%s", err, w.Stderr(), w.Stdout())
		}
	}
}
