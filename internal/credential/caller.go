package credential

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

// Caller is an authenticated user, with the credential that they have shown. It is never modified once it is in use.
type Caller struct {
	user.DefaultInfo
	Credential fleet.Credential
	// Issued and Expires are those of the very token or certificate, or zero where it does not say.
	Issued, Expires time.Time
	// Withdrawn, if set, reports whether the file that admitted the credential no longer does.
	Withdrawn func() bool
}

// NewCaller returns the Caller who is a user by a credential, and under its restrictions.
func NewCaller(who user.Info, c fleet.Credential) *Caller {
	groups := who.GetGroups()
	if who.GetName() != user.Anonymous && !slices.Contains(groups, user.AllAuthenticated) && !slices.Contains(groups, user.AllUnauthenticated) {
		groups = append(slices.Clip(groups), user.AllAuthenticated)
	}
	return &Caller{
		DefaultInfo: user.DefaultInfo{Name: who.GetName(), UID: who.GetUID(), Groups: groups, Extra: restriction.AddTo(who.GetExtra(), c.Restrictions)},
		Credential:  c, Issued: c.Issued, Expires: c.Expires,
	}
}

// SignIn describes all the tokens with which a user comes from one issuer that is not the gateway.
func SignIn(kind fleet.CredentialKind, issuer string, who user.Info) fleet.Credential {
	sum := sha256.Sum256([]byte(string(kind) + "\x00" + issuer + "\x00" + who.GetName()))
	return fleet.Credential{ID: fmt.Sprintf("%x", sum[:8]), Kind: kind, Issuer: issuer, User: who.GetName(), Groups: who.GetGroups()}
}

func isSignIn(c fleet.Credential) bool {
	return c.Kind != fleet.CertificateCredential && c.Kind != fleet.TokenCredential
}

// Certificate describes a client certificate. authority is the ID of the gateway's own that has signed it, if one has.
func Certificate(c *x509.Certificate, authority string) (_ fleet.Credential, err error) {
	described := fleet.Credential{
		ID: pki.CertificateID(c), Kind: fleet.CertificateCredential, User: c.Subject.CommonName, Groups: c.Subject.Organization,
		Issuer: c.Issuer.CommonName, Issued: c.NotBefore, Expires: c.NotAfter, Authority: authority,
	}
	if authority != "" {
		described.Issued = pki.IssuedAt(c)
	}
	described.Restrictions, err = pki.RestrictionsOf(c)
	return described, err
}
