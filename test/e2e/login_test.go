package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/test/fleettest"
	"github.com/fleetgate/fleetgate/test/oidctest"
)

func TestLoginInABrowser(t *testing.T) {
	t.Parallel()
	issuer, robots, l := startIssuer(t), startIssuer(t), newLaptop(t)
	g := loginGateway(t, []fleettest.Context{east.Context()}, issuer, robots.entry(staffMappings)+issuer.entry(staffMappings), "--login-issuer="+issuer.URL)
	pages := l.installBrowser(t)

	running, page := l.begin(t, g.URL()+"/", trusting(t, g))
	fleettest.Eventually(t, func() error { opened, _ := os.ReadFile(pages); return mentions(string(opened), page) })
	parsed, err := url.Parse(page)
	noError(t, err)
	if code := issuer.visit(t, parsed.Query().Get("redirect_uri")+"?code=stale&state=stale"); code != http.StatusBadRequest {
		t.Errorf("a redirect with another state got %d", code)
	}
	issuer.visit(t, page)
	noError(t, running.Wait(t))
	noError(t, hasLine(running.Stderr(), g.URL(), "issuer "+issuer.URL))
	noError(t, hasLine(running.Stdout(), "Signed in", "staff:ann", "staff:dev"))
	expectPlainText(t, running.Stdout()+running.Stderr())

	expectCaller(t, l.kubectl, "staff:ann", "staff:dev") // the first context became the current one
	expectCaller(t, l.kubectl.With("--context=east"), "staff:ann", "staff:dev")
	noError(t, mentions(l.fleetgate.Run(t, "cluster", "list"), "east"))
	files := l.tokenFiles(t)
	if len(files) != 1 || files[0] == l.kubeconfig {
		t.Fatalf("tokens are in %q, want only the cache", files)
	}
	if info, err := os.Stat(files[0]); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the cache is not private: %v, %v", info, err)
	}

	// The next login needs no flag, may be another person's, and keeps what the user has set.
	l.kubectl.Run(t, "config", "set-context", "east", "--namespace=shop")
	noError(t, g.SetMembers(east.Context(), west.Context()))
	noError(t, g.AwaitClusters(t.Context(), "west"))
	issuer.Change(func(b *oidctest.Behaviour) { b.Person = "bea" })
	noError(t, hasLine(l.login(t, issuer, g.URL()), "Added", ": west"))
	expectCaller(t, l.kubectl.With("--context=fleet"), "staff:bea", "staff:dev")
	config := l.config(t)
	noError(t, sameNames(slices.Collect(maps.Keys(config.Contexts)), "fleet", "fleet-write", "gateway", "east", "west"))
	if len(config.AuthInfos) != 1 || config.Contexts["east"].Namespace != "shop" {
		t.Errorf("got the users %v and the context %+v", config.AuthInfos, config.Contexts["east"])
	}

	noError(t, mentions(l.fleetgate.Fail(t, "logout", "https://127.0.0.1:1"), "no login to"))
	noError(t, mentions(l.fleetgate.Run(t, "logout", g.URL()), "Forgot", g.URL()))
	noError(t, sameNames(l.tokenFiles(t)))
	noError(t, mentions(l.kubectl.Fail(t, "get", "--raw=/version"), "run: fleetgate login "+g.URL()+"\n"))
	noError(t, mentions(l.login(t, issuer, g.URL()), "Nothing to add"))
	expectCaller(t, l.kubectl, "staff:bea", "staff:dev")
	log, err := g.Log()
	noError(t, err)
	expectPlainText(t, log)
}

func TestLoginWithADeviceCode(t *testing.T) {
	t.Parallel()
	issuer, l := startIssuer(t), newLaptop(t)
	issuer.Change(func(b *oidctest.Behaviour) { b.Secret = "not-secret" })
	g := loginGateway(t, nil, issuer, issuer.entry(staffMappings), "--login-public-client-secret=not-secret", "--login-scopes=offline_access")

	noError(t, mentions(l.login(t, issuer, g.URL(), trusting(t, g)), "confirm the code", "as staff:ann")) // there is no browser
	l.age(t, -time.Second)
	expectCaller(t, l.kubectl, "staff:ann")
	noError(t, mentions(l.login(t, issuer, g.URL(), "--device-code=false"), "Open this page in a browser"))

	pages := l.installBrowser(t)
	noError(t, mentions(l.login(t, issuer, g.URL(), "--device-code"), "confirm the code"))
	if _, err := os.Stat(pages); err == nil {
		t.Error("a browser was opened")
	}
	l.fleetgate.Run(t, "logout")
	noError(t, mentions(l.kubectl.Fail(t, "get", "--raw=/version"), "run: fleetgate login "+g.URL()+" --device-code\n"))

	// Without device codes, the person brings a browser to the port that was asked for.
	issuer.Change(func(b *oidctest.Behaviour) { b.Metadata = map[string]any{"device_authorization_endpoint": ""} })
	l.setenv("BROWSER=")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	noError(t, err)
	port := fmt.Sprint("--callback-port=", taken.Addr().(*net.TCPAddr).Port)
	noError(t, mentions(l.failLogin(t, issuer, g.URL(), port), taken.Addr().String(), "free that port"))
	noError(t, taken.Close())
	noError(t, mentions(l.login(t, issuer, g.URL(), port), url.QueryEscape("http://"+taken.Addr().String()+"/callback")))
}

func TestLoginSpendsARefreshTokenOnce(t *testing.T) {
	t.Parallel()
	issuer, l := startIssuer(t), newLaptop(t)
	g := loginGateway(t, nil, issuer, issuer.entry(staffMappings))
	l.login(t, issuer, g.URL(), trusting(t, g), "--device-code=false", "--kubeconfig="+l.kubeconfig)
	kubectl := l.kubectl.With("--context=gateway", "get", "--raw=/version")
	expectCounts := func(wantRefreshes, wantRefused int) {
		t.Helper()
		if refreshes, refused := issuer.Counts(); refreshes != wantRefreshes || refused != wantRefused {
			t.Fatalf("%d refreshes and %d refusals, want %d and %d", refreshes, refused, wantRefreshes, wantRefused)
		}
	}
	kubectl.Run(t)
	expectCounts(0, 0)

	l.age(t, -time.Second)
	issuer.Change(func(b *oidctest.Behaviour) { b.RefreshDelay = 2 * time.Second })
	var runs sync.WaitGroup
	failures := make([]error, 20)
	for i := range failures {
		runs.Go(func() { failures[i] = kubectl.Try(t.Context()).Err })
	}
	runs.Wait()
	noError(t, errors.Join(failures...))
	expectCounts(1, 0)

	// A token that is still good bridges an outage, and the login outlasts it.
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusForbidden} {
		issuer.Change(func(b *oidctest.Behaviour) { b.Outage, b.RefreshDelay = status, 0 })
		l.age(t, time.Hour)
		kubectl.Run(t)
		l.age(t, -time.Second)
		noError(t, mentions(kubectl.Fail(t), "could not be renewed now", fmt.Sprint(status)))
	}
	issuer.Change(func(b *oidctest.Behaviour) { b.Outage, b.Life = 0, 8*time.Second })
	kubectl.Run(t)
	expectCounts(2, 0)

	// That token falls due by the clock alone.
	issuer.Change(func(b *oidctest.Behaviour) { b.Life = 0 })
	fleettest.Eventually(t, func() error {
		l.fleetgate.Run(t, "get-token", g.URL())
		if refreshes, _ := issuer.Counts(); refreshes < 3 {
			return errors.New("the token has not been renewed")
		}
		return nil
	})
	expectCounts(3, 0)

	// The new refresh token is saved even if the ID token beside it is of no use.
	l.age(t, -time.Second)
	issuer.Change(func(b *oidctest.Behaviour) { b.Claims = map[string]any{"sub": "bea"} })
	noError(t, mentions(l.fleetgate.Fail(t, "get-token", g.URL()), "another person"))
	issuer.Change(func(b *oidctest.Behaviour) { b.Claims = nil })
	kubectl.Run(t)
	expectCounts(5, 0)

	l.age(t, -time.Second)
	issuer.Revoke()
	stderr := kubectl.Fail(t)
	noError(t, mentions(stderr, "the login is over", "run: fleetgate login "+g.URL()+" --kubeconfig "+l.kubeconfig+" --device-code=false\n"))
	expectPlainText(t, stderr)
}

func TestLoginKeepsGatewaysAndEntriesApart(t *testing.T) {
	t.Parallel()
	issuer, l := startIssuer(t), newLaptop(t)
	l.installBrowser(t)
	one := loginGateway(t, []fleettest.Context{east.Context()}, issuer, issuer.entry(staffMappings))
	two := loginGateway(t, nil, issuer, issuer.entry(staffMappings), "--login-scopes=groups")

	const own = "# mine\napiVersion: v1\nkind: Config\ncurrent-context: east\ncontexts:\n- name: east\n  context: {cluster: c, user: u}\n"
	noError(t, errors.Join(os.MkdirAll(filepath.Dir(l.kubeconfig), 0o700), os.WriteFile(l.kubeconfig, []byte(own), 0o600)))
	noError(t, mentions(l.failLogin(t, issuer, one.URL(), trusting(t, one)), `["east"]`, "--prefix"))
	if text, _ := os.ReadFile(l.kubeconfig); string(text) != own {
		t.Fatalf("the kubeconfig has become:\n%s", text)
	}
	l.login(t, issuer, one.URL(), trusting(t, one), "--prefix=one")
	noError(t, mentions(l.login(t, issuer, one.URL()), "Nothing to add"))
	if text, _ := os.ReadFile(l.kubeconfig); mentions(string(text), "# mine", "current-context: east", "{cluster: c, user: u}") != nil {
		t.Fatalf("the kubeconfig has become:\n%s", text)
	}

	if output := l.failLogin(t, issuer, two.URL(), trusting(t, two), "--prefix=one"); mentions(output, "one-fleet", "--prefix") != nil || strings.Contains(output, "Signing in") {
		t.Errorf("want the clash before any sign-in, got:\n%s", output)
	}
	noError(t, mentions(l.failLogin(t, issuer, two.URL(), trusting(t, two), "--prefix=two"), "act as you at "+one.URL(), "--allow-shared-client"))
	issuer.Change(func(b *oidctest.Behaviour) { b.Person = "bea" })
	noError(t, mentions(l.login(t, issuer, two.URL(), trusting(t, two), "--prefix=two", "--allow-shared-client"), "no refresh token"))
	expectCaller(t, l.kubectl.With("--context=one-fleet"), "staff:ann", "staff:dev")
	expectCaller(t, l.kubectl.With("--context=two-fleet"), "staff:bea", "staff:dev")
	user := l.config(t).Contexts["one-fleet"].AuthInfo
	noError(t, mentions(l.kubectl.Fail(t, "--context=two-gateway", "--user="+user, "get", "--raw=/version"), "only for "+one.URL()))

	l.age(t, -time.Second)
	noError(t, mentions(l.fleetgate.Fail(t, "get-token", two.URL()), "no refresh token", "run: fleetgate login "+two.URL()))
	l.fleetgate.Run(t, "logout", two.URL())
	expectCaller(t, l.kubectl.With("--context=one-fleet"), "staff:ann", "staff:dev")
}

func TestLoginSavesNothingWhenItFails(t *testing.T) {
	t.Parallel()
	issuer, l := startIssuer(t), newLaptop(t)
	g := loginGateway(t, nil, issuer, issuer.entry(staffMappings+`, claimValidationRules: [{expression: "claims.sub != 'eve'"}]`))
	pages, device := l.installBrowser(t), []string{"--device-code"}
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a code was sent without TLS") }))
	defer plain.Close()
	const tricks = "\x1b]0;title\a\u202e"
	for _, c := range []struct {
		want      string
		behaviour oidctest.Behaviour
		args      []string
	}{
		{"access_denied", oidctest.Behaviour{}, nil},
		{"access_denied", oidctest.Behaviour{Device: map[string]any{"user_code": tricks}}, device},
		{"title", oidctest.Behaviour{Redirect: url.Values{"error_description": {tricks}}}, nil},
		{"not finished in time", oidctest.Behaviour{Device: map[string]any{"expires_in": 1, "interval": -1}}, device},
		{"does not accept the token", oidctest.Behaviour{Person: "eve"}, nil},
		{"nonce", oidctest.Behaviour{Person: "ann", Claims: map[string]any{"nonce": "old"}}, nil},
		{"expected audience", oidctest.Behaviour{Person: "ann", Claims: map[string]any{"aud": "other"}}, nil},
		{"signature", oidctest.Behaviour{Person: "ann", Metadata: map[string]any{"jwks_uri": startIssuer(t).URL + "/keys"}}, nil},
		{"another issuer", oidctest.Behaviour{Person: "ann", Redirect: url.Values{"iss": {plain.URL}}}, nil},
		{"--login-public-client-secret", oidctest.Behaviour{Person: "ann", Secret: "demanded"}, nil},
		{"status 502", oidctest.Behaviour{Person: "ann", Outage: http.StatusBadGateway}, nil},
		{"must start with https://", oidctest.Behaviour{Person: "ann", Metadata: map[string]any{"token_endpoint": plain.URL}}, nil},
		{"describes the issuer", oidctest.Behaviour{Metadata: map[string]any{"issuer": plain.URL}}, nil},
		{"not an http or https URL", oidctest.Behaviour{Metadata: map[string]any{"authorization_endpoint": "file://" + l.home}}, nil},
		{"no device codes", oidctest.Behaviour{Metadata: map[string]any{"device_authorization_endpoint": ""}}, device},
		{"--token-file", oidctest.Behaviour{Metadata: map[string]any{"authorization_endpoint": "", "device_authorization_endpoint": ""}}, nil},
	} {
		issuer.Change(func(b *oidctest.Behaviour) { *b = c.behaviour })
		if output := l.failLogin(t, issuer, append(c.args, g.URL(), trusting(t, g))...); !strings.Contains(output, c.want) || strings.Contains(output, "Signed in") {
			t.Errorf("want %q, got:\n%s", c.want, output)
		}
	}
	noError(t, sameNames(l.tokenFiles(t)))
	if _, err := os.Stat(l.kubeconfig); err == nil {
		t.Error("a kubeconfig was written")
	}
	if opened, _ := os.ReadFile(pages); strings.Contains(string(opened), "file:") {
		t.Errorf("the browser has opened:\n%s", opened)
	}
}

func TestLoginExplainsBadInput(t *testing.T) {
	t.Parallel()
	l, down := newLaptop(t), startIssuer(t)
	down.Close()
	ca := trusting(t, gateway)
	for _, c := range [][]string{
		{"give one gateway's URL"},
		{"has no scheme", gateway.Address},
		{"starts with https://", "http://" + gateway.Address},
		{"give only " + gateway.URL(), gateway.URL() + "/fleet"},
		{"no answer from", down.URL},
		{"is not a gateway", east.URL(), "--certificate-authority=" + tempFile(t, "ca.crt", string(lab.CA.PEM))},
		{"has no OIDC issuer", gateway.URL(), ca},
		{"--certificate-authority", gateway.URL()},
		{"PEM certificates", gateway.URL(), "--certificate-authority=" + tempFile(t, "ca.crt", "text")},
		{"64 hexadecimal digits", gateway.URL(), "--ca-fingerprint=abc"},
		{"--token-file is empty", gateway.URL(), ca, "--token-file="},
		{"no such file", gateway.URL(), ca, "--token-file=" + down.token(t, "ann", nil)[:200]},
		{"save the token alone", gateway.URL(), ca, "--token-file=" + tempFile(t, "token", `{"value":"x"}`)},
		{"does not accept the token", gateway.URL(), ca, "--token-file=" + tempFile(t, "token", "null")},
	} {
		noError(t, mentions(l.failLogin(t, nil, c[1:]...), c[0]))
	}
}
