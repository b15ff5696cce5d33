package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/tools/clientcmd"
	logsapi "k8s.io/component-base/logs/api/v1"

	"github.com/fleetgate/fleetgate/internal/server"
)

const referenceHead = `# Command reference

<!-- Generated from the help texts in internal/cli by "hack/generate.sh commands". Do not edit. -->

Flags of the Kubernetes libraries are only named here; ` + "`--help`" + ` describes them.
` + "`fleetgate completion --help`" + ` tells how to set up completion in a shell.
`

// TestCommandReference holds docs/commands.md to the help texts. With FLEETGATE_GENERATE=1 it rewrites the page first.
func TestCommandReference(t *testing.T) {
	const path, dataHome = "../../docs/commands.md", "/data-home"
	t.Setenv("XDG_DATA_HOME", dataHome) // the one default that depends on the machine
	want := strings.ReplaceAll(renderReference(newRootCommand()), dataHome, "$XDG_DATA_HOME")
	if os.Getenv("FLEETGATE_GENERATE") == "1" {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil || string(got) != want {
		t.Errorf("docs/commands.md does not match the help texts (read error: %v); run \"hack/generate.sh commands\"", err)
	}
}

// reference is the page while it is written.
type reference struct {
	strings.Builder
	// library holds the flags as the Kubernetes libraries define them; connection, those that many commands share.
	library, connection *pflag.FlagSet
}

func renderReference(root *cobra.Command) string {
	r := &reference{library: libraryFlags(), connection: pflag.NewFlagSet("", pflag.ContinueOnError)}
	new(connection).addFlags(r.connection)
	r.printf("%s\n| Command | Does |\n|---|---|\n", referenceHead)
	commands := descendants(root)
	for _, cmd := range commands {
		r.printf("| [`%s`](#%s) | %s |\n", cmd.CommandPath(), strings.ReplaceAll(cmd.CommandPath(), " ", "-"), cmd.Short)
	}
	r.printf("\n## Connection flags\n\nThese say [which gateway](operating.md#finding-the-gateway) a command talks to.\n")
	r.flags(visibleFlags(r.connection))
	for _, cmd := range commands {
		r.command(cmd)
	}
	return r.String()
}

func (r *reference) printf(format string, args ...any) { _, _ = fmt.Fprintf(r, format, args...) }

func (r *reference) command(cmd *cobra.Command) {
	about := cmd.Long
	if about == "" {
		about = cmd.Short + "."
	}
	usage := strings.TrimSuffix(cmd.UseLine(), " [flags]")
	r.printf("\n## %s\n\n", cmd.CommandPath())
	if usage != cmd.CommandPath() {
		r.printf("Usage: `%s`\n\n", usage)
	}
	r.printf("%s\n\n```sh\n%s\n```\n", about, strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])

	flags := visibleFlags(cmd.LocalFlags())
	if slices.ContainsFunc(flags, func(f *pflag.Flag) bool { return f.Name == "server" && defines(r.connection, f) }) {
		r.printf("\nIt takes the [connection flags](#connection-flags).\n")
		flags = slices.DeleteFunc(flags, func(f *pflag.Flag) bool { return defines(r.connection, f) })
	}
	if cmd.Name() != "serve" {
		r.flags(flags)
		return
	}
	sections := server.NewOptions().Flags()
	newLogging(sections.FlagSet("logging"))
	for _, name := range sections.Order {
		r.printf("\n### %s flags\n", strings.ToUpper(name[:1])+name[1:])
		r.flags(visibleFlags(sections.FlagSets[name]))
	}
}

// flags writes a table of the flags that are described here, and then the names of the others.
func (r *reference) flags(flags []*pflag.Flag) {
	var rows, names []string
	for _, f := range flags {
		if defines(r.library, f) {
			names = append(names, "`--"+f.Name+"`")
			continue
		}
		name, value := "`--"+f.Name+"`", ""
		if f.Shorthand != "" {
			name = "`-" + f.Shorthand + "`, " + name
		}
		if !slices.Contains([]string{"", "[]", "false", "0", "0s", "<nil>"}, f.DefValue) {
			value = "`" + f.DefValue + "`"
		}
		meaning := strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`).Replace(oneLine(f.Usage))
		rows = append(rows, fmt.Sprintf("| %s | %s | %s |\n", name, value, meaning))
	}
	if len(rows) > 0 {
		r.printf("\n| Flag | Default | Meaning |\n|---|---|---|\n%s", strings.Join(rows, ""))
	}
	if len(names) > 0 {
		r.printf("\nFrom Kubernetes: %s.\n", strings.Join(names, ", "))
	}
}

func libraryFlags() *pflag.FlagSet {
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, add := range []func(*pflag.FlagSet){
		options.NewServerRunOptions().AddUniversalFlags,
		options.NewSecureServingOptions().AddFlags,
		options.NewEtcdOptions(&storagebackend.Config{}).AddFlags,
		options.NewAuditOptions().AddFlags,
		options.NewFeatureOptions().AddFlags,
		options.NewDelegatingAuthenticationOptions().AddFlags,
		options.NewDelegatingAuthorizationOptions().AddFlags,
		func(fs *pflag.FlagSet) { logsapi.AddFlags(logsapi.NewLoggingConfiguration(), fs) },
		func(fs *pflag.FlagSet) {
			clientcmd.BindOverrideFlags(&clientcmd.ConfigOverrides{}, fs, clientcmd.RecommendedConfigOverrideFlags(""))
		},
	} {
		part := pflag.NewFlagSet("", pflag.ContinueOnError) // two parts may have a flag of the same name
		add(part)
		fs.AddFlagSet(part)
	}
	return fs
}

// defines reports whether fs has the flag, with the same help text.
func defines(fs *pflag.FlagSet, f *pflag.Flag) bool {
	other := fs.Lookup(f.Name)
	return other != nil && other.Usage == f.Usage
}

func visibleFlags(fs *pflag.FlagSet) (flags []*pflag.Flag) {
	fs.VisitAll(func(f *pflag.Flag) {
		if !f.Hidden {
			flags = append(flags, f)
		}
	})
	return flags
}

// descendants returns the commands below cmd, each before its own.
func descendants(cmd *cobra.Command) (all []*cobra.Command) {
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}
