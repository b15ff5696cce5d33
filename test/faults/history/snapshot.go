package history

import (
	"cmp"
	"maps"
	"slices"
)

// checkSnapshot judges promise 2: all pages of a list come from one instant, which is the one that
// a watcher reaches at the list's version.
func (c *checker) checkSnapshot() Verdict {
	v := Verdict{Promise: "snapshot"}
	var open []*Listing
	for l := range c.listings() {
		newest := slices.IndexFunc(l.Objects, func(o Object) bool { return o.Version > l.Versions[0] })
		switch {
		case slices.Min(l.Versions) != slices.Max(l.Versions):
			v.violate("%s got pages of the versions %v at %s", l.Client, l.Versions, l.Start)
		case len(byKey(l.Objects)) != len(l.Objects):
			v.violate("%s got an object twice in the list of %s", l.Client, l.Start)
		case newest >= 0:
			v.violate("%s got %s %s in a list of version %d", l.Client, l.Objects[newest].Key, l.Objects[newest].describe(), l.Versions[0])
		case l.User == "" && !l.Production:
			open = append(open, l)
		}
	}
	slices.SortFunc(open, func(a, b *Listing) int { return cmp.Compare(a.Versions[0], b.Versions[0]) })
	for i := range c.Sessions {
		if s := &c.Sessions[i]; s.whole() {
			open = compareWithReplay(&v, s, open)
		}
	}
	return v
}

// compareWithReplay judges the lists whose versions a session passed through, and returns the others.
func compareWithReplay(v *Verdict, s *Session, lists []*Listing) []*Listing {
	state, events := byKey(s.Objects), s.Events
	return slices.DeleteFunc(lists, func(l *Listing) bool {
		version := l.Versions[0]
		if l == &s.Listing || l.Resource != s.Resource || version < s.Versions[0] || version > s.Through {
			return false
		}
		for ; len(events) > 0 && events[0].Version <= version; events = events[1:] {
			events[0].ApplyTo(state)
		}
		want := maps.Clone(state)
		maps.DeleteFunc(want, func(_ Key, o Object) bool { return !l.Selects(o) })
		v.Judged++
		if difference := Difference(byKey(l.Objects), want); difference != "" {
			v.violate("in the list of %s at %s, %s as %s has it", l.Client, l.Start, difference, s.Client)
		}
		return true
	})
}
