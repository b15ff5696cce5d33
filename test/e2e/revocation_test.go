package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// adminCLI returns fleetgate with the admin.kubeconfig of a gateway.
func adminCLI(t *testing.T, g *fleettest.Gateway) fleettest.Command {
	cli := lab.Fleetgate(t)
	cli.Env = append(cli.Env, "KUBECONFIG="+g.Kubeconfig())
	return cli
}

func newToken(t *testing.T, g *fleettest.Gateway, user string, args ...string) string {
	t.Helper()
	return strings.TrimSpace(adminCLI(t, g).With("token", "create", user).Run(t, args...))
}

// newCertificate returns the configuration, for the gateway's root, of a new kubeconfig.
func newCertificate(t *testing.T, g *fleettest.Gateway, user string, args ...string) *rest.Config {
	t.Helper()
	return rootOf(t, adminCLI(t, g).With("kubeconfig", "--user="+user).Run(t, args...))
}

func rootOf(t *testing.T, kubeconfig string) *rest.Config {
	t.Helper()
	config, err := clientcmd.Load([]byte(kubeconfig))
	noError(t, err)
	cfg, err := clientcmd.NewDefaultClientConfig(*config, &clientcmd.ConfigOverrides{CurrentContext: fleet.GatewayContext}).ClientConfig()
	noError(t, err)
	return cfg
}

func copyOfAdmin(t *testing.T, g *fleettest.Gateway) *rest.Config {
	t.Helper()
	cfg, err := g.IssuedConfig(fleet.GatewayContext)
	noError(t, err)
	return cfg
}

// at returns a configuration with the credential of cfg for a path of some replica.
func at(cfg *rest.Config, g *fleettest.Gateway, path string) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Host = g.URL() + path
	return cfg
}

func credentialsOf(t *testing.T, g *fleettest.Gateway, user string) []fleet.Credential {
	t.Helper()
	var list fleet.CredentialList
	noError(t, json.Unmarshal([]byte(adminCLI(t, g).Run(t, "credentials", "list", user, "-o=json")), &list))
	return list.Items
}

// audited returns the flags that audit every request, and the function that waits for an event with some words.
func audited(t *testing.T) (args []string, await func(words ...string)) {
	path := filepath.Join(t.TempDir(), "audit.log")
	policy := tempFile(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [{level: RequestResponse}]")
	return []string{"--audit-log-path=" + path, "--audit-policy-file=" + policy}, func(words ...string) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			log, err := os.ReadFile(path)
			if err == nil && strings.Contains(string(log), "fgt_") {
				t.Fatal("the audit log holds a token")
			} else if hasLine(string(log), words...) != nil {
				return fmt.Errorf("no audit event has all of %q", words)
			}
			return err
		})
	}
}

// openStreams opens one stream of each kind as a caller, to the pod web-0 in a namespace of east.
func openStreams(t *testing.T, g *fleettest.Gateway, caller *rest.Config, ns string) map[string]*fleettest.Running {
	t.Helper()
	view, own := lab.Kubectl(t, at(caller, g, "/fleet")).With("-n", ns), lab.Kubectl(t, at(caller, g, "/clusters/east")).With("-n", ns)
	root := lab.Kubectl(t, at(caller, g, ""))
	all := map[string]*fleettest.Running{}
	begin := func(name, shown string, kubectl fleettest.Command, args ...string) {
		all[name] = kubectl.Begin(t, args...)
		all[name].AwaitOutput(t, shown)
	}
	pods := "/api/v1/namespaces/" + ns + "/pods?watch=true"
	begin("watch of the fleet", "web-0", root, "get", "--raw", "/fleet"+pods)
	begin("watch of a cluster", "web-0", root, "get", "--raw", "/clusters/east"+pods)
	begin("watch of Clusters", "east", root, "get", "--raw", clustersAPI+"?watch=true")
	begin("log", "log of", view, "logs", "-f", "web-0@east")
	begin("exec", "started", own, "exec", "web-0", "--", "sh", "-c", "while echo started; do sleep 0.2; done")
	begin("port-forward", " -> ", view, "port-forward", "--address=127.0.0.1", "web-0@east", ":8080")
	return all
}

func expectEnded(t *testing.T, streams map[string]*fleettest.Running, names ...string) {
	t.Helper()
	for name, stream := range streams {
		if len(names) == 0 || slices.Contains(names, name) {
			select {
			case <-stream.Exited():
			case <-time.After(fleettest.Timeout):
				t.Fatalf("the %s goes on", name)
			}
			delete(streams, name)
		}
	}
	expectOpen(t, streams)
}

func expectOpen(t *testing.T, streams map[string]*fleettest.Running) {
	t.Helper()
	for name, stream := range streams {
		select {
		case <-stream.Exited():
			t.Errorf("the %s has ended: %s", name, stream.Stderr())
		default:
		}
	}
}

// podWithKubelet returns a namespace of east with the running pod web-0, in which a group may do anything.
func podWithKubelet(t *testing.T, group string) string {
	ns, k := newNamespace(t), startKubelet(t, east)
	addPod(t, east, objectMeta(t, ns, "web-0", ""), k.name)
	lab.Kubectl(t, east.Config(fleettest.Admin)).Run(t, "-n", ns, "patch", "pod", "web-0", "--subresource=status", "-p", `{"status":{"phase":"Running"}}`)
	all := []string{"*"}
	grantRule(t, east, ns, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: group}, rbacv1.PolicyRule{APIGroups: all, Resources: all, Verbs: all})
	return ns
}

func TestRevokingAUserEndsAllTheyHoldOnEveryReplica(t *testing.T) {
	t.Parallel()
	issuer, group := startIssuer(t), uniqueName("dev")
	auditArgs, awaitAudit := audited(t)
	replicas, _ := startReplicas(t, 2, lab.EtcdURL)
	one, two, ns := replicas[0], replicas[1], podWithKubelet(t, group)
	tokens := tempFile(t, "tokens.csv", "of-ann,ann,1,"+group+"\n"+lab.Token(fleettest.Admin)+",admin,0,system:masters\n")
	oidc := tempFile(t, "oidc.yaml", authenticationHead+"jwt:\n"+issuer.entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`))
	one.Args = append(one.Args, auditArgs...)
	for _, g := range replicas {
		noError(t, g.Stop())
		g.Args = append(g.Args, "--token-auth-file="+tokens, "--authentication-config="+oidc)
		noError(t, g.Start(t.Context()))
	}
	signIn := func() *rest.Config {
		return bearing(one, "", issuer.token(t, "ann", map[string]any{"groups": []string{group}, "iat": time.Now().Unix()}))
	}
	token := newToken(t, one, "ann", "--group="+group, "--ttl=2d")
	ann := map[fleet.CredentialKind]*rest.Config{
		fleet.CertificateCredential: newCertificate(t, one, "ann", "--group="+group), fleet.TokenCredential: bearing(one, "", token),
		fleet.TokenFileCredential: bearing(one, "", "of-ann"), fleet.OIDCCredential: signIn(),
	}
	bob, cli := newCertificate(t, one, "bob", "--group="+group), adminCLI(t, one)
	for _, cfg := range ann {
		awaitCode(t, at(cfg, two, "/fleet"), "/api/v1/namespaces/"+ns+"/pods/web-0@east", http.StatusOK)
	}

	// The uses were on the other replica.
	fleettest.Eventually(t, func() error {
		held := credentialsOf(t, one, "ann")
		for _, c := range held {
			issued := c.Kind == fleet.CertificateCredential || c.Kind == fleet.TokenCredential
			if ann[c.Kind] == nil || c.LastUsed.IsZero() || c.State != fleet.CredentialActive || !slices.Equal(c.Groups, []string{group}) ||
				issued != (c.Issuer == "fleetgate-admin") || issued == c.Expires.IsZero() || len(held) != len(ann) {
				return fmt.Errorf("ann holds %+v", held)
			}
		}
		return nil
	})
	noError(t, hasLine(cli.Run(t, "credentials", "list"), "oidc", "ann", group, issuer.URL, "Active"))
	awaitAudit(`"fleetgate.dev/token-user":"ann"`, `"username":"fleetgate-admin"`, "fleetgate.dev/token-id")
	awaitAudit(`"fleetgate.dev/certificate-user":"bob"`, "fleetgate.dev/certificate-id")

	for args, words := range map[string][]string{
		"user revoke Ann": {`"Ann"`, `knows "ann"`, "--force"}, "user reinstate cy": {"cy"}, "credentials revoke 0123": {"0123", "credentials list"},
		"credentials list cy": {"no user"}, "token create cy --ttl=2weeks": {"2weeks", "30d"}, "token create cy --ttl=400d": {"--max-token-ttl"},
		"token create cy --clusters=env=none": {"env"}, "token create cy --clusters=": {"empty"}, "token create system:cy": {"reserved"},
		"kubeconfig --read-only": {"--user"}, "token create cy --group=ops,dev": {"repeat the flag"},
	} {
		refusedInOneLine(t, cli.With(strings.Fields(args)...), words...)
	}
	if listed := cli.Run(t, "credentials", "list"); strings.Contains(listed, " cy ") || strings.Contains(listed, "evoked") {
		t.Errorf("a refused command has changed something:\n%s", listed)
	}
	httpSend(t, bob, "POST", fleet.RevocationsPath, `{"user":"ann"}`).status(t, http.StatusForbidden)
	httpGet(t, bob, fleet.CredentialsPath).status(t, http.StatusForbidden)

	ofCertificate, ofOIDC, ofBob := openStreams(t, two, ann[fleet.CertificateCredential], ns), openStreams(t, two, ann[fleet.OIDCCredential], ns), openStreams(t, two, bob, ns)
	noError(t, mentions(cli.Run(t, "user", "revoke", "ann", "--reason=has left"), "4 of those"))
	for _, cfg := range ann {
		httpGet(t, cfg, clustersAPI).status(t, http.StatusUnauthorized, `"ann" was revoked`)
	}
	expectEnded(t, ofCertificate)
	expectEnded(t, ofOIDC)
	httpGet(t, at(signIn(), two, "/fleet"), "/api/v1/pods").status(t, http.StatusUnauthorized, "revoked")
	expectOpen(t, ofBob)
	awaitAudit(`"fleetgate.dev/revoked-user":"ann"`, "has left")
	awaitAudit(`"username":"ann"`, `"code":401`, `"fleetgate.dev/credential"`)
	refusedInOneLine(t, cli.With("token", "create", "ann"), "revoked", "reinstate")
	noError(t, hasLine(cli.Run(t, "credentials", "list"), "ann", "fleetgate-admin", "has left"))

	cli.Run(t, "user", "reinstate", "ann")
	awaitAudit(`"fleetgate.dev/reinstated-user":"ann"`)
	for kind, cfg := range ann {
		if err := httpGet(t, cfg, clustersAPI).expect(http.StatusUnauthorized); (err != nil) != (kind == fleet.TokenFileCredential) {
			t.Errorf("the old %s after the reinstatement: %v", kind, err)
		}
	}
	for _, cfg := range []*rest.Config{signIn(), newCertificate(t, one, "ann"), bearing(one, "", newToken(t, one, "ann"))} {
		noError(t, httpGet(t, cfg, clustersAPI).expect(http.StatusOK))
	}

	another := newCertificate(t, one, "bob")
	cli.Run(t, "credentials", "revoke", slices.MinFunc(credentialsOf(t, one, "bob"), func(a, b fleet.Credential) int { return a.Issued.Compare(b.Issued) }).ID)
	expectEnded(t, ofBob)
	httpGet(t, at(bob, two, ""), clustersAPI).status(t, http.StatusUnauthorized, "revoked")
	noError(t, httpGet(t, at(another, two, ""), clustersAPI).expect(http.StatusOK))

	backup := cli.Run(t, "backup", "-", one.Args[slices.IndexFunc(one.Args, func(a string) bool { return strings.HasPrefix(a, "--etcd-prefix") })], "--etcd-servers="+lab.EtcdURL)
	log, err := one.Log()
	noError(t, err)
	expectNoCredential(t, "the log", log, token)
	expectNoCredential(t, "the backup", strings.Join(storedValues(t, backup), "\n"), token[len(token)-20:])
}

func TestAStreamEndsWithItsCredential(t *testing.T) {
	t.Parallel()
	issuer, group := startIssuer(t), uniqueName("dev")
	ns, admin := podWithKubelet(t, group), lab.Token(fleettest.Admin)+",admin,0,system:masters\n"
	tokens := tempFile(t, "tokens.csv", admin+"of-ann,ann,1,"+group+"\nof-bob,bob,2,"+group+"\n")
	g := loginGateway(t, []fleettest.Context{east.Context()}, issuer, issuer.entry(staffMappings), "--token-auth-file="+tokens)
	watch := func(cfg *rest.Config) map[string]*fleettest.Running {
		running := lab.Kubectl(t, cfg).Begin(t, "get", "--raw", clustersAPI+"?watch=true")
		running.AwaitOutput(t, "east")
		return map[string]*fleettest.Running{"watch": running}
	}
	awaitCode(t, bearing(g, "/fleet", "of-ann"), "/api/v1/namespaces/"+ns+"/pods/web-0@east", http.StatusOK)
	ofAnn, ofBob := openStreams(t, g, bearing(g, "", "of-ann"), ns), watch(bearing(g, "", "of-bob"))
	expiring := []map[string]*fleettest.Running{
		watch(newCertificate(t, g, "cy", "--ttl=8s")), watch(bearing(g, "", newToken(t, g, "cy", "--ttl=8s"))),
		watch(bearing(g, "", issuer.token(t, "cy", map[string]any{"exp": time.Now().Add(8 * time.Second).Unix()}))),
	}

	// A slip elsewhere in the file must not keep the removed token alive.
	noError(t, os.WriteFile(tokens, []byte(admin+"a,\"slip\nof-bob,bob,2,"+group+"\nof-di,di,3\n"), 0o600))
	expectEnded(t, ofAnn)
	httpGet(t, bearing(g, "", "of-ann"), clustersAPI).status(t, http.StatusUnauthorized)
	noError(t, httpGet(t, bearing(g, "", "of-di"), clustersAPI).expect(http.StatusOK))
	noError(t, hasLine(g.LogTail(), "token file", "line 2"))
	for _, streams := range expiring {
		expectEnded(t, streams)
	}
	expectOpen(t, ofBob)
	noError(t, hasLine(adminCLI(t, g).Run(t, "credentials", "list", "ann"), "token-file", "Removed"))
	noError(t, hasLine(adminCLI(t, g).Run(t, "credentials", "list", "cy"), "token", "Expired"))
}

func TestTheLastAdministratorGetsBackInFromTheDataFolder(t *testing.T) {
	t.Parallel()
	args, awaitAudit := audited(t)
	g := ownGateway(t, nil, args...)
	cli := adminCLI(t, g)
	awaitAudit(`"fleetgate.dev/certificate-user":"fleetgate-admin"`)
	noError(t, g.Stop())
	noError(t, g.Start(t.Context()))
	held := credentialsOf(t, g, "fleetgate-admin")
	if len(held) != 1 {
		t.Fatalf("after a restart the administrator holds %+v", held)
	}
	for _, revoke := range [][]string{{"credentials", "revoke", held[0].ID}, {"user", "revoke", "fleetgate-admin"}, {"user", "revoke", "fleetgate-admin"}} {
		copied := copyOfAdmin(t, g)
		cli.Run(t, revoke...)
		httpGet(t, copied, clustersAPI).status(t, http.StatusUnauthorized, "revoked")
		cli.Run(t, "status")
	}

	// It is revoked while nobody can write the file.
	copied := copyOfAdmin(t, g)
	text, err := os.ReadFile(g.Kubeconfig())
	noError(t, err)
	cli.Run(t, "user", "revoke", "fleetgate-admin")
	g.Kill()
	noError(t, os.WriteFile(g.Kubeconfig(), text, 0o600))
	noError(t, g.Start(t.Context()))
	cli.Run(t, "status")
	httpGet(t, copied, clustersAPI).status(t, http.StatusUnauthorized)
}

func TestAnInvitationEndsWithWhoeverIssuedIt(t *testing.T) {
	t.Parallel()
	g := ownGateway(t, nil)
	cli := adminCLI(t, g)
	pat := tempFile(t, "pat", cli.Run(t, "kubeconfig", "--user=pat", "--group=system:masters"))
	token := strings.TrimSpace(cli.Run(t, "cluster", "invite", "east", "-o=token", "--kubeconfig="+pat))
	cli.Run(t, "token", "create", "left-behind", "--kubeconfig="+pat)
	noError(t, hasLine(cli.Run(t, "user", "revoke", "pat"), "left-behind", "Active"))
	awaitExit(t, g.NewAgent(t, fleettest.AgentOptions{Member: east.Context(), Args: []string{"--token=" + token}}), "has been revoked")
}

func TestARestoreUndoesNoRevocationAndNoRotation(t *testing.T) {
	t.Parallel()
	g, file := ownGateway(t, nil), filepath.Join(t.TempDir(), "fleet.backup")
	cli, folder := adminCLI(t, g), "--data-dir="+g.DataDir
	ann, ci, kept := newCertificate(t, g, "ann"), newToken(t, g, "ci"), newToken(t, g, "kept")
	cli.Run(t, "backup", file, folder)
	later := newCertificate(t, g, "later")
	cli.Run(t, "user", "revoke", "ann")
	cli.Run(t, "credentials", "revoke", ci)
	check := func() {
		t.Helper()
		noError(t, g.Start(t.Context()))
		httpGet(t, ann, clustersAPI).status(t, http.StatusUnauthorized, "revoked")
		httpGet(t, bearing(g, "", ci), clustersAPI).status(t, http.StatusUnauthorized, "revoked")
		noError(t, httpGet(t, bearing(g, "", kept), clustersAPI).expect(http.StatusOK))
	}

	noError(t, g.Stop())
	noError(t, os.RemoveAll(filepath.Join(g.DataDir, "etcd")))
	noError(t, mentions(cli.Run(t, "restore", file, folder), "revocations.json"))
	check()
	fleettest.Eventually(t, func() error {
		return mentions(strings.Join(storedValues(t, cli.Run(t, "backup", "-", folder)), ""), `"user":"ci","by"`, `"user":"ann","by"`)
	})

	noError(t, httpGet(t, later, clustersAPI).expect(http.StatusOK))
	cli.Run(t, "ca", "rotate")
	authority := cli.Run(t, "ca", "status", "-o=pem")
	noError(t, g.Stop())
	noError(t, os.Remove(filepath.Join(g.DataDir, "revocations.json")))
	noError(t, mentions(cli.Run(t, "restore", file, folder, "--force"), "stay in force: 2", "the new one stays"))
	check()
	if cli.Run(t, "ca", "status", "-o=pem") != authority || len(credentialsOf(t, g, "later")) != 1 {
		t.Error("the restore has undone the rotation, or lost the record of a certificate")
	}
}

func TestAReplicaThatAloneHasLostEtcdAdmitsNobody(t *testing.T) {
	t.Parallel()
	members := tempFile(t, "members", "")
	noError(t, fleettest.WriteKubeconfig(members, east.Context()))
	prefix := "--etcd-prefix=/" + uniqueName("replicas")
	var relays []*fleettest.Relay
	var replicas []*fleettest.Gateway
	for range 2 {
		relay := newRelay(t, strings.TrimPrefix(lab.EtcdURL, "http://"))
		relays, replicas = append(relays, relay), append(replicas, ownGateway(t, nil, "--etcd-servers=http://"+relay.Address, prefix, "--members="+members))
	}
	const path = "/clusters/east/version"
	one, two := replicas[0], replicas[1]
	ann := bearing(two, "", newToken(t, one, "ann"))
	awaitCode(t, ann, path, http.StatusOK)

	relays[1].Silence()
	adminCLI(t, one).Run(t, "user", "revoke", "ann")
	awaitCode(t, ann, path, http.StatusServiceUnavailable)
	httpGet(t, two.Config("", fleettest.Admin), path).status(t, http.StatusServiceUnavailable, "lost its etcd")
	relays[1].Restore()
	awaitCode(t, ann, path, http.StatusUnauthorized)
	awaitCode(t, two.Config("", fleettest.Admin), path, http.StatusOK)
}
