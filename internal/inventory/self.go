package inventory

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"
)

// Self describes this gateway, so that it never becomes its own member. The zero value matches nothing.
type Self struct {
	// Address is where the gateway listens, with the real port.
	Address netip.AddrPort

	// Hosts are further names and addresses that lead to that port, with all of this machine's if it listens on all.
	Hosts []string

	// IsOwnCA, if set, reports whether some PEM text is just the certificate of a CA that the gateway made for
	// itself. A connection that trusts just that CA can lead nowhere else, whatever its address.
	IsOwnCA func([]byte) bool
}

// withLocalHosts adds the names under which this machine reaches Address.
func (s Self) withLocalHosts() Self {
	ip := s.Address.Addr().Unmap()
	s.Hosts = append(slices.Clone(s.Hosts), ip.String())
	if ip.IsUnspecified() || ip == netip.IPv6Loopback() || ip == netip.AddrFrom4([4]byte{127, 0, 0, 1}) {
		s.Hosts = append(s.Hosts, "localhost", "0.0.0.0")
	}
	return s
}

// reachedBy reports whether config leads to this gateway.
func (s Self) reachedBy(config *rest.Config) bool {
	if s.IsOwnCA != nil && s.IsOwnCA(config.CAData) {
		return true
	}
	server, err := url.Parse(config.Host)
	if err != nil || !s.Address.IsValid() {
		return false
	}
	port := server.Port()
	if port == "" && server.Scheme == "https" {
		port = "443"
	}
	if port != strconv.Itoa(int(s.Address.Port())) {
		return false
	}
	// Behind a proxy, "localhost" is the proxy's machine.
	if config.Proxy != nil {
		if proxy, err := config.Proxy(&http.Request{URL: server}); err == nil && proxy != nil && !s.hasHost(proxy.Hostname()) {
			return false
		}
	}
	return s.hasHost(server.Hostname())
}

func (s Self) hasHost(host string) bool {
	return slices.ContainsFunc(s.Hosts, func(own string) bool { return strings.EqualFold(own, host) })
}
