package inventory

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/inventory/identify"
)

// maxAnswerAge is how old a duplicate's answer may be when it becomes a primary. Duplicates are seldom asked.
const maxAnswerAge = 5 * time.Second

// snapshot is all that a plan is made from.
type snapshot struct {
	catalog   *catalogState
	clusters  []*clusterv1alpha1.Cluster
	absent    []*fleetv1.AbsentCluster
	answers   map[entryKey]identify.Answer
	now       time.Time
	maxAbsent int
}

// plan says which entries lead to which cluster, and which Cluster stands for each. Every replica
// makes its own, and the leader writes what its plan says.
type plan struct {
	groups     []*group
	candidates map[entryKey]*candidate
	mirrors    map[types.UID]*record

	// retiring are the mirrors to delete, and unsavable those that stay because no AbsentCluster can be added.
	retiring  []*record
	unsavable sets.Set[*record]
	// obsolete are the AbsentClusters that a Cluster has absorbed.
	obsolete []*fleetv1.AbsentCluster
	// outdated are the entries to ask again.
	outdated []entryKey

	// records are those that an entry can get, in the order of preference.
	records []*record
	// newcomerAwaited is true while the plan waits for a new entry's answer, and anyAwaited for any answer.
	newcomerAwaited, anyAwaited bool
}

// newPlan is a pure function. previous are the names of the last plan, and may be nil.
func newPlan(s *snapshot, previous map[entryKey]string) *plan {
	p := &plan{candidates: make(map[entryKey]*candidate, len(s.catalog.entries)), mirrors: make(map[types.UID]*record, len(s.clusters))}
	p.readClusters(s)
	p.readAbsent(s)
	p.acceptAnswers()
	p.readEntries(s)

	candidates := slices.Collect(maps.Values(p.candidates))
	shared := sharedAddresses(candidates, p.records)
	inferUIDs(candidates, shared)
	origins := map[string]*record{}
	for _, r := range p.records {
		if r.Origin != "" && r.isMirror() {
			origins[r.Origin] = r
		}
	}
	for _, c := range candidates {
		if c.fixed == nil {
			c.setPrecedence(origins[c.key.String()])
		}
		if c.awaited() && c.recent() || c.slowToAnswer() {
			p.anyAwaited = true
			p.newcomerAwaited = p.newcomerAwaited || c.UID == "" && !c.steady()
		}
	}
	gs := newGrouping(candidates, shared)
	match(gs, p.records)
	p.groups = gs.groups

	slow := slices.ContainsFunc(candidates, (*candidate).slowToAnswer)
	for _, g := range p.groups {
		if c := g.primary; c.fixed == nil && (!c.steady() || g.record != c.mirror) {
			g.undecided = slow || p.awaitsAnswer(g, s.now)
		}
	}
	names := newNaming(p, s, previous)
	p.chooseRetiring(s, names)
	names.assign()
	for _, g := range p.groups {
		if g.primary.fixed != nil && len(g.absorbs) > 0 && g.storedAs(g.desired()) {
			p.obsolete = append(p.obsolete, g.absorbs[0].absent)
		}
	}
	return p
}

// readClusters tells mirrors from users' Clusters.
func (p *plan) readClusters(s *snapshot) {
	for _, cluster := range s.clusters {
		m, isMirror := marksOf(cluster, s.catalog.seen[cluster.UID])
		if !isMirror {
			p.candidates[registeredKey(cluster)] = registeredCandidate(cluster, s)
			continue
		}
		r := &record{marks: m, cluster: cluster}
		p.mirrors[cluster.UID] = r
		if s.catalog.unread.Has(m.key.source) {
			p.candidates[registeredKey(cluster)] = &candidate{
				key: registeredKey(cluster), fixed: cluster, Identity: m.Identity, known: m.Identity, precedence: knownByUID,
				answer: identify.Answer{Outcome: identify.Failed}, age: identify.Timeout,
			}
		} else {
			p.records = append(p.records, r)
		}
	}
	slices.SortFunc(p.records, func(a, b *record) int {
		return cmp.Or(a.cluster.CreationTimestamp.Compare(b.cluster.CreationTimestamp.Time), cmp.Compare(a.cluster.Name, b.cluster.Name))
	})
}

// readAbsent adds, newest first, the AbsentClusters whose mirror is gone and that no mirror has absorbed.
func (p *plan) readAbsent(s *snapshot) {
	absorbed := map[string]*record{}
	for _, r := range p.mirrors {
		for _, version := range r.Absorbed {
			absorbed[version] = r
		}
	}
	for _, a := range slices.SortedFunc(slices.Values(s.absent), func(a, b *fleetv1.AbsentCluster) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}) {
		madeFrom := p.mirrors[a.Spec.MirrorUID]
		if madeFrom != nil {
			madeFrom.saved = a
		}
		if absorbed[version(a)] != nil {
			p.obsolete = append(p.obsolete, a)
		} else if m, valid := marksOf(a.Mirror(), nil); valid && madeFrom == nil {
			p.records = append(p.records, &record{marks: m, cluster: a.Mirror(), absent: a})
		}
	}
}

// readEntries makes a candidate of each entry, with what the registry remembers of it.
func (p *plan) readEntries(s *snapshot) {
	for key, entry := range s.catalog.entries {
		p.candidates[key] = entryCandidate(key, entry, s)
	}
	p.dismissClonesThatStandIn()
	p.cloneByAddress()
	for _, r := range p.records {
		c := p.candidates[r.key]
		if c == nil {
			continue
		}
		// An entry that is too broken to say where it leads has not moved.
		if c.entry.Config == nil && c.mirror == nil && c.absent == nil && (c.Address == "" || c.Address == r.Address) {
			c.Address, c.Clone = r.Address, cmp.Or(c.Clone, r.Clone)
		}
		switch {
		case r.isMirror() && (c.mirror == nil || !c.unmoved() && c.isAt(r)):
			c.mirror = r
		case !r.isMirror() && c.absent == nil && c.isAt(r):
			c.absent = r
		}
	}

	clusters := make(map[types.UID]*clusterv1alpha1.Cluster, len(s.clusters))
	for _, cluster := range s.clusters {
		clusters[cluster.UID] = cluster
	}
	listed := listedDuplicates(s)
	for key := range s.catalog.entries {
		c := p.candidates[key]
		if was, ok := listed[key]; ok && !c.unmoved() && was.address == c.Address && was.clone == c.Clone {
			c.wasDuplicate, c.duplicateOf = true, clusters[was.cluster]
		}
		switch {
		case c.shown():
		case c.unmoved():
			c.UID = cmp.Or(c.answer.LastUID, c.mirror.UID)
		case c.duplicateOf != nil && p.mirrors[c.duplicateOf.UID] != nil:
			c.UID = p.mirrors[c.duplicateOf.UID].UID
		case c.absent != nil:
			c.UID = c.absent.UID
		}
	}
}

// awaitsAnswer reports whether it is too early to make or change the mirror of g.
func (p *plan) awaitsAnswer(g *group, now time.Time) bool {
	c := g.primary
	if c.wasDuplicate && c.answer.Outcome != identify.Pending && now.Sub(c.answer.At) > maxAnswerAge {
		p.outdated = append(p.outdated, c.key)
		return true
	}
	// The entry that has the mirror may only have moved.
	if r := g.record; r != nil && r.isMirror() && p.candidates[r.key] != nil && p.candidates[r.key].awaited() {
		return true
	}
	// An entry at the same address that would give the cluster a better name is worth the whole wait.
	return c.awaited() || p.awaitsOthers(c) || slices.ContainsFunc(g.duplicates, func(d *candidate) bool {
		better := cmp.Or(cmp.Compare(c.weight, d.weight), trueFirst(d.wellNamed, c.wellNamed)) < 0
		return d.awaited() && (d.recent() || !c.answered() || better && !d.wasDuplicate)
	})
}

// awaitsOthers reports whether c has just come or changed, together with candidates that have not answered yet.
func (p *plan) awaitsOthers(c *candidate) bool {
	return c.recent() && (p.newcomerAwaited || p.anyAwaited && c.contradicts(c.mirror))
}

// chooseRetiring finds the mirrors that stand for no cluster in the fleet, and adds those that get another name.
func (p *plan) chooseRetiring(s *snapshot, names *naming) {
	p.unsavable = sets.New[*record]()
	room := s.maxAbsent - len(s.absent)
	for _, r := range p.records {
		if !r.isMirror() || r.terminating() || r.extraOf != nil && r.extraOf.undecided {
			continue
		}
		if g := r.group; g != nil && (g.undecided || len(r.cluster.Finalizers) > 0 || !names.renamed(g)) {
			continue
		}
		if c := p.candidates[r.key]; c != nil && (c.awaited() || c.group.undecided || p.awaitsOthers(c)) {
			continue
		}
		if r.saved == nil && p.worthSaving(r, r.cluster) {
			room--
			if room < 0 {
				if r.group == nil {
					p.unsavable.Insert(r)
				}
				continue
			}
		}
		if r.group != nil {
			r.group.undecided = true // until the mirror is an AbsentCluster, from which it is made anew
		}
		p.retiring = append(p.retiring, r)
	}
}

// worthSaving reports whether r, whose latest state is c, needs an AbsentCluster when it goes. One
// without settings does if an older AbsentCluster would otherwise bring back what users have removed.
func (p *plan) worthSaving(r *record, c *clusterv1alpha1.Cluster) bool {
	return !settingsOf(c).empty() || slices.ContainsFunc(p.records, func(other *record) bool {
		return !other.isMirror() && r.extraOf == nil && (other.absent.Spec.DuplicateOf == c.Name || r.UID != "" && other.UID == r.UID && other.Clone == r.Clone)
	})
}

// names returns the name of each primary entry whose name is settled, for the next plan.
func (p *plan) names(previous map[entryKey]string) map[entryKey]string {
	names := make(map[entryKey]string, len(p.groups))
	for _, g := range p.groups {
		if key := g.primary.key; g.undecided {
			names[key] = previous[key]
		} else if g.primary.fixed == nil {
			names[key] = g.name
		}
	}
	return names
}

// Clones show one UID, so only a name and an address tell them apart. These rules keep the labels of
// one from passing to another when an entry's name or address changes.

// dismissClonesThatStandIn gives a record back to its own entry, if the entry that stands in from another
// address has since been named a clone. That entry never led to the record's cluster.
func (p *plan) dismissClonesThatStandIn() {
	for _, r := range p.records {
		c := p.candidates[r.key]
		if r.Origin != "" && r.Address != r.OriginAddress && c != nil && c.entry.Config != nil && c.Clone != r.Clone && c.Address == r.Address {
			r.key, r.Address, r.Origin, r.OriginAddress = r.namedAfter(), r.OriginAddress, "", ""
		}
	}
}

// cloneByAddress finds the entries that have the name of one clone and the address of another, and counts
// them as the clone whose address they have.
func (p *plan) cloneByAddress() {
	if !slices.ContainsFunc(p.records, func(r *record) bool { return r.Clone != "" }) {
		return
	}
	at, known := map[string][]*record{}, map[cloneKey]bool{}
	for _, r := range p.records {
		if r.UID != "" && r.Address != "" && !r.superseded() {
			at[r.Address] = append(at[r.Address], r)
			known[cloneKey{r.UID, r.Clone}] = true
		}
	}
	for _, c := range p.candidates {
		here := at[c.Address]
		if c.fixed != nil || slices.ContainsFunc(here, func(r *record) bool { return r.Clone == c.Clone || r.namedAfter() == c.key }) {
			continue
		}
		if i := slices.IndexFunc(here, func(r *record) bool { return known[cloneKey{r.UID, c.Clone}] }); i >= 0 {
			c.Clone = here[i].Clone
		}
	}
}
