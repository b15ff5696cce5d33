package registry

import (
	"math"
	"slices"
	"testing"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
)

func TestClusterDefaults(t *testing.T) {
	s := startServer(t, Options{})
	manifest := cluster("east", `zone: a, taints: [{key: k, effect: NoExecute}, {key: k, effect: NoSchedule}]`)
	c := decode[clusterv1alpha1.Cluster](t, s.do(201, apply, clustersPath+"/east", manifest))
	if c.Generation != 1 || c.Spec.Zone != "" || !slices.Equal(c.Spec.Zones, []string{"a"}) {
		t.Errorf("got generation %d, zone %q, zones %v", c.Generation, c.Spec.Zone, c.Spec.Zones)
	}
	if c.Spec.Taints[0].TimeAdded == nil || c.Spec.Taints[1].TimeAdded != nil {
		t.Errorf("only the NoExecute taint should have a time: %v", c.Spec.Taints)
	}
	if m := c.Spec.ResourceModels; len(m) != 9 || m[8].Ranges[0].Min.String() != "128" || m[8].Ranges[1].Min.String() != "1Ti" {
		t.Errorf("default models: %v", m)
	}
	if again := decode[clusterv1alpha1.Cluster](t, s.do(200, apply, clustersPath+"/east", manifest)); again.Generation != 1 {
		t.Errorf("the same manifest again changed the spec: %+v", again.Spec)
	}

	models := decode[clusterv1alpha1.Cluster](t, s.do(201, "POST", clustersPath, cluster("west",
		`resourceModels: [{grade: 5, ranges: [{name: cpu, min: 2, max: 3}]}, {grade: 1, ranges: [{name: cpu, min: 1, max: 2}]}]`,
	))).Spec.ResourceModels
	if models[0].Grade != 1 || !models[0].Ranges[0].Min.IsZero() || models[1].Ranges[0].Max.Value() != math.MaxInt64 {
		t.Errorf("models are not sorted and bounded: %v", models)
	}

	wantContains(t, s.do(422, "POST", clustersPath, cluster("both", `zone: a, zones: [a]`)), "spec.zone")
	s.do(404, "PUT", clustersPath+"/absent", cluster("absent", ""))
	wantContains(t, s.do(200, "PUT", clustersPath+"/west", cluster("west", "region: r")), `"generation":2`)
	s.do(422, "PATCH", clustersPath+"/west", `metadata: {labels: {"a b": c}}`)
	s.do(409, apply, clustersPath+"/west?fieldManager=other", cluster("west", "region: other"))
	s.do(200, "DELETE", clustersPath+"/west?propagationPolicy=Foreground", "")
	s.do(404, "GET", clustersPath+"/west", "")
}

func TestSpecAndStatusAreWrittenApart(t *testing.T) {
	s := startServer(t, Options{})

	s.do(201, "POST", clustersPath, `{metadata: {name: east}, spec: {syncMode: Push}, status: {remedyActions: [a]}}`)
	s.do(200, "PATCH", clustersPath+"/east/status", `{metadata: {labels: {a: b}}, spec: {region: r}, status: {kubernetesVersion: v1}}`)
	s.do(200, "PATCH", clustersPath+"/east", `{spec: {provider: p}, status: {kubernetesVersion: v2}}`)
	s.do(200, apply, clustersPath+"/east/status", cluster("east", "provider: other"))
	c := decode[clusterv1alpha1.Cluster](t, s.do(200, "GET", clustersPath+"/east/status", ""))
	if c.Labels != nil || c.Generation != 2 || c.Spec.Region != "" || c.Spec.Provider != "p" || c.Status.KubernetesVersion != "v1" || c.Status.RemedyActions != nil {
		t.Errorf("got %+v", c)
	}
	s.do(404, apply, clustersPath+"/absent/status", cluster("absent", ""))

	s.do(201, "POST", registriesPath, `{metadata: {name: r}, status: {clusters: [{name: a}]}}`)
	s.do(200, "PATCH", registriesPath+"/r/status", `{spec: {targetCluster: {exclude: [a]}}, status: {clusters: [{name: b}]}}`)
	s.do(200, "PATCH", registriesPath+"/r", `{spec: {targetCluster: {clusterNames: [a]}}, status: {clusters: [{name: c}]}}`)
	r := decode[searchv1alpha1.ResourceRegistry](t, s.do(200, "GET", registriesPath+"/r", ""))
	if r.Generation != 2 || r.Spec.TargetCluster.ExcludeClusters != nil || len(r.Status.Clusters) != 1 || r.Status.Clusters[0].Name != "b" {
		t.Errorf("got %+v", r)
	}
}

func TestReferringToASecretNeedsGet(t *testing.T) {
	admin := startServer(t, Options{})
	limited := admin.as(limitedUser)
	const own, foreign = `{namespace: own, name: s}`, `{namespace: vault, name: s}`

	limited.do(201, "POST", clustersPath, cluster("mine", "secretRef: "+own))
	limited.do(200, "PATCH", clustersPath+"/mine", `spec: {apiEndpoint: "https://127.0.0.1:1"}`)
	for _, ref := range []string{"secretRef: " + foreign, "impersonatorSecretRef: " + foreign} {
		wantContains(t, limited.do(403, "POST", clustersPath, cluster("new", ref)), "vault/s")
		limited.do(403, apply, clustersPath+"/new", cluster("new", ref))
		limited.do(403, "PATCH", clustersPath+"/mine", "spec: {"+ref+"}")
	}

	admin.do(201, "POST", clustersPath, cluster("theirs", "impersonatorSecretRef: "+foreign))
	for _, change := range []string{
		`apiEndpoint: "https://127.0.0.1:1"`, `proxyURL: "http://127.0.0.1:1"`, `proxyHeader: {a: b}`,
		`insecureSkipTLSVerification: true`, `syncMode: Pull`, "secretRef: " + own,
	} {
		limited.do(403, "PATCH", clustersPath+"/theirs", "spec: {"+change+"}")
	}
	limited.do(200, "PATCH", clustersPath+"/theirs", `{metadata: {labels: {a: b}}, spec: {region: r}}`)
}

func TestClusterLimit(t *testing.T) {
	s := startServer(t, Options{MaxClusters: 2})
	s.do(201, "POST", clustersPath, cluster("a", ""))
	s.do(201, "POST", clustersPath, cluster("b", ""))
	wantContains(t, s.do(400, "POST", clustersPath, cluster("c", "")), "limit of 2 Clusters")
	s.do(400, apply, clustersPath+"/c", cluster("c", ""))
	s.do(409, "POST", clustersPath, cluster("b", ""))
	s.do(200, apply, clustersPath+"/b", cluster("b", "region: r"))
	s.do(200, "DELETE", clustersPath+"/a", "")
	s.do(201, "POST", clustersPath, cluster("c", ""))
}
