package search

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

// count prints the sum of the types' counts. Like listAll, it fails at the end if that is incomplete.
func (s *search) count(ctx context.Context, types viewclient.Types) error {
	params := s.Filter()
	for name, keys := range map[string]string{fleet.CountByParameter: s.CountBy, fleet.SumParameter: s.Sum} {
		if keys != "" {
			params.Set(name, keys)
		}
	}
	var all []fleet.Counts
	var omitted omissions
	for _, t := range types {
		s.progress.Set("Counting " + t.String())
		var counts fleet.Counts
		notes, err := s.client.Get(ctx, viewclient.Request{Path: t.Path(s.Namespace), Params: params, Accept: viewclient.Objects}, &counts)
		if concernsOneType(err) {
			omitted.refuse(t, withGaps(err, notes))
			continue
		} else if err != nil {
			return withGaps(err, notes)
		}
		if counts.Kind != fleet.CountsKind || s.Sum != "" && len(counts.Summed) == 0 {
			return errors.New("the gateway has not sent these counts; it may be older than this program")
		}
		s.warn(t, notes.Warnings...)
		omitted.add(notes)
		all = append(all, counts)
	}
	if len(all) == 0 {
		return omitted.err()
	}
	sum, err := addUp(all)
	if err != nil {
		return fmt.Errorf("read the gateway's answer: %w", err)
	}
	return errors.Join(s.flush(s.printCounts(sum, omitted.coverage())), omitted.err())
}

// addUp merges the counts of several types.
func addUp(all []fleet.Counts) (_ fleet.Counts, err error) {
	sum, places := all[0], map[string]int{}
	sum.ResourceVersion, sum.Items = "", []fleet.Count{}
	add := func(to, from []fleet.Sum) {
		for i := 0; i < min(len(to), len(from)) && err == nil; i++ {
			to[i], err = to[i].Plus(from[i])
		}
	}
	for n, counts := range all {
		if n > 0 {
			sum.Total, sum.Failed = sum.Total+counts.Total, sum.Failed+counts.Failed
			add(sum.Sums, counts.Sums)
		}
		for _, item := range counts.Items {
			id := fmt.Sprintf("%q", item.KeyValues())
			if i, known := places[id]; known {
				sum.Items[i].Count += item.Count
				add(sum.Items[i].Sums, item.Sums)
			} else {
				places[id], sum.Items = len(sum.Items), append(sum.Items, item)
			}
		}
	}
	sum.Sort()
	return sum, err
}

// readable rounds a quantity that has too many digits to take in, as sums of memory do.
func readable(sum fleet.Sum) string {
	const mostDigits, units = 5, "KMGTPE"
	digits := strings.TrimRight(sum.Quantity, units+"ik")
	amount, _ := sum.Value.Float64()
	if len(digits) <= mostDigits || strings.Trim(digits, "0123456789") != "" {
		return sum.String()
	}
	unit := 0
	for amount /= 1024; amount >= 1024 && unit < len(units)-1; unit++ {
		amount /= 1024
	}
	return fmt.Sprintf("~%.1f%ci", amount, units[unit])
}

func (s *search) printCounts(counts fleet.Counts, coverage fleet.Coverage) error {
	if s.structured() {
		return safetext.Encode(s.out, s.Output, struct {
			fleet.Counts
			fleet.Coverage
		}{counts, coverage})
	}
	keys := counts.Keys()
	var rows output.Rows
	for _, name := range slices.Concat(keys, []string{"count"}, counts.Summed) {
		rows.Header = append(rows.Header, strings.ToUpper(name))
	}
	for _, item := range counts.Rows() {
		var row []any
		for _, value := range item.KeyValues()[:min(len(keys), len(item.KeyValues()))] {
			row = append(row, output.OrNone(value))
		}
		row = append(row, item.Count)
		for _, sum := range item.Sums {
			if s.Output == "csv" { // a spreadsheet can add up numbers, but no quantities
				row = append(row, sum.Value)
			} else {
				row = append(row, readable(sum))
			}
		}
		rows.Add(row...)
	}
	if s.Output == "csv" {
		return rows.WriteCSV(s.out, coverage.Gaps)
	}
	new(output.Grid).Write(s.out, rows.Header, rows.Cells)
	output.WriteGaps(s.out, coverage.Gaps)
	return nil
}
