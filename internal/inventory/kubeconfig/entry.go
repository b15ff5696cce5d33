package kubeconfig

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // the one auth-provider that client-go still has
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// newEntry turns one context into an entry, reading the files it refers to through opened.
func newEntry(config *clientcmdapi.Config, name string, opened files) source.Entry {
	context := config.Contexts[name]
	entry := source.Entry{ID: context.LocationOfOrigin + "#" + name, Name: name}
	if err := connect(&entry, config, context, opened); err != nil {
		entry.Config = nil
		entry.Problem = fmt.Sprintf("context %q in %s: %v", name, context.LocationOfOrigin, err)
		entry.Fingerprint = entry.Problem
	}
	return entry
}

func connect(entry *source.Entry, config *clientcmdapi.Config, context *clientcmdapi.Context, opened files) error {
	cluster := config.Clusters[context.Cluster].DeepCopy()
	if cluster == nil {
		return fmt.Errorf("its cluster %q is not defined", context.Cluster)
	}
	if err := describe(entry, cluster); err != nil {
		return err
	}
	if err := inline("certificate-authority", &cluster.CertificateAuthority, &cluster.CertificateAuthorityData, opened); err != nil {
		return err
	}
	if cluster.InsecureSkipTLSVerify && len(cluster.CertificateAuthorityData) > 0 {
		return errors.New("it has both insecure-skip-tls-verify and a certificate authority; remove one")
	}

	// Like kubectl, send no credential over plain HTTP.
	user := clientcmdapi.NewAuthInfo()
	if context.AuthInfo != "" && !strings.HasPrefix(entry.Endpoint, "http://") {
		if user = config.AuthInfos[context.AuthInfo].DeepCopy(); user == nil {
			return fmt.Errorf("its user %q is not defined", context.AuthInfo)
		}
		if err := prepareUser(user, opened); err != nil {
			return err
		}
	}

	content, err := json.Marshal([]any{cluster, user})
	if err != nil {
		return errors.New("it has an extension that cannot be read")
	}
	sum := sha256.Sum256(content)
	entry.Fingerprint = hex.EncodeToString(sum[:])

	entry.Config, err = clientcmd.NewNonInteractiveClientConfig(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{context.Cluster: cluster},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{context.AuthInfo: user},
		Contexts:  map[string]*clientcmdapi.Context{"only": context},
	}, "only", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return err
	}
	return bindAuthProvider(entry.Config, entry.Fingerprint)
}

// describe checks the cluster's two URLs and puts them in the entry, without any password.
// Its errors do not repeat them, for the same reason.
func describe(entry *source.Entry, cluster *clientcmdapi.Cluster) error {
	if cluster.Server == "" {
		return errors.New("its cluster has no server")
	}
	if !strings.Contains(cluster.Server, "://") {
		cluster.Server = "https://" + cluster.Server
	}
	server, err := url.Parse(cluster.Server)
	if err != nil || server.Hostname() == "" || (server.Scheme != "https" && server.Scheme != "http") {
		return errors.New("its server is not an https or http URL")
	}
	entry.Endpoint = (&url.URL{Scheme: server.Scheme, Host: server.Host, Path: server.Path, RawPath: server.RawPath}).String()
	entry.Insecure = cluster.InsecureSkipTLSVerify
	if cluster.ProxyURL == "" {
		return nil
	}
	proxy, err := url.Parse(cluster.ProxyURL)
	if err != nil || proxy.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
		return errors.New("its proxy-url is not an http, https or socks5 URL")
	}
	entry.ProxyURL = (&url.URL{Scheme: proxy.Scheme, Host: proxy.Host}).String()
	return nil
}

// prepareUser moves the content of the user's files into it, so that the fingerprint covers them,
// and keeps its plugin away from the terminal.
func prepareUser(user *clientcmdapi.AuthInfo, opened files) error {
	if err := inline("client-certificate", &user.ClientCertificate, &user.ClientCertificateData, opened); err != nil {
		return err
	}
	if err := inline("client-key", &user.ClientKey, &user.ClientKeyData, opened); err != nil {
		return err
	}
	if path := user.TokenFile; path != "" {
		var token []byte
		err := inline("tokenFile", &user.TokenFile, &token, opened)
		if err == nil {
			user.Token = strings.TrimSpace(string(token))
		} else if user.Token == "" {
			return err
		}
	}
	if user.Exec != nil {
		const group = "client.authentication.k8s.io"
		if v := user.Exec.APIVersion; v != group+"/v1" && v != group+"/v1beta1" {
			return fmt.Errorf("its exec plugin has apiVersion %q; write the kubeconfig again with a tool that uses %s/v1 or v1beta1", v, group)
		}
		user.Exec.InteractiveMode = clientcmdapi.NeverExecInteractiveMode
	}
	if provider := user.AuthProvider; provider != nil && provider.Name != "oidc" {
		return fmt.Errorf("its auth-provider %q is not supported; use the provider's exec plugin", provider.Name)
	}
	return nil
}

// inline replaces a reference to a file by the file's content.
func inline(field string, path *string, data *[]byte, opened files) error {
	name := *path
	if name == "" {
		return nil
	}
	*path = ""
	if len(*data) > 0 {
		return fmt.Errorf("it has both %s and %s-data; remove one", field, field)
	}
	content, err := opened.read(name)
	if err == nil && strings.TrimSpace(string(content)) == "" {
		err = errBlank
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", field, name, err)
	}
	*data = content
	return nil
}

// bindAuthProvider sets up the OIDC provider. client-go keeps one provider per address, issuer and
// client for the life of the process, so two users of one cluster would share the first one's
// token, and a new token in the file would go unnoticed. The fingerprint keeps them apart.
func bindAuthProvider(config *rest.Config, fingerprint string) error {
	if config.AuthProvider == nil {
		return nil
	}
	provider, err := rest.GetAuthProvider(fingerprint, config.AuthProvider, inMemory{})
	if err != nil {
		return fmt.Errorf("its auth-provider: %w", err)
	}
	config.AuthProvider = nil
	config.Wrap(provider.WrapTransport)
	return nil
}

// inMemory leaves refreshed tokens with the provider: a source is never written to.
type inMemory struct{}

func (inMemory) Persist(map[string]string) error { return nil }
