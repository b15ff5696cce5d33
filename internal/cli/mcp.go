package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/mcp"
)

func newMCPCommand() *cobra.Command {
	var gateway connection
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Give an assistant read-only tools for the fleet",
		Long: `Speak the Model Context Protocol on standard input and output. An assistant starts this command
itself. Its tools read the clusters of the context with the context's rights, change nothing, and hide
the values of Secrets. The gateway serves the same tools at /mcp.`,
		Example: `  fleetgate mcp
  fleetgate mcp --kubeconfig assistant.kubeconfig --context fleet`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The kubeconfig is read for each call, since it may be written or renewed while the assistant runs.
			connect := func(context.Context) (*viewclient.Client, error) {
				config, _, err := gateway.load(viewAddress, mcp.Timeout)
				if err != nil {
					return nil, err
				}
				config.UserAgent = mcp.UserAgent
				return viewclient.New(config)
			}
			return mcp.Serve(cmd.Context(), thisBuild(), connect, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
	gateway.addFlags(cmd.Flags())
	return cmd
}
