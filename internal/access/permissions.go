package access

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// Latest stands for a version after all additions.
const Latest = math.MaxInt64

// maxRecent is how many changed decisions are kept beside those of all members, before the two are merged.
const maxRecent = 32

// Permissions are what the members allow a request at one moment. They are immutable.
//
// A cluster that was not passed to Check.Wait or Check.Peek allows nothing, unless the caller acts as the
// stored credential there. For an administrator, that is also assumed of a cluster that is added later,
// so a request must check Stale before it shows objects of a member that it did not know of.
type Permissions struct {
	// Since is the version of the cache's clock at which the grants last changed, other than by an Addition. A page
	// or watch must not continue from an earlier version, because its client was then shown other objects.
	Since int64
	// ResumeFrom is a further version before which no new watch may start. Open ones may go on.
	ResumeFrom int64

	verb  Verb
	clock clock
	// stored means that the caller acts as the stored credential in each cluster that neither grants nor reviewedBy lists.
	stored bool
	// reviewedBy is administrators.reviewedBy for an administrator, and so includes members that were not asked.
	reviewedBy []*member.Member
	// recent goes before grants, and has no other keys. It spares a watch a copy of all members at each change.
	grants, recent map[*store.Cluster]*publication
	additions      []*Addition // in the order of their versions
	// allowing counts the clusters that allow something, and unknown those whose decisions are incomplete.
	allowing, unknown int
	// changed is closed when a decision changes, and membersChanged when the state of any member does.
	changed, membersChanged <-chan struct{}
	// combination is set by a CombinedCheck. The grants are then the union of its parts'.
	combination *combination
}

// An Addition is what a member has allowed late: it is new, or had not said all that the caller may read.
//
// The versions from First to Last are reserved for it, and no change has any of them. A watch that passes them sends
// an ADDED event for each object that the Addition reveals, as that was just before First, and numbers the events from
// First on. Every watch of the same objects does so alike, so a client can resume from any of those versions.
type Addition struct {
	Cluster     *store.Cluster
	First, Last int64

	// before is what the member allowed until then.
	before Grant
}

func compareAdditions(a, b *Addition) int { return cmp.Compare(a.First, b.First) }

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

// of returns a cluster's decision, or nil if it was not asked.
func (p *Permissions) of(cluster *store.Cluster) *publication {
	if decided := p.recent[cluster]; decided != nil {
		return decided
	}
	return p.grants[cluster]
}

// all yields the decision of each cluster that was asked, in no order.
func (p *Permissions) all() iter.Seq2[*store.Cluster, *publication] {
	return func(yield func(*store.Cluster, *publication) bool) {
		for cluster, decided := range p.grants {
			if !yield(cluster, cmp.Or(p.recent[cluster], decided)) {
				return
			}
		}
	}
}

// clone returns a copy whose recent decisions may be changed.
func (p *Permissions) clone() *Permissions {
	next := *p
	next.recent = map[*store.Cluster]*publication{}
	if len(p.recent) < maxRecent {
		maps.Copy(next.recent, p.recent)
	} else {
		next.grants = maps.Clone(p.grants)
		maps.Copy(next.grants, p.recent)
	}
	return &next
}

// count adds a decision to the sums if delta is 1, and takes it out if delta is -1.
func (p *Permissions) count(decided *publication, delta int) {
	p.Since = max(p.Since, decided.since)
	if !decided.grant(p.verb).empty() {
		p.allowing += delta
	}
	if decided.causeFor(p.verb) != "" {
		p.unknown += delta
	}
}

// Complete reports whether Unknown is empty.
func (p *Permissions) Complete() bool { return p.unknown == 0 }

// Unknown returns the clusters that may allow more than their Grant says, sorted by name.
func (p *Permissions) Unknown() (unknown []Unknown) {
	if p.Complete() {
		return nil
	}
	for cluster, decided := range p.all() {
		if cause := decided.causeFor(p.verb); cause != "" {
			unknown = append(unknown, Unknown{Cluster: cluster, Since: p.clock.timeOf(decided.causeSince), Cause: cause})
		}
	}
	slices.SortFunc(unknown, func(a, b Unknown) int { return strings.Compare(a.Cluster.Name, b.Cluster.Name) })
	return unknown
}

// Refusal returns why the first such member did not review the caller at all, or nil.
func (p *Permissions) Refusal() (refusal error) {
	var first string
	for cluster, decided := range p.all() {
		if decided.refusal != nil && (refusal == nil || cluster.Name < first) {
			first, refusal = cluster.Name, decided.refusal
		}
	}
	return refusal
}

// Everything reports whether the caller acts as the stored credential in every cluster, so that no object needs filtering.
func (p *Permissions) Everything() bool {
	return p.stored && len(p.grants) == 0 && len(p.reviewedBy) == 0
}

// Nothing reports whether no cluster allows anything. It is false for an administrator who asked about none.
func (p *Permissions) Nothing() bool { return p.allowing == 0 && (!p.stored || len(p.grants) > 0) }

// Grant returns what one cluster allows.
func (p *Permissions) Grant(cluster *store.Cluster) Grant {
	if decided := p.of(cluster); decided != nil {
		return decided.grant(p.verb)
	}
	_, reviews := slices.BinarySearchFunc(p.reviewedBy, cluster.Name, func(m *member.Member, name string) int { return strings.Compare(m.Name(), name) })
	return Grant{All: p.stored && !reviews}
}

// Reaches reports whether a cluster allows anything.
func (p *Permissions) Reaches(cluster *store.Cluster) bool {
	if p.combination != nil {
		return p.combination.reaches(cluster)
	}
	return !p.Grant(cluster).empty()
}

// Allows reports whether an object may be shown to a client that is at a version, which is not before Since.
// The object must be one that the Attributes select.
func (p *Permissions) Allows(e *store.Entry, version int64) bool {
	if p.combination != nil {
		return p.combination.allows(e.Cluster, &e.Object)
	}
	if grant := p.Grant(e.Cluster); !grant.All && !grant.covers(e.Namespace()) {
		return false
	}
	if n := len(p.additions); n > 0 && p.additions[n-1].Last > version {
		if decided := p.of(e.Cluster); decided != nil {
			for _, a := range decided.additions {
				if a.Last > version {
					return a.before.covers(e.Namespace())
				}
			}
		}
	}
	return true
}

// Additions returns those that a client at a version has yet to get in full, in order. The caller must not change the result.
func (p *Permissions) Additions(after int64) []*Addition {
	return p.additions[sort.Search(len(p.additions), func(i int) bool { return p.additions[i].Last > after }):]
}

// LastChange returns the version of the last change of the grants, additions included, that a client at a version has got.
func (p *Permissions) LastChange(version int64) int64 {
	if got := len(p.additions) - len(p.Additions(version)); got > 0 {
		return max(p.Since, p.additions[got-1].Last)
	}
	return p.Since
}

// Namespaces returns all namespaces in which something is allowed, or nil if that may be any.
func (p *Permissions) Namespaces() []string {
	if p.stored || p.combination != nil {
		return nil
	}
	namespaces := sets.New[string]()
	for _, decided := range p.all() {
		grant := decided.grant(p.verb)
		if grant.All {
			return nil
		}
		namespaces.Insert(grant.Namespaces...)
	}
	return slices.Sorted(maps.Keys(namespaces))
}

// Stale reports whether asking again may give other Permissions. It turns true before the cache's clock
// issues the version of a change. So if a request reads a version and then finds Stale false, that
// version is earlier than the next Since and the next Addition.
func (p *Permissions) Stale() bool {
	return wakeup.IsClosed(p.changed) || wakeup.IsClosed(p.membersChanged) || p.combination != nil && p.combination.stale()
}

// Changed returns a channel that is closed when a member's decision changes, for as long as the Check is open. For
// an administrator, Stale also turns true when any member's state changes, which does not close this channel.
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
