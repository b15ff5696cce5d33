package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	absentAPI      = "/apis/fleetgate.dev/v1/absentclusters"
	kubeSystemPath = "/api/v1/namespaces/kube-system"
)

// awaitFleet waits for one line "NAME LABELS +DUPLICATE" for each Cluster, and "absent NAME LABELS" for each AbsentCluster.
func awaitFleet(t *testing.T, g *fleettest.Gateway, want ...string) {
	t.Helper()
	slices.Sort(want)
	describe := func(c *clusterv1alpha1.Cluster) string {
		line := strings.TrimSpace(c.Name + " " + labels.Set(c.Summary().Labels).String())
		var duplicates []string
		for _, d := range c.Status.Duplicates {
			_, name, isContext := strings.Cut(d.Entry, "#")
			if !isContext {
				name = filepath.Base(d.Entry)
			}
			duplicates = append(duplicates, " +"+name)
		}
		slices.Sort(duplicates)
		return line + strings.Join(duplicates, "")
	}
	fleettest.Eventually(t, func() error {
		var clusters clusterv1alpha1.ClusterList
		var absent fleetv1.AbsentClusterList
		noError(t, httpGet(t, g.Config("", fleettest.Admin), clustersAPI).decode(&clusters))
		noError(t, httpGet(t, g.Config("", fleettest.Admin), absentAPI).decode(&absent))
		var got []string
		for _, c := range clusters.Items {
			got = append(got, describe(&c))
		}
		for _, a := range absent.Items {
			got = append(got, "absent "+describe(a.Mirror()))
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("the fleet is %q, want %q", got, want)
		}
		return nil
	})
}

func getCluster(t *testing.T, g *fleettest.Gateway, name string) (c clusterv1alpha1.Cluster) {
	t.Helper()
	noError(t, httpGet(t, g.Config("", fleettest.Admin), clustersAPI+"/"+name).decode(&c))
	return c
}

// homesIn follows a view from now on. The function that it returns ends that, and gives the members
// from which the ConfigMaps of a namespace have come in the meantime, each with the cluster that it was shown as.
func homesIn(t *testing.T, g *fleettest.Gateway, view, ns string) (stop func() []string) {
	t.Helper()
	done, ended, seen := make(chan struct{}), make(chan struct{}), map[string]bool{}
	client := typedClient(t, fleetView(g, view)).CoreV1().ConfigMaps(ns)
	go func() {
		defer close(ended)
		for last := false; !last; {
			select {
			case <-done:
				last = true
			case <-t.Context().Done():
				return
			case <-time.After(10 * time.Millisecond):
			}
			if list, err := client.List(t.Context(), metav1.ListOptions{}); err == nil {
				for _, cm := range list.Items {
					seen[cm.Data["home"]+" as "+cm.Labels[fleet.ClusterLabel]] = true
				}
			}
		}
	}()
	return func() []string {
		close(done)
		<-ended
		return slices.Sorted(maps.Keys(seen))
	}
}

func expectHomes(t *testing.T, stop func() []string, want ...string) {
	t.Helper()
	if got := stop(); !slices.Equal(got, want) {
		t.Errorf("the view has shown %q, want %q", got, want)
	}
}

func flagsInBoth(t *testing.T) (ns string) {
	t.Helper()
	ns = newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, west, ns, "flags", "")
	return ns
}

func TestMirrorKeepsItsSettingsWhileItIsAbsent(t *testing.T) {
	t.Parallel()
	ns, g := flagsInBoth(t), lab.NewGateway(t, fleettest.GatewayOptions{Members: lab.Contexts()})
	noError(t, g.AwaitClusters(t.Context(), "east", "west"))
	cli, kubectl := lab.Fleetgate(t).With("--data-dir="+g.DataDir), g.Kubectl(t, fleet.GatewayContext)
	kubectl.Run(t, "patch", "cluster", "east", "--type=merge", "-p", `{"metadata": {"labels": {"env": "prod", "trial": "yes"},
		"annotations": {"note": "kept", "fleetgate.dev/alias": "Shop\u001b[2J"}},
		"spec": {"provider": "acme", "region": "north", "zones": ["n1"], "taints": [{"key": "drain", "effect": "NoExecute"}]}}`)
	awaitWhole(t, fleetView(g, "/only/env!=prod"), configMapsPath(ns), "flags@west")
	before := getCluster(t, g, "east")
	expectSettings := func(name string) {
		t.Helper()
		got := getCluster(t, g, name)
		got.Spec.APIEndpoint = before.Spec.APIEndpoint
		if !reflect.DeepEqual(got.Spec, before.Spec) ||
			got.Annotations["note"] != "kept" || got.Summary().Alias != before.Summary().Alias {
			t.Errorf("the cluster has come back with %v and %+v", got.Annotations, got.Spec)
		}
	}

	others := homesIn(t, g, "/only/env!=prod", ns)
	noError(t, g.SetMembers(west.Context()))
	awaitFleet(t, g, "west", "absent east env=prod,trial=yes")
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@west")
	expectLines(t, cli.Run(t, "cluster", "list"), `^east-\w{8} +east \(Shop\\x1b\[2J\) .* env=prod,trial=yes$`, `"fleetgate cluster remove east-\w{8}"`)
	expectLines(t, kubectl.Run(t, "get", "absentclusters", "-l", "env=prod"), `^east-\w{8} +east +`+east.URL())
	refusedInOneLine(t, cli.With("cluster", "label", "east", "a=b"), "is absent", "#east back")
	noError(t, g.SetMembers(lab.Contexts()...))
	awaitFleet(t, g, "west", "east env=prod,trial=yes")
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@east", "flags@west")
	expectHomes(t, others, "west as west")
	expectSettings("east")

	// A start without the file, a kill, and a move to another folder. It returns under another name and address.
	cli.Run(t, "cluster", "label", "east", "trial-")
	g.Kill()
	withFile := g.Args
	g.Args = slices.DeleteFunc(slices.Clone(g.Args), func(arg string) bool { return strings.HasPrefix(arg, "--members") })
	noError(t, g.Start(t.Context()))
	awaitFleet(t, g, "absent east env=prod")
	file := filepath.Join(t.TempDir(), "fleet.backup")
	noError(t, mentions(cli.Run(t, "backup", file), "0 Clusters, 1 AbsentCluster"))
	g.Kill()
	noError(t, os.RemoveAll(g.DataDir))
	cli.Run(t, "restore", file)
	noError(t, g.SetMembers(east.NewFront(t, "/k8s").Context().Named("shop/api:6443/admin")))
	g.Args = withFile
	noError(t, g.Start(t.Context()))
	awaitFleet(t, g, "east env=prod")
	expectSettings("east")

	refusedInOneLine(t, cli.With("cluster", "remove", "east"), "remove it there", "fleetgate cluster remove east")
	noError(t, g.SetMembers())
	awaitFleet(t, g, "absent east env=prod")
	noError(t, mentions(cli.Run(t, "cluster", "remove", "east"), "Forgot"))
	noError(t, g.SetMembers(east.Context()))
	awaitFleet(t, g, "east")
}

func TestMirrorThatIsAbsentIsEncryptedAsItWas(t *testing.T) {
	t.Parallel()
	for resource, note := range map[string]string{"clusters.cluster.karmada.io": planted, "secrets": "https://me:" + planted + "@127.0.0.1:1"} {
		encryption := tempFile(t, "encryption.yaml", "---\n"+`{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [
  {resources: [`+resource+`], providers: [{secretbox: {keys: [{name: one, secret: `+strings.Repeat("A", 43)+`=}]}}]}]}`)
		g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{east.Context()}, Args: []string{"--encryption-provider-config=" + encryption, recording}})
		noError(t, g.AwaitClusters(t.Context(), "east"))
		g.Kubectl(t, fleet.GatewayContext).Run(t, "annotate", "cluster", "east", "note="+note)
		awaitRecording(t, g)
		noError(t, g.SetMembers())
		awaitFleet(t, g, "absent east")
		g.Kill()
		eachFile(t, g.DataDir, func(path string, content []byte) {
			if bytes.Contains(content, []byte(planted)) {
				t.Errorf("with a provider for %s, %s holds the annotation in the clear", resource, path)
			}
		})
	}
}

func TestMirrorKeepsItsSettingsUnderANewLeader(t *testing.T) {
	t.Parallel()
	members := tempFile(t, "members", "")
	noError(t, fleettest.WriteKubeconfig(members, east.Context()))
	o := fleettest.GatewayOptions{Args: []string{"--etcd-servers=" + lab.EtcdURL, "--etcd-prefix=/" + uniqueName("leaders"), "--members=" + members}}
	first, second := lab.NewGateway(t, o), lab.NewGateway(t, o)
	noError(t, second.AwaitClusters(t.Context(), "east"))
	noError(t, second.LabelCluster(t.Context(), "east", "env", "prod"))
	noError(t, fleettest.WriteKubeconfig(members))
	awaitFleet(t, second, "absent east env=prod")
	noError(t, first.Stop())
	noError(t, fleettest.WriteKubeconfig(members, east.Context()))
	awaitFleet(t, second, "east env=prod")
	awaitCode(t, second.Config("/clusters/east", fleettest.Admin), "/version", http.StatusOK)
}

func TestMirrorsCountEachClusterOnce(t *testing.T) {
	t.Parallel()
	ns, proxy, powerless := flagsInBoth(t), east.NewFront(t, "/k8s"), fleettest.ContextOf("a-viewer", east.Config(lab.NewUser()))
	contexts := []fleettest.Context{east.Context().Named("a/api:6443/admin"), powerless, east.Context()}
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: contexts[2:], Tunnelled: []fleettest.Context{west.Context()}})
	noError(t, g.AwaitClusters(t.Context(), "east", "west"))
	noError(t, g.SetMembers(contexts...))
	cli := lab.Fleetgate(t).With("--data-dir=" + g.DataDir)
	awaitFleet(t, g, "east +a-viewer +a/api:6443/admin", "west")
	cli.Run(t, "cluster", "label", "east", "env=prod")
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@east", "flags@west")
	shown := homesIn(t, g, "", ns)

	// Until the proxy says which cluster it is, it is listed with the reason and gets no caller's request.
	undo := proxy.Fail(fleettest.Path(kubeSystemPath), http.StatusBadGateway)
	contexts = append(contexts, proxy.Context().Named("b-proxy"), west.Context().Named("direct"))
	noError(t, g.SetMembers(contexts...))
	clusterSuite{g}.awaitNotReady(t, "b-proxy", "does not say which cluster it is")
	httpGet(t, g.Config("/clusters/b-proxy", fleettest.Admin), configMapsPath(ns)).status(t, http.StatusServiceUnavailable)
	undo()
	settled := []string{"east env=prod +a-viewer +a/api:6443/admin +b-proxy", "west +direct"}
	awaitFleet(t, g, settled...)
	if n := len(proxy.Calls(fleettest.Lists("configmaps"))); n > 0 {
		t.Errorf("the duplicate got %d lists", n)
	}
	line := `#b-proxy +kubeconfig +east +` + proxy.URL() + ` .*` + fleet.CloneKey
	expectLines(t, cli.Run(t, "cluster", "list"), line)
	expectLines(t, cli.Run(t, "status"), line)
	expectLines(t, g.Kubectl(t, fleet.GatewayContext).Run(t, "describe", "cluster", "east"), `Entry: .*#b-proxy$`, `If Clone: .*`+fleet.CloneKey)

	// A duplicate that is down at a start is still one, and is listed with the reason.
	g.Kill()
	undo = proxy.Fail(everyCall, http.StatusBadGateway)
	noError(t, g.Start(t.Context()))
	fleettest.Eventually(t, func() error { return mentions(cli.Run(t, "cluster", "list"), "502 Bad Gateway") })
	awaitFleet(t, g, settled...)
	undo()

	noError(t, g.SetMembers(proxy.Context().Named("b-proxy")))
	awaitFleet(t, g, "east env=prod", "west")
	awaitOpen(t, proxy, fleettest.Watches("configmaps"), 1)
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@east", "flags@west")
	expectHomes(t, shown, "east as east", "west as west")

	noError(t, g.SetMembers(proxy.Context().Named("b-proxy"), east.Context().AsClone("copy")))
	awaitFleet(t, g, "east env=prod", "copy", "west")
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@copy", "flags@east", "flags@west")
}

func TestClusterAddRefusesAMirroredClusterUnlessItIsAClone(t *testing.T) {
	t.Parallel()
	g, front := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{east.Context()}}), east.NewFront(t, "")
	noError(t, g.AwaitClusters(t.Context(), "east"))
	cli := clusterCLI(t, g.Config("", fleettest.Admin), front.Context().Named("copy"))
	add := cli.With("add", "copy", "--token-wait=0")
	refusedInOneLine(t, add, `already registered as "east"`, "--clone=copy")
	refusedInOneLine(t, add.With("--clone=not a name"), "such as staging")
	if writes := front.Calls(func(c fleettest.Call) bool { return c.Method != http.MethodGet }); len(writes) > 0 {
		t.Errorf("the refused commands have written %+v", writes)
	}
	add.Run(t, "--clone=copy")
	refusedInOneLine(t, add, `--clone="copy"`)
	noError(t, g.AwaitClusters(t.Context(), "copy"))
	awaitFleet(t, g, "copy", "east")
	cli.Run(t, "remove", "copy")
}

func TestMirrorLabelsStayWithTheCluster(t *testing.T) {
	t.Parallel()
	ns, front := flagsInBoth(t), east.NewFront(t, "")
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{east.Context().Named("a")}})
	noError(t, g.AwaitClusters(t.Context(), "a"))
	noError(t, g.LabelCluster(t.Context(), "a", "env", "prod"))
	awaitWhole(t, fleetView(g, "/only/env=prod"), configMapsPath(ns), "flags@a")
	prod, others := homesIn(t, g, "/only/env=prod", ns), homesIn(t, g, "/only/env!=prod", ns)
	w := watchConfigMaps(t, fleetView(g), ns, metav1.ListOptions{})
	expectEvent(t, w, watch.Added, "flags@a")

	noError(t, g.SetMembers(west.Context().Named("a")))
	awaitFleet(t, g, "a", "absent a env=prod")
	expectEvent(t, w, watch.Deleted, "flags@a")
	expectEvent(t, w, watch.Added, "flags@a")
	httpGet(t, fleetView(g, "/only/env=prod"), configMapsPath(ns)).status(t, 400, `no cluster has the label "env"`)

	noError(t, g.SetMembers(west.Context().Named("a"), front.Context().Named("b")))
	awaitFleet(t, g, "a", "b env=prod")
	awaitWhole(t, fleetView(g, "/only/env!=prod"), configMapsPath(ns), "flags@a")
	awaitEntry := func(cluster, context string) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			return mentions(getCluster(t, g, cluster).Annotations[fleet.EntryAnnotation], "#"+context)
		})
	}
	noError(t, g.SetMembers(west.Context().Named("b"), front.Context().Named("a")))
	awaitEntry("b", "a")
	awaitFleet(t, g, "a", "b env=prod")
	awaitWhole(t, fleetView(g, "/only/env=prod"), configMapsPath(ns), "flags@b")

	// To the gateway, this is a rebuild: another UID at the same address.
	front.Handle(fleettest.Path(kubeSystemPath), answering(`{"metadata":{"uid":"rebuilt"}}`))
	g.Kill()
	noError(t, g.Start(t.Context()))
	fleettest.Eventually(t, func() error { return mentions(getCluster(t, g, "b").Annotations[fleet.IdentityAnnotation], "rebuilt") })
	awaitFleet(t, g, "a", "b env=prod")
	awaitWhole(t, fleetView(g, "/only/env=prod"), configMapsPath(ns), "flags@b")
	for view, homes := range map[string][]string{"east": prod(), "west": others()} {
		if len(homes) == 0 || slices.ContainsFunc(homes, func(home string) bool { return !strings.HasPrefix(home, view) }) {
			t.Errorf("the view that should have only %s has shown %q", view, homes)
		}
	}
}

func TestMirrorTakesNoWriteForTheClusterThatHadItsAddress(t *testing.T) {
	t.Parallel()
	ns := flagsInBoth(t)
	toEast, eastContext := east.NewRelay(t)
	toWest, westContext := west.NewRelay(t)
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{eastContext, westContext}})
	noError(t, g.AwaitClusters(t.Context(), "east", "west"))
	noError(t, g.LabelCluster(t.Context(), "east", "env", "prod"))
	noError(t, g.LabelCluster(t.Context(), "west", "env", "staging"))
	staging := typedClient(t, fleetView(g, "/write/only/env=staging")).CoreV1().ConfigMaps(ns)
	create := func() error {
		_, err := staging.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "staged-"}}, metav1.CreateOptions{})
		return err
	}
	fleettest.Eventually(t, create)

	toEast.Redirect(west.Address)
	toWest.Redirect(east.Address)
	fleettest.Eventually(t, func() error {
		err := create()
		if err != nil && !apierrors.IsServiceUnavailable(err) {
			t.Errorf("a write during the swap: got %v, want a 503", err)
		}
		return cmp.Or(err, mentions(getCluster(t, g, "west").Annotations[fleet.EntryAnnotation], "#east"))
	})
	awaitFleet(t, g, "east env=prod", "west env=staging")
	awaitWhole(t, fleetView(g, "/only/env=prod"), configMapsPath(ns), "flags@east")
	inProduction, err := east.Client.CoreV1().ConfigMaps(ns).List(t.Context(), metav1.ListOptions{})
	noError(t, err)
	if len(inProduction.Items) != 1 {
		t.Errorf("production has %d ConfigMaps, want its own one", len(inProduction.Items))
	}
}

func TestClusterAddBringsBackTheLabelsOfAnAbsentCluster(t *testing.T) {
	t.Parallel()
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: lab.Contexts()})
	noError(t, g.AwaitClusters(t.Context(), "east", "west"))
	noError(t, g.LabelCluster(t.Context(), "east", "env", "prod"))
	noError(t, g.SetMembers(west.Context()))
	awaitFleet(t, g, "absent east env=prod", "west")
	cli := clusterCLI(t, g.Config("", fleettest.Admin), east.Context())
	cli.Run(t, "add", "east", "--token-wait=0")
	awaitFleet(t, g, "east env=prod", "west")
	cli.Run(t, "remove", "east")
}

func TestMirrorsOfAnInventoryKeepTheirIdentity(t *testing.T) {
	t.Parallel()
	in := followInventories(t, "kubevela")
	entry := func(name, endpoint string) string {
		data := velaData(east, fleettest.Admin)
		data["endpoint"] = endpoint
		return hubSecret(in.ns, name, velaTokenLabel, data)
	}
	in.apply(t, entry("shop", east.URL()))
	noError(t, in.AwaitClusters(t.Context(), "shop"))
	noError(t, in.LabelCluster(t.Context(), "shop", "env", "prod"))
	in.hub.Run(t, "-n", in.ns, "delete", "secret", "shop")
	awaitFleet(t, in.Gateway, "absent shop env=prod")
	in.apply(t, entry("shop", west.URL()))
	awaitFleet(t, in.Gateway, "shop", "absent shop env=prod")
	in.apply(t, entry("shop", east.NewFront(t, "").URL()))
	awaitFleet(t, in.Gateway, "shop env=prod")

	in.apply(t, entry("copy", east.URL()))
	awaitFleet(t, in.Gateway, "shop env=prod +copy")
	_, command, _ := strings.Cut(getCluster(t, in.Gateway, "shop").Status.Duplicates[0].IfClone, `"kubectl `)
	command, _, _ = strings.Cut(command, `"`)
	in.hub.Run(t, strings.Fields(command)...)
	awaitFleet(t, in.Gateway, "shop env=prod", "copy")
	noError(t, in.AwaitClusters(t.Context(), "copy"))
}

func TestMirrorsOfFormat1ThatAreTwinsLoseNothing(t *testing.T) {
	t.Parallel()
	ns, front, members, prefix := flagsInBoth(t), east.NewFront(t, ""), tempFile(t, "members", ""), "/"+uniqueName("format1")
	contexts := []fleettest.Context{east.Context(), front.Context().Named("proxy"), front.Context().Named("bare")}
	noError(t, fleettest.WriteKubeconfig(members, contexts...))
	client, err := etcd.NewClient(storagebackend.TransportConfig{ServerList: []string{lab.EtcdURL}})
	noError(t, err)
	defer func() { _ = client.Close() }()
	// A mirror as format 1 stores it. The samples in testdata cannot know the addresses of this run.
	for i, c := range append(contexts, west.Context()) {
		entry, _ := json.Marshal(members + "#" + c.Name)
		_, err := client.Put(t.Context(), prefix+"/"+etcd.ClustersKey+"/"+c.Name, fmt.Sprintf(`{"kind": "Cluster", "apiVersion": "cluster.karmada.io/v1alpha1",
			"metadata": {"name": %[1]q, "uid": "0000000%[2]d-0000-4000-8000-000000000000", "generation": 1, "creationTimestamp": "2026-01-01T00:00:0%[2]dZ",
			"labels": {"fleetgate.dev/source": "kubeconfig"%[3]s},
			"annotations": {"fleetgate.dev/credential-type": "ServiceAccountToken", "fleetgate.dev/entry": %[4]s, "fleetgate.dev/mirror": "kubeconfig/%[1]s"}},
			"spec": {"syncMode": "Push", "apiEndpoint": %[5]q}, "status": {}}`,
			c.Name, i, []string{`, "tier": "db"`, `, "env": "prod"`, "", `, "env": "staging"`}[i], entry, c.Cluster.Server))
		noError(t, err)
	}
	undo := front.Fail(everyCall, http.StatusBadGateway)
	g := lab.NewGateway(t, fleettest.GatewayOptions{Args: []string{"--etcd-servers=" + lab.EtcdURL, "--etcd-prefix=" + prefix, "--members=" + members}})
	awaitFleet(t, g, "east tier=db", "proxy env=prod", "bare", "absent west env=staging")
	awaitList(t, fleetView(g), configMapsPath(ns), "flags@east")
	undo()
	awaitFleet(t, g, "east env=prod,tier=db +bare +proxy", "absent proxy env=prod", "absent west env=staging")
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@east")
	noError(t, fleettest.WriteKubeconfig(members, east.Context(), front.Context().AsClone("proxy"), west.Context()))
	awaitFleet(t, g, "east env=prod,tier=db", "proxy env=prod", "west env=staging")
}
