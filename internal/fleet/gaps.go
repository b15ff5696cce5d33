package fleet

import (
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
)

// Looking at several clusters goes on around a gap, and names it. Deciding fails on it, and so does
// a request that has nothing else to show.

const (
	retryAfter = time.Second
	// A gap of a ready member may still close by itself for this long, as after a cut watch.
	transientFor = 5 * time.Second
)

// reportGaps names the clusters that an answer lacks or may have out of date: in a Warning, or
// as the error that replaces the answer.
func (c *call) reportGaps(gaps []cache.Gap) error {
	if c.incomplete(gaps) && (c.needsWhole() || c.leavesNothing(gaps)) {
		return c.refuseGaps(gaps)
	}
	c.warnOfGaps(gaps)
	return nil
}

// needsWhole reports whether the request must fail rather than be answered around a gap.
func (c *call) needsWhole() bool { return c.route.View.Strict || c.decides() }

// named returns the one cluster that the request names, or "".
func (c *call) named() string {
	if c.query == nil {
		return ""
	}
	return c.query.Cluster
}

// incomplete reports whether there is a gap, be it that of a cluster which is not known yet.
func (c *call) incomplete(gaps []cache.Gap) bool { return len(gaps) > 0 || c.mayLackClusters() }

func (c *call) mayLackClusters() bool { return !c.roster.Synced && c.roster.Get(c.named()) == nil }

// leavesNothing reports whether no cluster that the caller may read has anything to show. Old objects count
// only beside other clusters', or where the view asks for them.
func (c *call) leavesNothing(gaps []cache.Gap) bool {
	showsOld := c.named() == "" || c.route.View.LastKnown
	shows := func(g cache.Gap) bool { return c.showsPart(g) || g.State == fleet.Stale && showsOld }
	if len(gaps) == 0 {
		return c.named() != "" || len(c.roster.Items) == 0
	}
	if c.sight == nil || slices.ContainsFunc(gaps, shows) {
		return false
	}
	lacking := sets.New[*store.Cluster]()
	for _, gap := range gaps {
		lacking.Insert(gap.Cluster)
	}
	return !slices.ContainsFunc(c.readable(), func(m *cache.Member) bool { return !lacking.Has(m.Cluster) })
}

// refuseGaps returns the error for an answer that has gaps. Clients repeat a request that has a
// Retry-After ten times before they fail, so it has one only if that may help.
func (c *call) refuseGaps(gaps []cache.Gap) *apierrors.StatusError {
	message := c.gapMessage(gaps)
	if cluster := c.named(); cluster != "" && len(gaps) == 1 {
		message = "cluster " + c.describeGaps(gaps) + " cannot be read now"
	}
	message += c.wayAround(gaps)
	controller := c.route.View.Strict && c.named() == "" && !c.decides()
	if controller || !slices.ContainsFunc(gaps, c.lasts) {
		return unavailable(message)
	}
	return apierrors.NewServiceUnavailable(message)
}

// lasts reports whether a gap is unlikely to close within seconds.
func (c *call) lasts(gap cache.Gap) bool {
	_, down := c.down(gap.Cluster.Name)
	return down || gap.State != fleet.Syncing && time.Since(gap.Since) > transientFor ||
		gap.State == fleet.Refused || gap.State == fleet.OtherVersion || gap.State == fleet.Partial
}

// wayAround returns the end of a refusal's message, which says what can be done instead.
func (c *call) wayAround(gaps []cache.Gap) string {
	stale := !c.route.View.LastKnown && slices.ContainsFunc(gaps, func(g cache.Gap) bool { return g.State == fleet.Stale })
	switch {
	case c.named() != "" && stale, c.route.Info.Verb == "get" && stale && c.plain == nil:
		return fmt.Sprintf("; \"kubectl get --server https://%.200s/fleet/last-known\" shows what was last known", c.req.Host)
	case c.named() == "" && c.decides() && c.plain == nil && len(gaps) > 0:
		return fmt.Sprintf("; name a cluster, or leave that one out with -l %s!=%s", fleet.ClusterLabel, gaps[0].Cluster.Name)
	case c.named() == "" && c.route.View.Strict:
		return "; the view without /strict shows what is known"
	}
	return "; \"fleetgate status\" tells more"
}

// down returns the health of a member that has failed its last check.
func (c *call) down(cluster string) (member.Health, bool) {
	m := c.roster.Get(cluster)
	if m == nil {
		return member.Health{}, false
	}
	health := m.Link.State().Health
	return health, health.Down()
}

// checkNamedIsUp fails a read at once if it names a member that is down, and would not take old objects.
func (c *call) checkNamedIsUp() error {
	if _, down := c.down(c.named()); !down || c.route.View.LastKnown && !c.needsWhole() {
		return nil
	}
	members, err := c.usable("get", c.members())
	if err != nil || len(members) == 0 {
		return err
	}
	gap := gapOf(members[0], members[0].Link.State())
	if t := c.cache.Find(c.resource); t != nil && t.Status(members[0], c.query.Namespace).State == fleet.Stale {
		gap.State = fleet.Stale
	}
	return c.refuseGaps([]cache.Gap{gap})
}

// errUnreachable refuses to send a write or a stream to a member.
func (c *call) errUnreachable(m *cache.Member) error {
	gaps := []cache.Gap{gapOf(m, m.Link.State())}
	return apierrors.NewServiceUnavailable("cluster " + c.describeGaps(gaps) + " cannot be used now, so nothing was sent; \"fleetgate status\" tells more")
}

// warnOfGaps names the gaps to people in a Warning and in a table's rows, and to programs in a header of its own.
func (c *call) warnOfGaps(gaps []cache.Gap) {
	if !c.incomplete(gaps) {
		return
	}
	named := fleet.Gaps{Unnamed: c.mayLackClusters()}
	c.stale = map[string]bool{}
	for _, gap := range gaps {
		named.Clusters = append(named.Clusters, gap.Cluster.Name)
		c.stale[gap.Cluster.Name] = gap.State == fleet.Stale || gap.Behind
	}
	c.warn(c.gapMessage(gaps))
	c.w.Header().Add(fleet.GapsHeader, named.String())
}

// warnOfUndiscovered explains why a client may find that a type does not exist.
func (c *call) warnOfUndiscovered(members []*cache.Member) {
	if c.route.Info.Path != "/apis" { // clients read it once for each discovery
		return
	}
	if usable, err := c.usable("get", members); err == nil {
		if gaps := undiscovered(usable); len(gaps) > 0 {
			c.warn("the types of " + c.describeGaps(gaps) + " are not known")
		}
	}
}

// warnOfType passes on what the members said when a cached type was listed, such as that it is deprecated.
func (c *call) warnOfType(t *cache.Type) {
	for _, text := range t.Warnings(c.concerns) {
		c.warn(text)
	}
}

func (c *call) warn(message string) {
	if message == "" {
		return
	}
	if header, err := utilnet.NewWarningHeader(299, "", strings.ToValidUTF8(message, "")); err == nil {
		c.w.Header().Add("Warning", header)
	}
}

// gapOf describes a member that cannot be asked now.
func gapOf(m *cache.Member, state *member.State) cache.Gap {
	gap := cache.Gap{Cluster: m.Cluster, Status: cache.Status{State: fleet.Unsynced, Message: state.Health.Message, Since: state.Health.Since}}
	if state.Health.Ready {
		gap.Since = time.Now()
	}
	return gap
}
