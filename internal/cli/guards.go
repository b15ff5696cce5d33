package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/cluster"
	"github.com/fleetgate/fleetgate/internal/timespan"
)

// guardCommand finishes a command that sets the guard under an annotation to what guard returns. A nil guard takes it off.
func (c *clusterCommands) guardCommand(cmd *cobra.Command, annotation string, guard func() (*fleet.Guard, error)) *cobra.Command {
	var targets cluster.GuardTargets
	cmd.Flags().StringVarP(&targets.Selector, "selector", "l", "", "A selector on the clusters' labels, in place of names. It chooses among the clusters that there are now.")
	cmd.ValidArgsFunction = func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return c.completeName(cmd, nil, typed)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if targets.Names = args; (len(args) == 0) == (targets.Selector == "") {
			return fmt.Errorf("give either the names of clusters or -l SELECTOR; see %s --help", cmd.CommandPath())
		}
		var set *fleet.Guard
		if guard != nil {
			if set, err = guard(); err != nil {
				return err
			}
		}
		g, err := c.gateway.connect(cmd)
		if err != nil {
			return err
		}
		return g.SetGuard(cmd.Context(), targets, annotation, set)
	}
	return cmd
}

func (c *clusterCommands) freeze() *cobra.Command {
	var length time.Duration
	var reason string
	cmd := c.guardCommand(&cobra.Command{
		Use:   "freeze NAME...",
		Short: "Refuse all changes to some clusters for a while",
		Long: `Refuse all changes to some clusters for a while, from administrators too. That includes exec, attach
and port-forward, and ends those that are open. Reads, logs and dry runs go on.

It binds only requests through the gateway. Whoever reaches a cluster in another way, and its own
controllers, can still change it.`,
		Example: `  fleetgate cluster freeze east --for 2h --reason "the spring sale"
  fleetgate cluster freeze -l env=prod --for 3d --reason "end of the year"`,
	}, fleet.FreezeAnnotation, func() (*fleet.Guard, error) {
		if length < time.Second || strings.TrimSpace(reason) == "" {
			return nil, errors.New(`a freeze needs a length and a reason, as in: --for 2h --reason "the spring sale"`)
		}
		return &fleet.Guard{For: timespan.Format(length), Reason: reason}, nil
	})
	cmd.Flags().Var((*timespan.Flag)(&length), "for", "How long the freeze lasts, such as 2h or 3d. Required.")
	cmd.Flags().StringVar(&reason, "reason", "", "What those who are refused are told. Required.")
	return cmd
}

func (c *clusterCommands) unfreeze() *cobra.Command {
	return c.guardCommand(&cobra.Command{
		Use:     "unfreeze NAME...",
		Short:   "End the freeze of some clusters",
		Example: `  fleetgate cluster unfreeze -l env=prod`,
	}, fleet.FreezeAnnotation, nil)
}

func (c *clusterCommands) protect() *cobra.Command {
	var reason string
	cmd := c.guardCommand(&cobra.Command{
		Use:   "protect NAME...",
		Short: "Refuse changes to some clusters through the fleet view",
		Long: `Refuse changes, exec and port-forward through the fleet view to some clusters, from administrators
too. Each cluster's own context still takes them, so nobody changes it while they mean another.`,
		Example: `  fleetgate cluster protect east`,
	}, fleet.ProtectAnnotation, func() (*fleet.Guard, error) { return &fleet.Guard{Reason: reason}, nil })
	cmd.Flags().StringVar(&reason, "reason", "", "What those who are refused are told.")
	return cmd
}

func (c *clusterCommands) unprotect() *cobra.Command {
	return c.guardCommand(&cobra.Command{
		Use:     "unprotect NAME...",
		Short:   "Let the fleet view change some clusters again",
		Example: `  fleetgate cluster unprotect east`,
	}, fleet.ProtectAnnotation, nil)
}
