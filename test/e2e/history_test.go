package e2e

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestHistoryShowsKubectlThePastAsItShowedThePresent(t *testing.T) {
	t.Parallel()
	awaitRecording(t, gateway)
	ns := newNamespace(t)
	for _, m := range []*fleettest.Member{east, west} {
		directly(t, m, ns).Input(webDeployment).Run(t, "apply", "-f", "-")
		addConfigMap(t, m, ns, "settings", "app=web")
	}
	addConfigMap(t, west, ns, "other", "")
	then := recorded(t, gateway, ns, "configmaps,deployments.apps", 5)

	unstable := regexp.MustCompile(`resourceVersion: "\d*"|\b(\d+[sm])+ *`)
	commands := []string{
		"get deploy,cm -o wide --show-labels", "get deploy -o yaml", "get cm settings@west -o yaml", "get cm settings@* -o name", "get cm --chunk-size=1",
		"get cm -l app=web,cluster.fleetgate.dev/env=prod -o name", "get cm --field-selector data.home=west -o name",
	}
	show := func(options string) (out []string) {
		kubectl := lab.Kubectl(t, fleetView(gateway, options)).With("-n", ns)
		for _, command := range commands {
			out = append(out, unstable.ReplaceAllString(kubectl.Run(t, strings.Fields(command)...), ""))
		}
		return out
	}
	cli := adminCLI(t, gateway)
	searches := []string{"search deploy --where object.spec.replicas==2 -o name", "search cm --count-by cluster", "search cm --sort-by -data.home -o name", "diff deploy,cm"}
	search := func(flags ...string) (out []string) {
		for _, command := range searches {
			out = append(out, cli.With(strings.Fields(command)...).With("-n", ns).Try(t.Context(), flags...).Stdout)
		}
		return out
	}
	present := append(show(""), search()...)

	directly(t, east, ns).Run(t, "scale", "deploy/web", "--replicas=5")
	editConfigMap(t, east, ns, "settings", `{"metadata":{"labels":{"app":"db"}}}`)
	dropConfigMap(t, west, ns, "settings")
	addConfigMap(t, east, ns, "later", "app=web")
	recorded(t, gateway, ns, "configmaps,deployments.apps", 9)
	for i, past := range append(show("/at/"+then), search("--at", then)...) {
		if past != present[i] || past == "" {
			t.Errorf("%s shows\n%s\nand did show\n%s", append(commands, searches...)[i], past, present[i])
		}
	}
	past := fleetView(gateway, "/at/"+then)
	httpGet(t, past, configMapsPath(ns)+"/later@east").status(t, 404)
	httpGet(t, past, configMapsPath(ns)+"/settings").status(t, 409, "settings@east")
	noError(t, httpGet(t, past, clustersAPI+"?labelSelector=env%3Dprod").lists("east"))
	awaitList(t, fleetView(gateway, "/only/env=prod/at/0s"), configMapsPath(ns), "later@east", "settings@east")
	past.AcceptContentTypes = "application/vnd.kubernetes.protobuf"
	if list, err := typedClient(t, past).CoreV1().ConfigMaps(ns).List(t.Context(), metav1.ListOptions{}); err != nil || len(list.Items) != 3 {
		t.Errorf("a list in protobuf gives %v, %v", list, err)
	}
}

func TestHistoryRefusesWhatItCannotAnswer(t *testing.T) {
	t.Parallel()
	awaitRecording(t, gateway)
	ns, then := newNamespace(t), now()
	kubectl := func(at string, args ...string) fleettest.Command {
		return lab.Kubectl(t, fleetView(gateway, "/at/"+at)).With("-n", ns).With(args...)
	}
	refusedInOneLine(t, kubectl("yesterday", "get", "cm"), `"yesterday" is no time`)
	refusedInOneLine(t, kubectl("2999-01-01T00:00:00Z", "get", "cm"), "future")
	refusedInOneLine(t, kubectl("6d", "get", "cm"), "it spans "+time.Now().UTC().Format("2006"))
	past := fleetView(gateway, "/at/"+then)
	httpGet(t, fleetView(gateway, "/at/0001-01-01T00:00:00Z"), configMapsPath(ns)).status(t, 400, "it spans")
	httpGet(t, past, "/api/v1/pods").status(t, 400, "--record-types pods")
	httpGet(t, past, "/api/v1/secrets").status(t, 400, "never recorded")
	httpGet(t, past, configMapsPath(ns)+"?watch=true").status(t, 405, "past")
	httpGet(t, past, "/apis/apps/v1/namespaces/"+ns+"/deployments/web@east/scale").status(t, 405, "past")
	httpGet(t, past, "/api/v1/namespaces/"+ns+"/pods/web@east/log").status(t, 405, "past")
	httpGet(t, past, "/apis/search.karmada.io/v1alpha1/resourceregistries").status(t, 400, "only Clusters")
	httpSend(t, past, "DELETE", configMapsPath(ns)+"/a@east", "").status(t, 405, "past")
	httpSend(t, fleetView(gateway, "/write/at/"+then), "DELETE", configMapsPath(ns)+"/a@east", "").status(t, 400, "no writes")
	httpGet(t, gateway.Config("", fleettest.Admin), fleet.ReportsPath+"/at/"+then+"/certs").status(t, 400, "past")
	cli := adminCLI(t, gateway)
	refusedInOneLine(t, cli.With("changes", "--since=soon"), "--since", "is no time")
	refusedInOneLine(t, cli.With("changes", "--until=2999-01-01"), "future")
	refusedInOneLine(t, cli.With("changes", "--since=1s", "--until=1h"), "later than")
	refusedInOneLine(t, cli.With("changes", "pods"), "--record-types pods")
	refusedInOneLine(t, cli.With("search", "cm", "--at=25:00"), "is no time")
	refusedInOneLine(t, cli.With("diff", "pods", "--at", then), "--record-types")

	off := ownGateway(t, []fleettest.Context{east.Context()})
	httpGet(t, fleetView(off, "/at/0s"), configMapsPath(ns)).status(t, 400, "records no history")
	noError(t, mentions(adminCLI(t, off).Run(t, "status"), "History: off"))
	if _, err := os.Stat(filepath.Join(off.DataDir, "history")); err == nil {
		t.Error("--record 0 has made a store")
	}
}

func TestHistoryShowsOnlyWhatTheCallerMayReadNow(t *testing.T) {
	t.Parallel()
	awaitRecording(t, gateway)
	open, closed, user, since := newNamespace(t), newNamespace(t), lab.NewUser(), now()
	for _, name := range []string{"a", "b", "c"} {
		addConfigMap(t, east, closed, name, "")
		addConfigMap(t, west, open, name, "")
		addConfigMap(t, east, open, name, "")
	}
	recorded(t, gateway, closed, "configmaps", 3)
	then := recorded(t, gateway, open, "configmaps", 6)
	past, root := gateway.Config("/fleet/at/"+then, user), gateway.Config("", user)
	httpGet(t, past, configMapsPath(open)).status(t, 403)
	httpGet(t, root, changesPath+"?types=configmaps").status(t, 403)

	// The right comes after the objects, and a limit counts only what it covers.
	grantConfigMaps(t, east, open, user)
	awaitList(t, past, "/api/v1/configmaps?limit=2", "a@east", "b@east")
	awaitList(t, past, "/api/v1/configmaps?limit=2&continue="+listOf(t, httpGet(t, past, "/api/v1/configmaps?limit=2")).Continue, "c@east")
	httpGet(t, past, configMapsPath(open)+"/a@west").status(t, 403)
	httpGet(t, past, configMapsPath(closed)).status(t, 403)
	created := func(name string) string { return "east configmap/" + name + " Created manager:e2e.test" }
	awaitChanges(t, root, "since="+since+"&types=configmaps&limit=2", created("a"), created("b"))
	_, page := changesIn(t, root, "since="+since+"&types=configmaps&limit=2")
	awaitChanges(t, root, "types=configmaps&limit=2&continue="+page.Continue, created("c"))
	awaitChanges(t, root, "namespace="+open, created("a"), created("b"), created("c"))
	awaitChanges(t, root, "types=configmaps&name=b&namespace="+open, created("b"))
	httpGet(t, root, changesPath+"?types=roles.rbac.authorization.k8s.io&namespace="+open).status(t, 403)
	httpGet(t, root, fleet.ReportsPath+"/revert?types=configmaps&name=a&clusters=east&to="+then+"&namespace="+open).status(t, 403, "update")

	noError(t, east.Client.RbacV1().RoleBindings(open).Delete(t.Context(), user, metav1.DeleteOptions{}))
	fleettest.Eventually(t, func() error { return httpGet(t, past, configMapsPath(open)).expect(403) })
	fleettest.Eventually(t, func() error { return httpGet(t, root, changesPath+"?namespace="+open).expect(403) })
}

func TestHistoryNamesItsGapsAndKeepsClustersApart(t *testing.T) {
	t.Parallel()
	relay, viaRelay := west.NewRelay(t)
	g := readyGateway(t, fleettest.GatewayOptions{Members: eastAnd(viaRelay), Args: []string{recording, "--record-types=secrets"}})
	awaitRecording(t, g)
	ns, root := newNamespace(t), g.Config("", fleettest.Admin)
	addConfigMap(t, east, ns, "settings", "")
	addConfigMap(t, west, ns, "settings", "")
	secret := directly(t, east, ns)
	secret.Input(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"key","labels":{"a":"`+secretMarker+`"}},"stringData":{"`+secretMarker+`":"`+secretMarker+`"}}`).Run(t, "apply", "-f", "-")
	secret.Run(t, "patch", "secret", "key", "-p", `{"stringData":{"b":"`+secretMarker+`"}}`)
	whole := recorded(t, g, ns, "configmaps,secrets", 4)
	if out := adminCLI(t, g).Run(t, "changes", "secrets", "-n", ns, "-o", "diff"); strings.Count(out, "secret/key") != 2 || strings.Contains(out, secretMarker) {
		t.Errorf("the changes of a Secret are:\n%s", out)
	}

	noError(t, g.Stop())
	eachFile(t, filepath.Join(g.DataDir, "history"), func(path string, content []byte) {
		if bytes.Contains(content, []byte(secretMarker)) || bytes.Contains(content, []byte(base64.StdEncoding.EncodeToString([]byte(secretMarker)))) {
			t.Errorf("%s holds a part of a Secret", path)
		}
	})
	editConfigMap(t, east, ns, "settings", `{"data":{"home":"meanwhile"}}`)
	off := now()
	noError(t, g.Start(t.Context()))
	awaitRecording(t, g)
	awaitWhole(t, fleetView(g, "/strict/at/"+whole), configMapsPath(ns), "settings@east", "settings@west")
	if r := httpGet(t, fleetView(g, "/at/"+off), configMapsPath(ns)); r.header.Get(fleet.GapsHeader) != "east,west" || !strings.Contains(r.warnings(), "not recorded") || strings.Contains(string(r.body), "meanwhile") {
		t.Errorf("while the gateway was off: %s: %s", r.warnings(), r.body)
	}
	httpGet(t, fleetView(g, "/strict/at/"+off), configMapsPath(ns)).status(t, 503, "not recorded")
	httpGet(t, fleetView(g, "/at/"+off), configMapsPath(ns)+"/settings@east").status(t, 503, "/last-known")
	httpGet(t, fleetView(g, "/at/"+off), configMapsPath(ns)+"/none@east").status(t, 503, "not recorded")
	noError(t, httpGet(t, fleetView(g, "/last-known/at/"+off), configMapsPath(ns)+"/settings@east").expect(200))
	result := adminCLI(t, g).Try(t.Context(), "changes", "cm", "-n", ns, "--since", whole)
	if err := mentions(result.Stdout, "(during a gap) data.home: east -> meanwhile", "INCOMPLETE", "not recorded from"); err != nil || exitStatusOf(result) != 1 {
		t.Errorf("the exit status is %d: %v", exitStatusOf(result), err)
	}
	refusedInOneLine(t, adminCLI(t, g).With("revert", "-n", ns, "cm/settings@east", "--yes", "--to", off), "not recorded")

	// The past of a cluster that is down can be read, and the time in which it is down is a gap.
	relay.Refuse()
	awaitGap(t, fleetView(g, "/at/0s"), configMapsPath(ns), "west", "settings@east", "settings@west")
	down := now()
	noError(t, httpGet(t, fleetView(g, "/at/"+whole), configMapsPath(ns)+"/settings@west").expect(200))
	relay.Restore()
	awaitWhole(t, fleetView(g, "/at/0s"), configMapsPath(ns), "settings@east", "settings@west")
	httpGet(t, fleetView(g, "/strict/at/"+down), configMapsPath(ns)).status(t, 503, "west (stale")

	// Another cluster takes the name east, and must not inherit its past.
	noError(t, g.SetMembers(west.Context().Named("east")))
	awaitFleet(t, g, "east")
	fleettest.Eventually(t, func() error {
		return mentions(string(httpGet(t, fleetView(g, "/strict/at/0s"), configMapsPath(ns)+"/settings@east").body), `"home":"west"`)
	})
	httpGet(t, fleetView(g, "/at/"+whole), configMapsPath(ns)).status(t, 503, "east (not recorded then)", "west (removed since")
	if got, list := changesIn(t, root, "types=configmaps&namespace="+ns); len(got) > 0 || list.Complete {
		t.Errorf("the changes of the removed clusters are %q, with the gaps %v", got, list.Gaps)
	}
	noError(t, g.SetMembers(east.Context()))
	awaitList(t, fleetView(g, "/at/"+whole), configMapsPath(ns), "settings@east")
}

func TestASuspensionAndALostHistoryAreGaps(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "settings", "")
	g := ownGateway(t, []fleettest.Context{east.Context()}, recording)
	awaitRecording(t, g)
	noError(t, syscall.Kill(g.PID(), syscall.SIGSTOP))
	editConfigMap(t, east, ns, "settings", `{"data":{"home":"meanwhile"}}`)
	asleep := now()
	time.Sleep(history.SilentAfter + time.Second)
	noError(t, syscall.Kill(g.PID(), syscall.SIGCONT))
	awaitRecording(t, g)
	httpGet(t, fleetView(g, "/strict/at/"+asleep), configMapsPath(ns)).status(t, 503, "not recorded")
	if _, list := changesIn(t, g.Config("", fleettest.Admin), "types=configmaps&namespace="+ns); list.Complete || len(list.Items) != 1 || !list.Items[0].AfterGap {
		t.Errorf("the changes are %+v", list)
	}

	// The fleet is older than the history that begins now.
	noError(t, g.Stop())
	noError(t, os.RemoveAll(filepath.Join(g.DataDir, "history")))
	noError(t, g.Start(t.Context()))
	awaitRecording(t, g)
	noError(t, mentions(adminCLI(t, g).Fail(t, "changes", "-n", ns), "incomplete"))
}

func TestHistoryThatCannotBeUsedAtTheStart(t *testing.T) {
	t.Parallel()
	serve := func(args ...string) fleettest.Command {
		return lab.Fleetgate(t).With("serve", "--secure-port=0", "--data-dir="+t.TempDir()).With(args...)
	}
	closed := newRelay(t)
	closed.Refuse()
	for url, cause := range map[string]string{
		"postgres://me:" + planted + "@" + closed.Address + "/past": closed.Address, "postgres://me:" + planted + "@[/past": "does not parse", "mysql://me:" + planted + "@db": "no URL of PostgreSQL",
	} {
		expectNoCredential(t, "the error", refusedInOneLine(t, serve("--history-url="+url), "--history-url", cause), planted)
	}
	refusedInOneLine(t, serve("--record=week"), "--record", "30d")
	refusedInOneLine(t, serve("--record-bytes=1Ki"), "--record-bytes", "at least 4Mi")

	folder := t.TempDir()
	db, err := database.Open(t.Context(), database.Embedded(filepath.Join(folder, "history"), 1<<30))
	noError(t, err)
	noError(t, db.Update(t.Context(), func(tx database.Runner) error {
		_, err := tx.Exec(t.Context(), "UPDATE history_meta SET format = 99")
		return err
	}))
	noError(t, db.Close())
	refusedInOneLine(t, serve("--data-dir="+folder), "format 99", "upgrade")
}
