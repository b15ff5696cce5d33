package e2e

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// shop is the Deployment web in one member, with its ReplicaSet, two pods that run, and the ConfigMap and Secret that they use.
type shop struct {
	member   *fleettest.Member
	ns, node string
	kubelet  *fleettest.Kubelet
	pods     []*corev1.Pod
}

func newShop(t *testing.T, m *fleettest.Member, ns string) *shop {
	t.Helper()
	s := &shop{member: m, ns: ns, node: uniqueName("node")}
	s.kubelet = m.NewKubelet(t, s.node)
	directly(t, m, ns).Run(t, "patch", "node", s.node, "--subresource=status", "-p", `{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`)
	directly(t, m, ns).Input(strings.Replace(webDeployment, "{name: settings}}", "{name: settings}}, {secretRef: {name: keys}}", 1)+`---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {port: "80"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {password: password-of-`+m.Name+`}}
`).Run(t, "apply", "-f", "-")
	apps := m.Client.AppsV1()
	web, err := apps.Deployments(ns).Get(t.Context(), "web", metav1.GetOptions{})
	noError(t, err)
	controlledBy := func(owner metav1.Object, kind, name string) metav1.ObjectMeta {
		meta := objectMeta(t, ns, name, "app=web,pod-template-hash=1")
		meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: kind})}
		return meta
	}
	set := &appsv1.ReplicaSet{ObjectMeta: controlledBy(web, "Deployment", "web-1"), Spec: appsv1.ReplicaSetSpec{Selector: web.Spec.Selector, Template: web.Spec.Template}}
	set, err = apps.ReplicaSets(ns).Create(t.Context(), set, metav1.CreateOptions{})
	noError(t, err)
	for _, name := range []string{"web-1-a", "web-1-b"} {
		pod, err := s.kubelet.RunPod(t.Context(), &corev1.Pod{ObjectMeta: controlledBy(set, "ReplicaSet", name), Spec: web.Spec.Template.Spec})
		noError(t, err)
		s.pods = append(s.pods, pod)
	}
	s.setState(t, "")
	return s
}

// setState has the pods' containers wait in a crash loop after they have ended for a reason, or for "" run.
func (s *shop) setState(t *testing.T, reason string) {
	t.Helper()
	for i, pod := range s.pods {
		c, ready := &pod.Status.ContainerStatuses[0], corev1.ConditionTrue
		c.Ready, c.RestartCount, c.LastTerminationState, c.State = true, 0, corev1.ContainerState{}, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
		if reason != "" {
			c.Ready, c.RestartCount, ready = false, 1, corev1.ConditionFalse
			c.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
			c.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 3, Reason: reason, StartedAt: metav1.Now(), FinishedAt: metav1.Now()}
		}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.Now()}}
		var err error
		s.pods[i], err = s.member.Client.CoreV1().Pods(s.ns).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
		noError(t, err)
	}
	ready := len(s.pods)
	if reason != "" {
		ready = 0
	}
	status := fmt.Sprintf(`{"status":{"replicas":%d,"updatedReplicas":%[1]d,"readyReplicas":%d}}`, len(s.pods), ready)
	_, err := s.member.Client.AppsV1().Deployments(s.ns).Patch(t.Context(), "web", types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
	noError(t, err)
}

func (s *shop) warn(t *testing.T, about corev1.ObjectReference, reason, message string) {
	t.Helper()
	event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: uniqueName("e")}, InvolvedObject: about, Type: corev1.EventTypeWarning, Reason: reason, Message: message, Count: 2}
	_, err := s.member.Client.CoreV1().Events(cmp.Or(about.Namespace, metav1.NamespaceDefault)).Create(t.Context(), event, metav1.CreateOptions{})
	noError(t, err)
}

// commandOfUser returns fleetgate for a user of the fleet view.
func commandOfUser(t *testing.T, g *fleettest.Gateway, user string) fleettest.Command {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	noError(t, fleettest.WriteKubeconfig(path, fleettest.ContextOf("fleet", g.Config("/fleet", user))))
	cmd := lab.Fleetgate(t)
	cmd.Env = []string{"KUBECONFIG=" + path}
	return cmd
}

// awaitLines waits until a command ends with a status, and prints a line for each group of words, which "|" separates.
func awaitLines(t *testing.T, cmd fleettest.Command, status int, lines ...string) (out string) {
	t.Helper()
	fleettest.Eventually(t, func() (err error) {
		r := cmd.Try(t.Context())
		if out = r.Stdout + r.Stderr; exitStatusOf(r) != status {
			return fmt.Errorf("%s: exit status %d, want %d:\n%s", cmd, exitStatusOf(r), status, out)
		}
		for _, line := range lines {
			err = errors.Join(err, hasLine(out, strings.Split(line, "|")...))
		}
		return err
	})
	return out
}

func omits(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			t.Errorf("%q should not be in:\n%s", word, text)
		}
	}
}

func readsRule(resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{"", "apps"}, Resources: resources, Verbs: []string{"get", "list", "watch"}}
}

// The shared members have whatever trouble other tests leave in them, so these have their own.
func TestReportsOfProblems(t *testing.T) {
	t.Parallel()
	east, west := lab.NewMember(t, fleettest.MemberOptions{Name: "east"}), lab.NewMember(t, fleettest.MemberOptions{Name: "west"})
	for name, test := range map[string]func(t *testing.T, east, west *fleettest.Member, ns string){"incident": testWhyShowsAnIncident, "watch": testAWatchOfProblemsClaimsNoFalseClosing} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, east, west, newNamespace(t, east, west))
		})
	}
}

// A changed ConfigMap makes a Deployment crash in west.
func testWhyShowsAnIncident(t *testing.T, east, west *fleettest.Member, ns string) {
	_, broken := newShop(t, east, ns), newShop(t, west, ns)
	relay, through := west.NewRelay(t)
	g := ownGateway(t, []fleettest.Context{east.Context(), through}, recording, "--record-types=secrets", "--problems=true")
	awaitRecording(t, g)
	cli := adminCLI(t, g)
	why, problems := cli.With("why", "-n", ns), cli.With("problems", "-n", ns)
	awaitLines(t, problems.With("--reason=crashloopbackoff"), 0, "No such problems|"+ns+"|2 clusters")
	awaitLines(t, why.With("deploy/web"), 1, "exists in 2 clusters|deployment/web@east, deployment/web@west")

	g.Kubectl(t, "west").Run(t, "-n", ns, "patch", "secret", "keys", "-p", `{"stringData":{"token":"token-of-west"}}`)
	g.Kubectl(t, "west").Run(t, "-n", ns, "patch", "cm", "settings", "-p", `{"data":{"port":"eighty"}}`)
	// What a controller does next must not pass for the cause.
	directly(t, west, ns).Run(t, "annotate", "deploy/web", "deployment.kubernetes.io/revision=2")
	for _, pod := range broken.pods {
		log := broken.kubelet.Log(ns, pod.Name, "main")
		log.Print("starting", "reading settings", "bad port \x1b[2Jeighty")
		log.Exit()
		about := corev1.ObjectReference{Kind: "Pod", Namespace: ns, Name: pod.Name, UID: pod.UID}
		broken.warn(t, about, "BackOff", "Back-off in pod "+pod.Name)
		about.UID = "that-of-an-earlier-pod"
		broken.warn(t, about, "Stranger", "about a namesake")
	}
	addPod(t, west, objectMeta(t, ns, "stranger", "app=web"), "")
	broken.setState(t, "Error")

	awaitLines(t, problems.With("--reason=CrashLoopBackOff"), 1, "west|"+ns+"|deployment/web|CrashLoopBackOff|configmap/settings by fleetgate-admin|2 pods|exit code 3")
	awaitLines(t, problems.With("-o", "wide"), 1, "deployment/web|data.port: 80 -> eighty")
	evidence := []string{
		"CrashLoopBackOff for|in 2 pods", "uses|configmap/settings, secret/keys", "web-1-a|0/1|CrashLoopBackOff|" + broken.node, "BackOff|Back-off in pod",
		"Log of container main in pod web-1-a|exit code 3", `bad port \x1b[2Jeighty`, "before it began|secret/keys|fleetgate-admin|updated",
		"before it began|configmap/settings|fleetgate-admin|data.port: 80 -> eighty", "Differences from the healthy deployment/web in east",
		"configmap/settings|data.port: eighty here, and 80 in east", "secret/keys|data.password: differs from east", "secret/keys|data.token: (hidden) here, and <none> in east",
	}
	out := awaitLines(t, why.With("deploy/web", "--tail=2"), 0, append(evidence, "deployment/web@west in the namespace", "(x4)|BackOff", "last 2 lines", "Note:|only west")...)
	omits(t, out, "stranger", "Stranger", "starting", "revision", "Not known", "\x1b")
	out += awaitLines(t, why.With("pod/web-1-a@west"), 0, append(evidence, "deployment/web has", "owned by|replicaset/web-1, which is owned by deployment/web")...)
	out += awaitLines(t, why.With("deployment.apps:web@west", "-o", "json"), 0, `"kind": "Explanation"`)
	out += awaitLines(t, why.With("secret/keys@west"), 0, "web-1-a|CrashLoopBackOff", "Not known|secrets are not checked")
	omits(t, out, "password-of", "token-of", base64.StdEncoding.EncodeToString([]byte("password-")), base64.StdEncoding.EncodeToString([]byte("token-of-")))
	awaitLines(t, why.With("deploy/web@east"), 0, "The gateway sees none", "No other cluster has a healthy deployment/web", "is not healthy in west")

	t.Run("other types", func(t *testing.T) {
		directly(t, west, ns).Run(t, "create", "service", "clusterip", "web", "--tcp=80")
		awaitLines(t, why.With("svc/web@west"), 0, "selector: app=web", "web-1-b|CrashLoopBackOff", "stranger|Pending", "deployment/web has CrashLoopBackOff")
		broken.warn(t, corev1.ObjectReference{Kind: "Node", Name: broken.node, UID: "not-its-uid"}, "Stranger", "about a namesake")
		broken.warn(t, corev1.ObjectReference{Kind: "Node", Name: broken.node, UID: types.UID(broken.node)}, "Rebooted", "it has started again")
		out := awaitLines(t, why.With("node/"+broken.node), 0, "node/"+broken.node+"@west", "web-1-a|"+ns, "Rebooted")
		omits(t, out, "Stranger", "Log of", "Differences")
		testWhyFindsThePodsOfAnyType(t, why, broken)
		noError(t, g.LabelCluster(t.Context(), "west", "env", "lab"))
		awaitLines(t, why.With("cluster/west"), 0, "connection|ready", "version|v1.", "metadata.labels.env|lab")
	})

	user := lab.NewUser()
	t.Run("a caller with few rights", func(t *testing.T) {
		subject := rbacv1.Subject{Kind: rbacv1.UserKind, Name: user}
		grantRule(t, west, ns, subject, readsRule("deployments", "pods"))
		grantRule(t, east, ns, subject, readsRule("deployments"))
		cli := commandOfUser(t, g, user)
		out := awaitLines(t, cli.With("why", "-n", ns, "deploy/web@west"), 1, "CrashLoopBackOff for", "web-1-a|CrashLoopBackOff",
			"Not known|configmaps, secrets in west: forbidden to you", "Not known|events in west: forbidden", "Not known|pods/log in west: forbidden",
			"Not known|pods in east|not known to be healthy")
		out += awaitLines(t, cli.With("problems", "-n", ns), 1, "west|deployment/web|CrashLoopBackOff|<unknown>", "Note:|you may not list all pods", "Note:|you may not list all nodes")
		omits(t, out, "eighty", "Back-off", "fleetgate-admin", "the healthy deployment")
		awaitLines(t, cli.With("why", "-n", ns, "deploy/web@east"), 1, "Not known|pods in east|a problem may be hidden")
		awaitLines(t, cli.With("why", "-n", ns, "cm/settings@west"), 1, "you may not get configmap/settings@west")
		readOnly := bearing(g, "", newToken(t, g, "reader", "--group=system:masters", "--read-only"))
		reply := httpGet(t, readOnly, fleet.ReportsPath+"/why?types=deployments.apps&name=web@west&namespace="+ns)
		noError(t, errors.Join(reply.expect(http.StatusOK), mentions(string(reply.body), "eighty", "secrets in ")))
		omits(t, string(reply.body), "data.token", "data.password")
	})

	t.Run("bad input", func(t *testing.T) {
		for args, line := range map[string]string{
			"why deploy/wbe@west -n " + ns:            `did you mean "web"`,
			"why deploy/web@wset -n " + ns:            `"wset"|east, west`,
			"why deploy/web@* -n " + ns:               "web@CLUSTER",
			"why deploy/web@west -n " + ns + "x":      "has the namespace|check its name",
			"why svc/web@east -n " + ns:               "it is in west",
			"why pod/stranger@west -n kube-system":    "has one in " + ns,
			"why deploy/nothing -n " + ns:             "may read has deployment/nothing|fleetgate changes",
			"why gadget/web@west":                     `"gadget"|api-resources`,
			"why web":                                 "deploy/web@east",
			"why cluster/north":                       `"north"|east, west`,
			"why deploy/web@west --tail=999 -n " + ns: "999|1 to 200",
			"problems -n " + ns + "x":                 "has the namespace|check its name",
			"problems --reason=Crash -w":              `"Crash"|CrashLoopBackOff`,
			"problems deploy/web":                     "fleetgate why",
		} {
			awaitLines(t, cli.With(strings.Fields(args)...), map[bool]int{true: 1, false: 2}[args[0] == 'w'], "fleetgate: |"+line)
		}
	})

	t.Run("an unreachable cluster", func(t *testing.T) {
		relay.Refuse()
		awaitLines(t, problems, 2, "cluster/west|ClusterUnreachable", "deployment/web|(last known)", "INCOMPLETE|west")
		awaitLines(t, commandOfUser(t, g, user).With("problems", "-n", ns), 2, "cluster/west|ClusterUnreachable")
		awaitLines(t, cli.With("problems", "-n", ns+"x"), 2, "Note:|no cluster is known to have the namespace")
		awaitLines(t, problems.With("--reason=OOMKilled"), 2, "No such problems|the 1 cluster that could be checked")
		awaitLines(t, why.With("deploy/web@west"), 1, "CrashLoopBackOff|(last known)", "cluster/west has ClusterUnreachable", "images|shop/web:1", "Not known|last known state")
		awaitLines(t, why.With("cluster/west"), 1, "ClusterUnreachable", "connection|unreachable")
		omits(t, awaitLines(t, why.With("deploy/web@east"), 1, "Not known|west"), "No other cluster has")
	})
}

func testWhyFindsThePodsOfAnyType(t *testing.T, why fleettest.Command, s *shop) {
	addWidgetType(t, s.member, "why.example.com", "v1")
	addWidget(t, s.member, "why.example.com/v1", s.ns, "w", "{}")
	kubectl := directly(t, s.member, s.ns)
	controller := func(apiVersion, kind, name string) string {
		uid := kubectl.Run(t, "get", kind, name, "-o", "jsonpath={.metadata.uid}")
		return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s, controller: true}]", apiVersion, kind, name, uid)
	}
	const spec = "spec: {restartPolicy: Never, containers: [{name: main, image: a}], volumes: [{name: a, persistentVolumeClaim: {claimName: data}}, {name: b, configMap: {name: gone}}]}"
	for _, manifest := range []func() string{
		func() string {
			return "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}"
		},
		func() string {
			return "{apiVersion: batch/v1, kind: Job, metadata: {name: paint, " + controller("why.example.com/v1", "Widget", "w") + "}, spec: {template: {" + spec + "}}}"
		},
		func() string {
			labels := kubectl.Run(t, "get", "job/paint", "-o", "jsonpath={.spec.template.metadata.labels}")
			return "{apiVersion: v1, kind: Pod, metadata: {name: paint-1, labels: " + labels + ", " + controller("batch/v1", "Job", "paint") + "}, " + spec + "}"
		},
	} {
		kubectl.Input("---\n"+manifest()).Run(t, "create", "-f", "-")
	}
	const uses = "uses|persistentvolumeclaim/data, configmap/gone (MISSING)"
	for name, line := range map[string]string{"widget/w": uses, "job/paint": "owned by|widget.why.example.com/w", "pvc/data": "accessModes: ReadWriteOnce"} {
		omits(t, awaitLines(t, why.With(name+"@west"), 0, "paint-1|Pending", line), "web-1-a")
	}
}

func testAWatchOfProblemsClaimsNoFalseClosing(t *testing.T, east, west *fleettest.Member, ns string) {
	user := lab.NewUser()
	shops := []*shop{newShop(t, east, ns), newShop(t, west, ns)}
	subject := rbacv1.Subject{Kind: rbacv1.UserKind, Name: user}
	for _, s := range shops {
		s.setState(t, "Error")
		grantRule(t, s.member, ns, subject, readsRule("deployments"))
	}
	grantRule(t, east, ns, subject, readsRule("pods"))
	revoke := grantRule(t, west, ns, subject, readsRule("pods"))
	g := ownGateway(t, []fleettest.Context{east.Context(), west.Context()}, "--problems=true")
	problems := commandOfUser(t, g, user).With("problems", "-n", ns)
	awaitLines(t, problems, 1, "east|west|deployment/web|CrashLoopBackOff|<unknown>", "Note:|records no history")
	watch := problems.Begin(t, "--watch", "-o", "wide")
	var want []string
	expect := func(events ...string) {
		t.Helper()
		want = append(want, events...)
		fleettest.Eventually(t, func() error {
			var got []string
			for line := range strings.Lines(watch.Stdout()) {
				if cells := strings.Fields(line); len(cells) > 5 && cells[3] == ns {
					got = append(got, cells[1]+" "+cells[2]+" "+cells[5])
				}
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				return fmt.Errorf("want %q, got:\n%s%s", want, watch.Stdout(), watch.Stderr())
			}
			return nil
		})
	}
	expect("Present east CrashLoopBackOff", "Present west CrashLoopBackOff")
	g.Kill()
	fleettest.Eventually(t, func() error { return mentions(watch.Stderr(), "interrupted") })
	noError(t, g.Start(t.Context()))
	shops[0].setState(t, "OOMKilled")
	expect("Changed east OOMKilled")
	shops[0].setState(t, "")
	expect("Closed east OOMKilled")
	revoke()
	expect("Unlisted west CrashLoopBackOff")
	shops[0].setState(t, "Error")
	expect("Opened east CrashLoopBackOff")
}
