package clientconfig

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAuthority(t *testing.T) *pki.Authority {
	authority, err := pki.NewAuthority()
	must(t, err)
	return authority
}

// issuer keeps each certificate of its authority until that is revoked.
type issuer struct {
	*pki.Authority
	revoked []byte
}

func (i *issuer) IssueAdmin(context.Context) (pki.Pair, error) {
	return i.Client(auth.AdminName, nil, time.Hour)
}

func (i *issuer) KeepsAdmin(c *x509.Certificate) bool {
	return i.Signed(c) && !bytes.Equal(i.revoked, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw}))
}

// start writes the file as a gateway that has just started does.
func start(t *testing.T, path string, authority *pki.Authority, url string, clusters ...string) *clientcmdapi.Config {
	admin := &Admin{Path: path, Gateway: authority.Bundle(), Issuer: &issuer{Authority: authority}, Endpoint: func() (Endpoint, error) { return Endpoint{URL: url}, nil }}
	must(t, admin.update(t.Context(), clusters))
	config, err := clientcmd.LoadFromFile(path)
	must(t, err)
	return config
}

// meanings describes each context by its server, user and namespace.
func meanings(config *clientcmdapi.Config) map[string]string {
	all := map[string]string{}
	for name, context := range config.Contexts {
		user := config.AuthInfos[context.AuthInfo]
		who := user.Token + user.TokenFile
		if certificate := certificateOf(user); certificate != nil {
			who = certificate.Subject.CommonName
		}
		name, _, marked := strings.Cut(name, idMark)
		if marked {
			name += idMark
		}
		all[name] = strings.TrimSpace(config.Clusters[context.Cluster].Server + " " + who + " " + context.Namespace)
	}
	return all
}

func TestAdminKeepsAUsersEntries(t *testing.T) {
	// The gateway's own entries are named as a release without IDs named them.
	const file = `
current-context: mine
clusters:
- {name: fleet, cluster: {server: "https://old/fleet"}}
- {name: gateway, cluster: {server: "https://old"}}
- {name: east, cluster: {server: "https://old/clusters/east"}}
- {name: gone, cluster: {server: "https://old/clusters/gone"}}
- {name: left, cluster: {server: "https://old/clusters/left"}}
- {name: north, cluster: {server: "https://north"}}
users:
- {name: fleetgate-admin, user: {token: old}}
- {name: me, user: {tokenFile: my/token}}
contexts:
- {name: fleet, context: {cluster: fleet, user: fleetgate-admin, namespace: shop}}
- {name: gateway, context: {cluster: gateway, user: fleetgate-admin}}
- {name: east, context: {cluster: east, user: fleetgate-admin}}
- {name: gone, context: {cluster: gone, user: fleetgate-admin}}
- {name: mine, context: {cluster: east, user: fleetgate-admin, namespace: web}}
- {name: as-me, context: {cluster: left, user: me}}
- {name: north, context: {cluster: north, user: me}}
`
	path, authority := filepath.Join(t.TempDir(), AdminFile), newAuthority(t)
	must(t, os.WriteFile(path, []byte(file), 0o600))
	for _, run := range []struct {
		authority *pki.Authority
		url       string
	}{{authority, "https://a"}, {authority, "https://b"}, {newAuthority(t), "https://c"}} {
		config := start(t, path, run.authority, run.url, "east", "north")
		want := map[string]string{
			"fleet": run.url + "/fleet fleetgate-admin shop", "fleet-write": run.url + "/fleet/write fleetgate-admin", "gateway": run.url + " fleetgate-admin",
			"east": run.url + "/clusters/east fleetgate-admin", "north" + idMark: run.url + "/clusters/north fleetgate-admin",
			"mine": run.url + "/clusters/east fleetgate-admin web", "as-me": "https://old/clusters/left my/token", "north": "https://north my/token",
		}
		if diff := cmp.Diff(want, meanings(config)); diff != "" || config.CurrentContext != "mine" || len(config.Clusters) != 7 || len(config.AuthInfos) != 2 {
			t.Errorf("at %s, with the current context %q, %d clusters and %d users: %s", run.url, config.CurrentContext, len(config.Clusters), len(config.AuthInfos), diff)
		}
	}
}

func TestAdminPutsABrokenFileAsideAndGetsPastAnOldLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), AdminFile)
		must(t, errors.Join(os.WriteFile(path, []byte("users: [mine"), 0o600), os.WriteFile(path+".lock", nil, 0o600)))
		config := start(t, path, newAuthority(t), "https://a")
		beside, _ := filepath.Glob(path + ".*")
		if len(beside) != 1 || len(config.Contexts) != 3 {
			t.Fatalf("the file has %d contexts, and beside it are %q", len(config.Contexts), beside)
		}
		if text, _ := os.ReadFile(beside[0]); string(text) != "users: [mine" {
			t.Errorf("%s holds %q", beside[0], text)
		}
	})
}
