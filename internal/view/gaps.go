package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// maxNamed bounds the clusters that one message names. Clients and proxies cut long headers.
	maxNamed = 20
	// A gap of a ready member may still close by itself for this long, as after a cut watch.
	transientFor = 5 * time.Second
	// In a large fleet, the first reviews of a caller may take this long.
	reviewsTakeUpTo = 30 * time.Second
)

// A Gap is a cluster whose objects an answer lacks, or may show out of date.
type Gap struct {
	Cluster string
	// Status has one of the cache's states, or an access.Cause.
	cache.Status
	// Health is the cluster's when the gap was found.
	Health member.Health
	// Partial means that the answer has current objects of the cluster, though perhaps not all.
	Partial bool
	// Then is the cause of a gap in the past. Its Status has only a State, which is Stale if the answer has the last known objects.
	Then string
}

// Gaps say how an answer is incomplete. The zero value is a complete answer.
type Gaps struct {
	Items []Gap
	// Unnamed means that the gateway has not read all its sources of clusters yet, so that any
	// cluster may be missing.
	Unnamed bool
}

// Empty reports whether the answer is complete.
func (g Gaps) Empty() bool { return len(g.Items) == 0 && !g.Unnamed }

// String returns a sentence about the answer, or "" if it is complete.
func (g Gaps) String() string {
	switch {
	case g.Unnamed:
		return "the answer is incomplete: the gateway has not read all its sources of clusters yet"
	case len(g.Items) == 1:
		return "the answer is incomplete for 1 cluster: " + g.Describe()
	case len(g.Items) > 1:
		return fmt.Sprintf("the answer is incomplete for %d clusters: %s", len(g.Items), g.Describe())
	}
	return ""
}

// Describe lists the first clusters with their causes, as in "east (syncing for 2s), west (stale for 5m)".
func (g Gaps) Describe() string {
	var parts []string
	for _, gap := range g.Items[:min(len(g.Items), maxNamed)] {
		parts = append(parts, gap.String())
	}
	if len(g.Items) > maxNamed {
		parts = append(parts, fmt.Sprintf("and %d more", len(g.Items)-maxNamed))
	}
	return strings.Join(parts, ", ")
}

// String returns the cluster with its cause, as in "east (syncing for 2s)".
func (g Gap) String() string { return fmt.Sprintf("%s (%s)", g.Cluster, g.Cause()) }

// Cause says why the cluster is a gap, as in "syncing for 2s".
func (g Gap) Cause() string {
	if g.Then != "" {
		return g.Then
	}
	what := describeState(g.Status) + " for " + duration.HumanDuration(time.Since(g.Since))
	if g.State == fleet.Unchecked {
		what += fmt.Sprintf(": %.300s", g.Message)
	}
	if g.Health.Down() {
		what = fmt.Sprintf("unreachable for %s: %.80s", duration.HumanDuration(time.Since(g.Health.Since)), g.Health.Cause())
		if g.isStale() {
			what = "stale, " + what
		}
	}
	return what
}

// MayClose reports whether it is worth waiting for the gap to close, as it is during a cluster's first list or reviews.
func (g Gap) MayClose() bool {
	reviewing := (g.State == access.Unreviewed || g.State == access.Unfinished) && time.Since(g.Since) < reviewsTakeUpTo
	return !g.lasts() || reviewing && !g.Health.Down()
}

func (g Gap) isStale() bool { return g.State == fleet.Stale }

// lasts reports whether the gap is unlikely to close within seconds.
func (g Gap) lasts() bool {
	return g.Health.Down() || g.State != fleet.Syncing && time.Since(g.Since) > transientFor ||
		g.State == fleet.Refused || g.State == fleet.OtherVersion || g.State == fleet.Partial
}

// isNew reports whether the cluster's first list or reviews are under way.
func (g Gap) isNew() bool {
	return g.State == fleet.Syncing || (g.State == access.Unreviewed || g.State == access.Unfinished) && time.Since(g.Since) < transientFor
}

// unreachable describes a member that cannot be asked now.
func unreachable(m *cache.Member) Gap {
	health := m.Link.State().Health
	gap := Gap{Cluster: m.Name, Status: cache.Status{State: fleet.Unsynced, Message: health.Message, Since: health.Since}, Health: health}
	if health.Ready {
		gap.Since = time.Now()
	}
	return gap
}

// undiscovered returns the members whose types have never been read.
func undiscovered(members []*cache.Member) (gaps []Gap) {
	for _, m := range members {
		if m.Link.State().APIs == nil {
			gaps = append(gaps, unreachable(m))
		}
	}
	return gaps
}

// fromNow is the status of a gap that has just been found.
func fromNow(state fleet.SyncState) cache.Status {
	return cache.Status{State: state, Since: time.Now()}
}

// onePerCluster sorts gaps by name, and keeps each cluster's first.
func onePerCluster(gaps []Gap) []Gap {
	slices.SortStableFunc(gaps, func(a, b Gap) int { return strings.Compare(a.Cluster, b.Cluster) })
	return slices.CompactFunc(gaps, func(a, b Gap) bool { return a.Cluster == b.Cluster })
}

func describeState(status cache.Status) string {
	if status.OverLimit {
		return "past --max-cluster-bytes"
	}
	return cmp.Or(map[fleet.SyncState]string{
		fleet.Stale:         "stale",
		fleet.Unrecorded:    "not recorded",
		fleet.Syncing:       "syncing",
		fleet.Refused:       "refusing the gateway",
		fleet.OtherVersion:  "serving another version of the type",
		fleet.Unchecked:     "not wholly checked",
		fleet.Partial:       "holding malformed or oversized objects",
		access.Unreviewed:   "not saying what you may see",
		access.Unenumerated: "hiding its namespaces from the gateway",
		access.Undecided:    "failing to authorize you",
		access.Unfinished:   "not yet asked about all its namespaces",
	}[status.State], "unsynced")
}
