package mcp

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/redact"
)

const clustersDescription = `List the clusters, with their labels, Kubernetes version, nodes and freezes. Use it to learn the names and labels that "clusters" takes in every tool. ` +
	`Ready only means that the API server answers: for the health of workloads, use "problems".`

func listClusters(ctx context.Context, client *viewclient.Client, _ someClusters, a *answer) error {
	clusters, err := client.ClusterObjects(ctx)
	if err != nil {
		return err
	}
	var ready, others [][]string
	for _, c := range clusters {
		s, nodes := redact.Cluster(&c).Summary(), ""
		if s.Metrics != nil {
			nodes = fmt.Sprintf("%d/%d", s.Metrics.ReadyNodes, s.Metrics.Nodes)
		}
		row := []string{s.DisplayName(), "Ready", s.Version, nodes, labels.Set(s.Labels).String(), fleet.GuardsOf(c.Annotations).Summary(time.Now())}
		if s.Ready {
			ready = append(ready, row)
		} else {
			row[1] = "NotReady: " + s.Message
			others = append(others, row)
		}
	}
	a.narrower = `choose some with "clusters"`
	a.linef("Clusters: %d, of which %d are not Ready.", len(clusters), len(others))
	a.row("NAME", "STATE", "VERSION", "NODES READY", "LABELS", "GUARDS")
	for _, row := range slices.Concat(others, ready) {
		a.row(row...)
	}
	return nil
}
