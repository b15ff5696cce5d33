package auth

import (
	"context"
	"slices"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/internal/restriction"
)

// WithinRestrictions takes from what next allows on the gateway's own API all that would let a restricted credential
// get past its restriction, such as issuing another, relabelling a cluster or reading a cluster's Secret.
func WithinRestrictions(next authorizer.UnconditionalAuthorizer) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		if err := checkRestriction(a); err != nil {
			return authorizer.DecisionDeny, err.Error(), nil //nolint:nilerr // the refusal is the reason
		}
		return next.Authorize(ctx, a)
	})
}

func checkRestriction(a authorizer.Attributes) error {
	switch r := restriction.Of(a.GetUser()); {
	case !r.Any(), everybodyMay(a):
	case isImpersonation(a) && r.ReadOnly:
		return restriction.RefuseReadOnly("act as another user")
	case isImpersonation(a): // the chain keeps the restriction on whoever is impersonated
	case len(r.Clusters) > 0:
		return r.Refuse("administer the gateway")
	case !slices.Contains([]string{"get", "list", "watch", "head"}, a.GetVerb()):
		return restriction.RefuseReadOnly("change the gateway")
	case a.GetResource() == "secrets" || a.GetResource() == "*":
		return restriction.RefuseReadOnly("read Secrets")
	}
	return nil
}
