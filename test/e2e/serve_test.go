package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestServeEndsWithOneLineOnBadInput(t *testing.T) {
	t.Parallel()
	// A stopped gateway lends its arguments, and with them a free port and a usable data folder.
	stopped := ownGateway(t, nil)
	noError(t, stopped.Stop())
	broken := tempFile(t, "broken.kubeconfig", "clusters: [\n  - {name")
	missing := filepath.Join(t.TempDir(), "missing")
	_, busyPort, err := net.SplitHostPort(gateway.Address)
	noError(t, err)

	for name, c := range map[string]struct{ flag, value string }{
		"broken kubeconfig":  {"--members", broken},
		"missing kubeconfig": {"--members", missing},
		"missing token file": {"--token-auth-file", missing},
		"busy port":          {"--secure-port", busyPort},
		"locked data folder": {"--data-dir", gateway.DataDir},
	} {
		t.Run(name, func(t *testing.T) {
			stderr := strings.TrimSpace(lab.Fleetgate(t).With(stopped.Args...).Fail(t, c.flag+"="+c.value))
			if strings.Contains(stderr, "\n") || !strings.Contains(stderr, c.value) {
				t.Errorf("want one line that names %s, got:\n%s", c.value, stderr)
			}
		})
	}
	// The attempts on its port and folder left the running gateway alone.
	gateway.Kubectl(t, fleet.GatewayContext).Run(t, "get", "cluster", "east")
}

func TestServeIssuesAPrivateKubeconfigAndSaysHowToUseIt(t *testing.T) {
	t.Parallel()
	for _, path := range []string{gateway.DataDir, gateway.Kubeconfig()} {
		info, err := os.Stat(path)
		noError(t, err)
		if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v, want it private", path, info.Mode())
		}
	}
	kubectl := gateway.Kubectl(t, fleet.ReadContext)
	fleettest.Eventually(t, func() error {
		contexts := strings.Fields(kubectl.Run(t, "config", "get-contexts", "-o=name"))
		return sameNames(contexts, "fleet", "fleet-write", "gateway", "east", "west")
	})
	if got := strings.TrimSpace(kubectl.Run(t, "config", "current-context")); got != fleet.ReadContext {
		t.Errorf("the current context is %q", got)
	}

	var log string
	fleettest.Eventually(t, func() (err error) {
		log, err = gateway.Log()
		return errors.Join(err, hasLine(log, "kubectl", gateway.Kubeconfig()), hasLine(log, "2 of 2", "ready"))
	})
	if strings.Contains(log, lab.Token(fleettest.Admin)) {
		t.Error("the log holds a credential")
	}
}

func TestServeKeepsAcknowledgedChangesAcrossAKill(t *testing.T) {
	t.Parallel()
	g := ownGateway(t, lab.Contexts())
	// The old kubeconfig must keep working, so this client is made before the kill.
	issued, err := g.IssuedConfig(fleet.GatewayContext)
	noError(t, err)
	kubectl := lab.Kubectl(t, issued)
	kubectl.Input(pullCluster("kept")+"---"+pullCluster("dropped")+"---"+registryOf("kept", "{}", "{apiVersion: v1, kind: LimitRange}")).Run(t, "create", "-f", "-")
	kubectl.Run(t, "-n", "team", "create", "secret", "generic", "kept", "--from-literal=token=abc")
	kubectl.Run(t, "delete", "cluster", "dropped")
	noError(t, g.LabelCluster(t.Context(), "east", "env", "prod"))
	g.Kill()

	noError(t, g.Start(t.Context()))
	noError(t, httpGet(t, issued, clustersAPI).lists("east", "west", "kept"))
	noError(t, httpGet(t, issued, clustersAPI+"?labelSelector=env=prod").lists("east"))
	noError(t, httpGet(t, issued, registriesAPI).lists("kept"))
	if got := kubectl.Run(t, "-n", "team", "get", "secret", "kept", "-o=jsonpath={.data.token}"); got != "YWJj" {
		t.Errorf("the Secret holds %q after the kill", got)
	}
}

func TestServeKeepsItsStateInAnExternalEtcd(t *testing.T) {
	t.Parallel()
	args := []string{"--etcd-servers=" + lab.EtcdURL, "--etcd-prefix=/" + uniqueName("gateway")}
	first := ownGateway(t, nil, args...)
	first.Kubectl(t, fleet.GatewayContext).Input(pullCluster("shared")).Run(t, "create", "-f", "-")
	first.Kill()

	second := ownGateway(t, nil, args...)
	noError(t, httpGet(t, second.Config("", fleettest.Admin), clustersAPI).lists("shared"))
}

func TestServeShutsDownCleanlyWithOpenWatches(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	g := ownGateway(t, lab.Contexts())
	var watches []watch.Interface
	for _, path := range []string{"/fleet", "/clusters/east"} {
		watches = append(watches, watchConfigMaps(t, g.Config(path, fleettest.Admin), ns, metav1.ListOptions{}))
	}

	noError(t, g.Stop())
	for _, w := range watches {
		select {
		case event, open := <-w.ResultChan():
			if open {
				t.Errorf("a watch got %s %v, want a plain end", event.Type, event.Object)
			}
		case <-time.After(fleettest.Timeout):
			t.Error("a watch outlived the gateway")
		}
	}
	noError(t, g.Start(t.Context()))
}

func TestServeAuthenticates(t *testing.T) {
	t.Parallel()
	anonymous, stranger := gateway.Config("", fleettest.Bob), gateway.Config("", "stranger")
	anonymous.BearerToken = ""
	for _, path := range []string{"/readyz", "/livez"} {
		noError(t, httpGet(t, anonymous, path).expect(http.StatusOK))
	}
	for _, path := range []string{clustersAPI, "/metrics", fleet.ReportPath, "/fleet/api/v1/pods", "/fleet/api", "/clusters/east/version"} {
		if r := httpGet(t, anonymous, path); r.code != http.StatusUnauthorized && r.code != http.StatusForbidden {
			t.Errorf("%s without a credential: got %d", path, r.code)
		}
		httpGet(t, stranger, path).status(t, http.StatusUnauthorized)
	}

	// The members' authority is nothing to a gateway until --client-ca-file names it.
	pair, err := lab.CA.Issue("carol", "system:masters")
	noError(t, err)
	anonymous.CertData, anonymous.KeyData = pair.Cert, pair.Key
	if r := httpGet(t, anonymous, clustersAPI); r.code != http.StatusUnauthorized && r.code != http.StatusForbidden {
		t.Errorf("a certificate of another authority: got %d", r.code)
	}
	trusting := ownGateway(t, nil, "--client-ca-file="+tempFile(t, "ca.crt", string(lab.CA.PEM)))
	carol := trusting.Config("", fleettest.Bob)
	carol.BearerToken, carol.CertData, carol.KeyData = "", pair.Cert, pair.Key
	noError(t, httpGet(t, carol, clustersAPI).expect(http.StatusOK))

	// That authority also certifies the members' own parts.
	for _, names := range [][2]string{{"system:kube-controller-manager", "dev"}, {"node", "system:nodes"}} {
		pair, err := lab.CA.Issue(names[0], names[1])
		noError(t, err)
		carol.CertData, carol.KeyData = pair.Cert, pair.Key
		httpGet(t, carol, clustersAPI).status(t, http.StatusUnauthorized)
	}
}

func TestServeGivesOrdinaryUsersOnlyTheListOfClusters(t *testing.T) {
	t.Parallel()
	user := gateway.Config("", lab.NewUser())
	noError(t, httpGet(t, user, clustersAPI).lists("east", "west"))
	awaitCode(t, user, "/fleet/api/v1/pods", http.StatusForbidden)
	for _, path := range []string{"/api/v1/secrets", registriesAPI, fleet.ReportPath, "/fleet/api/v1/pods"} {
		httpGet(t, user, path).status(t, http.StatusForbidden)
	}
	for prefix, code := range map[string]int{"": http.StatusForbidden, "/fleet/write": http.StatusMethodNotAllowed} {
		httpSend(t, user, http.MethodDelete, prefix+clustersAPI+"/east?dryRun=All", "").status(t, code)
	}
	for _, path := range []string{"/api/v1/secrets", "/fleet/api/v1/pods", "/clusters/east/api/v1/pods"} {
		httpGet(t, user, path, "Impersonate-User", fleettest.Admin, "Impersonate-Group", "system:masters").status(t, http.StatusForbidden, "impersonate")
	}
}

func TestServeAuditsAndCountsTheInnerRequest(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	logPath := filepath.Join(t.TempDir(), "audit.log")
	policy := tempFile(t, "policy.yaml", `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  resources: [{group: "", resources: [limitranges, podtemplates]}]
`)
	g := ownGateway(t, lab.Contexts(), "--audit-policy-file="+policy, "--audit-log-path="+logPath)

	for prefix, resource := range map[string]string{"/fleet": "limitranges", "/clusters/east": "podtemplates"} {
		noError(t, httpGet(t, g.Config(prefix, fleettest.Admin), "/api/v1/namespaces/"+ns+"/"+resource).lists())
		fleettest.Eventually(t, func() error {
			log, err := os.ReadFile(logPath)
			if err != nil {
				return err
			}
			found := slices.ContainsFunc(strings.Split(string(log), "\n"), func(line string) bool {
				var e auditv1.Event
				return json.Unmarshal([]byte(line), &e) == nil && e.User.Username == fleettest.Admin && e.Verb == "list" &&
					strings.HasPrefix(e.RequestURI, prefix) && e.ObjectRef != nil && e.ObjectRef.Resource == resource && e.ObjectRef.Namespace == ns
			})
			if !found {
				return fmt.Errorf("no event for the list of %s under %s in:\n%s", resource, prefix, log)
			}
			return nil
		})
		var metrics string
		fleettest.Eventually(t, func() error {
			metrics = string(httpGet(t, g.Config("", fleettest.Admin), "/metrics").body)
			return hasLine(metrics, `resource="`+resource+`"`, `code="200"`)
		})
		if strings.Contains(metrics, ns) {
			t.Error("a metric's label holds a namespace, so their number has no bound")
		}
	}
}

func TestServeProfilesOnlyOnRequest(t *testing.T) {
	t.Parallel()
	noError(t, httpGet(t, gateway.Config("", fleettest.Admin), "/debug/pprof/heap").expect(http.StatusNotFound))
	g := ownGateway(t, nil, "--profiling")
	noError(t, httpGet(t, g.Config("", fleettest.Admin), "/debug/pprof/heap").expect(http.StatusOK))
	httpGet(t, g.Config("", fleettest.Bob), "/debug/pprof/heap").status(t, http.StatusForbidden)
}

func TestStatusCommand(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	for _, name := range []string{"a", "b", "c"} {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := east.Client.CoreV1().ServiceAccounts(ns).Create(t.Context(), account, metav1.CreateOptions{})
		noError(t, err)
	}
	awaitList(t, fleetView(gateway), "/api/v1/namespaces/"+ns+"/serviceaccounts", "a@east", "b@east", "c@east")
	if report := cachedType(t, gateway, "serviceaccounts"); report == nil || report.Objects < 3 || report.Bytes == 0 {
		t.Errorf("the report on service accounts is %+v", report)
	}

	out := lab.Fleetgate(t).Run(t, "status", "--kubeconfig="+gateway.Kubeconfig())
	noError(t, hasLine(out, "east", "Ready"))
	noError(t, hasLine(out, "west", "Ready"))
	noError(t, mentions(strings.ToLower(out), "serviceaccount", "objects"))

	missing := filepath.Join(t.TempDir(), "missing")
	noError(t, mentions(lab.Fleetgate(t).Fail(t, "status", "--kubeconfig="+missing), missing))
}

func TestVersionCommand(t *testing.T) {
	t.Parallel()
	noError(t, mentions(strings.ToLower(lab.Fleetgate(t).Run(t, "version")), "fleetgate"))
}
