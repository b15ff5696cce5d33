package cache

import (
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// A Keeper is a part of the gateway that has types cached whether or not a caller reads them.
type Keeper uint8

// The Keepers. Each may hold one lease of a type.
const (
	ForHistory Keeper = iota
	ForProblems
	keepers
)

// Keep is Open for a Keeper. The type takes no place that a reader's could have under Options.MaxTypes.
func (c *Cache) Keep(r member.Resource, keeper Keeper) Lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.Find(r)
	if t == nil {
		t = c.addTypeLocked(r)
	}
	if !t.isKept() {
		c.kept++
	}
	t.kept[keeper].Store(true)
	lease, _ := t.lease("") // types are closed only under mu
	wakeup.Signal(c.wake)
	return lease
}

// Unkeep releases a lease from Keep.
func (c *Cache) Unkeep(lease Lease, keeper Keeper) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if lease.kept[keeper].Store(false); !lease.isKept() {
		c.kept--
	}
	lease.Release()
}

func (t *Type) isKept() bool { return t.kept[ForHistory].Load() || t.kept[ForProblems].Load() }
