package reports

import (
	"bufio"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/diff"
)

// maxClusterColumns is the most clusters that get a column each in a table.
const maxClusterColumns = 12

// DiffOptions are the arguments and flags of "fleetgate diff".
type DiffOptions struct {
	Namespace string
	// Name is empty for a whole namespace. Otherwise there is one of Types.
	Name                string
	Types, Skip, Ignore []string
}

// Compare returns how one object, or a namespace, differs between clusters.
func (c Command) Compare(ctx context.Context, o DiffOptions) (result fleet.Comparison, _ error) {
	if c.Client.OfOneCluster() && len(c.Clusters) == 0 {
		return result, fmt.Errorf("this context means one cluster alone, so there is nothing to compare; use --context %s", fleet.ReadContext)
	}
	types, skip, err := c.typeNames(ctx, o.Types, o.Skip)
	if err != nil {
		return result, err
	}
	if o.Name != "" && len(types) != 1 {
		return result, fmt.Errorf("%q is several types; name one", o.Types[0])
	}
	err = c.get(ctx, fleet.DiffReport, url.Values{
		fleet.NamespaceParameter: {o.Namespace}, fleet.NameParameter: {o.Name}, fleet.TypesParameter: types, fleet.SkipParameter: skip, fleet.IgnoreParameter: o.Ignore,
	}, &result)
	return result, err
}

// Diff prints what Compare returns. It returns ErrFindings if anything differs.
func (c Command) Diff(ctx context.Context, o DiffOptions) error {
	result, err := c.Compare(ctx, o)
	if err != nil {
		return err
	}
	p := printout{
		report: result, coverage: result.Coverage, narrower: "name the types to compare, or leave some out with --skip",
		table: func(out *bufio.Writer) { writeNamespace(out, result) }, csv: func() *output.Rows { return matrix(result) },
	}
	if o.Name != "" {
		p.table, p.narrower, p.gapsOnStderr = func(out *bufio.Writer) { writeObject(out, result.Items) }, "", c.Output == "table"
	}
	if err := c.print(p); err != nil || !slices.ContainsFunc(result.Items, fleet.ComparedObject.Differs) {
		return err
	}
	return ErrFindings
}

func matrix(result fleet.Comparison) *output.Rows {
	rows := &output.Rows{Header: append([]string{"OBJECT"}, result.Clusters...)}
	for _, o := range result.Items {
		row, states := []any{o.Object}, o.States()
		for _, cluster := range result.Clusters {
			row = append(row, string(states[cluster]))
		}
		rows.Add(row...)
	}
	return rows
}

// tally is the matrix of a fleet that is too wide for a terminal.
func tally(result fleet.Comparison) *output.Rows {
	rows := &output.Rows{Header: []string{"OBJECT", "SAME", "DIFFERS", "MISSING", "UNKNOWN"}}
	for _, o := range result.Items {
		counts := map[fleet.CopyState]int{}
		for _, state := range o.States() {
			counts[state]++
		}
		rows.Add(o.Object, counts[fleet.CopySame], counts[fleet.CopyDiffers], counts[fleet.CopyMissing], counts[fleet.CopyUnknown])
	}
	return rows
}

func writeNamespace(out *bufio.Writer, result fleet.Comparison) {
	wide := len(result.Clusters) > maxClusterColumns
	if wide {
		tally(result).WriteTable(out)
	} else {
		matrix(result).WriteTable(out)
	}
	for _, o := range result.Items {
		if len(o.Variants) > 1 || wide && o.Differs() {
			_, _ = fmt.Fprintf(out, "\n%s\n", safetext.Line(o.Object))
			if wide {
				writeClusters(out, "Missing in", o.Missing)
			}
			for _, v := range o.Variants[1:] {
				writeDifference(out, o.Variants[0], v)
			}
		}
	}
}

func writeObject(out *bufio.Writer, items []fleet.ComparedObject) {
	for _, o := range items {
		for i, v := range o.Variants {
			if len(o.Variants) == 1 && len(o.Missing)+len(o.Unknown) == 0 {
				writeClusters(out, "Same in", v.Clusters)
			} else {
				writeClusters(out, fmt.Sprintf("Group %d", i+1), v.Clusters)
			}
		}
		writeClusters(out, "Missing in", o.Missing)
		writeClusters(out, "Not read", o.Unknown)
		for i := 1; i < len(o.Variants); i++ {
			_ = out.WriteByte('\n')
			writeDifference(out, o.Variants[0], o.Variants[i])
		}
	}
}

func writeClusters(out *bufio.Writer, what string, clusters []string) {
	if len(clusters) > 0 {
		_, _ = fmt.Fprintf(out, "%s: %s\n", what, safetext.Line(strings.Join(clusters, ", ")))
	}
}

// writeDifference names only the paths of a variant that has come without its YAML, or differs in too much.
func writeDifference(out *bufio.Writer, first, other fleet.Variant) {
	text, ok := diff.Unified(first, other)
	if !ok {
		text = fmt.Sprintf("Other values in %s: %s\n", fleet.NameSome(other.Clusters), diff.NamePaths(other))
	}
	for line := range strings.Lines(text) {
		_, _ = fmt.Fprintln(out, safetext.Line(strings.TrimSuffix(line, "\n")))
	}
}
