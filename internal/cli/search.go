package cli

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/search"
)

func newSearchCommand() *cobra.Command {
	var gateway connection
	var o search.Options
	var allNamespaces bool
	var countBy, sum, columns []string
	cmd := &cobra.Command{
		Use:   "search TYPE[,TYPE]",
		Short: "Find, sort, count, add up and watch objects in all clusters",
		Long: `Find, sort, count, add up and watch objects in all clusters. The gateway does the work, and shows
only what you may list. If a cluster is missing or out of date, or if --where fails on some objects,
the command prints what it has, says what it lacks, and exits with status 1.

A key is cluster, namespace, name, cluster.labels.KEY, or a path such as .spec.nodeName.`,
		Example: `  fleetgate search pods -A --image nginx:1.27 --columns spec.nodeName,cluster.labels.env
  fleetgate search deploy,sts -A --where 'object.spec.replicas > 10' --sort-by -spec.replicas
  fleetgate search pods -A --count-by cluster,status.phase
  fleetgate search pods -A --count-by namespace --sum spec.containers.resources.requests.cpu
  fleetgate search pods -n shop --name web --watch`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || len(args) == 0 && o.Image == "" {
				return errors.New("give one list of types, as in \"fleetgate search pods,services\"; a name goes after --name")
			}
			return nil
		},
		ValidArgsFunction: gateway.completeTypes,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.Types, o.CountBy, o.Sum, o.Columns = append(args, "pods")[0], strings.Join(countBy, ","), strings.Join(sum, ","), strings.Join(columns, ",")
			if err := cmp.Or(refuseEmpty(cmd, "image", "count-by", "sum", "columns"), o.Validate()); err != nil {
				return err
			}
			client, namespace, err := gateway.viewClient(viewTimeout)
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
	fs.StringVar(&o.Image, "image", "", "A pattern that the image of some container matches, as in \"fleetgate images\". TYPE may then be left out, and means pods.")
	fs.StringVar(&o.Where, "where", "", "A CEL expression over object, cluster and now.")
	fs.StringVar(&o.SortBy, "sort-by", "", "Keys to sort each type by. A leading - sorts downward.")
	fs.StringArrayVar(&columns, "columns", nil, "Keys to show in place of the type's own columns. HEADING:KEY names one.")
	fs.StringArrayVar(&countBy, "count-by", nil, "Keys to count the objects by, in place of listing them.")
	fs.StringArrayVar(&sum, "sum", nil, "Paths of numbers or quantities to add up, for each count.")
	fs.BoolVarP(&o.Watch, "watch", "w", false, "Go on printing changes.")
	fs.UintVar(&o.ChunkSize, "chunk-size", 500, "The objects to fetch at a time. 0 fetches all at once.")
	gateway.addViewFlags(cmd)
	gateway.addAtFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("at", "watch")
	completeFlag(cmd, "sort-by", oneOf("cluster", "namespace", "name", "metadata.creationTimestamp"))
	completeFlag(cmd, "count-by", oneOf("cluster", "namespace"))
	completeFlag(cmd, "selector", gateway.completeSelector)
	return withOutput(cmd, &o.Output, "table", "wide", "json", "yaml", "name", "csv")
}
