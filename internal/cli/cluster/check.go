package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// Check has the gateway test its connection to a cluster, and prints a line for each test, or json or yaml.
// It returns an error if a test failed.
func (g *Gateway) Check(ctx context.Context, name, format string) error {
	if _, err := g.Get(ctx, name); err != nil {
		return err
	}
	var check fleet.Check
	switch err := g.Call(ctx, fleet.CheckPath, name, nil, &check); {
	case errors.Is(err, errNoGateway):
		return fmt.Errorf("%s has Clusters but runs no checks, as a hub does; give --kubeconfig or --server the gateway's own address", g.config.Host)
	case err != nil:
		return err
	case len(check.Tests) == 0:
		return fmt.Errorf("%s did not answer like a gateway", g.config.Host)
	}
	var rows [][]string
	var failure error
	for _, test := range check.Tests {
		if test.Fix != "" {
			test.Message += ". Fix: " + test.Fix
		}
		if test.Outcome == fleet.Failed {
			failure = fmt.Errorf("cluster %q failed its check", name)
		}
		rows = append(rows, []string{string(test.Outcome), test.Test, test.Message})
	}
	if format != "table" {
		return cmp.Or(safetext.Encode(g.out, format, check), failure)
	}
	return cmp.Or(write(g.out, table(rows)), failure)
}
