package search

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

// omissions are the missing clusters and the failures of --where in some replies.
type omissions struct {
	gaps     fleet.Gaps
	failures fleet.Failures
}

func (o *omissions) add(notes viewclient.Notes) {
	o.gaps.Unnamed = o.gaps.Unnamed || notes.Gaps.Unnamed
	o.gaps.Clusters = slices.Compact(slices.Sorted(slices.Values(append(o.gaps.Clusters, notes.Gaps.Clusters...))))
	o.failures = fleet.Failures{Count: o.failures.Count + notes.Failures.Count, First: cmp.Or(o.failures.First, notes.Failures.First)}
}

// err describes the omissions, or returns nil if there are none.
func (o omissions) err() error {
	var causes []string
	switch {
	case o.gaps.Unnamed:
		causes = append(causes, `any cluster may be missing or out of date (see "fleetgate status")`)
	case len(o.gaps.Clusters) > 0:
		causes = append(causes, fmt.Sprintf("%s may be missing or out of date (-l '%s notin (...)' leaves clusters out)", strings.Join(o.gaps.Clusters, ", "), fleet.ClusterLabel))
	}
	if o.failures.Count > 0 {
		causes = append(causes, o.failures.String())
	}
	if len(causes) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s", errIncomplete, strings.Join(causes, "; "))
}

var errIncomplete = errors.New("the result is incomplete")

// withGaps adds to a refusal the clusters that could not be asked.
func withGaps(refusal error, notes viewclient.Notes) error {
	if notes.Gaps.Empty() {
		return refusal
	}
	return fmt.Errorf("%w; %w", refusal, omissions{gaps: notes.Gaps}.err())
}
