package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/internal/cli/reports"
)

// reportTimeout is above the gateway's own limit, whose error says more.
const reportTimeout = 11 * time.Minute

// findingsAnnotation marks a command whose exit status 1 means that it has found something. Trouble is then 2.
const findingsAnnotation = "findings"

// reportFlags are the flags that all reports have.
type reportFlags struct {
	gateway *connection
	command reports.Command
}

// addTo adds the flags that choose the clusters and the format.
func (f *reportFlags) addTo(cmd *cobra.Command) *cobra.Command {
	return f.addWithFormats(cmd, "table", "json", "yaml", "csv")
}

func (f *reportFlags) addWithFormats(cmd *cobra.Command, formats ...string) *cobra.Command {
	cmd.Flags().StringVarP(&f.command.Selector, "selector", "l", "", "A selector on the clusters' labels, such as env=prod.")
	cmd.Flags().StringSliceVar(&f.command.Clusters, "clusters", nil, "The clusters, by name or as a selector. The default is all in the context's view.")
	completeFlag(cmd, "clusters", f.gateway.completeClusters)
	return withOutput(cmd, &f.command.Output, formats...)
}

// addNamespace adds the flags of a report that is about all namespaces unless it is given one.
func (f *reportFlags) addNamespace(cmd *cobra.Command, namespace *string, usage string) {
	f.gateway.addFlags(cmd.Flags())
	cmd.Flags().StringVarP(namespace, "namespace", "n", "", usage)
	cmd.Flags().BoolP("all-namespaces", "A", false, "Look in every namespace. That is the default.")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	completeFlag(cmd, "namespace", f.gateway.completeNamespaces)
	completeFlag(cmd, clientcmd.FlagContext, f.gateway.completeContexts)
}

// open returns the command, ready to run, and the namespace that the flags or the context give.
func (f *reportFlags) open(cmd *cobra.Command) (_ reports.Command, namespace string, err error) {
	if err := refuseEmpty(cmd, "selector", "clusters", "namespace", "types", "below", "expiring", "reason"); err != nil {
		return reports.Command{}, "", err
	}
	c := f.command
	c.Stdout, c.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
	c.Client, namespace, err = f.gateway.viewClient(reportTimeout)
	return c, namespace, err
}

// refuseEmpty refuses flags that are given without a value, as by a script whose variable is not set.
func refuseEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && strings.Trim(flag.Value.String(), `[]" `) == "" {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}

func newImagesCommand() *cobra.Command {
	flags := reportFlags{gateway: new(connection)}
	var o reports.ImageOptions
	cmd := &cobra.Command{
		Use:   "images [PATTERN]",
		Short: "List where images run, in all clusters",
		Long: `List each container of each workload with its image, the digest that runs, and its number of pods.
That includes init and ephemeral containers, and workloads that have no pod now.

A pattern is REPOSITORY[:TAG][@DIGEST] or a digest, and * matches any text. All spellings of an
image are the same, so nginx also finds docker.io/library/nginx:1.27. The exit status is 1 if the
list is incomplete.`,
		Example: `  fleetgate images nginx
  fleetgate images nginx --below 1.27.3
  fleetgate images 'registry.example.com/shop/*' -l env=prod -o csv`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || slices.Contains(args, "") {
				return errors.New("give one pattern or none, in quotes if it has a *")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			command, _, err := flags.open(cmd)
			if err != nil {
				return err
			}
			o.Pattern = strings.Join(args, "")
			return command.Images(cmd.Context(), o)
		},
	}
	cmd.Flags().StringVar(&o.Below, "below", "", "Keep the images whose tags are lower versions than this. Tags that are no versions are listed apart.")
	cmd.Flags().StringSliceVar(&o.Types, "types", nil, "The types to read, such as pods,cronjobs. The default is pods and all of Kubernetes' workloads.")
	flags.addNamespace(cmd, &o.Namespace, "Look in this namespace only.")
	flags.gateway.addAtFlag(cmd)
	return flags.addTo(cmd)
}

func newCertsCommand() *cobra.Command {
	flags := reportFlags{gateway: new(connection)}
	var o reports.CertOptions
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "List when certificates expire, in all clusters",
		Long: `List the certificates in TLS Secrets and in the CA bundles of webhooks and APIServices, and the
credentials with which the gateway reaches each cluster. Those that expire first come first.
No key or token is printed. The exit status is 1 if the list is incomplete.`,
		Example: `  fleetgate certs --expiring 30d
  fleetgate certs -n shop -o csv`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			command, _, err := flags.open(cmd)
			if err != nil {
				return err
			}
			return command.Certs(cmd.Context(), o)
		},
	}
	cmd.Flags().StringVar(&o.Expiring, "expiring", "", "Keep what has expired, or expires within a span such as 30d or 12h.")
	cmd.Flags().StringSliceVar(&o.Types, "types", nil, "The types to read, such as secrets. The type clusters stands for the gateway's credentials.")
	flags.addNamespace(cmd, &o.Namespace, "Look only at the Secrets of this namespace.")
	return flags.addTo(cmd)
}

func newUpgradeCheckCommand() *cobra.Command {
	flags := reportFlags{gateway: new(connection)}
	var to string
	cmd := &cobra.Command{
		Use:   "upgrade-check --to RELEASE",
		Short: "Show what stands in the way of a Kubernetes upgrade",
		Long: `Show for each cluster which APIs are still in use that a release of Kubernetes removes, and by whom,
and which nodes have a kubelet that the release does not support.

The exit status is 0 if all clusters are ready, 1 if one is blocked, and 2 for trouble, such as a
cluster that could not be read.`,
		Example: `  fleetgate upgrade-check --to 1.36
  fleetgate upgrade-check --to 1.36 -l env=staging -o json`,
		Annotations:       map[string]string{findingsAnnotation: ""},
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if to == "" {
				return errors.New("give the release to upgrade to, as in --to 1.36")
			}
			command, _, err := flags.open(cmd)
			if err != nil {
				return err
			}
			return command.UpgradeCheck(cmd.Context(), to)
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "The release of Kubernetes to upgrade to, such as 1.36.")
	flags.gateway.addFlags(cmd.Flags())
	completeFlag(cmd, clientcmd.FlagContext, flags.gateway.completeContexts)
	return flags.addTo(cmd)
}

func newAccessCommand() *cobra.Command {
	flags := reportFlags{gateway: new(connection)}
	var o reports.AccessOptions
	cmd := &cobra.Command{
		Use:   "access USER",
		Short: "Show what a user may do in each cluster, and their credentials",
		Long: `Show the bindings that give a user rights in each cluster, and the credentials that the user holds.
Where the bindings are not the whole truth, as for an administrator, the report says so. It is for
the gateway's administrators.

The exit status is 1 if the report is incomplete, or if no credential and no binding has the name.`,
		Example: `  fleetgate access ann
  fleetgate access oidc:ann --group oidc:dev -n shop
  fleetgate access system:serviceaccount:ci:deployer -l env=prod -o yaml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("give the name of one user, as in: fleetgate access ann")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Contains(o.Groups, "") {
				return errors.New("--group is empty; give it a value, or leave it out")
			}
			command, _, err := flags.open(cmd)
			if err != nil {
				return err
			}
			o.User = args[0]
			return command.Access(cmd.Context(), o)
		},
	}
	cmd.Flags().StringArrayVar(&o.Groups, "group", nil, "A group of the user. Repeatable. The default is the groups of the user's active credentials.")
	flags.addNamespace(cmd, &o.Namespace, "Show only what holds in this namespace.")
	return flags.addTo(cmd)
}
