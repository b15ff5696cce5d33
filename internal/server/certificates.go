package server

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/server/clientconfig"
	"github.com/fleetgate/fleetgate/internal/tunnel"
)

// peerTimeout bounds the dial and the TLS handshake to another replica.
const peerTimeout = 3 * time.Second

// servingIdentity is what clients and agents recognise the gateway by.
type servingIdentity struct {
	url       *url.URL
	authority *pki.Authority
	// operators is the certificate of --tls-cert-file, or nil. It can be replaced while the gateway runs.
	operators dynamiccertificates.CertKeyContentProvider
}

// issueServingCertificates gives config the certificate for clients, unless the operator gave
// one, and the one for the gateway's connection to itself.
func issueServingCertificates(config *genericserver.Config, at address, authority *pki.Authority) (servingIdentity, error) {
	serving := config.SecureServing
	identity := servingIdentity{url: at.url, authority: authority, operators: serving.Cert}
	if serving.Cert == nil {
		pair, err := authority.Serving(slices.Concat(at.hosts, []string{"localhost", "127.0.0.1", "::1"})...)
		if err != nil {
			return identity, err
		}
		if serving.Cert, err = dynamiccertificates.NewStaticCertKeyContent("serving", pair.Cert, pair.Key); err != nil {
			return identity, err
		}
	}

	// The library would make two RSA keys for this, which takes longer than all the rest of a start.
	pair, err := authority.Serving(genericserver.LoopbackClientServerNameOverride)
	if err != nil {
		return identity, err
	}
	loopback, err := dynamiccertificates.NewStaticSNICertKeyContent("loopback", pair.Cert, pair.Key, genericserver.LoopbackClientServerNameOverride)
	if err != nil {
		return identity, err
	}
	serving.SNICerts = append([]dynamiccertificates.SNICertKeyContentProvider{loopback}, serving.SNICerts...)
	if config.LoopbackClientConfig, err = serving.NewLoopbackClientConfig(rand.Text(), authority.Bundle()); err != nil {
		return identity, err
	}
	// HTTPS_PROXY must not apply when the gateway is bound to an address other than loopback.
	config.LoopbackClientConfig.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return identity, nil
}

// endpoint returns how clients reach and recognise the gateway now.
func (s servingIdentity) endpoint() (clientconfig.Endpoint, error) {
	if s.operators == nil {
		return clientconfig.Endpoint{URL: s.url.String(), Trusted: s.authority.Bundle()}, nil
	}
	chain, _ := s.operators.CurrentCertKeyContent()
	return clientconfig.EndpointFor(s.url, chain)
}

// trust returns how agents recognise the gateway now.
func (s servingIdentity) trust() (tunnel.Trust, error) {
	endpoint, err := s.endpoint()
	id := sha256.Sum256(s.authority.Bundle())
	trust := tunnel.Trust{Gateway: fmt.Sprintf("%x", id[:8]), Certificates: string(endpoint.Trusted), ServerName: endpoint.ServerName}
	switch {
	case s.operators == nil:
		trust.ServerName = "localhost" // in every replica's certificate, and this authority certifies no other server
	case trust.ServerName == "":
		trust.ServerName = s.url.Hostname()
	}
	return trust, err
}

// peerTransport reaches the other replicas, which it recognises by their loopback certificates.
func peerTransport(authority *pki.Authority) *http.Transport {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.Bundle())
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: peerTimeout}).DialContext,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: genericserver.LoopbackClientServerNameOverride},
		TLSHandshakeTimeout: peerTimeout,
		DisableKeepAlives:   true,
	}
}
