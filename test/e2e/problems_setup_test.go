package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	// findingProblems turns problems on in a test's own gateway, as they are by default.
	findingProblems = "--problems=true"
	problemsAPI     = "/apis/fleetgate.dev/v1"
	allProblems     = problemsAPI + "/problems"
)

func problemsIn(ns string) string { return problemsAPI + "/namespaces/" + ns + "/problems" }

// scheduledMember starts an API server with its controllers and its scheduler.
func scheduledMember(t *testing.T, name string) *fleettest.Member {
	m := lab.NewMember(t, fleettest.MemberOptions{Name: name, Args: []string{"--etcd-healthcheck-timeout=1m", "--etcd-readycheck-timeout=1m"}})
	m.RunControllers(t)
	m.RunScheduler(t)
	return m
}

// site is a namespace of a member. Its pods run on one node, or on any if that is empty.
type site struct {
	member   *fleettest.Member
	ns, node string
}

func newSite(t *testing.T, m *fleettest.Member, ns, node string) site {
	t.Helper()
	_, err := m.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns}}, metav1.CreateOptions{})
	noError(t, err)
	return site{m, ns, node}
}

// podsThat returns the spec of pods whose container behaves so, after some edits.
func (s site) podsThat(b fleettest.Behavior, edits ...func(*corev1.PodSpec)) string {
	spec := corev1.PodSpec{Containers: []corev1.Container{b.Container()}}
	if s.node != "" {
		spec.NodeSelector = map[string]string{corev1.LabelHostname: s.node}
	}
	for _, edit := range edits {
		edit(&spec)
	}
	text, _ := json.Marshal(spec)
	return string(text)
}

func withMissingImage(spec *corev1.PodSpec) { spec.Containers[0].Image = fleettest.MissingImage }

func withoutRestarts(spec *corev1.PodSpec) { spec.RestartPolicy = corev1.RestartPolicyNever }

func withEnv(from corev1.EnvFromSource) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) { spec.Containers[0].EnvFrom = []corev1.EnvFromSource{from} }
}

func withVolume(source corev1.VolumeSource) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		spec.Volumes = []corev1.Volume{{Name: "files", VolumeSource: source}}
		spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "files", MountPath: "/files"}}
	}
}

// workloadOf returns a manifest of the group apps. The further fields of its spec are like "replicas: 2".
func workloadOf(kind, name, pods string, fields ...string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}}, spec: %s}, %s}}`,
		kind, name, pods, strings.Join(fields, ", "))
}

func jobOf(name, pods string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {backoffLimit: 0, template: {spec: %s}}}`, name, pods)
}

func serviceOf(app string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: %[1]s}, ports: [{port: 80}]}}`, app)
}

// pathOf returns that of a manifest's object in the member.
func (s site) pathOf(t *testing.T, manifest string) string {
	t.Helper()
	var object metav1.PartialObjectMetadata
	noError(t, yaml.Unmarshal([]byte(manifest), &object))
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	root, scope := "/apis", "namespaces/"+s.ns
	if resource.Group == "" {
		root = "/api"
	}
	if slices.Contains([]string{"PersistentVolume", "APIService"}, object.Kind) {
		scope = ""
	}
	return path.Join(root, object.APIVersion, scope, resource.Resource, object.Name)
}

// apply costs less than kubectl does.
func (s site) apply(t *testing.T, manifests ...string) {
	t.Helper()
	for _, manifest := range manifests {
		r := httpSend(t, s.member.Config(fleettest.Admin), http.MethodPatch, s.pathOf(t, manifest)+"?fieldManager=test&force=true", "---\n"+manifest,
			"Content-Type", "application/apply-patch+yaml")
		if r.code != http.StatusCreated {
			noError(t, r.expect(http.StatusOK))
		}
	}
}

func (s site) remove(t *testing.T, manifest string) {
	t.Helper()
	noError(t, httpSend(t, s.member.Config(fleettest.Admin), http.MethodDelete, s.pathOf(t, manifest)+"?propagationPolicy=Background", "").expect(http.StatusOK))
}

// awaitPods waits until the namespace has exactly so many pods, and each is as wanted.
func (s site) awaitPods(t *testing.T, count int, wanted func(*corev1.Pod) bool) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		list, err := s.member.Client.CoreV1().Pods(s.ns).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		} else if len(list.Items) != count {
			return fmt.Errorf("%s has %d pods, want %d", s.ns, len(list.Items), count)
		}
		for _, pod := range list.Items {
			if !wanted(&pod) {
				return fmt.Errorf("pod %s on the node %q is not yet as wanted: %v", pod.Name, pod.Spec.NodeName, pod.Status.String())
			}
		}
		return nil
	})
}

func podIsReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// whenShown watches a list in the member. Its result waits until an object has matched a pattern, and says when that was.
func (s site) whenShown(t *testing.T, list, pattern string) (wait func() time.Time) {
	t.Helper()
	stream := openStream(t, s.member.Config(fleettest.Admin), strings.ReplaceAll(list, "NS", s.ns)+"?watch=true&resourceVersion=0")
	matcher, shown := regexp.MustCompile(pattern), make(chan time.Time, 1)
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		defer func() { _ = stream.Close() }()
		for events := bufio.NewScanner(stream); events.Scan(); {
			if matcher.Match(events.Bytes()) {
				shown <- time.Now()
				return
			}
		}
	})
	return func() (at time.Time) {
		t.Helper()
		select {
		case at = <-shown:
		case <-time.After(2 * fleettest.Timeout):
			t.Fatalf("the member does not show %s in %s", pattern, list)
		}
		return at
	}
}

// problemLog is all that an informer of problems has been told.
type problemLog struct {
	mu     sync.Mutex // guards events
	events []problemEvent
}

type problemEvent struct {
	at time.Time
	// action is "opened", "changed" or "closed".
	action  string
	problem fleetv1.Problem
}

func followProblems(t *testing.T, cfg *rest.Config) *problemLog {
	t.Helper()
	client, err := dynamic.NewForConfig(cfg)
	noError(t, err)
	log, factory := &problemLog{}, dynamicinformer.NewDynamicSharedInformerFactory(client, 0)
	informer := factory.ForResource(fleetv1.ProblemsResource()).Informer()
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { log.add("opened", object) },
		UpdateFunc: func(_, object any) { log.add("changed", object) },
		DeleteFunc: func(object any) { log.add("closed", object) },
	})
	noError(t, err)
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	fleettest.Eventually(t, func() error {
		if !informer.HasSynced() {
			return fmt.Errorf("the informer has not synced; a list gives %.600s", httpGet(t, cfg, allProblems).body)
		}
		return nil
	})
	return log
}

func (l *problemLog) add(action string, object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, problemEvent{time.Now(), action, as[fleetv1.Problem](object.(*unstructured.Unstructured).Object)})
}

// all returns the events so far.
func (l *problemLog) all() []problemEvent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.events)
}

// story returns each opening and closing after a time as "opened NAMESPACE/NAME". The empty namespace stands for all.
func (l *problemLog) story(ns string, after time.Time) (lines []string) {
	for _, e := range l.all() {
		if e.action != "changed" && e.at.After(after) && (ns == "" || ns == e.problem.Namespace) {
			lines = append(lines, e.action+" "+e.problem.Namespace+"/"+e.problem.Name)
		}
	}
	return lines
}

// await waits until the last event of a problem is as wanted, and returns all its events.
func (l *problemLog) await(t *testing.T, ns, name, what string, wanted func(problemEvent) bool) (events []problemEvent) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		events = slices.DeleteFunc(l.all(), func(e problemEvent) bool { return e.problem.Namespace != ns || e.problem.Name != name })
		if len(events) == 0 {
			return fmt.Errorf("%s is not %s; in %s there is only %q", name, what, ns, l.story(ns, time.Time{}))
		} else if last := events[len(events)-1]; !wanted(last) {
			return fmt.Errorf("%s is not %s, but has %s with %+v and %+v", name, what, last.action, last.problem.Spec, last.problem.Status)
		}
		return nil
	})
	return events
}

func (l *problemLog) awaitOpen(t *testing.T, ns, name string, reason fleetv1.ProblemReason) []problemEvent {
	t.Helper()
	return l.await(t, ns, name, "open as "+string(reason), func(e problemEvent) bool { return e.action != "closed" && e.problem.Spec.Reason == reason })
}

func (l *problemLog) awaitClosed(t *testing.T, ns, name string) []problemEvent {
	t.Helper()
	return l.await(t, ns, name, "closed", func(e problemEvent) bool { return e.action == "closed" })
}

// withoutOutages drops the lines about a member that has really failed a gateway's probe, as one does on an overloaded machine.
func withoutOutages(t *testing.T, g *fleettest.Gateway, cluster string, lines []string) []string {
	t.Helper()
	log, err := g.Log()
	noError(t, err)
	return slices.DeleteFunc(lines, func(line string) bool {
		return strings.HasSuffix(line, ":"+cluster+"@"+cluster) && strings.Contains(log, "Cluster "+cluster+" is not ready")
	})
}

// expectDelay logs how long a problem took to open. Only -long holds it to the promise, since that needs a quiet machine.
func expectDelay(t *testing.T, delay time.Duration) {
	t.Helper()
	t.Logf("the delay was %s", delay.Round(10*time.Millisecond))
	if *long && delay > 5*time.Second {
		t.Error("want at most 5 seconds")
	}
}
