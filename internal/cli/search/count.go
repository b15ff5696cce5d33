package search

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

// count prints the sum of the types' counts. Like listAll, it fails at the end if that is incomplete.
func (s *search) count(ctx context.Context, types viewclient.Types) error {
	params := s.filter()
	params.Set(fleet.CountByParameter, keys(s.CountBy))
	sum := fleet.Counts{By: keys(s.CountBy), Items: []fleet.Count{}}
	byValue := map[string]int{}
	var omitted omissions
	var refusals []error
	for _, t := range types {
		var counts fleet.Counts
		notes, err := s.client.Get(ctx, viewclient.Request{Path: t.Path(s.Namespace), Params: params, Accept: viewclient.Objects}, &counts)
		if concernsOneType(err) {
			refusals = append(refusals, withGaps(err, notes))
			continue
		} else if err != nil {
			return withGaps(err, notes)
		}
		if counts.Kind != fleet.CountsKind {
			return fmt.Errorf("the gateway sent a %q in place of counts; it may be older than this program", counts.Kind)
		}
		s.warn(t, notes.Warnings...)
		omitted.add(notes)
		sum.TypeMeta, sum.Total, sum.Failed = counts.TypeMeta, sum.Total+counts.Total, sum.Failed+counts.Failed
		for _, c := range counts.Items {
			byValue[c.Value] += c.Count
		}
	}
	if len(refusals) == len(types) {
		return errors.Join(refusals...)
	}
	for value, count := range byValue {
		sum.Items = append(sum.Items, fleet.Count{Value: value, Count: count})
	}
	slices.SortFunc(sum.Items, func(a, b fleet.Count) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Value, b.Value)) })
	return errors.Join(append(refusals, s.flush(s.printCounts(sum)), omitted.err())...)
}

func (s *search) printCounts(counts fleet.Counts) error {
	if s.wholeObjects() {
		return safetext.Encode(s.out, s.Output, counts)
	}
	header := []string{strings.ToUpper(counts.By), "COUNT"}
	var rows [][]any
	for _, c := range counts.Items {
		var value any
		if c.Value != "" {
			value = c.Value
		}
		rows = append(rows, []any{value, json.Number(strconv.Itoa(c.Count))})
	}
	if s.Output == "csv" {
		return newSheet(s.out).write(header, rows)
	}
	new(grid).write(s.out, header, rows)
	return nil
}
