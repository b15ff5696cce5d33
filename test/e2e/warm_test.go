package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// awaitRegistry waits until a registry's status holds exactly the given entries, each "CLUSTER KIND STATE".
func awaitRegistry(t *testing.T, g *fleettest.Gateway, name string, want ...string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		var registry searchv1alpha1.ResourceRegistry
		if err := httpGet(t, g.Config("", fleettest.Admin), registriesAPI+"/"+name).decode(&registry); err != nil {
			return err
		}
		var got []string
		for _, cluster := range registry.Status.Clusters {
			for _, r := range cluster.Resources {
				got = append(got, fmt.Sprint(cluster.Name, " ", r.Kind, " ", r.State))
			}
		}
		return sameNames(got, want...)
	})
}

func TestResourceRegistriesKeepTypesWarm(t *testing.T) {
	t.Parallel()
	eastFront, westFront := east.NewFront(t, ""), west.NewFront(t, "")
	g := ownGateway(t, []fleettest.Context{eastFront.Context(), westFront.Context()}, "--cache-idle=1s")
	kubectl := g.Kubectl(t, fleet.GatewayContext)
	apply := func(manifest string) { kubectl.Input(manifest).Run(t, "apply", "-f", "-") }
	const limitRanges = "{apiVersion: v1, kind: LimitRange}"
	feeds := fleettest.Watches("limitranges")

	apply(registryOf("first", "{clusterNames: [east, west], exclude: [west]}", limitRanges))
	awaitRegistry(t, g, "first", "east LimitRange Synced")
	awaitOpen(t, eastFront, feeds, 1)
	if report := cachedType(t, g, "limitranges"); report == nil || !report.Warm || len(westFront.Calls(feeds)) > 0 {
		t.Errorf("want the type warm in east alone, got %+v", report)
	}

	// Registries add up, and follow the clusters' labels and fields.
	apply(registryOf("second", "{labelSelector: {matchLabels: {tier: gold}}}", limitRanges, "{apiVersion: shop.example.com/v1, kind: Unknown}"))
	noError(t, g.LabelCluster(t.Context(), "west", "tier", "gold"))
	awaitRegistry(t, g, "second", "west LimitRange Synced", "west Unknown Absent")
	apply(registryOf("second", "{fieldSelector: {matchExpressions: [{key: region, operator: NotIn, values: [mars]}]}}", limitRanges))
	awaitRegistry(t, g, "second", "east LimitRange Synced", "west LimitRange Synced")
	awaitOpen(t, eastFront, feeds, 1)
	awaitOpen(t, westFront, feeds, 1)

	// A type that was only read goes when idle, and that leaves the warm one alone.
	noError(t, httpGet(t, fleetView(g), "/api/v1/namespaces/default/podtemplates").lists())
	fleettest.Eventually(t, func() error {
		if report := cachedType(t, g, "podtemplates"); report != nil {
			return fmt.Errorf("an idle type is still cached: %+v", report)
		}
		return nil
	})
	awaitOpen(t, eastFront, fleettest.Watches("podtemplates"), 0)
	awaitOpen(t, eastFront, feeds, 1)

	undo := westFront.Fail(func(fleettest.Call) bool { return true }, 500)
	westFront.Cut()
	awaitRegistry(t, g, "second", "east LimitRange Synced", "west LimitRange Stale")
	undo()
	awaitRegistry(t, g, "second", "east LimitRange Synced", "west LimitRange Synced")

	kubectl.Run(t, "delete", "resourceregistries", "--all")
	awaitOpen(t, eastFront, feeds, 0)
	awaitOpen(t, westFront, feeds, 0)
}

func TestResourceRegistryCachesTheSecretsOfOneNamespace(t *testing.T) {
	t.Parallel()
	named, other := newNamespace(t), newNamespace(t)
	addSecret(t, east, named, "key")
	addSecret(t, east, other, "key")
	g := ownGateway(t, lab.Contexts())
	g.Kubectl(t, fleet.GatewayContext).Input(registryOf("keys", "{}", "{apiVersion: v1, kind: Secret, namespace: "+named+"}")).Run(t, "create", "-f", "-")
	awaitRegistry(t, g, "keys", "east Secret Synced", "west Secret Synced")

	w, err := typedClient(t, fleetView(g)).CoreV1().Secrets(named).Watch(t.Context(), metav1.ListOptions{})
	noError(t, err)
	defer w.Stop()
	expectEvent(t, w, watch.Added, "key@east")
	addSecret(t, west, named, "key")
	expectEvent(t, w, watch.Added, "key@west")

	noError(t, httpGet(t, fleetView(g), "/api/v1/namespaces/"+other+"/secrets").lists("key@east"))
	if report := cachedType(t, g, "secrets"); report == nil || report.Objects != 2 {
		t.Errorf("want just the two Secrets of the named namespace cached, got %+v", report)
	}
}
