package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version and commit are set by the linker's -X flag. Where they are empty, the build information answers.
var version, commit string

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version and commit of this program",
		Example: "  fleetgate version",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "fleetgate %s, %s %s/%s\n", thisBuild(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}

func thisBuild() string {
	info, _ := debug.ReadBuildInfo()
	return describeBuild(version, commit, cmp.Or(info, &debug.BuildInfo{}))
}

func describeBuild(version, commit string, info *debug.BuildInfo) string {
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	if commit == "" {
		commit = cmp.Or(settings["vcs.revision"], "unknown")
		if settings["vcs.modified"] == "true" {
			commit += " with changes"
		}
	}
	return cmp.Or(version, info.Main.Version, "(devel)") + ", commit " + commit
}
