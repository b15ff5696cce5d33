package fleet

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// maxNamed bounds the clusters that one message names. Clients and proxies cut long headers.
const maxNamed = 20

// gapMessage returns "" for a complete answer.
func (c *call) gapMessage(gaps []cache.Gap) string {
	switch {
	case c.mayLackClusters():
		return "the answer is incomplete: the gateway has not read all its sources of clusters yet"
	case len(gaps) == 1:
		return "the answer is incomplete for 1 cluster: " + c.describeGaps(gaps)
	case len(gaps) > 1:
		return fmt.Sprintf("the answer is incomplete for %d clusters: %s", len(gaps), c.describeGaps(gaps))
	}
	return ""
}

func (c *call) describeGaps(gaps []cache.Gap) string {
	var parts []string
	for _, gap := range gaps[:min(len(gaps), maxNamed)] {
		what := describeState(gap.Status) + " for " + duration.HumanDuration(time.Since(gap.Since))
		if health, down := c.down(gap.Cluster.Name); down {
			what = fmt.Sprintf("unreachable for %s: %.80s", duration.HumanDuration(time.Since(health.Since)), causeOf(health))
			if gap.State == fleet.Stale {
				what = "stale, " + what
			}
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", gap.Cluster.Name, what))
	}
	if len(gaps) > maxNamed {
		parts = append(parts, fmt.Sprintf("and %d more", len(gaps)-maxNamed))
	}
	return strings.Join(parts, ", ")
}

func describeState(status cache.Status) string {
	if status.OverLimit {
		return "past --max-cluster-bytes"
	}
	switch status.State {
	case fleet.Stale:
		return "stale"
	case fleet.Syncing:
		return "syncing"
	case fleet.Refused:
		return "refusing the gateway"
	case fleet.OtherVersion:
		return "serving another version of the type"
	case unreviewed:
		return "not saying what you may see"
	case unenumerated:
		return "hiding its namespaces from the gateway"
	case undecided:
		return "failing to authorize you"
	case unfinished:
		return "not yet asked about all its namespaces"
	case fleet.Partial:
		return "holding malformed or oversized objects"
	}
	return "unsynced"
}

// showsPart reports whether a gap's cluster gives current objects, though perhaps not all.
func (c *call) showsPart(gap cache.Gap) bool {
	return gap.State == fleet.Partial ||
		(gap.State == unenumerated || gap.State == undecided || gap.State == unfinished) && c.sight != nil && c.sight.Reaches(gap.Cluster)
}

// causeOf says in a few words why a member is down. "fleetgate status" has the whole message.
func causeOf(health member.Health) string {
	// The message can quote a member, whose control characters would make the header invalid.
	message := strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, health.Message)
	switch health.Reason {
	case member.ReasonNotReachable: // the innermost error, without the addresses before it
		steps := strings.Split(message, ": ")
		return steps[len(steps)-1]
	case member.ReasonCredential:
		return "the gateway has no credential that it accepts"
	case member.ReasonOtherCluster:
		return "its address leads to another cluster"
	case member.ReasonDiscovery:
		return "its APIs or its UID cannot be read"
	case member.ReasonNotReady:
		return message
	}
	return "the gateway cannot use its entry"
}
