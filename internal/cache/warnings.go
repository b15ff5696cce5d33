package cache

import (
	"slices"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
)

// setWarningsLocked records what a member warns of.
func (t *Type) setWarningsLocked(s *clusterSync, texts []string) {
	if len(texts) == 0 || s.removed {
		delete(t.warnings, s)
	} else {
		t.warnings[s] = texts
	}
	t.warned.Store(len(t.warnings) > 0)
}

// Warnings returns what the included clusters warned of when the type was listed and watched there,
// such as its deprecation. The texts are distinct, sorted, and at most member.MaxWarnings.
func (t *Type) Warnings(include func(*store.Cluster) bool) []string {
	if !t.warned.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var found []string
	for s, texts := range t.warnings {
		if !include(s.member.Cluster) {
			continue
		}
		for _, text := range texts {
			if at, seen := slices.BinarySearch(found, text); !seen {
				found = slices.Insert(found, at, text)
				found = found[:min(len(found), member.MaxWarnings)]
			}
		}
	}
	return found
}
