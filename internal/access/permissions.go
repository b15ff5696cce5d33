package access

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
)

// Permissions is the answer to a Attributes at one moment. It is immutable.
type Permissions struct {
	// Since is the version at which the answer last changed. What a client learned before it
	// cannot be continued.
	Since int64
	// Unknown are the clusters that may hold more for the caller than the Permissions allows.
	Unknown []Unknown
	// Refusal, if set, is why some member would not even review the caller.
	Refusal error

	// stored allows every cluster that grants does not list.
	stored  bool
	grants  map[*store.Cluster]Grant
	allowed int
	// The first is closed when an answer changes, and the second when a member does.
	changed, members <-chan struct{}
}

// Unknown is a cluster without a full answer.
type Unknown struct {
	Cluster *store.Cluster
	Since   time.Time
	Cause   Cause
}

// Cause says why a cluster's answer is not full. The zero value means that it is.
type Cause int

// The causes of an Unknown. With the first two, the cluster allows nothing.
const (
	// Unanswered means that the member has given no answer that still stands.
	Unanswered Cause = iota + 1
	// Refused means that the member does not let the gateway ask for the caller.
	Refused
	// Undecided means that an authorizer of the member failed.
	Undecided
	// Unenumerated means that further namespaces may allow something, and their names are not known.
	Unenumerated
	// Unfinished means that there was no time to review all namespaces.
	Unfinished
)

// causeOf needs Unknown in the order of names.
func (s *Permissions) causeOf(cluster string) Cause {
	if i, found := slices.BinarySearchFunc(s.Unknown, cluster, func(u Unknown, name string) int { return strings.Compare(u.Cluster.Name, name) }); found {
		return s.Unknown[i].Cause
	}
	return 0
}

// Everything reports whether the Permissions leaves nothing out.
func (s *Permissions) Everything() bool { return s.stored && len(s.grants) == 0 }

// Nothing reports whether the Permissions allows nothing in any cluster that was asked about.
func (s *Permissions) Nothing() bool { return s.allowed == 0 && !s.Everything() }

// Grant returns what one cluster allows.
func (s *Permissions) Grant(cluster *store.Cluster) Grant {
	if grant, ok := s.grants[cluster]; ok {
		return grant
	}
	return Grant{All: s.stored}
}

// Reaches reports whether a cluster allows anything.
func (s *Permissions) Reaches(cluster *store.Cluster) bool { return !s.Grant(cluster).empty() }

// Allows reports whether an object that the question is about may be shown.
func (s *Permissions) Allows(e *store.Entry) bool {
	grant := s.Grant(e.Cluster)
	if grant.All {
		return true
	}
	_, found := slices.BinarySearch(grant.Namespaces, e.Namespace())
	return found
}

// Namespaces returns all namespaces in which something is allowed, or nil if that may be any.
func (s *Permissions) Namespaces() (namespaces []string) {
	if s.stored {
		return nil
	}
	var last []string
	for _, grant := range s.grants {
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

// Stale reports whether asking again may give another Permissions. It turns true before the clock
// ticks for a change, so a version that was read while it was false is from before the change.
func (s *Permissions) Stale() bool { return isClosed(s.changed) || isClosed(s.members) }

// Changed is closed when an answer behind the Permissions changes. Stale can turn true without that.
func (s *Permissions) Changed() <-chan struct{} { return s.changed }

// actsAsStored is the one place that exempts a caller from a member's review: its requests go as
// the stored credential, which is also who filled the cache.
func actsAsStored(state *member.State, caller user.Info) bool {
	if state.Conn == nil {
		return member.IsAdministrator(caller) && state.Cluster.Spec.ImpersonatorSecretRef == nil &&
			(!state.Cluster.UsesAgent() || !member.IsNamedAdministrator(caller))
	}
	return state.Conn.ActsAsStored(caller)
}
