package e2e

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const availableDeployment = twinDeployment + `status:
  {observedGeneration: 1, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1, conditions: [{type: Available, status: "True"}]}`

// allFail runs commands side by side. Each must fail, with all the words in its message.
func allFail(t *testing.T, c fleettest.Command, commands []string, words ...string) {
	t.Helper()
	var running sync.WaitGroup
	for _, command := range commands {
		running.Go(func() {
			r := c.Try(t.Context(), strings.Fields(command)...)
			if _, message, _ := strings.Cut(r.Stderr, "rror"); r.Err == nil || mentions(message, words...) != nil {
				t.Errorf("kubectl %s: want a failure that says %q, got %v and\n%s%s", command, words, r.Err, r.Stdout, r.Stderr)
			}
		})
	}
	running.Wait()
}

func TestKubectlDecidesNothingOnADeadCluster(t *testing.T) {
	t.Parallel()
	w, group := newTwins(t, availableDeployment), uniqueName("shop")+".example.com"
	addWidgetType(t, west, group, "v1")
	addWidget(t, west, group+"/v1", w.ns, "gear", "{}")
	addConfigMap(t, west, w.ns, "only", "")
	relay, through := west.NewRelay(t)
	g := ownGateway(t, eastAnd(through))
	read, write := g.Kubectl(t, fleet.ReadContext).With("-n", w.ns), g.Kubectl(t, fleet.WriteContext).With("-n", w.ns)
	manifest := tempFile(t, "flags.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: flags@west}}")
	write.Run(t, "apply", "-f", manifest)
	deployments, gear := "/apis/apps/v1/namespaces/"+w.ns+"/deployments", "widgets."+group+"/gear@west"
	awaitWhole(t, fleetView(g), deployments, "web@east", "web@west")
	awaitWhole(t, fleetView(g), configMapsPath(w.ns), "flags@west", "only@west")
	write.Run(t, "get", gear)
	reader := lab.NewUser()
	grantConfigMaps(t, west, w.ns, reader)
	awaitList(t, g.Config("/fleet", reader), configMapsPath(w.ns), "flags@west", "only@west")
	watching := read.Begin(t, "get", "deploy", "--watch")
	watching.AwaitOutput(t, "web@west")

	relay.Refuse()
	watching.AwaitOutput(t, "without the changes of west (stale")
	fleettest.Eventually(t, func() error { return mentions(httpGet(t, fleetView(g), deployments).warnings(), "unreachable") })
	allFail(t, write, []string{
		"wait deploy/web@west --for=condition=Available", "wait deploy -l app=web --for=condition=Available", "wait cm/only --for=jsonpath={.data.home}=west",
		"rollout status deploy/web@west", "rollout status deploy -l app=web", "apply -f " + manifest, "delete cm/absent@west --ignore-not-found",
		"get cm/absent --ignore-not-found",
	}, "west (", "unreachable for")
	allFail(t, read, []string{"get deploy/web@west", "get cm/only", "get deploy -n " + w.ns + "@west"}, "west (stale, unreachable for", g.URL()+"/fleet/last-known")
	for _, user := range []string{fleettest.Admin, fleettest.Alice} {
		named := httpGet(t, g.Config("/fleet", user), deployments+"/web@west")
		named.status(t, http.StatusServiceUnavailable, "west (", "unreachable")
		if named.header.Get("Retry-After") != "" {
			t.Error("the refusal has a Retry-After, so clients would go on trying")
		}
	}
	httpGet(t, g.Config("/fleet", lab.NewUser()), deployments).status(t, http.StatusServiceUnavailable, "west (unreachable for")

	// Looking goes on, and so does all that leaves west out.
	table := read.Run(t, "get", "deploy")
	noError(t, errors.Join(hasLine(table, "web@west", "west(stale)"), hasLine(table, "web@east", " east ")))
	lastKnown := read.With("--server", g.URL()+"/fleet/last-known")
	noError(t, hasLine(lastKnown.Run(t, "get", "deploy/web@west"), "web@west", "west(stale)"))
	noError(t, httpGet(t, g.Config("/fleet/last-known", reader), configMapsPath(w.ns)+"/only@west").expect(http.StatusOK))
	// West has listed all the reader's rules in this namespace, and none in another.
	httpGet(t, g.Config("/fleet/last-known", reader), deployments+"/web@west").status(t, http.StatusForbidden, "deployments")
	httpGet(t, g.Config("/fleet/last-known", reader), configMapsPath("default")+"/only@west").status(t, http.StatusServiceUnavailable, "west")
	allFail(t, lastKnown, []string{"wait deploy/web@west --for=condition=Available"}, "west (")
	write.Run(t, "wait", "deploy", "-l", "app=web,"+fleet.ClusterLabel+"!=west", "--for=condition=Available")
	write.Input("{apiVersion: v1, kind: ConfigMap, metadata: {name: flags@east}}").Run(t, "apply", "-f", "-")

	relay.Restore()
	watching.AwaitOutput(t, "current again for west")

	relay.Refuse()
	g.Kill()
	noError(t, os.RemoveAll(filepath.Join(g.DataDir, "checkpoint"))) // so that nothing is known of west
	noError(t, g.Start(t.Context()))
	noError(t, g.AwaitClusters(t.Context(), "east"))
	fleettest.Eventually(t, func() error {
		return mentions(httpGet(t, fleetView(g), deployments).warnings(), "1 cluster", "unreachable")
	})
	allFail(t, write, []string{
		"wait deploy/web@west --for=delete", "wait cm/only --for=delete", "wait cm -l app=gone --for=delete",
		"get deploy -n " + w.ns + "@west", "set image deploy -l app=web," + fleet.ClusterLabel + " main=shop/web:9",
	}, "west (unreachable for")
	httpGet(t, fleetView(g, "/only/"+fleet.ClusterNameKey+"=west"), deployments).status(t, http.StatusServiceUnavailable, "west (unreachable for")
	httpGet(t, fleetView(g), "/apis/"+group+"/v1/namespaces/"+w.ns+"/widgets/gear@west").status(t, http.StatusServiceUnavailable, "west (unreachable for")
	noError(t, mentions(g.Kubectl(t, fleet.ReadContext).Fail(t, "wait", "--for=delete", gear), "the types of west (unreachable for"))
	if table := read.Run(t, "get", "deploy", "-o", "wide"); hasLine(table, "web@east", "east/web:2") != nil {
		t.Errorf("east alone was changed, or is not shown:\n%s", table)
	}
}

// The cache cannot know yet that the member's watch has fallen silent.
func TestKubectlDecidesOnWhatTheMemberHoldsNow(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, west, ns, "flags", "")
	front := west.NewFront(t, "")
	front.Handle(func(c fleettest.Call) bool { return c.IsWatch() && c.Path == "/api/v1/configmaps" }, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
	}))
	g := ownGateway(t, eastAnd(front.Context()))
	kubectl := g.Kubectl(t, fleet.WriteContext).With("-n", ns)
	manifest := tempFile(t, "flags.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: flags@west}, data: {home: west}}")
	kubectl.Run(t, "apply", "-f", manifest)
	awaitWhole(t, fleetView(g), configMapsPath(ns), "flags@west")

	editConfigMap(t, west, ns, "flags", `{"data":{"home":"moved"}}`)
	addConfigMap(t, west, ns, "new", "app=new")
	noError(t, mentions(string(httpGet(t, fleetView(g), configMapsPath(ns)+"/flags@west", "Cache-Control", "no-cache").body), "moved"))
	allFail(t, kubectl, []string{
		"wait cm/flags@west --for=jsonpath={.data.home}=west --timeout=1s", "wait cm -l app=new --for=delete --timeout=1s",
	}, "timed out")
	allFail(t, kubectl, []string{"wait cm/new --for=delete --timeout=0"}, "not met")
	noError(t, mentions(kubectl.Run(t, "apply", "-f", manifest), "configured"))
}
