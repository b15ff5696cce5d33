package search

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/view"
)

// lack is what keeps some replies from being the whole answer.
type lack struct {
	gaps     fleet.Gaps
	failures fleet.Failures
}

func (l *lack) add(notes view.Notes) {
	l.gaps.Unnamed = l.gaps.Unnamed || notes.Gaps.Unnamed
	l.gaps.Clusters = slices.Compact(slices.Sorted(slices.Values(append(l.gaps.Clusters, notes.Gaps.Clusters...))))
	l.failures = fleet.Failures{Count: l.failures.Count + notes.Failures.Count, First: cmp.Or(l.failures.First, notes.Failures.First)}
}

// err returns nil if nothing is lacking.
func (l lack) err() error {
	var causes []string
	switch {
	case l.gaps.Unnamed:
		causes = append(causes, `any cluster may be missing or out of date (see "fleetgate status")`)
	case len(l.gaps.Clusters) > 0:
		causes = append(causes, fmt.Sprintf("%s may be missing or out of date (-l '%s notin (...)' leaves clusters out)", strings.Join(l.gaps.Clusters, ", "), fleet.ClusterLabel))
	}
	if l.failures.Count > 0 {
		causes = append(causes, l.failures.String())
	}
	if len(causes) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s", errIncomplete, strings.Join(causes, "; "))
}

var errIncomplete = errors.New("the result is incomplete")

// besideGaps adds to a refusal the clusters that had no say in it.
func besideGaps(refusal error, notes view.Notes) error {
	if notes.Gaps.Empty() {
		return refusal
	}
	return fmt.Errorf("%w; %w", refusal, lack{gaps: notes.Gaps}.err())
}
