package inventory

import "slices"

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
