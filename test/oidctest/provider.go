package oidctest

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/oauth2"
	jose "gopkg.in/go-jose/go-jose.v2"
)

// ClientID is the one client of a Provider, and the audience of its tokens.
const ClientID = "fleet"

// Behaviour is what a test can change about a Provider.
type Behaviour struct {
	// Person is whoever opens a page. Empty means that they decline.
	Person string
	// Secret is what the client must present, if anything.
	Secret string
	// Life is that of an ID token. Zero means an hour.
	Life time.Duration
	// Claims, Metadata, Redirect and Device are laid over those of an ID token, the discovery document, the query
	// of the redirect to the client, and the answer to a request for a device code.
	Claims, Metadata, Device map[string]any
	Redirect                 url.Values
	// Outage is the status with which the token endpoint answers everything. Zero means that it works.
	Outage int
	// RefreshDelay holds back the answer to a refresh, after its token has been spent.
	RefreshDelay time.Duration
}

// Provider has the authorization code flow and the device flow, both only with PKCE, and refreshes for the scope offline_access.
type Provider struct {
	*httptest.Server
	t   testing.TB
	key *ecdsa.PrivateKey

	mu                 sync.Mutex // guards the rest
	behaviour          Behaviour
	grants             map[string]*grant // by grant type and unspent code or refresh token
	devices            map[string]*grant // by user code
	refreshes, refused int
}

// grant is what a client has asked for, and who has answered.
type grant struct {
	request url.Values
	pending bool
	person  string
}

const (
	codeGrant    = "authorization_code"
	deviceGrant  = "urn:ietf:params:oauth:grant-type:device_code"
	refreshGrant = "refresh_token"
)

// NewProvider starts a provider that signs in "ann", and ends with the test.
func NewProvider(t testing.TB) *Provider {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	p := &Provider{t: t, key: key, behaviour: Behaviour{Person: "ann"}, grants: map[string]*grant{}, devices: map[string]*grant{}}
	mux := http.NewServeMux()
	for pattern, serveLocked := range map[string]http.HandlerFunc{
		"GET /.well-known/openid-configuration": p.discoveryLocked, "GET /keys": p.keys, "GET /authorize": p.authorizeLocked,
		"POST /device": p.deviceLocked, "GET /activate": p.activateLocked, "POST /token": p.tokenLocked,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			_ = r.ParseForm()
			p.mu.Lock()
			serveLocked(w, r)
			delay := p.behaviour.RefreshDelay
			p.mu.Unlock()
			if r.Form.Get("grant_type") == refreshGrant {
				time.Sleep(delay) // the answer waits in the server's buffer
			}
		})
	}
	p.Server = httptest.NewTLSServer(mux)
	t.Cleanup(p.Close)
	return p
}

// Change alters how later requests are answered.
func (p *Provider) Change(change func(*Behaviour)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.behaviour)
}

// Revoke makes all codes and refresh tokens invalid.
func (p *Provider) Revoke() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.grants)
}

// Counts returns how many refreshes have succeeded, and how many were refused for their token.
func (p *Provider) Counts() (refreshes, refused int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.refreshes, p.refused
}

// Authority returns the PEM certificate that verifies the server.
func (p *Provider) Authority() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate().Raw}))
}

// Sign returns a token for subject that is valid for an hour, with the claims in changes laid over it.
func (p *Provider) Sign(subject string, changes map[string]any) string {
	claims := map[string]any{"iss": p.URL, "aud": ClientID, "sub": subject, "exp": time.Now().Add(time.Hour).Unix(), "jti": rand.Text()}
	maps.Copy(claims, changes)
	token, err := p.sign(claims)
	if err != nil {
		p.t.Errorf("sign a token: %v", err)
	}
	return token
}

func (p *Provider) sign(claims map[string]any) (string, error) {
	payload, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: p.key}, nil)
	if err != nil {
		return "", err
	}
	signed, err := signer.Sign(payload)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}

func writeJSON(w http.ResponseWriter, code int, fields, changes map[string]any) {
	maps.Copy(fields, changes)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(fields)
}

func refuse(w http.ResponseWriter, code, description string) {
	writeJSON(w, http.StatusBadRequest, map[string]any{"error": code, "error_description": description}, nil)
}

func (p *Provider) discoveryLocked(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, map[string]any{
		"issuer": p.URL, "jwks_uri": p.URL + "/keys", "id_token_signing_alg_values_supported": []string{"ES256"},
		"authorization_endpoint": p.URL + "/authorize", "device_authorization_endpoint": p.URL + "/device", "token_endpoint": p.URL + "/token",
		"scopes_supported": []string{"openid", "groups", "offline_access"},
	}, p.behaviour.Metadata)
}

func (p *Provider) keys(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, map[string]any{"keys": []jose.JSONWebKey{{Key: p.key.Public(), Algorithm: "ES256", Use: "sig"}}}, nil)
}

func hasScope(request url.Values, scope string) bool {
	return slices.Contains(strings.Fields(request.Get("scope")), scope)
}

func isValid(request url.Values) bool {
	return request.Get("client_id") == ClientID && request.Get("code_challenge_method") == "S256" && hasScope(request, "openid")
}

func (p *Provider) authorizeLocked(w http.ResponseWriter, r *http.Request) {
	redirect, err := url.Parse(r.Form.Get("redirect_uri"))
	if err != nil || redirect.Hostname() != "127.0.0.1" || r.Form.Get("response_type") != "code" || !isValid(r.Form) {
		refuse(w, "invalid_request", "the request needs the client, openid, PKCE and a redirect to 127.0.0.1")
		return
	}
	query := url.Values{"state": {r.Form.Get("state")}, "iss": {p.URL}}
	if code := rand.Text(); p.behaviour.Person == "" {
		query.Set("error", "access_denied")
	} else {
		query.Set("code", code)
		p.grants[codeGrant+code] = &grant{request: r.Form, person: p.behaviour.Person}
	}
	maps.Copy(query, p.behaviour.Redirect)
	redirect.RawQuery = query.Encode()
	http.Redirect(w, r, redirect.String(), http.StatusFound)
}

func (p *Provider) deviceLocked(w http.ResponseWriter, r *http.Request) {
	if !isValid(r.Form) || r.Form.Get("client_secret") != p.behaviour.Secret {
		refuse(w, "invalid_request", "the request needs the client, openid and PKCE")
		return
	}
	code, userCode, g := rand.Text(), rand.Text()[:8], &grant{request: r.Form, pending: true}
	p.grants[deviceGrant+code], p.devices[userCode] = g, g
	writeJSON(w, http.StatusOK, map[string]any{
		"device_code": code, "user_code": userCode, "expires_in": 300, "interval": 1,
		"verification_uri": p.URL + "/activate", "verification_uri_complete": p.URL + "/activate?user_code=" + userCode,
	}, p.behaviour.Device)
}

func (p *Provider) activateLocked(w http.ResponseWriter, r *http.Request) {
	if g := p.devices[r.Form.Get("user_code")]; g != nil {
		g.pending, g.person = false, p.behaviour.Person
	} else {
		http.NotFound(w, r)
	}
}

func (p *Provider) tokenLocked(w http.ResponseWriter, r *http.Request) {
	client, secret, inHeader := r.BasicAuth()
	if !inHeader {
		client, secret = r.Form.Get("client_id"), r.Form.Get("client_secret")
	}
	kind, presented := r.Form.Get("grant_type"), cmp.Or(r.Form.Get("code"), r.Form.Get("device_code"), r.Form.Get("refresh_token"))
	switch g := p.grants[kind+presented]; {
	case p.behaviour.Outage != 0:
		http.Error(w, "out of order", p.behaviour.Outage)
	case client != ClientID || secret != p.behaviour.Secret:
		refuse(w, "invalid_client", "")
	case g == nil:
		if kind == refreshGrant {
			p.refused++
		}
		refuse(w, "invalid_request", presented+" was claimed before")
	case g.pending:
		refuse(w, "authorization_pending", "")
	case g.person == "":
		refuse(w, "access_denied", "")
	case kind != refreshGrant && (oauth2.S256ChallengeFromVerifier(r.Form.Get("code_verifier")) != g.request.Get("code_challenge") || r.Form.Get("redirect_uri") != g.request.Get("redirect_uri")):
		refuse(w, "invalid_grant", "the verifier or the redirect does not fit")
	default:
		delete(p.grants, kind+presented)
		if kind == refreshGrant {
			p.refreshes++
		}
		writeJSON(w, http.StatusOK, p.issueLocked(g), nil)
	}
}

func (p *Provider) issueLocked(g *grant) map[string]any {
	claims := map[string]any{"exp": time.Now().Add(cmp.Or(p.behaviour.Life, time.Hour)).Unix(), "nonce": g.request.Get("nonce")}
	if hasScope(g.request, "groups") {
		claims["groups"] = []string{"dev"}
	}
	maps.Copy(claims, p.behaviour.Claims)
	reply := map[string]any{"access_token": "unused", "token_type": "bearer", "id_token": p.Sign(g.person, claims)}
	if token := "refresh-" + rand.Text(); hasScope(g.request, "offline_access") {
		reply["refresh_token"], p.grants[refreshGrant+token] = token, g
	}
	return reply
}
