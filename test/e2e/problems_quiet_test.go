package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// The problems that stand in a quietFleet. The first three are in the namespace shop.
const (
	webProblem    = "deployment.apps:web@south"
	apiProblem    = "deployment.apps:api@south"
	orphanProblem = "service:orphan@south"
	jobProblem    = "job.batch:backup@south"
	nodeProblem   = "node:spare@south"
)

const farProblem = "cluster.cluster.karmada.io:far@far"

// quietFleet has only the problems that the test plants. South has controllers, a scheduler and two nodes.
// Far is an empty API server behind a relay.
type quietFleet struct {
	south     *fleettest.Member
	relay     *fleettest.Relay
	gateway   *fleettest.Gateway
	log       *problemLog
	spare     *fleettest.SimulatedNode
	shop, ops site
	// healthy is a time before any problem, and troubled one at which all five stood.
	healthy, troubled string
}

func TestProblemsInAQuietFleet(t *testing.T) {
	t.Parallel()
	f := &quietFleet{south: scheduledMember(t, "south")}
	var far fleettest.Context
	f.relay, far = lab.NewMember(t, fleettest.MemberOptions{Name: "far"}).NewRelay(t)
	f.gateway = ownGateway(t, []fleettest.Context{f.south.Context(), far}, findingProblems, recording)
	f.log = followProblems(t, fleetView(f.gateway))
	awaitRecording(t, f.gateway)

	f.stayHealthy(t)
	f.plant(t)
	t.Run("kubectl", f.testKubectl)
	t.Run("writes", f.testWrites)
	t.Run("sources", f.testSources)
	t.Run("rights", f.testRights)
	t.Run("unreachable", f.testUnreachable)
	t.Run("restart", f.testRestart)
}

// stayHealthy has nodes join, a Job run, and a Deployment start, roll and leave a drained node. plant looks at the log.
func (f *quietFleet) stayHealthy(t *testing.T) {
	node := f.south.NewNode(t)
	s, batch := newSite(t, f.south, "healthy", ""), newSite(t, f.south, "batch", node)
	batch.apply(t, jobOf("report", batch.podsThat(fleettest.Completes, withoutRestarts)))
	release := func(number string) {
		version := func(spec *corev1.PodSpec) { spec.Containers[0].Env = []corev1.EnvVar{{Name: "VERSION", Value: number}} }
		s.apply(t, workloadOf("Deployment", "web", s.podsThat(fleettest.Serves, needsConfigMapVolume, needsSecretEnv, version), "replicas: 2"))
		s.awaitPods(t, 2, func(pod *corev1.Pod) bool { return podIsReady(pod) && pod.Spec.Containers[0].Env[0].Value == number })
	}
	s.apply(t, settingsConfigMap, settingsSecret)
	release("1")
	s.apply(t, serviceOf("web"))
	release("2")
	batch.awaitPods(t, 1, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })

	f.spare = f.south.NewSimulatedNode(t, "spare")
	directly(t, f.south, s.ns).Run(t, "drain", node)
	s.awaitPods(t, 2, func(pod *corev1.Pod) bool { return podIsReady(pod) && pod.Spec.NodeName == f.spare.Name })
	awaitWhole(t, fleetView(f.gateway, "/strict"), allProblems)
	f.healthy = now()
}

// plant opens the five problems. Any that the healthy fleet had caused would have come before them.
func (f *quietFleet) plant(t *testing.T) {
	f.shop, f.ops = newSite(t, f.south, "shop", f.spare.Name), newSite(t, f.south, "ops", f.spare.Name)
	f.shop.apply(t, serviceOf("orphan"), workloadOf("Deployment", "web", f.shop.podsThat(fleettest.Serves, withMissingImage), "replicas: 2"),
		workloadOf("Deployment", "api", f.shop.podsThat(fleettest.Serves, needsConfigMapVolume)))
	f.ops.apply(t, jobOf("backup", f.ops.podsThat(fleettest.Crashes, withoutRestarts)))
	// Pressure keeps further pods off the node.
	scheduled := func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }
	f.shop.awaitPods(t, 3, scheduled)
	f.ops.awaitPods(t, 1, scheduled)
	f.spare.SetMemoryPressure(true)

	f.log.awaitOpen(t, "shop", webProblem, fleetv1.ImagePullBackOff)
	f.log.awaitOpen(t, "shop", apiProblem, fleetv1.ConfigMapMissing)
	f.log.awaitOpen(t, "shop", orphanProblem, fleetv1.NoEndpoints)
	f.log.awaitOpen(t, "ops", jobProblem, fleetv1.JobFailed)
	f.log.awaitOpen(t, "default", nodeProblem, fleetv1.NodePressure)
	noError(t, sameNames(f.story(t, time.Time{}),
		"opened shop/"+webProblem, "opened shop/"+apiProblem, "opened shop/"+orphanProblem, "opened ops/"+jobProblem, "opened default/"+nodeProblem))
	f.awaitHistory(t, f.healthy, "opened "+webProblem, "opened "+apiProblem, "opened "+orphanProblem, "opened "+jobProblem, "opened "+nodeProblem)
	f.troubled = now()
}

func (f *quietFleet) story(t *testing.T, after time.Time) []string {
	return withoutOutages(t, f.gateway, "far", withoutOutages(t, f.gateway, "south", f.log.story("", after)))
}

// awaitHistory waits until the history has exactly some openings and closings after a time.
func (f *quietFleet) awaitHistory(t *testing.T, since string, want ...string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		var list fleet.ChangeList
		err := httpGet(t, f.gateway.Config("", fleettest.Admin), changesPath+"?types=problems.fleetgate.dev&since="+since).decode(&list)
		var got []string
		for _, c := range list.Items {
			if action, ok := map[fleet.ChangeAction]string{fleet.Created: "opened ", fleet.Deleted: "closed "}[c.Action]; ok {
				got = append(got, action+c.Name+"@"+c.Cluster)
			}
		}
		if got = withoutOutages(t, f.gateway, "south", got); !slices.Contains(want, "opened "+farProblem) {
			got = withoutOutages(t, f.gateway, "far", got)
		}
		return errors.Join(err, sameNames(got, want...))
	})
}

// awaitGauges waits until exactly some gauges of problems are above zero.
func (f *quietFleet) awaitGauges(t *testing.T, want ...string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		var got []string
		for line := range strings.SplitSeq(string(httpGet(t, f.gateway.Config("", fleettest.Admin), "/metrics").body), "\n") {
			if strings.HasPrefix(line, "fleetgate_problems{") && !strings.HasSuffix(line, " 0") {
				got = append(got, line)
			}
		}
		return sameNames(got, want...)
	})
}

func problemGauge(cluster string, reason fleetv1.ProblemReason, count int) string {
	return fmt.Sprintf("fleetgate_problems{cluster=%q,reason=%q} %d", cluster, reason, count)
}

// standingGauges returns those of the five problems, with a number of Services without endpoints.
func standingGauges(services int) []string {
	return []string{
		problemGauge("south", fleetv1.ImagePullBackOff, 1), problemGauge("south", fleetv1.ConfigMapMissing, 1),
		problemGauge("south", fleetv1.NoEndpoints, services), problemGauge("south", fleetv1.JobFailed, 1), problemGauge("south", fleetv1.NodePressure, 1),
	}
}

func (f *quietFleet) testKubectl(t *testing.T) {
	kubectl := f.gateway.Kubectl(t, fleet.ReadContext)
	table := kubectl.Run(t, "get", "problems", "-A")
	noError(t, errors.Join(hasLine(table, "NAMESPACE", "NAME", "CLUSTER", "REASON"), hasLine(table, "shop ", webProblem, " south ", "ImagePullBackOff"),
		hasLine(table, "ops ", jobProblem, "JobFailed"), hasLine(table, "default ", nodeProblem, "NodePressure")))
	for args, want := range map[string][]string{
		"-A":                          {webProblem, apiProblem, orphanProblem, jobProblem, nodeProblem},
		"-A --chunk-size=2":           {webProblem, apiProblem, orphanProblem, jobProblem, nodeProblem},
		"-n shop":                     {webProblem, apiProblem, orphanProblem},
		"-n shop@far":                 nil,
		"-n shop " + webProblem:       {webProblem},
		"-n shop deployment.apps:web": {"deployment.apps:web"},
		"-A -l " + fleetv1.ReasonLabel + "=JobFailed":  {jobProblem},
		"-A --field-selector metadata.namespace=ops":   {jobProblem},
		"-A --field-selector spec.reason=NodePressure": {nodeProblem},
	} {
		got := strings.Fields(strings.ReplaceAll(kubectl.With("get", "problems", "-o", "name").Run(t, strings.Fields(args)...), "problem.fleetgate.dev/", ""))
		if err := sameNames(got, want...); err != nil {
			t.Errorf("get problems %s: %v", args, err)
		}
	}
	noError(t, mentions(kubectl.Fail(t, "get", "problem", "-n", "healthy", webProblem), "NotFound"))
	noError(t, mentions(kubectl.Run(t, "describe", "problem", "-n", "shop", webProblem), fleettest.MissingImage))

	since, watching := now(), kubectl.Begin(t, "get", "problems", "-n", "ops", "--watch", "--output-watch-events")
	watching.AwaitOutput(t, jobProblem)
	const brief = "service:brief@south"
	f.ops.apply(t, serviceOf("brief"))
	watching.AwaitOutput(t, brief)
	f.awaitGauges(t, standingGauges(2)...)
	f.ops.remove(t, serviceOf("brief"))
	watching.AwaitOutput(t, "DELETED")
	f.awaitGauges(t, standingGauges(1)...)
	noError(t, errors.Join(hasLine(watching.Stdout(), "ADDED", brief, "NoEndpoints"), hasLine(watching.Stdout(), "DELETED", brief)))

	f.awaitHistory(t, since, "opened "+brief, "closed "+brief)
	changes := adminCLI(t, f.gateway).Run(t, "changes", "problems", "-n", "ops", "--since", since)
	if strings.Count(changes, "service:brief") != 2 || strings.Contains(changes, "backup") {
		t.Errorf("want the opening and the closing of %s, got:\n%s", brief, changes)
	}
}

func (f *quietFleet) testWrites(t *testing.T) {
	const body = `{"apiVersion":"fleetgate.dev/v1","kind":"Problem","metadata":{"name":"` + webProblem + `"},"spec":{"reason":"NotReady"}}`
	list, cfg := problemsIn("shop"), fleetView(f.gateway, "/write")
	for _, r := range []httpReply{
		httpSend(t, cfg, http.MethodPost, list, body), httpSend(t, cfg, http.MethodPut, list+"/"+webProblem, body),
		httpSend(t, cfg, http.MethodPatch, list+"/"+webProblem, `{"spec":{"message":"fine"}}`, "Content-Type", "application/merge-patch+json"),
		httpSend(t, cfg, http.MethodDelete, list+"/"+webProblem, ""), httpSend(t, cfg, http.MethodDelete, problemsIn("shop@south"), ""),
	} {
		r.status(t, http.StatusMethodNotAllowed, "can only be got, listed and watched")
	}
	noError(t, httpGet(t, cfg, list).lists(webProblem, apiProblem, orphanProblem))
}

func (f *quietFleet) testUnreachable(t *testing.T) {
	all, since, cut := []string{webProblem, apiProblem, orphanProblem, jobProblem, nodeProblem}, now(), time.Now()
	f.relay.Refuse()
	defer f.relay.Restore()
	// Only the gateway can show this trouble, in the Cluster's condition.
	fleettest.Eventually(t, func() error {
		if ready, err := f.gateway.ReadyCondition(t.Context(), "far"); err != nil || ready.Status == "True" {
			return errors.Join(err, errors.New("far is still Ready"))
		}
		return nil
	})
	shown := time.Now()
	t.Logf("far was Ready for another %s", shown.Sub(cut).Round(10*time.Millisecond))
	expectDelay(t, f.log.awaitOpen(t, "default", farProblem, fleetv1.ClusterUnreachable)[0].at.Sub(shown))
	awaitGap(t, fleetView(f.gateway), allProblems, "far", append(all, farProblem)...)
	// No problem in a namespace is not said of a cluster that was not seen.
	namesGap(t, f.gateway, fleettest.Admin, problemsIn("healthy"), "far")
	f.awaitGauges(t, append(standingGauges(1), problemGauge("far", fleetv1.ClusterUnreachable, 1))...)

	f.relay.Restore()
	f.log.awaitClosed(t, "default", farProblem)
	awaitWhole(t, fleetView(f.gateway), allProblems, all...)
	f.awaitHistory(t, since, "opened "+farProblem, "closed "+farProblem)
}

// testRestart mends one problem while the gateway is down. That one closes, and the others stay as they are.
func (f *quietFleet) testRestart(t *testing.T) {
	since, stopped := now(), time.Now()
	noError(t, f.gateway.Stop())
	f.shop.remove(t, serviceOf("orphan"))
	noError(t, f.gateway.Start(t.Context()))

	var list fleetv1.ProblemList
	noError(t, awaitList(t, fleetView(f.gateway, "/strict"), allProblems, webProblem, apiProblem, jobProblem, nodeProblem).decode(&list))
	troubled, err := time.Parse(time.RFC3339Nano, f.troubled)
	noError(t, err)
	for _, p := range list.Items {
		if p.CreationTimestamp.After(troubled) {
			t.Errorf("%s now dates from %s, but it was there at %s", p.Name, p.CreationTimestamp, troubled)
		}
	}
	// A later problem shows that the history and the informer have caught up.
	awaitRecording(t, f.gateway)
	const later = "service:later@south"
	f.ops.apply(t, serviceOf("later"))
	f.awaitHistory(t, since, "closed "+orphanProblem, "opened "+later)
	f.log.awaitOpen(t, "ops", later, fleetv1.NoEndpoints)
	f.log.awaitClosed(t, "shop", orphanProblem)
	noError(t, sameNames(f.story(t, stopped), "closed shop/"+orphanProblem, "opened ops/"+later))
}
