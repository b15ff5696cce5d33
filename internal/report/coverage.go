package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// maxNotes bounds the notes of one report, since members can cause some.
const maxNotes = 20

// coverage gathers what a report lacks. It is safe for concurrent use.
type coverage struct {
	mu    sync.Mutex
	gaps  map[gapKey]*gap
	notes []string
}

type gapKey struct {
	cluster string
	reason  fleet.GapReason
}

// gap is the types that one cluster lacks for one reason. Its message is that of the first of them by name.
type gap struct {
	types          sets.Set[string]
	first, message string
}

// addGap notes that a type, or else all, is lacking from a cluster, or else from any.
func (c *coverage) addGap(cluster, resource string, reason fleet.GapReason, message string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gaps == nil {
		c.gaps = map[gapKey]*gap{}
	}
	key := gapKey{cluster, reason}
	if c.gaps[key] == nil {
		c.gaps[key] = &gap{types: sets.New[string]()}
	}
	g := c.gaps[key]
	if g.types.Len() == 0 || resource < g.first {
		g.first, g.message = resource, fmt.Sprintf("%.500s", redact.Text(message))
	}
	g.types.Insert(resource)
}

// complete reports whether there is no gap so far.
func (c *coverage) complete() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.gaps) == 0
}

// lacks reports whether a gap names a cluster.
func (c *coverage) lacks(cluster string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.gaps[gapKey{cluster, fleet.GapForbidden}] != nil || c.gaps[gapKey{cluster, fleet.GapUnavailable}] != nil
}

func (c *coverage) addNote(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if note := fmt.Sprintf(format, args...); len(c.notes) < maxNotes && !slices.Contains(c.notes, note) {
		c.notes = append(c.notes, note)
	}
}

// summary puts the clusters that lack the same, for the same cause, into one gap.
func (c *coverage) summary() fleet.Coverage {
	c.mu.Lock()
	defer c.mu.Unlock()
	summary, places := fleet.Coverage{Complete: len(c.gaps) == 0, Notes: slices.Sorted(slices.Values(c.notes))}, map[string]int{}
	byCluster := func(a, b gapKey) int {
		return cmp.Or(strings.Compare(a.cluster, b.cluster), cmp.Compare(a.reason, b.reason))
	}
	for _, key := range slices.SortedFunc(maps.Keys(c.gaps), byCluster) {
		g := c.gaps[key]
		folded := fleet.ReportGap{Reason: key.reason, Message: g.message}
		if !g.types.Has("") {
			folded.Types = sets.List(g.types)
		}
		id := fmt.Sprintf("%t %q", key.cluster == "", folded.Types) + string(folded.Reason) + folded.Message
		i, known := places[id]
		if !known {
			i, summary.Gaps = len(summary.Gaps), append(summary.Gaps, folded)
			places[id] = i
		}
		if key.cluster != "" {
			summary.Gaps[i].Clusters = append(summary.Gaps[i].Clusters, key.cluster)
		}
	}
	return summary
}
