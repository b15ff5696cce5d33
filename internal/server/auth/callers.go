package auth

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/pki"
)

// Each way to authenticate gives a *credential.Caller, so that whatever it admits can be listed and revoked.

// Certificates say which client certificates are accepted.
type Certificates struct {
	// Authorities are all that may have signed one.
	Authorities x509request.VerifyOptionFunc
	// IsOwn reports whether an ID is that of one of the gateway's own authorities.
	IsOwn func(id string) bool
}

// AuthenticateRequest implements authenticator.Request.
func (c Certificates) AuthenticateRequest(req *http.Request) (*authenticator.Response, bool, error) {
	state := *req.TLS
	state.PeerCertificates = slices.Clone(state.PeerCertificates)
	state.PeerCertificates[0] = pki.Verifiable(state.PeerCertificates[0])
	req = req.WithContext(req.Context())
	req.TLS = &state
	return x509request.NewDynamic(c.Authorities, x509request.UserConversionFunc(c.caller)).AuthenticateRequest(req)
}

func (c Certificates) caller(chain []*x509.Certificate) (*authenticator.Response, bool, error) {
	response, ok, err := certifiedUser(chain)
	if !ok {
		return nil, false, err
	}
	var authority string
	for _, signer := range chain[1:] {
		if id := pki.AuthorityID(signer); c.IsOwn(id) {
			authority = id
		}
	}
	described, err := credential.Certificate(chain[0], authority)
	if err != nil {
		return nil, false, err
	}
	return &authenticator.Response{User: credential.NewCaller(response.User, described)}, true, nil
}

// signedIn makes Callers of the users of an issuer's tokens. withdrawn reports whether the issuer is no longer accepted.
func signedIn(tokens authenticator.Token, issuer string, withdrawn func() bool) authenticator.Token {
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		response, ok, err := tokens.AuthenticateToken(ctx, token)
		if !ok {
			return nil, false, err
		}
		caller := credential.NewCaller(response.User, credential.SignIn(fleet.OIDCCredential, issuer, response.User))
		caller.Issued, caller.Expires = lifeOf(token)
		caller.Withdrawn = withdrawn
		return &authenticator.Response{User: caller, Audiences: response.Audiences}, true, nil
	})
}

// ofHub makes Callers of the users that only a hub knows.
func ofHub(next authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		authorization := req.Header.Get("Authorization")
		response, ok, err := next.AuthenticateRequest(req)
		if !ok {
			return nil, false, err
		}
		if _, isOwn := response.User.(*credential.Caller); isOwn || IsAnonymous(response.User) {
			return response, true, err
		}
		caller := credential.NewCaller(response.User, credential.SignIn(fleet.HubCredential, "hub", response.User))
		if authorization != "" && req.Header.Get("Authorization") == "" { // the library takes away the token that it accepts
			caller.Issued, caller.Expires = lifeOf(authorization)
		} else if req.TLS != nil && len(req.TLS.PeerCertificates) > 0 && time.Now().Before(req.TLS.PeerCertificates[0].NotAfter) {
			caller.Expires = req.TLS.PeerCertificates[0].NotAfter
		}
		return &authenticator.Response{User: caller, Audiences: response.Audiences}, true, err
	})
}

// lifeOf returns when a token that has been verified was issued and expires. They are zero unless it is a JWT that says.
func lifeOf(token string) (issued, expires time.Time) {
	var claims struct{ Iat, Exp float64 }
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims) // what does not decode is not said
	}
	at := func(seconds float64) time.Time {
		if seconds <= 0 {
			return time.Time{}
		}
		return time.Unix(int64(min(seconds, 1<<37)), 0)
	}
	return at(claims.Iat), at(claims.Exp)
}
