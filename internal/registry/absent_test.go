package registry

import (
	"strings"
	"testing"
)

func TestOnlyAdministratorsWriteWhatIdentifiesACluster(t *testing.T) {
	s := startServer(t, Options{}) // its users may do everything, but are no administrators
	wantContains(t, s.do(403, "POST", "/apis/fleetgate.dev/v1/absentclusters",
		`{metadata: {name: a}, spec: {clusterName: a, clusterSpec: {syncMode: Push}}}`), "only administrators")
	s.do(201, "POST", clustersPath, cluster("a", ""))
	wantContains(t, s.do(403, "PATCH", clustersPath+"/a", `metadata: {annotations: {fleetgate.dev/identity: "{}"}}`), "only administrators")
	got := s.do(200, "PATCH", clustersPath+"/a/status", `status: {kubernetesVersion: v1, kubeSystemUID: theirs, duplicates: [{source: theirs, entry: b}]}`)
	wantContains(t, got, `"kubernetesVersion":"v1"`)
	if strings.Contains(got, "theirs") {
		t.Errorf("got %s", got)
	}
}
