package server

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"

	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/fleetgate/fleetgate/internal/server/kubeconfig"
	"github.com/fleetgate/fleetgate/internal/server/listener"
)

// listen binds the port and loads the operator's serving certificates.
func (g *Gateway) listen(ctx context.Context) error {
	serving := *g.options.Serving
	var err error
	if serving.BindPort == 0 && serving.Listener == nil { // to the library, 0 means no port
		serving.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(serving.BindAddress.String(), "0"))
	}
	if err == nil {
		err = serving.ApplyTo(&g.config.SecureServing)
	}
	if serving.Listener == nil {
		// The library flattens its errors, each repeating the address. The system's reason comes last.
		reason := err.Error()[strings.LastIndex(err.Error(), ":")+1:]
		return fmt.Errorf("cannot listen on %s: %s; choose another --secure-port or --bind-address",
			net.JoinHostPort(g.options.Serving.BindAddress.String(), strconv.Itoa(g.options.Serving.BindPort)), strings.TrimSpace(reason))
	}
	g.onClose(func() { _ = serving.Listener.Close() })
	if err != nil {
		if files := serving.ServerCert.CertKey; files.CertFile != "" {
			return fmt.Errorf("set up TLS with %s and %s: %w", files.CertFile, files.KeyFile, err)
		}
		return fmt.Errorf("set up TLS: %w", err)
	}
	g.listener = listener.New(serving.Listener, g.options.Limits.StallTimeout)
	g.config.SecureServing.Listener = g.listener
	if g.address, err = netip.ParseAddrPort(serving.Listener.Addr().String()); err != nil {
		return fmt.Errorf("read the listener's address: %w", err)
	}
	g.config.ExternalAddress = g.URL().Host
	return nil
}

// URL returns the address that admin.kubeconfig leads to.
func (g *Gateway) URL() *url.URL {
	host := g.options.Generic.ExternalHost
	if _, _, err := net.SplitHostPort(host); err == nil {
		return &url.URL{Scheme: "https", Host: host}
	}
	if host == "" {
		host = g.address.Addr().String()
		if g.address.Addr().IsUnspecified() {
			host = "127.0.0.1"
		}
	}
	return &url.URL{Scheme: "https", Host: net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(int(g.address.Port())))}
}

// hosts returns the names and addresses that are known to lead to the listener.
func (g *Gateway) hosts() []string {
	hosts := []string{g.URL().Hostname()}
	if ip := g.options.Generic.AdvertiseAddress; ip != nil && !ip.IsUnspecified() {
		hosts = append(hosts, ip.String())
	}
	if !g.address.Addr().IsUnspecified() {
		return append(hosts, g.address.Addr().String())
	}
	// A failure here costs only a name in the certificate, which --external-hostname can supply.
	if name, err := os.Hostname(); err == nil {
		hosts = append(hosts, name)
	}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			hosts = append(hosts, network.IP.String())
		}
	}
	return hosts
}

// issueServingCertificates supplies the certificate for clients, unless the operator gave
// one, and the one for the gateway's connection to itself.
func (g *Gateway) issueServingCertificates() error {
	serving := g.config.SecureServing
	if serving.Cert == nil {
		pair, err := g.authority.Serving(append(g.hosts(), "localhost", "127.0.0.1", "::1")...)
		if err != nil {
			return err
		}
		if serving.Cert, err = dynamiccertificates.NewStaticCertKeyContent("serving", pair.Cert, pair.Key); err != nil {
			return err
		}
	}

	// The library would make two RSA keys for this, which takes longer than all the rest of a start.
	pair, err := g.authority.Serving(genericserver.LoopbackClientServerNameOverride)
	if err != nil {
		return err
	}
	loopback, err := dynamiccertificates.NewStaticSNICertKeyContent("loopback", pair.Cert, pair.Key, genericserver.LoopbackClientServerNameOverride)
	if err != nil {
		return err
	}
	serving.SNICerts = append([]dynamiccertificates.SNICertKeyContentProvider{loopback}, serving.SNICerts...)
	if g.config.LoopbackClientConfig, err = serving.NewLoopbackClientConfig(rand.Text(), g.authority.Bundle()); err != nil {
		return err
	}
	// HTTPS_PROXY must not apply when the gateway is bound to an address other than loopback.
	g.config.LoopbackClientConfig.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return nil
}

// endpoint says how clients reach and recognise the gateway now: the operator's certificate can be replaced while it runs.
func (g *Gateway) endpoint() (kubeconfig.Endpoint, error) {
	if g.options.Serving.ServerCert.CertKey.CertFile == "" {
		return kubeconfig.Endpoint{URL: g.URL().String(), Trusted: g.authority.Bundle()}, nil
	}
	chain, _ := g.config.SecureServing.Cert.CurrentCertKeyContent()
	return kubeconfig.EndpointFor(g.URL(), chain)
}
