package access

import "slices"

// Grant is the part of a request that one member allows. The zero value allows nothing.
type Grant struct {
	// Namespaces are the allowed namespaces if All is false. They are sorted, and must not be changed.
	Namespaces []string
	// All means that the whole request is allowed.
	All bool
	// BySelectors means that the member allows some of this only to a request that has the selectors of the Attributes.
	BySelectors bool
}

func (g Grant) empty() bool { return !g.All && len(g.Namespaces) == 0 }

func (g Grant) covers(namespace string) bool { return g.All || contains(g.Namespaces, namespace) }

func (g Grant) equal(other Grant) bool {
	return g.All == other.All && slices.Equal(g.Namespaces, other.Namespaces)
}

// beyond returns what g allows and other does not. If that is all but some namespaces, it returns all.
func (g Grant) beyond(other Grant) Grant {
	return Grant{All: g.All && !other.All, Namespaces: slices.DeleteFunc(slices.Clone(g.Namespaces), other.covers)}
}

// union returns what either allows.
func (g Grant) union(other Grant) Grant {
	switch {
	case g.All || other.All:
		return Grant{All: true}
	case other.beyond(g).empty():
		return g
	}
	return Grant{Namespaces: sortedSet(g.Namespaces, other.Namespaces)}
}

// withSelected returns g together with what a request's selectors add to it.
func (g Grant) withSelected(added Grant) Grant {
	switch {
	case g.All || added.empty():
		return g
	case added.All:
		return Grant{All: true, BySelectors: true}
	}
	return Grant{Namespaces: sortedSet(g.Namespaces, added.Namespaces), BySelectors: true}
}
