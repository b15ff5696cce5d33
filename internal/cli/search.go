package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/search"
)

func newSearchCommand() *cobra.Command {
	var gateway connection
	var o search.Options
	var allNamespaces bool
	cmd := &cobra.Command{
		Use:   "search TYPE[,TYPE]",
		Short: "Find, sort, count and watch objects in all clusters",
		Long: `Find, sort, count and watch objects in all clusters. The gateway does the work, and shows
only what you may list. If a cluster is missing or out of date, or if --where fails on some objects,
the command prints what it has, says what it lacks, and exits with status 1.`,
		Example: `  fleetgate search pods -A --field-selector spec.containers.image=nginx:1.27
  fleetgate search deploy,sts -A --where 'object.spec.replicas > 10' --sort-by -spec.replicas
  fleetgate search pods -A --count-by status.phase
  fleetgate search pods -n shop --name web --watch`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one list of types, as in \"fleetgate search pods,services\"; a name goes after --name")
			}
			return nil
		},
		ValidArgsFunction: gateway.completeTypes,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.Types = args[0]
			if err := o.Validate(); err != nil {
				return err
			}
			client, namespace, err := gateway.viewClient()
			if err != nil {
				return err
			}
			if !allNamespaces {
				o.Namespace = namespace
			}
			return search.Run(cmd.Context(), client, o, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	fs := cmd.Flags()
	fs.BoolVarP(&allNamespaces, "all-namespaces", "A", false, "Search every namespace.")
	fs.StringVarP(&o.LabelSelector, "selector", "l", "", "A label selector. cluster.fleetgate.dev/KEY tests a label of the cluster.")
	fs.StringVar(&o.FieldSelector, "field-selector", "", "A field selector, on any path: spec.containers.image=nginx:1.27.")
	fs.StringVar(&o.Name, "name", "", "Text that the object's own name contains. With an @, text that NAME@CLUSTER contains.")
	fs.StringVar(&o.Where, "where", "", "A CEL expression over object and cluster.")
	fs.StringVar(&o.SortBy, "sort-by", "", "Keys to sort each type by: cluster, namespace, name or paths. A leading - sorts downward.")
	fs.StringVar(&o.CountBy, "count-by", "", "Count the objects by cluster, namespace or a path, in place of listing them.")
	fs.BoolVarP(&o.Watch, "watch", "w", false, "Go on printing changes.")
	fs.UintVar(&o.ChunkSize, "chunk-size", 500, "The objects to fetch at a time. 0 fetches all at once.")
	gateway.addViewFlags(cmd)
	completeFlag(cmd, "sort-by", oneOf("cluster", "namespace", "name", "metadata.creationTimestamp"))
	completeFlag(cmd, "count-by", oneOf("cluster", "namespace"))
	completeFlag(cmd, "selector", gateway.completeSelector)
	return withOutput(cmd, &o.Output, "table", "wide", "json", "yaml", "name", "csv")
}
