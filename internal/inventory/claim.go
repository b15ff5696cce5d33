package inventory

import (
	"cmp"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/identify"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// claim is one way to a cluster, with what is known of where it leads. It is an entry, or else a
// Cluster that stays whatever the entries say: a user's, or the mirror of a source that is unread.
type claim struct {
	key   entryKey
	entry source.Entry
	fixed *clusterv1alpha1.Cluster // nil for an entry

	// Identity has the UID that the cluster shows, or else the last that was seen this way.
	fleet.Identity
	// peerUID is what others see at the address, while this claim sees nothing.
	peerUID string
	answer  identify.Answer
	age     time.Duration // of the answer's Since

	// known is what a user's Cluster has last been accepted as, and the address at which it showed that.
	known fleet.Identity

	mirror *record // the entry's, even if that has another address
	absent *record // the entry's, with this address
	// wasDuplicate is true if the entry was last listed as a duplicate, and duplicateOf is of what, if that still exists.
	wasDuplicate bool
	duplicateOf  *clusterv1alpha1.Cluster

	standing standing
	// weight is how much would be lost with the mirror: 2 for users' settings, 1 for a source's labels.
	weight int
	group  *group
}

// standing says how good a right a claim has to be its cluster's way. The lowest wins.
type standing int

const (
	// returning is the entry that a cluster is named after, back from an absence in which a duplicate stood in.
	returning standing = iota
	// knownByUID and knownByAddress are in the fleet as this very cluster. Nobody who merely says so displaces them.
	knownByUID
	knownByAddress
	registered
	// recorded has a mirror or an AbsentCluster, but is only now found to be this cluster.
	recorded
	newcomer
)

func entryClaim(key entryKey, entry source.Entry, s *snapshot) *claim {
	c := &claim{key: key, entry: entry, Identity: fleet.Identity{Address: s.view.addresses[key], Clone: entry.Clone}}
	switch answer, asked := s.answers[key]; {
	case entry.Config == nil:
		c.answer = identify.Answer{Outcome: identify.Failed, At: s.now}
	case asked && answer.Address == c.Address && answer.Fingerprint == entry.Fingerprint:
		c.answer = answer
	default:
		c.answer.Since = s.now
	}
	c.UID, c.age = c.answer.UID, s.now.Sub(c.answer.Since)
	return c
}

func (c *claim) shown() bool    { return c.answer.Outcome == identify.Shown }
func (c *claim) answered() bool { return c.answer.Outcome >= identify.Hidden }

// awaited reports whether an answer may still come.
func (c *claim) awaited() bool {
	return c.answer.Outcome == identify.Pending && c.age < identify.Timeout
}

// recent reports whether the claim may still wait for others, and they for it.
func (c *claim) recent() bool { return c.age < identify.Grace }

// isAt reports whether the claim has the address of r, which may be nil. A record without one has no other.
func (c *claim) isAt(r *record) bool { return r != nil && (r.Address == c.Address || r.Address == "") }

// unmoved reports whether the entry has a mirror, and still that mirror's address.
func (c *claim) unmoved() bool { return c.isAt(c.mirror) }

// contradicts reports whether the claim has seen another UID than r has.
func (c *claim) contradicts(r *record) bool {
	return r != nil && c.UID != "" && r.UID != "" && r.UID != c.UID
}

// steady reports whether the entry is in the fleet, and nothing says that it leads elsewhere now.
func (c *claim) steady() bool {
	return c.unmoved() && !c.mirror.Unanswered && !c.contradicts(c.mirror) && c.Clone == c.mirror.Clone
}

// onlyStandsIn reports whether the entry, if it takes another's cluster, is no successor of that entry:
// it was a duplicate, is named as a different clone, or has had a cluster of its own.
func (c *claim) onlyStandsIn() bool {
	return c.wasDuplicate || c.Clone != c.entry.Clone || c.mirror != nil && c.mirror.UID != "" || c.absent != nil && !c.absent.superseded()
}

// slowToAnswer reports whether a user's Cluster that was Ready has yet to say which cluster it is.
func (c *claim) slowToAnswer() bool {
	return c.fixed != nil && c.UID == "" && c.awaited() && meta.IsStatusConditionTrue(c.fixed.Status.Conditions, clusterv1alpha1.ClusterConditionReady)
}

// rank sets the standing of an entry. origin is the mirror that is named after it while another entry stands in, or nil.
func (c *claim) rank(origin *record) {
	m := c.mirror
	switch {
	case origin != nil && c.answered() && c.Clone == origin.Clone && c.UID == origin.UID && (c.shown() || c.isAt(origin) && !c.unmoved()):
		c.standing = returning
	case m != nil && c.Clone == m.Clone && c.UID != "" && c.UID == m.UID && (c.unmoved() || c.shown()):
		c.standing = knownByUID
	case c.steady() && !c.shown():
		c.standing = knownByAddress
	case c.unmoved() && (m.known() || c.answered()), c.absent != nil && !c.absent.superseded() && c.answered():
		c.standing = recorded
	default:
		c.standing = newcomer
	}
	if c.standing >= recorded && c.unmoved() {
		if !settingsOf(m.cluster).empty() {
			c.weight = 2
		} else if len(inheritanceOf(&m.cluster.ObjectMeta).Labels) > 0 {
			c.weight = 1
		}
	}
}

// compareClaims puts first the claim that should be the way to a cluster that both lead to. The
// order of a file plays no part.
func compareClaims(a, b *claim) int {
	return cmp.Or(
		cmp.Compare(a.standing, b.standing),
		cmp.Compare(b.answer.Outcome, a.answer.Outcome),
		trueFirst(!a.contradicts(a.mirror), !b.contradicts(b.mirror)),
		cmp.Compare(b.weight, a.weight),
		cmp.Compare(a.created(), b.created()),
		trueFirst(validName(a.entry.Name), validName(b.entry.Name)),
		cmp.Compare(rankOf(a.entry), rankOf(b.entry)),
		trueFirst(!a.wasDuplicate, !b.wasDuplicate),
		cmp.Compare(a.entry.Name, b.entry.Name),
		cmp.Compare(a.key.source, b.key.source),
		cmp.Compare(a.key.id, b.key.id),
	)
}

// created returns when the claim's Cluster was made. One that has none comes last.
func (c *claim) created() int64 {
	switch {
	case c.fixed != nil:
		return c.fixed.CreationTimestamp.Unix()
	case c.unmoved():
		return c.mirror.cluster.CreationTimestamp.Unix()
	}
	return math.MaxInt64
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
