package main

import (
	"fmt"
	"html"
	"strings"
)

// chart draws a panel of bars for each row whose ratio has been judged. Each panel has a linear
// scale of its own that starts at zero.
func (r *report) chart() string {
	const width, panel, labels, bars, line = 900, 440, 130, 210, 19
	var body strings.Builder
	text := func(x, y int, style, content string) {
		fmt.Fprintf(&body, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, style, html.EscapeString(content))
	}
	y := 10
	for _, s := range r.Sections {
		drawn, height := 0, 0
		for _, row := range s.Rows {
			if row.Ratio == nil || row.Met == nil {
				continue
			}
			if drawn == 0 {
				text(15, y+20, `font-size="15" font-weight="bold"`, s.Title)
				y += 34
			}
			if drawn%2 == 0 {
				y, height = y+height, 0
			}
			x, longest, better := 15+drawn%2*panel, 0.0, " (less is better)"
			if row.Target.AtLeast {
				better = " (more is better)"
			}
			text(x, y+13, `font-weight="bold"`, strings.ReplaceAll(row.Name, "`", "")+better)
			for _, f := range row.Figures {
				longest = max(longest, f.Value)
			}
			for i, f := range row.Figures {
				top, length, fill := y+(i+1)*line+2, max(1, int(f.Value/longest*bars)), "#afb8c1"
				if i == 0 {
					fill = "#0969da"
				}
				text(x+labels-8, top+11, `text-anchor="end"`, f.Of)
				fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"14\" fill=\"%s\"/>\n", x+labels, top, length, fill)
				text(x+labels+length+6, top+11, "", row.amount(f.Value))
			}
			drawn, height = drawn+1, max(height, (len(row.Figures)+2)*line)
		}
		y += height
	}
	text(15, y+12, `fill="#57606a"`, r.Date+", on "+r.Machine)
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Fleetgate's benchmark</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+26, &body)
}
