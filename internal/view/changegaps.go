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

// manyTypes is from how many on the gaps of a cluster are told as one.
const manyTypes = 8

// ChangeGaps say where changes may be missing. They have a cause for each type, as RESOURCE.GROUP, of each cluster that has a
// gap. The type is "" where all or many have one, and the cluster is "" for the gateway's own Clusters.
type ChangeGaps map[string]map[string]string

// Gaps returns those of the changes up to a time.
func (c *Changes) Gaps(ctx context.Context, until time.Time) ChangeGaps {
	gaps, types := ChangeGaps{}, map[string]int{}
	add := func(cluster string, t *history.Type, cause string) {
		if gaps[cluster] == nil {
			gaps[cluster] = map[string]string{}
		}
		gaps[cluster][t.GVR.GroupResource().String()] = cause
	}
	look := func(cluster string, s history.Stream) {
		types[cluster]++
		if found := c.Interruptions(s, until); len(found) > 0 {
			add(cluster, s.Type, describeInterruptions(found, until))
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
	for cluster, causes := range gaps {
		if cluster != "" && len(causes) >= min(types[cluster], manyTypes) {
			first := slices.Min(slices.Collect(maps.Values(causes)))
			gaps[cluster] = map[string]string{"": first}
		}
	}
	return gaps
}

func describeInterruptions(all []history.Interruption, until time.Time) string {
	first, last := all[0], all[len(all)-1]
	what := describeState(cache.Status{State: first.State})
	if len(all) > 1 {
		what = fmt.Sprintf("interrupted %d times", len(all))
	}
	if !last.To.Before(until) {
		return fmt.Sprintf("%s since %s", what, first.From.Format(time.RFC3339))
	}
	return fmt.Sprintf("%s from %s to %s", what, first.From.Format(time.RFC3339), last.To.Add(time.Second-1).Format(time.RFC3339))
}
