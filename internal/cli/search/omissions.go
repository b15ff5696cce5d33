package search

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

// omissions are the missing clusters, the failures of --where, and the types that were refused, in some replies.
type omissions struct {
	gaps     fleet.Gaps
	failures fleet.Failures
	refusals []refusal
}

type refusal struct {
	resource string
	err      error
}

func (o *omissions) refuse(t viewclient.Type, err error) {
	o.refusals = append(o.refusals, refusal{t.String(), err})
}

// coverage returns the omissions as a report has them.
func (o omissions) coverage() fleet.Coverage {
	gaps := viewclient.Notes{Gaps: o.gaps, Failures: o.failures}.Coverage().Gaps
	for _, r := range o.refusals {
		gap := fleet.ReportGap{Types: []string{r.resource}, Reason: fleet.GapUnavailable, Message: r.err.Error()}
		if apierrors.IsForbidden(r.err) {
			gap.Reason = fleet.GapForbidden
		}
		gaps = append(gaps, gap)
	}
	return fleet.Coverage{Complete: len(gaps) == 0, Gaps: gaps}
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
	var all []error
	for _, r := range o.refusals {
		all = append(all, r.err)
	}
	if len(causes) > 0 {
		all = append(all, fmt.Errorf("%w: %s", errIncomplete, strings.Join(causes, "; ")))
	}
	return errors.Join(all...)
}

var errIncomplete = errors.New("the result is incomplete")

// withGaps adds to a refusal the clusters that could not be asked.
func withGaps(refusal error, notes viewclient.Notes) error {
	if notes.Gaps.Empty() {
		return refusal
	}
	return fmt.Errorf("%w; %w", refusal, omissions{gaps: notes.Gaps}.err())
}
