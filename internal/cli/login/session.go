package login

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// renewalMargin is how long before its end an ID token is replaced. A short-lived one is used for half its life.
const renewalMargin = time.Minute

// errOver means that only a new sign-in helps.
var errOver = errors.New("the login is over")

// Session is a login to one gateway, with all that is needed to renew it.
type Session struct {
	Gateway  Address           `json:"gateway"`
	Issuer   fleet.LoginIssuer `json:"issuer"`
	Endpoint oauth2.Endpoint   `json:"endpoint"`
	Subject  string            `json:"subject"`
	IDToken  string            `json:"idToken"`
	// RefreshToken is empty if the issuer gave none.
	RefreshToken string `json:"refreshToken,omitempty"`
	// Due is when IDToken should be replaced, and Expires is when it stops working.
	Due     time.Time `json:"due"`
	Expires time.Time `json:"expires"`
}

func (s *Session) config() oauth2.Config {
	return oauth2.Config{ClientID: s.Issuer.ClientID, ClientSecret: s.Issuer.ClientSecret, Endpoint: s.Endpoint}
}

// accept takes the tokens of an issuer's reply. It takes the refresh token even if it fails, since the old one is spent.
func (s *Session) accept(ctx context.Context, verifier *oidc.IDTokenVerifier, reply *oauth2.Token) (*oidc.IDToken, error) {
	s.RefreshToken = reply.RefreshToken
	raw, _ := reply.Extra("id_token").(string)
	if raw == "" {
		return nil, errors.New("the issuer sent no ID token; its administrator must allow the client the scope openid")
	}
	token, err := verifier.Verify(ctx, raw)
	if _, expired := errors.AsType[*oidc.TokenExpiredError](err); expired {
		return nil, fmt.Errorf("the issuer's new ID token has expired; check this machine's clock: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("the issuer's ID token is not valid: %w", err)
	}
	if s.Subject != "" && token.Subject != s.Subject {
		return nil, errors.New("the issuer's ID token is for another person")
	}
	s.Subject, s.IDToken, s.Expires = token.Subject, raw, token.Expiry
	s.Due = s.Expires.Add(-min(renewalMargin, time.Until(s.Expires)/2))
	return token, nil
}

// refresh trades the refresh token for new tokens. The caller must save s even if it fails. It does not end with ctx,
// since the reply may hold the only refresh token that still works. Errors quote no reply, which may repeat the token.
func (s *Session) refresh(ctx context.Context) error {
	if s.RefreshToken == "" {
		return fmt.Errorf("%w, since the issuer gave no refresh token", errOver)
	}
	ctx = oidc.ClientContext(context.WithoutCancel(ctx), newIssuerClient(s.Issuer.CertificateAuthority))
	config := s.config()
	reply, err := config.TokenSource(ctx, &oauth2.Token{RefreshToken: s.RefreshToken}).Token()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// Dex refuses a spent token with invalid_request, so invalid_grant is not the only end.
		status, code := refusal.Response.StatusCode, regexp.MustCompile(`^[a-z_]{1,32}$`).FindString(refusal.ErrorCode)
		if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || slices.Contains([]string{"", "server_error", "temporarily_unavailable"}, code) {
			return fmt.Errorf("the issuer answered with status %d", status)
		}
		return fmt.Errorf("%w, since the issuer refused to renew it (%s)", errOver, code)
	} else if err != nil {
		return err
	}
	// The token comes straight from the issuer over TLS, and the gateway checks its signature. To fetch the
	// keys here would only add a way to fail while the new refresh token is unsaved.
	verifier := oidc.NewVerifier(s.Issuer.URL, nil, &oidc.Config{ClientID: s.Issuer.ClientID, InsecureSkipSignatureCheck: true, SupportedSigningAlgs: []string{
		oidc.RS256, oidc.RS384, oidc.RS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.EdDSA,
	}})
	if _, err := s.accept(ctx, verifier, reply); err != nil {
		return fmt.Errorf("%w, since %w", errOver, err)
	}
	return nil
}
