package inventory

import (
	"cmp"
	"slices"
)

// matcher gives each cluster its record. The records are in the order of preference: mirrors first.
type matcher struct {
	*grouping
	recordsByUID, recordsByAddress map[cloneKey][]*record
	recordsByFormerUID             map[cloneKey][]*record
	records                        []*record
}

// match gives each group its record. Each rule returns the record that it finds for a group, or nil.
// A rule is applied to all groups before the next, so that weaker evidence never takes a record from stronger.
func match(gs *grouping, records []*record) {
	m := &matcher{
		grouping: gs, records: records,
		recordsByUID: map[cloneKey][]*record{}, recordsByAddress: map[cloneKey][]*record{}, recordsByFormerUID: map[cloneKey][]*record{},
	}
	for _, r := range records {
		if former := (cloneKey{r.FormerUID, r.Clone}); r.FormerUID != "" {
			m.recordsByFormerUID[former] = append(m.recordsByFormerUID[former], r)
		}
		if uid := (cloneKey{r.UID, r.Clone}); r.UID != "" && !r.superseded() {
			m.recordsByUID[uid] = append(m.recordsByUID[uid], r)
		}
		if address := (cloneKey{r.Address, r.Clone}); !r.superseded() {
			m.recordsByAddress[address] = append(m.recordsByAddress[address], r)
		}
	}
	for _, rule := range []func(*group) *record{
		m.unchangedMirror, m.rebuildUndone, m.mirrorWithUID, m.newlyIdentifiedMirror, m.unchangedAbsent, m.absentWithUID,
		m.rebuilt, m.sameAddress, m.formerPrimary, m.sameName, m.formerExtraMirror,
	} {
		for _, g := range gs.groups {
			if g.record != nil || g.primary.fixed != nil {
				continue
			}
			if r := rule(g); r != nil && r.group == nil && !m.wasAnothers(g.primary, r) {
				g.record, r.group = r, g
			}
		}
	}
	m.findExtraMirrors()
	m.returnToUsersClusters()
}

// wasAnothers reports whether c shows the UID that another record had before a rebuild. If so, r was not rebuilt.
func (m *matcher) wasAnothers(c *candidate, r *record) bool {
	had := m.recordsByFormerUID[cloneKey{c.UID, c.Clone}]
	return c.contradicts(r) && len(had) > 0 && !slices.Contains(had, r)
}

func firstFree(records []*record, fits func(*record) bool) *record {
	if i := slices.IndexFunc(records, func(r *record) bool { return r.group == nil && fits(r) }); i >= 0 {
		return records[i]
	}
	return nil
}

func (m *matcher) withUID(c *candidate) []*record { return m.recordsByUID[cloneKey{c.UID, c.Clone}] }

// unchangedMirror matches an entry that has the address and UID of its mirror. It ignores the clone's
// name, since an entry that gets or loses one still leads where it did.
func (m *matcher) unchangedMirror(g *group) *record {
	if c := g.primary; c.unmoved() && c.mirror.UID == c.UID {
		return c.mirror
	}
	return nil
}

// rebuildUndone matches an address that leads again to the cluster from before the last rebuild.
func (m *matcher) rebuildUndone(g *group) *record {
	if c := g.primary; c.unmoved() && c.shown() && c.mirror.FormerUID == c.UID {
		return c.mirror
	}
	return nil
}

func (m *matcher) mirrorWithUID(g *group) *record {
	return firstFree(m.withUID(g.primary), (*record).isMirror)
}

// newlyIdentifiedMirror keeps a mirror that was made before its UID was known. If that UID is of an
// absent cluster, the mirror takes its settings; and if the two disagree, the absent cluster's count.
func (m *matcher) newlyIdentifiedMirror(g *group) *record {
	c := g.primary
	if !c.unmoved() || c.mirror.UID != "" || c.mirror.group != nil {
		return nil
	}
	if absent := m.absentWithUID(g); absent != nil {
		if settingsOf(absent.cluster).disagree(settingsOf(c.mirror.cluster)) {
			return nil
		}
		g.absorbs, absent.group = append(g.absorbs, absent), g
	}
	return c.mirror
}

// unchangedAbsent matches an entry that has got or lost a clone's name during its absence.
func (m *matcher) unchangedAbsent(g *group) *record {
	if c := g.primary; c.absent != nil && !c.absent.superseded() && c.absent.UID == c.UID && len(m.withUID(c)) == 0 {
		return c.absent
	}
	return nil
}

func (m *matcher) absentWithUID(g *group) *record {
	return firstFree(m.withUID(g.primary), func(r *record) bool { return !r.isMirror() })
}

// rebuilt matches an entry that has not moved, and shows a UID that no record has.
func (m *matcher) rebuilt(g *group) *record {
	switch c := g.primary; {
	case c.unmoved() && c.mirror.group == nil:
		return c.mirror
	case c.absent != nil && !c.absent.superseded():
		return c.absent
	}
	return nil
}

func (m *matcher) sameAddress(g *group) *record {
	for _, c := range append([]*candidate{g.primary}, g.duplicates...) {
		address := cloneKey{c.Address, c.Clone}
		records := m.recordsByAddress[address]
		if c.Address == "" || m.shared.Has(address) || severalUIDs(records) {
			continue
		}
		// Skip a record whose UID belongs to another group.
		if r := firstFree(records, func(r *record) bool { return cmp.Or(m.byUID[cloneKey{r.UID, r.Clone}], g) == g }); r != nil {
			return r
		}
	}
	return nil
}

func severalUIDs(records []*record) bool {
	var first string
	return slices.ContainsFunc(records, func(r *record) bool {
		first = cmp.Or(first, r.UID)
		return r.UID != "" && r.UID != first
	})
}

// formerPrimary matches a duplicate that outlasts its cluster's entry, and has seen a rebuild that the entry did not.
func (m *matcher) formerPrimary(g *group) *record {
	former := g.primary.duplicateOf
	if former == nil {
		return nil
	}
	return firstFree(m.records, func(r *record) bool { return r.cluster == former })
}

// sameName matches an entry of a hub's inventory to a record that has its name and no address.
func (m *matcher) sameName(g *group) *record {
	c := g.primary
	return firstFree(m.recordsByAddress[cloneKey{clone: c.Clone}], func(r *record) bool {
		return c.entry.Rank > 0 && r.cluster.Name == c.entry.Name
	})
}

// formerExtraMirror matches an entry whose mirror was given up as a duplicate, and which is now a cluster of its own.
func (m *matcher) formerExtraMirror(g *group) *record { return g.primary.absent }

// findExtraMirrors finds the mirrors that are left over, and are of a cluster that is in the fleet. A
// mirror that was known as another cluster is none of them, whatever its entry shows now.
func (m *matcher) findExtraMirrors() {
	add := func(g *group, r *record) {
		if g != nil && r != nil && r.isMirror() && r.group == nil && r.extraOf == nil {
			g.extraMirrors, r.extraOf = append(g.extraMirrors, r), g
		}
	}
	for _, g := range m.groups {
		for _, c := range append([]*candidate{g.primary}, g.duplicates...) {
			if c.unmoved() && c.mirror.UID == "" && c.mirror.Clone == c.Clone && !c.awaited() {
				add(g, c.mirror)
			}
		}
	}
	for _, r := range m.records {
		// The UID of a user's Cluster may be unverified, so it must not get a mirror's labels.
		if g := m.byUID[cloneKey{r.UID, r.Clone}]; g != nil && g.primary.fixed == nil {
			add(g, r)
		}
	}
}

// returnToUsersClusters gives the settings of an absent cluster to a user's Cluster that has shown its
// UID. An agent merely asserts one, and a Cluster whose settings disagree may be a clone.
func (m *matcher) returnToUsersClusters() {
	for _, g := range m.groups {
		c := g.primary
		if c.fixed == nil || !c.shown() || c.fixed.UsesAgent() || c.fixed.DeletionTimestamp != nil {
			continue
		}
		if r := m.absentWithUID(g); r != nil && !settingsOf(r.cluster).disagree(settingsOf(c.fixed)) {
			g.absorbs, r.group = append(g.absorbs, r), g
		}
	}
}
