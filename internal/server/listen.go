package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"

	genericserver "k8s.io/apiserver/pkg/server"

	"github.com/fleetgate/fleetgate/internal/server/listener"
)

// listen binds the port, and gives config the listener and the operator's serving certificates.
func listen(ctx context.Context, o *Options, config *genericserver.Config) (_ *listener.Listener, _ address, err error) {
	serving := *o.Serving
	if serving.BindPort == 0 && serving.Listener == nil { // to the library, 0 means no port
		serving.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(serving.BindAddress.String(), "0"))
	}
	if err == nil {
		err = serving.ApplyTo(&config.SecureServing)
	}
	if serving.Listener == nil {
		// The library flattens its errors, each repeating the address. The system's reason comes last.
		reason := err.Error()[strings.LastIndex(err.Error(), ":")+1:]
		return nil, address{}, fmt.Errorf("cannot listen on %s: %s; choose another --secure-port or --bind-address",
			net.JoinHostPort(o.Serving.BindAddress.String(), strconv.Itoa(o.Serving.BindPort)), strings.TrimSpace(reason))
	}
	defer func() {
		if err != nil {
			_ = serving.Listener.Close()
		}
	}()
	if err != nil {
		if files := serving.ServerCert.CertKey; files.CertFile != "" {
			return nil, address{}, fmt.Errorf("set up TLS with %s and %s: %w", files.CertFile, files.KeyFile, err)
		}
		return nil, address{}, fmt.Errorf("set up TLS: %w", err)
	}
	bound, err := netip.ParseAddrPort(serving.Listener.Addr().String())
	if err != nil {
		return nil, address{}, fmt.Errorf("read the listener's address: %w", err)
	}
	socket, at := listener.New(serving.Listener, o.Limits.StallTimeout), newAddress(bound, o.Generic.ExternalHost, o.Generic.AdvertiseAddress)
	config.SecureServing.Listener, config.ExternalAddress = socket, at.url.Host
	return socket, at, nil
}

// address holds the ways to reach the listener.
type address struct {
	bound netip.AddrPort
	// url is what admin.kubeconfig leads to.
	url *url.URL
	// forPeers is the host and port that other replicas dial.
	forPeers string
	// hosts are all names and IP addresses that are known to lead here.
	hosts []string
}

// newAddress takes the values of --external-hostname and --advertise-address, which may be empty.
func newAddress(bound netip.AddrPort, external string, advertised net.IP) address {
	port := strconv.Itoa(int(bound.Port()))
	forClients, forPeers := bound.Addr().String(), bound.Addr().String()
	local := []string{bound.Addr().String()}
	if bound.Addr().IsUnspecified() {
		// A failure here costs the relaying of tunnels and a name in the certificate. The flags can supply both.
		forClients, forPeers, local = "127.0.0.1", "", nil
		if name, err := os.Hostname(); err == nil {
			forPeers, local = name, []string{name}
		}
		interfaces, _ := net.InterfaceAddrs()
		for _, a := range interfaces {
			if network, ok := a.(*net.IPNet); ok {
				local = append(local, network.IP.String())
			}
		}
	}
	if advertised != nil && !advertised.IsUnspecified() {
		forPeers, local = advertised.String(), append([]string{advertised.String()}, local...)
	}
	u := &url.URL{Scheme: "https", Host: external}
	if _, _, err := net.SplitHostPort(external); err != nil {
		u.Host = net.JoinHostPort(cmp.Or(strings.Trim(external, "[]"), forClients), port)
	}
	return address{bound: bound, url: u, forPeers: net.JoinHostPort(forPeers, port), hosts: append([]string{u.Hostname()}, local...)}
}
