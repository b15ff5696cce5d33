package fleet

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// maxNamed bounds the clusters that one message names. Clients and proxies cut long headers.
	maxNamed   = 20
	retryAfter = time.Second
)

// reportGaps names the clusters that an answer lacks or may have out of date: in a Warning, or
// under /strict as the error that replaces the answer.
func (c *call) reportGaps(gaps []cache.Gap) error {
	message := c.gapMessage(gaps)
	if message != "" && c.needsWhole() {
		return unavailable(message + "; the view without /strict shows what is known")
	}
	c.warnOfGaps(gaps)
	return nil
}

// needsWhole reports whether the request must fail rather than be answered around a gap.
func (c *call) needsWhole() bool { return c.route.View.Strict }

// warnOfGaps names the gaps to people in a Warning, and to programs in a header of its own.
func (c *call) warnOfGaps(gaps []cache.Gap) {
	named := fleet.Gaps{Unnamed: !c.roster.Synced}
	for _, gap := range gaps {
		named.Clusters = append(named.Clusters, gap.Cluster.Name)
	}
	if !named.Empty() {
		c.warn(c.gapMessage(gaps))
		c.w.Header().Add(fleet.GapsHeader, named.String())
	}
}

func (c *call) gapMessage(gaps []cache.Gap) string {
	switch {
	case !c.roster.Synced:
		return "the answer is incomplete: the gateway has not read all its sources of clusters yet"
	case len(gaps) == 1:
		return "the answer is incomplete for 1 cluster: " + describeGaps(gaps)
	case len(gaps) > 1:
		return fmt.Sprintf("the answer is incomplete for %d clusters: %s", len(gaps), describeGaps(gaps))
	}
	return ""
}

func (c *call) warn(message string) {
	if message == "" {
		return
	}
	if header, err := utilnet.NewWarningHeader(299, "", strings.ToValidUTF8(message, "")); err == nil {
		c.w.Header().Add("Warning", header)
	}
}

// describeGaps leaves the causes to "fleetgate status": they can quote addresses and other
// details of a member that not every caller should see.
func describeGaps(gaps []cache.Gap) string {
	var parts []string
	for _, gap := range gaps[:min(len(gaps), maxNamed)] {
		what := "unsynced"
		switch gap.State {
		case fleet.Stale:
			what = "stale"
		case fleet.Syncing:
			what = "syncing"
		case fleet.Refused:
			what = "refusing the gateway"
		case fleet.OtherVersion:
			what = "serving another version of the type"
		case unreviewed:
			what = "not saying what you may see"
		case unenumerated:
			what = "hiding its namespaces from the gateway"
		case fleet.Partial:
			what = "holding malformed or oversized objects"
		}
		parts = append(parts, fmt.Sprintf("%s (%s for %s)", gap.Cluster.Name, what, duration.HumanDuration(time.Since(gap.Since))))
	}
	if len(gaps) > maxNamed {
		parts = append(parts, fmt.Sprintf("and %d more", len(gaps)-maxNamed))
	}
	return strings.Join(parts, ", ")
}

// gapOf describes a member that cannot be asked now.
func gapOf(m *cache.Member, state *member.State) cache.Gap {
	gap := cache.Gap{Cluster: m.Cluster, Status: cache.Status{State: fleet.Unsynced, Message: state.Health.Message, Since: state.Health.Since}}
	if state.Health.Ready {
		gap.Since = time.Now()
	}
	return gap
}
