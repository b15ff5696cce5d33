package pki

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// restrictionsID is that of the extension that holds a certificate's fleet.Restrictions, as JSON in a
// string. It is made from a random GUID, under the arc that Microsoft leaves open for that.
func restrictionsID() asn1.ObjectIdentifier {
	return asn1.ObjectIdentifier{1, 2, 840, 113556, 1, 8000, 2554, 40219, 51782, 7713, 18852, 46410, 9120457, 3371905, 1}
}

// restrictionsExtension is critical, so that a program which would ignore the restrictions refuses the certificate.
func restrictionsExtension(r fleet.Restrictions) pkix.Extension {
	text, _ := json.Marshal(r)                               // a flag and a string always encode
	value, _ := asn1.MarshalWithParams(string(text), "utf8") // and JSON is UTF-8
	return pkix.Extension{Id: restrictionsID(), Critical: true, Value: value}
}

// RestrictionsOf returns the restrictions of a client certificate. It fails for one that it does not know.
func RestrictionsOf(c *x509.Certificate) (r fleet.Restrictions, _ error) {
	i := slices.IndexFunc(c.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(restrictionsID()) })
	if i < 0 {
		return r, nil
	}
	var text string
	_, err := asn1.Unmarshal(c.Extensions[i].Value, &text)
	if err == nil {
		decoder := json.NewDecoder(bytes.NewBufferString(text))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(&r)
	}
	if err != nil {
		return r, fmt.Errorf("read the restrictions of the certificate of %.100q: %w", c.Subject.CommonName, err)
	}
	return r, nil
}

// Verifiable returns a copy of c that can be verified although it has restrictions. The caller must apply those.
func Verifiable(c *x509.Certificate) *x509.Certificate {
	handled := *c
	handled.UnhandledCriticalExtensions = slices.DeleteFunc(slices.Clone(c.UnhandledCriticalExtensions), restrictionsID().Equal)
	return &handled
}

// CertificateID returns the name by which a certificate is listed and revoked. It leaves the signature
// out, since anybody can turn one valid ECDSA signature into another.
func CertificateID(c *x509.Certificate) string { return shortHash(c.RawTBSCertificate) }

// AuthorityID returns the ID of the authority that has the key of c.
func AuthorityID(c *x509.Certificate) string { return shortHash(c.RawSubjectPublicKeyInfo) }

func shortHash(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:8])
}

// IssuedAt returns when one of the gateway's authorities signed c, to the second.
func IssuedAt(c *x509.Certificate) time.Time { return c.NotBefore.Add(clockSkew) }
