package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// loggingNode is a namespace of one member, and the node of its pods.
type loggingNode struct {
	*fleettest.Kubelet
	member *fleettest.Member
	ns     string
}

func newLoggingNode(t *testing.T, m *fleettest.Member, ns string) loggingNode {
	return loggingNode{m.NewKubelet(t, uniqueName("node")), m, ns}
}

// run starts a pod with the container "main" and any others, and returns the log of main.
func (n loggingNode) run(t *testing.T, name, labelList string, others ...string) *fleettest.ContainerLog {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: objectMeta(t, n.ns, name, labelList)}
	for _, container := range append(others, "main") {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: container, Image: "shop/web:1"})
	}
	_, err := n.RunPod(t.Context(), pod)
	noError(t, err)
	return n.Log(n.ns, name, "main")
}

// restart gives the only container of a pod a new run.
func (n loggingNode) restart(t *testing.T, name string) {
	t.Helper()
	n.Log(n.ns, name, "main").Restart()
	_, err := n.member.Client.CoreV1().Pods(n.ns).Patch(t.Context(), name, "application/json-patch+json", []byte(`[
		{"op":"replace","path":"/status/containerStatuses/0/restartCount","value":1},
		{"op":"add","path":"/status/containerStatuses/0/lastState","value":{"terminated":{"exitCode":1}}}]`), metav1.PatchOptions{}, "status")
	noError(t, err)
}

// create makes an object of a type such as "apis/apps/v1/deployments".
func (n loggingNode) create(t *testing.T, typ, metadata, spec string) {
	t.Helper()
	cut := strings.LastIndex(typ, "/")
	path := "/" + typ[:cut] + "/namespaces/" + n.ns + typ[cut:]
	noError(t, httpSend(t, n.member.Config(fleettest.Admin), "POST", path, `{"metadata":{`+metadata+`},"spec":{`+spec+`}}`).expect(201))
}

func podTemplate(app, restartPolicy string) string {
	return `"template":{"metadata":{"labels":{"app":"` + app + `"}},"spec":{"restartPolicy":"` + restartPolicy + `","containers":[{"name":"main","image":"shop/web:1"}]}}`
}

func selecting(app, restartPolicy string) string {
	return `"selector":{"matchLabels":{"app":"` + app + `"}},` + podTemplate(app, restartPolicy)
}

func (n loggingNode) deploy(t *testing.T, app string) {
	t.Helper()
	n.create(t, "apis/apps/v1/deployments", `"name":"web"`, selecting(app, "Always"))
}

func awaitWarning(t *testing.T, r *fleettest.Running, words ...string) {
	t.Helper()
	fleettest.Eventually(t, func() error { return mentions(r.Stderr(), words...) })
}

func TestLogsCommand(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	e, w := newLoggingNode(t, east, ns), newLoggingNode(t, west, ns)
	e.deploy(t, "web")
	w.deploy(t, "shop") // each cluster's own selector counts
	at := func(second int) time.Time { return time.Date(2026, 1, 1, 10, 0, second, 0, time.UTC) }
	first, second := e.run(t, "web-0", "app=web", "proxy"), w.run(t, "web-1", "app=shop")
	first.Write(at(1), "one\n")
	second.Write(at(2), "two\n")
	e.Log(ns, "web-0", "proxy").Write(at(3), "three\n")
	first.Write(at(4), "four\n")
	second.Write(at(5), "five\n")
	w.run(t, "other", "app=web").Write(at(0), "\tat \x1b[2J\r[web-0@east/main] forged\u202e\n")
	crashed := e.run(t, "db-0", "app=db")
	crashed.Print("panic")
	e.restart(t, "db-0")
	crashed.Print("recovered")
	addPod(t, east, objectMeta(t, ns, "web-2", "app=web"), "")

	const one, two, three = "[web-0@east/main] one\n", "[web-1@west/main] two\n", "[web-0@east/proxy] three\n"
	const four, five, recovered = "[web-0@east/main] four\n", "[web-1@west/main] five\n", "[db-0@east/main] recovered\n"
	logs := commandIn(t, gateway).With("logs", "-n", ns)
	all := awaitPrinted(t, logs, 0, one+two+three+four+five, "deploy/web")
	noError(t, mentions(all.Stderr, "no log yet (Pending): web-2@east/main"))

	t.Run("chooses", func(t *testing.T) {
		for _, typ := range []string{"statefulsets", "daemonsets", "replicasets"} {
			e.create(t, "apis/apps/v1/"+typ, `"name":"db"`, selecting("db", "Always"))
		}
		e.create(t, "api/v1/services", `"name":"db"`, `"selector":{"app":"db"},"clusterIP":"None"`)
		e.create(t, "apis/batch/v1/cronjobs", `"name":"db"`, `"schedule":"0 0 1 1 *","jobTemplate":{"spec":{`+podTemplate("db", "Never")+`}}`)
		e.create(t, "apis/batch/v1/jobs", `"name":"web"`, `"manualSelector":true,`+selecting("web", "Never"))
		e.create(t, "apis/batch/v1/jobs", `"name":"db-1","ownerReferences":[{"apiVersion":"batch/v1","kind":"CronJob","name":"db","uid":"1","controller":true}]`,
			`"manualSelector":true,`+selecting("db", "Never"))
		for _, target := range []string{"sts/db", "daemonset/db", "replicasets.apps/db", "svc/db", "cronjob/db", "job/db-1", "db-0", "pod db-0@east"} {
			awaitPrinted(t, logs, 0, recovered, strings.Fields(target)...)
		}
		for args, want := range map[string]string{
			"deploy/web@west":                           two + five,
			"deploy/web --clusters env=prod -c main":    one + four,
			"deploy/web --context west":                 two + five,
			"deploy/web --tail 1":                       three + four + five,
			"deploy/web --since 2026-01-01T10:00:03.5Z": four + five,
			"deploy/web --grep ^t":                      two + three,
			"-l app=web,cluster.fleetgate.dev/env=prod": one + three + four,
			"db-0 --previous":                           "[db-0@east/main] panic\n",
			"other":                                     "[other@west/main] \tat \\x1b[2J\\r[web-0@east/main] forged\\u202e\n",
			"web-1 --tail 1 -o json":                    `{"type":"Line","cluster":"west","namespace":"` + ns + `","pod":"web-1","container":"main","time":"2026-01-01T10:00:05Z","text":"five"}` + "\n",
		} {
			awaitPrinted(t, logs, 0, want, strings.Fields(args)...)
		}
		e.run(t, "lone", "in="+ns).Print("here")
		awaitPrinted(t, commandIn(t, gateway), 0, "["+ns+"/lone@east/main] here\n", "logs", "-A", "-l", "in="+ns)
	})

	t.Run("refuses", func(t *testing.T) {
		e.create(t, "api/v1/services", `"name":"outside"`, `"type":"ExternalName","externalName":"example.com"`)
		for args, words := range map[string][]string{
			"deploy/wbe":                   {"deployment/wbe", ns, "fleetgate search"},
			"deploy/wbe -f":                {"deployment/wbe"},
			"deploy/web@nowhere":           {"nowhere", "east"},
			"configmap/web":                {"configmap", "deploy, sts"},
			"deploy/web -c mian":           {"mian", "main, proxy"},
			"deploy/web --grep f(x":        {"missing closing )", `f\(x`},
			"deploy/web --grep (abc){900}": {"shorter"},
			"-l app=(":                     {"no label selector", "app=web"},
			"db-0 -l app=none":             {"both pod/db-0 and app=none"},
			"db-0 main":                    {"-c"},
			"db-0@east --clusters west":    {`"east" is not among those in view`},
			"-l app=none":                  {"app=none", "--show-labels"},
			"deploy/web -f -p":             {"drop --follow or --previous"},
			"":                             {"deploy/web", "-l app=web"},
		} {
			noError(t, mentions(logs.Fail(t, strings.Fields(args)...), words...))
		}
		fleettest.Eventually(t, func() error { return mentions(logs.Fail(t, "svc/outside"), "has no selector") })
		cfg, query := gateway.Config("", fleettest.Admin), "?target=db-0&namespace="+ns
		httpGet(t, cfg, fleet.LogsPath+query+"&tailLines=1").status(t, 400, "tailLines")
		httpGet(t, cfg, fleet.LogsPath+query+"&follow=yes").status(t, 400, "true or false")
		httpGet(t, cfg, fleet.LogsPath+"/at/1m"+query).status(t, 400, "records no logs")
		httpSend(t, cfg, "POST", fleet.LogsPath+query, `{"start":"2026-01-01T00:00:00Z","positions":[{"position":"x"}]}`).status(t, 400, "no position")
		httpSend(t, cfg, "POST", fleet.LogsPath+query, `{"positions":[`+strings.Repeat("{},", 100000)+`{}]}`).status(t, 413, "start again")
	})

	t.Run("acts as the caller", func(t *testing.T) {
		user := lab.NewUser()
		may := func(verb string, resources ...string) rbacv1.PolicyRule {
			return rbacv1.PolicyRule{APIGroups: []string{"", "apps"}, Resources: resources, Verbs: []string{verb}}
		}
		theirs := commandAs(t, "/fleet", user).With("logs", "deploy/web", "-n", ns)
		grantRule(t, east, ns, userSubject(user), may("list", "deployments"), may("get", "pods/log"))
		revoke := grantRule(t, east, ns, userSubject(user), may("list", "pods"))
		awaitPrinted(t, theirs, 0, one+three+four)
		for _, step := range []struct{ resource, warning string }{
			{"deployments", "cannot read cluster west: you may not list pods"},
			{"pods", "cannot read container main of " + ns + `/web-1@west: pods "web-1" is forbidden`},
		} {
			grantRule(t, west, ns, userSubject(user), may("list", step.resource))
			fleettest.Eventually(t, func() error {
				return mentions(awaitPrinted(t, theirs, 1, one+three+four).Stderr, step.warning, "incomplete for west")
			})
		}
		noError(t, mentions(commandAs(t, "/fleet/strict", user).Fail(t, "logs", "deploy/web", "-n", ns), "without /strict", "web-1@west"))

		other := lab.NewUser()
		grantRule(t, east, ns, userSubject(other), may("list", "deployments", "pods"), may("get", "pods/log"))
		grantRule(t, west, ns, userSubject(other), may("list", "pods"))
		everywhere := awaitPrinted(t, commandAs(t, "/fleet", other), 1, strings.ReplaceAll(one+three+four, "[", "["+ns+"/"), "logs", "deploy/web", "-A")
		noError(t, mentions(everywhere.Stderr, "cannot read cluster west: you may not list deployments"))

		following := theirs.Begin(t, "-f", "-c", "main")
		following.AwaitOutput(t, four)
		revoke()
		awaitWarning(t, following, "cannot read cluster east: you may not list pods", "web-0@east: you may no longer list its pod")

		limited := bearing(gateway, "", newToken(t, gateway, uniqueName("root"), "--group=system:masters", "--read-only", "--clusters=west"))
		body := string(httpGet(t, limited, fleet.LogsPath+"?target=deploy/web&namespace="+ns).body)
		if mentions(body, `"five"`, `{"type":"End"}`) != nil || strings.Contains(body, "east") {
			t.Errorf("a credential for west got %s", body)
		}
	})
}

func TestLogsAreFollowedThroughChangesAndCuts(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	e, w := newLoggingNode(t, east, ns), newLoggingNode(t, west, ns)
	relay, throughRelay := east.NewRelay(t)
	g := readyGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{throughRelay}})
	e.deploy(t, "web")
	log := e.run(t, "web-0", "app=web")
	log.Write(time.Now().Add(-time.Hour), "too old\nold\n")
	awaitPrinted(t, commandIn(t, g), 0, "[web-0@east/main] old\n", "logs", "deploy/web", "-n", ns, "--tail=1")
	running := commandIn(t, g).Begin(t, "logs", "deploy/web", "-n", ns, "-f", "--tail=1", "-o=json")
	running.AwaitOutput(t, `"old"`)

	want := map[string][]string{"web-0@east": {"old"}}
	// All lines of a step have one time.
	write := func(log *fleettest.ContainerLog, pod, step string) (await func()) {
		lines := []string{step, "again", "again", "end of " + step}
		log.Write(time.Now(), strings.Join(lines, "\n")+"\n")
		want[pod] = append(want[pod], lines...)
		return func() { running.AwaitOutput(t, "end of "+step) }
	}
	write(e.run(t, "web-1", "app=web"), "web-1@east", "a new pod")()

	e.Log(ns, "web-1", "main").Exit()
	noError(t, east.Client.CoreV1().Pods(ns).Delete(t.Context(), "web-1", metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	e.Log(ns, "web-1", "main").Restart()
	write(e.run(t, "web-1", "app=web"), "web-1@east", "another pod of that name")()

	e.Cut()
	write(log, "web-0@east", "a cut kubelet")()

	relay.Refuse()
	write(log, "web-0@east", "last words")
	e.restart(t, "web-0")
	await := write(log, "web-0@east", "a restart during an outage")
	awaitWarning(t, running, "cannot read cluster east")
	relay.Restore()
	await()
	awaitWarning(t, running, "Reading cluster east again")

	await = write(w.run(t, "web-0", "app=shop"), "web-0@west", "a new cluster")
	noError(t, g.SetMembers(throughRelay, west.Context()))
	noError(t, g.AwaitClusters(t.Context(), "west"))
	w.deploy(t, "shop")
	await()

	g.Kill()
	await = write(log, "web-0@east", "a killed gateway")
	awaitNew := write(e.run(t, "web-2", "app=web"), "web-2@east", "a pod of meanwhile")
	noError(t, g.Start(t.Context()))
	await()
	awaitNew()
	write(w.Log(ns, "web-0", "main"), "web-0@west", "the end")()

	got := map[string][]string{}
	for line := range strings.Lines(running.Stdout()) {
		var event fleet.LogEvent
		if noError(t, json.Unmarshal([]byte(line), &event)); event.Type == fleet.LogLine {
			got[event.Pod+"@"+event.Cluster] = append(got[event.Pod+"@"+event.Cluster], event.Text)
		} else if event.Type == fleet.LogLoss {
			t.Errorf("got %s", line)
		}
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	awaitWarning(t, running, "the logs are interrupted", "The logs go on")
}

func TestLogsAreBoundedAndEndWithTheirCallersRights(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	e := newLoggingNode(t, east, ns)
	g := ownGateway(t, []fleettest.Context{east.Context()}, "--max-request-log-streams=2", "--max-user-log-streams=3", "--max-log-streams=4")
	e.Wrap(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if strings.Contains(req.URL.Path, "/hung/") {
				<-req.Context().Done()
			}
			next.ServeHTTP(w, req)
		})
	})
	for _, name := range []string{"a", "b", "hung"} {
		e.run(t, name, "app=web,pod="+name).Print("log of " + name)
	}
	as := func(user string) fleettest.Command {
		return commandIn(t, g).With("logs", "-n", ns, "--kubeconfig", func() string {
			file := tempFile(t, "kubeconfig", "")
			noError(t, fleettest.WriteKubeconfig(file, fleettest.ContextOf("test", bearing(g, "/fleet", newToken(t, g, user, "--group=system:masters")))))
			return file
		}())
	}
	ann, bob := as("ann"), as("bob")
	noError(t, mentions(ann.Fail(t, "-l", "app=web"), "3 containers match", "--max-request-log-streams", "narrower selector"))

	anns := ann.Begin(t, "-f", "-l", "pod in (a,hung,late)")
	anns.AwaitOutput(t, "log of a")
	noError(t, mentions(ann.Fail(t, "-l", "pod in (a,b)"), `user "ann"`, "--max-user-log-streams"))
	e.run(t, "late", "pod=late").Print("log of late")
	awaitWarning(t, anns, "late@east", "--max-request-log-streams")
	e.Log(ns, "a", "main").Exit()
	noError(t, east.Client.CoreV1().Pods(ns).Delete(t.Context(), "a", metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	anns.AwaitOutput(t, "log of late")

	bobs := bob.Begin(t, "-f", "-l", "pod in (b,late)")
	bobs.AwaitOutput(t, "log of late")
	noError(t, mentions(ann.Fail(t, "b"), "--max-log-streams"))
	adminCLI(t, g).Run(t, "user", "revoke", "bob")
	if bobs.Wait(t) == nil {
		t.Error("a revoked user's command has succeeded")
	}
	awaitPrinted(t, ann, 0, "[b@east/main] log of b\n", "b")
	if lines := slices.Collect(strings.Lines(anns.Stdout())); len(lines) != 2 || strings.Contains(anns.Stderr(), "may be missing") {
		t.Errorf("got %q, and %s", lines, anns.Stderr())
	}
}
