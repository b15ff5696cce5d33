package e2e

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestAReadOnlyKubeconfig(t *testing.T) {
	t.Parallel()
	group := uniqueName("dev")
	ns := podWithKubelet(t, group)
	addConfigMap(t, east, ns, "settings", "")
	for _, groups := range []string{group, "system:masters"} {
		_, kubectl := printKubeconfig(t, gateway, "--user=eve", "--group="+groups, "--read-only")
		inEast, inFleet := kubectl.With("--context=east", "-n", ns), kubectl.With("--context="+fleet.WriteContext, "-n", ns+"@east")
		fleettest.Eventually(t, func() error { return inFleet.Try(t.Context(), "get", "configmap", "settings").Err })
		for _, k := range []fleettest.Command{inEast, inFleet} {
			k.Run(t, "logs", "web-0")
			k.Run(t, "label", "configmap", "settings", "a=b", "--dry-run=server")
			k.Run(t, "auth", "can-i", "list", "pods")
			for _, refused := range []string{"delete configmap settings", "exec web-0 -- true", "port-forward web-0 :80", "get secrets", "create secret generic s --dry-run=server"} {
				noError(t, mentions(k.Fail(t, strings.Fields(refused)...), "read-only"))
			}
			for _, question := range []string{"delete pods", "get secrets", "create pods --subresource=exec"} {
				noError(t, mentions(k.With("auth", "can-i").Try(t.Context(), strings.Fields(question)...).Stdout, "no - ", "read-only"))
			}
			noError(t, mentions(k.Fail(t, "--as=bob", "get", "--raw=/version"), "read-only"))
		}
		noError(t, mentions(kubectl.Run(t, "auth", "whoami"), fleet.ReadOnlyExtra))
		for _, path := range []string{"/api/v1/nodes/n/proxy/pods", "/logs/", "/api/v1//secrets", "/api/v1/watch/secrets"} {
			noError(t, mentions(kubectl.Fail(t, "--context=gateway", "get", "--raw=/clusters/east"+path), "read-only"))
		}
		noError(t, mentions(kubectl.Fail(t, "--context=gateway", "get", "secrets", "-A"), "read-only"))
	}
}

func TestACredentialForSomeClusters(t *testing.T) {
	t.Parallel()
	g, ns := ownGateway(t, lab.Contexts()), podWithKubelet(t, uniqueName("dev"))
	cli := adminCLI(t, g)
	cli.Run(t, "cluster", "label", "east", "env=staging")
	for _, m := range lab.Members() {
		addConfigMap(t, m, ns, "settings", "")
	}
	awaitWhole(t, fleetView(g), configMapsPath(ns), "settings@east", "settings@west")

	// West lacks the label, and so is not known to be anything else.
	refusedInOneLine(t, cli.With("token", "create", "ci", "--clusters=env!=staging"), "no cluster matches")
	refusedInOneLine(t, cli.With("token", "create", "ci", "--clusters=east,esat"), "esat")
	config, kubectl := printKubeconfig(t, g, "--user=root", "--group=system:masters", "--clusters=env=staging")
	noError(t, sameNames(slices.Collect(maps.Keys(config.Contexts)), "east", "fleet", "fleet-write", "gateway"))
	root := newCertificate(t, g, "root", "--group=system:masters", "--clusters=env=staging")
	noError(t, httpGet(t, root, "/fleet"+configMapsPath(ns)).lists("settings@east"))
	noError(t, httpGet(t, root, clustersAPI).lists("east"))
	noError(t, mentions(kubectl.Run(t, "-n", ns, "get", "configmap", "settings", "-o=jsonpath={.data.home}"), "east"))
	kubectl.Run(t, "--context="+fleet.WriteContext, "-n", ns, "label", "configmap", "settings@east", "a=b")

	asMaster := []string{"Impersonate-User", "other", "Impersonate-Group", "system:masters"}
	noError(t, httpGet(t, root, "/fleet"+configMapsPath(ns), asMaster...).lists("settings@east"))
	for _, headers := range [][]string{nil, asMaster} {
		for _, path := range []string{"/clusters/west/version", "/fleet" + configMapsPath(ns) + "/settings@west", "/fleet" + configMapsPath(ns+"@west"), clustersAPI + "/west", "/api/v1/secrets", fleet.ReportPath} {
			httpGet(t, root, path, headers...).status(t, http.StatusForbidden, "limited to", "env=staging")
		}
		httpSend(t, root, "POST", fleet.TokenPath, `{"user":"x","expirationSeconds":60}`, headers...).status(t, http.StatusForbidden, "limited to")
	}

	// The selector goes by the labels of the moment.
	streams := openStreams(t, g, root, ns)
	cli.Run(t, "cluster", "label", "west", "env=staging")
	cli.Run(t, "cluster", "label", "east", "env=prod")
	expectEnded(t, streams, "watch of the fleet", "watch of a cluster", "log", "exec", "port-forward")
	streams["watch of Clusters"].AwaitOutput(t, `"DELETED"`)
	awaitList(t, at(root, g, "/fleet"), configMapsPath(ns), "settings@west")
	httpGet(t, root, "/clusters/east/version").status(t, http.StatusForbidden, "limited to")
	cli.Run(t, "cluster", "label", "west", "env=prod")
	awaitCode(t, root, "/fleet"+configMapsPath(ns), http.StatusForbidden)
}

func TestAnIssuersMappingRestrictsItsUsers(t *testing.T) {
	t.Parallel()
	issuer := startIssuer(t)
	g := loginGateway(t, []fleettest.Context{east.Context()}, issuer, issuer.entry(`claimMappings: {username: {claim: sub, prefix: "staff:"},
    extra: [{key: fleetgate.dev/read-only, valueExpression: "claims.sub == 'eve' ? 'true' : ''"}]}`))
	for name, refusal := range map[string]string{"eve": "read-only", "ann": "cannot list"} {
		httpGet(t, bearing(g, "/clusters/east", issuer.token(t, name, nil)), "/api/v1/secrets").status(t, http.StatusForbidden, refusal)
	}
}
