package fleet

import (
	"net/http"
	"slices"
	"strings"
)

// GapsHeader is on each answer of the fleet view that lacks a cluster or may have it out of date.
// Its value is Gaps.String.
const GapsHeader = "Fleetgate-Gaps"

// maxGapsBytes keeps the header within what proxies pass.
const maxGapsBytes = 2048

// Gaps are the clusters for which an answer is incomplete.
type Gaps struct {
	// Unnamed means that any cluster may be among them: they are too many to name, or not known yet.
	Unnamed  bool
	Clusters []string
}

// ParseGaps returns the gaps that a response's header names.
func ParseGaps(header http.Header) (gaps Gaps) {
	for _, value := range header.Values(GapsHeader) {
		for name := range strings.SplitSeq(value, ",") {
			name = strings.TrimSpace(name)
			if name == "*" {
				gaps.Unnamed = true
			} else if name != "" {
				gaps.Clusters = append(gaps.Clusters, name)
			}
		}
	}
	return gaps
}

// Empty reports whether the answer is complete.
func (g Gaps) Empty() bool { return !g.Unnamed && len(g.Clusters) == 0 }

// Has reports whether the answer may be incomplete for a cluster.
func (g Gaps) Has(cluster string) bool { return g.Unnamed || slices.Contains(g.Clusters, cluster) }

// String returns the clusters with commas, or "*" if they cannot all be named.
func (g Gaps) String() string {
	if names := strings.Join(g.Clusters, ","); !g.Unnamed && len(names) <= maxGapsBytes {
		return names
	}
	return "*"
}
