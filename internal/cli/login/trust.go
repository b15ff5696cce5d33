package login

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Fingerprint is "sha256:" and the hash of a certificate, in lower-case hexadecimal.
type Fingerprint string

// ParseFingerprint also reads a fingerprint as openssl prints it.
func ParseFingerprint(typed string) (Fingerprint, error) {
	match := regexp.MustCompile(`^(?:sha256(?: fingerprint=)?)?([0-9a-f]{64})$`).FindStringSubmatch(strings.ToLower(strings.ReplaceAll(typed, ":", "")))
	if match == nil {
		return "", fmt.Errorf("--ca-fingerprint is %q; give sha256: and all 64 hexadecimal digits", typed)
	}
	return Fingerprint("sha256:" + match[1]), nil
}

func fingerprintOf(c *x509.Certificate) Fingerprint {
	return Fingerprint(fmt.Sprintf("sha256:%x", sha256.Sum256(c.Raw)))
}

// Trust says how to recognise a gateway. The zero value means by the system's roots.
type Trust struct {
	// Pinned names one of the authorities that the gateway offers. It overrides the other fields.
	Pinned Fingerprint
	// Certificates are PEM-encoded, and replace the system's roots.
	Certificates []byte
	// Confirm asks a person about an authority that the system does not know. Nil means that there is nobody to ask.
	Confirm func(Fingerprint) bool
}

// Connect verifies the gateway at address. If that is replacing the trusted authority, the result trusts the new one.
func Connect(ctx context.Context, address Address, trust Trust) (*Gateway, error) {
	g, err := trust.open(ctx, address)
	if mismatch, ok := errors.AsType[x509.HostnameError](err); ok {
		return nil, fmt.Errorf("%s has a certificate for another name (%w); use such a name, or have the gateway started with --external-hostname", address, mismatch)
	} else if err != nil {
		return nil, err
	}
	return g.followRotation(ctx)
}

func (t Trust) open(ctx context.Context, address Address) (*Gateway, error) {
	if t.Pinned == "" {
		g, err := open(ctx, address, t.Certificates)
		refusal, refused := errors.AsType[*tls.CertificateVerificationError](err)
		if _, otherName := errors.AsType[x509.HostnameError](err); !refused || otherName {
			return g, err
		}
		if len(t.Certificates) > 0 {
			return nil, fmt.Errorf(`the authority that you trust for %s does not verify it (%w); if its administrator confirms a new one, give that with --ca-fingerprint or --certificate-authority, or give --certificate-authority="" for a public one`, address, refusal.Err)
		}
	}
	offered, err := offeredAuthorities(ctx, address)
	if err != nil {
		return nil, err
	}
	chosen := slices.IndexFunc(offered, func(c *x509.Certificate) bool { return t.Pinned == "" || fingerprintOf(c) == t.Pinned })
	switch {
	case len(offered) == 0:
		return nil, fmt.Errorf("the certificate of %s cannot be verified, and no authority that verifies it comes with it; get the authority's file from the administrator, and give it with --certificate-authority", address)
	case chosen < 0:
		return nil, fmt.Errorf("the authority of %s does not have the fingerprint %s; check the address, and ask the administrator whether the authority has changed", address, t.Pinned)
	case t.Pinned == "" && (t.Confirm == nil || !t.Confirm(fingerprintOf(offered[chosen]))):
		return nil, fmt.Errorf("the authority of %s is not trusted; if its administrator confirms this fingerprint, add --ca-fingerprint %s, or else give --certificate-authority FILE", address, fingerprintOf(offered[chosen]))
	}
	return open(ctx, address, encode(offered[chosen]))
}

// offeredAuthorities returns the authorities that the server at address names, and that verify its certificate. Anyone on
// the way could have sent them, so this connection carries no credential and nothing else is taken from it.
func offeredAuthorities(ctx context.Context, address Address) ([]*x509.Certificate, error) {
	unverified := Gateway{Address: address, http: newGatewayClient(&tls.Config{InsecureSkipVerify: true})}
	var authority fleet.Authority
	answer, err := unverified.call(ctx, fleet.AuthorityPath, "", "", &authority)
	if answer.code == 0 {
		return nil, err
	}
	chain, intermediates := answer.tls.PeerCertificates, x509.NewCertPool()
	offered := slices.Concat(certificatesOf(&authority), certificatesOf(authority.Former))
	for _, c := range slices.Backward(chain) {
		intermediates.AddCert(c)
		if c.IsCA || bytes.Equal(c.RawIssuer, c.RawSubject) { // any other is replaced too often to be pinned
			offered = append(offered, c)
		}
	}
	return slices.DeleteFunc(offered, func(c *x509.Certificate) bool {
		roots := x509.NewCertPool()
		roots.AddCert(c)
		_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
		return err != nil
	}), nil
}

// followRotation puts the gateway's new authority in the place of its former one, if the former has verified the
// connection that says so. A gateway that is trusted for another reason, such as a public certificate, stays so.
func (g *Gateway) followRotation(ctx context.Context) (*Gateway, error) {
	var authority fleet.Authority
	answer, err := g.call(ctx, fleet.AuthorityPath, "", "", &authority)
	if answer.code == http.StatusNotFound || answer.code == http.StatusUnauthorized { // an anonymous caller gets a 401 for an unknown path
		return g, nil
	} else if err != nil {
		return nil, err
	}
	current, former := certificatesOf(&authority), certificatesOf(authority.Former)
	isFormer := func(c *x509.Certificate) bool { return slices.ContainsFunc(former, c.Equal) }
	if len(current) == 0 || !slices.ContainsFunc(answer.tls.VerifiedChains, func(chain []*x509.Certificate) bool { return isFormer(chain[len(chain)-1]) }) {
		return g, nil
	}
	kept, _ := cert.ParseCertsPEM(g.Trusted) // there are none with the system's roots
	kept = slices.DeleteFunc(kept, func(c *x509.Certificate) bool { return isFormer(c) || slices.ContainsFunc(current, c.Equal) })
	renewed, err := open(ctx, g.Address, encode(slices.Concat(current, kept)...))
	if _, refused := errors.AsType[*tls.CertificateVerificationError](err); refused {
		return nil, fmt.Errorf("%s names a new authority that does not verify it yet; try again in a moment", g.Address)
	}
	return renewed, err
}

func certificatesOf(authority *fleet.Authority) []*x509.Certificate {
	if authority == nil {
		return nil
	}
	certs, _ := cert.ParseCertsPEM([]byte(authority.Certificate)) // what cannot be read is not trusted
	return certs
}

// ReadCertificates returns the certificates in a PEM file, without the private key that it may also hold.
func ReadCertificates(path string) ([]byte, error) {
	certs, err := cert.CertsFromFile(path)
	if err != nil {
		return nil, fmt.Errorf("--certificate-authority must name a file of PEM certificates: %w", err)
	}
	return encode(certs...), nil
}

func encode(certs ...*x509.Certificate) []byte {
	encoded, _ := cert.EncodeCertificates(certs...) // it writes to memory
	return encoded
}
