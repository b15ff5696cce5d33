package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/reports"
)

// followedTail is the default of --tail with --follow.
const followedTail = 10

func newLogsCommand() *cobra.Command {
	var gateway connection
	var command reports.Command
	var o reports.LogOptions
	var allNamespaces bool
	cmd := &cobra.Command{
		Use:   "logs [TYPE/NAME[@CLUSTER]]",
		Short: "Print the logs of matching pods in all clusters, merged by time",
		Long: `Print the logs of all pods of a workload, or of those that a selector matches, in all clusters. Each
line starts with its pod, cluster and container. TYPE is pod, deploy, sts, ds, rs, job, cronjob or svc.

With --follow it picks up new pods, restarts and clusters. After a cut it goes on where it was.
It names each log that it cannot read, and without --follow the exit status is then 1.

` + timeHelp,
		Example: `  fleetgate logs deploy/web -n shop -f
  fleetgate logs -l app=web -A --since 10m --grep 'timeout|refused'
  fleetgate logs pod/db-0@west -n shop --previous`,
		Args: func(_ *cobra.Command, args []string) error {
			o.Target = strings.Join(args, "/")
			if len(args) > 2 || strings.Count(o.Target, "/") > 1 || o.Target == "" && (len(args) > 0 || o.LabelSelector == "") {
				return errors.New(`give one object or a selector, as in "fleetgate logs deploy/web" or "fleetgate logs -l app=web"; -c names a container`)
			}
			return nil
		},
		ValidArgsFunction: gateway.completeObject,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := refuseEmpty(cmd, "selector", "container", "since", "clusters", "namespace"); err != nil {
				return err
			} else if o.Since, err = forGateway("since", o.Since); err != nil {
				return err
			} else if cmd.Flags().Changed("grep") && o.Grep == "" {
				return errors.New("--grep is empty; give it a value, or leave it out")
			} else if o.Follow && o.Previous {
				return errors.New("a previous container writes no more lines; drop --follow or --previous")
			}
			if o.Follow && o.Since == "" && !cmd.Flags().Changed("tail") {
				o.Tail = followedTail
			}
			if command.Client, o.Namespace, err = gateway.viewClient(reportTimeout); err != nil {
				return err
			} else if allNamespaces {
				o.Namespace = ""
			}
			command.Stdout, command.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
			return command.Logs(cmd.Context(), o)
		},
	}
	fs := cmd.Flags()
	fs.BoolVarP(&o.Follow, "follow", "f", false, "Go on printing new lines.")
	fs.StringVar(&o.Since, "since", "", "The time to start at.")
	fs.Int64Var(&o.Tail, "tail", -1, "How many of each container's last lines to start with. -1 means all. With --follow and without --since, the default is 10.")
	fs.BoolVarP(&o.Previous, "previous", "p", false, "Print what each container wrote before its last restart.")
	fs.StringVarP(&o.Container, "container", "c", "", "The container. The default is all of each pod's.")
	fs.StringVar(&o.Grep, "grep", "", "Keep the lines that a regular expression matches. (?i) at its start ignores case.")
	fs.BoolVar(&o.Timestamps, "timestamps", false, "Print each line's time.")
	fs.BoolVarP(&allNamespaces, "all-namespaces", "A", false, "Look in every namespace.")
	fs.StringVarP(&o.LabelSelector, "selector", "l", "", "A label selector on pods. cluster.fleetgate.dev/KEY tests a label of the cluster.")
	fs.StringSliceVar(&command.Clusters, "clusters", nil, "The clusters, by name or as a selector. The default is all in the context's view.")
	gateway.addViewFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	completeFlag(cmd, "clusters", gateway.completeClusters)
	completeFlag(cmd, "selector", gateway.completeSelector)
	return withOutput(cmd, &command.Output, "text", "json")
}
