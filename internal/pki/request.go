package pki

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// NewRequest makes a private key and a request to certify it for a user, both PEM-encoded.
func NewRequest(name string, groups []string) (request, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, fmt.Errorf("make a key for %q: %w", name, err)
	}
	if request, err = cert.MakeCSR(private, &pkix.Name{CommonName: name, Organization: groups}, nil, nil); err != nil {
		return nil, nil, fmt.Errorf("make a certificate request for %q: %w", name, err)
	}
	key, err = keyutil.MarshalPrivateKeyToPEM(private)
	return request, key, err
}

// ParseRequest reads a PEM-encoded request whose sender holds its key, which must be a strong one.
func ParseRequest(data []byte) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(data)
	if block == nil || block.Type != cert.CertificateRequestBlockType {
		return nil, errors.New("it is not a PEM block of the type " + cert.CertificateRequestBlockType)
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	strong := false
	switch key := request.PublicKey.(type) {
	case *rsa.PublicKey:
		strong = key.N.BitLen() >= 2048 && key.N.BitLen() <= 8192
	case *ecdsa.PublicKey:
		strong = key.Params().BitSize >= 256
	case ed25519.PublicKey:
		strong = true
	}
	if !strong {
		return nil, errors.New("its key must be Ed25519, ECDSA of at least 256 bits, or RSA of 2048 to 8192 bits")
	}
	return request, request.CheckSignature()
}

// Certify issues a client certificate for the key, common name and organizations of request.
// Whatever else the request asks for is left out.
func (a *Authority) Certify(request *x509.CertificateRequest, life time.Duration, r fleet.Restrictions) (*x509.Certificate, error) {
	template := clientTemplate(request.Subject.CommonName, request.Subject.Organization, life)
	template.NotBefore = time.Now().Add(-clockSkew)
	if r != (fleet.Restrictions{}) {
		template.ExtraExtensions = []pkix.Extension{restrictionsExtension(r)}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.signer.Leaf, request.PublicKey, a.signer.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign the certificate of %q: %w", template.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}
