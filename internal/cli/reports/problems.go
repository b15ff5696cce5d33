package reports

import (
	"bufio"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// foldedClusters is how many clusters a line names.
const foldedClusters = 3

// ProblemOptions are the flags of "fleetgate problems".
type ProblemOptions struct {
	Namespace string
	Reasons   []string
	Watch     bool
}

// Problems prints what is wrong, and returns ErrFindings if something is. With Watch it goes on until ctx ends.
func (c Command) Problems(ctx context.Context, o ProblemOptions) error {
	if o.Watch {
		return c.watchProblems(ctx, o)
	}
	var result fleet.ProblemReport
	if err := c.get(ctx, fleet.ProblemsReport, url.Values{fleet.NamespaceParameter: {o.Namespace}, fleet.ReasonParameter: o.Reasons}, &result); err != nil {
		return err
	}
	layout := problemLayout{format: c.Output, now: time.Now()}
	if c.Output == "wide" {
		c.Output = "table"
	}
	rows := func() *output.Rows {
		rows := &output.Rows{Header: layout.header()}
		for _, line := range layout.lines(result.Items) {
			rows.Add(layout.cells(line)...)
		}
		return rows
	}
	p := printout{report: result, coverage: result.Coverage, csv: rows, table: func(out *bufio.Writer) {
		if rows().WriteTable(out); len(result.Items) == 0 && !result.Complete && result.Seen > 0 {
			safetext.Say(out, "%s", o.none(result))
		}
	}}
	if len(result.Items) == 0 {
		p.empty = o.none(result)
	}
	if err := c.print(p); err != nil || len(result.Items) == 0 {
		return err
	}
	return ErrFindings
}

// none says no more of an empty report than it knows.
func (o ProblemOptions) none(result fleet.ProblemReport) string {
	what, where := "problems", count(result.Seen, "cluster")
	if len(o.Reasons) > 0 {
		what = "such problems"
	}
	if len(result.Notes) > 0 {
		what += " that you may see"
	}
	if !result.Complete {
		where = "the " + where + " that could be checked"
	}
	if o.Namespace != "" {
		where = fmt.Sprintf("the namespace %q of %s", o.Namespace, where)
	}
	return fmt.Sprintf("No %s in %s.", what, where)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// problemLayout makes the lines of a table, a wide table or CSV.
type problemLayout struct {
	format string
	now    time.Time
}

func (problemLayout) header() []string {
	return []string{"CLUSTER", "NAMESPACE", "OBJECT", "REASON", "SINCE", "LAST CHANGE", "MESSAGE"}
}

// lines returns a Trouble for each line. What is only last known never shares one with what is known.
func (l problemLayout) lines(troubles []fleet.Trouble) (lines []fleet.Trouble) {
	if l.format == "table" {
		troubles = foldUnreachable(troubles)
	}
	for _, t := range troubles {
		places := map[bool]int{}
		for _, c := range t.Clusters {
			i, folds := places[c.Stale]
			if !folds || l.format != "table" {
				i, lines = len(lines), append(lines, fleet.Trouble{ObjectName: t.ObjectName, Reason: t.Reason})
			}
			places[c.Stale], lines[i].Clusters = i, append(lines[i].Clusters, c)
		}
	}
	return lines
}

// foldUnreachable makes one trouble of many unreachable clusters, though each is an object of another name. They come first in a report.
func foldUnreachable(troubles []fleet.Trouble) []fleet.Trouble {
	all := fleet.Trouble{Reason: string(fleetv1.ClusterUnreachable)}
	for len(all.Clusters) < len(troubles) && troubles[len(all.Clusters)].Reason == all.Reason {
		all.Clusters = append(all.Clusters, troubles[len(all.Clusters)].Clusters[0])
	}
	if len(all.Clusters) <= foldedClusters {
		return troubles
	}
	slices.Reverse(all.Clusters) // the one in which it began first
	all.Object = count(len(all.Clusters), "cluster")
	return append([]fleet.Trouble{all}, troubles[len(all.Clusters):]...)
}

// cells takes the time, the change and the message from the line's first cluster.
func (l problemLayout) cells(line fleet.Trouble) []any {
	var clusters []string
	for _, c := range line.Clusters[:min(len(line.Clusters), foldedClusters)] {
		clusters = append(clusters, c.Cluster)
	}
	if more := len(line.Clusters) - len(clusters); more > 0 {
		clusters = append(clusters, fmt.Sprint("+", more))
	}
	first := line.Clusters[0]
	since, message := age(first, l.now), first.Message
	if l.format == "csv" {
		since = first.Since.UTC().Format(time.RFC3339)
	}
	if first.Pods > 1 && len(line.Clusters) == 1 {
		message = count(first.Pods, "pod") + ": " + message
	}
	if slices.ContainsFunc(line.Clusters, func(c fleet.ClusterTrouble) bool { return c.Message != first.Message }) {
		message = fmt.Sprintf("in %s: %s (others differ; see -o wide)", first.Cluster, message)
	}
	if first.Stale {
		message = "(last known) " + message
	}
	return []any{strings.Join(clusters, ","), output.OrNone(line.Namespace), line.Object, line.Reason, since, l.lastChange(first), message}
}

// age puts ">" before that of a problem which may be older.
func age(c fleet.ClusterTrouble, now time.Time) string {
	if c.MayBeOlder {
		return ">" + ago(c.Since, now)
	}
	return ago(c.Since, now)
}

// ago takes a time that lies ahead, by another's clock, for the present.
func ago(then, now time.Time) string { return duration.HumanDuration(max(now.Sub(then), 0)) }

func (l problemLayout) lastChange(c fleet.ClusterTrouble) string {
	change := c.LastChange
	switch {
	case change == nil && c.ChangesUnknown:
		return "<unknown>"
	case change == nil:
		return "<none recorded>"
	}
	text := change.Object
	if change.Action != fleet.Updated || beginsDeletion(*change) {
		text += " " + summary(fleet.Change{Action: change.Action, Fields: change.Fields}, 0, 0)
	}
	if author := change.Author(); author != fleet.UnknownAuthor {
		text += " by " + author
	}
	text += ", " + ago(change.Time, c.Since) + " before"
	if l.format != "table" && len(change.Fields) > 0 {
		text += ": " + summary(*change, rowFields, rowValueLength)
	}
	return text
}
