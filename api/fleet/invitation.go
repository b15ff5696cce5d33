package fleet

import "time"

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
