package e2e

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const staffMappings = `claimMappings: {username: {claim: sub, prefix: "staff:"}, groups: {claim: groups, prefix: "staff:"}}`

// loginGateway starts a gateway with the items of a jwt list, and waits until it accepts the issuer's tokens.
func loginGateway(t *testing.T, members []fleettest.Context, issuer *oidcIssuer, entries string, args ...string) *fleettest.Gateway {
	t.Helper()
	g := ownGateway(t, members, append(args, "--authentication-config="+tempFile(t, "oidc.yaml", authenticationHead+"jwt:\n"+entries))...)
	fleettest.Eventually(t, func() error {
		return httpGet(t, bearing(g, "", issuer.token(t, "probe", nil)), clustersAPI).expect(http.StatusOK)
	})
	return g
}

// trusting returns the flag that trusts a gateway's authority.
func trusting(t *testing.T, g *fleettest.Gateway) string {
	return "--certificate-authority=" + tempFile(t, "ca.crt", string(g.Config("", fleettest.Bob).CAData))
}

// laptop is a person's machine, with a home folder of its own and no browser.
type laptop struct {
	home, kubeconfig   string
	fleetgate, kubectl fleettest.Command
}

func newLaptop(t *testing.T) *laptop {
	l := &laptop{home: t.TempDir(), fleetgate: lab.Fleetgate(t), kubectl: fleettest.Command{Program: lab.Programs.Kubectl}}
	l.kubeconfig = filepath.Join(l.home, ".kube", "config")
	l.setenv("HOME="+l.home, "XDG_CACHE_HOME=", "XDG_DATA_HOME=", "KUBECONFIG=", "KUBERC=off", "BROWSER=", "DISPLAY=", "WAYLAND_DISPLAY=", "SSH_CONNECTION=test")
	return l
}

func (l *laptop) setenv(variables ...string) {
	l.fleetgate.Env = slices.Concat(l.fleetgate.Env, variables)
	l.kubectl.Env = l.fleetgate.Env
}

// installBrowser returns the file to which the browser adds each page that it is asked to open.
func (l *laptop) installBrowser(t *testing.T) string {
	// The shell writes the script: this process forks, and a child that held the file open would keep it from being run.
	script := filepath.Join(l.home, "browser")
	fleettest.Command{Program: "sh"}.Input("#!/bin/sh\necho \"$1\" >> \"$0.pages\"\n").Run(t, "-c", `cat > "$0" && chmod +x "$0"`, script)
	l.setenv("BROWSER=" + script)
	return script + ".pages"
}

// begin starts a login, and returns the page that it asks the person to open. That is empty if it has ended instead.
func (l *laptop) begin(t *testing.T, args ...string) (running *fleettest.Running, page string) {
	t.Helper()
	running = l.fleetgate.With("login").Begin(t, args...)
	fleettest.Eventually(t, func() error {
		select {
		case <-running.Exited():
			return nil
		default:
		}
		if page = strings.TrimSpace(regexp.MustCompile(`(?m)^  https://127\.0\.0\.1:\S+\n`).FindString(running.Stderr())); page == "" {
			return errors.New("no page is named in: " + running.Stderr())
		}
		return nil
	})
	return running, page
}

// visit opens a page as a browser does, and returns the last status.
func (i *oidcIssuer) visit(t *testing.T, page string) int {
	t.Helper()
	resp, err := i.Client().Get(page)
	noError(t, err)
	noError(t, resp.Body.Close())
	return resp.StatusCode
}

// tryLogin runs a login in which the person opens the page, and returns all that it printed.
func (l *laptop) tryLogin(t *testing.T, issuer *oidcIssuer, args ...string) (string, error) {
	t.Helper()
	running, page := l.begin(t, args...)
	if page != "" {
		issuer.visit(t, page)
	}
	err := running.Wait(t)
	output := running.Stderr() + running.Stdout()
	expectPlainText(t, output)
	return output, err
}

func (l *laptop) login(t *testing.T, issuer *oidcIssuer, args ...string) string {
	t.Helper()
	output, err := l.tryLogin(t, issuer, args...)
	noError(t, err)
	return output
}

func (l *laptop) failLogin(t *testing.T, issuer *oidcIssuer, args ...string) string {
	t.Helper()
	output, err := l.tryLogin(t, issuer, args...)
	if err == nil {
		t.Fatalf("login %q succeeded:\n%s", args, output)
	}
	return output
}

// expectPlainText requires text that has no token, and nothing that a terminal acts on.
func expectPlainText(t *testing.T, text string) {
	t.Helper()
	if regexp.MustCompile(`eyJ\w+\.eyJ|refresh-[A-Z2-7]{9}|[\x1b\a\r\x{202e}]`).MatchString(text) {
		t.Errorf("there is a token or a control character in %q", text)
	}
}

func (l *laptop) config(t *testing.T) *clientcmdapi.Config {
	t.Helper()
	config, err := clientcmd.LoadFromFile(l.kubeconfig)
	noError(t, err)
	return config
}

// tokenFiles returns the files in the home folder that hold an ID token.
func (l *laptop) tokenFiles(t *testing.T) (paths []string) {
	t.Helper()
	noError(t, filepath.WalkDir(l.home, func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); regexp.MustCompile(`eyJ\w+\.eyJ`).Match(data) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// age makes the saved token due for renewal, with some time left.
func (l *laptop) age(t *testing.T, left time.Duration) {
	t.Helper()
	for _, path := range l.tokenFiles(t) {
		var session map[string]any
		data, err := os.ReadFile(path)
		noError(t, errors.Join(err, json.Unmarshal(data, &session)))
		session["due"], session["expires"] = time.Now().Add(-time.Minute), time.Now().Add(left)
		data, err = json.Marshal(session)
		noError(t, errors.Join(err, os.WriteFile(path, data, 0o600)))
	}
}
