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

const (
	// peerTimeout bounds the dial and the TLS handshake to another replica.
	peerTimeout = 3 * time.Second
	// peerName is the name in the certificate that replicas know each other by, and selfName in that for the gateway's own requests.
	peerName, selfName = genericserver.LoopbackClientServerNameOverride, "fleetgate-loopback"
)

// servingIdentity is what clients and agents recognise the gateway by.
type servingIdentity struct {
	url         *url.URL
	authorities *pki.Store
	// operators is the certificate of --tls-cert-file, or nil. It can be replaced while the gateway runs.
	operators dynamiccertificates.CertKeyContentProvider
}

// issueServingCertificates gives config the certificate for clients, unless the operator gave
// one, and those for other replicas and for the gateway's connection to itself.
func issueServingCertificates(config *genericserver.Config, at address, rotating *rotatingTLS) (servingIdentity, error) {
	serving := config.SecureServing
	identity := servingIdentity{url: at.url, authorities: rotating.authorities, operators: serving.Cert}
	if serving.Cert == nil {
		forClients, err := rotating.serving(slices.Concat(at.hosts, []string{"localhost", "127.0.0.1", "::1"})...)
		if err != nil {
			return identity, err
		}
		serving.Cert = forClients
	}
	forPeers, err := rotating.serving(peerName)
	if err != nil {
		return identity, err
	}

	// This authority is never rotated, and never leaves the process. The library would make two RSA keys for it, which
	// takes longer than all the rest of a start.
	own, err := pki.NewAuthority()
	if err != nil {
		return identity, err
	}
	pair, err := own.Serving(selfName)
	if err != nil {
		return identity, err
	}
	loopback, err := dynamiccertificates.NewStaticSNICertKeyContent("loopback", pair.Cert, pair.Key, selfName)
	if err != nil {
		return identity, err
	}
	serving.SNICerts = append([]dynamiccertificates.SNICertKeyContentProvider{loopback, forPeers}, serving.SNICerts...)
	if config.LoopbackClientConfig, err = serving.NewLoopbackClientConfig(rand.Text(), own.Bundle()); err != nil {
		return identity, err
	}
	config.LoopbackClientConfig.ServerName = selfName
	// HTTPS_PROXY must not apply when the gateway is bound to an address other than loopback.
	config.LoopbackClientConfig.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return identity, nil
}

// endpoint returns how clients reach and recognise the gateway now.
func (s servingIdentity) endpoint() (clientconfig.Endpoint, error) {
	if s.operators == nil {
		return clientconfig.Endpoint{URL: s.url.String(), Trusted: s.authorities.Authorities().Current.Bundle()}, nil
	}
	chain, _ := s.operators.CurrentCertKeyContent()
	return clientconfig.EndpointFor(s.url, chain)
}

// trust returns how agents recognise the gateway now.
func (s servingIdentity) trust() (tunnel.Trust, error) {
	endpoint, err := s.endpoint()
	id := sha256.Sum256(s.authorities.First.Bundle())
	trust := tunnel.Trust{Gateway: fmt.Sprintf("%x", id[:8]), Certificates: string(endpoint.Trusted), ServerName: endpoint.ServerName}
	switch {
	case s.operators == nil:
		// The name is in every replica's certificate, and these authorities certify no other server. A replica that
		// has yet to learn of a rotation still has a certificate of the former one.
		trust.ServerName, trust.Certificates = "localhost", string(s.authorities.Authorities().Bundle())
	case trust.ServerName == "":
		trust.ServerName = s.url.Hostname()
	}
	return trust, err
}

// peerTransport reaches the other replicas.
type peerTransport struct{ authorities *pki.Store }

// RoundTrip makes a connection for each request, which is verified by the authorities of that moment.
func (p peerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(p.authorities.Authorities().Bundle())
	return (&http.Transport{
		DialContext:         (&net.Dialer{Timeout: peerTimeout}).DialContext,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: peerName},
		TLSHandshakeTimeout: peerTimeout,
		DisableKeepAlives:   true,
	}).RoundTrip(req)
}
