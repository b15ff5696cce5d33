package e2e

import (
	"encoding/base64"
	"encoding/csv"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestReportsRefuseBadInputAndNameIt(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addPod(t, east, objectMeta(t, ns, "web", ""), "")
	pods, admin := "/fleet/api/v1/namespaces/"+ns+"/pods?", gateway.Config("", fleettest.Admin)
	for path, named := range map[string]string{
		fleet.ReportsPath + "/images?below=latest":                                 "latest",
		fleet.ReportsPath + "/images?image=NGINX":                                  "NGINX",
		fleet.ReportsPath + "/images?types=services":                               "services",
		fleet.ReportsPath + "/images?pattern=nginx":                                "pattern",
		fleet.ReportsPath + "/images?clusters=east,eest":                           "eest",
		fleet.ReportsPath + "/only/evn=prod/images":                                "evn",
		fleet.ReportsPath + "/upgrade-check?to=1.x":                                "1.x",
		fleet.ReportsPath + "/certs?expiring=soon":                                 "soon",
		fleet.ReportsPath + "/certs?namespace=shop@east":                           "shop@east",
		fleet.ReportsPath + "/diff?types=pods&ignore=spec.nodeNam&namespace=" + ns: "spec.nodeNam",
		fleet.ReportsPath + "/diff?types=nodes&namespace=" + ns:                    "nodes",
		pods + "sum=spec.nodeName":                                                 "spec.nodeName",
		pods + "sum=spec.containers.resources.requests.cpus":                       "requests.cpus",
		pods + "countBy=namespace,spec.nodeNam":                                    "spec.nodeNam",
		pods + "countBy=cluster.labels.evn":                                        "evn",
		pods + "columns=spec.nodeNam":                                              "spec.nodeNam",
		pods + "columns=spec.nodeName":                                             "Table",
		pods + "watch=1&where=now>timestamp(0)":                                    "now",
		pods + "countBy=spec.containers.resources.limits.cpus":                     "limits.cpus",
		pods + "image=a&image=b":                                                   "image",
		fleet.ReportsPath + "/upgrade-check?to=1.3":                                "1.3",
		fleet.ReportsPath + "/upgrade-check?to=1.360":                              "1.360",
		fleet.ReportsPath + "/images?below=":                                       "below",
		"/fleet/api/v1/services?image=nginx":                                       "services",
	} {
		fleettest.Eventually(t, func() error {
			reply := httpGet(t, admin, path)
			return errors.Join(reply.expect(http.StatusBadRequest), mentions(string(reply.body), `"kind":"Status"`, named))
		})
	}
	noError(t, httpGet(t, admin, fleet.ReportsPath+"/image").expect(http.StatusNotFound))
	noError(t, httpSend(t, admin, "POST", fleet.ReportsPath+"/images", "{}").expect(http.StatusMethodNotAllowed))
	noError(t, httpSend(t, admin, "DELETE", "/fleet/write/api/v1/namespaces/"+ns+"@east/pods?image=nginx", "").expect(http.StatusBadRequest))
	for _, report := range []string{"/images", "/checks"} {
		noError(t, httpGet(t, gateway.Config("", lab.NewUser()), fleet.ReportsPath+report).expect(http.StatusForbidden))
	}
	cmd := commandIn(t, gateway)
	for _, args := range [][]string{{"diff"}, {"diff", "cm,ns", "-n", ns + "x"}, {"diff", "-n", ns, "--clusters="}, {"upgrade-check"}, {"upgrade-check", "--to=next"}} {
		awaitPrinted(t, cmd, 2, "", args...)
	}
	for _, report := range []string{"images", "certs"} {
		noError(t, mentions(awaitPrinted(t, cmd, 1, "", report, "-n", ns+"x").Stderr, "namespace", ns+"x"))
	}
}

func TestReportsSayInEveryFormatThatTheyAreIncomplete(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	for _, m := range []*fleettest.Member{east, west} {
		addPod(t, m, objectMeta(t, ns, "web", ""), "")
	}
	relay, through := west.NewRelay(t)
	g := ownGateway(t, eastAnd(through))
	cmd := commandIn(t, g)
	noError(t, hasLine(cmd.Run(t, "images", "-n", ns), "west", "docker.io/shop/web:1"))
	awaitPrinted(t, cmd, 0, "CLUSTER   RESULT   TEST   MESSAGE\neast      ok       all\nwest      ok       all\n", "cluster", "check")

	relay.Refuse()
	for _, c := range []struct {
		status int
		args   []string
	}{
		{1, []string{"images", "-n", ns}}, {2, []string{"diff", "pods", "-n", ns}}, {2, []string{"upgrade-check", "--to", "1.35"}}, {1, []string{"certs", "-n", ns}},
		{1, []string{"search", "pods", "-n", ns, "--sum", "spec.priority"}}, {1, []string{"search", "pods", "-n", ns, "--columns", "spec.priority"}},
	} {
		fleettest.Eventually(t, func() error {
			report, err := reportOf[fleet.Coverage](t, cmd, c.status, c.args...)
			if err == nil && (report.Complete || !slices.ContainsFunc(report.Gaps, func(g fleet.ReportGap) bool { return slices.Equal(g.Clusters, []string{"west"}) })) {
				err = fmt.Errorf("%v: got %+v, want a gap for west", c.args, report)
			}
			return err
		})
		for _, format := range []string{"table", "csv"} {
			r := cmd.Try(t.Context(), append(c.args, "-o", format)...)
			noError(t, errors.Join(hasLine(r.Stdout, "INCOMPLETE", "west"), mentions(r.Stderr, "incomplete")))
			if _, err := csv.NewReader(strings.NewReader(r.Stdout)).ReadAll(); exitStatusOf(r) != c.status || format == "csv" && err != nil {
				t.Errorf("%v as %s: exit status %d, %v", c.args, format, exitStatusOf(r), err)
			}
		}
	}
	noError(t, hasLine(cmd.Try(t.Context(), "diff", "pods", "-n", ns).Stdout, "pod/web", "same", "unknown"))
	noError(t, hasLine(cmd.Try(t.Context(), "upgrade-check", "--to", "1.35").Stdout, "west", "unknown"))
	noError(t, httpGet(t, g.Config("", fleettest.Admin), fleet.ReportsPath+"/strict/images?namespace="+ns).expect(http.StatusServiceUnavailable))
	noError(t, hasLine(cmd.Run(t, "images", "-n", ns, "--clusters", "east"), "east", "pod/web"))
	check := cmd.Try(t.Context(), "cluster", "check", "-o", "csv")
	noError(t, errors.Join(hasLine(check.Stdout, "west,FAIL,reachable"), hasLine(check.Stdout, "east,ok,may list"), mentions(check.Stderr, "1 of 2", "west")))
}

// A member that is up may still refuse the gateway, fail a list, or answer with something else.
func TestReportsDoNotTakeARefusalForAnEmptyList(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	addConfigMap(t, east, ns, "flags", "")
	cmd := commandIn(t, ownGateway(t, eastAnd(front.Context())))
	for _, code := range []int{http.StatusForbidden, http.StatusInternalServerError, http.StatusOK} {
		undoSecrets, undoConfigMaps := front.Fail(fleettest.Lists("secrets"), code), front.Fail(fleettest.Lists("configmaps"), code)
		noError(t, hasLine(cmd.Try(t.Context(), "certs", "-n", ns).Stdout, "INCOMPLETE", "secrets in west"))
		noError(t, hasLine(cmd.Try(t.Context(), "diff", "cm", "-n", ns).Stdout, "configmap/flags", "same", "unknown"))
		undoSecrets()
		undoConfigMaps()
	}
	// A slow report says how far it is, and still ends with its answer.
	front.Delay(fleettest.Lists("configmaps"), 1500*time.Millisecond)
	awaitPrinted(t, cmd, 1, "OBJECT,east,west\nconfigmap/flags,same,missing\n", "diff", "cm", "-n", ns, "-o", "csv")
}

func TestDiffOfANamespace(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	owner := addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, west, ns, "flags", "")
	// made is generated in both clusters, and adopted only in east.
	addConfigMap(t, west, ns, "adopted", "")
	for _, made := range []struct {
		in   *fleettest.Member
		name string
	}{{east, "made"}, {west, "made"}, {east, "adopted"}} {
		addConfigMap(t, made.in, ns, made.name, "")
		editConfigMap(t, made.in, ns, made.name, `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"flags","controller":true,"uid":"`+string(owner.UID)+`"}]}}`)
	}
	diff := commandIn(t, gateway).With("diff", "cm,ns", "-n", ns, "-o", "csv") // other tests break other types
	rows := func(clusters, adopted, flags, namespace string) string {
		return "OBJECT," + clusters + "\nconfigmap/adopted," + adopted + "\nconfigmap/flags," + flags + "\nnamespace/" + ns + "," + namespace + "\n"
	}
	awaitPrinted(t, diff, 1, rows("east,west", "same,differs", "same,differs", "same,same"))
	awaitPrinted(t, diff, 0, rows("east,west", "same,same", "same,same", "same,same"), "--ignore", ".data['home']", "--ignore", "metadata.ownerReferences")
	for _, choice := range []string{"-l=env=staging", "--selector=cluster.fleetgate.dev/env!=prod,example.com/lab", "--clusters=env in (staging)"} {
		awaitPrinted(t, diff, 0, rows("west", "same", "same", "same"), choice)
	}
	noError(t, mentions(awaitPrinted(t, commandIn(t, gateway), 0, "Same in: east, west\n", "diff", "ns/"+ns).Stderr, "only the Namespace object", "diff -n "+ns))
}

func TestCertsNeverPrintAKey(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	pair, err := lab.CA.IssueUntil(time.Now().Add(48*time.Hour), "=cmd|\x1b[2J", "system:masters")
	noError(t, err)
	for name, certificate := range map[string][]byte{"both": slices.Concat(pair.Key, pair.Cert), "swapped": pair.Key} {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeTLS, Data: map[string][]byte{"tls.crt": certificate, "tls.key": pair.Key}}
		_, err := east.Client.CoreV1().Secrets(ns).Create(t.Context(), secret, metav1.CreateOptions{})
		noError(t, err)
	}
	own, err := lab.CA.IssueUntil(time.Now().Add(72*time.Hour), "the-gateway", "system:masters")
	noError(t, err)
	config := east.Config(fleettest.Admin)
	config.BearerToken, config.CertData, config.KeyData = "", own.Cert, own.Key
	cmd := commandIn(t, readyGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{fleettest.ContextOf("east", config)}}))
	for _, format := range []string{"table", "csv", "json", "yaml"} {
		out := cmd.Run(t, "certs", "--expiring", "5d", "-n", ns, "-o", format) + cmd.Run(t, "certs", "--expiring", "5d", "--types", "clusters", "-o", format)
		noError(t, mentions(out, "secret/both", "secret/swapped", "has no certificate", "cluster/east", "client certificate", "CN=the-gateway"))
		for _, key := range [][]byte{pair.Key, own.Key} {
			if strings.Contains(out, strings.Split(string(key), "\n")[1][16:]) || strings.Contains(out, base64.StdEncoding.EncodeToString(key)[:80]) || strings.Contains(out, "\x1b") {
				t.Errorf("%s has a key or a control character:\n%q", format, out)
			}
		}
	}
}

func TestSearchColumns(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	for _, m := range []*fleettest.Member{east, west} {
		meta := objectMeta(t, ns, "web", "")
		meta.Annotations = map[string]string{"a.b/c": map[string]string{"east": "10.0.0.1", "west": "=1+1"}[m.Name]}
		addPod(t, m, meta, "")
	}
	search := commandIn(t, gateway).With("search", "pods", "-n", ns)
	awaitPrinted(t, search, 0, "NAME,CLUSTER.LABELS.ENV,Note,SPEC.CONTAINERS.IMAGE\nweb@west,staging,'=1+1,shop/web:1\nweb@east,prod,10.0.0.1,shop/web:1\n",
		"--columns", "cluster.labels.env,Note:annotations['a.b/c'],.spec.containers[*].image", "--sort-by", "-cluster.labels.env", "-o", "csv",
		"--where", `now - timestamp(object.metadata.creationTimestamp) < duration("1h")`)
	awaitPrinted(t, search, 0, "pod/web@east\n", "--field-selector", ".metadata.annotations['a.b/c']=10.0.0.1", "--image", "docker.io/shop/web", "-o", "name")

	watch := search.Begin(t, "--watch", "--image", "shop/*", "--columns", "cluster.fleetgate.dev/env")
	watch.AwaitOutput(t, "web@west")
	addPod(t, east, objectMeta(t, ns, "later", ""), "")
	watch.AwaitOutput(t, "later@east   prod")
}

const idleDeployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: "shop/web:1"}]}}}}`

func TestImagesDoNotCountPodsThatTheCallerMayNotList(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	for m, resources := range map[*fleettest.Member]string{east: "deployments.apps,replicasets.apps,pods", west: "deployments.apps"} {
		kubectl := lab.Kubectl(t, m.Config(fleettest.Admin)).With("-n", ns)
		kubectl.Input("---\n"+idleDeployment).Run(t, "create", "--validate=false", "-f", "-")
		kubectl.Run(t, "create", "role", "list", "--verb=list", "--resource="+resources)
		kubectl.Run(t, "create", "rolebinding", "list", "--role=list", "--user="+user)
	}
	fleettest.Eventually(t, func() error {
		r := commandAs(t, "/fleet", user).Try(t.Context(), "images", "--types", "deploy,rs,pods")
		return errors.Join(hasLine(r.Stdout, "east", "deployment/web", " 0"), hasLine(r.Stdout, "west", "deployment/web", "unknown"),
			hasLine(r.Stdout, "INCOMPLETE: pods, replicasets.apps in west"), mentions(r.Stderr, "incomplete for west", "--types"))
	})
}

func TestDiffShowsAWorkloadThatIsScaledToZero(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	in := func(m *fleettest.Member) fleettest.Command {
		return lab.Kubectl(t, m.Config(fleettest.Admin)).With("-n", ns)
	}
	autoscale := func(m *fleettest.Member) {
		noError(t, httpSend(t, m.Config(fleettest.Admin), "POST", "/apis/autoscaling/v2/namespaces/"+ns+"/horizontalpodautoscalers",
			`{"metadata":{"name":"web"},"spec":{"scaleTargetRef":{"apiVersion":"apps/v1","kind":"Deployment","name":"web"},"maxReplicas":9}}`).expect(http.StatusCreated))
	}
	for _, m := range []*fleettest.Member{east, west} {
		in(m).Input("---\n"+idleDeployment).Run(t, "create", "--validate=false", "-f", "-")
	}
	autoscale(east)
	in(east).Run(t, "scale", "deploy/web", "--replicas=7")
	diff := commandIn(t, gateway).With("diff", "deploy", "-n", ns, "-o", "csv")
	awaitPrinted(t, diff, 0, "OBJECT,east,west\ndeployment/web,same,same\n")
	in(west).Run(t, "scale", "deploy/web", "--replicas=0")
	awaitPrinted(t, diff, 1, "OBJECT,east,west\ndeployment/web,same,differs\n")
	autoscale(west)
	awaitPrinted(t, diff, 1, "OBJECT,east,west\ndeployment/web,same,differs\n")
}

func TestDiffSeesATypeThatWasJustInstalled(t *testing.T) {
	t.Parallel()
	ns, group := newNamespace(t), uniqueName("new")+".example.test"
	cmd := commandIn(t, ownGateway(t, lab.Contexts()))
	addWidgetType(t, east, group, "v1")
	addWidget(t, east, group+"/v1", ns, "w", "{}")
	fleettest.Eventually(t, func() error { return mentions(string(httpGet(t, east.Config(fleettest.Admin), "/apis").body), group) })
	noError(t, hasLine(cmd.Try(t.Context(), "diff", "-n", ns, "--skip", "nosuchtype").Stdout, "widget."+group+"/w", "same", "missing"))

	// Another version of the type is a gap only once it has objects.
	addWidgetType(t, west, group, "v2")
	fleettest.Eventually(t, func() error {
		return mentions(string(httpGet(t, gateway.Config("/fleet", fleettest.Admin), "/apis").body), group+"/v2")
	})
	diff := commandIn(t, gateway).With("diff", "widgets."+group, "-n", ns, "-o", "csv")
	awaitPrinted(t, diff, 1, "OBJECT,east,west\nwidget."+group+"/w,same,missing\n")
	addWidget(t, west, group+"/v2", ns, "w", "{}")
	awaitPrinted(t, diff, 2, "OBJECT,east,west\nwidget."+group+"/w,same,unknown\n\"INCOMPLETE: widgets."+group+" in west: served as v2, and not as v1\",,\n")
}

func TestImagesWaitForAClusterThatIsStillSyncing(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	addPod(t, west, objectMeta(t, ns, "web", ""), "")
	cmd := commandIn(t, ownGateway(t, eastAnd(front.Context())))
	front.Delay(fleettest.Lists("pods"), 3*time.Second) // longer than a list waits
	noError(t, hasLine(cmd.Run(t, "images", "-n", ns), "west", "pod/web"))
}
