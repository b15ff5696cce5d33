package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/login"
)

func newLogoutCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "logout [URL]",
		Short: "Forget the tokens of a login",
		Long: `Delete this machine's tokens for a gateway, or for all gateways. The contexts stay in your kubeconfig, and work
again after the next "fleetgate login". The issuer is not told, so a copy of a token would still work.`,
		Example: `  fleetgate logout https://fleet.example.com`,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cache, err := login.NewCache()
			var address login.Address
			if err == nil && len(args) > 0 {
				address, err = login.ParseAddress(args[0])
			}
			if err != nil {
				return err
			}
			forgotten, err := cache.Forget(cmd.Context(), address)
			for _, name := range forgotten {
				_, _ = fmt.Fprintf(cmd.OutOrStdout(), "Forgot the tokens of %s.\n", name)
			}
			switch {
			case err != nil || len(forgotten) > 0:
			case address == "":
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "This machine has no login.")
			default:
				// A mistyped address must not pass for a logout.
				err = fmt.Errorf("this machine has no login to %s; give the URL that you signed in to, or none to forget all logins", address)
			}
			return err
		},
	}
}
