package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/fleetgate/fleetgate/internal/backup"
	"github.com/fleetgate/fleetgate/internal/cli/privatefile"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/server"
)

// standardStream in place of a file means standard input or output.
const standardStream = "-"

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the gateway's state to a file",
		Long: `Save the gateway's Clusters, ResourceRegistries, Secrets and certificate authority to a private file,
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
