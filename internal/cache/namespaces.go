package cache

import "slices"

// namespaceSet is a set of namespaces. The zero value is empty.
type namespaceSet struct {
	all bool
	// names are sorted. They are kept beside all, for clusters that refuse a cluster-wide list.
	names []string
}

// covers reports whether the set holds a namespace. It holds "" only if it holds all.
func (s namespaceSet) covers(namespace string) bool {
	_, found := slices.BinarySearch(s.names, namespace)
	return s.all || found
}

func (s namespaceSet) empty() bool { return !s.all && len(s.names) == 0 }

// list returns the namespaces that make the set up, which is just "" if it holds all.
func (s namespaceSet) list() []string {
	if s.all {
		return []string{""}
	}
	return s.names
}

func (s namespaceSet) equal(other namespaceSet) bool {
	return s.all == other.all && slices.Equal(s.names, other.names)
}

// with returns the set with one more namespace, or with all for "".
func (s namespaceSet) with(namespace string) namespaceSet {
	if at, found := slices.BinarySearch(s.names, namespace); namespace == "" {
		s.all = true
	} else if !found {
		s.names = slices.Insert(slices.Clone(s.names), at, namespace)
	}
	return s
}
