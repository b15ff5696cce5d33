package store

import (
	"maps"
	"slices"

	"github.com/fleetgate/fleetgate/internal/object"
)

// index finds objects by cluster and by label. Objects of one workload share their labels, so it
// works on groups of them: a label costs memory once per group, and a selector is judged once.
type index struct {
	shards     map[*Cluster]*shard
	terms      map[object.Term]*posting
	namespaces map[string]int
}

// shard is one cluster's part of a store.
type shard struct {
	Usage
	groups map[object.Labels]*group
	// bases counts the entries that keep each base in memory. A base counts once in Bytes, though the object that
	// it was may be counted too, or other clusters share it: they can all go, and leave it to this cluster.
	bases map[*object.Object]int32
}

// sizeWith returns an entry's size, and that of its base if just that many of the shard's entries use it. sh may be nil.
func (sh *shard) sizeWith(e *Entry, users int32) int64 {
	if sh == nil || sh.bases[e.Base()] == users {
		return e.size() + baseSize(e)
	}
	return e.size()
}

// group is the objects of one cluster that have the same labels.
type group struct {
	cluster  *Cluster
	labels   object.Labels
	entries  []*Entry
	postings []*posting
}

// posting is the groups that have one label. Many labels have just one, which needs no map.
type posting struct {
	term    object.Term
	objects int
	one     *group
	many    map[*group]struct{}
}

func (x *index) add(e *Entry) {
	sh := x.shards[e.Cluster]
	if sh == nil {
		sh = &shard{groups: map[object.Labels]*group{}}
		x.shards[e.Cluster] = sh
	}
	g := sh.groups[e.Labels()]
	if g == nil {
		g = x.newGroup(e)
		sh.groups[g.labels] = g
	}
	e.slot, g.entries = int32(len(g.entries)), append(g.entries, e)
	for _, p := range g.postings {
		p.objects++
	}
	sh.Objects++
	size := sh.sizeWith(e, 0)
	sh.Bytes += size
	e.Cluster.bytes.Add(size)
	if base := e.Base(); base != nil {
		if sh.bases == nil {
			sh.bases = map[*object.Object]int32{}
		}
		sh.bases[base]++
	}
	x.namespaces[e.Namespace()]++
}

func (x *index) newGroup(e *Entry) *group {
	g := &group{cluster: e.Cluster, labels: e.Labels()}
	for term := range g.labels.Terms() {
		p := x.terms[term]
		switch {
		case p == nil:
			p = &posting{term: term, one: g}
			x.terms[term] = p
		case p.many == nil:
			p.one, p.many = nil, map[*group]struct{}{p.one: {}, g: {}}
		default:
			p.many[g] = struct{}{}
		}
		g.postings = append(g.postings, p)
	}
	return g
}

// remove returns the bytes that the cluster is no longer charged for.
func (x *index) remove(e *Entry) (size int64) {
	sh := x.shards[e.Cluster]
	g := sh.groups[e.Labels()]
	last := len(g.entries) - 1
	g.entries[e.slot], g.entries[last].slot = g.entries[last], e.slot
	g.entries[last], g.entries = nil, g.entries[:last]
	for _, p := range g.postings {
		p.objects--
		if p.objects == 0 {
			delete(x.terms, p.term)
		} else if last == 0 {
			delete(p.many, g)
		}
	}
	if last == 0 {
		delete(sh.groups, g.labels)
	}
	size = sh.sizeWith(e, 1)
	sh.Bytes -= size
	e.Cluster.bytes.Add(-size)
	if base := e.Base(); sh.bases[base] > 1 {
		sh.bases[base]--
	} else {
		delete(sh.bases, base)
	}
	sh.Objects--
	if sh.Objects == 0 {
		delete(x.shards, e.Cluster)
	}
	x.namespaces[e.Namespace()]--
	if x.namespaces[e.Namespace()] == 0 {
		delete(x.namespaces, e.Namespace())
	}
	return size
}

// candidates is a set of groups that holds every match of a selection, and its number of objects.
type candidates struct {
	objects int
	each    func(visit func(*group))
}

// narrowest returns the smallest set of candidates, or false if no index applies.
func (x *index) narrowest(sel *Selection) (best candidates, found bool) {
	for _, alternatives := range sel.Terms {
		if c := x.byTerms(alternatives); !found || c.objects < best.objects {
			best, found = c, true
		}
	}
	// Asking about every cluster is work too: it pays only against a larger set.
	if sel.Cluster != nil && (!found || best.objects > len(x.shards)) {
		if c := x.byCluster(sel.Cluster); !found || c.objects < best.objects {
			best, found = c, true
		}
	}
	return best, found
}

// byTerms takes distinct values of one key, so that no group is in two of the postings.
func (x *index) byTerms(terms []object.Term) (c candidates) {
	var postings []*posting
	for _, term := range terms {
		if p := x.terms[term]; p != nil {
			postings, c.objects = append(postings, p), c.objects+p.objects
		}
	}
	c.each = func(visit func(*group)) {
		for _, p := range postings {
			if p.one != nil {
				visit(p.one)
			}
			for g := range p.many {
				visit(g)
			}
		}
	}
	return c
}

func (x *index) byCluster(match func(*Cluster) bool) (c candidates) {
	var shards []*shard
	for cluster, sh := range x.shards {
		if match(cluster) {
			shards, c.objects = append(shards, sh), c.objects+sh.Objects
		}
	}
	c.each = func(visit func(*group)) {
		for _, sh := range shards {
			for _, g := range sh.groups {
				visit(g)
			}
		}
	}
	return c
}

// Some reports whether one of a cluster's objects has all of some labels, and passes a test. That runs under the store's lock, and must be quick.
func (s *Store) Some(cluster *Cluster, terms []object.Term, test func(*Entry) bool) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	sh := s.index.shards[cluster]
	if sh == nil {
		return false
	}
	groups, fewest := maps.Values(sh.groups), len(sh.groups)
	for _, term := range terms {
		switch p := s.index.terms[term]; {
		case p == nil:
			return false
		case p.one != nil:
			groups, fewest = slices.Values([]*group{p.one}), 1
		case len(p.many) < fewest:
			groups, fewest = maps.Keys(p.many), len(p.many)
		}
	}
	for g := range groups {
		if g.cluster == cluster && g.labels.HasAll(terms) && slices.ContainsFunc(g.entries, test) {
			return true
		}
	}
	return false
}
