package inventory

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// group is one cluster: all the candidates that lead to it.
type group struct {
	// primary is the candidate through which the gateway reaches the cluster.
	primary    *candidate
	duplicates []*candidate

	// record is the cluster's mirror or AbsentCluster. It is nil for a new cluster, and for a fixed primary.
	record *record
	// extraMirrors are the cluster's other mirrors, which are to be deleted.
	// absorbs are AbsentClusters whose settings its mirror takes.
	extraMirrors, absorbs []*record
	name                  string
	// undecided is true while an answer that may change any of this is awaited. Nothing is written until then.
	undecided bool
}

// cluster returns the group's stored Cluster, or nil.
func (g *group) cluster() *clusterv1alpha1.Cluster {
	if g.record != nil && g.record.isMirror() {
		return g.record.cluster
	}
	return g.primary.fixed
}

// cloneKey is a UID or an address, as one clone has it.
type cloneKey struct{ value, clone string }

// sharedAddresses returns the addresses behind which there are several clusters, as there are
// behind a proxy that goes by the credential. Such an address says nothing of a cluster.
func sharedAddresses(candidates []*candidate, records []*record) sets.Set[cloneKey] {
	shared := sets.New[cloneKey]()
	note := func(first map[cloneKey]string, address cloneKey, uid string) {
		first[address] = cmp.Or(first[address], uid)
		if first[address] != uid {
			shared.Insert(address)
		}
	}
	shown, recorded := map[cloneKey]string{}, map[cloneKey]string{}
	for _, c := range candidates {
		if c.shown() {
			note(shown, cloneKey{c.Address, c.Clone}, c.UID)
		}
	}
	for _, r := range records {
		if r.UID != "" && r.isMirror() {
			note(recorded, cloneKey{r.Address, r.Clone}, r.UID)
		}
	}
	return shared
}

// inferUIDs gives each candidate that sees no UID the one that others see at its address.
func inferUIDs(candidates []*candidate, shared sets.Set[cloneKey]) {
	shown := map[cloneKey]string{}
	for _, c := range candidates {
		if address := (cloneKey{c.Address, c.Clone}); c.shown() && c.Address != "" && !shared.Has(address) {
			shown[address] = c.UID
		}
	}
	for _, c := range candidates {
		if !c.shown() {
			c.peerUID = shown[cloneKey{c.Address, c.Clone}]
			c.UID = cmp.Or(c.UID, c.peerUID)
		}
	}
}

// grouping sorts candidates into clusters.
type grouping struct {
	groups           []*group
	shared           sets.Set[cloneKey]
	byUID, byAddress map[cloneKey]*group
	byCluster        map[types.UID]*group
}

// newGrouping goes through the candidates from the best to the worst. Each joins a cluster that it
// leads to, or else becomes the primary of a new one.
func newGrouping(candidates []*candidate, shared sets.Set[cloneKey]) *grouping {
	gs := &grouping{shared: shared, byUID: map[cloneKey]*group{}, byAddress: map[cloneKey]*group{}, byCluster: map[types.UID]*group{}}
	slices.SortFunc(candidates, compareCandidates)
	for _, c := range candidates {
		c.group = gs.find(c)
		if c.group != nil {
			c.group.duplicates = append(c.group.duplicates, c)
		} else {
			c.group = &group{primary: c}
			gs.groups = append(gs.groups, c.group)
			if c.fixed != nil {
				gs.byCluster[c.fixed.UID] = c.group
			} else if c.unmoved() {
				gs.byCluster[c.mirror.cluster.UID] = c.group
			}
		}
		hold := func(index map[cloneKey]*group, value string) {
			if key := (cloneKey{value, c.Clone}); value != "" && index[key] == nil {
				index[key] = c.group
			}
		}
		if c.shown() || c.group.primary == c {
			hold(gs.byUID, c.UID)
			hold(gs.byUID, c.peerUID)
		}
		hold(gs.byAddress, c.Address)
	}
	return gs
}

// find returns the cluster of which c is a duplicate, or nil.
func (gs *grouping) find(c *candidate) *group {
	if c.fixed != nil {
		return nil
	}
	if g := cmp.Or(gs.byUID[cloneKey{c.UID, c.Clone}], gs.byUID[cloneKey{c.peerUID, c.Clone}]); g != nil {
		return g
	}
	address := cloneKey{c.Address, c.Clone}
	shared := gs.shared.Has(address)
	// A duplicate stays one until it and its cluster are seen to differ. After a rebuild, one of them knows it first.
	if c.duplicateOf != nil {
		if g := gs.byCluster[c.duplicateOf.UID]; g != nil && (!c.shown() || !g.primary.shown() && !shared) {
			return g
		}
	}
	g := gs.byAddress[address]
	if g == nil || c.shown() || shared {
		return nil
	}
	// Two mirrors are not made one while neither has answered, since the address may turn out to be shared.
	if c.unmoved() && !c.answered() && !g.primary.answered() && !g.primary.steady() {
		return nil
	}
	return g
}
