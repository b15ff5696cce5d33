package history

import (
	"cmp"
	"maps"
	"slices"
)

// checkWatch judges promise 1: events come in order, once each and without gaps, across resumes
// too, and every copy converges on what the members hold.
func (c *checker) checkWatch() Verdict {
	v := Verdict{Promise: "watch"}
	all := c.allEvents(&v)
	written := map[Key]bool{}
	for _, w := range c.Writes {
		written[w.Key] = written[w.Key] || !w.Direct
	}
	for i := range c.Sessions {
		s := &c.Sessions[i]
		v.Judged += len(s.Events)
		checkSequence(&v, s)
		c.checkAgainstOthers(&v, s, all[s.Resource])
		c.checkAgainstMembers(&v, s, written)
	}
	for _, s := range c.Settlements {
		v.Judged++
		if difference := Difference(s.Got, s.Want); difference != "" {
			v.violate("%s has not converged at %s: %s", s.Client, s.At, difference)
		}
	}
	return v
}

// allEvents returns each resource's events as all sessions of the whole scope saw them, by version.
func (c *checker) allEvents(v *Verdict) map[string][]Event {
	seen := map[int64]Event{}
	for _, s := range c.Sessions {
		if !s.whole() {
			continue
		}
		for _, e := range s.Events {
			if other, ok := seen[e.Version]; !ok {
				seen[e.Version] = e
			} else if other.Type != e.Type || other.Object != e.Object {
				v.violate("%s got %s %s %s, and another client %s %s %s", s.Client, e.Type, e.Key, e.describe(), other.Type, other.Key, other.describe())
			}
		}
	}
	all := map[string][]Event{}
	for _, version := range slices.Sorted(maps.Keys(seen)) {
		e := seen[version]
		all[e.Resource] = append(all[e.Resource], e)
	}
	return all
}

// checkSequence needs only the session: each event is later than the last, and news to the client.
func checkSequence(v *Verdict, s *Session) {
	state, last := byKey(s.Objects), s.Versions[0]
	for _, e := range s.Events {
		old, known := state[e.Key]
		switch {
		case e.Version <= last:
			v.violate("%s got version %d of %s after version %d, at %s", s.Client, e.Version, e.Key, last, e.At)
		case known == (e.Type == Added):
			v.violate("%s got %s for %s, which it held as %s, at %s", s.Client, e.Type, e.Key, old.describe(), e.At)
		case e.Type == Modified && old.Stamp == e.Stamp && old.Defaults == e.Defaults:
			v.violate("%s got stamp %d of %s twice, at %s", s.Client, e.Stamp, e.Key, e.At)
		}
		e.ApplyTo(state)
		last = e.Version
	}
}

// checkAgainstOthers wants every event that others got within the session's versions and scope.
// Where rights or cluster labels narrow the scope, it reaches the namespaces of which it saw anything.
// A removed cluster comes back without its labels.
func (c *checker) checkAgainstOthers(v *Verdict, s *Session, all []Event) {
	place := func(k Key) Key { return Key{Cluster: k.Cluster, Namespace: k.Namespace} }
	state, got, reached := byKey(s.Objects), map[int64]bool{}, map[Key]bool{}
	for _, o := range s.Objects {
		reached[place(o.Key)] = true
	}
	for _, e := range s.Events {
		got[e.Version] = true
	}
	own := s.Events
	first, _ := slices.BinarySearchFunc(all, s.Versions[0]+1, func(e Event, version int64) int { return cmp.Compare(e.Version, version) })
	for _, e := range all[first:] {
		if e.Version > s.Through {
			break
		}
		for ; len(own) > 0 && own[0].Version < e.Version; own = own[1:] {
			own[0].ApplyTo(state)
			left := s.Production && own[0].Type == Deleted && c.suffered(own[0].Cluster, Span{own[0].At, own[0].At}, Removes)
			reached[place(own[0].Key)] = !left
		}
		_, held := state[e.Key]
		selected := e.Type != Deleted && s.Selects(e.Object) && (s.User == "" && !s.Production || reached[place(e.Key)])
		if (held || selected) && !got[e.Version] && !slices.Contains(s.Unreviewed, e.Cluster) {
			v.violate("%s missed %s %s %s, which another client got at %s", s.Client, e.Type, e.Key, e.describe(), e.At)
		}
	}
}

// checkAgainstMembers wants each object's states in the member's order. States may be passed over
// only where the gateway had to list again, or fetched an object that was written through it.
func (c *checker) checkAgainstMembers(v *Verdict, s *Session, written map[Key]bool) {
	p := c.follow(s)
	for _, e := range s.Events {
		if e.Type == Deleted && s.Even {
			continue // it may only have left the selector
		}
		_, known := p.places[e.Key]
		known = known && !p.unsure[e.Key]
		from, to, found := p.step(e)
		switch {
		case !found && e.Type != Deleted:
			v.violate("%s got stamp %d of %s at %s, which is no later state of it in the member", s.Client, e.Stamp, e.Key, e.At)
		case known && to > from+1 && !s.Even && !written[e.Key]:
			if skipped := c.timeline(e.Key).changes[from+1]; c.calm(e.Cluster, Span{skipped.At, e.At}) {
				v.violate("%s never got stamp %d of %s, written at %s while nothing was wrong", s.Client, skipped.Stamp, e.Key, skipped.At)
			}
		}
	}
}
