// Package reports runs the commands that print one of the gateway's reports. Each is a method of Command, which
// asks for the report and prints it. The gateway does the work.
package reports

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

// ErrFindings says that a complete report has found what its command looks for. The report has said what.
var ErrFindings = errors.New("the report has findings")

// Command is what all reports are run with.
type Command struct {
	Client *viewclient.Client
	// Selector is on the clusters' labels. Clusters is a list of their names, or another selector.
	Selector string
	Clusters []string
	// Output is table, json, yaml or csv. Changes has further formats.
	Output         string
	Stdout, Stderr io.Writer
	// Coverage, if set, gets a report's gaps and notes. They are then not printed, and a gap is no error.
	Coverage func(fleet.Coverage)
}

// namesClusters reports whether Clusters has names, and is no selector.
func (c Command) namesClusters() bool {
	return len(c.Clusters) > 0 && !strings.ContainsAny(strings.Join(c.Clusters, ","), "=!(")
}

// get shows how far the gateway is while it makes a report.
func (c Command) get(ctx context.Context, report string, params url.Values, reply any) error {
	progress, stop := output.ShowProgress(c.Stderr, "Waiting for the gateway")
	defer stop()
	return c.ask(ctx, report, params, func(p fleet.Progress) {
		if p.Total == 0 {
			progress.Set("The gateway is " + p.Step)
		} else {
			progress.Set(fmt.Sprintf("The gateway is %s: %d of %d", p.Step, p.Done, p.Total))
		}
	}, reply)
}

func (c Command) ask(ctx context.Context, report string, params url.Values, progress func(fleet.Progress), reply any) error {
	return c.narrow(params).Report(ctx, report, params, progress, reply)
}

// narrow returns the client of the command's clusters. It adds those that are named to params, and drops the empty ones.
func (c Command) narrow(params url.Values) *viewclient.Client {
	client := c.Client
	if c.Selector != "" {
		client = client.Only(c.Selector)
	}
	if c.namesClusters() {
		params[fleet.ClustersParameter] = c.Clusters
	} else if len(c.Clusters) > 0 {
		client = client.Only(strings.Join(c.Clusters, ","))
	}
	for name, values := range params {
		if len(values) == 0 || name != fleet.ClustersParameter && slices.Equal(values, []string{""}) {
			delete(params, name)
		}
	}
	return client
}

// typeNames turns types as kubectl takes them into the names that reports take. Each may have /NAME after it.
// One of skip that no cluster has stays as it is.
func (c Command) typeNames(ctx context.Context, wanted, skip []string) (names, skipped []string, _ error) {
	if len(wanted)+len(skip) == 0 {
		return nil, nil, nil
	}
	all, err := c.Client.Types(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, word := range wanted {
		expanded, err := expandType(all, word)
		if err != nil {
			return nil, nil, c.Client.WithDiscoveryWarnings(ctx, err)
		}
		names = append(names, expanded...)
	}
	for _, word := range skip {
		expanded, err := expandType(all, word)
		if err != nil {
			expanded = []string{word}
		}
		skipped = append(skipped, expanded...)
	}
	return names, skipped, nil
}

func expandType(all viewclient.Types, word string) (names []string, _ error) {
	resource, _, _ := strings.Cut(word, "/")
	types, err := all.Expand(resource)
	for _, t := range types {
		names = append(names, t.String()+word[len(resource):])
	}
	return names, err
}

// printout is a report with its forms.
type printout struct {
	report   any
	coverage fleet.Coverage
	table    func(*bufio.Writer)
	csv      func() *output.Rows
	// empty is said, beside a table, of a complete report without rows.
	empty string
	// narrower says how to leave out the types that cannot be read.
	narrower string
	// gapsOnStderr is for a table that itself names the clusters that it lacks.
	gapsOnStderr bool
}

// print returns an error if the report is incomplete.
func (c Command) print(p printout) (err error) {
	if c.Coverage != nil {
		c.Coverage(p.coverage)
		p.coverage.Gaps, p.coverage.Notes = nil, nil
	}
	out := bufio.NewWriter(c.Stdout)
	switch c.Output {
	case "table":
		if p.table(out); !p.gapsOnStderr {
			output.WriteGaps(out, p.coverage.Gaps)
		}
	case "csv":
		err = p.csv().WriteCSV(out, p.coverage.Gaps)
	default:
		err = safetext.Encode(out, c.Output, p.report)
	}
	if err := cmp.Or(err, out.Flush()); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	if c.Output == "table" && p.coverage.Complete && p.empty != "" {
		_, _ = fmt.Fprintln(c.Stderr, p.empty)
	}
	for _, gap := range p.coverage.Gaps {
		if p.gapsOnStderr {
			_, _ = fmt.Fprintln(c.Stderr, safetext.Line(fmt.Sprintf("Cannot read %s: %s", cmp.Or(fleet.NameSome(gap.Clusters), "all clusters"), gap.Message)))
		}
	}
	for _, note := range p.coverage.Notes {
		_, _ = fmt.Fprintf(c.Stderr, "Note: %s.\n", safetext.Line(note))
	}
	if p.coverage.Complete || c.Coverage != nil {
		return nil
	}
	return errIncomplete(p.coverage.Gaps, p.narrower)
}

func errIncomplete(gaps []fleet.ReportGap, narrower string) error {
	var clusters, ways []string
	for _, gap := range gaps {
		clusters = append(clusters, gap.Clusters...)
		if len(gap.Types) > 0 && narrower != "" {
			ways = []string{narrower}
		}
	}
	where := ""
	if len(clusters) > 0 {
		where, ways = " for "+fleet.NameSome(slices.Compact(slices.Sorted(slices.Values(clusters)))), append(ways, "--clusters leaves clusters out")
	}
	return errors.New(strings.Join(append([]string{"the report is incomplete" + where}, ways...), "; "))
}
