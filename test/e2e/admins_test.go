package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestAnIssuerGivesNoReservedNameAndATeamNamesItsAdministrators(t *testing.T) {
	t.Parallel()
	ns, issuer, admins := newNamespace(t), startIssuer(t), uniqueName("admins")
	addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, west, ns, "flags", "")
	g := lab.NewGateway(t, fleettest.GatewayOptions{
		Members: []fleettest.Context{east.Context()}, Tunnelled: []fleettest.Context{west.Context()},
		Args: []string{"--admin-groups=other," + admins, "--authentication-config=" + tempFile(t, "authentication.yaml",
			authenticationHead+"jwt:\n"+issuer.entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`))},
	})
	token := func(name string, groups ...string) string {
		return issuer.token(t, name, map[string]any{"groups": groups})
	}
	ann := token("ann", admins, "system:authenticated")
	kubectl := lab.Kubectl(t, bearing(g, "", ann))
	noError(t, g.AwaitClusters(t.Context(), "east", "west"))
	fleettest.Eventually(t, func() error { return httpGet(t, bearing(g, "", ann), fleet.ReportPath).expect(http.StatusOK) })
	noError(t, httpGet(t, bearing(g, "", token("bea", "dev")), fleet.ReportPath).expect(http.StatusForbidden))

	for _, names := range [][]string{
		{"eve", "dev", "system:masters"}, {"eve", " system:masters"}, {"eve", "system:nodes"}, {"eve", "kubeadm:cluster-admins"},
		{"system:kube-controller-manager"}, {"system:serviceaccount:kube-system:default"}, {"fleetgate-admin"},
	} {
		for _, path := range []string{"", "/fleet", "/clusters/east"} {
			if err := httpGet(t, bearing(g, path, token(names[0], names[1:]...)), "/api/v1/secrets").expect(http.StatusUnauthorized); err != nil {
				t.Errorf("%q: %v", names, err)
			}
		}
	}
	noError(t, hasLine(g.LogTail(), "reserved group", "--admin-groups"))

	// Where a member is told who the caller is, it is told no more than that.
	kubectl.Run(t, "-n=team", "create", "secret", "generic", "login", "--from-literal=token="+lab.Token(fleettest.Admin), "--from-literal=caBundle="+string(lab.CA.PEM))
	kubectl.Input(clusterOf("told", fmt.Sprintf("{syncMode: Push, apiEndpoint: %q, secretRef: {namespace: team, name: login}, impersonatorSecretRef: {namespace: team, name: login}}",
		east.Context().Cluster.Server))).Run(t, "create", "--validate=false", "-f", "-")
	noError(t, g.AwaitClusters(t.Context(), "told"))
	expectCaller(t, kubectl, "ann", admins)
	expectCaller(t, lab.Kubectl(t, bearing(g, "/clusters/told", ann)), "ann", admins)
	awaitList(t, fleetView(g), configMapsPath(ns), "flags@east", "flags@told", "flags@west")
	awaitList(t, bearing(g, "/fleet", ann), configMapsPath(ns), "flags@east")
	for cluster, code := range map[string]int{"east": http.StatusOK, "told": http.StatusForbidden, "west": http.StatusForbidden} {
		noError(t, httpGet(t, bearing(g, "/clusters/"+cluster, ann), configMapsPath(ns)).expect(code))
	}
	kubectl.Run(t, "delete", "cluster", "told") // the agent's cluster is now the only one that reviews
	awaitList(t, fleetView(g), configMapsPath(ns), "flags@east", "flags@west")
	awaitList(t, bearing(g, "/fleet", ann), configMapsPath(ns), "flags@east")

	for _, path := range []string{"/api/v1/secrets", "/clusters/east" + configMapsPath(ns)} {
		as := func(name string, groups ...string) httpReply {
			cfg := bearing(g, "", ann)
			cfg.Impersonate.UserName, cfg.Impersonate.Groups = name, groups
			return httpGet(t, cfg, path)
		}
		as("bea").status(t, http.StatusForbidden, "bea")
		noError(t, as("bea", admins).expect(http.StatusOK))
		for _, r := range []httpReply{as("bea", "a", "b", "c", "d", "system:masters"), as("system:kube-controller-manager"), as("system:serviceaccount:kube-system:default")} {
			r.status(t, http.StatusForbidden, "only the group system:masters")
		}
	}

	cli := lab.Fleetgate(t).With("--kubeconfig=" + tempFile(t, "ann", kubeconfigText(t, fleettest.ContextOf(fleet.GatewayContext, bearing(g, "", ann)))))
	cli.Run(t, "cluster", "invite", "edge")
	cli.Run(t, "kubeconfig", "--user=bea", "--group=dev")
	for _, group := range []string{"system:masters", "other", "kubeadm:cluster-admins"} {
		refusedInOneLine(t, cli.With("kubeconfig", "--user=bea", "--group="+group), "forbidden", group)
	}
	printKubeconfig(t, g, "--user=bea", "--group="+admins)
	refusedInOneLine(t, lab.Fleetgate(t).With("serve", "--data-dir="+t.TempDir(), "--secure-port=0", "--admin-groups=system:authenticated"), "--admin-groups", "reserved")
}

func TestAdminGroupsAndProxyLoginsWithAHub(t *testing.T) {
	t.Parallel()
	h := sharedHub(t)
	g := h.NewGateway(t, fleettest.GatewayOptions{Args: []string{"--admin-groups=dev"}})
	alice := g.Config("", fleettest.Alice)
	lab.Kubectl(t, alice).Input(clusterOf("proxied", fmt.Sprintf(`{syncMode: Push, apiEndpoint: "https://127.0.0.1:1", proxyURL: "http://me:%s@%s"}`,
		planted, refusingProxy(t)))).Run(t, "apply", "--validate=false", "-f", "-")
	noError(t, httpGet(t, alice, fleet.ReportPath).expect(http.StatusOK))

	// The hub's own objects and users stay the hub's to give.
	httpGet(t, alice, "/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy/api/v1/secrets").status(t, http.StatusForbidden, "alice")
	httpGet(t, alice, clustersAPI, "Impersonate-User", fleettest.Bob).status(t, http.StatusForbidden, "impersonate")
	noError(t, mentions(lab.Kubectl(t, alice).Fail(t, "patch", "cluster", "proxied", "--type=merge", "-p", `{"spec":{"secretRef":{"namespace":"default","name":"east"}}}`), "cannot get Secret"))

	reader, keeper, read := lab.NewUser(), lab.NewUser(), hubRule("clusters", []string{"get"})
	h.grant(t, reader, read)
	h.grant(t, keeper, read, readRule("secrets"))
	for user, login := range map[string]string{reader: fleet.Redacted, keeper: "me:" + planted, fleettest.Alice: "me:" + planted} {
		fleettest.Eventually(t, func() error {
			body := string(httpGet(t, g.Config("", user), clustersAPI+"/proxied").body)
			if user == reader {
				expectNoCredential(t, "the Cluster", body, planted)
			}
			return mentions(body, `"proxyURL":"http://`+login+"@")
		})
	}
}
