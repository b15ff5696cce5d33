package cluster

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Check has the gateway test its way to a cluster.
func (g *Gateway) Check(ctx context.Context, name string) (check fleet.Check, _ error) {
	if _, err := g.Get(ctx, name); err != nil {
		return check, err
	}
	result := g.clusters.GetClient().Get().AbsPath(fleet.CheckPath).Param("cluster", name).Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return check, fmt.Errorf("%s has Clusters but runs no checks, as a hub does; give --kubeconfig or --server the gateway's own address", g.config.Host)
	} else if err != nil {
		return check, g.explain(err)
	}
	data, _ := result.Raw()
	if err := json.Unmarshal(data, &check); err != nil || len(check.Tests) == 0 {
		return check, fmt.Errorf("%s did not answer like a gateway", g.config.Host)
	}
	return check, nil
}
