// Package pki is the gateway's own certificate authority.
//
// Load returns the Store that the replicas share through etcd. Its current Authority signs serving and client
// certificates, and Rotate replaces that. A client that keeps its own key sends the result of NewRequest, which Certify signs.
package pki

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"time"

	"k8s.io/client-go/util/keyutil"
)

const (
	authorityName = "fleetgate-ca"
	authorityLife = 20 * 365 * 24 * time.Hour
	// clockSkew backdates certificates for peers whose clock is behind.
	clockSkew = time.Hour
)

// Pair is a certificate and its private key, both PEM-encoded.
type Pair struct {
	Cert, Key []byte
}

// Authority issues serving and client certificates.
type Authority struct {
	pair   Pair
	signer tls.Certificate
	id     string
}

// NewAuthority makes an authority with a new key.
func NewAuthority() (*Authority, error) { return newAuthority(authorityName) }

func newAuthority(name string) (*Authority, error) {
	pair, err := sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotAfter:              time.Now().Add(authorityLife),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}, nil)
	if err != nil {
		return nil, err
	}
	return parseAuthority(slices.Concat(pair.Cert, pair.Key))
}

// parseAuthority reads a certificate followed by its key.
func parseAuthority(data []byte) (*Authority, error) {
	signer, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, err
	}
	key, err := keyutil.MarshalPrivateKeyToPEM(signer.PrivateKey)
	if err != nil {
		return nil, err
	}
	return &Authority{pair: Pair{Cert: encodeCert(signer.Leaf.Raw), Key: key}, signer: signer, id: AuthorityID(signer.Leaf)}, nil
}

// encode returns what parseAuthority reads.
func (a *Authority) encode() []byte { return slices.Concat(a.pair.Cert, a.pair.Key) }

// ID tells the authority from all others.
func (a *Authority) ID() string { return a.id }

// Created returns when the authority was made.
func (a *Authority) Created() time.Time { return IssuedAt(a.signer.Leaf) }

// Signed reports whether the authority has signed c.
func (a *Authority) Signed(c *x509.Certificate) bool {
	return c.CheckSignatureFrom(a.signer.Leaf) == nil
}

// Bundle returns the certificate that the authority's clients trust.
func (a *Authority) Bundle() []byte { return a.pair.Cert }

// Secret returns a key for one purpose, which all replicas share and which reveals nothing of the authority's.
func (a *Authority) Secret(purpose string) []byte {
	mac := hmac.New(sha256.New, a.pair.Key)
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

// Serving issues a serving certificate for host names and IP addresses. It lasts as long
// as the authority, so its key should stay in memory.
func (a *Authority) Serving(hosts ...string) (Pair, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "fleetgate"},
		NotAfter:    a.signer.Leaf.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, &a.signer)
}

// Client issues a certificate that authenticates as the user and groups given.
func (a *Authority) Client(name string, groups []string, life time.Duration) (Pair, error) {
	return sign(clientTemplate(name, groups, life), &a.signer)
}

func clientTemplate(name string, groups []string, life time.Duration) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		NotAfter:    time.Now().Add(life),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
}

// sign makes a key and its certificate, which is self-signed if issuer is nil.
func sign(template *x509.Certificate, issuer *tls.Certificate) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, fmt.Errorf("make a key for %q: %w", template.Subject.CommonName, err)
	}
	template.NotBefore = time.Now().Add(-clockSkew)
	issuer = cmp.Or(issuer, &tls.Certificate{Leaf: template, PrivateKey: key})
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return Pair{}, fmt.Errorf("sign the certificate of %q: %w", template.Subject.CommonName, err)
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return Pair{}, fmt.Errorf("encode the key of %q: %w", template.Subject.CommonName, err)
	}
	return Pair{Cert: encodeCert(der), Key: keyPEM}, nil
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
