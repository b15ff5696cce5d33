package cli

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/cluster"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

func newStatusCommand() *cobra.Command {
	var gateway connection
	var output string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each cluster and cached type of a running gateway",
		Long: `Show each cluster and cached type of a running gateway: its state, objects, bytes, and the
time since its state changed. It needs an administrator's credential.

Without --kubeconfig or --data-dir it uses kubectl's current context if that leads to a gateway,
and otherwise admin.kubeconfig in the default data folder.`,
		Example: `  fleetgate status
  fleetgate status --data-dir /var/lib/fleetgate -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			g, err := gateway.connect(cmd)
			if err != nil {
				return err
			}
			var report fleet.Report
			if err := g.Call(cmd.Context(), fleet.ReportPath, "", nil, &report); err != nil {
				return err
			}
			if output == "table" {
				return printReport(cmd.OutOrStdout(), report, time.Now())
			}
			// Empty lists, not null, so that "jq .types[]" works on any report.
			report.Clusters = append([]fleet.ClusterReport{}, report.Clusters...)
			report.Types = append([]fleet.TypeReport{}, report.Types...)
			return safetext.Encode(cmd.OutOrStdout(), output, report)
		},
	}
	gateway.addFlags(cmd.Flags())
	return withOutput(cmd, &output, "table", "json")
}

// printReport writes up to four tables: clusters, types, the gaps in those types, and duplicates. The history comes last.
func printReport(out io.Writer, report fleet.Report, now time.Time) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	row := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) }
	age := func(since time.Time) string {
		if since.IsZero() {
			return "-"
		}
		return duration.HumanDuration(max(now.Sub(since), 0))
	}

	if len(report.Clusters) == 0 {
		row("No clusters.")
	} else {
		row("CLUSTER\tSTATE\tVERSION\tOBJECTS\tBYTES\tAGE\tMESSAGE")
	}
	for _, c := range report.Clusters {
		state, message := "NotReady", oneLine(c.Message)
		if c.Ready {
			state, message = "Ready", ""
		}
		row("%s\t%s\t%s\t%d\t%s\t%s\t%s", c.Name, state, cmp.Or(oneLine(c.Version), "-"), c.Objects, size(c.Bytes), age(c.Since), message)
	}

	if len(report.Types) == 0 {
		row("\nNo type is cached. The first list or watch in the fleet view caches one.")
	} else {
		row("\nRESOURCE\tAPIVERSION\tSTATE\tCLUSTERS\tOBJECTS\tBYTES\tWATCHERS\tWARM\tAGE")
	}
	var gaps []string
	for _, t := range report.Types {
		state, complete, since := fleet.Synced, 0, time.Time{}
		for _, c := range t.Clusters {
			if c.Since.After(since) {
				since = c.Since
			}
			if c.State.Complete() {
				complete++
				continue
			}
			if state == fleet.Synced || state == c.State {
				state = c.State
			} else {
				state = "Incomplete"
			}
			gaps = append(gaps, strings.Join([]string{t.Resource, t.APIVersion, c.Cluster, string(c.State), age(c.Since), oneLine(c.Message)}, "\t"))
		}
		row("%s\t%s\t%s\t%d/%d\t%d\t%s\t%d\t%t\t%s", t.Resource, t.APIVersion, state, complete, len(t.Clusters), t.Objects, size(t.Bytes), t.Watchers, t.Warm || t.Recorded || t.Checked, age(since))
	}
	if len(gaps) > 0 {
		row("\nRESOURCE\tAPIVERSION\tCLUSTER\tSTATE\tAGE\tMESSAGE\n%s", strings.Join(gaps, "\n"))
	}

	_ = table.Flush() // a strings.Builder does not fail
	trimmed := regexp.MustCompile(` +\n`).ReplaceAllString(text.String(), "\n")
	_, err := io.WriteString(out, trimmed+cluster.DuplicatesTable(report.Duplicates)+"\n"+describeProblems(report)+describeHistory(report.History))
	return err
}

func describeProblems(report fleet.Report) string {
	p := report.Problems
	if p == nil {
		return "Problems: not looked for.\n"
	}
	text := fmt.Sprintf("Problems: %d open", p.Open)
	if p.Unchecked > 0 {
		text += fmt.Sprintf(", and %d of %d clusters not wholly checked", p.Unchecked, len(report.Clusters))
	}
	if p.Open+p.Unchecked > 0 {
		text += `; "fleetgate problems" lists them`
	}
	return text + ".\n"
}

func describeHistory(h *fleet.HistoryReport) string {
	if h == nil {
		return "History: off.\n"
	}
	state, span := "recording", "nothing yet"
	if h.Problem != "" {
		state = "NOT RECORDING, " + oneLine(h.Problem)
	} else if !h.Recorder {
		state = "recorded by another replica"
	}
	if !h.Since.IsZero() {
		// It is rounded up, so that it can be given to a command as it stands.
		span = "since " + h.Since.Add(time.Second-1).Local().Format(time.RFC3339)
	}
	text := fmt.Sprintf("History: %s; %s, %s of %s, %s.\n", state, span, size(h.Bytes), size(h.MaxBytes), h.Store)
	if h.Gaps > 0 {
		text += fmt.Sprintf("History: gaps since this gateway started, because the store failed or fell behind: %d.\n", h.Gaps)
	}
	for _, note := range h.Notes {
		text += "History: " + oneLine(note) + ".\n"
	}
	return text
}
