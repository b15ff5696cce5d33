package cli

import (
	"cmp"
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/login"
	"github.com/fleetgate/fleetgate/internal/cli/privatefile"
)

func newGetTokenCommand() *cobra.Command {
	var again string
	cmd := &cobra.Command{
		Use:   "get-token URL",
		Short: "Print the token of a login for kubectl",
		Long: `Print the token that "fleetgate login" obtained for a gateway as an ExecCredential, and renew it first if that is
due. kubectl runs this as its credential plugin. It never asks anything: once the login is over, it fails.`,
		Example: `  fleetgate get-token https://fleet.example.com | jq -r .status.expirationTimestamp`,
		Args:    oneGateway,
		RunE: func(cmd *cobra.Command, args []string) error {
			address, err := login.ParseAddress(args[0])
			if err != nil {
				return err
			}
			cache, err := login.NewCache()
			if err = cmp.Or(err, privatefile.Restrict(cmd.OutOrStdout())); err != nil {
				return err
			}
			credential, err := cache.Credential(cmd.Context(), login.PluginRequest{
				Gateway: address, ExecInfo: os.Getenv("KUBERNETES_EXEC_INFO"), LoginCommand: cmp.Or(again, "fleetgate login "+shellWord(string(address))),
			}, cmd.ErrOrStderr())
			if err != nil {
				return printable(err)
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(credential)
		},
	}
	cmd.Flags().StringVar(&again, "login-command", "", "The command to recommend once the login is over.")
	return cmd
}
