package search

import (
	"bufio"
	"cmp"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

// layout says what a row shows beside the type's main columns.
type layout struct {
	wide, namespace, event bool
	// The type is a column of its own, or a prefix of the name.
	kind, prefix bool
	// columns, if set, are those that the gateway was asked for.
	columns []column
	// keepsCase leaves the headings as the keys of an object.
	keepsCase bool
}

// row returns an item's cells, which are JSON values, and their headings.
func (l layout) row(t viewclient.Type, it item) (header []string, cells []any) {
	add := func(heading string, named bool, cell any) {
		if !named && !l.keepsCase {
			heading = strings.ToUpper(heading)
		}
		for slices.Contains(header, heading) { // CSV finds cells by their headings
			heading += "_"
		}
		header, cells = append(header, heading), append(cells, cell)
	}
	cell := func(i int) any {
		if i < len(it.cells) {
			return it.cells[i]
		}
		return nil
	}
	if l.event {
		add("event", false, string(it.event))
	}
	ownName := slices.ContainsFunc(l.columns, column.isName)
	if l.kind || l.prefix && ownName {
		add("type", false, t.String())
	}
	if l.namespace && t.Namespaced && !ownName {
		add("namespace", false, it.meta.Namespace)
	}
	if l.prefix && !ownName {
		add("name", false, t.Prefix()+it.meta.Name)
	} else if !ownName {
		add("name", false, it.meta.Name)
	}
	ownCluster := slices.ContainsFunc(l.columns, column.isCluster)
	for i, column := range l.columns {
		if column.isName() && !ownCluster { // only the full name tells the copies apart
			add(column.heading, column.named, it.meta.Name)
		} else if column.heading != fleet.NamespaceKey || !slices.ContainsFunc(header, func(h string) bool { return strings.EqualFold(h, column.heading) }) {
			add(column.heading, column.named, cell(i))
		}
	}
	for i, column := range it.columns {
		if isName := strings.EqualFold(column.Name, "name") && column.Format == "name"; len(l.columns) == 0 && !isName && (column.Priority <= 0 || l.wide) {
			add(column.Name, false, cell(i))
		}
	}
	return header, cells
}

// tablePrinter starts a new table whenever the headings change.
type tablePrinter struct {
	layout
	out    *bufio.Writer
	header []string
	last   *output.Grid
	grids  map[string]*output.Grid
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
		g = &output.Grid{}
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
	g.Write(p.out, header, rows)
	return nil
}

// listed leaves a type's own table as kubectl prints it.
func (p *tablePrinter) listed(gaps []fleet.ReportGap) error {
	if len(p.columns) > 0 {
		output.WriteGaps(p.out, gaps)
	}
	return nil
}

// csvPrinter writes one header. It holds the first lists of several types back, to know all their columns.
type csvPrinter struct {
	layout
	sheet   output.Sheet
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
	return p.listed(nil)
}

func (p *csvPrinter) listed(gaps []fleet.ReportGap) error {
	header, rows := p.header, p.rows
	if p.begun {
		header = nil
	}
	for i, row := range rows {
		rows[i] = append(row, make([]any, len(p.header)-len(row))...)
	}
	p.holding, p.begun, p.rows = false, true, nil
	return cmp.Or(p.sheet.Write(header, rows), p.sheet.WriteGaps(len(p.header), gaps))
}
