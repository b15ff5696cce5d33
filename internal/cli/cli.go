// Package cli holds the commands and flags of the fleetgate program.
//
// Main runs one command line. This package parses flags and finds the gateway; its subpackages do the work of
// the larger commands.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/cli/reports"
	"github.com/fleetgate/fleetgate/internal/redact"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "fleetgate",
		Short: "Make any number of Kubernetes clusters look like one",
		Example: `  fleetgate serve --members ~/.kube/config --data-dir data
  kubectl --kubeconfig data/admin.kubeconfig get pods -A
  fleetgate status --data-dir data`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newServeCommand(), newAgentCommand(),
		newSearchCommand(), newImagesCommand(), newDiffCommand(), newUpgradeCheckCommand(), newCertsCommand(), newAccessCommand(), newChangesCommand(), newRevertCommand(),
		newProblemsCommand(), newWhyCommand(),
		newLogsCommand(),
		newClusterCommand(), newStatusCommand(), newKubeconfigCommand(), newBackupCommand(), newRestoreCommand(), newVersionCommand(),
		newCredentialsCommand(), newTokenCommand(), newUserCommand(), newCACommand(), newLoginCommand(), newLogoutCommand(), newGetTokenCommand(), newMCPCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	return root
}

// Main runs the command that args name and returns the exit status. A failure is one line on stderr.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, reports.ErrFindings):
		return 1
	}
	_, _ = fmt.Fprintln(stderr, "fleetgate:", oneLine(redact.Text(err.Error())))
	if _, finds := cmd.Annotations[findingsAnnotation]; finds {
		return 2
	}
	return 1
}

// oneLine makes text, which may come from a member, safe for one line of a terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}
