package store

import (
	"slices"

	"github.com/fleetgate/fleetgate/internal/object"
)

// Reserve issues some versions in a row, which no change will have, and returns the last.
func (c *Clock) Reserve(count int) int64 { return c.last.Add(int64(count)) }

// EntriesAt returns those of one cluster's objects at a past version that keep accepts, in no order, or ErrExpired.
// keep runs under the store's lock, and must be quick.
func (s *Store) EntriesAt(cluster *Cluster, version int64, keep func(*Entry) bool) ([]*Entry, error) {
	current := s.entries(cluster, keep)
	// The log is read afterwards, so it has every change that those entries show.
	var earlier []*Entry
	changed := map[object.Key]bool{}
	for events, after := []Event(nil), version; ; after = events[len(events)-1].Version {
		s.mu.RLock()
		expired := after < s.log.floor
		events = s.log.appendAfter(events[:0], after, readBatch)
		s.mu.RUnlock()
		if expired {
			return nil, ErrExpired
		}
		for _, event := range events {
			e := event.Cur
			if e == nil {
				e = event.Prev
			}
			if e.Cluster == cluster && !changed[e.Key()] {
				changed[e.Key()] = true
				if event.Prev != nil && keep(event.Prev) {
					earlier = append(earlier, event.Prev)
				}
			}
		}
		if len(events) < readBatch {
			return append(slices.DeleteFunc(current, func(e *Entry) bool { return changed[e.Key()] }), earlier...), nil
		}
	}
}
