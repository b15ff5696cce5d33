package e2e

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/compat/bcs"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestChangesHaveTheCallerOfEachRouteAndNoGuessedOne(t *testing.T) {
	t.Parallel()
	group, ns := uniqueName("past")+".example.com", newNamespace(t)
	addWidgetType(t, east, group, "v1")
	g := ownGateway(t, lab.Contexts(), recording, "--record-types=pods,widgets."+group)
	awaitRecording(t, g)
	register(t, g, "ConfigMap", ns, "{}")
	addConfigMap(t, east, ns, "settings", "")
	want := []string{"east configmap/settings Created manager:e2e.test"}
	root := g.Config("", fleettest.Admin)
	expect := func(more ...string) {
		t.Helper()
		want = append(want, more...)
		awaitChanges(t, root, "types=configmaps,pods,widgets."+group+"&namespace="+ns, want...)
	}
	as := func(user string) string { return newToken(t, g, user, "--group=system:masters") }
	const merge = "application/merge-patch+json"
	awaitList(t, g.Config(proxyingRoute, fleettest.Admin), configMapsPath(ns), "settings")
	for user, c := range map[string]struct{ prefix, name, accept string }{
		"by-fleet":    {"/fleet/write", "settings@east", "application/json"},
		"by-proxy":    {"/clusters/east", "settings", "application/vnd.kubernetes.protobuf"},
		"by-table":    {"/clusters/east", "settings", "application/json;as=Table;v=v1;g=meta.k8s.io"},
		"by-karmada":  {clustersAPI + "/east/proxy", "settings", "application/yaml"},
		"by-proxying": {proxyingRoute, "settings", "application/json"},
		"by-kubevela": {velaAPI + "/clustergateways/east/proxy", "settings", "application/json"},
	} {
		noError(t, httpSend(t, bearing(g, c.prefix, as(user)), "PATCH", configMapsPath(ns)+"/"+c.name, `{"data":{"last":"`+user+`"}}`, "Content-Type", merge, "Accept", c.accept).expect(200))
		expect("east configmap/settings Updated " + user)
	}
	ann := as("ann")
	noError(t, httpSend(t, bearing(g, "", ann), "POST", "/mesosdriver/v4/customresources/"+group+"/v1/namespaces/"+ns+"/widgets",
		`{"apiVersion":"`+group+`/v1","kind":"Widget","metadata":{"name":"w"}}`, bcs.ClusterHeader, "east").expect(201))
	expect("east widget." + group + "/w Created ann")

	// A write that changes nothing, and a dry run, take nobody's change.
	inEast := bearing(g, "/clusters/east", ann)
	directly(t, east, ns).Run(t, "patch", "cm", "settings", "-p", `{"data":{"last":"direct"}}`)
	noError(t, httpSend(t, inEast, "PATCH", configMapsPath(ns)+"/settings", `{"data":{"last":"direct"}}`, "Content-Type", merge).expect(200))
	client := typedClient(t, inEast).CoreV1()
	noError(t, client.ConfigMaps(ns).Delete(t.Context(), "settings", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
	dropConfigMap(t, east, ns, "settings")
	expect("east configmap/settings Updated manager:kubectl-patch", "east configmap/settings Deleted manager:")

	for _, name := range []string{"one", "two", "three"} {
		_, err := client.ConfigMaps(ns).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"large": strings.Repeat(name, 1e5)}}, metav1.CreateOptions{})
		noError(t, err)
		want = append(want, "east configmap/"+name+" Created ann", "east configmap/"+name+" Deleted ann")
	}
	noError(t, client.ConfigMaps(ns).Delete(t.Context(), "one", metav1.DeleteOptions{}))
	noError(t, client.ConfigMaps(ns).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	addPod(t, east, objectMeta(t, ns, "evicted", ""), "")
	noError(t, httpSend(t, inEast, "POST", "/api/v1/namespaces/"+ns+"/pods/evicted/eviction", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"evicted"}}`).expect(201))
	fleettest.Eventually(t, func() error {
		got, _ := changesIn(t, root, "types=pods&by=ann&namespace="+ns)
		return mentions(strings.Join(got, "\n"), "east pod/evicted Updated ann") // it gets a deletionTimestamp first
	})
	want = nil
	since := now()
	noError(t, httpSend(t, inEast, "POST", configMapsPath(ns), `{"metadata":{"generateName":"n","name":"held","finalizers":["example.com/hold"]}}`,
		"Impersonate-User", "bob", "Impersonate-Group", "system:masters").expect(201))
	noError(t, client.ConfigMaps(ns).Delete(t.Context(), "held", metav1.DeleteOptions{}))
	noError(t, httpSend(t, bearing(g, "/clusters/east", as("cy")), "PATCH", configMapsPath(ns)+"/held", `{"metadata":{"finalizers":null}}`, "Content-Type", merge).expect(200))
	awaitChanges(t, root, "types=configmaps&namespace="+ns+"&since="+since, "east configmap/held Created ann>bob", "east configmap/held Updated ann", "east configmap/held Deleted cy")
	awaitChanges(t, root, "types=configmaps&namespace="+ns+"&name=one", "east configmap/one Created ann", "east configmap/one Deleted ann")
	awaitChanges(t, root, "types=configmaps&namespace="+ns+"&name=three", "east configmap/three Created ann", "east configmap/three Deleted ann")

	noError(t, httpSend(t, bearing(g, "", ann), "PATCH", clustersAPI+"/west", `{"metadata":{"labels":{"env":"prod"}}}`, "Content-Type", merge).expect(200))
	awaitChanges(t, root, "types=clusters.cluster.karmada.io&by=ann", "west cluster/west Updated ann")
}

func TestChangesCommand(t *testing.T) {
	t.Parallel()
	awaitRecording(t, gateway)
	ns := newNamespace(t)
	cli := adminCLI(t, gateway).With("changes", "-n", ns)
	addConfigMap(t, west, ns, "settings", "app=web")
	directly(t, east, ns).Input(webDeployment).Run(t, "apply", "-f", "-")
	since := recorded(t, gateway, ns, "configmaps,deployments.apps", 2)
	watch := cli.Begin(t, "cm,deploy", "--since", since, "--watch")

	gateway.Kubectl(t, "west").Run(t, "-n", ns, "patch", "cm", "settings", "-p", `{"data":{"home":"=1+1\u001b[2J"}}`)
	directly(t, east, ns).Run(t, "patch", "deploy/web", "--subresource=status", "-p", `{"status":{"replicas":2}}`)
	directly(t, east, ns).Run(t, "set", "image", "deploy/web", "main=shop/web:2")
	watch.AwaitOutput(t, "shop/web:1 -> shop/web:2")
	watch.AwaitOutput(t, "data.home")
	// Other tests may overload the shared members, which is a gap.
	run := func(args ...string) string { return cli.With("--since", since).Try(t.Context(), args...).Stdout }
	for _, out := range []string{run(), watch.Stdout()} {
		for _, row := range []string{
			`\d:\d\d +west +configmap/settings +fleetgate-admin +data.home: west -> =1\+1\\x1b\[2J\n`,
			`\d:\d\d +east +deployment/web +manager:kubectl-set +spec.template.spec.containers\[main\].image: shop/web:1 -> shop/web:2\n`,
		} {
			if !regexp.MustCompile(row).MatchString(out) || strings.Contains(out, "status") || strings.Contains(out, "created") {
				t.Errorf("want the row %s, and no other kind, in:\n%s", row, out)
			}
		}
	}
	noError(t, mentions(run("--status"), "status.replicas: <none> -> 2"))
	noError(t, mentions(run("deploy/web@east", "-o", "diff"), "\n-        image: shop/web:1\n+        image: shop/web:2\n"))
	noError(t, mentions(run("-o", "csv"), "TIME,CLUSTER,NAMESPACE,OBJECT,BY,CHANGE\n", "Z,west,"+ns+",configmap/settings,fleetgate-admin,"))
	for flags, want := range map[string]string{
		"--by=fleetgate-admin": "settings", "--by=kubectl-set": "web", "--by=manager:kubectl-set": "web", "--by=kubectl-patch": "", "--by=<unknown>": "",
		"--by=nobody": "", "--clusters=east": "web", "--clusters=env=staging": "settings",
		"-l=cluster.fleetgate.dev/env=prod,app=web": "web", "--field-selector=data.home=west": "settings", "--until=" + since: "", "cm/settings@east": "",
	} {
		var list fleet.ChangeList
		noError(t, json.Unmarshal([]byte(run(flags, "-o", "json")), &list))
		got := ""
		for _, c := range list.Items {
			got += c.Name
		}
		if got != want {
			t.Errorf("%s gives %q, and not %q", flags, got, want)
		}
	}

	// No mistake passes for a quiet hour.
	nobody := tempFile(t, "kubeconfig", adminCLI(t, gateway).Run(t, "kubeconfig", "--user", uniqueName("nobody")))
	for args, want := range map[string]string{
		"cm/settings@wset": `no cluster "wset"`, "-n " + ns + "@wset": `no cluster "wset"`, "-n " + ns + "@*": "*", "--field-selector=spec.replcas=3": "replcas",
		"--kubeconfig=" + nobody: "no cluster lets you list",
	} {
		refusedInOneLine(t, cli.With(strings.Fields(args)...), want)
	}
	for args, want := range map[string]string{"cm/setings": `no object called "setings"`, "-n " + ns + "x": "none of these clusters has the namespace", "all": "not recorded"} {
		fleettest.Eventually(t, func() error {
			r := cli.With("--since=1s").Try(t.Context(), strings.Fields(args)...)
			return mentions(r.Stdout+r.Stderr, want)
		})
	}
}

func TestRevert(t *testing.T) {
	t.Parallel()
	front := east.NewFront(t, "")
	g := ownGateway(t, []fleettest.Context{front.Context(), west.Context()}, recording)
	awaitRecording(t, g)
	ns, before := newNamespace(t), now()
	inEast, admin := directly(t, east, ns), adminCLI(t, g)
	addConfigMap(t, west, ns, "settings", "")
	inEast.Input(webDeployment+`---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: once}]}}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: ann@west}, roleRef: {kind: ClusterRole, name: view@east}, subjects: [{kind: User, name: ann@east}]}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {pool: "20"}}
`).Run(t, "apply", "-f", "-")
	inEast.Run(t, "rollout", "restart", "deploy/web")
	const types = "configmaps,deployments.apps,services,jobs.batch,rolebindings.rbac.authorization.k8s.io"
	then := recorded(t, g, ns, types, 7)
	revert := admin.With("revert", "-n", ns, "--to", then)
	pool := func() string { return inEast.Run(t, "get", "cm/settings", "-o=jsonpath={.data}") }
	change := func() { editConfigMap(t, east, ns, "settings", `{"data":{"pool":"2","added":"x"}}`) }

	noError(t, mentions(revert.Run(t, "cm/settings@east"), "nothing to do"))
	editConfigMap(t, east, ns, "settings", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	noError(t, mentions(revert.Fail(t, "cm/settings@east"), "keeps its present owners and finalizers", "any closer"))
	editConfigMap(t, east, ns, "settings", `{"metadata":{"finalizers":null},"data":{"odd":"\u009b"}}`)
	change()
	noError(t, mentions(revert.Run(t, "cm/settings@east", "--dry-run"), "-  added: x\n-  odd: \"\\x9B\"\n-  pool: \"2\"\n+  pool: \"20\"\n"))
	for _, answer := range []string{"", "n\n"} {
		noError(t, mentions(revert.Input(answer).Fail(t, "cm/settings@east"), "nothing was written"))
	}
	refusedInOneLine(t, revert.With("cm/settings", "--yes"), "settings@CLUSTER")
	refusedInOneLine(t, revert.With("cm/settings@west", "--yes", "--context=east"), "--context west")
	refusedInOneLine(t, revert.With("cm/settings@east", "--yes", "--to", before), "did not exist")
	refusedInOneLine(t, revert.With("secret/key@east", "--yes"), "never recorded")
	admin.Run(t, "cluster", "freeze", "east", "--for=1h", "--reason=the sale")
	noError(t, mentions(revert.Fail(t, "cm/settings@east", "--yes", "--context=east"), "the sale"))
	admin.Run(t, "cluster", "unfreeze", "east")
	admin.Run(t, "cluster", "protect", "east")
	noError(t, mentions(revert.Fail(t, "cm/settings@east", "--yes"), "protected"))
	noError(t, mentions(pool(), `"pool":"2"`))
	revert.Input("y\n").Run(t, "cm/settings", "--context=east")
	if got := pool(); got != `{"pool":"20"}` {
		t.Errorf("after the revert, the data are %s", got)
	}
	admin.Run(t, "cluster", "unprotect", "east")
	awaitChanges(t, g.Config("", fleettest.Admin), "by=manager:"+fleet.RevertManager+"&namespace="+ns, "east configmap/settings Updated fleetgate-admin")

	// Somebody else writes between the preview and the revert.
	var meanwhile atomic.Pointer[func()]
	front.Intercept(func(w http.ResponseWriter, req *http.Request, member http.Handler) {
		if req.Method == http.MethodPut && !req.URL.Query().Has("dryRun") {
			if write := meanwhile.Swap(nil); write != nil {
				(*write)()
			}
		}
		member.ServeHTTP(w, req)
	})
	change()
	meanwhile.Store(new(func() { editConfigMap(t, east, ns, "settings", `{"data":{"pool":"3"}}`) }))
	noError(t, mentions(revert.Fail(t, "cm/settings@east", "--yes"), "changed since the preview"))
	noError(t, mentions(pool(), `"pool":"3"`))
	spec := func() string {
		return inEast.Run(t, "get", "deploy/web", "rolebinding/ann@west", "-o=jsonpath={.items[*].spec} {.items[*].roleRef} {.items[*].subjects} {.items[*].metadata.labels}")
	}
	want := spec()
	inEast.Run(t, "set", "image", "deploy/web", "main=shop/web:2")
	meanwhile.Store(new(func() {
		inEast.Run(t, "patch", "deploy/web", "--subresource=status", "-p", `{"status":{"replicas":2}}`)
	}))
	revert.Run(t, "deploy/web@east", "--yes")

	nodePort := func() string { return inEast.Run(t, "get", "svc/web", "-o=jsonpath={.spec.ports[0].nodePort}") }
	port := nodePort()
	inEast.Run(t, "delete", "deploy/web", "svc/web", "job/once", "rolebinding/ann@west", "--cascade=background")
	if r := revert.Try(t.Context(), "svc/web@east", "--dry-run"); strings.Contains(r.Stdout, "clusterIP") || mentions(r.Stdout+r.Stderr, "nodePort: "+port, "chooses spec.clusterIP") != nil {
		t.Errorf("the preview of a deleted Service is:\n%s%s", r.Stdout, r.Stderr)
	}
	for _, name := range []string{"deploy/web@east", "svc/web@east", "job/once -n " + ns + "@east", "rolebinding/ann@west --context=east"} {
		noError(t, mentions(revert.With("--yes").Run(t, strings.Fields(name)...), "created again"))
	}
	noError(t, mentions(nodePort(), port))
	// These are other objects than those of the past now.
	noError(t, mentions(revert.Run(t, "deploy/web@east"), "nothing to do"))
	inEast.Run(t, "label", "job/once", "later=true")
	noError(t, mentions(revert.Run(t, "job/once@east", "--yes"), "-    later:", "reverted"))
	inEast.Run(t, "delete", "svc/web")
	inEast.Run(t, "create", "service", "nodeport", "other", "--tcp=80", "--node-port="+port)
	noError(t, mentions(revert.Try(t.Context(), "svc/web@east", "--yes").Stderr, "nodePort, so that will not be "+port))
	if got := spec(); got != want {
		t.Errorf("the objects are\n%s\nand were\n%s", got, want)
	}
	inEast.Run(t, "get", "svc/web", "job/once")
	noError(t, mentions(directly(t, west, ns).Run(t, "get", "cm/settings", "-o=jsonpath={.data}"), `{"home":"west"}`))
}

func TestReplicasShareOneHistory(t *testing.T) {
	t.Parallel()
	postgres, err := fleettest.StartPostgres(t.Context())
	noError(t, err)
	t.Cleanup(postgres.Close)
	url, err := postgres.NewDatabase(t.Context())
	noError(t, err)
	members := tempFile(t, "members", "")
	noError(t, fleettest.WriteKubeconfig(members, east.Context()))
	args := []string{recording, "--history-url=" + url, "--etcd-servers=" + lab.EtcdURL, "--etcd-prefix=/" + uniqueName("history"), "--members=" + members}
	leader := ownGateway(t, nil, args...)
	awaitRecording(t, leader)
	other := ownGateway(t, nil, args...)
	awaitRecording(t, other)
	noError(t, mentions(adminCLI(t, other).Run(t, "status"), "History: recorded by another replica", "PostgreSQL"))
	ns, root := newNamespace(t), other.Config("", fleettest.Admin)
	other.Kubectl(t, "east").Run(t, "-n", ns, "create", "cm", "first")
	then := awaitChanges(t, root, "types=configmaps&namespace="+ns, "east configmap/first Created fleetgate-admin")
	awaitWhole(t, fleetView(other, "/at/"+then), configMapsPath(ns), "first@east")

	postgres.Stop()
	other.Kubectl(t, "east").Run(t, "-n", ns, "create", "cm", "second")
	awaitWhole(t, fleetView(leader), configMapsPath(ns), "first@east", "second@east")
	httpGet(t, fleetView(other, "/at/"+then), configMapsPath(ns)).status(t, 503, "history cannot be read")
	awaitMetric(t, leader, "fleetgate_history_gaps_total 1")
	awaitMetric(t, other, "fleetgate_history_recording 0")
	noError(t, mentions(adminCLI(t, leader).Run(t, "status"), "History: NOT RECORDING, cannot write"))
	noError(t, leader.Stop())
	noError(t, postgres.Start(t.Context()))
	awaitWhole(t, fleetView(other, "/at/0s"), configMapsPath(ns), "first@east", "second@east")
	awaitWhole(t, fleetView(other, "/at/"+then), configMapsPath(ns), "first@east")
	if _, list := changesIn(t, root, "types=configmaps&namespace="+ns); list.Complete || len(list.Items) != 2 || !list.Items[1].AfterGap {
		t.Errorf("the changes are %+v", list)
	}
	refusedInOneLine(t, lab.Fleetgate(t).With("serve", "--secure-port=0", "--data-dir="+t.TempDir(), "--history-url="+url), "another gateway")
}
