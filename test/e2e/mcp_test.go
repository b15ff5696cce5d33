package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/mcp"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestToolsAnswerAlikeOnBothTransports(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	for _, m := range []*fleettest.Member{east, west} {
		addConfigMap(t, m, ns, "settings", "app=web")
		addPod(t, m, objectMeta(t, ns, "web-0", "app=web"), "")
	}
	addConfigMap(t, east, ns, "extra", "")
	editConfigMap(t, east, ns, "extra", `{"data":{"nginx.conf":"listen 80;\nroot /srv;\n"}}`)

	overBoth(t, gateway, lab.Token(fleettest.Admin), "", func(t *testing.T, a assistant) {
		listed, err := a.ListTools(t.Context(), nil)
		noError(t, err)
		var names []string
		for _, tool := range listed.Tools {
			if names = append(names, tool.Name); !tool.Annotations.ReadOnlyHint {
				t.Errorf("%s is not marked as read-only", tool.Name)
			}
		}
		noError(t, sameNames(names, "clusters", "search", "get", "problems", "why", "changes", "logs", "diff", "reports"))

		noError(t, hasLine(a.await(t, "clusters", `{}`, "No gaps.", "Clusters: 2"), "east | Ready", "env=prod"))
		expectNone(t, a.await(t, "clusters", `{"clusters":"env=staging"}`, "west"), "east")
		a.await(t, "search", `{"type":"po","labelSelector":"app=web","where":"object.metadata.namespace == '`+ns+`'"}`, "No gaps.", ns+" | web-0@east | 0/1 | Pending", "web-0@west")
		expectNone(t, a.await(t, "search", inNamespace(ns, `"type":"cm","name":"sett","clusters":"west","columns":"data.home"`), "settings@west | west"), "east")
		a.await(t, "search", inNamespace(ns, `"type":"cm","countBy":"cluster"`), "match: 3", "east | 2", "west | 1")
		a.await(t, "search", inNamespace(ns, `"type":"cm","limit":1,"orderBy":"-cluster"`), "settings@west", "LEFT OUT: 2 more objects match")
		a.await(t, "search", inNamespace(ns, `"type":"cm","where":"object.metadata.labels.app == 'web'"`), "INCOMPLETE", "gap: where failed on 1 object")
		a.await(t, "search", inNamespace(ns, `"type":"cm","name":"none"`), "No gaps.", "Nothing that you may see matches.")
		a.await(t, "search", `{"type":"cm","namespace":"all"}`, `no cluster is known to have the namespace "all"`)
		a.await(t, "changes", `{"object":"cm","namespace":"all"}`, `no cluster is known to have the namespace "all"`)
		expectNone(t, a.await(t, "search", inNamespace(ns, `"type":"cm","name":"none"`)), "known to have")
		a.await(t, "search", inNamespace(ns, `"type":"cm","name":null,"limit":null,"clusters":"*"`), "settings@east", "settings@west")
		a.await(t, "clusters", `{"clusters":"east west"}`, "Clusters: 2")
		a.await(t, "reports", `{"report":"access","user":"alice","group":"ops,dev"}`, "ops")
		text, _ := a.try(t, "get", inNamespace(ns, `"object":"cm/settings"`))
		expectNone(t, text, "@*")
		expectNone(t, a.await(t, "get", inNamespace(ns, `"object":"cm/settings@west"`), "kind: ConfigMap", "home: west"), "managedFields")
		a.await(t, "get", inNamespace(ns, `"object":"cm/extra","field":"data.nginx.conf"`), "\nlisten 80;\nroot /srv;\n")
		a.await(t, "get", inNamespace(ns, `"object":"pod/web-0@east","field":"spec.containers.image"`), "- shop/web:1")
		a.await(t, "changes", inNamespace(ns, `"object":"cm/extra"`), "configmap/extra@east")
		a.await(t, "diff", inNamespace(ns, `"object":"cm,pods"`), "same in all of them: 1 of 3", "configmap/extra: missing in west", "differs in west at data.home", "+  home: west")
		noError(t, hasLine(a.await(t, "reports", inNamespace(ns, `"report":"images","image":"shop/web"`), "No gaps."), "west", "pod/web-0"))
		a.await(t, "reports", inNamespace(ns, `"report":"certs","expiring":"1d"`), "Nothing that you may see expires")
		a.await(t, "reports", `{"report":"access","user":"alice"}`, "alice is in the group dev")
		a.await(t, "reports", `{"report":"upgrade-check","to":"1.35","clusters":"east"}`, "RESULT")

		for _, c := range [][3]string{
			{"search", `{}`, "the arguments of search are type, namespace"},
			{"search", `{"type":"pods","selector":"a=b"}`, "labelSelector"},
			{"search", `{"type":"pods","limit":"many"}`, "limit"},
			{"search", `{"type":"pods","limit":501}`, "from 1 to 500"},
			{"search", `{"type":"pods","namespace":"*"}`, "leave it out for all"},
			{"changes", `{"namespace":"a,b"}`, "leave it out for all"},
			{"get", inNamespace(ns, `"object":"cm/settings@wset"`), `the tool "clusters"`},
			{"search", `{"type":"podz"}`, `"podz"`},
			{"search", `{"type":"pods","where":"object."}`, "where"},
			{"search", `{"type":"pods","where":"` + strings.Repeat("x", 9000) + `"}`, "shorten them"},
			{"search", `{"type":"pods","clusters":"east,wset"}`, "its clusters are east, west"},
			{"search", `{"type":"pods","at":"soon"}`, "at: "},
			{"clusters", `{"clusters":"env=pord"}`, "prod, staging"},
			{"get", `{"object":"web"}`, "TYPE/NAME@CLUSTER"},
			{"get", `{"object":"cm/settings@west"}`, `give "namespace"`},
			{"get", inNamespace(ns, `"object":"cm/settings"`), "west"},
			{"get", inNamespace(ns, `"object":"cm/none@west"`), "not found"},
			{"get", inNamespace(ns, `"object":"cm/settings@west","field":"data.hom"`), "choose one of home"},
			{"changes", `{"since":"yesterday"}`, "since"},
			{"changes", `{"clusters":"wset"}`, "its clusters are east, west"},
			{"diff", `{}`, `give a "namespace"`},
			{"reports", `{"report":"revert"}`, "access, certs, images, upgrade-check"},
			{"reports", `{"report":"certs","image":"nginx"}`, "it takes namespace, expiring"},
		} {
			a.refuses(t, c[0], c[1], c[2])
		}
	})

	t.Run("a view's scope", func(t *testing.T) {
		overBoth(t, gateway, lab.Token(fleettest.Admin), "/only/example.com_lab=yes,env=prod", func(t *testing.T, a assistant) {
			expectNone(t, a.await(t, "clusters", `{}`, "east")+a.await(t, "search", inNamespace(ns, `"type":"cm"`), "settings@east")+
				a.await(t, "changes", inNamespace(ns, `"object":"cm"`), "extra@east"), "west")
			a.refuses(t, "get", inNamespace(ns, `"object":"cm/settings@west"`), "west")
			if text, _ := a.try(t, "search", inNamespace(ns, `"type":"cm","clusters":"west"`)); strings.Contains(text, "settings") {
				t.Errorf("an argument has widened the view:\n%s", text)
			}
		})
	})
	t.Run("an older client", func(t *testing.T) {
		newAssistant(t, httpTransport(t, gateway.Config(mcp.Path, fleettest.Admin)), &sdk.ClientSessionOptions{ProtocolVersion: "2025-06-18"}).await(t, "clusters", `{}`, "east")
	})
}

func TestToolsFindTheCauseOfACrash(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	g := ownGateway(t, lab.Contexts(), recording, "--problems=true")
	awaitRecording(t, g)
	for _, m := range []*fleettest.Member{west, east} {
		addConfigMap(t, m, ns, "settings", "")
		secret := &corev1.Secret{ObjectMeta: objectMeta(t, ns, "login", ""), StringData: map[string]string{"password": planted + m.Name}}
		_, err := m.Client.CoreV1().Secrets(ns).Create(t.Context(), secret, metav1.CreateOptions{})
		noError(t, err)
		kubelet := m.NewKubelet(t, uniqueName("node"))
		pod, err := kubelet.RunPod(t.Context(), &corev1.Pod{ObjectMeta: objectMeta(t, ns, "web", "app=web"), Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "main", Image: "shop/web:1", EnvFrom: []corev1.EnvFromSource{
				{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}},
				{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "login"}}},
			},
		}}}})
		noError(t, err)
		log := kubelet.Log(ns, "web", "main")
		log.Print("starting in " + m.Name)
		status := &pod.Status.ContainerStatuses[0]
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		if m == east {
			editConfigMap(t, east, ns, "settings", `{"data":{"port":"80800"}}`)
			log.Print("\x1b[2Jbad port " + strings.Repeat("!", 100_000))
			log.Exit()
			pod.Status.Conditions[0].Status, status.Ready, status.RestartCount = corev1.ConditionFalse, false, 3
			status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
			status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", ContainerID: status.ContainerID, FinishedAt: metav1.Now()}
		}
		_, err = m.Client.CoreV1().Pods(ns).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
		noError(t, err)
	}

	overBoth(t, g, lab.Token(fleettest.Admin), "", func(t *testing.T, a assistant) {
		a.await(t, "problems", inNamespace(ns, `"reasons":"CrashLoopBackOff"`), "east", "pod/web", "CrashLoopBackOff")
		expectNone(t, a.await(t, "problems", inNamespace(ns, `"reasons":"CrashLoopBackOff","clusters":"west","eachCluster":true`)), "pod/web")
		a.await(t, "why", inNamespace(ns, `"object":"pod/web@east"`), `\x1b[2Jbad port`, "data.port: <none> -> 80800", "Differences from", "secret/login")
		a.await(t, "why", inNamespace(ns, `"object":"secret/login@east"`), "secret/login@east")
		a.await(t, "logs", inNamespace(ns, `"labelSelector":"app=web"`), "No gaps.", "web@west main | starting in west", `web@east main | \x1b[2Jbad port`, "the ends of long texts")
		expectNone(t, a.await(t, "logs", inNamespace(ns, `"object":"pod/web@east","previous":true,"grep":"^start"`), "starting in east", "before the last 2000"), "west", "bad port")
		a.refuses(t, "problems", `{"reasons":"Broken"}`, "CrashLoopBackOff")
		a.refuses(t, "why", inNamespace(ns, `"object":"pod/none@east"`), "none")
		a.refuses(t, "why", `{"object":"pod/web@east"}`, "namespace")
		a.refuses(t, "logs", `{}`, "deploy/web")
		a.refuses(t, "logs", `{"labelSelector":"app=web","grep":"("}`, "regular expression")
	})
	t.Run("a caller who may read only the pods of east", func(t *testing.T) {
		grantRule(t, east, ns, userSubject(user), rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get", "list", "watch"}})
		a := overHTTP(t, g.Config(mcp.Path, user))
		a.await(t, "problems", inNamespace(ns, `"reasons":"CrashLoopBackOff"`), "pod/web")
		expectNone(t, a.await(t, "why", inNamespace(ns, `"object":"pod/web@east"`), "INCOMPLETE", "CrashLoopBackOff"), "bad port", "80800")
		text, _ := a.try(t, "logs", inNamespace(ns, `"labelSelector":"app=web"`))
		noError(t, mentions(text, "pods/log"))
		expectNone(t, text, "No gaps", "starting")
	})
}

func TestToolsKeepToTheirSize(t *testing.T) {
	t.Parallel()
	ns, a := newNamespace(t), overHTTP(t, gateway.Config(mcp.Path, fleettest.Admin))
	for _, m := range []*fleettest.Member{east, west} {
		var keys strings.Builder
		for i := range 1000 {
			fmt.Fprintf(&keys, `,"key-%03d":"a value of %s"`, i, m.Name)
		}
		addConfigMap(t, m, ns, "huge", "")
		editConfigMap(t, m, ns, "huge", `{"data":{"a-line":"`+strings.Repeat("é", 100_000)+m.Name+`"`+keys.String()+`}}`)
	}
	// Following the answers' own advice reads all of it.
	for field, want := range map[string]string{"": "key-999: a value of east", "data.a-line": "ééeast"} {
		read := ""
		for skip := "0"; ; {
			text := a.await(t, "get", inNamespace(ns, `"object":"cm/huge@east","field":"`+field+`","skipLines":`+skip))
			next := regexp.MustCompile(`did not fit.*"skipLines": (\d+)`).FindStringSubmatch(text)
			if read += text; next == nil {
				break
			}
			skip = next[1]
		}
		if noError(t, mentions(read, want)); field == "" && strings.Count(read, "a value of east") != 1000 || field != "" && strings.Count(read, "é") != 100_000 {
			t.Errorf("the parts of the field %q lack something, or repeat it", field)
		}
	}
	a.await(t, "search", inNamespace(ns, `"type":"cm","columns":"data.a-line"`), "huge@west", "LEFT OUT: the ends of long texts", "more bytes]")
	a.await(t, "diff", inNamespace(ns, `"object":"cm/huge"`), "differs in west", "lines did not fit")

	// The gateway holds a whole reply, within the memory of one request.
	small := overHTTP(t, ownGateway(t, lab.Contexts(), "--max-request-memory=8Mi").Config(mcp.Path, fleettest.Admin))
	small.await(t, "search", inNamespace(ns, `"type":"cm"`), "huge@east")
	small.refuses(t, "diff", inNamespace(ns, `"object":"cm/huge"`), "--max-request-memory")
}

func TestToolsHideCredentialsAndNameGaps(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	relay, throughRelay := west.NewRelay(t)
	g := ownGateway(t, eastAnd(throughRelay), recording, "--record-types=secrets", "--problems=true")
	awaitRecording(t, g)
	for i, m := range []*fleettest.Member{east, east, west} {
		lab.Kubectl(t, m.Config(fleettest.Admin)).Input(fmt.Sprintf(
			`{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: %s, labels: {app: db}, annotations: {copy: %s}}, stringData: {password: %[2]s-%d}}`, ns, planted, i),
		).Run(t, "apply", "--validate=false", "-f", "-")
	}
	addConfigMap(t, west, ns, "settings", "")

	// Each call checks its answer for the planted value.
	overBoth(t, g, lab.Token(fleettest.Admin), "", func(t *testing.T, a assistant) {
		a.await(t, "get", inNamespace(ns, `"object":"secret/db@east"`), "password: (hidden)", "copy: (hidden)")
		a.await(t, "get", inNamespace(ns, `"object":"Secret.v1./db@east","field":"data.password"`), "hidden")
		a.await(t, "search", inNamespace(ns, `"type":"secrets","labelSelector":"app=db","fieldSelector":"type=Opaque","name":"d"`), "db@east | Opaque | 1")
		a.await(t, "search", inNamespace(ns, `"type":"secrets","countBy":"type,metadata.labels.app"`), "Opaque | db | 2")
		a.await(t, "diff", inNamespace(ns, `"object":"secret/db"`), "(hidden value 2)")
		a.await(t, "changes", inNamespace(ns, `"object":"secret/db"`), "updated")
		a.await(t, "why", inNamespace(ns, `"object":"secret/db@east"`), "secret/db@east")
		for _, oracle := range []string{
			`"where":"object.data.password.startsWith('c')"`, `"fieldSelector":"data.password=YQ=="`, `"columns":"data"`, `"columns":"type,X:.data.password"`, `"columns":"metadata"`,
			`"columns":"metadata.labels.a:data"`, `"columns":"annotations['copy']"`, `"orderBy":"-data.password"`, `"countBy":"metadata.annotations.copy"`, `"sum":"data.password"`,
		} {
			a.refuses(t, "search", inNamespace(ns, `"type":"secret",`+oracle), "values of Secrets are hidden")
		}
		a.refuses(t, "get", inNamespace(ns, `"object":"secret/db@*"`), "one object")
		a.refuses(t, "get", `{"object":"ns/`+ns+`/secrets/db@east"}`, "TYPE/NAME")
		a.refuses(t, "search", inNamespace(ns+"/secrets", `"type":"cm"`), "one namespace")
	})

	t.Run("a cluster is down", func(t *testing.T) {
		a := overHTTP(t, g.Config(mcp.Path, fleettest.Admin))
		a.await(t, "search", inNamespace(ns, `"type":"cm"`), "No gaps.", "settings@west")
		relay.Refuse()
		a.await(t, "clusters", `{}`, "west | NotReady")
		a.await(t, "search", inNamespace(ns, `"type":"cm"`), "INCOMPLETE", "gap: west", "settings@west")
		a.await(t, "get", inNamespace(ns, `"object":"cm/settings@west"`), "INCOMPLETE", "gap: west", "home: west")
		a.await(t, "search", inNamespace(ns, `"type":"cm","countBy":"cluster"`), "INCOMPLETE", "gap: west")
		a.await(t, "diff", inNamespace(ns, `"object":"secret/db"`), "INCOMPLETE", "not read in west")
		noError(t, hasLine(a.await(t, "changes", inNamespace(ns, `"object":"cm"`), "INCOMPLETE"), "gap: ", "west"))
		text := a.await(t, "reports", inNamespace(ns, `"report":"images"`), "INCOMPLETE")
		noError(t, hasLine(text, "gap: ", "west"))
		expectNone(t, text, "Nothing found")
	})

	t.Run("a Cluster has a login", func(t *testing.T) {
		plantInObjects(t, g.Kubectl(t, fleet.GatewayContext), refusingProxy(t))
		a := overHTTP(t, g.Config(mcp.Path, fleettest.Admin))
		a.await(t, "clusters", `{}`, "stored | NotReady: ", "proxy")
		a.await(t, "changes", `{"object":"clusters"}`, "stored")
		a.await(t, "problems", `{"clusters":"stored"}`, "stored")
		a.await(t, "why", `{"object":"cluster/stored"}`, "proxy")
		a.refuses(t, "get", `{"object":"cluster/stored"}`, `use the tool "clusters"`)
		a.refuses(t, "search", `{"type":"clusters"}`, `use the tool "clusters"`)
		a.refuses(t, "search", `{"type":"absentclusters"}`, "absentclusters")
		a.refuses(t, "diff", `{"object":"cluster/stored"}`, "cluster")
	})
}

func TestToolsActAsTheCaller(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	auditing, awaitAudit := audited(t)
	g := ownGateway(t, lab.Contexts(), auditing...)
	for _, m := range []*fleettest.Member{east, west} {
		addConfigMap(t, m, ns, "settings", "")
		addPod(t, m, objectMeta(t, ns, "web-0", ""), "")
	}
	grantConfigMaps(t, east, ns, user)
	seesEastAlone := func(t *testing.T, a assistant) {
		expectNone(t, a.await(t, "search", inNamespace(ns, `"type":"cm"`), "settings@east"), "west")
		a.await(t, "get", inNamespace(ns, `"object":"cm/settings@east"`), "home: east")
		a.refuses(t, "get", inNamespace(ns, `"object":"cm/settings@west"`), "west")
	}

	overBoth(t, g, lab.Token(user), "", func(t *testing.T, a assistant) {
		seesEastAlone(t, a)
		a.refuses(t, "search", inNamespace(ns, `"type":"pods"`), "forbidden", user)
		a.refuses(t, "reports", `{"report":"access","user":"alice"}`, "forbidden")
		expectNone(t, a.await(t, "diff", inNamespace(ns, `"object":"cm/settings"`), "INCOMPLETE"), "home: west")
	})
	awaitAudit(`"username":"`+user+`"`, `"requestURI":"/mcp"`)

	t.Run("impersonation", func(t *testing.T) {
		cfg := g.Config(mcp.Path, fleettest.Admin)
		cfg.Impersonate.UserName = user
		seesEastAlone(t, overHTTP(t, cfg))
		awaitAudit(`"username":"admin"`, `"impersonatedUser":{"username":"`+user, `"userAgent":"`+mcp.UserAgent, `"verb":"get"`, `"resource":"configmaps"`, `"name":"settings"`)
		httpSend(t, g.Config("", fleettest.Bob), "POST", mcp.Path, "{}", "Impersonate-User", user).status(t, http.StatusForbidden, "impersonate")
	})
	t.Run("a restricted certificate, until it is revoked", func(t *testing.T) {
		cfg := newCertificate(t, g, "helper", "--group=system:masters", "--read-only", "--clusters=east")
		cfg.Host += mcp.Path
		a := overHTTP(t, cfg)
		seesEastAlone(t, a)
		expectNone(t, a.await(t, "clusters", `{}`, "east"), "west")
		a.refuses(t, "search", inNamespace(ns, `"type":"secrets"`), "read-only")
		adminCLI(t, g).Run(t, "user", "revoke", "helper")
		if _, err := a.CallTool(t.Context(), &sdk.CallToolParams{Name: "clusters"}); err == nil || !strings.Contains(err.Error(), "Unauthorized") {
			t.Errorf("a revoked caller got %v", err)
		}
	})
	t.Run("a hub's rights", func(t *testing.T) {
		h := sharedHub(t)
		grantConfigMaps(t, west, ns, user)
		h.grant(t, user, hubRule("clusters/proxy", []string{"get"}, "east"))
		seesEastAlone(t, overHTTP(t, h.Gateway.Config(mcp.Path, user)))
	})
}

// toolCall is the body of a request that calls a tool without any handshake, and toolHeaders are its headers.
func toolCall(tool, arguments string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + tool + `","arguments":` + arguments + `}}`
}

var toolHeaders = []string{"Accept", "application/json, text/event-stream"}

func TestMCPRouteKeepsNoSessionAndRefusesBadRequests(t *testing.T) {
	t.Parallel()
	admin, call := gateway.Config("", fleettest.Admin), toolCall("search", `{"type":"namespaces","name":"kube-system"}`)
	post := func(user, body string, headers ...string) httpReply {
		return httpSend(t, gateway.Config("", user), "POST", mcp.Path, body, append(headers, toolHeaders...)...)
	}
	// A call needs nothing that an earlier request has left behind, so any replica can answer it.
	begun := post(fleettest.Admin, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	if noError(t, begun.expect(http.StatusOK)); begun.header.Get("Mcp-Session-Id") != "" {
		t.Error("the gateway has begun a session")
	}
	noError(t, mentions(string(post(fleettest.Admin, call, "Mcp-Session-Id", "mine").body), "kube-system@east"))
	noError(t, mentions(string(post(fleettest.Bob, call, "Mcp-Session-Id", "mine").body), `"isError":true`, "forbidden"))

	noError(t, httpSend(t, bearing(gateway, "", ""), "POST", mcp.Path, call, toolHeaders...).expect(http.StatusUnauthorized))
	post(fleettest.Admin, call, "Origin", "https://example.com").status(t, http.StatusForbidden, "another origin")
	post(fleettest.Admin, call, "Sec-Fetch-Site", "cross-site").status(t, http.StatusForbidden, "another origin")
	post(fleettest.Admin, " ["+call+"]").status(t, http.StatusBadRequest, "batch")
	post(fleettest.Admin, call+strings.Repeat(" ", 64<<10)).status(t, http.StatusRequestEntityTooLarge, "65536")
	noError(t, post(fleettest.Admin, "{").expect(http.StatusBadRequest))
	httpGet(t, admin, mcp.Path).status(t, http.StatusMethodNotAllowed, "use POST")
	httpSend(t, admin, "POST", mcp.Path+"/sse", call).status(t, http.StatusNotFound, "/mcp/only/SELECTOR")
}

func TestMCPCommandOutlastsItsGateway(t *testing.T) {
	t.Parallel()
	g, kubeconfig := ownGateway(t, lab.Contexts()), filepath.Join(t.TempDir(), "kubeconfig")
	g.Kill()
	a := overStdio(t, "--kubeconfig="+kubeconfig, "--context=west")
	a.refuses(t, "clusters", `{}`, "load the kubeconfig")
	noError(t, os.Symlink(g.Kubeconfig(), kubeconfig))
	a.refuses(t, "clusters", `{}`, `is "fleetgate serve" running?`)
	a.refuses(t, "search", `{"type":"pods"}`, `is "fleetgate serve" running?`)
	noError(t, g.Start(t.Context()))
	expectNone(t, a.await(t, "clusters", `{}`, "west | Ready"), "east")
	noError(t, a.Close())
}
