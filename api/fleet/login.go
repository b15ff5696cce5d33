package fleet

// LoginPath serves a Login to anyone.
const LoginPath = "/fleetgate/login"

// Login tells a client where people sign in to a gateway.
type Login struct {
	Issuers []LoginIssuer `json:"issuers"`
}

// LoginIssuer is an OIDC issuer whose ID tokens a gateway accepts.
type LoginIssuer struct {
	URL string `json:"url"`
	// CertificateAuthority is PEM-encoded. Empty means the system's roots.
	CertificateAuthority string `json:"certificateAuthority,omitempty"`
	// Audiences are those that the gateway accepts. An ID token's audience is its client's ID.
	Audiences []string `json:"audiences"`
}
