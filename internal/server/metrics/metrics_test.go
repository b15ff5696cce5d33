package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/route"
)

var routes = route.Table{
	{Name: "fleet", Path: "/fleet/...", Resolve: route.ResolveViewOptions},
	{Name: "cluster", Path: "/clusters/{cluster}/..."},
}

func observe(t *testing.T, m *Requests, method, target string, code int) {
	t.Helper()
	r, err := routes.Parse(httptest.NewRequest(method, target, nil))
	if err != nil {
		t.Fatal(err)
	}
	m.Observe(r, code, 0)
}

func TestRequestsAreLabelledByTheInnerRequest(t *testing.T) {
	m := NewRequests()
	observe(t, m, "GET", "/fleet/strict/apis/apps/v1/deployments?watch=1", 200)
	observe(t, m, "DELETE", "/clusters/a/apis/apps/v1/namespaces/n/deployments/d", 404)
	observe(t, m, "GET", "/clusters/a/api/v1/typos", 404)
	observe(t, m, "GET", "/clusters/a/api/v1/%ff", 200)
	observe(t, m, "BREW", "/clusters/a/coffee", 405)
	err := testutil.CollectAndCompare(m.count, strings.NewReader(`
# HELP fleetgate_requests_total Finished requests for a cluster, the fleet or a service.
# TYPE fleetgate_requests_total counter
fleetgate_requests_total{code="200",group="apps",resource="deployments",route="fleet",subresource="",verb="watch"} 1
fleetgate_requests_total{code="404",group="apps",resource="deployments",route="cluster",subresource="",verb="delete"} 1
fleetgate_requests_total{code="404",group="",resource="other",route="cluster",subresource="",verb="list"} 1
fleetgate_requests_total{code="200",group="",resource="other",route="cluster",subresource="",verb="list"} 1
fleetgate_requests_total{code="405",group="",resource="",route="cluster",subresource="",verb="other"} 1
`), "fleetgate_requests_total")
	if err != nil {
		t.Error(err)
	}
}

func TestRequestSeriesAreBounded(t *testing.T) {
	m := NewRequests()
	for i := range 3 * maxResources {
		observe(t, m, http.MethodGet, fmt.Sprintf("/clusters/c%d/api/v1/r%d", i, i), http.StatusOK)
	}
	if got := testutil.CollectAndCount(m.count, "fleetgate_requests_total"); got != maxResources+1 || len(m.series) != got {
		t.Errorf("got %d series and %d remembered, want %d", got, len(m.series), maxResources+1)
	}
}

func TestReportGauges(t *testing.T) {
	report := fleet.Report{
		Clusters: []fleet.ClusterReport{{Name: "a", Ready: true}, {Name: "b"}},
		Types: []fleet.TypeReport{{APIVersion: "v1", Resource: "pods",
			Clusters: []fleet.SyncReport{{State: fleet.Synced}, {State: fleet.Stale}, {State: fleet.Synced}}}},
	}
	err := testutil.CollectAndCompare(gauges(func(g scrape) { g.report(report) }), strings.NewReader(`
# HELP fleetgate_cache_clusters Clusters in each sync state for a type.
# TYPE fleetgate_cache_clusters gauge
fleetgate_cache_clusters{api_version="v1",resource="pods",state="Stale"} 1
fleetgate_cache_clusters{api_version="v1",resource="pods",state="Synced"} 2
# HELP fleetgate_cluster_ready 1 if the cluster is Ready, else 0.
# TYPE fleetgate_cluster_ready gauge
fleetgate_cluster_ready{cluster="a"} 1
fleetgate_cluster_ready{cluster="b"} 0
`), "fleetgate_cache_clusters", "fleetgate_cluster_ready")
	if err != nil {
		t.Error(err)
	}
}
