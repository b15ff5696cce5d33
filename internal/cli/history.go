package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/reports"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/timespan"
)

const timeHelp = `A time is an age such as 2h, a local time such as 10:05 or "2026-12-29 10:05", or RFC 3339.`

// forGateway returns the value of a flag that is a time, as the gateway takes it. An age stays one, and so counts from the gateway's clock.
func forGateway(flag, text string) (string, error) {
	if _, err := timespan.Parse(text); err == nil || text == "" {
		return text, nil
	}
	t, err := timespan.ParseLocal(text, time.Now())
	if err != nil {
		return "", fmt.Errorf("--%s: %w", flag, err)
	}
	return t.UTC().Format(time.RFC3339Nano), nil
}

// pastFlag is the pflag.Value of --at. An age is counted from the command's start, so that all its requests are about one instant.
type pastFlag struct{ time.Time }

func (f *pastFlag) Set(text string) (err error) {
	f.Time, err = timespan.ParseLocal(text, time.Now())
	return err
}

func (f *pastFlag) String() string {
	if f.IsZero() {
		return ""
	}
	return f.Format(time.RFC3339)
}

func (*pastFlag) Type() string { return "time" }

func (c *connection) addAtFlag(cmd *cobra.Command) {
	cmd.Flags().Var(&c.at, "at", "Look at the fleet as it was: at an age such as 2h, a local time such as 10:05, or a time in RFC 3339.")
}

func newChangesCommand() *cobra.Command {
	var gateway connection
	var command reports.Command
	var o reports.ChangeOptions
	var allNamespaces bool
	cmd := &cobra.Command{
		Use:   "changes [TYPE/NAME | TYPE[,TYPE]]",
		Short: "List what has changed in all clusters, and who changed it",
		Long: `List the recorded changes that you may read, the oldest first. The author is the caller, for a
write through the gateway, and otherwise the field manager, marked "manager:". Without -n it looks
in all namespaces, but for TYPE/NAME in the context's.

` + timeHelp + `
The exit status is 1 if changes may be missing.`,
		Example: `  fleetgate changes -n shop --since 1h
  fleetgate changes deploy/web -n shop --since 2d -o diff
  fleetgate changes --by ann --clusters env=prod --watch`,
		Args: func(_ *cobra.Command, args []string) error {
			switch parts := strings.Split(strings.Join(args, "/"), "/"); {
			case len(args) == 0:
			case len(parts) == 1 && parts[0] != "":
				o.Types = strings.Split(parts[0], ",")
			case len(parts) == 2 && parts[0] != "" && parts[1] != "":
				o.Types, o.Name = parts[:1], parts[1]
			default:
				return errors.New(`give some types or one object, as in "fleetgate changes deploy,cm" or "fleetgate changes deploy/web"`)
			}
			return nil
		},
		ValidArgsFunction: gateway.completeObject,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var sinceErr, untilErr error
			empty := refuseEmpty(cmd, "since", "until", "by", "selector", "field-selector", "clusters", "namespace")
			o.Since, sinceErr = forGateway("since", o.Since)
			o.Until, untilErr = forGateway("until", o.Until)
			if err := cmp.Or(empty, sinceErr, untilErr); err != nil {
				return err
			} else if o.Watch && o.Until != "" {
				return errors.New("a watch has no end; drop --until or --watch")
			}
			var namespace string
			if command.Client, namespace, err = gateway.viewClient(reportTimeout); err != nil {
				return err
			} else if cmd.Flags().Changed("namespace") || o.Name != "" && !allNamespaces {
				o.Namespace = namespace
			}
			command.Stdout, command.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
			return command.Changes(cmd.Context(), o)
		},
	}
	fs := cmd.Flags()
	fs.StringVar(&o.Since, "since", "", "The time to start at. The default is an hour before --until.")
	fs.StringVar(&o.Until, "until", "", "The time to end at. The default is now.")
	fs.StringVar(&o.By, "by", "", "Keep the changes of one author, as the column BY shows it.")
	fs.BoolVar(&o.Status, "status", false, "Also show changes to objects' status.")
	fs.BoolVarP(&o.Watch, "watch", "w", false, "Go on printing changes.")
	fs.BoolVarP(&allNamespaces, "all-namespaces", "A", false, "Look in every namespace. That is the default, except for TYPE/NAME.")
	fs.StringVarP(&o.LabelSelector, "selector", "l", "", "A label selector. cluster.fleetgate.dev/KEY tests a label of the cluster.")
	fs.StringVar(&o.FieldSelector, "field-selector", "", "A field selector, on any path: spec.replicas=0.")
	fs.StringSliceVar(&command.Clusters, "clusters", nil, "The clusters, by name or as a selector. The default is all in the context's view.")
	gateway.addViewFlags(cmd)
	fs.Lookup("namespace").Usage = "Look in this namespace only."
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	completeFlag(cmd, "clusters", gateway.completeClusters)
	completeFlag(cmd, "selector", gateway.completeSelector)
	return withOutput(cmd, &command.Output, "table", "wide", "diff", "json", "yaml", "csv")
}

func newRevertCommand() *cobra.Command {
	var gateway connection
	var o reports.RevertOptions
	var yes bool
	cmd := &cobra.Command{
		Use:   "revert TYPE/NAME@CLUSTER --to TIME",
		Short: "Bring one object back to an earlier state",
		Long: `Show how an object differs from its state at an earlier time, ask, and write that state with
your own rights. A deleted object is created again. Nothing is written if the object changes
after the preview. For a protected cluster, use that cluster's own context.

` + timeHelp,
		Example: `  fleetgate revert -n shop cm/settings@west --to 10:00
  fleetgate revert -n shop deploy/web@east --to 2h --yes`,
		Args: func(_ *cobra.Command, args []string) error {
			if parts := strings.Split(strings.Join(args, "/"), "/"); len(parts) == 2 && parts[0] != "" && parts[1] != "" {
				o.Type, o.Name = parts[0], parts[1]
				return nil
			}
			return errors.New(`name one object as TYPE/NAME@CLUSTER, as in "fleetgate revert cm/settings@west --to 10:00"`)
		},
		ValidArgsFunction: gateway.completeObject,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.To, err = forGateway("to", o.To); err != nil {
				return err
			} else if o.To == "" {
				return errors.New("give the time to go back to, as in --to 10:00 or --to 2h")
			}
			command := reports.Command{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
			if command.Client, o.Namespace, err = gateway.viewClient(viewTimeout); err != nil {
				return err
			}
			if err := cmp.Or(refuseEmpty(cmd, "namespace"), placeRevert(&gateway, &o)); err != nil {
				return err
			}
			o.Confirm = func(question string) error { return confirm(cmd, question) }
			if yes {
				o.Confirm = func(string) error { return nil }
			}
			return command.Revert(cmd.Context(), o)
		},
	}
	cmd.Flags().StringVar(&o.To, "to", "", "The time whose state the object is to get.")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask.")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "Only show the difference.")
	gateway.addViewFlags(cmd)
	return cmd
}

// placeRevert finds where to send the write.
func placeRevert(gateway *connection, o *reports.RevertOptions) error {
	config, _, err := gateway.load(func(address string) string {
		root := strings.TrimSuffix(gatewayRoot(address), "/")
		if own, direct := strings.CutPrefix(strings.TrimPrefix(address, root), route.ClusterPrefix); direct {
			o.Cluster, o.Direct = strings.TrimSuffix(own, "/"), true
			return address
		}
		return strings.TrimSuffix(viewAddress(address), "/") + "/write"
	}, defaultTimeout)
	if err != nil {
		return err
	}
	o.Writer, err = viewclient.New(config)
	return err
}

// confirm returns an error unless the answer on standard input is yes.
func confirm(cmd *cobra.Command, question string) error {
	_, _ = fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", safetext.Line(question))
	answers := make(chan string, 1)
	go func() { // a read of standard input cannot be interrupted, so this ends with the process
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answers <- line
	}()
	select {
	case <-cmd.Context().Done():
		return context.Cause(cmd.Context())
	case line := <-answers:
		if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
			return nil
		} else if !strings.HasSuffix(line, "\n") {
			_, _ = fmt.Fprintln(cmd.ErrOrStderr())
		}
		return errors.New("nothing was written; answer y, or give --yes")
	}
}
