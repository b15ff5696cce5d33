package cache

import "slices"

// scope is a set of namespaces. The zero value is empty.
type scope struct {
	all        bool
	namespaces []string // sorted
}

func (s scope) covers(namespace string) bool {
	_, found := slices.BinarySearch(s.namespaces, namespace)
	return s.all || found
}

func (s scope) empty() bool { return !s.all && len(s.namespaces) == 0 }

// feeds returns the namespaces that make the scope up; "" stands for all.
func (s scope) feeds() []string {
	if s.all {
		return []string{""}
	}
	return s.namespaces
}

func (s scope) equal(other scope) bool {
	return s.all == other.all && slices.Equal(s.namespaces, other.namespaces)
}

// with adds a namespace, or all of them for "". It keeps named ones beside all, for clusters that
// refuse a cluster-wide list.
func (s scope) with(namespace string) scope {
	if at, found := slices.BinarySearch(s.namespaces, namespace); namespace == "" {
		s.all = true
	} else if !found {
		s.namespaces = slices.Insert(slices.Clone(s.namespaces), at, namespace)
	}
	return s
}
