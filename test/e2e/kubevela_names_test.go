package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// velaLeadsTo waits until a name on KubeVela's proxy leads to a member, with the stored credential of a user.
func velaLeadsTo(t *testing.T, admin *rest.Config, name string, m *fleettest.Member, user string) {
	t.Helper()
	var system metav1.PartialObjectMetadata
	noError(t, json.Unmarshal(httpGet(t, m.Config(fleettest.Admin), "/api/v1/namespaces/kube-system").body, &system))
	fleettest.Eventually(t, func() error {
		if err := mentions(string(httpGet(t, admin, velaProxy(name)+"/api/v1/namespaces/kube-system").body), string(system.UID)); err != nil {
			return fmt.Errorf("%s does not lead to %s: %w", name, m.Name, err)
		}
		// Only the administrator may list Secrets, and the refusal names anybody else.
		secrets := httpGet(t, admin, velaProxy(name)+"/api/v1/namespaces/default/secrets")
		if user == fleettest.Admin {
			return secrets.expect(http.StatusOK)
		}
		return mentions(string(secrets.body), `User \"`+user+`\" cannot list`)
	})
}

func velaMetadata(t *testing.T, caller *rest.Config, path string) metav1.ObjectMeta {
	t.Helper()
	var object metav1.PartialObjectMetadata
	r := httpGet(t, caller, velaAPI+path)
	noError(t, r.expect(http.StatusOK))
	noError(t, json.Unmarshal(r.body, &object))
	return object.ObjectMeta
}

func (h velaHub) testNames(t *testing.T) {
	const ns, dotted = "vela-system", "prod.k8s.local"
	long, reader := strings.Repeat("long-", 11)+"name", lab.NewUser()
	for _, m := range []*fleettest.Member{east, west} {
		grantRule(t, m, "", userSubject(reader), rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"get"}})
	}
	h.kubectl.Run(t, "-n", ns, "delete", "secrets", "-l", velaTypeKey)
	h.apply(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: managedclusters.cluster.open-cluster-management.io},
		spec: {group: cluster.open-cluster-management.io, scope: Cluster, names: {kind: ManagedCluster, plural: managedclusters},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	auditLog := filepath.Join(t.TempDir(), "audit.log")
	g := h.serve(t, ns, fleettest.GatewayOptions{
		Members: []fleettest.Context{east.Context(), east.Context().AsClone("clash"), east.Context().AsClone("local")},
		Args: []string{"--inventory=kubevela,argocd,ocm", "--argocd-namespace=" + ns, "--audit-log-path=" + auditLog,
			"--audit-policy-file=" + tempFile(t, "policy.yaml", "---\n{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived], rules: [{level: Metadata}]}")},
	})
	noError(t, g.AwaitClusters(t.Context(), "east", "clash", "local"))
	admin, suite := h.Config(fleettest.Admin), clusterSuite{Gateway: g}
	secret := func(name, clone string, m *fleettest.Member, user string) string {
		if clone == "" {
			return hubSecret(ns, name, velaTokenLabel+", from: vela", velaData(m, user))
		}
		return asClone(clone, hubSecret(ns, name, velaTokenLabel, velaData(m, user)))
	}
	h.apply(t, secret(dotted, "", west, fleettest.Admin), secret("clash", "b", west, reader), secret("again", "", east, reader),
		asClone("c", managedCluster(long, true)), "{apiVersion: v1, kind: Namespace, metadata: {name: "+long+"}}",
		hubSecret(long, "cluster-gateway", `authentication.open-cluster-management.io/is-managed-serviceaccount: "true"`, map[string]string{"token": lab.Token(reader)}))

	t.Run("each name means KubeVela's cluster", func(t *testing.T) {
		velaLeadsTo(t, admin, dotted, west, fleettest.Admin)
		velaLeadsTo(t, admin, long, east, reader)
		velaLeadsTo(t, admin, "clash", west, reader)
		velaLeadsTo(t, admin, "again", east, reader) // and not with the credential of the Cluster east
		velaLeadsTo(t, admin, "east", east, fleettest.Admin)
		httpGet(t, admin, velaProxy("local")+"/version").status(t, http.StatusServiceUnavailable, "is the hub's")
		httpGet(t, admin, velaProxy(dotted)+configMapsPath("default")+"/absent").status(t, http.StatusNotFound, `configmaps "absent"`)

		noError(t, mentions(awaitList(t, admin, velaAPI+"/clustergateways", "again", "clash", "east", long, dotted).warnings(), "clash is left out", "local is left out"))
		awaitList(t, admin, velaAPI+"/virtualclusters", "local", "again", "clash", "east", long, dotted)
		awaitList(t, admin, velaAPI+"/virtualclusters?labelSelector=from%3Dvela", "again", dotted)
		for name, inFleet := range map[string]string{dotted: "prod-k8s-local-", long: "long-", "clash": "clash-", "again": "east"} {
			for _, kind := range []string{"/clustergateways", "/virtualclusters"} {
				noError(t, httpGet(t, admin, velaAPI+kind+"?fieldSelector=metadata.name%3D"+name).lists(name))
				if got := velaMetadata(t, admin, kind+"/"+name); got.Name != name || !strings.HasPrefix(got.Annotations[fleet.ClusterLabel], inFleet) {
					t.Errorf("%s/%s has %+v", kind, name, got)
				}
			}
			fleettest.Eventually(t, func() error {
				return mentions(string(httpGet(t, admin, velaAPI+"/clustergateways/"+name+"/health").body), `"healthy":true`)
			})
		}
	})

	t.Run("a duplicate has the guards of its Cluster", func(t *testing.T) {
		adminCLI(t, g).Run(t, "cluster", "freeze", "east", "--for=1h", "--reason=the sale")
		defer adminCLI(t, g).Run(t, "cluster", "unfreeze", "east")
		httpSend(t, admin, "DELETE", velaProxy("again")+configMapsPath("default")+"/absent", "").status(t, http.StatusForbidden, "the sale")
		limited := bearing(g, "", newToken(t, g, "root", "--group=system:masters", "--clusters=clash"))
		httpGet(t, limited, velaProxy("again")+"/version").status(t, http.StatusForbidden, "limited to")
	})

	t.Run("the hub's RBAC and the audit log", func(t *testing.T) {
		inFleet := velaMetadata(t, admin, "/virtualclusters/"+dotted).Annotations[fleet.ClusterLabel]
		grantRule(t, h.Member, "", userSubject(reader), velaProxyRule(dotted))
		for _, caller := range []*rest.Config{h.Config(reader), g.Config("", reader)} {
			awaitCode(t, caller, velaProxy(dotted)+"/api/v1/namespaces/default", http.StatusOK)
			for _, name := range []string{inFleet, "again", "absent"} {
				httpGet(t, caller, velaProxy(name)+"/version").status(t, http.StatusForbidden)
			}
		}
		fleettest.Eventually(t, func() error {
			log, err := os.ReadFile(auditLog)
			noError(t, err)
			for line := range strings.Lines(string(log)) {
				if mentions(line, velaProxy(dotted)+"/api/v1/namespaces/default", reader, fmt.Sprintf("%q:%q", fleet.ClusterLabel, inFleet)) == nil {
					return nil
				}
			}
			return fmt.Errorf("no event names the cluster %s", inFleet)
		})
	})

	t.Run("a name follows its Secret", func(t *testing.T) {
		h.apply(t, secret("again", "", west, reader))
		velaLeadsTo(t, admin, "again", west, reader)
		broken := velaData(west, reader)
		delete(broken, "token")
		h.apply(t, hubSecret(ns, "tokenless", velaTokenLabel, broken))
		httpGet(t, admin, velaProxy("tokenless")+"/version").status(t, http.StatusServiceUnavailable, `"token" is missing`)
		h.kubectl.Run(t, "-n", ns, "delete", "secret", "again")
		awaitCode(t, admin, velaProxy("again")+"/version", http.StatusServiceUnavailable)
		httpGet(t, admin, velaAPI+"/virtualclusters/again").status(t, http.StatusNotFound)
	})

	t.Run("a ManagedCluster does not borrow the credential of its namesake in Argo CD", func(t *testing.T) {
		h.apply(t, hubSecret(ns, "argo", "argocd.argoproj.io/secret-type: cluster", map[string]string{
			"name": "both", "server": east.URL(), "config": fmt.Sprintf(`{"bearerToken":%q,"tlsClientConfig":{"caData":%q}}`, lab.Token(fleettest.Admin), encodedCA()),
		}), managedCluster("both", true), "{apiVersion: v1, kind: Namespace, metadata: {name: both}}",
			hubSecret("both", "cluster-gateway", `authentication.open-cluster-management.io/is-managed-serviceaccount: "true"`, map[string]string{"token": lab.Token(reader)}))
		fleettest.Eventually(t, func() error {
			return mentions(string(httpGet(t, g.Config("", fleettest.Admin), hubClusters+"/east").body), ns+"/argo")
		})
		velaLeadsTo(t, admin, "both", east, reader)
	})

	t.Run("a server that is no cluster gives no 404", func(t *testing.T) {
		front := west.NewFront(t, "")
		front.Handle(func(fleettest.Call) bool { return true }, http.NotFoundHandler())
		data := velaData(west, fleettest.Admin)
		data["endpoint"], data["ca.crt"] = front.URL(), string(front.Context().Cluster.CertificateAuthorityData)
		h.apply(t, hubSecret(ns, "nothing", velaTokenLabel, data))
		httpGet(t, admin, velaProxy("nothing")+configMapsPath("default")+"/a").status(t, http.StatusServiceUnavailable, "404")
	})

	t.Run("a tunnel", func(t *testing.T) {
		const edge, labels = "edge.k8s.local", velaTokenLabel + ", cluster.core.oam.dev/cluster-endpoint-type: ClusterProxy"
		h.apply(t, hubSecret(ns, edge, labels, velaData(east, fleettest.Admin)), hubSecret(ns, "behind-nat", labels, velaData(east, fleettest.Admin)),
			strings.Replace(managedCluster("behind-nat", true), east.URL(), "https://127.0.0.1:1", 1),
			"{apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: no-address}, spec: {hubAcceptsClient: true}}")
		h.kubectl.Run(t, "-n", ns, "annotate", "secret", edge, velaVersionKey+`={"major":"1","minor":"30","gitVersion":"v1.30.4","platform":"linux/arm64"}`)
		h.kubectl.Run(t, "-n", ns, "annotate", "secret", "behind-nat", velaVersionKey+"={\"gitVersion\":\"\\u001b[2J\"}")
		suite.awaitNotReady(t, "behind-nat", "is ClusterProxy")
		suite.awaitNotReady(t, "no-address", "cluster-proxy")
		httpGet(t, admin, velaProxy(edge)+"/version").status(t, http.StatusServiceUnavailable, "is ClusterProxy", "cluster alias NEW "+edge)
		cli := lab.Fleetgate(t).With("cluster", "--data-dir="+g.DataDir)
		fleettest.Eventually(t, func() error { return mentions(cli.Run(t, "list"), "v1.30.4") })
		noError(t, mentions(string(httpGet(t, admin, velaAPI+"/clustergateways/"+edge).body), `"endpoint":{"type":"ClusterProxy"}`, "linux/arm64"))
		noError(t, mentions(string(httpGet(t, admin, velaAPI+"/virtualclusters/"+edge).body), `"endpoint":"ClusterProxy"`))
		if got := velaMetadata(t, admin, "/virtualclusters/behind-nat"); len(got.Annotations) > 0 {
			t.Errorf("a malformed version is shown: %q", got.Annotations)
		}

		mirror := velaMetadata(t, admin, "/virtualclusters/"+edge).Annotations[fleet.ClusterLabel]
		g.NewAgent(t, fleettest.AgentOptions{Member: h.Context()})
		// Whoever may change the agent's Cluster must not get another cluster's requests by that.
		owner := lab.NewUser()
		grantRule(t, h.Member, "", userSubject(owner), rbacv1.PolicyRule{APIGroups: []string{"cluster.karmada.io"}, Resources: []string{"clusters", "clusters/status"}, Verbs: []string{"patch"}})
		patch := func(subresource, annotation string) httpReply {
			body := fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, annotation, edge)
			return httpSend(t, g.Config("", owner), http.MethodPatch, hubClusters+"/"+h.Name+subresource, body, "Content-Type", mergePatchType)
		}
		fleettest.Eventually(t, func() error { return patch("", "note").expect(http.StatusOK) })
		patch("", fleet.AliasAnnotation).status(t, http.StatusForbidden, "only administrators may give an alias")
		_ = patch("/status", fleet.AliasAnnotation)
		httpGet(t, admin, velaProxy(edge)+"/version").status(t, http.StatusServiceUnavailable, "is ClusterProxy")
		if strings.Contains(string(httpGet(t, g.Config("", fleettest.Admin), hubClusters+"/"+h.Name).body), `"`+fleet.AliasAnnotation+`"`) {
			t.Error("the status has let the alias in")
		}

		cli.Run(t, "alias", h.Name, edge)
		noError(t, patch("", "another-note").expect(http.StatusOK))
		velaLeadsTo(t, admin, edge, h.Member, fleettest.Admin)
		awaitCode(t, g.Config("", fleettest.Admin), hubClusters+"/"+mirror, http.StatusNotFound)
	})

	t.Run("a name does not pass to another cluster while the Secrets cannot be read", func(t *testing.T) {
		front, kubeconfig := h.NewFront(t, ""), filepath.Join(t.TempDir(), "hub")
		front.Fail(fleettest.Lists("secrets"), http.StatusInternalServerError)
		noError(t, fleettest.WriteKubeconfig(kubeconfig, front.Context()))
		noError(t, g.Stop())
		g.Args = append(g.Args, "--kubeconfig="+kubeconfig)
		noError(t, g.Start(t.Context()))
		direct := g.Config("", fleettest.Admin)
		awaitCode(t, direct, "/clusters/clash/version", http.StatusOK)
		httpGet(t, direct, velaProxy("clash")+"/version").status(t, http.StatusServiceUnavailable, "has not been read")
		httpGet(t, direct, velaProxy("east")+"/version").status(t, http.StatusServiceUnavailable, "cannot read KubeVela's Secrets")
		httpGet(t, direct, velaAPI+"/virtualclusters/again").status(t, http.StatusServiceUnavailable)
		noError(t, mentions(awaitList(t, direct, velaAPI+"/virtualclusters?labelSelector=from%3Dvela", dotted).warnings(), "may be missing"))
	})
}
