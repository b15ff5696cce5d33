package login

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// personTimeout is how long a person has to sign in.
const personTimeout = 10 * time.Minute

// Flow is a way to sign in.
type Flow int

const (
	// AnyFlow is BrowserFlow on a machine with a browser, and elsewhere DeviceFlow if the issuer has that.
	AnyFlow Flow = iota
	// BrowserFlow has the issuer redirect a browser to this machine.
	BrowserFlow
	// DeviceFlow has a person enter a code on any machine.
	DeviceFlow
)

// SignIn has a person sign in at a gateway's issuer. It prints the instructions to out.
func SignIn(ctx context.Context, gateway Address, issuer fleet.LoginIssuer, flow Flow, out io.Writer) (*Session, error) {
	safetext.Say(out, "Signing in to %s at the issuer %s, with the client %q.", gateway, issuer.URL, issuer.ClientID)
	ctx, cancel := context.WithTimeout(ctx, personTimeout)
	defer cancel()
	s := &Session{Gateway: gateway, Issuer: issuer}
	err := s.signIn(ctx, flow, out)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.ErrorCode != "" {
		err = refused(refusal.ErrorCode, refusal.ErrorDescription)
	} else if ok { // the library would quote the whole reply
		err = fmt.Errorf("it answered with status %d; try again later", refusal.Response.StatusCode)
	} else if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("it was not finished in time; run the command again: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("sign in at %s: %w", issuer.URL, err)
	}
	return s, nil
}

func (s *Session) signIn(ctx context.Context, flow Flow, out io.Writer) error {
	client := newIssuerClient(s.Issuer.CertificateAuthority)
	ctx = oidc.ClientContext(ctx, client)
	m, err := discover(ctx, client, s.Issuer, out)
	if err != nil {
		return fmt.Errorf("its settings cannot be read; check that this machine can reach it: %w", err)
	}
	s.Endpoint = oauth2.Endpoint{AuthURL: m.AuthURL, DeviceAuthURL: m.DeviceAuthURL, TokenURL: m.TokenURL, AuthStyle: m.authStyle(s.Issuer.ClientSecret)}
	config, browser := s.config(), findBrowser()
	config.Scopes = m.scopes(s.Issuer.Scopes)

	var reply *oauth2.Token
	var nonce string // the device flow has none
	switch {
	case m.AuthURL == "" && m.DeviceAuthURL == "":
		return errors.New("it has no page at which people sign in; give a token of its own with --token-file, or have the gateway name another with --login-issuer")
	case flow == DeviceFlow, flow == AnyFlow && m.DeviceAuthURL != "" && (browser == "" || m.AuthURL == ""):
		reply, err = withDeviceCode(ctx, config, out)
	default:
		reply, nonce, err = s.inBrowser(ctx, config, browser, out)
	}
	if err != nil {
		return err
	}
	token, err := s.accept(ctx, m.NewProvider(ctx).VerifierContext(ctx, &oidc.Config{ClientID: s.Issuer.ClientID}), reply)
	if err == nil && nonce != "" && token.Nonce != nonce {
		err = errors.New("its ID token has the nonce of another sign-in; run the command again")
	}
	return err
}

// refused words an OAuth error.
func refused(code, description string) error {
	advice := "run the command again, or ask the gateway's administrator to check the client's registration"
	switch code {
	case "invalid_scope":
		advice = "the gateway's administrator can choose the scopes with --login-scopes"
	case "invalid_client":
		advice = "the gateway's administrator should check --login-client-id and --login-public-client-secret"
	}
	return fmt.Errorf("it refused with %.64q %.300q; %s", code, description, advice)
}
