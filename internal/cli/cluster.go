package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/internal/cli/cluster"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

type clusterCommands struct{ gateway connection }

func newClusterCommand() *cobra.Command {
	var c clusterCommands
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "List, add, change, test and remove a gateway's clusters",
		Long: `List, add, change, test and remove a gateway's clusters.

Without --kubeconfig or --data-dir the commands use kubectl's current context if that leads to a
gateway, and otherwise admin.kubeconfig in the default data folder.`,
		Example: `  fleetgate cluster add kind-east --name east
  fleetgate cluster check east
  fleetgate cluster list`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	c.gateway.addFlags(cmd.PersistentFlags())
	completeFlag(cmd, clientcmd.FlagContext, c.gateway.completeContexts)
	cmd.AddCommand(c.list(), c.show(), c.add(), c.invite(), c.remove(), c.rename(), c.alias(), c.label(), c.check(),
		c.freeze(), c.unfreeze(), c.protect(), c.unprotect())
	return cmd
}

// command finishes a subcommand whose Use names its arguments. A first argument NAME is completed.
func (c *clusterCommands) command(cmd *cobra.Command, run func(cmd *cobra.Command, g *cluster.Gateway, args []string) error) *cobra.Command {
	wanted := strings.Fields(cmd.Use)[1:]
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == len(wanted) || len(args) > len(wanted) && strings.HasSuffix(cmd.Use, "...") {
			return nil
		}
		return fmt.Errorf("the usage is \"fleetgate cluster %s\"; see %s --help", cmd.Use, cmd.CommandPath())
	}
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	if len(wanted) > 0 && wanted[0] == "NAME" {
		cmd.ValidArgsFunction = c.completeName
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		g, err := c.gateway.connect(cmd)
		if err != nil {
			return err
		}
		return run(cmd, g, args)
	}
	return cmd
}

func (c *clusterCommands) completeName(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	if g, err := c.gateway.connect(cmd); err == nil && len(args) == 0 {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		found, _ := g.Find(ctx, "")
		for _, item := range found {
			if strings.HasPrefix(item.Name, typed) {
				names = append(names, safetext.Line(item.Name))
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeLogin offers the contexts of a login's kubeconfig.
func completeLogin(login *cluster.Login) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
		if config, err := login.Rules().Load(); err == nil {
			names = slices.Sorted(maps.Keys(config.Contexts))
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// withOutput adds --output, whose default is the first of formats.
func withOutput(cmd *cobra.Command, output *string, formats ...string) *cobra.Command {
	list := strings.Join(formats, ", ")
	cmd.Flags().StringVarP(output, "output", "o", formats[0], "The format: "+list+".")
	completeFlag(cmd, "output", oneOf(formats...))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !slices.Contains(formats, *output) {
			return fmt.Errorf("--output is %q; it must be one of %s", *output, list)
		}
		return nil
	}
	return cmd
}

func addLoginFlags(cmd *cobra.Command, member, hub *cluster.Login) {
	cmd.Flags().StringVar(&member.Kubeconfig, "from", "", "A kubeconfig with an administrator's login to the cluster. The default is kubectl's own.")
	cmd.Flags().StringVar(&hub.Kubeconfig, "hub-kubeconfig", "", "A kubeconfig of the gateway's hub, which keeps its Secrets.")
	cmd.Flags().StringVar(&hub.Context, "hub-context", "", "The hub's context, in --hub-kubeconfig or else kubectl's own.")
	completeFlag(cmd, "hub-context", completeLogin(hub))
}

func (c *clusterCommands) list() *cobra.Command {
	var selector, output string
	var absent bool
	cmd := c.command(&cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the clusters",
		Long: `List the clusters. The table is followed by their guards, by the entries that are duplicates of a cluster,
and by the absent clusters, whose labels are kept until they return or you remove them.`,
		Example: `  fleetgate cluster list
  fleetgate cluster list -l env=prod -o name
  fleetgate cluster list --absent -o yaml`,
	}, func(cmd *cobra.Command, g *cluster.Gateway, _ []string) error {
		if absent {
			return g.ListAbsent(cmd.Context(), selector, output)
		}
		return g.List(cmd.Context(), selector, output)
	})
	cmd.Flags().BoolVar(&absent, "absent", false, "List only the absent clusters.")
	cmd.Flags().StringVarP(&selector, "selector", "l", "", "A selector on the clusters' labels.")
	return withOutput(cmd, &output, "table", "name", "json", "yaml")
}

func (c *clusterCommands) show() *cobra.Command {
	var output string
	return withOutput(c.command(&cobra.Command{
		Use:     "show NAME",
		Short:   "Show one cluster, with its metrics and conditions",
		Example: `  fleetgate cluster show east`,
	}, func(cmd *cobra.Command, g *cluster.Gateway, args []string) error {
		found, err := g.Get(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return cluster.Print(cmd.OutOrStdout(), output, found)
	}), &output, "table", "json", "yaml")
}

func (c *clusterCommands) add() *cobra.Command {
	var o cluster.AddOptions
	cmd := c.command(&cobra.Command{
		Use:   "add CONTEXT",
		Short: "Add the cluster of a kubeconfig context",
		Long: `Add the cluster of a kubeconfig context. The gateway gets a service account of its own there, so
it does not depend on your login. Run the command again to finish after an interruption, or to
renew a token that expires.

` + cluster.Rights,
		Example: `  fleetgate cluster add kind-east --name east --labels env=prod
  fleetgate cluster add west --from west.yaml --dry-run
  fleetgate cluster add west --hub-kubeconfig hub.yaml`,
	}, func(cmd *cobra.Command, g *cluster.Gateway, args []string) error {
		o.Member.Context = args[0]
		if args[0] == "" {
			return fmt.Errorf("the context's name is empty; see %s --help", cmd.CommandPath())
		}
		return g.Add(cmd.Context(), o)
	})
	cmd.ValidArgsFunction = completeLogin(&o.Member)
	addLoginFlags(cmd, &o.Member, &o.Hub)
	fs := cmd.Flags()
	fs.StringVar(&o.Name, "name", "", "The cluster's name. The default is the context's.")
	fs.StringVar(&o.Endpoint, "endpoint", "", "The URL at which the gateway reaches the cluster. The default is the context's server.")
	fs.StringToStringVar(&o.Labels, "labels", nil, "Labels for the cluster, as KEY=VALUE,...")
	fs.StringVar(&o.Clone, "clone", "", "A name that tells the cluster from the one that it was copied from, such as staging.")
	fs.StringVar(&o.AccountNamespace, "account-namespace", "", "An existing namespace of the cluster, for the service account. By default it gets one of its own.")
	fs.StringVar(&o.SecretNamespace, "secret-namespace", "fleetgate", "The namespace of the gateway or its hub, for the Secret.")
	fs.DurationVar(&o.TokenWait, "token-wait", 10*time.Second, "How long to wait for a token that does not expire, before asking for one that does.")
	fs.BoolVar(&o.DryRun, "dry-run", false, "Print the objects, and change nothing.")
	return cmd
}

func (c *clusterCommands) invite() *cobra.Command {
	var o cluster.InviteOptions
	var output string
	cmd := c.command(&cobra.Command{
		Use:   "invite NAME",
		Short: "Add a cluster that the gateway cannot dial",
		Long: `Add a cluster that the gateway cannot dial, and print the command and the manifest that start its agent.
The token in them works once. Run the command again for a further agent, or one that has lost its identity.`,
		Example: `  fleetgate cluster invite edge --gateway https://fleet.example.com:8443 --image IMAGE | kubectl --context edge apply -f -
  fleetgate cluster invite edge -o token`,
	}, func(cmd *cobra.Command, g *cluster.Gateway, args []string) error {
		o.TokenOnly = output == "token"
		return g.Invite(cmd.Context(), args[0], o)
	})
	fs := cmd.Flags()
	fs.StringToStringVar(&o.Labels, "labels", nil, "Labels for the cluster, as KEY=VALUE,...")
	fs.DurationVar(&o.TTL, "ttl", time.Hour, "How long the token can be used, up to 168h.")
	fs.StringVar(&o.Gateway, "gateway", "", "The URL at which the agent reaches the gateway. The default follows the gateway's --external-hostname.")
	fs.StringVar(&o.Image, "image", "fleetgate", "The image in the manifest.")
	fs.StringVar(&o.Namespace, "agent-namespace", "fleetgate", "The namespace in the manifest.")
	return withOutput(cmd, &output, "manifest", "token")
}

func (c *clusterCommands) remove() *cobra.Command {
	var o cluster.RemoveOptions
	cmd := c.command(&cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a cluster, and what \"add\" made for it",
		Long: `Remove a cluster from the fleet, with the Secret and service account that "add" made for it.
Its workloads stay. A cluster that comes from a kubeconfig or an inventory is removed there.
It is then absent, and this command forgets the labels and all else that was kept of it.`,
		Example: `  fleetgate cluster remove east
  fleetgate cluster remove west --skip-member`,
	}, func(cmd *cobra.Command, g *cluster.Gateway, args []string) error {
		return g.Remove(cmd.Context(), args[0], o)
	})
	addLoginFlags(cmd, &o.Member, &o.Hub)
	cmd.Flags().StringVar(&o.Member.Context, "from-context", "", "The cluster's context. The default is the one it was added from.")
	completeFlag(cmd, "from-context", completeLogin(&o.Member))
	cmd.Flags().BoolVar(&o.SkipMember, "skip-member", false, "Leave the service account in the cluster, as for one that cannot be reached.")
	return cmd
}

func (c *clusterCommands) rename() *cobra.Command {
	return c.command(&cobra.Command{
		Use:   "rename NAME NEW",
		Short: "Give a cluster another name",
		Long: `Give a cluster another name, in ResourceRegistries too. If the command is interrupted, the cluster
may have both names; run it again to finish.`,
		Example: `  fleetgate cluster rename east eu-east`,
	}, func(cmd *cobra.Command, g *cluster.Gateway, args []string) error {
		return g.Rename(cmd.Context(), args[0], args[1])
	})
}

func (c *clusterCommands) alias() *cobra.Command {
	return c.command(&cobra.Command{
		Use:   "alias NAME ALIAS",
		Short: "Set the display name of a cluster, or remove it with \"\"",
		Example: `  fleetgate cluster alias east "Shop, Stockholm"
  fleetgate cluster alias east ""`,
	}, func(cmd *cobra.Command, g *cluster.Gateway, args []string) error {
		return g.Alias(cmd.Context(), args[0], args[1])
	})
}

func (c *clusterCommands) label() *cobra.Command {
	return c.command(&cobra.Command{
		Use:     "label NAME CHANGE...",
		Short:   "Set a cluster's labels with KEY=VALUE, and remove them with KEY-",
		Example: `  fleetgate cluster label east env=prod trial-`,
	}, func(cmd *cobra.Command, g *cluster.Gateway, args []string) error {
		return g.Label(cmd.Context(), args[0], args[1:])
	})
}

func (c *clusterCommands) check() *cobra.Command {
	flags := reportFlags{gateway: &c.gateway}
	return flags.addTo(&cobra.Command{
		Use:   "check [NAME]",
		Short: "Test the gateway's way to one cluster, or to all",
		Long: `Test the gateway's way to one cluster, or to all: network, TLS, credential, and the rights to list
and to impersonate. The gateway runs the tests with its own credential. They need an administrator,
and the exit status is 1 if one fails.`,
		Example: `  fleetgate cluster check
  fleetgate cluster check east`,
		ValidArgsFunction: c.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				command, _, err := flags.open(cmd)
				if err != nil {
					return err
				}
				return command.Checks(cmd.Context())
			} else if len(args) > 1 || cmd.Flags().Changed("selector") || cmd.Flags().Changed("clusters") {
				return errors.New(`the usage is "fleetgate cluster check [NAME]"; choose several clusters with --clusters or -l alone`)
			}
			g, err := c.gateway.connect(cmd)
			if err != nil {
				return err
			}
			return g.Check(cmd.Context(), args[0], flags.command.Output)
		},
	})
}
