// Package clientconfig issues what a client needs to reach a gateway. Contents builds a kubeconfig,
// and Admin keeps the administrator's file up to date.
package clientconfig

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/clusterselector"
	"github.com/fleetgate/fleetgate/internal/route"
)

// AdminFile is the name of the administrator's kubeconfig in the data folder.
const AdminFile = "admin.kubeconfig"

const (
	// idMark comes before the ID in the names of an issued kubeconfig's clusters and user.
	idMark   = "@fleetgate-"
	idDigits = 10
	// clusterContexts starts the context of a cluster that is named like a fixed context.
	clusterContexts = "clusters/"
)

// IsIssued reports whether a context's cluster entry is one that a gateway has issued, whatever the context is called.
func IsIssued(context *clientcmdapi.Context) bool { return strings.Contains(context.Cluster, idMark) }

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
		return clusterContexts + cluster
	}
	return cluster
}

// Contents describes a kubeconfig.
type Contents struct {
	Endpoint Endpoint
	// Replaced is the gateway's former authority, during the overlap of a rotation. A merge moves the entries that trust it to Endpoint.
	Replaced []byte
	// User starts the name of the entry that holds Credential.
	User       string
	Credential *clientcmdapi.AuthInfo
	Clusters   []string
	// Only is a Selection that limits the fleet contexts. Empty means all clusters.
	Only string
	// Prefix starts the name of each context.
	Prefix string
	// ID ends the names of the cluster and user entries. In a KUBECONFIG list the first file to have such a name
	// wins, also for the contexts of the others, so no other file may have it. Empty means a hash of the fields above.
	ID string
}

// ParsePrefix returns the Prefix for what a user has typed. It gets a "-" unless it ends in a separator of its own.
func ParsePrefix(typed string) (string, error) {
	if !regexp.MustCompile(`^[\pL\pN][\pL\pN._:/@-]{0,62}$`).MatchString(typed) {
		return "", fmt.Errorf("--prefix is %q; give up to 63 letters, digits and . _ : / @ -, starting with a letter or digit, such as work", typed)
	}
	if strings.TrimRight(typed, "._:/@-") == typed {
		typed += "-"
	}
	return typed, nil
}

// ReadContext returns the name of the context that reads the fleet.
func (c Contents) ReadContext() string { return c.Prefix + fleet.ReadContext }

func (c Contents) suffix() string {
	if c.ID != "" {
		return idMark + c.ID
	}
	return idMark + digest(c.Endpoint, c.User, c.Credential, c.Only, c.Prefix)[:idDigits]
}

func (c Contents) userEntry() string { return c.User + c.suffix() }

// Config returns a kubeconfig with the fixed contexts and one for each cluster.
func (c Contents) Config() *clientcmdapi.Config {
	config := clientcmdapi.NewConfig()
	suffix, user := c.suffix(), c.userEntry()
	config.AuthInfos[user] = c.Credential
	add := func(name, only string) {
		config.Clusters[c.Prefix+name+suffix] = &clientcmdapi.Cluster{
			Server:                   strings.TrimSuffix(c.Endpoint.URL, "/") + pathOf(name) + only,
			CertificateAuthorityData: c.Endpoint.Trusted,
			TLSServerName:            c.Endpoint.ServerName,
			InsecureSkipTLSVerify:    c.Endpoint.Insecure,
			ProxyURL:                 c.Endpoint.Proxy,
		}
		config.Contexts[c.Prefix+name] = &clientcmdapi.Context{Cluster: c.Prefix + name + suffix, AuthInfo: user}
	}
	only := ""
	if c.Only != "" {
		only = "/only/" + url.PathEscape(c.Only)
	}
	add(fleet.ReadContext, only)
	add(fleet.WriteContext, only)
	add(fleet.GatewayContext, "")
	for _, name := range c.Clusters {
		add(ContextName(name), "")
	}
	config.CurrentContext = c.ReadContext()
	return config
}

// pathOf returns the path of an issued context's server.
func pathOf(context string) string {
	switch context {
	case fleet.ReadContext:
		return route.FleetPrefix
	case fleet.WriteContext:
		return route.WritePrefix
	case fleet.GatewayContext:
		return ""
	}
	return route.ClusterPrefix + url.PathEscape(strings.TrimPrefix(context, clusterContexts))
}

// Selection picks the same clusters as the fleet view's /only does. The zero value picks all.
type Selection struct {
	terms clusterselector.Selector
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
	all := make([]clusterselector.Cluster, len(clusters))
	var names []string
	for i := range clusters {
		all[i] = clusterselector.Cluster{Name: clusters[i].Name, Labels: clusters[i].Labels}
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
