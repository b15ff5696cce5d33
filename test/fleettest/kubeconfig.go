package fleettest

import (
	"fmt"
	"os"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Context is a kubeconfig context with its cluster and user. It is a value: change a copy freely.
type Context struct {
	Name    string
	Cluster clientcmdapi.Cluster
	User    clientcmdapi.AuthInfo
}

// ContextOf returns a context with the server, trust and credential of cfg.
func ContextOf(name string, cfg *rest.Config) Context {
	return Context{
		Name:    name,
		Cluster: clientcmdapi.Cluster{Server: cfg.Host, CertificateAuthorityData: cfg.CAData},
		User:    clientcmdapi.AuthInfo{Token: cfg.BearerToken, ClientCertificateData: cfg.CertData, ClientKeyData: cfg.KeyData},
	}
}

// Named returns the context under another name.
func (c Context) Named(name string) Context {
	c.Name = name
	return c
}

// AsClone returns the context under another name, marked so that a gateway takes it for a cluster
// of its own. That lets one API server play several clusters.
func (c Context) AsClone(name string) Context {
	c.Name, c.Cluster.Extensions = name, map[string]runtime.Object{fleet.CloneKey: &runtime.Unknown{Raw: strconv.AppendQuote(nil, name)}}
	return c
}

// WriteKubeconfig replaces the file at path in one step. The first context is the current one.
func WriteKubeconfig(path string, contexts ...Context) error {
	config := clientcmdapi.NewConfig()
	for _, c := range contexts {
		config.Clusters[c.Name] = &c.Cluster
		config.AuthInfos[c.Name] = &c.User
		config.Contexts[c.Name] = &clientcmdapi.Context{Cluster: c.Name, AuthInfo: c.Name}
	}
	if len(contexts) > 0 {
		config.CurrentContext = contexts[0].Name
	}
	if err := clientcmd.WriteToFile(*config, path+".new"); err != nil {
		return fmt.Errorf("write kubeconfig %s: %w", path, err)
	}
	return os.Rename(path+".new", path)
}

// clientConfig has no rate limit, and keeps the server's warnings out of the test's output.
func clientConfig(url string, ca []byte, token string) *rest.Config {
	return &rest.Config{
		Host:            url,
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: ca},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
}
