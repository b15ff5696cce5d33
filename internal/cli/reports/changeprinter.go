package reports

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/diff"
)

// A row of a plain table has so many fields, and no value that is longer than this.
const rowFields, rowValueLength = 3, 120

// changePrinter prints changes as they come, page by page.
type changePrinter struct {
	format string
	out    *bufio.Writer
	// namespaces and dates add those to a table. stream says that there is no last page.
	namespaces, dates, stream bool

	grid    output.Grid
	headed  bool
	printed int
}

// holdsAll reports whether the format is one document, which finish writes.
func (p *changePrinter) holdsAll() bool {
	return !p.stream && (p.format == "json" || p.format == "yaml")
}

func (p *changePrinter) print(changes []fleet.Change) (err error) {
	p.printed += len(changes)
	switch p.format {
	case "table", "wide":
		if len(changes) > 0 {
			header, rows := p.rows(changes)
			p.grid.Write(p.out, header, rows)
		}
	case "csv":
		err = output.NewSheet(p.out).Write(p.rows(changes))
	default:
		for _, c := range changes {
			err = cmp.Or(err, p.printOne(c))
		}
	}
	return p.flush(err)
}

func (p *changePrinter) printOne(c fleet.Change) error {
	switch p.format {
	case "json":
		line, err := json.Marshal(c)
		_, _ = p.out.Write(append(safetext.JSON(line), '\n'))
		return err
	case "yaml":
		_, _ = p.out.WriteString("---\n")
		return safetext.Encode(p.out, p.format, c)
	}
	safetext.Say(p.out, "# %s  %s  %s  %s  %s", c.Time.Local().Format(time.RFC3339), c.Cluster, strings.TrimPrefix(c.Namespace+" "+c.Object, " "), c.Author(), summary(c, 0, 0))
	if c.Before+c.After != "" {
		writeUnified(p.out, "before", "after", c.Before, c.After)
	}
	return p.out.WriteByte('\n')
}

// writeUnified shows both texts whole if they differ in too much to be matched line by line.
func writeUnified(out *bufio.Writer, from, to, before, after string) {
	text, ok := diff.Unified(fleet.Variant{Clusters: []string{from}, YAML: before}, fleet.Variant{Clusters: []string{to}, YAML: after})
	if !ok {
		text = diff.Replacement(from, to, before, after)
	}
	for line := range strings.Lines(text) {
		safetext.Say(out, "%s", strings.TrimSuffix(line, "\n"))
	}
}

// finish ends the output with what it lacks.
func (p *changePrinter) finish(all fleet.ChangeList) (err error) {
	switch {
	case p.holdsAll():
		err = safetext.Encode(p.out, p.format, all)
	case p.format == "csv":
		err = output.NewSheet(p.out).WriteGaps(len(p.header()), all.Gaps)
	default:
		output.WriteGaps(p.out, all.Gaps)
	}
	return p.flush(err)
}

func (p *changePrinter) flush(err error) error {
	if err := cmp.Or(err, p.out.Flush()); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

func (p *changePrinter) header() []string {
	if p.namespaces || p.format == "csv" {
		return []string{"TIME", "CLUSTER", "NAMESPACE", "OBJECT", "BY", "CHANGE"}
	}
	return []string{"TIME", "CLUSTER", "OBJECT", "BY", "CHANGE"}
}

// rows returns a header only the first time.
func (p *changePrinter) rows(changes []fleet.Change) (header []string, rows [][]any) {
	if !p.headed {
		header, p.headed = p.header(), true
	}
	for _, c := range changes {
		at, what := c.Time.Local().Format(time.RFC3339), summary(c, len(c.Fields), 0)
		switch {
		case p.format == "csv":
			at = c.Time.UTC().Format(time.RFC3339)
		case p.format == "table" && p.dates:
			at, what = c.Time.Local().Format("2006-01-02T15:04:05"), summary(c, rowFields, rowValueLength)
		case p.format == "table":
			at, what = c.Time.Local().Format(time.TimeOnly), summary(c, rowFields, rowValueLength)
		}
		row := []any{at, c.Cluster}
		if p.namespaces || p.format == "csv" {
			row = append(row, output.OrNone(c.Namespace))
		}
		rows = append(rows, append(row, c.Object, c.Author(), what))
	}
	return header, rows
}

// DescribeChange says in one line what a change did, with all its fields and their shorter values.
func DescribeChange(c fleet.Change) string { return summary(c, len(c.Fields), 2*rowValueLength) }

func beginsDeletion(c fleet.Change) bool {
	return slices.ContainsFunc(c.Fields, func(f fleet.FieldChange) bool { return f.Path == "metadata.deletionTimestamp" && f.From == nil })
}

// summary says what a change did, with its first fields. A valueLength of zero cuts no value.
func summary(c fleet.Change, fields, valueLength int) string {
	var parts []string
	if beginsDeletion(c) {
		c.Action, c.Fields, c.MoreFields = "deletion began", nil, 0
	}
	if verb := map[fleet.ChangeAction]string{fleet.Created: "opened", fleet.Deleted: "closed"}[c.Action]; c.Problem != "" && verb != "" {
		parts = []string{verb + ", " + c.Problem}
	}
	for _, f := range c.Fields[:min(fields, len(c.Fields))] {
		from, to := showValue(f.From), showValue(f.To)
		if from == to { // only the type differs
			from, to = string(f.From), string(f.To)
		}
		if f.Line > 0 {
			f.Path += fmt.Sprint(" line ", f.Line)
		}
		if f.Long || valueLength > 0 && max(len(from), len(to)) > valueLength {
			parts = append(parts, f.Path+": changed")
		} else {
			parts = append(parts, fmt.Sprintf("%s: %s -> %s", f.Path, from, to))
		}
	}
	if more := len(c.Fields) - len(parts) + c.MoreFields; len(parts) == 0 {
		parts = []string{strings.ToLower(string(c.Action))}
	} else if more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	if c.AfterGap {
		return "(during a gap) " + strings.Join(parts, ", ")
	}
	return strings.Join(parts, ", ")
}

// showValue leaves the quotes off a text that is one plain word, or holds a JSON object.
func showValue(value json.RawMessage) string {
	var text string
	if len(value) == 0 {
		return "<none>"
	} else if json.Unmarshal(value, &text) == nil && text != "" && (!strings.ContainsAny(text, " ,\"<\n\t") || text[0] == '{' && json.Valid([]byte(text))) {
		return text
	}
	return string(value)
}
