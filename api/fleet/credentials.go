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
}

// Certificate answers a CertificateRequest.
type Certificate struct {
	// Certificate is PEM-encoded.
	Certificate string `json:"certificate"`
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
