package fleet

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
