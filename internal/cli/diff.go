package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/reports"
)

func newDiffCommand() *cobra.Command {
	flags := reportFlags{gateway: new(connection)}
	var o reports.DiffOptions
	cmd := &cobra.Command{
		Use:   "diff [TYPE/NAME | TYPE[,TYPE]]",
		Short: "Show how a namespace or one object differs between clusters",
		Long: `Show how a namespace, some types in it, or one object differs between clusters. Equal copies are
grouped, and each group is compared with the largest. What servers, controllers and autoscalers
chose is left out, and a Secret's values are hidden.

The exit status is 0 if all clusters have the same, 1 if one differs or lacks an object, and 2
for trouble, such as a cluster that could not be read.`,
		Example: `  fleetgate diff -n shop -l env=prod
  fleetgate diff deploy,cm -n shop --ignore spec.replicas
  fleetgate diff deploy/web -n shop
  fleetgate diff clusterrole/view --clusters east,west`,
		Annotations: map[string]string{findingsAnnotation: ""},
		Args: func(cmd *cobra.Command, args []string) error {
			parts := strings.Split(strings.Join(args, "/"), "/")
			switch {
			case len(args) == 0 && cmd.Flags().Changed("namespace"):
			case len(parts) == 1 && parts[0] != "":
				o.Types = strings.Split(parts[0], ",")
			case len(parts) == 2 && parts[0] != "" && parts[1] != "":
				o.Types, o.Name = parts[:1], parts[1]
			default:
				return errors.New(`name a namespace, as in "fleetgate diff -n shop", or one object as TYPE/NAME, as in "fleetgate diff deploy/web"`)
			}
			return nil
		},
		ValidArgsFunction: flags.gateway.completeObject,
		RunE: func(cmd *cobra.Command, _ []string) error {
			command, namespace, err := flags.open(cmd)
			if err != nil {
				return err
			}
			o.Namespace = namespace
			return command.Diff(cmd.Context(), o)
		},
	}
	cmd.Flags().StringArrayVar(&o.Ignore, "ignore", nil, "Paths to leave out of every object, such as spec.replicas. It can be repeated.")
	cmd.Flags().StringSliceVar(&o.Skip, "skip", nil, "Types and objects to leave out of a namespace, such as secrets,cm/settings.")
	flags.gateway.addViewFlags(cmd)
	flags.gateway.addAtFlag(cmd)
	return flags.addTo(cmd)
}
