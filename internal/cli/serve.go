package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/mcp"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	helpWidth        = 110
	progressInterval = 500 * time.Millisecond
)

func newServeCommand() *cobra.Command {
	options := server.NewOptions()
	sections := options.Flags()
	logging := addLoggingFlags(sections.FlagSet("logging"))
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: `Run the gateway. It writes admin.kubeconfig to its data folder, with the contexts fleet,
fleet-write, gateway and one for each cluster.`,
		Example: `  # Show every context of a kubeconfig as one fleet
  fleetgate serve --members ~/.kube/config

  # Serve a team
  fleetgate serve --members members.yaml --data-dir /var/lib/fleetgate \
    --bind-address 0.0.0.0 --external-hostname fleet.example.com --token-auth-file tokens.csv`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			logger, err := startLogging(logging, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			defer klog.Flush()
			out := cmd.OutOrStdout()
			if options.Audit.LogOptions.Path == "-" {
				out = cmd.ErrOrStderr() // standard output then holds audit events only
			}
			return serve(klog.NewContext(cmd.Context(), logger), options, out)
		},
	}
	for _, name := range sections.Order {
		cmd.Flags().AddFlagSet(sections.FlagSets[name])
	}
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		_, err := fmt.Fprintf(cmd.OutOrStderr(), "Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
		cliflag.PrintSections(cmd.OutOrStderr(), *sections, helpWidth)
		return err
	})
	return cmd
}

func serve(ctx context.Context, options *server.Options, out io.Writer) error {
	options.Clients = route.Table{mcp.Route(thisBuild())}
	gateway, err := server.Open(ctx, options)
	if err != nil {
		if ctx.Err() != nil {
			return nil // interrupted, which is no fault
		}
		return err
	}
	defer gateway.Close()

	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wg.Go(func() { printProgress(ctx, gateway, out) })
	wg.Go(func() { tuneGC(ctx) })
	return gateway.Run(ctx)
}

// printProgress prints what to try once the gateway has started, and then its progress.
func printProgress(ctx context.Context, gateway *server.Gateway, out io.Writer) {
	select {
	case <-ctx.Done():
		return
	case <-gateway.Started:
	}
	try := "get pods -A"
	if !gateway.HasClusters() {
		try = "get clusters"
		_, _ = fmt.Fprintln(out, `There are no clusters yet: start with --members KUBECONFIG, run "fleetgate cluster add CONTEXT", or create a Cluster in the context `+fleet.GatewayContext+".")
	}
	if gateway.KubeconfigPath == "" {
		_, _ = fmt.Fprintf(out, "Serving on %s\nThere is no data folder, and so no admin.kubeconfig; --data-dir names one.\n", gateway.URL)
	} else {
		_, _ = fmt.Fprintf(out, "Serving on %s\nTry:\n\n  kubectl --kubeconfig %s %s\n\n", gateway.URL, shellWord(gateway.KubeconfigPath), try)
	}

	for printed, pause := (progress{}), progressInterval; wakeup.Sleep(ctx, pause); {
		report := gateway.Report()
		for _, line := range printed.update(report) {
			_, _ = fmt.Fprintln(out, line)
		}
		// A report grows with clusters times types, so a large fleet is asked less often.
		pause = progressInterval + time.Duration(len(report.Clusters)*len(report.Types))*100*time.Microsecond
	}
}

// shellWord quotes a path if a shell would not take it as it is.
func shellWord(path string) string {
	if !strings.ContainsAny(path, " \t\n'\"$`&|;<>()*?[]{}#!") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
