// Package clientconfig issues what a client needs to reach a gateway. Contents builds a kubeconfig,
// Admin keeps the administrator's file up to date, and Signer certifies the keys of other users.
package clientconfig

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/route"
)

// AdminFile is the name of the administrator's kubeconfig in the data folder.
const AdminFile = "admin.kubeconfig"

// Endpoint says how a client reaches and recognises a gateway.
type Endpoint struct {
	// URL has no path.
	URL string
	// Trusted holds PEM certificates.
	Trusted []byte
	// ServerName is the name to verify, if that is not the host of URL.
	ServerName string
	// Insecure turns verification off. Proxy is a proxy's URL. Both come only from a user's own kubeconfig.
	Insecure bool
	Proxy    string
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

// Contents describes a kubeconfig.
type Contents struct {
	Endpoint Endpoint
	// User names the entry that holds Credential.
	User       string
	Credential *clientcmdapi.AuthInfo
	Clusters   []string
	// Only is a Selection that limits the fleet contexts. Empty means all clusters.
	Only string
}

// Config returns a kubeconfig with the fixed contexts and one for each cluster.
func (c Contents) Config() *clientcmdapi.Config {
	config := clientcmdapi.NewConfig()
	config.AuthInfos[c.User] = c.Credential
	add := func(name, prefix string) {
		config.Clusters[name] = &clientcmdapi.Cluster{
			Server:                   strings.TrimSuffix(c.Endpoint.URL, "/") + prefix,
			CertificateAuthorityData: c.Endpoint.Trusted,
			TLSServerName:            c.Endpoint.ServerName,
			InsecureSkipTLSVerify:    c.Endpoint.Insecure,
			ProxyURL:                 c.Endpoint.Proxy,
		}
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: c.User}
	}
	only := ""
	if c.Only != "" {
		only = "/only/" + url.PathEscape(c.Only)
	}
	add(fleet.ReadContext, route.FleetPrefix+only)
	add(fleet.WriteContext, route.WritePrefix+only)
	add(fleet.GatewayContext, "")
	for _, name := range c.Clusters {
		add(ContextName(name), route.ClusterPrefix+url.PathEscape(name))
	}
	config.CurrentContext = fleet.ReadContext
	return config
}

// Selection picks the same clusters as the fleet view's /only does. The zero value picks all.
type Selection struct {
	terms query.ClusterSelector
}

// ParseSelection reads a label selector for Clusters.
func ParseSelection(selector string) (Selection, error) {
	if _, err := labels.Parse(selector); err != nil {
		return Selection{}, fmt.Errorf("%q is not a label selector: %w", selector, err)
	}
	// Only keys can hold a "/", and client-go would make a path separator of it even if escaped.
	segment := strings.ReplaceAll(strings.ReplaceAll(selector, fleet.ClusterLabelPrefix, ""), "/", "_")
	terms, err := labels.ParseToRequirements(segment)
	if err != nil {
		return Selection{}, fmt.Errorf("the selector %q cannot be part of a server address; give the clusters a label with a shorter key: %w", selector, err)
	}
	return Selection{terms: terms}, nil
}

// String returns the selector as it follows /only/, unescaped. It is empty for all clusters.
func (s Selection) String() string { return labels.NewSelector().Add(s.terms...).String() }

// Match returns the names of the selected clusters. A selector that matches none is an error.
func (s Selection) Match(clusters []clusterv1alpha1.Cluster) ([]string, error) {
	all := make([]query.Cluster, len(clusters))
	var names []string
	for i := range clusters {
		all[i] = query.Cluster{Name: clusters[i].Name, Labels: clusters[i].Labels}
		if s.terms.Matches(all[i]) {
			names = append(names, clusters[i].Name)
		}
	}
	if err := s.terms.Check(slices.Values(all)); err != nil {
		return nil, err
	}
	if len(names) == 0 && len(s.terms) > 0 {
		return nil, fmt.Errorf(`no cluster matches %q; see "kubectl --context %s get clusters --show-labels"`, s, fleet.GatewayContext)
	}
	return names, nil
}
