package e2e

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
	"github.com/fleetgate/fleetgate/test/oidctest"
)

const authenticationHead = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n"

// oidcIssuer is an issuer whose tokens are for the audience "fleet".
type oidcIssuer struct{ *oidctest.Provider }

func startIssuer(t *testing.T) *oidcIssuer {
	t.Helper()
	return &oidcIssuer{oidctest.NewProvider(t)}
}

// entry returns the issuer as an item of the file's jwt list, with further fields in YAML's flow style.
func (i *oidcIssuer) entry(fields string) string {
	return fmt.Sprintf("- {issuer: {url: %q, audiences: [%s], certificateAuthority: %q}, %s}\n", i.URL, oidctest.ClientID, i.Authority(), fields)
}

// token signs a valid token for subject, with the claims in changes laid over it.
func (i *oidcIssuer) token(t *testing.T, subject string, changes map[string]any) string {
	t.Helper()
	return i.Sign(subject, changes)
}

func bearing(g *fleettest.Gateway, path, token string) *rest.Config {
	cfg := g.Config(path, fleettest.Bob)
	cfg.BearerToken = token
	return cfg
}

func expectCaller(t *testing.T, kubectl fleettest.Command, name string, groups ...string) {
	t.Helper()
	var review authenticationv1.SelfSubjectReview
	noError(t, json.Unmarshal([]byte(kubectl.Run(t, "auth", "whoami", "-o=json")), &review))
	if got := review.Status.UserInfo.Username; got != name {
		t.Fatalf("the caller is %q, want %q", got, name)
	}
	noError(t, sameNames(review.Status.UserInfo.Groups, append(groups, "system:authenticated")...))
}

func TestOIDC(t *testing.T) {
	t.Parallel()
	staff, robots, down := startIssuer(t), startIssuer(t), startIssuer(t)
	down.Close()
	const plain = `claimMappings: {username: {claim: sub, prefix: "staff:"}, groups: {claim: groups, prefix: "staff:"}}`
	path := tempFile(t, "authentication.yaml", authenticationHead+"jwt:\n"+staff.entry(plain)+down.entry(plain)+robots.entry(
		`claimMappings: {username: {expression: "claims.sub + '-robot'"}}, claimValidationRules: [{expression: "claims.branch == 'main'"}],
   userValidationRules: [{expression: "!user.username.startsWith('system:')"}]`))
	g := ownGateway(t, lab.Contexts(), "--authentication-config="+path)
	answers := func(token string, code int) func() error {
		return func() error { return httpGet(t, bearing(g, "", token), clustersAPI).expect(code) }
	}

	ann, robot := staff.token(t, "ann", map[string]any{"groups": []string{"dev"}}), robots.token(t, "ci", map[string]any{"branch": "main"})
	fleettest.Eventually(t, answers(ann, http.StatusOK))
	fleettest.Eventually(t, answers(robot, http.StatusOK))
	expectCaller(t, lab.Kubectl(t, bearing(g, "", robot)), "ci-robot")
	expectCaller(t, lab.Kubectl(t, bearing(g, "/clusters/east", ann)), "staff:ann", "staff:dev")

	ns, user := newNamespace(t), lab.NewUser()
	addConfigMap(t, east, ns, "flags", "")
	lab.Kubectl(t, east.Config(fleettest.Admin)).Run(t, "-n", ns, "create", "role", user, "--verb=list", "--resource=configmaps")
	lab.Kubectl(t, east.Config(fleettest.Admin)).Run(t, "-n", ns, "create", "rolebinding", user, "--role="+user, "--group=staff:dev")
	awaitList(t, bearing(g, "/clusters/east", ann), configMapsPath(ns), "flags")
	httpGet(t, bearing(g, "/clusters/west", ann), configMapsPath(ns)).status(t, http.StatusForbidden, "staff:ann")

	for name, token := range map[string]string{
		"expired":           staff.token(t, "ann", map[string]any{"exp": time.Now().Add(-time.Hour).Unix()}),
		"another audience":  staff.token(t, "ann", map[string]any{"aud": "other"}),
		"another's key":     robots.token(t, "ann", map[string]any{"iss": staff.URL}),
		"failed claim rule": robots.token(t, "ci", map[string]any{"branch": "topic"}),
		"failed user rule":  robots.token(t, "system:ci", map[string]any{"branch": "main"}),
		"issuer down":       down.token(t, "ann", nil),
	} {
		if err := answers(token, http.StatusUnauthorized)(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}

	noError(t, os.WriteFile(path, []byte(authenticationHead+"jwt: [{issuer: {url: nowhere}}]"), 0o600))
	fleettest.Eventually(t, func() error { return hasLine(g.LogTail(), "last good one", "jwt[0].issuer.url") })
	noError(t, answers(staff.token(t, "bea", nil), http.StatusOK)())

	// The reload drops one issuer and narrows anonymous access. The other issuer is down by then, and keeps its keys.
	staff.Close()
	noError(t, answers(robot, http.StatusOK)())
	noError(t, httpGet(t, bearing(g, "", ""), "/livez").expect(http.StatusOK))
	noError(t, os.WriteFile(path, []byte(authenticationHead+"anonymous: {enabled: true, conditions: [{path: /readyz}]}\njwt:\n"+staff.entry(plain)), 0o600))
	fleettest.Eventually(t, func() error { return httpGet(t, bearing(g, "", ""), "/livez").expect(http.StatusUnauthorized) })
	noError(t, httpGet(t, bearing(g, "", ""), "/readyz").expect(http.StatusOK))
	noError(t, answers(robot, http.StatusUnauthorized)())
	noError(t, answers(staff.token(t, "cleo", nil), http.StatusOK)())

	noError(t, g.Stop())
	if log, err := g.Log(); err != nil || strings.Contains(log, "eyJ") {
		t.Errorf("the log holds a token (error: %v)", err)
	}
}

func TestAuthenticationConfigOpensNothingAndFailsInOneLine(t *testing.T) {
	t.Parallel()
	g := ownGateway(t, nil, "--authentication-config="+tempFile(t, "open.yaml", authenticationHead+"anonymous: {enabled: true}"))
	noError(t, httpGet(t, bearing(g, "", ""), "/readyz").expect(http.StatusOK))
	for _, path := range []string{"/version", clustersAPI, "/fleet/api", "/fleet/readyz", "/clusters/east/readyz"} {
		httpGet(t, bearing(g, "", ""), path).status(t, http.StatusUnauthorized)
	}
	noError(t, g.Stop())

	const issuer = authenticationHead + `jwt: [{issuer: {url: "https://127.0.0.1:1", audiences: [a]`
	for _, c := range []struct{ content, want string }{
		{"", "kind: AuthenticationConfiguration"},
		{"token: hunter2", "kind: AuthenticationConfiguration"},
		{authenticationHead + "jwt: [", "yaml"},
		{authenticationHead + "jtw: []", `"jtw"`},
		{authenticationHead + "anonymous: {enabled: true, conditions: [{path: /metrics}]}", "only /readyz"},
		{issuer + `}, claimMappings: {username: {expression: "claims.("}}}]`, "username.expression"},
		{issuer + `, egressSelectorType: cluster}, claimMappings: {username: {expression: claims.sub}}}]`, "egressSelectorType"},
		{issuer + `}, claimMappings: {username: {claim: sub, prefix: "system:"}}}]`, "are reserved"},
		{issuer + `}, claimMappings: {username: {expression: claims.sub}, extra: [{key: authentication.kubernetes.io/node-name, valueExpression: claims.sub}]}}]`, "are reserved"},
	} {
		path := tempFile(t, "bad.yaml", c.content)
		stderr := strings.TrimSpace(lab.Fleetgate(t).With(g.Args...).Fail(t, "--authentication-config="+path))
		if strings.Contains(stderr, "\n") || strings.Contains(stderr, "hunter2") || mentions(stderr, path, c.want) != nil {
			t.Errorf("%q: want one line with the file's name and %s, got:\n%s", c.content, c.want, stderr)
		}
	}
}

// printKubeconfig runs "fleetgate kubeconfig" as g's administrator, and returns the result and a kubectl that uses it.
func printKubeconfig(t *testing.T, g *fleettest.Gateway, args ...string) (*clientcmdapi.Config, fleettest.Command) {
	t.Helper()
	text := lab.Fleetgate(t).With("kubeconfig", "--data-dir="+g.DataDir).Run(t, args...)
	config, err := clientcmd.Load([]byte(text))
	noError(t, err)
	kubectl := g.Kubectl(t, "")
	kubectl.Args = []string{"--kubeconfig=" + tempFile(t, "kubeconfig", text)}
	return config, kubectl
}

func TestKubeconfigCertifiesAUser(t *testing.T) {
	t.Parallel()
	pair, err := lab.CA.Issue("gateway")
	noError(t, err)
	auditLog := filepath.Join(t.TempDir(), "audit.log")
	g := ownGateway(t, lab.Contexts(), "--max-certificate-ttl=10h",
		"--tls-cert-file="+tempFile(t, "tls.crt", string(pair.Cert)+string(lab.CA.PEM)), "--tls-private-key-file="+tempFile(t, "tls.key", string(pair.Key)),
		"--audit-log-path="+auditLog, "--audit-policy-file="+tempFile(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, nonResourceURLs: [/fleetgate/*]}]"))

	before := time.Now().Truncate(time.Second)
	config, kubectl := printKubeconfig(t, g, "--user=ann", "--group=dev", "--group=ops", "--ttl=8h")
	noError(t, sameNames(slices.Collect(maps.Keys(config.Contexts)), "fleet", "fleet-write", "gateway", "east", "west"))
	ann := config.Contexts["fleet"].AuthInfo
	noError(t, sameNames(slices.Collect(maps.Keys(config.AuthInfos)), ann))
	for _, name := range []string{"gateway", "east"} {
		expectCaller(t, kubectl.With("--context="+name), "ann", "dev", "ops")
	}
	noError(t, mentions(kubectl.Fail(t, "--context=west", "get", "secrets"), `User "ann" cannot list`))
	certs, err := cert.ParseCertsPEM(config.AuthInfos[ann].ClientCertificateData)
	noError(t, err)
	if issued := certs[0].NotAfter.Add(-8 * time.Hour); issued.Before(before) || issued.After(time.Now()) {
		t.Errorf("the certificate ends at %v, want 8h after %v", certs[0].NotAfter, before)
	}
	if certs[0].IsCA || !slices.Equal(certs[0].ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		t.Error("the certificate is good for more than a client")
	}
	fleettest.Eventually(t, func() error {
		log, _ := os.ReadFile(auditLog)
		return hasLine(string(log), `"username":"fleetgate-admin"`, `certificate-user":"ann"`, certs[0].SerialNumber.Text(16))
	})

	noError(t, mentions(lab.Fleetgate(t).Fail(t, "kubeconfig", kubectl.Args[0], "--user=eve", "--ttl=1h"), "administrators"))
	for _, c := range [][]string{
		{"--max-certificate-ttl", "--user=ann", "--ttl=11h"},
		{"at least 1s", "--user=ann", "--ttl=0"},
		{"reserved", "--ttl=1h", "--user=system:apiserver"},
		{"reserved", "--ttl=1h", "--user=fleetgate-admin"},
		{"reserved", "--ttl=1h", "--user=ann", "--group=system:nodes"},
		{"no space", "--ttl=1h", "--user= system:apiserver"},
		{"add --user", "--group=dev"},
		{"--user is empty", "--user="},
		{"your own credential", "--as=ann"},
	} {
		result := lab.Fleetgate(t).With("kubeconfig", "--data-dir="+g.DataDir).Try(t.Context(), c[1:]...)
		if result.Err == nil || result.Stdout != "" || !strings.Contains(result.Stderr, c[0]) {
			t.Errorf("%q: want a failure that says %q, got %v: %s", c[1:], c[0], result.Err, result.Stderr)
		}
	}
	for _, body := range []string{"{", `{"request":"text","expirationSeconds":60}`, `{"expirationSeconds":9223372036854775807}`} {
		httpSend(t, g.Config("", fleettest.Admin), http.MethodPost, fleet.CertificatePath, body).status(t, http.StatusBadRequest, "certificate")
	}
}

func TestKubeconfigKeepsTheCallersCredential(t *testing.T) {
	t.Parallel()
	config, kubectl := printKubeconfig(t, gateway, "--token="+lab.Token(fleettest.Alice))
	expectCaller(t, kubectl.With("--context=east"), fleettest.Alice, "dev")
	for name, credential := range config.AuthInfos {
		if len(credential.ClientKeyData) > 0 {
			t.Errorf("%s holds the administrator's key beside the token", name)
		}
	}
}

func TestKubeconfigSelectsClusters(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, west, ns, "flags", "")
	g := ownGateway(t, lab.Contexts())
	noError(t, g.LabelCluster(t.Context(), "west", "example.com/tier", "test"))
	noError(t, g.LabelCluster(t.Context(), "east", "example.com/tier", "prod"))

	config, kubectl := printKubeconfig(t, g, "-l", "example.com/tier in (test, prod), example.com/tier!=prod")
	noError(t, sameNames(slices.Collect(maps.Keys(config.Contexts)), "fleet", "fleet-write", "gateway", "west"))
	for _, name := range []string{fleet.ReadContext, fleet.WriteContext} {
		fleettest.Eventually(t, func() error {
			result := kubectl.Try(t.Context(), "--context="+name, "-n", ns, "get", "configmaps", "-o=name")
			return sameNames(strings.Fields(result.Stdout+result.Stderr), "configmap/flags@west")
		})
	}
	for selector, want := range map[string]string{"tire!=x": `the label "tire"`, "example.com/tier!=prd": "prod, test", "example.com/tier=prod,example.com/tier=test": "no cluster matches", "a in (": "not a label selector"} {
		noError(t, mentions(lab.Fleetgate(t).Fail(t, "kubeconfig", "--data-dir="+g.DataDir, "-l", selector), want))
	}
}
