package inventory

import (
	"cmp"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/identify"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// A candidate is one possible connection to a cluster, with what is known of where it leads. It is either an
// entry or a Cluster that stays whatever the entries say: a user's, or the mirror of an unread source.
type candidate struct {
	key   entryKey
	entry source.Entry
	fixed *clusterv1alpha1.Cluster // nil for an entry
	// wellNamed is true if the name of the entry is valid for a Cluster.
	wellNamed bool

	// Identity has the UID that the cluster shows, or else the last that was seen this way.
	fleet.Identity
	// peerUID is the UID that other candidates read at this address, if this one reads none.
	peerUID string
	answer  identify.Answer
	age     time.Duration // of the answer's Since

	// known is the last accepted UID of a user's Cluster, and the address at which it was read.
	known fleet.Identity

	mirror *record // the entry's mirror, even if that has another address
	absent *record // the entry's AbsentCluster, if that has this address
	// wasDuplicate is true if the entry was last listed as a duplicate, and duplicateOf is that Cluster, if it still exists.
	wasDuplicate bool
	duplicateOf  *clusterv1alpha1.Cluster

	precedence precedence
	// weight is how much would be lost with the mirror: 2 for users' settings, 1 for a source's labels.
	weight int
	group  *group
}

// precedence decides which candidate becomes the primary of its group. The lowest wins.
type precedence int

const (
	// returning is the entry that a cluster is named after, back from an absence in which a duplicate stood in.
	returning precedence = iota
	// knownByUID and knownByAddress are already in the fleet as this cluster. A candidate that only reports
	// the same UID does not displace them.
	knownByUID
	knownByAddress
	// registered is a user's Cluster.
	registered
	// recorded has a mirror or an AbsentCluster, but is only now found to be this cluster.
	recorded
	// newcomer has no record.
	newcomer
)

func entryCandidate(key entryKey, entry source.Entry, s *snapshot) *candidate {
	c := &candidate{key: key, entry: entry, wellNamed: validName(entry.Name), Identity: fleet.Identity{Address: s.catalog.addresses[key], Clone: entry.Clone}}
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

// shown reports whether the cluster has given its UID.
func (c *candidate) shown() bool { return c.answer.Outcome == identify.Shown }

// answered reports whether the cluster has given its UID or refused to.
func (c *candidate) answered() bool { return c.answer.Outcome >= identify.Hidden }

// awaited reports whether an answer may still come.
func (c *candidate) awaited() bool {
	return c.answer.Outcome == identify.Pending && c.age < identify.Timeout
}

// recent reports whether the candidate is within identify.Grace, in which candidates wait for each other.
func (c *candidate) recent() bool { return c.age < identify.Grace }

// isAt reports whether the candidate has the address of r, which may be nil. A record without an address matches any.
func (c *candidate) isAt(r *record) bool {
	return r != nil && (r.Address == c.Address || r.Address == "")
}

// unmoved reports whether the entry has a mirror, and still that mirror's address.
func (c *candidate) unmoved() bool { return c.isAt(c.mirror) }

// contradicts reports whether the candidate has seen another UID than r has.
func (c *candidate) contradicts(r *record) bool {
	return r != nil && c.UID != "" && r.UID != "" && r.UID != c.UID
}

// steady reports whether the entry is in the fleet, and nothing says that it leads elsewhere now.
func (c *candidate) steady() bool {
	return c.unmoved() && !c.mirror.Unanswered && !c.contradicts(c.mirror) && c.Clone == c.mirror.Clone
}

// onlyStandsIn reports whether the entry would only substitute for another, and not replace it for good:
// it was a duplicate, is named as a different clone, or has had a cluster of its own.
func (c *candidate) onlyStandsIn() bool {
	return c.wasDuplicate || c.Clone != c.entry.Clone || c.mirror != nil && c.mirror.UID != "" || c.absent != nil && !c.absent.superseded()
}

// slowToAnswer reports whether a user's Cluster that was Ready has yet to say which cluster it is.
func (c *candidate) slowToAnswer() bool {
	return c.fixed != nil && c.UID == "" && c.awaited() && meta.IsStatusConditionTrue(c.fixed.Status.Conditions, clusterv1alpha1.ClusterConditionReady)
}

// setPrecedence sets the precedence of an entry. origin is the mirror that is named after it while another entry stands in, or nil.
func (c *candidate) setPrecedence(origin *record) {
	m := c.mirror
	switch {
	case origin != nil && c.answered() && c.Clone == origin.Clone && c.UID == origin.UID && (c.shown() || c.isAt(origin) && !c.unmoved()):
		c.precedence = returning
	case m != nil && c.Clone == m.Clone && c.UID != "" && c.UID == m.UID && (c.unmoved() || c.shown()):
		c.precedence = knownByUID
	case c.steady() && !c.shown():
		c.precedence = knownByAddress
	case c.unmoved() && (m.known() || c.answered()), c.absent != nil && !c.absent.superseded() && c.answered():
		c.precedence = recorded
	default:
		c.precedence = newcomer
	}
	if c.precedence >= recorded && c.unmoved() {
		if !settingsOf(m.cluster).empty() {
			c.weight = 2
		} else if len(inheritanceOf(&m.cluster.ObjectMeta).Labels) > 0 {
			c.weight = 1
		}
	}
}

// compareCandidates puts first the candidate that should be the primary of a cluster that both lead to. The
// order of a file plays no part.
func compareCandidates(a, b *candidate) int {
	return cmp.Or(
		cmp.Compare(a.precedence, b.precedence),
		cmp.Compare(b.answer.Outcome, a.answer.Outcome),
		trueFirst(!a.contradicts(a.mirror), !b.contradicts(b.mirror)),
		cmp.Compare(b.weight, a.weight),
		cmp.Compare(a.created(), b.created()),
		trueFirst(a.wellNamed, b.wellNamed),
		cmp.Compare(rankOf(a.entry), rankOf(b.entry)),
		trueFirst(!a.wasDuplicate, !b.wasDuplicate),
		cmp.Compare(a.entry.Name, b.entry.Name),
		cmp.Compare(a.key.source, b.key.source),
		cmp.Compare(a.key.id, b.key.id),
	)
}

// created returns when the candidate's Cluster was made. One that has none comes last.
func (c *candidate) created() int64 {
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

func registeredKey(c *clusterv1alpha1.Cluster) entryKey { return entryKey{id: string(c.UID)} }

// registeredCandidate returns the candidate of a user's Cluster.
func registeredCandidate(cluster *clusterv1alpha1.Cluster, s *snapshot) *candidate {
	c := &candidate{key: registeredKey(cluster), fixed: cluster, precedence: registered, answer: identify.Answer{Outcome: identify.Failed}}
	c.Address, c.Clone = fleet.Address(cluster.Spec.APIEndpoint, cluster.Spec.ProxyURL), cluster.Annotations[fleet.CloneKey]
	c.known = fleet.Identity{UID: cluster.Status.KubeSystemUID, Address: c.Address}
	if f := s.catalog.findings[cluster.UID]; f != nil {
		c.known = fleet.Identity{UID: f.uid, Address: f.address}
	}
	if answer, asked := s.answers[c.key]; asked {
		c.answer = answer
		if c.shown() && cluster.Spec.ID != "" && answer.UID != cluster.Spec.ID {
			c.answer = identify.Answer{Outcome: identify.Failed} // it does not serve, so no entry is its duplicate
		}
	} else if cluster.UsesAgent() && cluster.Spec.ID != "" {
		c.answer = identify.Answer{Outcome: identify.Shown, UID: cluster.Spec.ID} // no other cluster's agent is admitted
	}
	c.UID = c.answer.UID
	if !c.answered() {
		c.UID = c.known.UID
	}
	c.UID, c.age = cmp.Or(c.UID, cluster.Spec.ID), s.now.Sub(c.answer.Since)
	return c
}

// acceptAnswers brings what is known of users' Clusters up to date. A new UID at the same address is a
// rebuild, unless the gateway knows that UID from elsewhere: the Cluster then stays what it was, and does not serve.
func (p *plan) acceptAnswers() {
	addresses := map[cloneKey]sets.Set[string]{}
	note := func(uid, clone, address string) {
		if key := (cloneKey{uid, clone}); uid != "" {
			addresses[key] = addresses[key].Union(sets.New(address))
		}
	}
	var answered []*candidate
	for _, c := range p.candidates {
		if c.fixed != nil && c.answered() && (c.answer.UID != c.known.UID || c.answer.Address != c.known.Address) {
			answered = append(answered, c)
		}
	}
	if len(answered) == 0 {
		return
	}
	for _, r := range p.records {
		note(r.UID, r.Clone, r.Address)
		note(r.FormerUID, r.Clone, r.Address)
	}
	for _, c := range p.candidates {
		note(c.known.UID, c.Clone, c.known.Address)
	}
	for _, c := range answered {
		elsewhere := addresses[cloneKey{c.answer.UID, c.Clone}]
		if c.known.UID != "" && c.known.Address == c.answer.Address && len(elsewhere) > 0 && !elsewhere.Has(c.known.Address) && !c.fixed.UsesAgent() {
			c.UID, c.answer = c.known.UID, identify.Answer{Outcome: identify.Failed}
		} else {
			c.known = fleet.Identity{UID: c.answer.UID, Address: c.answer.Address}
		}
	}
}

// expectedUID returns the UID that the member of a user's Cluster must show, or "".
func (c *candidate) expectedUID() string {
	if c.known.Address != c.Address || c.fixed.UsesAgent() {
		return ""
	}
	return c.known.UID
}
