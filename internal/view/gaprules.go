package view

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
)

// Looking at several clusters goes on around a gap, and names it. Deciding fails on it, and so does
// a request that has nothing else to show.

// admit records the gaps that an answer goes on around, or returns the error that replaces the answer.
func (rd *read) admit(items []Gap) error {
	gaps := rd.clusters.gaps(items)
	if !gaps.Empty() && (rd.Scope.needsWhole() || rd.leavesNothing(items)) {
		return rd.refuse("", gaps)
	}
	rd.note(items)
	return nil
}

// note records gaps without judging them.
func (rd *read) note(items []Gap) {
	rd.gaps, rd.stale = rd.clusters.gaps(items), nil
	for _, gap := range items {
		if gap.isStale() || gap.Behind {
			if rd.stale == nil {
				rd.stale = sets.New[string]()
			}
			rd.stale.Insert(gap.Cluster)
		}
	}
}

// leavesNothing reports whether no cluster that the caller may read has anything to show. Old objects count
// only beside other clusters', or where the scope asks for them.
func (rd *read) leavesNothing(gaps []Gap) bool {
	named := rd.query.Cluster != ""
	if len(gaps) == 0 {
		return named || len(rd.clusters.all.Items) == 0
	}
	lacking := sets.New[string]()
	for _, gap := range gaps {
		// A cluster that is down has the problem that says so.
		if gap.Partial || gap.isStale() && (!named || rd.Scope.LastKnown) || gap.Health.Down() && rd.asked.isProblems() && !rd.Scope.isPast() {
			return false
		}
		lacking.Insert(gap.Cluster)
	}
	return !slices.ContainsFunc(rd.readable(), func(m *cache.Member) bool { return !lacking.Has(m.Name) })
}

// refuse returns the error for an answer that has gaps, with lead at the start of its message. Clients
// repeat a request that has a Retry-After ten times before they fail, so it has one only if that may help.
func (r *Request) refuse(lead string, gaps Gaps) error {
	named, message := r.clusters.named() != "", gaps.String()
	if named && len(gaps.Items) == 1 {
		message = "cluster " + gaps.Describe() + " cannot be read now"
		if gaps.Items[0].Then != "" {
			message = "the history lacks cluster " + gaps.Describe()
		}
	}
	message = lead + message + "; " + r.wayAround(gaps.Items)
	isController := r.Scope.Strict && !named && !r.Scope.Intent.decides() && !r.Scope.isPast()
	if isController || !slices.ContainsFunc(gaps.Items, Gap.lasts) {
		return GapsError{gaps, apistatus.Retry("%s", message)}
	}
	return GapsError{gaps, apistatus.Unavailable("%s", message)}
}

// GapsError is the refusal of a request because of gaps.
type GapsError struct {
	Gaps Gaps
	Err  error
}

func (e GapsError) Error() string { return e.Err.Error() }

func (e GapsError) Unwrap() error { return e.Err }

// wayAround says what a caller who is refused for some gaps can do instead.
func (r *Request) wayAround(gaps []Gap) string {
	scope, named := &r.Scope, r.clusters.named() != ""
	stale := !scope.LastKnown && slices.ContainsFunc(gaps, Gap.isStale)
	switch {
	case scope.isPast() && stale && !scope.needsWhole():
		return "the same view with /last-known shows the last state before that time"
	case scope.isPast() && slices.ContainsFunc(gaps, func(g Gap) bool { return g.Then != "" }):
		return "ask about another time"
	case stale && scope.Host != "" && (named || r.asked.Name != "" && scope.hasFleetNames()):
		return fmt.Sprintf("\"kubectl get --server https://%.200s/fleet/last-known\" shows what was last known", scope.Host)
	case !named && scope.Intent.decides() && scope.hasFleetNames() && len(gaps) > 0:
		return fmt.Sprintf("name a cluster, or leave that one out with -l %s!=%s", fleet.ClusterLabel, gaps[0].Cluster)
	case !named && scope.Strict:
		return "the view without /strict shows what is known"
	}
	return "\"fleetgate status\" tells more"
}

// errUnreachable refuses to send a write or a stream to a member.
func errUnreachable(m *cache.Member) error {
	return apistatus.Unavailable("cluster %s cannot be used now, so nothing was sent; \"fleetgate status\" tells more", unreachable(m))
}
