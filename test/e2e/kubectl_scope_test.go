package e2e

import (
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestKubectlActsOnlyWhereItWasTold(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinConfigMap, twinPod, strings.Replace(twinDeployment, "name: web,", "name: only-$CLUSTER,", 1))
	viewing := func(options string) fleettest.Command {
		return lab.Kubectl(t, fleetView(gateway, options)).With("-n", w.ns)
	}
	for _, c := range []struct {
		kubectl       fleettest.Command
		command, want string
	}{
		{w.write, "delete cm --all", "-l fleetgate.dev/cluster for all"},
		{w.write, "label cm -l app=web a=b", "-l app=web,cluster.fleetgate.dev/KEY=VALUE"},
		{w.write, "rollout restart deploy", "-n " + w.ns + "@CLUSTER"},
		{w.write, "delete cm --field-selector=metadata.name!=flags@east", "names none"},
		{w.write, "delete cm -l cluster.fleetgate.dev/env!=prd", "prod, staging"},
		{w.write, "delete cm -l cluster.fleetgate.dev/env=stagng", "prod, staging"},
		{w.write, "delete cm -l fleetgate.dev/cluster!=esat", "east, west"},
		{w.write, "delete cm -l fleetgate.dev/cluster --field-selector=metadata.name!=flags@esat", `no cluster "esat"`},
		{w.write, "delete cm -l fleetgate.dev/cluster --field-selector=data.hmoe!=east", "data.hmoe"},
		{w.write, "delete cm --all -n " + w.ns + "@wets", `no cluster "wets"`},
		{viewing("/write/only/evn!=prod"), "delete cm --all", `no cluster has the label "evn"`},
		{viewing("/write/only/env=prod"), "delete cm -l cluster.fleetgate.dev/env=staging", "no cluster matches"},
		{w.read, "wait --for=delete cm/flags@wets", `no cluster "wets"`},
		{w.read, "get cm -l app=web@wets", "east, west"},
		{w.write.Input(strings.Replace(twinConfigMap, "name: flags, labels: {", "name: flags@west, labels: {"+fleet.ClusterLabel+": east, ", 1)), "replace --force -f -", "--context west"},
		{w.read, "exec deploy/only-east -- true", "only-east@east"},
		{w.write, "expose deploy/only-west --port=80", "only-west@west"},
		{w.read, "delete cm --all", "takes no writes"},
	} {
		t.Run(strings.ReplaceAll(c.command, w.ns, "NS"), func(t *testing.T) {
			noError(t, mentions(w.refuses(t, c.kubectl, strings.Fields(c.command)...), c.want))
		})
	}
	if n := w.kubelets[east].calls.Load() + w.kubelets[west].calls.Load(); n > 0 {
		t.Errorf("the kubelets got %d calls", n)
	}

	w.sets(t, "west/configmaps/flags", `"a":"1"`, w.write, "label", "cm", "-l", "app=web@west", "a=1")
	w.sets(t, "west/configmaps/flags", `"e":"1"`, w.write, "label", "cm", "-l", fleet.ClusterLabel+"=west", "--field-selector=metadata.name=flags", "e=1")
	w.sets(t, "east/configmaps/flags", `"b":"1"`, w.write, "label", "cm", "--all", "-n", w.ns+"@east", "b=1")
	w.sets(t, "west/configmaps/flags", `"c":"1"`, viewing("/write/only/env!=prod"), "label", "cm", "--all", "c=1")
	if changed := w.changed(t, func() { w.write.Run(t, "label", "cm", "-l", fleet.ClusterLabel, "d=1") }); len(changed) != 2 {
		t.Errorf("a change of all clusters made %v", changed)
	}
}

func TestKubectlAppliesAPlainManifestToAViewOfOneCluster(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinConfigMap)
	viewing := func(only string) fleettest.Command {
		return lab.Kubectl(t, fleetView(gateway, "/write/only/"+only)).With("-n", w.ns)
	}
	staging := viewing("env=staging")
	first := staging.Input(webManifest("web", "shop/web:1"))
	w.sets(t, "west/deployments/web", "shop/web:1", first, "apply", "-f", "-")
	noError(t, mentions(w.keeps(t, first, "apply", "-f", "-").Stdout, "unchanged"))
	w.sets(t, "west/deployments/web", "shop/web:2", staging.Input(webManifest("web", "shop/web:2")), "apply", "-f", "-")
	w.sets(t, "east/deployments/web", "shop/web:1", viewing(fleet.ClusterNameKey+"=east").Input(webManifest("web", "shop/web:1")), "apply", "--server-side", "-f", "-")
	w.sets(t, "west/deployments/web", `"replicas":2`, staging, "scale", "deploy/web", "--replicas=2")
	if object, _ := w.changes(t, "west/deployments/web", first, "delete", "-f", "-"); object != "" {
		t.Errorf("west still has %s", object)
	}

	noError(t, mentions(w.refuses(t, viewing("env").Input(webManifest("cart", "shop/cart:1")), "apply", "-f", "-"), "names no cluster"))
	noError(t, mentions(w.refuses(t, staging, "create", "cm", "a@west-2"), `no cluster "west-2"`))
	// Only east has this name, and the manifest means west.
	labelled := strings.Replace(webManifest("web", "shop/web:3"), "labels: {app: web}", "labels: {"+fleet.ClusterLabel+": west}", 1)
	for command, want := range map[string]string{"apply": "web@CLUSTER", "apply --server-side": "web@west", "replace": "web@west"} {
		complaint := w.refuses(t, w.write.Input(labelled), append(strings.Fields(command), "-f", "-")...)
		showsOnly(t, complaint, "east", want)
	}
	noError(t, mentions(w.refuses(t, viewing("env=prod").Input(labelled), "apply", "-f", "-"), `"west" is not in this view`))
}

func TestFleetSelectorsOfClustersFollowTheFleet(t *testing.T) {
	t.Parallel()
	ns, user, g := newNamespace(t), lab.NewUser(), lab.NewGateway(t, fleettest.GatewayOptions{Members: lab.Contexts()})
	noError(t, g.AwaitClusters(t.Context(), "east", "west"))
	path := configMapsPath(ns)
	for _, m := range lab.Members() {
		addConfigMap(t, m, ns, "flags", "")
		grantConfigMaps(t, m, ns, user)
	}
	label := func(cluster, env string) {
		noError(t, g.LabelCluster(t.Context(), cluster, "env", env))
		awaitList(t, fleetView(g, "/only/env="+env), path, "flags@"+cluster)
	}

	label("east", "prod")
	noError(t, httpGet(t, fleetView(g, "/only/env!=prod"), path).lists("flags@west"))
	httpGet(t, fleetView(g, "/write"), path+"?labelSelector=cluster.fleetgate.dev/env!=prod").status(t, http.StatusBadRequest, "(west)")
	httpSend(t, fleetView(g, "/write/only/env!=prod"), "DELETE", path+"/flags@west", "").status(t, http.StatusBadRequest, "(west)")
	for _, request := range []string{"/api", path, path + "/flags@east", path + "?watch=1", clustersAPI} {
		httpGet(t, fleetView(g, "/only/env=staging"), request).status(t, http.StatusBadRequest, "env=staging", "prod")
	}

	// The last cluster of a running informer goes in each way that it can.
	label("west", "staging")
	informers := []configMapInformer{startInformer(t, fleetView(g, "/only/env=staging"), ns), startInformer(t, g.Config("/fleet/only/env=staging", user), ns)}
	converge := func(members ...*fleettest.Member) {
		t.Helper()
		for _, informer := range informers {
			informer.converges(t, members...)
		}
	}
	converge(west)
	staging := fleetView(g, "/only/env=staging")
	w := watchConfigMaps(t, staging, ns, metav1.ListOptions{LabelSelector: "!absent"})
	expectEvent(t, w, watch.Added, "flags@west")
	label("west", "test")
	converge()
	// Other clients than client-go list again without a version, which is answered once.
	expectExpired(t, w)
	noError(t, httpGet(t, staging, path+"?labelSelector=!absent").lists())
	httpGet(t, staging, path+"?labelSelector=!absent").status(t, http.StatusBadRequest, "prod, test")
	label("west", "staging")
	converge(west)
	g.Kill()
	noError(t, g.SetMembers(east.Context()))
	noError(t, g.Start(t.Context()))
	converge()
	noError(t, mentions(lab.Kubectl(t, staging).Fail(t, "get", "nodes"), "env=staging"))
}

func TestKubectlMeansAMembersClusters(t *testing.T) {
	t.Parallel()
	// In the other tests "clusters" must stay the gateway's, so this type gets a member of its own.
	m := lab.NewMember(t, fleettest.MemberOptions{Name: "north"})
	direct := lab.Kubectl(t, m.Config(fleettest.Admin))
	direct.Input(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusters.postgresql.example.test}
spec:
  group: postgresql.example.test
  scope: Namespaced
  names: {plural: clusters, kind: Cluster}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties: {tier: {type: string}, paused: {type: boolean}, extra: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`).Run(t, "create", "-f", "-")
	g := ownGateway(t, []fleettest.Context{m.Context()})
	const path = "/apis/postgresql.example.test/v1/namespaces/default/clusters"
	awaitList(t, m.Config(fleettest.Admin), path)
	for _, tier := range []string{"prod", "test"} {
		noError(t, httpSend(t, m.Config(fleettest.Admin), "POST", path,
			`{"apiVersion":"postgresql.example.test/v1","kind":"Cluster","metadata":{"name":"`+tier+`"},"spec":{"tier":"`+tier+`","extra":{"`+tier+`":"yes"}}}`).expect(201))
	}
	awaitWhole(t, fleetView(g), path, "prod@north", "test@north")

	kubectl := g.Kubectl(t, fleet.WriteContext).With("-n", "default@north")
	for selector, want := range map[string]string{
		"spec.teir!=prod": `no field "teir"`, "spec.teir=prod": `no field "teir"`, "spec!=prod": "holds an object", "spec.paused!=True": `never "True"`,
		"metadata.title!=prod": `no field "title"`,
		"spec.extra.prd!=yes":  "would match them all", "spec.extra.prd=": "would match them all",
	} {
		noError(t, mentions(kubectl.Fail(t, "delete", "cluster", "--field-selector", selector), want))
	}
	for selector, want := range map[string][]string{
		"spec.tier!=prod": {"test"}, "spec.paused!=true": {"prod", "test"}, "spec.extra.prod!=yes": {"test"}, "spec.extra.prd=yes": nil,
	} {
		noError(t, httpGet(t, fleetView(g), strings.Replace(path, "default", "default@north", 1)+"?fieldSelector="+selector).lists(want...))
	}
	kubectl.Run(t, "delete", "cluster", "--all")
	noError(t, httpGet(t, m.Config(fleettest.Admin), path).lists())
	noError(t, hasLine(kubectl.Run(t, "get", "clusters.cluster.karmada.io"), "north", "True"))
}
