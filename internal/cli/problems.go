package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/cli/reports"
)

func newProblemsCommand() *cobra.Command {
	flags := reportFlags{gateway: new(connection)}
	var o reports.ProblemOptions
	cmd := &cobra.Command{
		Use:   "problems",
		Short: "List what is wrong in all clusters",
		Long: `List what is wrong now, since when, and the last change before it to the object or to the
configuration that it uses. The same trouble in several clusters is one line, and -o wide gives
each cluster its own. "fleetgate why" tells more about one object.

The exit status is 0 if there is no problem, 1 if there is one, and 2 if a cluster could not be
checked or for another error.`,
		Example: `  fleetgate problems
  fleetgate problems -n shop -l env=prod -o wide
  fleetgate problems --reason OOMKilled,CrashLoopBackOff --watch`,
		Annotations: map[string]string{findingsAnnotation: ""},
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New(`this takes no argument; "fleetgate why TYPE/NAME" is about one object`)
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			command, _, err := flags.open(cmd)
			if err != nil {
				return err
			}
			return command.Problems(cmd.Context(), o)
		},
	}
	var reasons []string
	for _, reason := range fleetv1.ProblemReasons() {
		reasons = append(reasons, string(reason))
	}
	cmd.Flags().StringSliceVar(&o.Reasons, "reason", nil, "Keep the problems with one of these reasons, such as OOMKilled,Unschedulable.")
	cmd.Flags().BoolVarP(&o.Watch, "watch", "w", false, "Go on printing each problem that opens, changes its reason or closes.")
	completeFlag(cmd, "reason", oneOf(reasons...))
	flags.addNamespace(cmd, &o.Namespace, "Look in this namespace only. The problems of nodes and of whole clusters still show.")
	return flags.addWithFormats(cmd, "table", "wide", "json", "yaml", "csv")
}

func newWhyCommand() *cobra.Command {
	flags := reportFlags{gateway: new(connection)}
	var o reports.WhyOptions
	cmd := &cobra.Command{
		Use:   "why TYPE/NAME[@CLUSTER]",
		Short: "Show the evidence about an object that is in trouble",
		Long: `Show an object's problem, its state, owners and pods, its warning events, the last log lines of
the container that crashed, what changed just before in it and in the configuration that it uses,
and how it differs from its healthy copies in other clusters. A Secret's values never show.

The cluster can be left out if only one has the object, or only one has a problem with it.
cluster/NAME is about a whole cluster. The exit status is 1 if a part could not be read.`,
		Example: `  fleetgate why deploy/web@north -n shop
  fleetgate why pod/db-0 -n shop --tail 50
  fleetgate why node/node-1@east
  fleetgate why deploy/web@north -n shop -l env=prod -o json`,
		Args: func(_ *cobra.Command, args []string) error {
			parts := strings.Split(strings.Join(args, "/"), "/")
			// The name of a Problem, as kubectl shows it, is KIND:NAME.
			if len(parts) == 1 || len(parts) == 2 && strings.TrimSuffix(strings.Split(parts[0], ".")[0], "s") == fleetv1.ResourceSingularProblem && strings.Contains(parts[1], ":") {
				parts = strings.SplitN(parts[len(parts)-1], ":", 2)
			}
			if len(parts) != 2 || parts[0] == "" || parts[1] == "" {
				return errors.New(`name one object, as in "fleetgate why deploy/web@east"; "fleetgate problems" lists those in trouble`)
			}
			o.Type, o.Name = parts[0], parts[1]
			return nil
		},
		ValidArgsFunction: flags.gateway.completeObject,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Tail < 1 {
				return fmt.Errorf("--tail is %d; give a number of lines from 1 to %d", o.Tail, fleet.MaxTail)
			}
			command, namespace, err := flags.open(cmd)
			if err != nil {
				return err
			}
			o.Namespace = namespace
			return command.Why(cmd.Context(), o)
		},
	}
	cmd.Flags().IntVar(&o.Tail, "tail", fleet.DefaultTail, "The number of log lines.")
	flags.gateway.addViewFlags(cmd)
	return flags.addWithFormats(cmd, "table", "json", "yaml")
}
