package fleet

// LoginPath serves a Login to anyone.
const LoginPath = "/fleetgate/login"

// Login tells a client where people sign in to a gateway. Exactly one field is set.
type Login struct {
	Issuer *LoginIssuer `json:"issuer,omitempty"`
	// Unavailable says why nobody can sign in, and what the gateway's administrator can do about it.
	Unavailable string `json:"unavailable,omitempty"`
}

// LoginIssuer is the OIDC issuer for people, and the client that is registered there.
type LoginIssuer struct {
	URL string `json:"url"`
	// DiscoveryURL is where the gateway reads the issuer's settings, if that is not below URL.
	DiscoveryURL string `json:"discoveryURL,omitempty"`
	// CertificateAuthority is PEM-encoded. Empty means that the system's roots suffice.
	CertificateAuthority string `json:"certificateAuthority,omitempty"`
	ClientID             string `json:"clientID"`
	// ClientSecret is no secret: some issuers demand one even of a program that anyone can run.
	ClientSecret string `json:"clientSecret,omitempty"`
	// Scopes are asked for beside openid. Empty leaves the choice to the client.
	Scopes []string `json:"scopes,omitempty"`
	// CallbackPort is the port of the redirect to 127.0.0.1. Zero means that the issuer allows any.
	CallbackPort uint16 `json:"callbackPort,omitempty"`
}
