package cache

import (
	"time"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// OpenAt is Open for a type that is not cached yet, of which one member has objects and positions from earlier.
func (c *Cache) OpenAt(r member.Resource, m *Member, positions map[string]Position, entries []*store.Entry, since time.Time) Lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.typeLocked(r)
	for _, e := range entries {
		var u object.Unpacked
		u.Unpack(&e.Object)
		decoder := object.Decoder{Type: t.Objects, Cluster: m.Name, MaxBytes: c.opts.MaxObjectBytes}
		if _, err := decoder.ReadObject(u.Whole()); err != nil {
			panic(err)
		}
		t.Store.Put(m.Cluster, decoder.Pack())
	}
	t.syncs[m].restore(positions, since)
	lease, _ := t.lease("")
	wakeup.Signal(c.wake)
	return lease
}
