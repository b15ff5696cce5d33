package diff

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// maxLines bounds the lines from the first difference to the last, since matching them takes quadratic time.
const contextLines, maxLines = 3, 5000

// Unified returns the unified diff of two variants, with their clusters in place of file names. It returns false if
// one has no YAML, or if they differ over too many lines.
func Unified(from, to fleet.Variant) (string, bool) {
	a, b := slices.Collect(strings.Lines(from.YAML)), slices.Collect(strings.Lines(to.YAML))
	head, tail := commonEnds(a, b)
	head, tail = max(head-contextLines, 0), max(tail-contextLines, 0)
	if a, b = a[head:len(a)-tail], b[head:len(b)-tail]; min(len(a), len(b)) == 0 || max(len(a), len(b)) > maxLines {
		return "", false
	}
	// The library's own printer cannot number lines from an offset.
	var text strings.Builder
	fmt.Fprintf(&text, "--- %s\n+++ %s\n", fleet.NameSome(from.Clusters), fleet.NameSome(to.Clusters))
	write := func(mark string, lines []string) {
		for _, line := range lines {
			text.WriteString(mark + line)
		}
	}
	for _, hunk := range difflib.NewMatcher(a, b).GetGroupedOpCodes(contextLines) {
		first, last := hunk[0], hunk[len(hunk)-1]
		fmt.Fprintf(&text, "@@ -%d,%d +%d,%d @@\n", head+first.I1+1, last.I2-first.I1, head+first.J1+1, last.J2-first.J1)
		for _, op := range hunk {
			if op.Tag == 'e' {
				write(" ", a[op.I1:op.I2])
			} else {
				write("-", a[op.I1:op.I2])
				write("+", b[op.J1:op.J2])
			}
		}
	}
	return text.String(), true
}

// commonEnds counts the lines that two texts share at their start, and then at their end.
func commonEnds(a, b []string) (head, tail int) {
	for head < min(len(a), len(b)) && a[head] == b[head] {
		head++
	}
	for head+tail < min(len(a), len(b)) && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	return head, tail
}

// Replacement returns the unified diff that takes all lines of one text out, and puts those of another in. Either may be empty.
func Replacement(fromName, toName, from, to string) string {
	a, b := strings.Count(from, "\n"), strings.Count(to, "\n")
	var text strings.Builder
	fmt.Fprintf(&text, "--- %s\n+++ %s\n@@ -%d,%d +%d,%d @@\n", fromName, toName, min(a, 1), a, min(b, 1), b)
	for line := range strings.Lines(from) {
		text.WriteString("-" + line)
	}
	for line := range strings.Lines(to) {
		text.WriteString("+" + line)
	}
	return text.String()
}

// NamePaths lists the paths at which a variant differs, and says so if those may not be all.
func NamePaths(v fleet.Variant) string {
	if len(v.Paths) < MaxPaths {
		return strings.Join(v.Paths, ", ")
	}
	return strings.Join(v.Paths, ", ") + " and perhaps more"
}
