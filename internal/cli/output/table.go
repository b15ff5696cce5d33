// Package output prints rows as a table or as CSV, says what an answer lacks, and shows progress on a terminal.
//
// A cell is a JSON value, or a Go string, integer or boolean. Text is escaped for where it goes.
package output

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// CellText joins a list with commas, as kubectl does. none stands for a value that is absent.
func CellText(cell any, none string) string {
	switch cell := cell.(type) {
	case nil:
		return none
	case string:
		return cell
	case []any:
		texts := make([]string, len(cell))
		for i, element := range cell {
			texts[i] = CellText(element, none)
		}
		return strings.Join(texts, ",")
	}
	data, _ := json.Marshal(cell) // cells are JSON values
	return string(data)
}

// OrNone returns a cell that is absent if the text is empty.
func OrNone(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// Grid aligns rows that come in batches. A column widens when it must, and never narrows.
type Grid struct{ widths []int }

// Write prints rows, after a header if there is one. out reports a failure when it is flushed.
func (g *Grid) Write(out *bufio.Writer, header []string, rows [][]any) {
	// One huge cell must not make all rows huge.
	const gap, maxWidth = 3, 200
	var lines [][]string
	if header != nil {
		lines = append(lines, slices.Clone(header))
	}
	for _, row := range rows {
		line := make([]string, len(row))
		for i, cell := range row {
			line[i] = CellText(cell, "<none>")
		}
		lines = append(lines, line)
	}
	if len(g.widths) == 0 && len(header) > 0 && header[0] == "EVENT" {
		g.widths = []int{len("MODIFIED")}
	}
	for _, line := range lines {
		for i := range line {
			line[i] = safetext.Line(line[i])
			if i == len(g.widths) {
				g.widths = append(g.widths, 0)
			}
			g.widths[i] = max(g.widths[i], min(utf8.RuneCountInString(line[i]), maxWidth))
		}
	}
	for _, line := range lines {
		var text strings.Builder
		for i, cell := range line {
			text.WriteString(cell + strings.Repeat(" ", gap+max(g.widths[i]-utf8.RuneCountInString(cell), 0)))
		}
		_, _ = out.WriteString(strings.TrimRight(text.String(), " ") + "\n")
	}
}

// Sheet writes CSV whose text stays text in a spreadsheet.
type Sheet struct {
	csv   *csv.Writer
	cells safetext.Cells
}

// NewSheet returns a Sheet that writes to out.
func NewSheet(out io.Writer) Sheet { return Sheet{csv.NewWriter(out), safetext.NewCells()} }

// Write writes rows, after a header if there is one.
func (s Sheet) Write(header []string, rows [][]any) error {
	var records [][]string
	if header != nil {
		records = append(records, nil)
		for _, heading := range header {
			records[0] = append(records[0], s.cells.Text(heading))
		}
	}
	for _, row := range rows {
		record := make([]string, len(row))
		for i, cell := range row {
			record[i] = CellText(cell, "")
			switch cell.(type) {
			case json.Number, int, bool:
			default:
				record[i] = s.cells.Text(record[i])
			}
		}
		records = append(records, record)
	}
	return s.csv.WriteAll(records)
}

// Rows are the whole of an answer, in a form that can be a table or CSV.
type Rows struct {
	Header []string
	Cells  [][]any
}

// Add appends a row.
func (r *Rows) Add(cells ...any) { r.Cells = append(r.Cells, cells) }

// WriteTable prints nothing if there are no rows.
func (r *Rows) WriteTable(out *bufio.Writer) {
	if len(r.Cells) > 0 {
		new(Grid).Write(out, r.Header, r.Cells)
	}
}

// WriteCSV prints the header even if there are no rows.
func (r *Rows) WriteCSV(out *bufio.Writer, gaps []fleet.ReportGap) error {
	sheet := NewSheet(out)
	if err := sheet.Write(r.Header, r.Cells); err != nil {
		return err
	}
	return sheet.WriteGaps(len(r.Header), gaps)
}
