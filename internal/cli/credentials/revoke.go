package credentials

import (
	"context"
	"errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

const adminRenewed = "If that was the gateway's own, it has written a new admin.kubeconfig to its data folder."

// RevokeCredential revokes the credential of an ID, or the one that a token of the gateway's is.
func (c Client) RevokeCredential(ctx context.Context, id, reason string) error {
	if inToken, isToken := credential.TokenID(id); isToken {
		id = inToken
	}
	var result fleet.RevocationResult
	if err := c.Gateway.Call(ctx, fleet.RevocationsPath, "", fleet.RevocationRequest{ID: id, Reason: reason}, &result); err != nil {
		return err
	} else if len(result.Credentials) != 1 {
		return errors.New(`the gateway has not said what it revoked; see "fleetgate credentials list"`)
	}
	switch revoked := result.Credentials[0]; {
	case result.Unchanged:
		safetext.Say(c.Out, "The credential %s of %s was revoked already.", id, revoked.User)
	case revoked.User == auth.AdminName:
		safetext.Say(c.Out, "Revoked the certificate %s of %s. %s", id, revoked.User, adminRenewed)
	case revoked.Kind == fleet.CertificateCredential, revoked.Kind == fleet.TokenCredential:
		safetext.Say(c.Out, "Revoked the %s %s of %s.", revoked.Kind, id, revoked.User)
	default:
		safetext.Say(c.Out, `Revoked all tokens of %s from %s, also future ones, until you run "fleetgate user reinstate".`, revoked.User, revoked.Issuer)
	}
	return nil
}

// RevokeUser revokes a user, and names what they leave behind.
func (c Client) RevokeUser(ctx context.Context, asked fleet.RevocationRequest) error {
	var result fleet.RevocationResult
	if err := c.Gateway.Call(ctx, fleet.RevocationsPath, "", asked, &result); err != nil {
		return err
	}
	switch {
	case result.Unchanged:
		safetext.Say(c.Out, "The user %s was revoked already.", asked.User)
	case asked.User == auth.AdminName:
		safetext.Say(c.Out, "Revoked every copy of admin.kubeconfig. Each replica writes a new one to its data folder.")
	default:
		safetext.Say(c.Out, "Revoked the user %s. Every credential with that name is refused; %d of those that the gateway knows were active.", asked.User, len(result.Credentials))
	}
	if len(result.IssuedToOthers) > 0 {
		safetext.Say(c.Out, "These were issued by %s under other names, and still work:", asked.User)
		c.printRows(result.IssuedToOthers)
	}
	return nil
}

// Reinstate ends the revocation of a user.
func (c Client) Reinstate(ctx context.Context, name string) error {
	var result fleet.RevocationResult
	if err := c.Gateway.Call(ctx, fleet.RevocationsPath, "", fleet.RevocationRequest{User: name, Reinstate: true}, &result); err != nil {
		return err
	}
	if result.Unchanged {
		safetext.Say(c.Out, "The user %s is not revoked.", name)
		return nil
	}
	safetext.Say(c.Out, "Reinstated the user %s. Certificates and tokens from before stay refused.", name)
	if len(result.Credentials) > 0 {
		safetext.Say(c.Out, "These ways to sign in work again:")
		c.printRows(result.Credentials)
	}
	return nil
}
