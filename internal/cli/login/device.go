package login

import (
	"cmp"
	"context"
	"errors"
	"io"

	"golang.org/x/oauth2"

	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

const maxPollSeconds = 60

// withDeviceCode runs the flow of RFC 8628.
func withDeviceCode(ctx context.Context, config oauth2.Config, out io.Writer) (*oauth2.Token, error) {
	if config.Endpoint.DeviceAuthURL == "" {
		return nil, errors.New("it offers no device codes; leave out --device-code")
	}
	// That flow has no PKCE, but Keycloak demands it here too of a client that is set to use it.
	verifier := oauth2.GenerateVerifier()
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(verifier)}
	if config.ClientSecret != "" {
		options = append(options, oauth2.SetAuthURLParam("client_secret", config.ClientSecret))
	}
	device, err := config.DeviceAuth(ctx, options...)
	if err != nil {
		return nil, err
	}
	page := cmp.Or(device.VerificationURIComplete, device.VerificationURI)
	if err := checkPage(page); err != nil {
		return nil, err
	}
	safetext.Say(out, "Open this page on any device, and enter or confirm the code %s:", device.UserCode)
	safetext.Say(out, "  %s", page)
	device.Interval = min(max(device.Interval, 0), maxPollSeconds) // the library panics at a negative one
	return config.DeviceAccessToken(ctx, device, oauth2.VerifierOption(verifier))
}
