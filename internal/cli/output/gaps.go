package output

import (
	"bufio"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

const (
	incomplete = "INCOMPLETE: "
	// maxGapLines keeps the outage of a large fleet from burying the answer.
	maxGapLines = 20
)

// gapLines returns a line for each of the first gaps.
func gapLines(gaps []fleet.ReportGap) (lines []string) {
	for _, gap := range gaps[:min(len(gaps), maxGapLines)] {
		lines = append(lines, gap.String())
	}
	if len(gaps) > maxGapLines {
		var clusters []string
		for _, gap := range gaps[maxGapLines:] {
			clusters = append(clusters, gap.Clusters...)
		}
		lines = append(lines, "-o json has further gaps, in "+fleet.NameSome(clusters))
	}
	return lines
}

// WriteGaps ends a table with what it lacks, so that a saved copy says so too.
func WriteGaps(out *bufio.Writer, gaps []fleet.ReportGap) {
	for _, line := range gapLines(gaps) {
		_, _ = out.WriteString(incomplete + safetext.Line(line) + "\n")
	}
}

// WriteGaps ends a sheet of some columns with one row that says what it lacks.
func (s Sheet) WriteGaps(columns int, gaps []fleet.ReportGap) error {
	if len(gaps) == 0 {
		return nil
	}
	row := make([]any, max(columns, 1))
	row[0] = incomplete + strings.Join(gapLines(gaps), "; ")
	return s.Write(nil, [][]any{row})
}
