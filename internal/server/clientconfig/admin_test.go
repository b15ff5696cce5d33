package clientconfig

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/pki"
)

func TestAdminFollowsTheClusters(t *testing.T) {
	authority, err := pki.NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), AdminFile)
	issuing := &issuer{Authority: authority}
	admin := &Admin{Path: path, Issuer: issuing, Endpoint: func() (Endpoint, error) {
		return Endpoint{URL: "https://g", Trusted: authority.Bundle()}, nil
	}}
	update := func(clusters ...string) *clientcmdapi.Config {
		t.Helper()
		if err := admin.update(t.Context(), clusters); err != nil {
			t.Fatal(err)
		}
		config, err := clientcmd.LoadFromFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return config
	}

	config := update("east", "fleet-write")
	servers := map[string]string{}
	for name, context := range config.Contexts {
		servers[name] = config.Clusters[context.Cluster].Server
	}
	if want := map[string]string{
		"fleet": "https://g/fleet", "fleet-write": "https://g/fleet/write", "gateway": "https://g",
		"east": "https://g/clusters/east", "clusters/fleet-write": "https://g/clusters/fleet-write",
	}; !maps.Equal(servers, want) || config.CurrentContext != "fleet" {
		t.Errorf("got %v with the current context %q", servers, config.CurrentContext)
	}

	config.CurrentContext, config.Contexts["east"].Namespace = "east", "shop"
	if err := clientcmd.WriteToFile(*config, path); err != nil {
		t.Fatal(err)
	}
	config = update("east", "west")
	if config.CurrentContext != "east" || config.Contexts["east"].Namespace != "shop" {
		t.Errorf("the user's choices are lost: %q, %+v", config.CurrentContext, config.Contexts["east"])
	}
	config = update("west")
	if config.CurrentContext != "fleet" || config.Contexts["east"] != nil {
		t.Errorf("the removed cluster lives on: %q, %v", config.CurrentContext, config.Contexts)
	}

	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	before := update("west").AuthInfos[admin.stored.userEntry()].ClientCertificateData
	admin.stored = Contents{} // as after a restart
	if !bytes.Equal(before, update("west").AuthInfos[admin.stored.userEntry()].ClientCertificateData) {
		t.Error("a restart has issued another credential")
	}
	issuing.revoked = before
	if bytes.Equal(before, update("west").AuthInfos[admin.stored.userEntry()].ClientCertificateData) {
		t.Error("a revoked credential was not renewed")
	}
}
