package view

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
)

// lateStart is how long after the start of a window the record of a cluster must begin for that to be worth a word.
const lateStart = time.Minute

// ChangeGaps say where changes may be missing.
type ChangeGaps struct {
	// Causes has one for each type, as RESOURCE.GROUP, of each cluster that has a gap. The type is "" where all have
	// one, and the cluster is "" for the gateway's own Clusters.
	Causes map[string]map[string]string
	// Late has the clusters of which some type was first recorded well within the window, and when.
	Late map[string]time.Time
}

// Gaps returns those of the changes up to a time.
func (c *Changes) Gaps(ctx context.Context, until time.Time) ChangeGaps {
	gaps, types := ChangeGaps{Causes: map[string]map[string]string{}, Late: map[string]time.Time{}}, map[string]int{}
	add := func(cluster string, t *history.Type, cause string) {
		if gaps.Causes[cluster] == nil {
			gaps.Causes[cluster] = map[string]string{}
		}
		gaps.Causes[cluster][t.GVR.GroupResource().String()] = cause
	}
	look := func(cluster string, s history.Stream) {
		types[cluster]++
		found, began := c.Interruptions(s, until)
		if len(found) > 0 {
			add(cluster, s.Type, describeInterruptions(found))
		}
		if began.Sub(c.Since) > lateStart && began.After(gaps.Late[cluster]) {
			gaps.Late[cluster] = began
		}
	}
	records := map[*cache.Member]*history.Cluster{}
	for record, m := range c.members {
		records[m] = record
	}
	for t, rd := range c.reads {
		if isClusters(t) {
			look("", history.Stream{Type: t, Cluster: c.Cluster(member.Identity{})})
			continue
		}
		for _, m := range rd.readable() {
			look(m.Name, history.Stream{Type: t, Cluster: records[m]})
			if gap, refuses := rd.refusesNow(m); refuses {
				add(m.Name, t, gap.Cause())
			}
		}
		for _, gap := range rd.withUnreviewed(nil) {
			add(gap.Cluster, t, gap.Cause())
		}
	}
	for _, s := range c.Recorded() {
		if rd := c.reads[s.Type]; rd != nil && c.members[s.Cluster] == nil && rd.hasLeft(ctx, s.Cluster) {
			add(s.Cluster.Name, s.Type, removedSince)
		}
	}
	for cluster, causes := range gaps.Causes {
		if cluster != "" && len(causes) >= types[cluster] {
			first := slices.Min(slices.Collect(maps.Values(causes)))
			gaps.Causes[cluster] = map[string]string{"": first}
		}
	}
	return gaps
}

func describeInterruptions(all []history.Interruption) string {
	first, last := all[0], all[len(all)-1]
	what := describeState(cache.Status{State: first.State})
	if len(all) > 1 {
		what = fmt.Sprintf("interrupted %d times", len(all))
	}
	return fmt.Sprintf("%s from %s to %s", what, first.From.Format(time.RFC3339), last.To.Add(time.Second-1).Format(time.RFC3339))
}
