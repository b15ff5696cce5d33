package server

import (
	"bytes"
	"context"
	"crypto/x509"
	"slices"
	"sync"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/fleetgate/fleetgate/internal/pki"
)

// rotatingTLS gives the API server library certificates and authorities that follow each rotation. It is itself
// the dynamiccertificates.CAContentProvider of the gateway's own authorities.
type rotatingTLS struct {
	authorities *pki.Store

	mu        sync.Mutex // guards the rest, and the pairs of the certificates
	listeners []dynamiccertificates.Listener
	issued    []*servingCertificate
}

func (*rotatingTLS) Name() string                     { return "fleetgate-ca" }
func (r *rotatingTLS) CurrentCABundleContent() []byte { return r.authorities.Authorities().Bundle() }

func (r *rotatingTLS) VerifyOptions() (x509.VerifyOptions, bool) {
	roots := x509.NewCertPool()
	return x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, roots.AppendCertsFromPEM(r.CurrentCABundleContent())
}

func (r *rotatingTLS) AddListener(l dynamiccertificates.Listener) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners = append(r.listeners, l)
}

// isOwn reports whether an ID is that of an authority in force.
func (r *rotatingTLS) isOwn(id string) bool {
	return slices.ContainsFunc(r.authorities.Authorities().All(), func(a *pki.Authority) bool { return a.ID() == id })
}

// isOwnBundle reports whether some PEM text is just the certificate of one of the gateway's authorities.
func (r *rotatingTLS) isOwnBundle(text []byte) bool {
	return slices.ContainsFunc(append(r.authorities.Authorities().All(), r.authorities.First), func(a *pki.Authority) bool {
		return bytes.Equal(bytes.TrimSpace(text), bytes.TrimSpace(a.Bundle()))
	})
}

// servingCertificate is a dynamiccertificates.SNICertKeyContentProvider.
type servingCertificate struct {
	*rotatingTLS
	hosts []string
	pair  pki.Pair
}

// serving returns a certificate for some hosts. Call it before followRotations.
func (r *rotatingTLS) serving(hosts ...string) (_ *servingCertificate, err error) {
	c := &servingCertificate{rotatingTLS: r, hosts: hosts}
	r.issued = append(r.issued, c)
	c.pair, err = r.authorities.Authorities().Serving(hosts...)
	return c, err
}

func (c *servingCertificate) Name() string       { return "serving-" + c.hosts[0] }
func (c *servingCertificate) SNINames() []string { return c.hosts }

func (c *servingCertificate) CurrentCertKeyContent() (cert, key []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pair.Cert, c.pair.Key
}

// followRotations returns the worker that issues the certificates again after each change of the authorities. Call
// it before the pki.Store runs.
func (r *rotatingTLS) followRotations() worker {
	now := r.authorities.Authorities()
	return func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-now.Changed:
			}
			now = r.authorities.Authorities()
			if err := r.reissue(now); err != nil {
				return err
			}
		}
	}
}

func (r *rotatingTLS) reissue(by *pki.Authorities) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.issued {
		if c.pair, err = by.Serving(c.hosts...); err != nil {
			return err
		}
	}
	for _, l := range r.listeners {
		l.Enqueue()
	}
	return nil
}
