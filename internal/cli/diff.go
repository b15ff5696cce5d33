package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/compare"
)

// errDifferent ends the program with status 1 and no message.
var errDifferent = errors.New("the clusters differ")

func newDiffCommand() *cobra.Command {
	var gateway connection
	var o compare.Options
	cmd := &cobra.Command{
		Use:   "diff TYPE/NAME",
		Short: "Show how one object differs between clusters",
		Long: `Show how one object differs between clusters. Equal copies are grouped, and each group is
compared with the largest. What a server chose is left out, and a Secret's values are hidden.

The exit status is 0 if all clusters have the same, 1 if one differs or lacks the object, and 2
for trouble, such as a cluster that could not be read.`,
		Example: `  fleetgate diff deploy/web -n shop
  fleetgate diff clusterrole/view --clusters east,west`,
		Args: func(_ *cobra.Command, args []string) error {
			parts := strings.Split(strings.Join(args, "/"), "/")
			if len(parts) != 2 || parts[0] == "" || parts[1] == "" {
				return errors.New("name one object as TYPE/NAME, as in \"fleetgate diff deploy/web\"")
			}
			o.Type, o.Name = parts[0], parts[1]
			return nil
		},
		ValidArgsFunction: gateway.completeObject,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, namespace, err := gateway.viewClient()
			if err != nil {
				return err
			}
			o.Namespace = namespace
			different, err := compare.Run(cmd.Context(), client, o, cmd.OutOrStdout(), cmd.ErrOrStderr())
			if err == nil && different {
				return errDifferent
			}
			return err
		},
	}
	cmd.Flags().StringSliceVar(&o.Clusters, "clusters", nil, "The clusters to compare. The default is all in the context's view.")
	gateway.addViewFlags(cmd)
	completeFlag(cmd, "clusters", gateway.completeClusters)
	return cmd
}
