// Package tunnel is the link between a gateway and the agent in a cluster that it cannot dial.
//
// The agent upgrades an HTTPS request to yamux. The gateway opens every stream. The first carries
// Notices as lines of JSON; each other one is an HTTP/1.1 connection to the member's API.
//
// The gateway hands each upgraded connection to Pool.Attach, and reaches the cluster with
// Pool.Config. The agent serves HTTP on the listener that NewAgentSession returns. A Key signs
// and verifies the tokens with which agents join and connect.
package tunnel

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
)

// The paths that agents call. They take no caller's credential, only a token of this package.
const (
	PathPrefix = "/fleetgate/agent/"
	// TrustPath serves a Trust, to anyone.
	TrustPath = PathPrefix + "trust"
	// JoinPath trades an Invitation, with the ClaimHeader, for a Notice that has an identity.
	JoinPath = PathPrefix + "join"
	// TunnelPath upgrades a request with an identity to Protocol.
	TunnelPath = PathPrefix + "tunnel"

	Protocol = "fleetgate-tunnel/1"
)

// The headers of those requests.
const (
	// MemberHeader holds what tells the agent's cluster from all others.
	MemberHeader = "Fleetgate-Member"
	// ClaimHeader holds a secret of the agent's, with which it alone can repeat a join whose reply was lost.
	ClaimHeader = "Fleetgate-Claim"
	// ReplicaHeader names, in a request, each replica that the agent has a tunnel to, and in the reply the new one.
	ReplicaHeader = "Fleetgate-Replica"
	// RelayHeader asks a replica that is named in ReplicaHeader to pass the request on to one that is not.
	RelayHeader = "Fleetgate-Relay"
)

// Trust is how an agent recognises its gateway.
type Trust struct {
	// Gateway is the same for all replicas of a gateway, and differs between gateways.
	Gateway string `json:"gateway"`
	// Certificates are the roots, in PEM.
	Certificates string `json:"certificates"`
	// ServerName is a name in the serving certificate, for agents that dial it by another.
	ServerName string `json:"serverName,omitempty"`
}

// Pin returns the hash of t that an Invitation carries.
func (t Trust) Pin() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", t.Certificates, t.ServerName))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// Notice is a message from the gateway to an agent. An empty field means that nothing has changed.
type Notice struct {
	// Replicas are all that want a tunnel.
	Replicas []string `json:"replicas,omitempty"`
	Identity string   `json:"identity,omitempty"`
	Trust    Trust    `json:"trust,omitzero"`
}
