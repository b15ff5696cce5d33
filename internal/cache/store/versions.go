package store

import (
	"slices"

	"github.com/fleetgate/fleetgate/internal/object"
)

// VersionOf returns the version of an object's state at a member's version, or zero if that is
// neither its current state nor a very recent one.
func (s *Store) VersionOf(key object.Key, memberVersion string) int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if e, ok := s.tree.Get(probe(key)); ok && e.MemberVersion() == memberVersion {
		return e.Version
	}
	for _, chunk := range slices.Backward(s.log.chunks[max(0, len(s.log.chunks)-2):]) {
		for _, event := range slices.Backward(chunk) {
			if e := event.Prev; e != nil && e.Key() == key && e.MemberVersion() == memberVersion {
				return e.Version
			}
		}
	}
	return 0
}
