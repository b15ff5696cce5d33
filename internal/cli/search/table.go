package search

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

// layout says what a row shows beside the type's main columns.
type layout struct {
	wide, namespace, event bool
	// The type is a column of its own, or a prefix of the name.
	kind, prefix bool
}

// row returns an item's cells, which are JSON values, and their headings.
func (l layout) row(t viewclient.Type, it item) (header []string, cells []any) {
	add := func(heading string, cell any) { header, cells = append(header, heading), append(cells, cell) }
	if l.event {
		add("EVENT", string(it.event))
	}
	if l.kind {
		add("TYPE", t.String())
	}
	if l.namespace && t.Namespaced {
		add("NAMESPACE", it.meta.Namespace)
	}
	name := it.meta.Name
	if l.prefix {
		name = t.Prefix() + name
	}
	add("NAME", name)
	for i, column := range it.columns {
		heading := strings.ToUpper(column.Name)
		if heading == "NAME" && column.Format == "name" || column.Priority > 0 && !l.wide {
			continue
		}
		for slices.Contains(header, heading) { // CSV finds cells by their headings
			heading += "_"
		}
		if i < len(it.cells) {
			add(heading, it.cells[i])
		} else {
			add(heading, nil)
		}
	}
	return header, cells
}

func cellText(cell any) string {
	switch cell := cell.(type) {
	case nil:
		return ""
	case string:
		return cell
	}
	data, _ := json.Marshal(cell) // it came from JSON
	return string(data)
}

// tablePrinter starts a new table whenever the headings change.
type tablePrinter struct {
	layout
	out    *bufio.Writer
	header []string
	last   *grid
	grids  map[string]*grid
}

func (p *tablePrinter) print(t viewclient.Type, items []item) error {
	if len(items) == 0 {
		return nil
	}
	var header []string
	rows := make([][]any, len(items))
	for i, it := range items { // the items of one page or event share their columns
		header, rows[i] = p.row(t, it)
	}
	g := p.grids[t.String()]
	if g == nil {
		g = &grid{}
		p.grids[t.String()] = g
	}
	if g == p.last && slices.Equal(header, p.header) {
		header = nil
	} else {
		if p.last != nil {
			_ = p.out.WriteByte('\n')
		}
		p.last, p.header = g, header
	}
	g.write(p.out, header, rows)
	return nil
}

func (*tablePrinter) listed() error { return nil }

// grid aligns rows that come in batches. A column widens when it must, and never narrows.
type grid struct{ widths []int }

func (g *grid) write(out *bufio.Writer, header []string, rows [][]any) {
	const gap = 3
	var lines [][]string
	if header != nil {
		lines = append(lines, slices.Clone(header))
	}
	for _, row := range rows {
		line := make([]string, len(row))
		for i, cell := range row {
			line[i] = cellText(cell)
			if cell == nil {
				line[i] = "<none>"
			}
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
			g.widths[i] = max(g.widths[i], utf8.RuneCountInString(line[i]))
		}
	}
	for _, line := range lines {
		var text strings.Builder
		for i, cell := range line {
			text.WriteString(cell + strings.Repeat(" ", g.widths[i]+gap-utf8.RuneCountInString(cell)))
		}
		_, _ = out.WriteString(strings.TrimRight(text.String(), " ") + "\n")
	}
}

// csvPrinter writes one header. It holds the first lists of several types back, to know all their columns.
type csvPrinter struct {
	layout
	sheet   sheet
	holding bool
	header  []string
	begun   bool
	rows    [][]any
}

func (p *csvPrinter) print(t viewclient.Type, items []item) error {
	for _, it := range items {
		header, cells := p.row(t, it)
		for _, heading := range header {
			// A watch can bring new columns. They get a new header, since a cell must not be lost.
			if !slices.Contains(p.header, heading) {
				p.header, p.begun = append(p.header, heading), false
			}
		}
		row := make([]any, len(p.header))
		for i, heading := range header {
			row[slices.Index(p.header, heading)] = cells[i]
		}
		p.rows = append(p.rows, row)
	}
	if p.holding {
		return nil
	}
	return p.listed()
}

func (p *csvPrinter) listed() error {
	header, rows := p.header, p.rows
	if p.begun {
		header = nil
	}
	for i, row := range rows {
		rows[i] = append(row, make([]any, len(p.header)-len(row))...)
	}
	p.holding, p.begun, p.rows = false, true, nil
	return p.sheet.write(header, rows)
}

// sheet writes CSV whose text stays text in a spreadsheet.
type sheet struct {
	csv   *csv.Writer
	cells safetext.Cells
}

func newSheet(out io.Writer) sheet { return sheet{csv.NewWriter(out), safetext.NewCells()} }

func (s sheet) write(header []string, rows [][]any) error {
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
			record[i] = cellText(cell)
			switch cell.(type) {
			case json.Number, bool:
			default:
				record[i] = s.cells.Text(record[i])
			}
		}
		records = append(records, record)
	}
	return s.csv.WriteAll(records)
}
