package client

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
)

// The keys that are read from a cluster's Secrets.
const (
	// TokenKey holds a bearer token.
	TokenKey = "token"
	// CertKey and PrivateKeyKey hold a client certificate and its key, in PEM.
	CertKey       = corev1.TLSCertKey
	PrivateKeyKey = corev1.TLSPrivateKeyKey
	// CABundleKey holds the authorities that sign the cluster's serving certificate, in PEM.
	CABundleKey = "caBundle"
	// CACertKey is read when CABundleKey is absent, so a service account's Secret works as it is.
	CACertKey = "ca.crt"
)

var errNilCluster = errors.New("the Cluster is nil")

// RESTConfig returns the configuration that reaches a cluster as its stored credential.
//
// secret is the Secret that spec.secretRef names, or nil if there is none. Without a CA in it the
// system's roots apply. A Cluster without spec.secretRef is reached with no credential, and
// one with it over https:// only.
// Errors never quote a Secret's values.
func RESTConfig(cluster *clusterv1alpha1.Cluster, secret *corev1.Secret) (*rest.Config, error) {
	config, err := endpointConfig(cluster, secret)
	if err != nil || cluster.Spec.SecretRef == nil {
		return config, err
	}
	return withCredential(config, secret)
}

// ImpersonatorConfig returns the configuration with which callers are impersonated in a cluster,
// or nil if the Cluster has no spec.impersonatorSecretRef.
//
// The credential comes from impersonator alone; secret, as in RESTConfig, supplies only the CA.
func ImpersonatorConfig(cluster *clusterv1alpha1.Cluster, secret, impersonator *corev1.Secret) (*rest.Config, error) {
	if cluster == nil {
		return nil, errNilCluster
	}
	ref := cluster.Spec.ImpersonatorSecretRef
	if ref == nil {
		return nil, nil
	}
	if impersonator == nil {
		return nil, fmt.Errorf("spec.impersonatorSecretRef names the Secret %s/%s, which does not exist", ref.Namespace, ref.Name)
	}
	config, err := endpointConfig(cluster, secret)
	if err != nil {
		return nil, err
	}
	return withCredential(config, impersonator)
}

// endpointConfig says where the cluster is and how to trust it. It holds no credential.
func endpointConfig(cluster *clusterv1alpha1.Cluster, secret *corev1.Secret) (*rest.Config, error) {
	if cluster == nil {
		return nil, errNilCluster
	}
	spec := &cluster.Spec
	if spec.APIEndpoint == "" {
		return nil, errors.New("spec.apiEndpoint is empty; set it to the URL of the cluster's API server")
	}
	if u, err := url.Parse(spec.APIEndpoint); err != nil || u.Host == "" || (u.Scheme != "https" && u.Scheme != "http") {
		return nil, errors.New("spec.apiEndpoint is not an https:// or http:// URL with a host")
	}
	if ref := spec.SecretRef; ref != nil && secret == nil {
		return nil, fmt.Errorf("spec.secretRef names the Secret %s/%s, which does not exist", ref.Namespace, ref.Name)
	}

	config := &rest.Config{Host: spec.APIEndpoint}
	config.Insecure = spec.InsecureSkipTLSVerification
	if !config.Insecure && spec.SecretRef != nil {
		config.CAData = textAt(secret, CABundleKey)
		if len(config.CAData) == 0 {
			config.CAData = textAt(secret, CACertKey)
		}
	}
	if spec.ProxyURL != "" {
		u, err := url.Parse(spec.ProxyURL)
		if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "socks5") {
			return nil, errors.New("spec.proxyURL is not an http://, https:// or socks5:// URL with a host")
		}
		if u.User.Username() == fleet.Redacted || slices.Contains(slices.Collect(maps.Values(spec.ProxyHeader)), fleet.Redacted) {
			return nil, errors.New("the login of the Cluster's proxy is redacted; read the Cluster as a user who may get all Secrets, or go through the gateway")
		}
		config.Proxy = http.ProxyURL(u)
		if len(spec.ProxyHeader) > 0 {
			config.Wrap(connectHeader(spec.ProxyHeader))
		}
	}
	return config, nil
}

// textAt returns a value as plain UTF-8, or nil for a missing key. "kubectl create secret --from-file" keeps a file's byte order mark.
func textAt(secret *corev1.Secret, key string) []byte {
	if secret.Data[key] == nil {
		return nil
	}
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), secret.Data[key]) // this transformer accepts any bytes
	return text
}

func withCredential(config *rest.Config, secret *corev1.Secret) (*rest.Config, error) {
	if u, err := url.Parse(config.Host); err != nil || u.Scheme != "https" {
		return nil, errors.New("spec.apiEndpoint is http://, over which the credential would travel in clear text; change it to an https:// URL")
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return onlyHTTPS{next} })
	config.BearerToken = strings.TrimSpace(string(textAt(secret, TokenKey)))
	config.CertData, config.KeyData = textAt(secret, CertKey), textAt(secret, PrivateKeyKey)
	hasCert, hasKey := len(config.CertData) > 0, len(config.KeyData) > 0
	name := secret.Namespace + "/" + secret.Name
	switch {
	case hasCert && !hasKey:
		return nil, fmt.Errorf("the Secret %s has %q but lacks the key %q", name, CertKey, PrivateKeyKey)
	case hasKey && !hasCert:
		return nil, fmt.Errorf("the Secret %s has %q but lacks the key %q", name, PrivateKeyKey, CertKey)
	case !hasCert && config.BearerToken == "":
		return nil, fmt.Errorf("the Secret %s holds no credential; add the key %q, or %q and %q", name, TokenKey, CertKey, PrivateKeyKey)
	}
	return config, nil
}

// onlyHTTPS stops a redirect to http://, to which client-go would send the credential as well.
type onlyHTTPS struct{ next http.RoundTripper }

func (t onlyHTTPS) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t onlyHTTPS) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme == "https" {
		return t.next.RoundTrip(req)
	}
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, errors.New("the cluster's credential is sent over https:// only")
}

// connectHeader puts fields on the CONNECT request to the proxy, for which rest.Config has no
// field. Changing the transport is safe: client-go shares none that has a proxy function.
func connectHeader(fields map[string]string) transport.WrapperFunc {
	header := http.Header{}
	for name, values := range fields {
		for value := range strings.SplitSeq(values, ",") {
			header.Add(name, strings.TrimSpace(value))
		}
	}
	return func(rt http.RoundTripper) http.RoundTripper {
		for inner := rt; ; {
			switch t := inner.(type) {
			case *http.Transport:
				t.ProxyConnectHeader = header
				return rt
			case utilnet.RoundTripperWrapper:
				inner = t.WrappedRoundTripper()
			default:
				return rt
			}
		}
	}
}
