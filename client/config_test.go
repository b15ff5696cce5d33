package client_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/client"
)

func cluster() *clusterv1alpha1.Cluster {
	return &clusterv1alpha1.Cluster{Spec: clusterv1alpha1.ClusterSpec{
		APIEndpoint: "https://127.0.0.1:1",
		SecretRef:   &clusterv1alpha1.LocalSecretReference{Namespace: "ns", Name: "east"},
	}}
}

func secret(pairs ...string) *corev1.Secret {
	s := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "east"}, Data: map[string][]byte{}}
	for pair := range slices.Chunk(pairs, 2) {
		s.Data[pair[0]] = []byte(pair[1])
	}
	return s
}

func TestErrorsNameTheFaultAndNoValue(t *testing.T) {
	noEndpoint, badProxy, plain, redacted := cluster(), cluster(), cluster(), cluster()
	plain.Spec.APIEndpoint, redacted.Spec.ProxyURL = "HTTP://127.0.0.1:1", "http://REDACTED@127.0.0.1:1"
	noEndpoint.Spec.APIEndpoint = ""
	badProxy.Spec.ProxyURL = "ftp://me:hunter2@127.0.0.1"
	for _, tc := range []struct {
		cluster *clusterv1alpha1.Cluster
		secret  *corev1.Secret
		want    string
	}{
		{cluster(), nil, "ns/east, which does not exist"},
		{cluster(), secret("caBundle", "hunter2"), `add the key "token"`},
		{cluster(), secret("tls.crt", "hunter2"), `lacks the key "tls.key"`},
		{cluster(), secret("tls.key", "hunter2"), `lacks the key "tls.crt"`},
		{noEndpoint, secret("token", "hunter2"), "spec.apiEndpoint"},
		{badProxy, secret("token", "hunter2"), "spec.proxyURL"},
		{plain, secret("token", "hunter2"), "clear text"},
		{redacted, secret("token", "hunter2"), "is redacted"},
	} {
		_, err := client.RESTConfig(tc.cluster, tc.secret)
		if err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error with %q", err, tc.want)
		}
	}
}

func TestATokenFollowsNoRedirectToHTTP(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the redirect was followed with %v", r.Header) }))
	defer plain.Close()
	server := httptest.NewTLSServer(http.RedirectHandler(plain.URL, http.StatusFound))
	defer server.Close()
	c := cluster()
	c.Spec.APIEndpoint, c.Spec.InsecureSkipTLSVerification = server.URL, true
	_, err := discovery.NewDiscoveryClientForConfigOrDie(must(client.RESTConfig(c, secret("token", "t")))).ServerVersion()
	if err == nil || !strings.Contains(err.Error(), "https:// only") {
		t.Errorf("got %v", err)
	}
}

func TestTrust(t *testing.T) {
	insecure := cluster()
	insecure.Spec.InsecureSkipTLSVerification = true
	for want, tc := range map[string]struct {
		cluster *clusterv1alpha1.Cluster
		secret  *corev1.Secret
	}{
		"bundle": {cluster(), secret("token", "t\n", "caBundle", "bundle", "ca.crt", "crt")},
		"crt":    {cluster(), secret("token", "t", "ca.crt", "crt")},
		"":       {insecure, secret("token", "t", "caBundle", "bundle")},
	} {
		config, err := client.RESTConfig(tc.cluster, tc.secret)
		if err != nil {
			t.Fatal(err)
		}
		if string(config.CAData) != want || config.Insecure != (want == "") || config.BearerToken != "t" {
			t.Errorf("got %v, want the CA %q", config, want)
		}
	}
}

func TestImpersonatorHasOnlyItsOwnCredential(t *testing.T) {
	c, stored := cluster(), secret("tls.crt", "cert", "tls.key", "key", "caBundle", "bundle")
	if config, err := client.ImpersonatorConfig(c, stored, nil); config != nil || err != nil {
		t.Fatalf("without a reference: got %v, %v", config, err)
	}
	c.Spec.ImpersonatorSecretRef = &clusterv1alpha1.LocalSecretReference{Namespace: "ns", Name: "other"}
	if _, err := client.ImpersonatorConfig(c, stored, nil); err == nil || !strings.Contains(err.Error(), "ns/other") {
		t.Fatalf("got %v, want an error that names the Secret", err)
	}
	config, err := client.ImpersonatorConfig(c, stored, secret("token", "t"))
	if err != nil || config.BearerToken != "t" || config.CertData != nil || string(config.CAData) != "bundle" {
		t.Fatalf("got %v, %v", config, err)
	}
}

func TestStockClientSendsTheProxyHeaderOnConnect(t *testing.T) {
	connects := make(chan *http.Request, 1)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		connects <- r
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()
	c := cluster()
	c.Spec.ProxyURL, c.Spec.ProxyHeader = proxy.URL, map[string]string{"x-route": "a, b"}
	config, err := client.RESTConfig(c, secret("token", "t"))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := discovery.NewDiscoveryClientForConfigOrDie(config).ServerVersion(); err == nil {
		t.Fatal("the request got past a proxy that refuses it")
	}
	if r := <-connects; r.Method != http.MethodConnect || !slices.Equal(r.Header["X-Route"], []string{"a", "b"}) {
		t.Errorf("the proxy got %s with %v", r.Method, r.Header)
	}
}
