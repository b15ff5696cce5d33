package e2e

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestRotatingTheAuthority(t *testing.T) {
	t.Parallel()
	issuer, l := startIssuer(t), newLaptop(t)
	l.installBrowser(t)
	args, awaitAudit := audited(t)
	shared := []string{"--etcd-servers=" + lab.EtcdURL, "--etcd-prefix=/" + uniqueName("replicas")}
	one, two := loginGateway(t, nil, issuer, issuer.entry(staffMappings), append(args, shared...)...), ownGateway(t, nil, shared...)
	cli, balancer := adminCLI(t, one), newRelay(t, one.Address, two.Address)
	agents := map[string]*fleettest.Agent{}
	for _, m := range []*fleettest.Member{east, west} {
		agents[m.Name] = one.NewAgent(t, fleettest.AgentOptions{Member: m.Context(), Args: []string{"--gateway=https://" + balancer.Address}})
		agents[m.Name].Args = append(agents[m.Name].Args, "--token=")
		awaitCode(t, two.Config("/clusters/"+m.Name, fleettest.Admin), "/version", http.StatusOK)
	}
	l.login(t, issuer, one.URL(), "--ca-fingerprint="+fingerprintOf(copyOfAdmin(t, one).CAData))
	old, token := newCertificate(t, one, "ann"), newToken(t, one, "ci")
	watch := map[string]*fleettest.Running{"watch": lab.Kubectl(t, old).Begin(t, "get", "--raw", clustersAPI+"?watch=true")}
	watch["watch"].AwaitOutput(t, "east")
	noError(t, agents["west"].Stop())
	// A new configuration makes a new connection, whose handshake is then tested too.
	works := func(cfg *rest.Config) {
		t.Helper()
		for _, g := range []*fleettest.Gateway{one, two} {
			fleettest.Eventually(t, func() error { return lab.Kubectl(t, at(cfg, g, "")).Try(t.Context(), "get", "--raw", clustersAPI).Err })
		}
	}

	refusedInOneLine(t, cli.With("ca", "rotate", "--overlap=soon"), "soon")
	refusedInOneLine(t, cli.With("ca", "rotate", "--finish"), "no overlap")
	noError(t, mentions(cli.Run(t, "ca", "rotate", "--overlap=1h"), "has replaced"))
	awaitAudit("fleetgate.dev/authority-id", "fleetgate.dev/authority-overlap-until")
	refusedInOneLine(t, cli.With("ca", "rotate"), "--finish")
	renewed := newCertificate(t, one, "ann")
	if bytes.Equal(renewed.CAData, old.CAData) {
		t.Fatal("a new kubeconfig trusts the former authority")
	}
	works(old)
	works(renewed)
	noError(t, hasLine(cli.Run(t, "ca", "status"), "certificate", "ann", "Active"))
	fleettest.Eventually(t, func() error { return mentions(cli.Run(t, "ca", "status"), "The agents of west are not connected") })
	expectOpen(t, watch)
	noError(t, mentions(l.login(t, issuer, one.URL()), "present authority"))

	cli.Run(t, "user", "revoke", "staff:ann")
	noError(t, mentions(l.failLogin(t, issuer, one.URL()), "was revoked"))
	cli.Run(t, "user", "reinstate", "staff:ann")
	l.login(t, issuer, one.URL())

	// One agent was connected, and the other comes back during the overlap.
	identity := filepath.Join(agents["west"].DataDir, "identity.json")
	before, err := os.ReadFile(identity)
	noError(t, errors.Join(err, agents["west"].Start()))
	fleettest.Eventually(t, func() error {
		if now, _ := os.ReadFile(identity); bytes.Equal(now, before) {
			return errors.New("the agent has not followed")
		}
		return nil
	})
	noError(t, agents["west"].Stop())

	cli.Run(t, "ca", "rotate", "--finish")
	expectEnded(t, watch)
	oldCertificate := rest.CopyConfig(old)
	oldCertificate.CAData = renewed.CAData
	awaitCode(t, at(oldCertificate, two, ""), clustersAPI, http.StatusUnauthorized)
	noError(t, mentions(lab.Kubectl(t, old).Fail(t, "get", "clusters"), "unknown authority"))
	noError(t, hasLine(cli.Run(t, "credentials", "list", "ann"), "Expired"))
	works(renewed)
	works(&rest.Config{BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: renewed.CAData}})
	expectCaller(t, l.kubectl, "staff:ann", "staff:dev")
	noError(t, agents["west"].Start())
	reach := func() {
		t.Helper()
		for name := range agents {
			fleettest.Eventually(t, func() error {
				return two.Kubectl(t, name).Try(t.Context(), "get", "--raw", "/version").Err
			})
		}
	}
	reach()

	// Without an overlap, a connected agent still follows, and outlasts a restart.
	stored, err := os.ReadFile(identity)
	noError(t, err)
	cli.Run(t, "ca", "rotate", "--overlap=0")
	fleettest.Eventually(t, func() error {
		if now, _ := os.ReadFile(identity); bytes.Contains(now, bytes.ReplaceAll(renewed.CAData, []byte("\n"), []byte(`\n`))) || bytes.Equal(now, stored) {
			return errors.New("the agent has not followed")
		}
		return nil
	})
	if format, err := os.ReadFile(filepath.Join(agents["west"].DataDir, "format")); string(format) != "1\n" {
		t.Errorf("an agent's folder has the format %q (%v), which an older agent refuses", format, err)
	}
	noError(t, errors.Join(one.Stop(), two.Stop(), two.Start(t.Context())))
	reach()
}
