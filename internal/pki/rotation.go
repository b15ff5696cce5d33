package pki

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"slices"
	"time"
)

// Authorities are those that a gateway accepts at one moment. They are never modified.
type Authorities struct {
	// Current signs all that is issued.
	Current *Authority
	// Former is the one before it, or nil once the overlap has ended. Until is that end, or zero if there was no rotation.
	Former *Authority
	Until  time.Time
	// Changed is closed when these are replaced.
	Changed chan struct{}

	// crossSigned certifies the key of Current, and is signed by Former.
	crossSigned []byte
}

// All returns the current authority, and then any former one.
func (a *Authorities) All() []*Authority {
	if a.Former == nil {
		return []*Authority{a.Current}
	}
	return []*Authority{a.Current, a.Former}
}

// Bundle returns the certificates of All.
func (a *Authorities) Bundle() (bundle []byte) {
	for _, one := range a.All() {
		bundle = append(bundle, one.Bundle()...)
	}
	return bundle
}

// End returns when the certificates of one of the gateway's authorities are no longer accepted, or zero for the current one.
func (a *Authorities) End(id string) time.Time {
	switch {
	case id == a.Current.ID():
		return time.Time{}
	case a.Former != nil && id == a.Former.ID(), a.Former == nil && !a.Until.IsZero():
		return a.Until
	}
	return a.Current.Created()
}

// Serving issues a serving certificate with a chain that clients of either authority can verify.
func (a *Authorities) Serving(hosts ...string) (Pair, error) {
	pair, err := a.Current.Serving(hosts...)
	pair.Cert = slices.Concat(pair.Cert, a.crossSigned)
	return pair, err
}

// rotation is the stored form of Authorities after the first. Former has its key too, since agents' tokens are made with that.
type rotation struct {
	Current     []byte    `json:"current"`
	Former      []byte    `json:"former,omitempty"`
	CrossSigned []byte    `json:"crossSigned,omitempty"`
	Until       time.Time `json:"until"`
}

func newRotation(former *Authority, until time.Time) (*rotation, error) {
	// Some verifiers find an issuer by its name alone.
	next, err := newAuthority(authorityName + "-" + rand.Text()[:8])
	if err != nil {
		return nil, err
	}
	template := *next.signer.Leaf
	template.SerialNumber = nil
	der, err := x509.CreateCertificate(rand.Reader, &template, former.signer.Leaf, template.PublicKey, former.signer.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign the new authority with the former: %w", err)
	}
	return &rotation{Current: next.encode(), Former: former.encode(), CrossSigned: encodeCert(der), Until: until}, nil
}

func (r *rotation) authorities() (_ *Authorities, err error) {
	a := &Authorities{Until: r.Until, crossSigned: r.CrossSigned}
	if a.Current, err = parseAuthority(r.Current); err == nil && r.Former != nil {
		a.Former, err = parseAuthority(r.Former)
	}
	return a, err
}
