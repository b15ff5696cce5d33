package reports

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// namedClusters is how many a line of an explanation names.
const namedClusters = 8

// WhyOptions are the argument and the flags of "fleetgate why".
type WhyOptions struct {
	// Type is as kubectl takes it, and Name may have @CLUSTER.
	Type, Name, Namespace string
	// Tail is the number of log lines. Zero means the gateway's default.
	Tail int
}

// Why prints the evidence about one object.
func (c Command) Why(ctx context.Context, o WhyOptions) (err error) {
	types := []string{"clusters"}
	// A member may have a type of that name too, and discovery fails while no cluster answers.
	if word := strings.ToLower(o.Type); word != "cluster" && word != "clusters" {
		if types, _, err = c.typeNames(ctx, []string{o.Type}, nil); err != nil {
			return err
		} else if len(types) != 1 {
			return fmt.Errorf("%q is several types; name one", o.Type)
		}
	}
	params := url.Values{fleet.TypesParameter: types, fleet.NamespaceParameter: {o.Namespace}, fleet.NameParameter: {o.Name}}
	if o.Tail != 0 {
		params.Set(fleet.TailParameter, strconv.Itoa(o.Tail))
	}
	var result fleet.Explanation
	if err := c.get(ctx, fleet.WhyReport, params, &result); err != nil {
		return err
	}
	return c.print(printout{report: result, coverage: result.Coverage, table: func(out *bufio.Writer) { screen{out, result, time.Now()}.write() }})
}

// screen prints an explanation as sections, each with a heading and indented lines.
type screen struct {
	out *bufio.Writer
	fleet.Explanation
	now time.Time
}

func (s screen) write() {
	title := s.Subject.Object
	if !strings.HasPrefix(title, "cluster/") {
		title += fleet.Separator + s.Cluster
	}
	if s.Subject.Namespace != "" {
		title += " in the namespace " + s.Subject.Namespace
	}
	safetext.Say(s.out, "%s", title)
	for _, section := range []func(){s.problems, s.state, s.pods, s.events, s.log, s.changes, s.comparison} {
		section()
	}
}

func (s screen) heading(format string, args ...any) {
	_ = s.out.WriteByte('\n')
	safetext.Say(s.out, format+":", args...)
}

func (s screen) line(format string, args ...any) { safetext.Say(s.out, "  "+format, args...) }

func (s screen) table(header []string, rows [][]any) {
	var text bytes.Buffer
	aligned := bufio.NewWriter(&text)
	(&output.Rows{Header: header, Cells: rows}).WriteTable(aligned)
	_ = aligned.Flush()
	for line := range strings.Lines(text.String()) {
		_, _ = s.out.WriteString("  " + line)
	}
}

// end says what a section lacks. none is said only of one that is known to be empty.
func (s screen) end(shown, more int, unknown []string, none string) {
	if more > 0 {
		s.line("... and %d more", more)
	}
	for _, what := range unknown {
		s.line("Not known: %s", what)
	}
	if shown+len(unknown) == 0 && none != "" {
		s.line("%s", none)
	}
}

func (s screen) problems() {
	s.heading("Problem")
	none := "The gateway sees none."
	if s.Shortfall != "" {
		none = "None is open, but " + s.Shortfall + "."
	}
	for _, p := range s.Problems.Items {
		text := p.Reason
		if p.Object != s.Subject.Object || p.Namespace != s.Subject.Namespace {
			text = p.Object + " has " + text
			if p.Namespace != "" && p.Namespace != s.Subject.Namespace {
				text = p.Namespace + " " + text
			}
		}
		if text += " for " + age(p.ClusterTrouble, s.now); p.Pods > 1 {
			text += " in " + count(p.Pods, "pod")
		}
		if p.Stale {
			text += " (last known)"
		}
		s.line("%s: %s", text, p.Message)
	}
	s.end(len(s.Problems.Items), s.Problems.More, s.Problems.Unknown, none)
}

func (s screen) state() {
	s.heading("State")
	var rows [][]any
	var owners, uses []string
	for _, f := range s.State.Items {
		rows = append(rows, []any{f.Name, f.Value})
	}
	for _, owner := range s.Owners.Items {
		owners = append(owners, owner.Object)
	}
	if s.Owners.More > 0 {
		owners = append(owners, "more")
	}
	if len(owners) > 0 {
		rows = append(rows, []any{"owned by", strings.Join(owners, ", which is owned by ")})
	}
	unknown := append(s.State.Unknown, s.Owners.Unknown...)
	if s.Uses != nil {
		for _, u := range s.Uses.Items {
			uses = append(uses, u.Object+map[[2]bool]string{{true, false}: " (MISSING)", {true, true}: " (missing, but optional)"}[[2]bool{u.Missing, u.Optional}])
		}
		if s.Uses.More > 0 {
			uses = append(uses, fmt.Sprintf("and %d more", s.Uses.More))
		}
		if unknown = append(unknown, s.Uses.Unknown...); len(uses) > 0 {
			rows = append(rows, []any{"uses", strings.Join(uses, ", ")})
		}
	}
	s.table(nil, rows)
	s.end(len(rows), s.State.More, withoutRepeats(unknown), "")
}

func withoutRepeats(texts []string) (distinct []string) {
	seen := map[string]bool{}
	for _, text := range texts {
		if !seen[text] {
			seen[text], distinct = true, append(distinct, text)
		}
	}
	return distinct
}

func (s screen) pods() {
	if s.Pods == nil {
		return
	}
	s.heading("Pods")
	header := []string{"NAME", "READY", "STATUS", "RESTARTS", "AGE", "NODE"}
	var rows [][]any
	for _, p := range s.Pods.Items {
		row := []any{p.Name, fmt.Sprintf("%d/%d", p.Ready, p.Containers), p.Status, p.Restarts, ago(p.Created, s.now), output.OrNone(p.Node)}
		if s.Subject.Namespace == "" { // they are on this node
			header[len(header)-1], row[len(row)-1] = "NAMESPACE", p.Namespace
		}
		rows = append(rows, row)
	}
	s.table(header, rows)
	s.end(len(rows), s.Pods.More, s.Pods.Unknown, "There are none.")
}

func (s screen) events() {
	if s.Events == nil {
		return
	}
	s.heading("Warning events")
	var rows [][]any
	for _, e := range s.Events.Items {
		when := ago(e.Last, s.now) + " ago"
		if e.Count > 1 {
			when += fmt.Sprintf(" (x%d)", e.Count)
		}
		rows = append(rows, []any{when, e.Object, e.Reason, e.Message})
	}
	s.table(nil, rows)
	s.end(len(rows), s.Events.More, s.Events.Unknown, "The cluster has none.")
}

func (s screen) log() {
	log := s.Log
	if log == nil {
		return
	}
	title := fmt.Sprintf("Log of container %s in pod %s", log.Container, log.Pod)
	if log.Ended != "" {
		title += ", which ended with " + log.Ended
	}
	if log.Earlier {
		title += fmt.Sprintf(", last %s", count(len(log.Lines), "line"))
	}
	s.heading("%s", title)
	// The bar keeps a line of the log from passing for one of the gateway's.
	for _, line := range log.Lines {
		s.line("| %s", strings.ReplaceAll(line, "\t", "    "))
	}
	s.end(len(log.Lines), 0, log.Unknown, "It is empty.")
}

func (s screen) changes() {
	part := s.Changes
	s.heading("Changes")
	var rows [][]any
	began := "it began"
	if len(s.Problems.Items) > 0 && s.Problems.Items[0].MayBeOlder {
		began = "it was seen"
	}
	for i, c := range part.Items {
		when := ago(c.Time, s.now) + " ago"
		if i < part.Before {
			when = ago(c.Time, s.Problems.Items[0].Since) + " before " + began
		} else if len(s.Problems.Items) > 0 {
			when = ago(s.Problems.Items[0].Since, c.Time) + " after " + began
		}
		rows = append(rows, []any{when, c.Object, c.Author(), summary(c, rowFields, rowValueLength)})
	}
	s.table(nil, rows)
	switch begins := part.Since.Local().Format(time.RFC3339); {
	case part.More > 0:
		s.line(`... and more, which "fleetgate changes" lists`)
	case part.Since.IsZero(), len(rows) == 0 && len(part.Unknown) > 0:
	case len(rows) == 0:
		s.line("None was found in the history, which begins at %s.", begins)
	case part.Before == 0 && len(s.Problems.Items) > 0:
		s.line("None before %s was found in the history, which begins at %s.", began, begins)
	}
	s.end(len(rows), 0, part.Unknown, "")
}

func (s screen) comparison() {
	c := s.Comparison
	if c == nil {
		return
	}
	title, none := "Differences from healthy copies", "No other cluster has a healthy "+c.Object+" that you may see."
	if len(c.Healthy) > 0 {
		title, none = fmt.Sprintf("Differences from the healthy %s in %s", c.Object, fleet.NameFirst(c.Healthy, namedClusters)), "There are none."
	}
	if c.MoreHealthy > 0 {
		title += fmt.Sprintf(" (%d more were not compared)", c.MoreHealthy)
	}
	s.heading("%s", title)
	var rows [][]any
	for _, d := range c.Items {
		rows = append(rows, []any{d.Object, describeDifference(d)})
	}
	s.table(nil, rows)
	s.end(len(rows), c.More, c.Unknown, none)
	if len(c.Troubled) > 0 {
		s.line("It is not healthy in %s.", fleet.NameFirst(c.Troubled, namedClusters))
	}
}

func describeDifference(d fleet.Difference) string {
	there, path := fleet.NameFirst(d.Clusters, namedClusters), d.Path
	if d.Line > 0 {
		path += fmt.Sprint(" line ", d.Line)
	}
	switch hidden := strconv.Quote(fleet.HiddenValue); {
	case d.Path == "" && d.MissingHere:
		return "is missing here, and exists in " + there
	case d.Path == "":
		return "exists here, and is missing in " + there
	case d.Long, string(d.From) == hidden && string(d.To) == hidden:
		return fmt.Sprintf("%s: differs from %s", path, there)
	}
	here, healthy := showValue(d.To), showValue(d.From)
	if here == healthy { // only the type differs
		here, healthy = string(d.To), string(d.From)
	}
	return fmt.Sprintf("%s: %s here, and %s in %s", path, here, healthy, there)
}
