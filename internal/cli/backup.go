package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/backup"
	"github.com/fleetgate/fleetgate/internal/cli/privatefile"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/server"
)

// standardStream in place of a file means standard input or output.
const standardStream = "-"

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the gateway's state to a file",
		Long: `Save the gateway's Clusters, ResourceRegistries, Secrets, credentials and certificate authority to a private file,
or with - to standard output. The gateway may be running or stopped. What is encrypted stays encrypted.`,
		Example: `  fleetgate backup fleet.backup --data-dir data
  fleetgate backup fleet.backup --etcd-servers https://etcd:2379 --etcd-cafile ca.crt`,
	}
	place := addPlaceFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		b, err := place.Take(cmd.Context())
		if err != nil {
			return err
		}
		report := cmd.OutOrStdout()
		if args[0] == standardStream {
			report = cmd.ErrOrStderr()
			err = printBackup(cmd.OutOrStdout(), b)
		} else {
			err = b.Save(args[0])
		}
		if err != nil {
			return err
		}
		advice := "The credentials in it are not encrypted, so keep it private."
		if b.Encrypted() {
			advice = "The keys of --encryption-provider-config are not in it, so keep a copy of them."
		}
		_, err = fmt.Fprintf(report, "The backup holds %s.\n%s\n", b.Summary(), advice)
		return err
	}
	return cmd
}

func printBackup(out io.Writer, b *backup.Backup) error {
	if err := privatefile.Restrict(out); err != nil {
		return err
	}
	data, err := b.Encode()
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

// addPlaceFlags gives a command with one FILE the flags of "fleetgate serve" that say where the state is.
func addPlaceFlags(cmd *cobra.Command) *backup.Place {
	p, fs := &backup.Place{}, cmd.Flags()
	fs.StringVar(&p.DataDir, "data-dir", "", `The gateway's data folder. The default is that of "fleetgate serve".`)
	fs.StringSliceVar(&p.Etcd.ServerList, "etcd-servers", nil, "The gateway's outside etcd (scheme://ip:port, comma separated), in place of the data folder.")
	fs.StringVar(&p.Prefix, "etcd-prefix", registry.EtcdPrefix, "The start of the gateway's keys in etcd.")
	fs.StringVar(&p.Etcd.TrustedCAFile, "etcd-cafile", "", "The authority of etcd's serving certificate.")
	fs.StringVar(&p.Etcd.CertFile, "etcd-certfile", "", "The client certificate for etcd.")
	fs.StringVar(&p.Etcd.KeyFile, "etcd-keyfile", "", "The key of that certificate.")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if !fs.Changed("data-dir") {
			p.DataDir = server.DefaultDataDir()
		}
		switch embedded := len(p.Etcd.ServerList) == 0; {
		case len(args) != 1 || args[0] == "":
			return fmt.Errorf("name one file, as in %q", cmd.CommandPath()+" fleet.backup")
		case embedded && p.DataDir == "":
			return errors.New("no data folder is named; set --data-dir")
		case embedded && p.Etcd.TrustedCAFile+p.Etcd.CertFile+p.Etcd.KeyFile != "":
			return errors.New("--etcd-cafile, --etcd-certfile and --etcd-keyfile need --etcd-servers")
		}
		return nil
	}
	return p
}

// takeReplacedTimeout bounds the reading of a data folder on which etcd hangs.
const takeReplacedTimeout = 2 * time.Minute

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Give a stopped gateway the state in a backup",
		Long: `Give a stopped gateway, or a new data folder, the state in a backup; - reads it from standard input.
Kubeconfigs and agents from before the backup go on working, except what was revoked or removed in the state
that it replaces. It prints whose agents it admits.`,
		Example: `  fleetgate restore fleet.backup --data-dir data
  fleetgate restore fleet.backup --etcd-servers https://etcd:2379 --etcd-cafile ca.crt --force`,
	}
	place := addPlaceFlags(cmd)
	force := cmd.Flags().Bool("force", false, "Replace the state that is there. Whatever the backup lacks is lost.")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		in, name := cmd.InOrStdin(), "standard input"
		if args[0] != standardStream {
			file, err := os.Open(args[0])
			if err != nil {
				return fmt.Errorf("read the backup: %w", err)
			}
			defer func() { _ = file.Close() }()
			in, name = file, args[0]
		}
		b, err := backup.Decode(in, name)
		if err != nil {
			return err
		}
		outcome, err := place.Restore(cmd.Context(), b, backup.RestoreOptions{Force: *force, TakeReplaced: takeInChild})
		if err != nil {
			return err
		}
		report := fmt.Sprintf("Restored %s, as of %s.\n%s", b.Without(outcome.Removed).Summary(), b.Taken.Format(time.RFC3339), describeAgents(outcome))
		report += describeCredentials(outcome) + describeGuards(outcome.Guards)
		if b.Encrypted() {
			report += "Start the gateway with the --encryption-provider-config that it had then.\n"
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), report)
		return err
	}
	return cmd
}

// takeInChild runs "fleetgate backup", since etcd ends the process that opens a damaged database.
func takeInChild(ctx context.Context, place backup.Place) (*backup.Backup, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, takeReplacedTimeout)
	defer cancel()
	data, err := exec.CommandContext(ctx, program, "backup", standardStream, "--data-dir="+place.DataDir, "--etcd-prefix="+place.Prefix).Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok && len(failure.Stderr) > 0 {
		cause, _, _ := strings.Cut(string(failure.Stderr), "\n")
		return nil, fmt.Errorf("%.300s", strings.TrimPrefix(cause, "fleetgate: "))
	} else if err != nil {
		return nil, err
	}
	return backup.Decode(bytes.NewReader(data), "its copy")
}

func describeAgents(outcome backup.Outcome) string {
	text := listing(`Left out, since they were removed after the backup: %s. To add one again, use "fleetgate cluster invite".`, outcome.Removed) +
		listing("The agents of these clusters are admitted: %s.", outcome.Admitted) +
		listing("These Clusters are encrypted, and any agents that they have are admitted: %s.", outcome.Encrypted)
	switch {
	case len(outcome.Admitted)+len(outcome.Encrypted) == 0:
		text += "No agent is admitted.\n"
	case outcome.Unchecked != nil:
		text += fmt.Sprintf("Removals after the backup are not known, since %s. Repeat any with \"fleetgate cluster remove\".\n", oneLine(outcome.Unchecked.Error()))
	}
	return text
}

func describeCredentials(outcome backup.Outcome) (text string) {
	kept := outcome.Credentials
	if kept.Revocations > 0 {
		text += fmt.Sprintf("Revocations that were made after the backup stay in force: %d.\n", kept.Revocations)
	}
	if kept.Tokens > 0 {
		text += fmt.Sprintf("Tokens that were created after the backup no longer work: %d.\n", kept.Tokens)
	}
	if kept.KeptRotation {
		text += "The authority was rotated after the backup, and the new one stays in force.\n"
	} else if kept.LostRotation {
		text += "The replaced state had rotated its authority. If that was this gateway, run \"fleetgate ca rotate\" again.\n"
	}
	if outcome.Unchecked != nil {
		text += "Revocations after the backup hold only if the gateway's data folder still has its " + datadir.RevocationsFile +
			", and later rotations and guards are undone. Check \"fleetgate credentials list\" and \"fleetgate ca status\".\n"
	}
	return text
}

// listing returns a line with some names in it, or nothing if there are none.
func listing(format string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return oneLine(fmt.Sprintf(format, strings.Join(names, ", "))) + "\n"
}

func describeGuards(guards backup.Guards) string {
	return listing("These clusters keep the guards that they got after the backup: %s.", guards.Kept) +
		listing("These clusters lose the guards that they got after the backup, so set them again: %s.", guards.Lost) +
		listing("These Clusters were encrypted, and lose any guards that they got after the backup: %s.", guards.Unread)
}
