package login

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

const maxIssuerBytes = 1 << 20

// httpsOnly keeps codes and tokens off plain connections, whatever an issuer's settings or redirects say.
type httpsOnly struct{ next http.RoundTripper }

func (t httpsOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" {
		return nil, errors.New("an issuer's addresses must start with https://")
	}
	return t.next.RoundTrip(req)
}

// newIssuerClient trusts the system's roots as well as authority, which may be only for an address that the gateway uses.
func newIssuerClient(authority string) *http.Client {
	config := &tls.Config{}
	if authority != "" {
		var err error
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		config.RootCAs.AppendCertsFromPEM([]byte(authority))
	}
	return &http.Client{Timeout: requestTimeout, Transport: httpsOnly{newTransport(config)}}
}

// metadata is an issuer's discovery document.
type metadata struct {
	oidc.ProviderConfig
	Scopes      []string `json:"scopes_supported"`
	AuthMethods []string `json:"token_endpoint_auth_methods_supported"`
}

// discover prefers what the issuer says at its own address. The gateway's discovery URL is often out of a person's reach,
// and only the gateway vouches for it.
func discover(ctx context.Context, client *http.Client, issuer fleet.LoginIssuer, out io.Writer) (*metadata, error) {
	m, err := readMetadata(ctx, client, issuer.URL, strings.TrimSuffix(issuer.URL, "/")+"/.well-known/openid-configuration")
	if err == nil || issuer.DiscoveryURL == "" {
		return m, err
	}
	m, otherErr := readMetadata(ctx, client, issuer.URL, issuer.DiscoveryURL)
	if otherErr != nil {
		return nil, fmt.Errorf("%w; %w", err, otherErr)
	}
	// Such a document could send a person to the real issuer, and the code that they get there to somebody else.
	endpoint, err := url.Parse(m.TokenURL)
	if err != nil || slices.ContainsFunc([]string{m.AuthURL, m.DeviceAuthURL}, func(page string) bool { return page != "" && !origin(endpoint).serves(page) }) {
		return nil, fmt.Errorf("%s names endpoints on different hosts, which only the issuer's own address may do", issuer.DiscoveryURL)
	}
	safetext.Say(out, "Its settings come from %s.", issuer.DiscoveryURL)
	return m, nil
}

// readMetadata does the work of oidc.NewProvider, which knows only the standard address.
func readMetadata(ctx context.Context, client *http.Client, issuer, address string) (*metadata, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	var m metadata
	if resp.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(resp.Body, maxIssuerBytes)).Decode(&m) != nil {
		return nil, fmt.Errorf("%s answered with status %d and no OIDC settings", address, resp.StatusCode)
	}
	if m.IssuerURL != issuer {
		return nil, fmt.Errorf("%s describes the issuer %.200q", address, m.IssuerURL)
	}
	return &m, nil
}

// scopes returns openid and those asked for. Without any it takes the usual ones that the issuer offers, since
// some refuse a scope that they do not know, as Google does offline_access.
func (m *metadata) scopes(asked []string) []string {
	if len(asked) == 0 {
		asked = slices.DeleteFunc([]string{"email", "profile", "groups", oidc.ScopeOfflineAccess}, func(scope string) bool {
			return !slices.Contains(m.Scopes, scope) && (len(m.Scopes) > 0 || scope == "groups") // the others are standard
		})
	}
	return append([]string{oidc.ScopeOpenID}, slices.DeleteFunc(slices.Clone(asked), func(scope string) bool { return scope == oidc.ScopeOpenID })...)
}

// authStyle says how to send the client's ID and secret. Left to find that out, oauth2 would repeat a
// request that has failed, and so send a refresh token twice.
func (m *metadata) authStyle(secret string) oauth2.AuthStyle {
	if secret == "" || slices.Contains(m.AuthMethods, "client_secret_post") {
		return oauth2.AuthStyleInParams
	}
	return oauth2.AuthStyleInHeader
}

// checkPage refuses to send a person to anything but a web page. An opener would run other things too.
func checkPage(address string) error {
	if u, err := url.Parse(address); err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" {
		return fmt.Errorf("its page %.200q is not an http or https URL; tell its administrator", address)
	}
	return nil
}
