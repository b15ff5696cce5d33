package cache

import (
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// Keep is Open for the recorder of changes. The type takes no place that a reader's could have under Options.MaxTypes.
func (c *Cache) Keep(r member.Resource) Lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept++
	t := c.Find(r)
	if t == nil {
		t = c.addTypeLocked(r)
	}
	t.kept.Store(true)
	lease, _ := t.lease("") // types are closed only under mu
	wakeup.Signal(c.wake)
	return lease
}

// Unkeep releases a lease from Keep.
func (c *Cache) Unkeep(lease Lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept--
	lease.kept.Store(false)
	lease.Release()
}
