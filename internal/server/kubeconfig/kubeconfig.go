// Package kubeconfig issues the kubeconfig that leads to a gateway, and keeps it up to date.
package kubeconfig

import (
	"fmt"
	"net/url"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/pki"
)

// AdminFile is the name of the administrator's kubeconfig in the data folder.
const AdminFile = "admin.kubeconfig"

const adminName = "fleetgate-admin"

// Endpoint says how a client reaches and recognises a gateway.
type Endpoint struct {
	// URL has no path.
	URL string
	// Trusted holds PEM certificates.
	Trusted []byte
	// ServerName is the name to verify, if that is not the host of URL.
	ServerName string
}

// EndpointFor returns the endpoint of a gateway that serves the PEM chain given. If the
// certificate does not cover the host of address, clients verify one of its own names.
func EndpointFor(address *url.URL, chain []byte) (Endpoint, error) {
	certs, err := cert.ParseCertsPEM(chain)
	if err != nil {
		return Endpoint{}, fmt.Errorf("parse the serving certificate: %w", err)
	}
	// Encoded afresh, because the file may hold the private key as well.
	trusted, err := cert.EncodeCertificates(certs...)
	if err != nil {
		return Endpoint{}, fmt.Errorf("encode the serving certificate: %w", err)
	}
	endpoint := Endpoint{URL: address.String(), Trusted: trusted}
	switch leaf := certs[0]; {
	case leaf.VerifyHostname(address.Hostname()) == nil:
	case len(leaf.DNSNames) > 0:
		endpoint.ServerName = strings.Replace(leaf.DNSNames[0], "*", "fleetgate", 1)
	case len(leaf.IPAddresses) > 0:
		endpoint.ServerName = leaf.IPAddresses[0].String()
	}
	return endpoint, nil
}

// ContextName returns the name of a cluster's context: its own, unless a fixed context has
// that. No cluster can be named like the replacement, which is not a DNS label.
func ContextName(cluster string) string {
	switch cluster {
	case fleet.ReadContext, fleet.WriteContext, fleet.GatewayContext:
		return "clusters/" + cluster
	}
	return cluster
}

// build returns a kubeconfig with the fixed contexts and one for each cluster. What
// "kubectl config" set in previous survives: the current context and the namespaces.
func build(endpoint Endpoint, credential pki.Pair, clusters []string, previous *clientcmdapi.Config) *clientcmdapi.Config {
	config := clientcmdapi.NewConfig()
	config.AuthInfos[adminName] = &clientcmdapi.AuthInfo{ClientCertificateData: credential.Cert, ClientKeyData: credential.Key}
	add := func(name, prefix string) {
		config.Clusters[name] = &clientcmdapi.Cluster{
			Server:                   endpoint.URL + prefix,
			CertificateAuthorityData: endpoint.Trusted,
			TLSServerName:            endpoint.ServerName,
		}
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: adminName}
		if old := previous.Contexts[name]; old != nil {
			config.Contexts[name].Namespace = old.Namespace
		}
	}
	add(fleet.ReadContext, route.FleetPrefix)
	add(fleet.WriteContext, route.WritePrefix)
	add(fleet.GatewayContext, "")
	for _, name := range clusters {
		add(ContextName(name), route.ClusterPrefix+url.PathEscape(name))
	}

	config.CurrentContext = fleet.ReadContext
	if config.Contexts[previous.CurrentContext] != nil {
		config.CurrentContext = previous.CurrentContext
	}
	return config
}
