package pki

import (
	"crypto/elliptic"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"math/big"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
)

func certify(t *testing.T, r fleet.Restrictions) (*Authority, *x509.Certificate) {
	t.Helper()
	authority, authorityErr := NewAuthority()
	text, _, requestErr := NewRequest("ann", nil)
	request, err := ParseRequest(text)
	if err = errors.Join(authorityErr, requestErr, err); err != nil {
		t.Fatal(err)
	}
	c, err := authority.Certify(request, time.Hour, r)
	if err != nil {
		t.Fatal(err)
	}
	return authority, c
}

func TestOnlyWhoeverAppliesRestrictionsCanVerifyThem(t *testing.T) {
	want := fleet.Restrictions{ReadOnly: true, Clusters: "env in (a,b)"}
	authority, c := certify(t, want)
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	options.Roots.AppendCertsFromPEM(authority.Bundle())
	if _, err := Verifiable(c).Verify(options); err != nil {
		t.Error(err)
	}
	if _, err := c.Verify(options); err == nil {
		t.Error("an earlier release would accept the certificate, without its restrictions")
	}
	if got, err := RestrictionsOf(c); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAnotherSignatureGivesNoOtherID(t *testing.T) {
	authority, c := certify(t, fleet.Restrictions{})
	var signature struct{ R, S *big.Int }
	var whole struct {
		Content, Algorithm asn1.RawValue
		Signature          asn1.BitString
	}
	_, signatureErr := asn1.Unmarshal(c.Signature, &signature)
	_, wholeErr := asn1.Unmarshal(c.Raw, &whole)
	signature.S.Sub(elliptic.P256().Params().N, signature.S)
	other, otherErr := asn1.Marshal(signature)
	whole.Signature = asn1.BitString{Bytes: other, BitLength: 8 * len(other)}
	der, derErr := asn1.Marshal(whole)
	twin, err := x509.ParseCertificate(der)
	if err = errors.Join(signatureErr, wholeErr, otherErr, derErr, err); err != nil {
		t.Fatal(err)
	}
	if twin.Equal(c) || !authority.Signed(twin) || CertificateID(twin) != CertificateID(c) {
		t.Errorf("the twin is valid: %v; it has the ID %s, and the original %s", authority.Signed(twin), CertificateID(twin), CertificateID(c))
	}
}
