package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"reflect"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// These have every field of Karmada's two kinds. The registry breaks rules that came after it was stored.
const (
	storedCluster = `{"kind":"Cluster","apiVersion":"cluster.karmada.io/v1alpha1",
"metadata":{"name":"old","uid":"0b1f6f0e-6d0a-4c57-9a55-0d3c1f3a7e01","generation":3,"creationTimestamp":"2024-03-01T10:00:00Z",
 "labels":{"env":"prod"},"annotations":{"note":"kept"},"finalizers":["karmada.io/cluster-controller"]},
"spec":{"id":"5e1d","syncMode":"Push","apiEndpoint":%q,"secretRef":{"namespace":"default","name":"east"},
 "impersonatorSecretRef":{"namespace":"default","name":"east"},"insecureSkipTLSVerification":true,
 "proxyURL":"http://127.0.0.1:1","proxyHeader":{"X-Team":"a,b"},"provider":"own","region":"north","zones":["a","b"],
 "taints":[{"key":"cluster.karmada.io/not-ready","value":"x","effect":"NoExecute","timeAdded":"2024-03-02T10:00:00Z"}],
 "resourceModels":[{"grade":0,"ranges":[{"name":"cpu","min":"0","max":"2"}]},{"grade":1,"ranges":[{"name":"cpu","min":"2","max":"9223372036854775807"}]}]},
"status":{"kubernetesVersion":"v1.29.0","apiEnablements":[{"groupVersion":"v1","resources":[{"name":"pods","kind":"Pod"}]}],
 "conditions":[{"type":"Ready","status":"True","lastTransitionTime":"2024-03-01T10:00:05Z","reason":"ClusterReady","message":"fine"}],
 "nodeSummary":{"totalNum":3,"readyNum":2},"remedyActions":["TrafficControl"],
 "resourceSummary":{"allocatable":{"cpu":"12"},"allocating":{"cpu":"100m"},"allocated":{"memory":"1Gi"},"allocatableModelings":[{"grade":0,"count":0},{"grade":1,"count":3}]}}}`
	storedRegistry = `{"kind":"ResourceRegistry","apiVersion":"search.karmada.io/v1alpha1",
"metadata":{"name":"old","uid":"0b1f6f0e-6d0a-4c57-9a55-0d3c1f3a7e02","creationTimestamp":"2024-03-01T10:00:00Z","labels":{"env":"prod"}},
"spec":{"targetCluster":{"labelSelector":{"matchLabels":{"env":"prod"}},"clusterNames":["old"],"exclude":["older"],
  "fieldSelector":{"matchExpressions":[{"key":"region","operator":"In","values":["south"]}]}},
 "resourceSelectors":[{"apiVersion":"v1","kind":"Pod","namespace":"Not_A_Name"}],
 "backendStore":{"openSearch":{"addresses":["search:9200"],"secretRef":{"namespace":"default","name":"search"}}}}}`
)

func TestHubOpensKarmadasEtcdWithItsFlags(t *testing.T) {
	t.Parallel()
	h, prefix := sharedHub(t), "/"+uniqueName("karmada")
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{lab.EtcdURL}})
	noError(t, err)
	defer func() { _ = etcd.Close() }()
	kinds := []struct{ key, path, stored string }{
		{prefix + "/cluster.karmada.io/clusters/old", hubClusters + "/old", fmt.Sprintf(storedCluster, east.URL())},
		{prefix + "/search.karmada.io/resourceRegistries/old", "/apis/search.karmada.io/v1alpha1/resourceregistries/old", storedRegistry},
	}
	for _, k := range kinds {
		_, err := etcd.Put(t.Context(), k.key, k.stored)
		noError(t, err)
	}

	pair, err := lab.CA.Issue("karmada")
	noError(t, err)
	g := h.NewGateway(t, fleettest.GatewayOptions{Args: []string{
		"--authentication-kubeconfig=" + h.Kubeconfig, "--authorization-kubeconfig=" + h.Kubeconfig,
		"--etcd-servers=" + lab.EtcdURL, "--etcd-prefix=" + prefix, "--bind-address=127.0.0.1", "--tls-min-version=VersionTLS13",
		"--tls-cert-file=" + tempFile(t, "tls.crt", string(pair.Cert)+string(lab.CA.PEM)), "--tls-private-key-file=" + tempFile(t, "tls.key", string(pair.Key)),
		"--audit-log-path=-", "--audit-log-maxage=0", "--audit-log-maxbackup=0", "--logging-format=json",
		"--kube-api-qps=40", "--kube-api-burst=60", "--cluster-api-qps=40", "--cluster-api-burst=60",
		"--enable-pprof", "--profiling-bind-address=127.0.0.1:0", "--enable-priority-and-fairness=true", "--disable-search", "--disable-proxy",
		"--feature-gates=Failover=true,CustomizedClusterResourceModeling=false,AllAlpha=false", "--cluster-status=false",
	}})
	admin := g.Config("", fleettest.Admin)
	awaitCode(t, admin, "/clusters/old/version", http.StatusServiceUnavailable) // known, and behind a closed port

	for _, k := range kinds {
		r := httpSend(t, admin, http.MethodPatch, k.path, `{"metadata":{"labels":{"seen":"yes"}}}`, "Content-Type", "application/merge-patch+json")
		noError(t, r.expect(http.StatusOK))
		now, err := etcd.Get(t.Context(), k.key)
		noError(t, err)
		for _, text := range [][]byte{r.body, now.Kvs[0].Value} {
			var want, got map[string]any
			noError(t, json.Unmarshal([]byte(k.stored), &want))
			noError(t, json.Unmarshal(text, &got))
			noError(t, unstructured.SetNestedField(want, "yes", "metadata", "labels", "seen"))
			unstructured.RemoveNestedField(got, "metadata", "resourceVersion")
			if want["status"] == nil {
				delete(got, "status") // the gateway reports on a registry
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("after an update, %s is\n%s\nand was\n%s", k.path, text, k.stored)
			}
		}
	}

	httpGet(t, admin, "/apis/search.karmada.io/v1alpha1/search/cache/api/v1/pods").status(t, http.StatusNotFound, "--disable-search")
	httpGet(t, admin, hubFleet+"/api").status(t, http.StatusNotFound, "--disable-proxy")
	noError(t, httpGet(t, admin, "/debug/pprof/goroutine").expect(http.StatusOK))
	made := httpSend(t, admin, http.MethodPost, hubClusters+"?dryRun=All", `{"metadata":{"name":"new"},"spec":{"syncMode":"Pull"}}`)
	noError(t, made.expect(http.StatusCreated))
	if mentions(string(made.body), "resourceModels") == nil {
		t.Errorf("a new Cluster has resource models: %s", made.body)
	}

	// In a container, the default data folder may be impossible to make, or have no home to be in.
	noError(t, g.Stop())
	args := append(g.Args[:1:1], g.Args[2:]...)
	for _, env := range [][]string{{"HOME=", "XDG_DATA_HOME="}, {"XDG_DATA_HOME=" + filepath.Join(tempFile(t, "file", ""), "data")}} {
		t.Run("no data folder", func(t *testing.T) {
			serve := lab.Fleetgate(t)
			serve.Env = append(serve.Env, env...)
			running := serve.Begin(t, args...)
			fleettest.Eventually(t, func() error { return mentions(running.Stderr(), "no admin.kubeconfig") })
			noError(t, httpGet(t, admin, hubClusters).lists("old"))
		})
	}
}
