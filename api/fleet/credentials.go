package fleet

import "time"

// CertificatePath is where an administrator posts a CertificateRequest and gets a Certificate.
const CertificatePath = "/fleetgate/certificates"

// CertificateRequest asks a gateway's authority for a client certificate.
type CertificateRequest struct {
	// Request is a PEM-encoded PKCS #10 request. Its common name is the user and its
	// organizations are the groups. Beside those, only its public key is used.
	Request string `json:"request"`
	// ExpirationSeconds is how long the certificate lasts.
	ExpirationSeconds int64 `json:"expirationSeconds"`
	Restrictions      `json:",inline"`
}

// Certificate answers a CertificateRequest.
type Certificate struct {
	// Certificate is PEM-encoded.
	Certificate string     `json:"certificate"`
	Credential  Credential `json:"credential"`
}

// TokenPath is where an administrator posts a TokenRequest and gets a Token.
const TokenPath = "/fleetgate/tokens"

// TokenRequest asks a gateway for a bearer token.
type TokenRequest struct {
	User   string   `json:"user"`
	Groups []string `json:"groups,omitempty"`
	// ExpirationSeconds is how long the token lasts.
	ExpirationSeconds int64 `json:"expirationSeconds"`
	Restrictions      `json:",inline"`
}

// Token answers a TokenRequest. The gateway keeps only a hash of it.
type Token struct {
	Token      string     `json:"token"`
	Credential Credential `json:"credential"`
}

// Restrictions are the rights that a credential takes away from its user. The zero value takes none.
type Restrictions struct {
	// ReadOnly forbids changes, exec, port-forward, impersonation and the reading of Secrets.
	ReadOnly bool `json:"readOnly,omitempty"`
	// Clusters is a label selector for the only clusters that can be used. Empty means all.
	Clusters string `json:"clusters,omitempty"`
}

// The extras in which a caller's Restrictions show, to "kubectl auth whoami" and in the audit log. No member gets them.
const (
	ReadOnlyExtra = "fleetgate.dev/read-only"
	ClustersExtra = "fleetgate.dev/clusters"
)

// CredentialsPath serves a CredentialList to administrators.
const CredentialsPath = "/fleetgate/credentials"

// CredentialList holds the credentials that a gateway has issued or seen, and the users that it refuses.
type CredentialList struct {
	// Items are sorted by user, and then by the time of issue.
	Items        []Credential `json:"items"`
	RevokedUsers []Revocation `json:"revokedUsers,omitempty"`
}

// CredentialKind says how a caller proves who they are.
type CredentialKind string

// Of the last three kinds there is one Credential for each user and issuer, whatever tokens they come with.
const (
	CertificateCredential CredentialKind = "certificate"
	TokenCredential       CredentialKind = "token"
	TokenFileCredential   CredentialKind = "token-file"
	OIDCCredential        CredentialKind = "oidc"
	HubCredential         CredentialKind = "hub"
)

// CredentialState says whether a credential is accepted.
type CredentialState string

// The states of a Credential.
const (
	CredentialActive  CredentialState = "Active"
	CredentialExpired CredentialState = "Expired"
	CredentialRevoked CredentialState = "Revoked"
	// CredentialRemoved is a user who is no longer in the token file.
	CredentialRemoved CredentialState = "Removed"
)

// Credential describes a certificate, a token or a sign-in. It holds nothing secret.
type Credential struct {
	ID     string         `json:"id"`
	Kind   CredentialKind `json:"kind"`
	User   string         `json:"user"`
	Groups []string       `json:"groups,omitempty"`
	// Issuer is the administrator who had it issued. Where there is none, it names the authority, the OIDC issuer or the file.
	Issuer string `json:"issuer"`
	// Issued and Expires are zero where the gateway does not know them.
	Issued       time.Time `json:"issued,omitzero"`
	Expires      time.Time `json:"expires,omitzero"`
	Restrictions `json:",inline"`
	// Authority is the ID of the gateway's own authority that signed a certificate, if one did.
	Authority string `json:"authority,omitempty"`

	State    CredentialState `json:"state,omitempty"`
	LastUsed time.Time       `json:"lastUsed,omitzero"`
	// Revocation is set in the state CredentialRevoked.
	Revocation *Revocation `json:"revocation,omitempty"`
}

// A Revocation refuses one credential, or all that have a user's name.
type Revocation struct {
	// ID is empty if it is about all credentials of User.
	ID     string    `json:"id,omitempty"`
	User   string    `json:"user"`
	By     string    `json:"by"`
	At     time.Time `json:"at"`
	Reason string    `json:"reason,omitempty"`
	// Reinstated, unless it is zero, is when it ended. What was issued before then stays refused.
	Reinstated time.Time `json:"reinstated,omitzero"`
	// Expires is when the credential would have expired. The record is dropped some time after.
	Expires time.Time `json:"expires,omitzero"`
}

// RevocationsPath is where an administrator posts a RevocationRequest and gets a RevocationResult.
const RevocationsPath = "/fleetgate/revocations"

// RevocationRequest names either a credential or a user.
type RevocationRequest struct {
	ID     string `json:"id,omitempty"`
	User   string `json:"user,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Force revokes a User that the gateway has never seen.
	Force bool `json:"force,omitempty"`
	// Reinstate lets a revoked User have new credentials again.
	Reinstate bool `json:"reinstate,omitempty"`
}

// RevocationResult answers a RevocationRequest.
type RevocationResult struct {
	// Unchanged says that it was so already.
	Unchanged bool `json:"unchanged,omitempty"`
	// Credentials are the known ones that have stopped working, or that work again.
	Credentials []Credential `json:"credentials,omitempty"`
	// IssuedToOthers are the active credentials that a revoked user has had issued under other names.
	IssuedToOthers []Credential `json:"issuedToOthers,omitempty"`
}

// AuthorityPath serves an Authority to anyone. RotationPath is where an administrator posts a RotationRequest and gets one.
const (
	AuthorityPath = "/fleetgate/authority"
	RotationPath  = "/fleetgate/rotations"
)

// Authority describes a gateway's certificate authority.
type Authority struct {
	ID string `json:"id"`
	// Certificate is PEM-encoded.
	Certificate string    `json:"certificate"`
	Created     time.Time `json:"created"`
	// Former is the authority before this one, while both are accepted. Its Until is the end of that overlap.
	Former *Authority `json:"former,omitempty"`
	Until  time.Time  `json:"until,omitzero"`
}

// RotationRequest asks a gateway to replace its authority.
type RotationRequest struct {
	// OverlapSeconds is how long the present one is still accepted.
	OverlapSeconds int64 `json:"overlapSeconds,omitempty"`
	// Finish replaces nothing, and ends the overlap of the last rotation now.
	Finish bool `json:"finish,omitempty"`
}

// InvitationPath is where an administrator posts an InvitationRequest and gets an Invitation.
const InvitationPath = "/fleetgate/invitations"

// InvitationRequest asks for a token with which one agent can join.
type InvitationRequest struct {
	// Cluster names a Pull Cluster that has no address of its own.
	Cluster string `json:"cluster"`
	// ExpirationSeconds is how long the token can be used.
	ExpirationSeconds int64 `json:"expirationSeconds"`
}

// Invitation answers an InvitationRequest.
type Invitation struct {
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
	// Gateway is the URL by which the gateway expects to be reached.
	Gateway string `json:"gateway"`
}
