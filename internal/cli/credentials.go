package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/credentials"
	"github.com/fleetgate/fleetgate/internal/cli/privatefile"
	"github.com/fleetgate/fleetgate/internal/timespan"
)

// adminCommands are the subcommands of one command, which all need an administrator.
type adminCommands struct {
	parent  *cobra.Command
	gateway connection
}

func newAdminCommands(parent *cobra.Command) *adminCommands {
	a := &adminCommands{parent: parent}
	parent.Args, parent.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	a.gateway.addFlags(parent.PersistentFlags())
	completeFlag(parent, clientcmd.FlagContext, a.gateway.completeContexts)
	return a
}

// add adds a subcommand whose Use names its arguments. One in brackets may be left out.
func (a *adminCommands) add(cmd *cobra.Command, run func(cmd *cobra.Command, c credentials.Client, args []string) error) *cobra.Command {
	most := len(strings.Fields(cmd.Use)) - 1
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > most || len(args) < most-strings.Count(cmd.Use, "[") || len(args) > 0 && args[0] == "" {
			return fmt.Errorf("the usage is \"%s %s\"; see %s --help", a.parent.CommandPath(), cmd.Use, cmd.CommandPath())
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		g, err := a.gateway.connect(cmd)
		if err != nil {
			return err
		}
		return run(cmd, credentials.Client{Gateway: g, Out: cmd.OutOrStdout(), Notes: cmd.ErrOrStderr()}, args)
	}
	a.parent.AddCommand(cmd)
	return cmd
}

func addRestrictionFlags(cmd *cobra.Command, r *fleet.Restrictions) {
	cmd.Flags().BoolVar(&r.ReadOnly, "read-only", false, "The credential allows no change, no exec or port-forward, no --as, and no reading of Secrets.")
	cmd.Flags().StringVar(&r.Clusters, "clusters", "", "The credential can use only these clusters: a label selector such as env=staging, or names such as east,west.")
}

// checkRestrictions keeps a variable that is not set from giving a credential for all clusters.
func checkRestrictions(cmd *cobra.Command, r fleet.Restrictions) error {
	if cmd.Flags().Changed("clusters") && strings.TrimSpace(r.Clusters) == "" {
		return errors.New("--clusters is empty; give a selector, or leave the flag out for all clusters")
	}
	return nil
}

func newCredentialsCommand() *cobra.Command {
	a := newAdminCommands(&cobra.Command{
		Use:     "credentials",
		Aliases: []string{"credential"},
		Short:   "List and revoke certificates and tokens",
		Example: `  fleetgate credentials list
  fleetgate credentials revoke 3f9a1c0b7d2e4a55`,
	})
	var list credentials.ListOptions
	cmd := a.add(&cobra.Command{
		Use:     "list [USER]",
		Aliases: []string{"ls"},
		Short:   "List who holds which credential",
		Long: `List every certificate and token that the gateway has issued, and the users of its token file. Other
certificates, and the users of OIDC issuers and of a hub, are listed once they have come to the gateway.
A credential stays in the list for 30 days after it expires.`,
		Example: `  fleetgate credentials list
  fleetgate credentials list ann -o yaml`,
	}, func(cmd *cobra.Command, c credentials.Client, args []string) error {
		list.User = strings.Join(args, "")
		return c.List(cmd.Context(), list)
	})
	cmd.Flags().BoolVar(&list.Active, "active", false, "Leave out those that are revoked or have expired.")
	withOutput(cmd, &list.Output, "table", "json", "yaml", "csv")

	var reason string
	cmd = a.add(&cobra.Command{
		Use:   "revoke ID",
		Short: "Revoke one credential",
		Long: `Revoke one credential for good. Within 10 seconds every replica refuses it, and ends its watches, logs,
execs and port-forwards. The user's other credentials go on working.`,
		Example: `  fleetgate credentials revoke 3f9a1c0b7d2e4a55 --reason "laptop lost"`,
	}, func(cmd *cobra.Command, c credentials.Client, args []string) error {
		return c.RevokeCredential(cmd.Context(), args[0], reason)
	})
	cmd.Flags().StringVar(&reason, "reason", "", "A note for administrators and the audit log.")
	return a.parent
}

func newTokenCommand() *cobra.Command {
	a := newAdminCommands(&cobra.Command{
		Use:     "token",
		Short:   "Create bearer tokens, as for CI",
		Example: `  fleetgate token create ci --group deployers --ttl 90d`,
	})
	var asked fleet.TokenRequest
	var output string
	ttl := 30 * 24 * time.Hour
	cmd := a.add(&cobra.Command{
		Use:   "create NAME",
		Short: "Create a bearer token for a user",
		Long: `Create a bearer token for the user NAME, and print it. It is shown only this once, since the gateway
keeps just a hash. Its rights are those that each cluster gives that user and those groups.`,
		Example: `  fleetgate token create ci --group deployers --clusters env=staging --ttl 90d > ci.token
  fleetgate kubeconfig --token "$(cat ci.token)" > ci.kubeconfig`,
	}, func(cmd *cobra.Command, c credentials.Client, args []string) error {
		if err := errors.Join(checkRestrictions(cmd, asked.Restrictions), privatefile.Restrict(cmd.OutOrStdout())); err != nil {
			return err
		}
		// A directory's name, such as cn=ops,ou=groups, has commas of its own.
		if i := slices.IndexFunc(asked.Groups, func(g string) bool { return strings.Contains(g, ",") && !strings.Contains(g, "=") }); i >= 0 {
			return fmt.Errorf("--group %q would be one group; repeat the flag for each", asked.Groups[i])
		}
		asked.User, asked.ExpirationSeconds = args[0], int64(ttl/time.Second)
		return c.CreateToken(cmd.Context(), asked, output)
	})
	cmd.Flags().StringArrayVar(&asked.Groups, "group", nil, "A group of that user. Repeatable.")
	cmd.Flags().Var((*timespan.Flag)(&ttl), "ttl", "How long the token lasts.")
	addRestrictionFlags(cmd, &asked.Restrictions)
	withOutput(cmd, &output, "token", "json", "yaml")
	return a.parent
}

func newUserCommand() *cobra.Command {
	a := newAdminCommands(&cobra.Command{
		Use:   "user",
		Short: "Shut a user out of the gateway, or let them back in",
		Example: `  fleetgate user revoke oidc:ann --reason "has left"
  fleetgate user reinstate oidc:ann`,
	})
	var asked fleet.RevocationRequest
	cmd := a.add(&cobra.Command{
		Use:   "revoke NAME",
		Short: "Refuse every credential with a user's name",
		Long: `Refuse every credential with a user's name, whoever has issued it and whatever groups it has. Within 10
seconds that holds on every replica, and the user's watches, logs, execs and port-forwards end.
Give the name as "kubectl auth whoami" shows it, with its prefix.

The user fleetgate-admin stands for all copies of admin.kubeconfig. The gateway then writes a new one.`,
		Example: `  fleetgate user revoke ann --reason "has left"
  fleetgate user revoke fleetgate-admin`,
	}, func(cmd *cobra.Command, c credentials.Client, args []string) error {
		asked.User = args[0]
		return c.RevokeUser(cmd.Context(), asked)
	})
	cmd.Flags().StringVar(&asked.Reason, "reason", "", "A note for administrators and the audit log.")
	cmd.Flags().BoolVar(&asked.Force, "force", false, "Revoke a name that the gateway has not seen, as for an old certificate that lies unused.")
	a.add(&cobra.Command{
		Use:   "reinstate NAME",
		Short: "Let a revoked user have new credentials",
		Long: `Let a revoked user sign in again, and be given new credentials. The certificates and tokens from before
stay refused, but for those that do not say when they were issued, as in the token file.`,
		Example: `  fleetgate user reinstate ann`,
	}, func(cmd *cobra.Command, c credentials.Client, args []string) error {
		return c.Reinstate(cmd.Context(), args[0])
	})
	return a.parent
}

func newCACommand() *cobra.Command {
	a := newAdminCommands(&cobra.Command{
		Use:   "ca",
		Short: "Show and replace the gateway's certificate authority",
		Example: `  fleetgate ca rotate --overlap 7d
  fleetgate ca status`,
	})
	var finish bool
	overlap := 30 * 24 * time.Hour
	cmd := a.add(&cobra.Command{
		Use:   "rotate",
		Short: "Replace the certificate authority",
		Long: `Replace the certificate authority. During the overlap, kubeconfigs and agents of both authorities work.
Agents and admin.kubeconfig follow by themselves. Everybody else needs a new kubeconfig before it ends.`,
		Example: `  fleetgate ca rotate --overlap 7d
  fleetgate ca rotate --finish`,
	}, func(cmd *cobra.Command, c credentials.Client, _ []string) error {
		switch {
		case !finish:
			return c.Rotate(cmd.Context(), fleet.RotationRequest{OverlapSeconds: int64(overlap / time.Second)})
		case cmd.Flags().Changed("overlap"):
			return errors.New("--finish ends the overlap of the last rotation, and takes no --overlap")
		}
		return c.Rotate(cmd.Context(), fleet.RotationRequest{Finish: true})
	})
	cmd.Flags().Var((*timespan.Flag)(&overlap), "overlap", "How long the present authority is still accepted. 0 ends it at once.")
	cmd.Flags().BoolVar(&finish, "finish", false, "Replace nothing, and end the overlap of the last rotation now.")
	var output string
	withOutput(a.add(&cobra.Command{
		Use:     "status",
		Short:   "Show the authorities, and what still depends on the former",
		Example: "  fleetgate ca status\n  fleetgate ca status -o pem > ca.crt",
	}, func(cmd *cobra.Command, c credentials.Client, _ []string) error {
		return c.AuthorityStatus(cmd.Context(), output)
	}), &output, "table", "pem", "json", "yaml")
	return a.parent
}
