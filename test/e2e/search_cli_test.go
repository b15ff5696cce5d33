package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// commandIn returns fleetgate with the kubeconfig that a gateway issued.
func commandIn(t *testing.T, g *fleettest.Gateway) fleettest.Command {
	t.Helper()
	cmd := lab.Fleetgate(t)
	cmd.Env = []string{"KUBECONFIG=" + g.Kubeconfig()}
	return cmd
}

// commandAs returns fleetgate with a kubeconfig of one user and one path of the shared gateway.
func commandAs(t *testing.T, path, user string) fleettest.Command {
	t.Helper()
	file := filepath.Join(t.TempDir(), "kubeconfig")
	noError(t, fleettest.WriteKubeconfig(file, fleettest.ContextOf("test", gateway.Config(path, user))))
	cmd := lab.Fleetgate(t)
	cmd.Env = []string{"KUBECONFIG=" + file}
	return cmd
}

// awaitPrinted waits until a command has the given output and exit status.
func awaitPrinted(t *testing.T, cmd fleettest.Command, status int, want string, args ...string) (r fleettest.Result) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		r = cmd.Try(t.Context(), args...)
		if exitStatusOf(r) != status || r.Stdout != want {
			return fmt.Errorf("%v: exit status %d, stderr %q, stdout:\n%s\nwant %d and:\n%s", args, exitStatusOf(r), r.Stderr, r.Stdout, status, want)
		}
		return nil
	})
	return r
}

func exitStatusOf(r fleettest.Result) int {
	var exit *exec.ExitError
	switch {
	case r.Err == nil:
		return 0
	case errors.As(r.Err, &exit):
		return exit.ExitCode()
	}
	return -1
}

func TestSearchCommand(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	addConfigMap(t, east, ns, "flags", "tier=007")
	addConfigMap(t, east, ns, "beast", "")
	addConfigMap(t, west, ns, "flags", "tier=007")
	addPod(t, west, objectMeta(t, ns, "web", ""), "")
	grantConfigMaps(t, west, ns, user)
	search := commandIn(t, gateway).With("search", "-n", ns)
	names := search.With("-o", "name", "--chunk-size=1")

	awaitPrinted(t, names, 0, "configmap/flags@west\nconfigmap/beast@east\nconfigmap/flags@east\npod/web@west\n", "cm,po", "--sort-by=-cluster,{.metadata.name}")
	awaitPrinted(t, names, 0, "configmap/beast@east\n", "cm", "--name=east")
	awaitPrinted(t, names, 0, "configmap/flags@west\n", "cm", "--context=west")
	noError(t, mentions(commandIn(t, gateway).Fail(t, "diff", "cm/flags", "-n", ns, "--context=west"), "--context fleet"))
	noError(t, mentions(commandAs(t, "/fleet/only/env=stagng", fleettest.Admin).Fail(t, "search", "cm"), "prod, staging"))
	awaitPrinted(t, names, 0, "configmap/flags@east\n", "ConfigMap", "--name=fl", "--where=cluster.labels.env == 'prod' || false // note", "--context=gateway")
	awaitPrinted(t, names, 0, "configmap/flags@west\n", "cm", "-l", "tier", "--field-selector=data.home=west")
	awaitPrinted(t, names, 0, "pod/web@west\n", "all")
	awaitPrinted(t, commandAs(t, "/fleet/only/env=staging", fleettest.Admin), 0, "configmap/flags@west\n", "search", "cm", "-n", ns, "-o", "name")
	noError(t, hasLine(search.Run(t, "pods"), "web@west", "west", "0/1", "Pending"))
	noError(t, hasLine(search.Run(t, "pods", "-o", "csv"), "web@west,west,'0/1,Pending,0,"))
	for _, format := range []string{"json", "yaml"} {
		var list corev1.ConfigMapList
		noError(t, yaml.UnmarshalStrict([]byte(search.Run(t, "cm", "--chunk-size=2", "-o", format)), &list))
		if len(list.Items) != 3 || list.Items[0].Kind != "ConfigMap" || list.Items[0].Data["home"] != "east" {
			t.Errorf("%s: got %+v", format, list)
		}
	}

	awaitPrinted(t, search, 0, "CLUSTER   COUNT\neast      2\nwest      2\n", "cm,pods", "--count-by=cluster")
	awaitPrinted(t, search, 0, "METADATA.LABELS.TIER,COUNT\n'007,2\n,1\n", "cm", "--count-by=.metadata.labels.tier", "-o", "csv")
	restricted := commandAs(t, "/fleet", user).With("search")
	awaitPrinted(t, restricted, 0, "CLUSTER   COUNT\nwest      1\n", "cm", "-n", ns, "--count-by=cluster")
	noError(t, mentions(awaitPrinted(t, restricted, 1, "configmap/flags@west\n", "pods,cm", "-n", ns, "-o", "name").Stderr, "pods is forbidden"))

	noError(t, mentions(search.Fail(t, "cm", "--where=object.("), "line 1, column 8"))
	noError(t, mentions(search.Fail(t, "podz"), `"podz"`))
	noError(t, mentions(search.Fail(t, "clusters", "--name=x"), "the gateway's own"))
}

func TestSearchCommandCompletes(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	complete := commandIn(t, gateway).With("__complete")
	awaitPrinted(t, complete, 0, "pods,deployments.apps\n:4\n", "search", "pods,deploy")
	awaitPrinted(t, complete, 0, ns+"\n:4\n", "search", "pods", "-n", ns[:len(ns)-1])
	awaitPrinted(t, complete, 0, "east,west\n:4\n", "diff", "--clusters", "east,w")
	awaitPrinted(t, complete, 0, "cm/flags\n:4\n", "diff", "-n", ns, "cm/")
	noError(t, mentions(complete.Run(t, "search", "-o", ""), "csv\n"))
}

func TestSearchCommandWatchesAcrossARestart(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags-old", "")
	addConfigMap(t, west, ns, "flags-gone", "")
	relay, through := west.NewRelay(t)
	g := ownGateway(t, eastAnd(through))
	search := commandIn(t, g).With("search", "cm", "-n", ns, "--name=flags", "--watch")
	rows, objects := search.Begin(t, "-o", "csv"), search.Begin(t, "-o", "json")
	rows.AwaitOutput(t, "ADDED,flags-old@east,east,1,")
	rows.AwaitOutput(t, "ADDED,flags-gone@west")
	objects.AwaitOutput(t, "flags-old@east")
	addConfigMap(t, west, ns, "other", "")
	addConfigMap(t, west, ns, "flags", "")
	rows.AwaitOutput(t, "ADDED,flags@west,west,1,")
	editConfigMap(t, west, ns, "flags", `{"data":{"more":"news"}}`)
	rows.AwaitOutput(t, "MODIFIED,flags@west,west,2,")
	objects.AwaitOutput(t, `"more": "news"`)

	noError(t, g.Stop())
	relay.Refuse()
	dropConfigMap(t, west, ns, "flags-gone")
	dropConfigMap(t, east, ns, "flags-old")
	addConfigMap(t, east, ns, "flags-new", "")
	noError(t, g.Start(t.Context()))
	rows.AwaitOutput(t, "ADDED,flags-new@east")
	rows.AwaitOutput(t, "DELETED,flags-old@east")
	objects.AwaitOutput(t, `"type": "DELETED"`)
	if strings.Contains(rows.Stdout(), "DELETED,flags-gone") {
		t.Errorf("the watch tells of a deletion that the gateway cannot know:\n%s", rows.Stdout())
	}

	relay.Restore()
	rows.AwaitOutput(t, "DELETED,flags-gone@west")
	addConfigMap(t, east, ns, "flags-last", "")
	rows.AwaitOutput(t, "flags-last@east")
	objects.AwaitOutput(t, "flags-last@east")
	for _, out := range []string{rows.Stdout(), objects.Stdout()} {
		if strings.Count(out, "ADDED") != 5 || strings.Count(out, "MODIFIED") != 1 || strings.Count(out, "DELETED") > 2 {
			t.Errorf("want 5 additions, 1 change and at most 2 deletions:\n%s", out)
		}
	}
}

func TestDiffCommand(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	for _, m := range []*fleettest.Member{east, west} {
		addConfigMap(t, m, ns, "flags", "")
		lab.Kubectl(t, m.Config(fleettest.Admin)).Input(`
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {same: shared, own: `+m.Name+`-password}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: "shop/web:1"}]}}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: get}, rules: [{apiGroups: [""], resources: [services], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: get}, roleRef: {kind: Role, name: get}, subjects: [{kind: User, name: `+user+`}]}
`).Run(t, "apply", "--validate=false", "-n", ns, "-f", "-")
	}
	addConfigMap(t, east, ns, "lone", "")
	diff := commandIn(t, gateway).With("diff", "-n", ns)

	awaitPrinted(t, diff, 0, "Same in: east, west\n", "deploy/web")
	for i, m := range []*fleettest.Member{east, west} {
		lab.Kubectl(t, m.Config(fleettest.Admin)).Run(t, "-n", ns, "create", "service", "nodeport", "chosen", "--tcp=80", "--validate=false", fmt.Sprint("--node-port=", 30001+i))
	}
	fleettest.Eventually(t, func() error {
		return mentions(diff.Try(t.Context(), "svc/chosen").Stdout, "-    nodePort: 30001\n+    nodePort: 30002\n")
	})
	awaitPrinted(t, diff, 1, "Group 1: east\nMissing in: west\n", "cm/lone")
	awaitPrinted(t, diff, 0, "Same in: east\n", "cm/lone", "--clusters=east")
	awaitPrinted(t, commandAs(t, "/fleet/strict/only/env=prod", fleettest.Admin), 0, "Same in: east\n", "diff", "-n", ns, "cm/lone")
	awaitPrinted(t, diff, 1, "Group 1: east\nGroup 2: west\n\n--- east\n+++ west\n@@ -1,6 +1,6 @@\n apiVersion: v1\n data:\n"+
		"-  home: east\n+  home: west\n kind: ConfigMap\n metadata:\n   name: flags\n", "cm/flags")
	awaitPrinted(t, diff, 1, "Group 1: east\nGroup 2: west\n\n--- east\n+++ west\n@@ -1,6 +1,6 @@\n apiVersion: v1\n data:\n"+
		"-  own: (hidden value 1)\n+  own: (hidden value 2)\n   same: (hidden value 1)\n kind: Secret\n metadata:\n", "secret/key")
	for _, args := range [][]string{{"cm/none"}, {"podz/web"}, {"cm/flags", "--clusters=eest"}, {"cm/flags", "--bogus"}} {
		awaitPrinted(t, diff, 2, "", args...)
	}

	restricted := commandAs(t, "/fleet", user).With("diff", "-n", ns)
	awaitPrinted(t, restricted, 0, "Same in: east, west\n", "svc/web")
	grantConfigMaps(t, east, ns, user)
	noError(t, hasLine(awaitPrinted(t, restricted, 2, "Group 1: east\nNot read: west\n", "cm/flags").Stderr, "west", "forbidden"))
}

func TestCommandsNameAnUnreachableCluster(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	for _, m := range []*fleettest.Member{east, west} {
		addConfigMap(t, m, ns, "flags", "")
		editConfigMap(t, m, ns, "flags", `{"data":null}`)
	}
	relay, through := west.NewRelay(t)
	cmd := commandIn(t, ownGateway(t, eastAnd(through)))
	search, diff := cmd.With("search", "cm", "-n", ns, "-o", "name"), cmd.With("diff", "cm/flags", "-n", ns)
	const both = "configmap/flags@east\nconfigmap/flags@west\n"
	awaitPrinted(t, search, 0, both)
	awaitPrinted(t, diff, 0, "Same in: east, west\n")

	relay.Refuse()
	noError(t, hasLine(awaitPrinted(t, diff, 2, "Group 1: east\nNot read: west\n").Stderr, "Cannot read west"))
	noError(t, hasLine(awaitPrinted(t, search, 1, both).Stderr, "fleetgate:", "incomplete", "west"))
	noError(t, mentions(awaitPrinted(t, search, 1, "configmap/flags@west\n", "-l", "fleetgate.dev/cluster=west").Stderr, "west"))
	awaitPrinted(t, cmd, 1, "CLUSTER   COUNT\neast      1\nwest      1\nINCOMPLETE: west: missing or out of date\n", "search", "cm", "-n", ns, "--count-by=cluster")
	awaitPrinted(t, search, 0, "configmap/flags@east\n", "-l", "fleetgate.dev/cluster notin (west)")
}
