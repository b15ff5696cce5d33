package inventory

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

func TestDerivedNamesAreValidAndReadable(t *testing.T) {
	for original, want := range map[string]string{
		"arn:aws:eks:eu-north-1:111122223333:cluster/shop": "shop-eu-north-1",
		"gke_acme_europe-west1_shop":                       "gke-acme-europe-west1-shop",
		"shop/api-ocp-example-test:6443/kube:admin":        "shop-api-ocp-example-test-6443-kube-admin",
		"Prod":                           "prod",
		"--a..b--":                       "a-b",
		"集群":                             "cluster",
		"":                               "cluster",
		strings.Repeat("a", 300) + "end": strings.Repeat("a", 20) + "-" + strings.Repeat("a", 17) + "end",
	} {
		name := derivedName(original, "https://127.0.0.1:1")
		if !validName(name) || name[:len(name)-suffixLength-1] != want {
			t.Errorf("%q became %q, want a valid name with the stem %q", original, name, want)
		}
	}
}

// Users keep these names in scripts, so the rule must not drift between releases.
func TestDerivedNameIsFixed(t *testing.T) {
	if got, want := derivedName("Prod", "https://127.0.0.1:1"), "prod-c0bf88"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSelf(t *testing.T) {
	via := func(host string) func(*http.Request) (*url.URL, error) {
		return http.ProxyURL(&url.URL{Scheme: "http", Host: host})
	}
	for _, tc := range []struct {
		listens string
		config  rest.Config
		want    bool
	}{
		{"127.0.0.1:8443", rest.Config{Host: "https://127.0.0.1:8443/fleet"}, true},
		{"127.0.0.1:8443", rest.Config{Host: "https://LOCALHOST:8443/clusters/east"}, true},
		{"127.0.0.1:443", rest.Config{Host: "https://gateway.test"}, true},
		{"0.0.0.0:8443", rest.Config{Host: "https://127.0.0.1:8443"}, true},
		{"127.0.0.1:8443", rest.Config{Host: "https://balancer.test", TLSClientConfig: rest.TLSClientConfig{CAData: []byte("own\n")}}, true},
		{"127.0.0.1:8443", rest.Config{Host: "https://127.0.0.1:8443", Proxy: via("127.0.0.1:3128")}, true},
		{"127.0.0.1:8443", rest.Config{Host: "https://127.0.0.1:8443", Proxy: via("bastion.test:3128")}, false},
		{"127.0.0.1:8443", rest.Config{Host: "https://127.0.0.1:6443"}, false},
		{"127.0.0.1:8443", rest.Config{Host: "https://minikube.test:8443"}, false},
	} {
		self := Self{Address: netip.MustParseAddrPort(tc.listens), Hosts: []string{"gateway.test", "127.0.0.1"}, IsOwnCA: func(text []byte) bool { return strings.TrimSpace(string(text)) == "own" }}.withLocalHosts()
		if got := self.reachedBy(&tc.config); got != tc.want {
			t.Errorf("listening on %s, %s: got %t", tc.listens, tc.config.Host, got)
		}
	}
}
