package report

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// At most maxNearNames are suggested, and none that is longer than maxNearBytes.
const maxNearNames, maxNearBytes = 5, 256

// nearNames gathers the names that somebody may have meant by the one wanted. It is safe for concurrent use.
type nearNames struct {
	wanted string

	mu    sync.Mutex // guards names
	names []string   // sorted, so that the order of the offers does not matter
}

func (n *nearNames) offer(name string) {
	if name == "" || name == n.wanted || max(len(name), len(n.wanted)) > maxNearBytes || !isNear(n.wanted, name) {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if i, found := slices.BinarySearch(n.names, name); !found {
		n.names = slices.Insert(n.names, i, name)
		n.names = n.names[:min(len(n.names), maxNearNames)]
	}
}

func (n *nearNames) quoted() (names []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, name := range n.names {
		names = append(names, fmt.Sprintf("%q", name))
	}
	return names
}

// isNear reports whether two names differ by no more than case, an issuer's prefix, a domain and one slip of the fingers.
func isNear(a, b string) bool {
	a, b = strings.ToLower(a), strings.ToLower(b)
	return oneSlipApart([]rune(a), []rune(b)) || oneSlipApart([]rune(bareName(a)), []rune(bareName(b)))
}

// bareName returns ann for oidc:ann, https://issuer#ann and ann@example.com.
func bareName(name string) string {
	name, _, _ = strings.Cut(name[strings.LastIndexAny(name, ":#")+1:], "@")
	return name
}

// oneSlipApart reports whether at most one letter is added, dropped or replaced, or two neighbours are swapped.
func oneSlipApart(a, b []rune) bool {
	if len(a) == 0 || len(b) == 0 {
		return false
	}
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
}
