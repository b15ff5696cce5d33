package route_test

import (
	"net/http"
	"net/url"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/internal/route"
)

// Whatever follows a prefix, it can change neither the cluster nor the selector that the prefix names.
func FuzzPrefixesKeepTheirMeaning(f *testing.F) {
	f.Add("east", "/api/v1/pods?watch=1")
	f.Add("example.com/env in (a,b),!c", "/api/v1/namespaces/a%2Fb/pods/")
	f.Add("a%2F", "/%2e%2e/west")
	f.Fuzz(func(t *testing.T, segment, rest string) {
		parse := func(prefix string) *route.Request {
			u, err := url.ParseRequestURI(prefix + "/api" + rest)
			if err != nil || segment == "" || segment == "*" {
				return nil
			}
			r, _ := route.Parse(&http.Request{Method: http.MethodGet, URL: u})
			return r
		}
		escaped := url.PathEscape(segment)
		for _, prefix := range []string{
			"/clusters/" + escaped, "/apis/cluster.karmada.io/v1alpha1/clusters/" + escaped + "/proxy", "/apis/cluster.core.oam.dev/v1alpha1/clustergateways/" + escaped + "/proxy",
		} {
			if r := parse(prefix); r != nil && (r.Kind != route.Cluster || r.Cluster != segment) {
				t.Fatalf("%s leads to the cluster %q", prefix, r.Cluster)
			}
		}
		for _, prefix := range []string{"/fleet/only/" + escaped, "/apis/search.karmada.io/v1alpha1/proxying/fleet/proxy/strict/only/" + escaped} {
			r := parse(prefix)
			if r == nil {
				continue
			}
			terms, err := labels.ParseToRequirements(segment)
			if err != nil || r.Kind != route.Fleet || r.View.Write || r.View.Only.String() != labels.NewSelector().Add(terms...).String() {
				t.Fatalf("%s leads to the view %+v; the selector's error is %v", prefix, r.View, err)
			}
		}
	})
}
