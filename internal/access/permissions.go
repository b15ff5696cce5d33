package access

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// Permissions are what the members allow a request at one moment. They are immutable.
//
// A cluster that was not passed to Check.Wait or Check.Peek allows nothing, unless the caller acts as the
// stored credential there. For an administrator, that is also assumed of a cluster that is added later,
// so a request must check Stale before it shows objects of a member that it did not know of.
type Permissions struct {
	// Since is the version of the cache's clock at which the grants last changed. A page or watch must
	// not continue from an earlier version, because its client was then shown other objects.
	Since int64
	// Unknown lists the clusters that may allow more than their Grant says.
	Unknown []Unknown
	// Refusal, if set, is why some member did not review the caller at all.
	Refusal error

	// stored means that the caller acts as the stored credential in each cluster that neither grants nor reviewedBy lists.
	stored bool
	// reviewedBy is administrators.reviewedBy for an administrator, and so includes members that were not asked.
	reviewedBy []*member.Member
	grants     map[*store.Cluster]Grant
	// allowing counts the clusters that allow something.
	allowing int
	// changed is closed when a decision changes, and membersChanged when the state of any member does.
	changed, membersChanged <-chan struct{}
}

// Grant is the part of a request that one member allows. The zero value allows nothing.
type Grant struct {
	// All means that the whole request is allowed.
	All bool
	// Namespaces are the allowed namespaces if All is false. They are sorted, and must not be changed.
	Namespaces []string
	// BySelectors means that the member allows some of this only to a request that has the selectors of the Attributes.
	BySelectors bool

	// beyondRBAC means that the member has an authorizer which cannot list its rules, such as a webhook.
	beyondRBAC bool
}

func (g Grant) empty() bool { return !g.All && len(g.Namespaces) == 0 }

func (g Grant) union(other Grant) Grant {
	if g.All || other.All {
		return Grant{All: true}
	}
	return Grant{Namespaces: sortedSet(g.Namespaces, other.Namespaces)}
}

func (g Grant) equal(other Grant) bool {
	return g.All == other.All && slices.Equal(g.Namespaces, other.Namespaces)
}

// Unknown is a cluster that has not said all that the caller may read, since when, and why.
type Unknown struct {
	Cluster *store.Cluster
	Since   time.Time
	Cause   Cause
}

// Cause says why a cluster's decision is incomplete. It is empty for a complete one.
type Cause = fleet.SyncState

const (
	// Unreviewed means that the member has given no decision that is still valid. It allows nothing.
	Unreviewed Cause = "Unreviewed"
	// Refused means that the member does not let the gateway ask on the caller's behalf. It allows nothing.
	Refused = fleet.Refused
	// Undecided means that one of the member's authorizers failed.
	Undecided Cause = "Undecided"
	// Unenumerated means that further namespaces may allow something, but their names are not known.
	Unenumerated Cause = "Unenumerated"
	// Unfinished means that some namespaces have yet to be reviewed.
	Unfinished Cause = "Unfinished"
)

// causeOf returns the Cause of a cluster, or zero. Unknown must be sorted by name.
func (p *Permissions) causeOf(cluster string) Cause {
	if i, found := slices.BinarySearchFunc(p.Unknown, cluster, func(u Unknown, name string) int { return strings.Compare(u.Cluster.Name, name) }); found {
		return p.Unknown[i].Cause
	}
	return ""
}

// Everything reports whether the caller acts as the stored credential in every cluster, so that no object needs filtering.
func (p *Permissions) Everything() bool {
	return p.stored && len(p.grants) == 0 && len(p.reviewedBy) == 0
}

// Nothing reports whether no cluster allows anything. It is false for an administrator who asked about none.
func (p *Permissions) Nothing() bool { return p.allowing == 0 && (!p.stored || len(p.grants) > 0) }

// Grant returns what one cluster allows.
func (p *Permissions) Grant(cluster *store.Cluster) Grant {
	if grant, ok := p.grants[cluster]; ok {
		return grant
	}
	_, reviews := slices.BinarySearchFunc(p.reviewedBy, cluster.Name, func(m *member.Member, name string) int { return strings.Compare(m.Name(), name) })
	return Grant{All: p.stored && !reviews}
}

// Reaches reports whether a cluster allows anything.
func (p *Permissions) Reaches(cluster *store.Cluster) bool { return !p.Grant(cluster).empty() }

// Allows reports whether an object may be shown. The object must be one that the Attributes select.
func (p *Permissions) Allows(e *store.Entry) bool {
	grant := p.Grant(e.Cluster)
	if grant.All {
		return true
	}
	_, found := slices.BinarySearch(grant.Namespaces, e.Namespace())
	return found
}

// Namespaces returns all namespaces in which something is allowed, or nil if that may be any.
func (p *Permissions) Namespaces() (namespaces []string) {
	if p.stored {
		return nil
	}
	var last []string
	for _, grant := range p.grants {
		if grant.All {
			return nil
		}
		if !slices.Equal(last, grant.Namespaces) {
			namespaces, last = append(namespaces, grant.Namespaces...), grant.Namespaces
		}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// Stale reports whether asking again may give other Permissions. It turns true before the cache's clock
// issues the version of a change. So if a request reads a version and then finds Stale false, that
// version is earlier than the next Since.
func (p *Permissions) Stale() bool {
	return wakeup.IsClosed(p.changed) || wakeup.IsClosed(p.membersChanged)
}

// Changed returns a channel that is closed when a member's decision changes. Stale also turns true
// when a member is added, removed or changes its state, which does not close this channel.
func (p *Permissions) Changed() <-chan struct{} { return p.changed }

// actsAsStored reports whether a caller needs no review in a member. That is so if its requests go
// there as the stored credential, which also fills the cache.
func actsAsStored(state *member.State, caller user.Info) bool {
	if state.Conn == nil {
		return member.IsAdministrator(caller) && state.Cluster.Spec.ImpersonatorSecretRef == nil &&
			(!state.Cluster.UsesAgent() || !member.IsNamedAdministrator(caller))
	}
	return state.Conn.ActsAsStored(caller)
}
