package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	clustersAPI   = "/apis/cluster.karmada.io/v1alpha1/clusters"
	registriesAPI = "/apis/search.karmada.io/v1alpha1/resourceregistries"
)

func clusterOf(name, spec string) string {
	return fmt.Sprintf("\napiVersion: cluster.karmada.io/v1alpha1\nkind: Cluster\nmetadata: {name: %s}\nspec: %s\n", name, spec)
}

// pullCluster is a valid Cluster that has no address to dial.
func pullCluster(name string) string { return clusterOf(name, "{syncMode: Pull}") }

func registryOf(name, target string, selectors ...string) string {
	return fmt.Sprintf("\napiVersion: search.karmada.io/v1alpha1\nkind: ResourceRegistry\nmetadata: {name: %s}\nspec: {targetCluster: %s, resourceSelectors: [%s]}\n",
		name, target, strings.Join(selectors, ", "))
}

func TestRegistryWithKubectl(t *testing.T) {
	t.Parallel()
	g := ownGateway(t, nil)
	kubectl := g.Kubectl(t, fleet.GatewayContext)

	t.Run("a Cluster's life", func(t *testing.T) {
		watcher := kubectl.Begin(t, "get", "clusters", "--watch", "--output-watch-events")
		manifest := kubectl.Input(clusterOf("edge", "{syncMode: Pull, region: eu, zone: eu-1}"))
		noError(t, mentions(manifest.Run(t, "create", "-f", "-"), "created"))
		watcher.AwaitOutput(t, "edge")
		if got := kubectl.Run(t, "get", "cluster", "edge", "-o=jsonpath={.metadata.generation} {.spec.zones} {.spec.zone}."); got != `1 ["eu-1"] .` {
			t.Errorf("generation, zones and zone are %q", got)
		}

		kubectl.Input(clusterOf("edge", "{syncMode: Pull, region: us}")).Run(t, "apply", "--server-side", "--force-conflicts", "-f", "-")
		kubectl.Run(t, "patch", "cluster", "edge", "--subresource=status", "--type=merge", "-p", `{"status":{"remedyActions":["TrafficControl"]}}`)
		kubectl.Run(t, "patch", "cluster", "edge", "--type=merge", "-p", `{"status":{"remedyActions":["Ignored"]}}`)
		got := kubectl.Run(t, "get", "cluster", "edge", "-o=jsonpath={.metadata.generation} {.spec.region} {.status.remedyActions}")
		if got != `2 us ["TrafficControl"]` {
			t.Errorf("generation, region and remedy actions are %q", got)
		}

		table := kubectl.Run(t, "get", "clusters", "-o=wide")
		noError(t, hasLine(table, "NAME", "VERSION", "MODE", "READY", "AGE", "ZONES", "REGION", "PROVIDER", "API-ENDPOINT", "PROXY-URL"))
		noError(t, hasLine(table, "edge", "Pull", "eu-1", "us"))
		kubectl.Run(t, "delete", "cluster", "edge")
		watcher.AwaitOutput(t, "DELETED")
	})

	t.Run("the fleet view's contexts only read a Cluster", func(t *testing.T) {
		kubectl.Input(pullCluster("kept")).Run(t, "create", "-f", "-")
		for _, context := range []string{fleet.ReadContext, fleet.WriteContext} {
			view := g.Kubectl(t, context)
			noError(t, mentions(view.Fail(t, "label", "cluster", "kept", "a=b"), "--context gateway"))
			noError(t, mentions(view.Fail(t, "delete", "clusters", "--all"), "--context gateway"))
			noError(t, hasLine(view.Run(t, "get", "clusters", "--show-labels"), "kept", "<none>"))
			if answer := view.Try(t.Context(), "auth", "can-i", "delete", "clusters"); !strings.HasPrefix(answer.Stdout, "no") {
				t.Errorf("can-i delete clusters: %q", answer.Stdout)
			}
		}
		kubectl.Run(t, "delete", "cluster", "kept")
	})

	t.Run("a ResourceRegistry's life", func(t *testing.T) {
		manifest := kubectl.Input(registryOf("pods", "{exclude: [edge]}", "{apiVersion: v1, kind: Pod}"))
		noError(t, mentions(manifest.Run(t, "apply", "-f", "-"), "created"))
		noError(t, mentions(manifest.Run(t, "apply", "-f", "-"), "unchanged"))
		noError(t, mentions(kubectl.Run(t, "get", "resourceregistries"), "NAME", "pods"))
		kubectl.Run(t, "delete", "resourceregistry", "pods")
		httpGet(t, g.Config("", fleettest.Admin), registriesAPI+"/pods").status(t, http.StatusNotFound)
	})

	t.Run("Secrets live in any namespace", func(t *testing.T) {
		kubectl.Input("apiVersion: v1\nkind: Secret\nmetadata: {name: edge, namespace: anywhere}\nstringData: {token: abc}").Run(t, "apply", "-f", "-")
		if got := kubectl.Run(t, "-n", "anywhere", "get", "secret", "edge", "-o=jsonpath={.data.token}{.stringData}"); got != "YWJj" {
			t.Errorf("data and stringData are %q", got)
		}
	})

	t.Run("invalid objects are refused by field", func(t *testing.T) {
		for field, manifest := range map[string]string{
			"metadata.name":          pullCluster("Not_A_Label"),
			"spec.syncMode":          clusterOf("c", "{syncMode: Sideways}"),
			"spec.apiEndpoint":       clusterOf("c", "{syncMode: Pull, apiEndpoint: 'https://127.0.0.1:1?x=y'}"),
			"spec.secretRef":         clusterOf("c", "{syncMode: Pull, secretRef: {namespace: '', name: s}}"),
			"spec.proxyURL":          clusterOf("c", "{syncMode: Pull, proxyURL: 'ftp://127.0.0.1:1'}"),
			"spec.taints":            clusterOf("c", "{syncMode: Pull, taints: [{key: k, effect: PreferNoSchedule}]}"),
			"spec.regoin":            clusterOf("c", "{syncMode: Pull, regoin: eu}"),
			"spec.resourceSelectors": registryOf("r", "{}", "{apiVersion: a/b/c, kind: Pod}"),
		} {
			noError(t, mentions(kubectl.Input(manifest).Fail(t, "create", "--dry-run=server", "-f", "-"), field))
		}
	})

	t.Run("explain reads OpenAPI v3 and v2", func(t *testing.T) {
		noError(t, mentions(kubectl.Run(t, "explain", "cluster.spec"), "syncMode", "impersonatorSecretRef"))
		noError(t, mentions(kubectl.Run(t, "explain", "resourceregistry.spec", "--output=plaintext-openapiv2"), "targetCluster"))
	})
}

func TestRegistryShowsWhatTheMemberIs(t *testing.T) {
	t.Parallel()
	version, err := east.Client.Discovery().ServerVersion()
	noError(t, err)
	fleettest.Eventually(t, func() error {
		var cluster clusterv1alpha1.Cluster
		if err := httpGet(t, gateway.Config("", fleettest.Admin), clustersAPI+"/east").decode(&cluster); err != nil {
			return err
		}
		return mentions(fmt.Sprint(cluster.Status.KubernetesVersion, cluster.Status.APIEnablements), version.GitVersion, "apps/v1", "Deployment")
	})
	// The fleet view serves the gateway's own kinds too, under their plain names.
	noError(t, hasLine(gateway.Kubectl(t, fleet.ReadContext).Run(t, "get", "clusters"), "east ", version.GitVersion, "Push", "True"))

	var list metav1.PartialObjectMetadataList
	noError(t, httpGet(t, fleetView(gateway), clustersAPI+"?labelSelector="+fleet.SourceLabel).decode(&list))
	if len(list.Items) != 2 {
		t.Errorf("%d Clusters carry the label of their source, want 2", len(list.Items))
	}
}
