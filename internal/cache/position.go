package cache

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
)

// Position is all that a reflector needs to resume its watch over the stored objects, also in another process.
type Position struct {
	// Version is the member's version that the store has reached. If it is empty, the objects are
	// only the last known, and the reflector begins with a list.
	Version string `json:"version,omitempty"`
	// ListedThrough, if set, is the later version at which a part of the objects was listed.
	ListedThrough string `json:"listedThrough,omitempty"`
	// Ahead has the objects that were fetched at a later version, or found to be gone then.
	Ahead map[object.Key]string `json:"ahead,omitempty"`

	// Definition is the UID and the generation of the type's CRD before the list, if there is one and it could be read.
	Definition string `json:"definition,omitempty"`
	// Servers are the start times of the member's API server processes from before the last list or comparison. While
	// one of them runs, its etcd has not been restored. With none, each break is cause for a comparison.
	Servers []string `json:"servers,omitempty"`
	// Unverified means that there has been a break, and that a restore of etcd has not been ruled out since.
	Unverified bool `json:"unverified,omitempty"`

	// Warnings are from the replies to the list and the watches.
	Warnings []string `json:"warnings,omitempty"`
	// StaleSince is when the objects ceased to be current, or zero if they were when the position was taken.
	StaleSince time.Time `json:"staleSince,omitzero"`
}

// advance moves to the version of an event, and forgets what that has overtaken.
func (p *Position) advance(version string) {
	p.Version = version
	if p.ListedThrough != "" && atLeast(version, p.ListedThrough) {
		p.ListedThrough = ""
	}
	if p.Ahead != nil {
		maps.DeleteFunc(p.Ahead, func(_ object.Key, ahead string) bool { return atLeast(version, ahead) })
		if len(p.Ahead) == 0 {
			p.Ahead = nil
		}
	}
}

// isAhead reports whether an object was fetched at a version, or at a later one.
func (p *Position) isAhead(key object.Key, version string) bool {
	ahead, ok := p.Ahead[key]
	return ok && atLeast(ahead, version)
}

func (p *Position) setAhead(key object.Key, version string) {
	if p.Ahead == nil {
		p.Ahead = map[object.Key]string{}
	}
	p.Ahead[key] = version
}

// newest returns the latest of the member's versions that the store shows anything of.
func (p *Position) newest() string {
	newest := cmp.Or(p.ListedThrough, p.Version)
	for _, ahead := range p.Ahead {
		if older(newest, ahead) {
			newest = ahead
		}
	}
	return newest
}

// positions returns the member's objects that are worth keeping, and the position of each namespace that they
// are from, where "" is the whole cluster. Both are of one instant. A namespace is left out, with its objects,
// if the member refuses it or its first list has not ended.
func (s *clusterSync) positions() (map[string]Position, []*store.Entry) {
	t := s.typ
	t.mu.Lock()
	reflectors := slices.Clone(s.reflectors)
	t.mu.Unlock()
	for _, r := range reflectors { // they are sorted, so two callers cannot block each other
		r.mu.Lock()
		defer r.mu.Unlock()
	}
	entries := t.Store.Entries(s.member.Cluster)

	// The owner drops a reflector before it deletes that one's objects, or lets another write them.
	positions := map[string]Position{}
	t.mu.Lock()
	for _, r := range reflectors {
		if listed := r.status.HasData() || !r.restored.IsZero(); listed && !s.removed && s.reflectorLocked(r.namespace) == r && !s.refusesLocked(r.namespace) {
			positions[r.namespace] = r.positionLocked()
		}
	}
	t.mu.Unlock()
	if _, all := positions[""]; !all {
		entries = slices.DeleteFunc(entries, func(e *store.Entry) bool {
			_, kept := positions[e.Namespace()]
			return !kept
		})
	}
	return positions, entries
}

// positionLocked returns a copy of the position. The caller holds both r.mu and typ.mu.
func (r *reflector) positionLocked() Position {
	position := r.position
	position.Ahead = maps.Clone(position.Ahead)
	if r.stage > listedSlowly || r.partialLocked() {
		position = Position{Warnings: position.Warnings}
	}
	position.StaleSince = r.restored
	if shown := r.owner.withHealthLocked(r.status); shown.State == fleet.Stale {
		position.StaleSince = shown.Since
	}
	return position
}

// restore gives s what positions has returned in another process. The objects must be in the store, and s must not
// have been started. They count as stale since the time given, unless a position says that they were earlier.
func (s *clusterSync) restore(positions map[string]Position, since time.Time) {
	if entries := s.typ.Store.Entries(s.member.Cluster); len(entries) > 0 {
		s.columns.Store(slices.MaxFunc(entries, func(a, b *store.Entry) int { return cmp.Compare(a.Version, b.Version) }).Origin().Columns)
	}
	s.kept = namespaceSet{all: true}
	s.update(func() {
		for namespace, position := range positions {
			r := s.addReflectorLocked(namespace)
			r.restored = since
			if !position.StaleSince.IsZero() {
				r.restored = position.StaleSince
			}
			position.StaleSince, position.Unverified = time.Time{}, true
			r.position = position
			s.versioned.CompareAndSwap(false, position.Version != "")
			s.typ.setWarningsLocked(s, position.Warnings)
		}
	})
}
