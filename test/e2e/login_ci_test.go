package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const guideAudience = "https://fleet.example.com"

// guideIssuer returns the item of a jwt list that the guide gives for an issuer's URL, with pairs of texts replaced.
func guideIssuer(t *testing.T, url string, replacements ...string) string {
	t.Helper()
	guide, err := os.ReadFile("../../docs/guides/sign-in.md")
	noError(t, err)
	entry := regexp.MustCompile("- issuer:\n    url: " + regexp.QuoteMeta(url) + "\n[^`]+").Find(guide)
	if entry == nil {
		t.Fatalf("the guide has no issuer %s", url)
	}
	return strings.NewReplacer(replacements...).Replace(string(entry))
}

// expectReads requires that a login with a token file gets the rights that east gives the user, and no others.
func expectReads(t *testing.T, l *laptop, user string) {
	t.Helper()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	noError(t, mentions(l.kubectl.Fail(t, "--context=east", "-n", ns, "get", "configmaps"), user, "cannot list"))
	admin := lab.Kubectl(t, east.Config(fleettest.Admin)).With("-n", ns, "create")
	admin.Run(t, "role", "ci", "--verb=list", "--resource=configmaps")
	admin.Run(t, "rolebinding", "ci", "--role=ci", "--user="+user)
	fleettest.Eventually(t, func() error {
		return mentions(l.kubectl.Try(t.Context(), "--context=fleet", "-n", ns, "get", "configmaps", "-o=name").Stdout, "flags")
	})
	noError(t, sameNames(l.tokenFiles(t)))
}

func TestLoginOfCIWithItsOwnToken(t *testing.T) {
	t.Parallel()
	const gitHub, subject = "https://token.actions.githubusercontent.com", "repo:acme/shop:ref:refs/heads/main"
	staff, actions, l := startIssuer(t), startIssuer(t), newLaptop(t)
	g := loginGateway(t, []fleettest.Context{east.Context()}, staff, staff.entry(staffMappings)+
		guideIssuer(t, gitHub, gitHub, fmt.Sprintf("%s\n    certificateAuthority: %q", actions.URL, actions.Authority())))
	file := tempFile(t, "token", "")
	fetch := func(changes map[string]any) string {
		claims := map[string]any{"aud": guideAudience, "repository_owner_id": "4711"}
		maps.Copy(claims, changes)
		token := actions.token(t, subject, claims)
		noError(t, os.WriteFile(file, []byte(token+"\n"), 0o600))
		return token
	}
	fleettest.Eventually(t, func() error { return httpGet(t, bearing(g, "", fetch(nil)), clustersAPI).expect(http.StatusOK) })
	args := []string{g.URL(), trusting(t, g), "--token-file=" + file}

	for _, changes := range []map[string]any{{"repository_owner_id": "666"}, {"aud": "https://github.com/acme"}} {
		fetch(changes)
		noError(t, mentions(l.failLogin(t, nil, args...), "does not accept the token"))
	}
	fetch(nil)
	noError(t, mentions(l.login(t, nil, args...), "as github:"+subject))
	expectReads(t, l, "github:"+subject)

	fetch(map[string]any{"exp": time.Now().Add(-time.Hour).Unix()})
	noError(t, mentions(l.kubectl.Fail(t, "auth", "whoami"), "Unauthorized"))
	fetch(nil)
	expectCaller(t, l.kubectl, "github:"+subject)

	// Another credential does not take these contexts over, and with two issuers none is taken for people's.
	noError(t, mentions(l.failLogin(t, nil, g.URL(), trusting(t, g)), "--prefix"))
	noError(t, mentions(l.failLogin(t, nil, g.URL(), trusting(t, g), "--prefix=me"), "--login-issuer"))
}

func TestLoginOfCIWithAServiceAccountToken(t *testing.T) {
	t.Parallel()
	const inCluster, user = "https://kubernetes.default.svc.cluster.local", "east:system:serviceaccount:ci:deployer"
	m, staff, l := lab.NewMember(t, fleettest.MemberOptions{Name: "builds"}), startIssuer(t), newLaptop(t)
	var discovery struct{ Issuer string }
	noError(t, httpGet(t, m.Config(fleettest.Admin), "/.well-known/openid-configuration").decode(&discovery))
	admin := lab.Kubectl(t, m.Config(fleettest.Admin)).With("create")
	admin.Run(t, "clusterrolebinding", "issuer-discovery", "--clusterrole=system:service-account-issuer-discovery", "--group=system:unauthenticated")
	admin.Run(t, "namespace", "ci")
	admin.Run(t, "serviceaccount", "deployer", "-n=ci")

	g := loginGateway(t, eastAnd(m.Context()), staff, staff.entry(staffMappings)+
		guideIssuer(t, inCluster, inCluster, discovery.Issuer, "https://east.example.com:6443", m.URL(), "EAST_CA_IN_PEM", fmt.Sprintf("%q", lab.CA.PEM)))
	token := admin.Run(t, "token", "deployer", "-n=ci", "--audience="+guideAudience, "--duration=10m")
	fleettest.Eventually(t, func() error {
		return httpGet(t, bearing(g, "", strings.TrimSpace(token)), clustersAPI).expect(http.StatusOK)
	})

	usual := tempFile(t, "token", admin.Run(t, "token", "deployer", "-n=ci"))
	noError(t, mentions(l.failLogin(t, nil, g.URL(), trusting(t, g), "--token-file="+usual), "does not accept the token"))
	noError(t, mentions(l.login(t, nil, g.URL(), trusting(t, g), "--token-file="+tempFile(t, "token", token)), "as "+user))
	expectCaller(t, l.kubectl.With("--context=builds"), user)
	expectReads(t, l, user)
}
