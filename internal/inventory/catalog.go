package inventory

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// catalogState is what is known of the sources at one instant. Its maps are never modified.
type catalogState struct {
	entries   map[entryKey]source.Entry
	addresses map[entryKey]string // of the entries
	covered   map[entryKey]coveredEntry
	unread    sets.Set[string]   // configured sources that have not published yet
	awaited   sets.Set[string]   // those of them that have not failed either
	refused   sets.Set[entryKey] // entries whose mirror the registry did not accept

	// What the last pass over the members has learnt.
	seen       map[types.UID]*marks // of the mirrors, so that one stays what it was if an edit drops its annotations
	duplicates map[entryKey]duplicate
	findings   map[types.UID]*finding
}

// catalog collects what the sources publish, and what the controllers learn about it.
type catalog struct {
	mu        sync.Mutex // guards the rest
	current   catalogState
	published map[string][]source.Entry // by source, before merging
}

func (c *catalog) state() *catalogState {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.current
	return &v
}

// publish replaces the entries of one source.
func (c *catalog) publish(sourceName string, entries []source.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.published == nil {
		c.published = map[string][]source.Entry{}
	}
	c.published[sourceName] = entries
	c.current.entries, c.current.covered = merge(c.published)
	c.current.addresses = make(map[entryKey]string, len(c.current.entries))
	for key, entry := range c.current.entries {
		c.current.addresses[key] = fleet.Address(entry.Endpoint, entry.ProxyURL)
	}
	c.current.unread = c.current.unread.Clone().Delete(sourceName)
	c.current.awaited = c.current.awaited.Clone().Delete(sourceName)
}

// stopAwaiting lets the gateway go on without a source that cannot be read.
func (c *catalog) stopAwaiting(sourceName string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current.awaited = c.current.awaited.Clone().Delete(sourceName)
}

// recordRefused keeps the entries whose mirrors were refused, and reports whether they have changed.
func (c *catalog) recordRefused(refused sets.Set[entryKey]) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := !refused.Equal(c.current.refused)
	c.current.refused = refused
	return changed
}

// recordPlan keeps what a plan has learnt, and reports whether any finding has changed.
func (c *catalog) recordPlan(p *plan, s *snapshot) bool {
	seen := make(map[types.UID]*marks, len(p.mirrors))
	for uid, r := range p.mirrors {
		seen[uid] = new(r.marks) // a pointer into r would keep the whole plan
	}
	findings, duplicates := p.findings(s)
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := !maps.Equal(findings, c.current.findings)
	c.current.seen, c.current.findings, c.current.duplicates = seen, findings, duplicates
	return changed
}
