package login

import (
	"strings"
	"testing"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/oidctest"
)

func TestDiscoveryURLIsTheSecondChoice(t *testing.T) {
	const path = "/.well-known/openid-configuration"
	own, other := oidctest.NewProvider(t), oidctest.NewProvider(t)
	issuer := fleet.LoginIssuer{URL: own.URL, DiscoveryURL: other.URL + path}
	other.Change(func(b *oidctest.Behaviour) { b.Metadata = map[string]any{"issuer": own.URL} })
	client := newIssuerClient(own.Authority())

	var out strings.Builder
	if m, err := discover(t.Context(), client, issuer, &out); err != nil || m.TokenURL != own.URL+"/token" {
		t.Errorf("got %+v, %v; want the issuer's own settings", m, err)
	}
	own.Change(func(b *oidctest.Behaviour) { b.Metadata = map[string]any{"issuer": ""} })
	if m, err := discover(t.Context(), client, issuer, &out); err != nil || m.TokenURL != other.URL+"/token" || !strings.Contains(out.String(), issuer.DiscoveryURL) {
		t.Errorf("got %+v, %v and the output %q; want the other settings, and their address", m, err, &out)
	}
	other.Change(func(b *oidctest.Behaviour) { b.Metadata["authorization_endpoint"] = own.URL + "/authorize" })
	if _, err := discover(t.Context(), client, issuer, &out); err == nil || !strings.Contains(err.Error(), "different hosts") {
		t.Errorf("got %v for settings that take one server's code to another", err)
	}
}

func TestScopes(t *testing.T) {
	for _, c := range []struct{ offered, asked, want string }{
		{"openid email profile", "", "openid email profile"},
		{"openid groups offline_access phone", "", "openid groups offline_access"},
		{"", "", "openid email profile offline_access"},
		{"openid email", "roles openid", "openid roles"},
	} {
		m := metadata{Scopes: strings.Fields(c.offered)}
		if got := strings.Join(m.scopes(strings.Fields(c.asked)), " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
