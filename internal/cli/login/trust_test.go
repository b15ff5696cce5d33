package login

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startGateway serves a certificate of signer, without its chain, and answers AuthorityPath with a 404 if authority is nil.
func startGateway(t *testing.T, signer *fleettest.Authority, authority *fleet.Authority, rest http.HandlerFunc) Address {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.URL.Path == fleet.LoginPath:
			_ = json.NewEncoder(w).Encode(fleet.Login{Unavailable: "no issuer"})
		case req.URL.Path == fleet.AuthorityPath && authority != nil:
			_ = json.NewEncoder(w).Encode(authority)
		case req.URL.Path == fleet.AuthorityPath:
			http.NotFound(w, req)
		default:
			rest(w, req)
		}
	}))
	pair := must(signer.Issue("gateway"))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(pair.Cert, pair.Key))}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return Address(server.URL)
}

func TestTrust(t *testing.T) {
	old, other := must(fleettest.NewAuthority("old")), must(fleettest.NewAuthority("other"))
	// The same name and key in another certificate: as during a rotation, the server verifies under both.
	template := certificatesOf(&fleet.Authority{Certificate: string(old.PEM)})[0]
	anyKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) // nobody checks the signature of a root
	renewed := encode(&x509.Certificate{Raw: must(x509.CreateCertificate(rand.Reader, template, &x509.Certificate{}, template.PublicKey, anyKey))})
	pin := func(certificate []byte) Fingerprint {
		return fingerprintOf(certificatesOf(&fleet.Authority{Certificate: string(certificate)})[0])
	}
	says := func(current, former []byte) *fleet.Authority {
		return &fleet.Authority{Certificate: string(current), Former: &fleet.Authority{Certificate: string(former)}}
	}
	for name, c := range map[string]struct {
		authority *fleet.Authority
		trust     Trust
		want      []byte
		failure   string
	}{
		"no rotation":         {nil, Trust{Certificates: old.PEM}, old.PEM, ""},
		"rotation":            {says(renewed, old.PEM), Trust{Certificates: slices.Concat(other.PEM, old.PEM)}, slices.Concat(renewed, other.PEM), ""},
		"former pinned":       {says(renewed, old.PEM), Trust{Pinned: pin(old.PEM)}, renewed, ""},
		"new pinned":          {says(renewed, old.PEM), Trust{Pinned: pin(renewed)}, renewed, ""},
		"former not used":     {says(renewed, other.PEM), Trust{Certificates: slices.Concat(old.PEM, other.PEM)}, slices.Concat(old.PEM, other.PEM), ""},
		"new does not verify": {says(other.PEM, old.PEM), Trust{Certificates: old.PEM}, nil, "new authority"},
		"pinned only quoted":  {says(other.PEM, old.PEM), Trust{Pinned: pin(other.PEM)}, nil, "does not have the fingerprint"},
		"confirmed":           {says(old.PEM, nil), Trust{Confirm: func(f Fingerprint) bool { return f == pin(old.PEM) }}, old.PEM, ""},
		"declined":            {says(old.PEM, nil), Trust{Confirm: func(Fingerprint) bool { return false }}, nil, "is not trusted"},
		"changed":             {says(old.PEM, other.PEM), Trust{Certificates: other.PEM, Confirm: func(Fingerprint) bool { return true }}, nil, "does not verify it"},
		"none offered":        {nil, Trust{Confirm: func(Fingerprint) bool { return true }}, nil, "--certificate-authority"},
	} {
		g, err := Connect(t.Context(), startGateway(t, old, c.authority, http.NotFound), c.trust)
		if c.failure != "" && (err == nil || !strings.Contains(err.Error(), c.failure)) || c.failure == "" && (err != nil || !bytes.Equal(g.Trusted, c.want)) {
			t.Errorf("%s: got %+v and the error %v", name, g, err)
		}
	}
}

func TestGatewayRepliesAreChecked(t *testing.T) {
	authority := must(fleettest.NewAuthority("ca"))
	connect := func(handler http.HandlerFunc) *Gateway {
		return must(Connect(t.Context(), startGateway(t, authority, nil, handler), Trust{Certificates: authority.PEM}))
	}
	elsewhere := connect(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	for name, handler := range map[string]http.HandlerFunc{
		"redirect": http.RedirectHandler(string(elsewhere.Address), http.StatusTemporaryRedirect).ServeHTTP,
		"nonsense": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write([]byte(`{"items":[{"metadata":{"name":"../\u001b[2J"}}]}`))
		},
	} {
		g := connect(handler)
		if who, err := g.WhoAmI(t.Context(), "token"); err == nil {
			t.Errorf("%s: got the user %v", name, who)
		}
		if names, err := g.Clusters(t.Context(), "token"); err == nil {
			t.Errorf("%s: got the clusters %q", name, names)
		}
	}
	g := connect(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	if _, err := g.Clusters(t.Context(), "token"); !errors.Is(err, ErrForbidden) {
		t.Errorf("got %v for a 403", err)
	}
}

func TestSpellings(t *testing.T) {
	digits := strings.Repeat("ab", 32)
	for _, typed := range []string{digits, "sha256:" + digits, "sha256 Fingerprint=" + strings.Repeat("AB:", 31) + "AB"} {
		if got, err := ParseFingerprint(typed); err != nil || string(got) != "sha256:"+digits {
			t.Errorf("%q: got %q, %v", typed, got, err)
		}
	}
	address := must(ParseAddress("HTTPS://Fleet.example:443/"))
	for server, want := range map[string]bool{
		"https://fleet.example/clusters/east": true, "https://fleet.example:443": true, "http://fleet.example": false,
		"https://fleet.example:8443": false, "https://fleet.example.org": false, "https://fleet.example@other.example": false,
	} {
		if address.serves(server) != want {
			t.Errorf("%s serves %s: want %v", address, server, want)
		}
	}
	if _, err := ParseAddress("https://ann:hunter2@fleet.example"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v for a URL with a password", err)
	}
}
