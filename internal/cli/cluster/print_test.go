package cluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
)

func TestPrintShowsMetricsAndEscapes(t *testing.T) {
	var c clusterv1alpha1.Cluster
	c.Name, c.Annotations = "east", map[string]string{fleet.AliasAnnotation: "a\x1bb"}
	c.Status.NodeSummary = &clusterv1alpha1.NodeSummary{TotalNum: 3, ReadyNum: 2}
	c.Status.ResourceSummary = &clusterv1alpha1.ResourceSummary{
		Capacity:    corev1.ResourceList{"cpu": resource.MustParse("8")},
		Allocatable: corev1.ResourceList{"cpu": resource.MustParse("7500m")},
	}
	var out strings.Builder
	if err := Print(&out, "table", &c); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`Name: east (a\x1bb)`, "Nodes: 2 of 3 ready", "USAGE cpu 8 7500m -"} {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("%q is missing from:\n%s", want, &out)
		}
	}
}
