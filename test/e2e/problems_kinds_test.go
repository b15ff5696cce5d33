package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// shortPatience is the --problem-after of the gateway that is asked about what only time makes a problem.
const shortPatience = 3 * time.Second

// A trouble is planted in a namespace of its own, and must give one problem there until it is mended.
type trouble struct {
	plant, mend func(*testing.T)
	// The member shows it once an object of list matches sign. NS stands for the namespace.
	list, sign string
	// waits is true if only time makes it a problem.
	waits bool
	// meanwhile runs while the problem is open.
	meanwhile func(*testing.T)

	// object has no namespace. If clusterWide is false, it is in the site's.
	object      fleetv1.ProblemObject
	clusterWide bool
	reason      fleetv1.ProblemReason
	// evidence is a word of the message, and pods the number of those in trouble, if it is not zero.
	evidence string
	pods     int
}

// troubledCluster is a member with two gateways. The patient one has the default --problem-after, so
// it has nothing to say about pods that are only slow to start on a busy machine.
type troubledCluster struct {
	patient, hasty *problemLog

	mu       sync.Mutex // guards expected
	expected []string   // the patient gateway's whole story
}

func TestProblemsOfEachKindOpenOnceAndClose(t *testing.T) {
	t.Parallel()
	m := scheduledMember(t, "north")
	members := []fleettest.Context{m.Context()}
	patient, hasty := ownGateway(t, members, findingProblems), ownGateway(t, members, findingProblems, "--problem-after="+shortPatience.String())
	c := &troubledCluster{patient: followProblems(t, fleetView(patient)), hasty: followProblems(t, fleetView(hasty))}

	// The cases mostly wait, so they run together without each taking the place of a parallel test.
	var wg sync.WaitGroup
	defer wg.Wait()
	run := func(name, node string, describe func(*testing.T, site) trouble) {
		if *long { // all at once would overload a small machine, and add to the delays
			time.Sleep(2 * time.Second)
		}
		wg.Go(func() {
			t.Run(name, func(t *testing.T) {
				s := newSite(t, m, name, node)
				c.check(t, s, describe(t, s))
			})
		})
	}
	doomed := m.NewSimulatedNode(t, "doomed")
	run("dead-node", doomed.Name, func(t *testing.T, s site) trouble { return c.deadNode(t, s, doomed) })
	simulated := m.NewSimulatedNode(t, "simulated").Name
	for name, describe := range clusterTroubles(m.NewSimulatedNode(t, "crowded")) {
		run(name, simulated, describe)
	}
	// With both nodes, the real one also shows that the simulated one can stand in for it.
	nodes := map[string]string{"simulated": simulated}
	if fleettest.HasRealNodes() {
		nodes["real"] = m.NewNode(t)
	}
	for kind, node := range nodes {
		for name, describe := range podTroubles() {
			run(kind+"-"+name, node, describe)
		}
	}
	wg.Wait()

	if !t.Failed() {
		if err := sameNames(withoutOutages(t, patient, m.Name, c.patient.story("", time.Time{})), c.expected...); err != nil {
			t.Errorf("the problems of the whole cluster: %v", err)
		}
	}
}

func (c *troubledCluster) check(t *testing.T, s site, tr trouble) {
	log, patience, ns, object := c.patient, time.Duration(0), s.ns, tr.object
	if tr.waits {
		log, patience = c.hasty, shortPatience
	}
	if object.Namespace = s.ns; tr.clusterWide {
		object.Namespace, ns = "", "default"
	}
	name := fleetv1.ProblemName(object.GroupKind(), object.Name) + "@" + s.member.Name

	whenShown := s.whenShown(t, tr.list, tr.sign)
	tr.plant(t)
	shown := whenShown()
	events := log.awaitOpen(t, ns, name, tr.reason)
	opened := events[0].at
	if tr.waits { // to the hasty gateway, a slow scheduler is a problem too
		opened = events[slices.IndexFunc(events, func(e problemEvent) bool { return e.problem.Spec.Reason == tr.reason })].at
	}
	expectDelay(t, opened.Sub(shown)-patience)
	if spec := events[len(events)-1].problem.Spec; spec.Object != object || spec.Cluster != s.member.Name || spec.Message == "" || !strings.Contains(spec.Message, tr.evidence) {
		t.Errorf("got %+v, want the object %+v and a message with %q", spec, object, tr.evidence)
	}
	if tr.pods > 0 {
		log.await(t, ns, name, fmt.Sprint("one of ", tr.pods, " pods"), func(e problemEvent) bool { return e.problem.Status.Pods == tr.pods && e.problem.Status.Pod != "" })
	}
	if tr.meanwhile != nil {
		tr.meanwhile(t)
	}
	mended := time.Now()
	tr.mend(t)
	for _, e := range log.awaitClosed(t, ns, name) {
		// containerd sometimes learns of a kill for memory too late, and then reports a plain error.
		got := e.problem.Spec.Reason
		steady := e.action != "closed" && (got == tr.reason || tr.reason == fleetv1.OOMKilled && got == fleetv1.CrashLoopBackOff)
		if !steady && !e.at.Before(opened) && e.at.Before(mended) {
			t.Errorf("%s before it was mended, the problem has %s with %+v", mended.Sub(e.at), e.action, e.problem.Spec)
		}
	}
	if id := ns + "/" + name; tr.waits {
		noError(t, sameNames(log.story(ns, opened), "closed "+id))
	} else {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.expected = append(c.expected, "opened "+id, "closed "+id)
	}
}

// deadNode has pods behind a Service on a node that falls silent. The controllers then mark them as not ready.
func (c *troubledCluster) deadNode(t *testing.T, s site, node *fleettest.SimulatedNode) trouble {
	s.apply(t, workloadOf("Deployment", "web", s.podsThat(fleettest.Serves), "replicas: 3"))
	s.awaitPods(t, 3, podIsReady)
	s.apply(t, serviceOf("web"))
	return trouble{
		plant: func(*testing.T) { node.Silence() },
		list:  "/api/v1/nodes", sign: `"name":"doomed".*"reason":"NodeStatusUnknown"`,
		object: fleetv1.ProblemObject{APIVersion: "v1", Kind: "Node", Name: s.node}, clusterWide: true, reason: fleetv1.NodeNotReady,
		meanwhile: func(t *testing.T) {
			s.awaitPods(t, 3, func(pod *corev1.Pod) bool { return !podIsReady(pod) })
			marked := time.Now()
			// Once a later deletion is a problem, the pods have been unready for long enough to be one too.
			later := newSite(t, s.member, "after-dead-node", "")
			later.apply(t, heldConfigMap)
			later.remove(t, heldConfigMap)
			c.hasty.awaitOpen(t, later.ns, "configmap:held@"+s.member.Name, fleetv1.StuckDeleting)
			later.apply(t, releasedConfigMap)
			if got := c.hasty.story(s.ns, marked.Add(-shortPatience)); got != nil {
				t.Errorf("the node's pods have problems of their own: %q", got)
			}
		},
		mend: func(*testing.T) { node.Restore() },
	}
}
