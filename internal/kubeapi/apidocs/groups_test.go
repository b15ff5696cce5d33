package apidocs

import (
	"testing"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
)

func TestAStaleVersionIsUnavailable(t *testing.T) {
	g := apiGroup{ObjectMeta: metav1.ObjectMeta{Name: "g"}, Versions: []apidiscoveryv2.APIVersionDiscovery{{Version: "v1", Freshness: apidiscoveryv2.DiscoveryFreshnessStale}}}
	if _, err := legacyResources(g, "v1", "apis/g/v1"); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("error = %v, want 503", err)
	}
}

func TestOldestVersion(t *testing.T) {
	got := oldestVersion([]*version.Info{{GitVersion: "v1.34.3"}, nil, {GitVersion: "v1.9.2-eks-1"}, {GitVersion: "odd"}})
	if got.GitVersion != "v1.9.2-eks-1" {
		t.Errorf("oldest = %s, want v1.9.2-eks-1", got.GitVersion)
	}
	if got := oldestVersion(nil); parseVersion(got) == nil || got.Major != "1" {
		t.Errorf("version without members = %+v, want a Kubernetes release", got)
	}
}

func TestLRUDropsTheLeastRecentlyUsed(t *testing.T) {
	c := newLRU[int](10)
	c.put("a", 1, 4)
	c.put("b", 2, 4)
	c.get("a")
	c.put("c", 3, 4)
	for key, want := range map[string]bool{"a": true, "b": false, "c": true} {
		if _, ok := c.get(key); ok != want {
			t.Errorf("%s kept = %t, want %t", key, ok, want)
		}
	}
}
