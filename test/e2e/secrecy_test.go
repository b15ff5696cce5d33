package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestCredentialsStayPrivate(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Add(1) }))
	defer plain.Close()
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{lab.EtcdURL}})
	noError(t, err)
	defer func() { _ = etcd.Close() }()
	prefix := "/" + uniqueName("private")
	_, err = etcd.Put(t.Context(), prefix+"/cluster.karmada.io/clusters/plain", fmt.Sprintf(`{"kind":"Cluster","apiVersion":"cluster.karmada.io/v1alpha1",
		"metadata":{"name":"plain","uid":"1"},"spec":{"syncMode":"Push","apiEndpoint":%q,"secretRef":{"namespace":"team","name":"login"}}}`, plain.URL))
	noError(t, err)
	storage := []string{"--etcd-servers=" + lab.EtcdURL, "--etcd-prefix=" + prefix}
	g := ownGateway(t, nil, storage...)
	admin, bob := g.Kubectl(t, fleet.GatewayContext), lab.Kubectl(t, g.Config("", fleettest.Bob))
	plantInObjects(t, admin, refusingProxy(t))

	t.Run("a stored http endpoint is sent nothing", func(t *testing.T) {
		fleettest.Eventually(t, func() error {
			return mentions(admin.Run(t, "get", "cluster", "plain", "-o=jsonpath={.status.conditions}"), "clear text", "https://")
		})
		httpGet(t, g.Config("/clusters/plain", fleettest.Admin), "/version").status(t, http.StatusServiceUnavailable, "clear text")
		if n := asked.Load(); n > 0 {
			t.Errorf("it got %d requests", n)
		}
	})

	t.Run("no route shows a proxy's login", func(t *testing.T) {
		fleettest.Eventually(t, func() error { _, err := g.ReadyCondition(t.Context(), "stored"); return err })
		for _, path := range []string{
			clustersAPI, clustersAPI + "/stored", clustersAPI + "?watch=1&timeoutSeconds=1", "/fleet" + clustersAPI,
			"/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy" + clustersAPI,
			"/apis/cluster.core.oam.dev/v1alpha1/clustergateways", "/apis/cluster.core.oam.dev/v1alpha1/virtualclusters",
		} {
			r := httpGet(t, g.Config("", fleettest.Bob), path)
			noError(t, mentions(string(r.body), `"name":"stored"`))
			expectNoCredential(t, path, string(r.body), planted)
		}
		expectNoCredential(t, "describe", bob.Run(t, "describe", "cluster", "stored"), planted)
		expectNoCredential(t, "cluster list", lab.Fleetgate(t).Run(t, "cluster", "list", "-o=yaml", "--data-dir="+g.DataDir), planted)
	})

	t.Run("a round trip stores nothing redacted", func(t *testing.T) {
		for i, write := range [][]string{{"replace"}, {"apply"}, {"apply", "--server-side", "--force-conflicts"}} {
			var c map[string]any
			noError(t, json.Unmarshal([]byte(bob.Run(t, "get", "cluster", "stored", "-o=json")), &c))
			region := fmt.Sprint("r", i)
			c["spec"].(map[string]any)["region"] = region
			delete(c["metadata"].(map[string]any), "resourceVersion") // the gateway writes the status meanwhile
			edited, _ := json.Marshal(c)
			fleettest.Eventually(t, func() error {
				return admin.Input(string(edited)).With(write...).Try(t.Context(), "--validate=false", "-f", "-").Err
			})
			stored := admin.Run(t, "get", "cluster", "stored", "-o=json")
			if mentions(stored, region, `"http://me:`+planted, `"X-Key": "`+planted) != nil || strings.Contains(stored, fleet.Redacted) {
				t.Fatalf("%s stored %s", write, stored)
			}
		}
	})

	t.Run("a redirected credential is private", func(t *testing.T) {
		folder := "--data-dir=" + g.DataDir
		for _, args := range [][]string{
			{"kubeconfig", folder}, {"kubeconfig", "--user=ann", folder}, append([]string{"backup", "-"}, storage...),
			{"cluster", "invite", "edge", folder}, {"cluster", "invite", "edge", "-o=token", folder},
			{"search", "secrets", "-n=default", "-o=yaml", "--data-dir=" + gateway.DataDir},
		} {
			out, err := os.Create(filepath.Join(t.TempDir(), "out"))
			noError(t, err)
			noError(t, out.Chmod(0o644))
			cmd := exec.CommandContext(t.Context(), lab.Fleetgate(t).Program, args...)
			cmd.Stdout = out
			noError(t, cmd.Run())
			info, err := out.Stat()
			noError(t, err)
			noError(t, out.Close())
			if info.Mode().Perm() != 0o600 || info.Size() == 0 {
				t.Errorf("%q left %d bytes with the mode %v", args, info.Size(), info.Mode())
			}
		}
	})
}

func TestWriteIsAuditedWithOneNameAndNoBody(t *testing.T) {
	t.Parallel()
	ns, logPath := newNamespace(t), filepath.Join(t.TempDir(), "audit.log")
	policy := tempFile(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [{level: RequestResponse, namespaces: ["+ns+"]}]")
	g := ownGateway(t, lab.Contexts(), "--audit-policy-file="+policy, "--audit-log-path="+logPath)
	cfg, inWest, data := fleetView(g, "/write"), configMapsPath(ns+"@west"), `"data":{"k":"`+planted+`"}}`
	noError(t, httpSend(t, cfg, "POST", configMapsPath(ns), `{"metadata":{"name":"a","labels":{"fleetgate.dev/cluster":"west"}},`+data).expect(201))
	noError(t, httpSend(t, cfg, "POST", inWest, `{"metadata":{"name":"a"},`+data).expect(409))
	noError(t, httpSend(t, cfg, "PUT", inWest+"/a", `{"metadata":{"name":"a"},`+data).expect(200))
	noError(t, httpSend(t, cfg, "PATCH", configMapsPath(ns)+"/a@west", "{"+data, "Content-Type", mergePatchType).expect(200))
	noError(t, httpGet(t, cfg, configMapsPath(ns)+"/a").expect(200))
	noError(t, httpGet(t, g.Config("/clusters/west", fleettest.Admin), configMapsPath(ns)+"/a").expect(200))
	noError(t, httpSend(t, g.Config("/fleet/write", fleettest.Bob), "DELETE", configMapsPath(ns)+"/a@west", "").expect(403))
	noError(t, httpSend(t, cfg, "POST", "/apis/rbac.authorization.k8s.io/v1/namespaces/"+ns+"@west/roles", `{"metadata":{"name":"a@east"}}`).expect(201))
	noError(t, httpGet(t, cfg, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+ns+"@west/roles/a@east").expect(200))
	noError(t, httpGet(t, cfg, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+ns+"/roles/a@east@west").expect(200))
	fleettest.Eventually(t, func() error {
		log, _ := os.ReadFile(logPath)
		var got []string
		for line := range strings.Lines(string(log)) {
			var e auditv1.Event
			if err := json.Unmarshal([]byte(line), &e); err != nil {
				return err
			}
			if e.RequestObject != nil || e.ResponseObject != nil || strings.Contains(line, planted) || e.ObjectRef.Namespace != ns || e.Annotations[fleet.ClusterLabel] != "west" {
				t.Fatalf("want no body, and the namespace %s in west, got %s", ns, line)
			}
			got = append(got, fmt.Sprint(e.Verb, " ", e.ObjectRef.Name, " ", e.ResponseStatus.Code))
		}
		return sameNames(got, "create a 201", "create a 409", "update a 200", "patch a 200", "get a 200", "get a 200", "delete a 403",
			"create a@east 201", "get a@east 200", "get a@east 200")
	})
}
