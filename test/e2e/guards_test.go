package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestAFreezeRefusesChangesAndLetsReadsAndDryRunsGoOn(t *testing.T) {
	t.Parallel()
	args, awaitAudit := audited(t)
	g, ns := ownGateway(t, lab.Contexts(), args...), podWithKubelet(t, uniqueName("dev"))
	cli, inEast, inFleet := adminCLI(t, g), g.Kubectl(t, "east").With("-n", ns), g.Kubectl(t, fleet.WriteContext).With("-n", ns)
	cli.Run(t, "cluster", "label", "east", "env=prod")
	addConfigMap(t, east, ns, "settings", "")

	for args, words := range map[string][]string{
		"freeze east --for=2x --reason=r": {"2x"}, "freeze east --for=1h": {"--reason"}, "freeze east --reason=r": {"--for"}, "freeze east --for=400d --reason=r": {"365d"},
		"freeze east north --for=1h --reason=r": {"north"}, "freeze -l env=prd --for=1h --reason=r": {"env=prd", "prod"}, "freeze --for=1h --reason=r": {"-l"},
		"protect -l env=prod,!env": {"no cluster matches"}, "protect -l =": {"selector"}, "unprotect east -l env": {"either"},
	} {
		refusedInOneLine(t, cli.With("cluster").With(strings.Fields(args)...), words...)
	}
	refusedInOneLine(t, cli.With("cluster", "freeze", "east", "--for=1h", "--reason=a\x1b[2Jb"), "one line")
	noError(t, mentions(g.Kubectl(t, fleet.GatewayContext).Fail(t, "annotate", "cluster", "east", fleet.FreezeAnnotation+"=true"), "must be JSON"))
	if listed := cli.Run(t, "cluster", "list"); strings.Contains(listed, "frozen") || strings.Contains(listed, "protected") {
		t.Fatalf("a refused command has set a guard:\n%s", listed)
	}

	streams := openStreams(t, g, copyOfAdmin(t, g), ns)
	noError(t, mentions(cli.Run(t, "cluster", "freeze", "-l", "env=prod", "--for=2h", "--reason=the sale"), "east is frozen until"))
	for _, refused := range []fleettest.Command{
		inEast.With("create", "configmap", "new"), inEast.With("delete", "configmap", "settings"), inFleet.With("label", "configmap", "settings@east", "a=b"),
		inEast.With("exec", "web-0", "--", "true"), inFleet.With("port-forward", "web-0@east", ":80"), inEast.With("create", "token", "default"),
	} {
		noError(t, mentions(refused.Fail(t), "frozen until 20", "fleetgate-admin", "the sale"))
	}
	expectEnded(t, streams, "exec", "port-forward")
	awaitAudit(`"fleetgate.dev/freeze":`, "the sale", `"verb":"patch"`, `"name":"east"`)
	noError(t, hasLine(cli.Run(t, "cluster", "list"), "east", "frozen", "fleetgate-admin", "the sale"))
	noError(t, hasLine(g.Kubectl(t, fleet.GatewayContext).Run(t, "get", "clusters", "-o=wide"), "east", "frozen"))

	inEast.Run(t, "create", "configmap", "new", "--dry-run=server")
	inEast.Run(t, "delete", "configmap", "settings", "--dry-run=server")
	inFleet.Run(t, "delete", "configmap", "settings@east", "--dry-run=server")
	inFleet.Run(t, "label", "configmap", "settings@east", "a=b", "--dry-run=server")
	inEast.Run(t, "auth", "can-i", "get", "pods")
	inFleet.Run(t, "logs", "web-0@east")
	direct := g.Config("/clusters/east", fleettest.Admin)
	noError(t, httpSend(t, direct, "POST", "/api/v1/namespaces/"+ns+"/pods/web-0/eviction",
		`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"web-0"},"deleteOptions":{"dryRun":["All"]}}`).expect(http.StatusCreated))
	for _, body := range []string{`{"DryRun":["All"]}`, `{"dryRun":["All"],"dryRun":[]}`} {
		httpSend(t, direct, "DELETE", configMapsPath(ns)+"/settings?dryRun=All", body).status(t, http.StatusForbidden, "frozen")
	}
	noError(t, httpGet(t, east.Config(fleettest.Admin), configMapsPath(ns)+"?labelSelector=!a").lists("settings"))
	noError(t, mentions(inEast.Run(t, "get", "pod", "web-0"), "Running"))
	g.Kubectl(t, "west").Run(t, "-n", ns, "create", "configmap", "new")

	noError(t, mentions(cli.Run(t, "cluster", "freeze", "east", "--for=1m", "--reason=shorter"), "stays frozen", "the sale"))
	cli.Run(t, "cluster", "unfreeze", "east")
	awaitAudit(`"fleetgate.dev/freeze":"removed"`)
	inEast.Run(t, "create", "configmap", "new")
	cli.Run(t, "cluster", "freeze", "east", "--for=2s", "--reason=brief")
	fleettest.Eventually(t, func() error { return inEast.Try(t.Context(), "delete", "configmap", "new").Err })

	cli.Run(t, "cluster", "protect", "east")
	awaitAudit(`"fleetgate.dev/protect":`, `"verb":"patch"`)
	noError(t, mentions(inFleet.Fail(t, "delete", "configmap", "settings@east"), "protected", "--context east"))
	noError(t, mentions(inFleet.Fail(t, "exec", "web-0@east", "--", "true"), "protected"))
	inEast.Run(t, "exec", "web-0", "--", "true")
	inEast.Run(t, "delete", "configmap", "settings")
}

func TestGuardsFollowAMirrorAndAreBackedUp(t *testing.T) {
	t.Parallel()
	g, ns, file := readyGateway(t, fleettest.GatewayOptions{Members: lab.Contexts()}), newNamespace(t), filepath.Join(t.TempDir(), "fleet.backup")
	cli := adminCLI(t, g)
	cli.Run(t, "cluster", "freeze", "east", "--for=1d", "--reason=the sale")
	cli.Run(t, "cluster", "protect", "east")
	// From the moment that the cluster answers, it refuses.
	expectGuarded := func(name string) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			reply := httpSend(t, g.Config("/clusters/"+name, fleettest.Admin), "POST", configMapsPath(ns), `{"metadata":{"name":"new"}}`)
			if reply.code == http.StatusCreated {
				t.Fatalf("%s has taken a change", name)
			}
			return mentions(string(reply.body), "the sale", "fleetgate-admin")
		})
		noError(t, hasLine(cli.Run(t, "cluster", "list"), name, "frozen,protected"))
	}

	noError(t, g.SetMembers(west.Context()))
	fleettest.Eventually(t, func() error { return mentions(cli.Run(t, "cluster", "list"), "ABSENT") })
	refusedInOneLine(t, cli.With("cluster", "unprotect", "-l", fleet.SourceLabel), "absent", "east")
	noError(t, g.SetMembers(west.Context(), east.Context().Named("north")))
	expectGuarded("north")

	cli.Run(t, "backup", file, "--data-dir="+g.DataDir)
	cli.Run(t, "cluster", "unfreeze", "north")
	cli.Run(t, "cluster", "freeze", "west", "--for=1d", "--reason=the sale")
	cli.Run(t, "cluster", "protect", "west")
	noError(t, g.Stop())
	noError(t, hasLine(cli.Run(t, "restore", file, "--force", "--data-dir="+g.DataDir), "keep the guards", "west"))
	noError(t, g.Start(t.Context()))
	expectGuarded("north")
	expectGuarded("west")
}

func TestGuardsAndRevocationsWithAHub(t *testing.T) {
	t.Parallel()
	h, user := sharedHub(t), lab.NewUser()
	g := h.NewGateway(t, fleettest.GatewayOptions{Args: []string{"--inventory=local", "--token-auth-file="}})
	noError(t, g.AwaitClusters(t.Context(), "local"))
	h.grant(t, user, rbacv1.PolicyRule{APIGroups: []string{"cluster.karmada.io", "search.karmada.io", ""}, Resources: []string{"*"}, Verbs: []string{"*"}})
	cli, caller := adminCLI(t, g), g.Config("", user)
	cli.Run(t, "cluster", "freeze", "local", "--for=1h", "--reason=the sale")
	awaitCode(t, caller, clustersAPI+"/local", http.StatusOK)

	httpSend(t, caller, "PATCH", clustersAPI+"/local", `{"metadata":{"annotations":{"fleetgate.dev/freeze":null}}}`, "Content-Type", "application/merge-patch+json").
		status(t, http.StatusForbidden, "only administrators")
	httpSend(t, caller, "DELETE", clustersAPI+"/local", "").status(t, http.StatusForbidden, "frozen")
	// Karmada's route passes this to the hub, which is that cluster.
	httpSend(t, caller, "POST", proxyingRoute+configMapsPath("default"), `{"metadata":{"name":"`+user+`"}}`).status(t, http.StatusForbidden, "the sale")

	// The hub's aggregator would bring these back to a gateway, without the restriction.
	for _, flag := range []string{"--read-only", "--clusters=local"} {
		restricted := bearing(g, "/clusters/local", newToken(t, g, "root", "--group=system:masters", flag))
		noError(t, httpGet(t, restricted, configMapsPath("default")).expect(http.StatusOK))
		for _, path := range []string{clustersAPI + "/east/proxy", searchRoute, proxyingRoute} {
			httpGet(t, restricted, path+"/api/v1/secrets").status(t, http.StatusForbidden, "your credential")
		}
	}

	noError(t, hasLine(cli.Run(t, "credentials", "list"), "hub", user))
	cli.Run(t, "user", "revoke", user)
	httpGet(t, caller, clustersAPI).status(t, http.StatusUnauthorized, "revoked")
}

func TestAnExecThatIsCutFailsWithTheCause(t *testing.T) {
	t.Parallel()
	g, ns := ownGateway(t, []fleettest.Context{east.Context()}), podWithKubelet(t, uniqueName("dev"))
	cli := adminCLI(t, g)
	overEachProtocol(t, fleettest.Command{}, func(t *testing.T, protocol fleettest.Command, method string) {
		for cause, cut := range map[string][]string{"the sale": {"cluster", "freeze", "east", "--for=1h", "--reason=the sale"}, "revoked": {"user", "revoke", method}} {
			name := map[bool]string{true: method, false: "root"}[cause == "revoked"]
			kubectl := lab.Kubectl(t, bearing(g, "/clusters/east", newToken(t, g, name, "--group=system:masters")))
			kubectl.Env = append(kubectl.Env, protocol.Env...)
			running := kubectl.Begin(t, "-n", ns, "exec", "web-0", "--", "sh", "-c", "while echo started; do sleep 0.2; done")
			running.AwaitOutput(t, "started")
			cli.Run(t, cut...)
			if running.Wait(t) == nil {
				t.Errorf("after %q, the exec has the exit status 0", cut)
			}
			noError(t, mentions(running.Stderr(), "may still be running", cause))
			cli.Run(t, "cluster", "unfreeze", "east")
		}
	})
}

func TestNoOtherNameAndNoDeletionGetsAroundAGuard(t *testing.T) {
	t.Parallel()
	g, ns := readyGateway(t, fleettest.GatewayOptions{Members: lab.Contexts()}), newNamespace(t)
	cli, own := adminCLI(t, g), g.Kubectl(t, fleet.GatewayContext)
	cli.Run(t, "cluster", "freeze", "east", "--for=1h", "--reason=the sale")
	noError(t, mentions(own.Fail(t, "delete", "cluster", "east"), "frozen", "unfreeze"))

	// It has another address than east, too.
	front := east.NewFront(t, "/again").Context()
	own.Run(t, "-n", "default", "create", "secret", "generic", "again", "--from-literal=token="+front.User.Token, "--from-literal=caBundle="+string(front.Cluster.CertificateAuthorityData))
	own.Input("{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: again}, spec: {syncMode: Push, apiEndpoint: '"+front.Cluster.Server+
		"', secretRef: {namespace: default, name: again}}}").Run(t, "create", "--validate=false", "-f", "-")
	create := func(cluster string) httpReply {
		return httpSend(t, g.Config("/clusters/"+cluster, fleettest.Admin), "POST", configMapsPath(ns), `{"metadata":{"generateName":"new"}}`)
	}
	fleettest.Eventually(t, func() error {
		reply := create("again")
		if reply.code == http.StatusCreated {
			t.Fatal("east has taken a change under another name")
		}
		return mentions(string(reply.body), "the sale")
	})
	noError(t, create("west").expect(http.StatusCreated))

	cli.Run(t, "cluster", "unfreeze", "east")
	cli.Run(t, "cluster", "protect", "again")
	refusedInOneLine(t, cli.With("cluster", "remove", "again"), "protected", "unprotect")
	cli.Run(t, "cluster", "rename", "again", "renamed")
	noError(t, hasLine(cli.Run(t, "cluster", "list"), "renamed", "protected", "fleetgate-admin"))
}
