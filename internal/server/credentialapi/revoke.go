package credentialapi

import (
	"cmp"
	"context"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

func (s *Service) revoke(ctx context.Context, caller user.Info, asked fleet.RevocationRequest) (result fleet.RevocationResult, err error) {
	if err := checkRevocation(asked); err != nil {
		return result, err
	}
	r := fleet.Revocation{ID: asked.ID, User: asked.User, By: caller.GetName(), Reason: asked.Reason}
	message, subject := "Revoked credentials", "revoked"
	switch {
	case asked.Reinstate:
		message, subject = "Reinstated a user", "reinstated"
		result, err = s.Credentials.Reinstate(ctx, asked.User)
	case asked.ID != "":
		if result, err = s.Credentials.RevokeCredential(ctx, r); err == nil {
			r.User = result.Credentials[0].User
		}
	default:
		// The name of admin.kubeconfig stays usable, so whoever has the data folder can always get back in.
		result, err = s.Credentials.RevokeUser(ctx, r, credential.UserOptions{Force: asked.Force, KeepName: asked.User == auth.AdminName})
	}
	if err != nil {
		return result, err
	}
	if !result.Unchanged {
		s.report(ctx, message, r.By, subject, facts{{"user", r.User}, {"id", r.ID}, {"reason", r.Reason}})
	}
	if r.User == auth.AdminName {
		s.RenewAdmin(ctx)
	}
	if asked.Reinstate {
		return result, nil
	}
	return result, s.CheckEnforced(ctx)
}

func checkRevocation(asked fleet.RevocationRequest) error {
	switch {
	case (asked.ID == "") == (asked.User == ""):
		return apistatus.BadRequest("a revocation needs exactly one of id and user")
	case asked.Reinstate && asked.ID != "":
		return apistatus.BadRequest("a revoked credential stays revoked; issue a new one, or reinstate a user")
	case strings.HasPrefix(asked.ID, credential.TokenPrefix): // the message must not repeat it
		return apistatus.BadRequest("that is a token; its ID is the part between the two underscores")
	}
	err := checkPrintable("name", cmp.Or(asked.ID, asked.User))
	if err == nil && asked.Reason != "" {
		err = checkPrintable("reason", strings.TrimSpace(asked.Reason))
	}
	return err
}
