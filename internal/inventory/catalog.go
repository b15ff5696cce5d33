package inventory

import (
	"cmp"
	"maps"
	"math"
	"slices"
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

	// The connector's last pass has set these.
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
	return new(c.current)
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

// coveredEntry is an entry whose cluster a higher rank lists under the same name.
type coveredEntry struct {
	entry source.Entry
	by    entryKey
}

// merge returns the entries of all sources, and apart from them those that are covered. Entries of
// one name that lead to different places all stay.
func merge(published map[string][]source.Entry) (all map[entryKey]source.Entry, covered map[entryKey]coveredEntry) {
	all, covered = map[entryKey]source.Entry{}, map[entryKey]coveredEntry{}
	ranked := map[string][]entryKey{}
	for sourceName, entries := range published {
		for _, entry := range entries {
			key := entryKey{sourceName, entry.ID}
			all[key] = entry
			if entry.Rank > 0 {
				ranked[entry.Name] = append(ranked[entry.Name], key)
			}
		}
	}
	for _, keys := range ranked {
		slices.SortFunc(keys, func(a, b entryKey) int { return cmp.Or(cmp.Compare(all[a].Rank, all[b].Rank), cmp.Compare(a.id, b.id)) })
		for _, key := range keys {
			entry := all[key]
			if i := slices.IndexFunc(keys, func(other entryKey) bool { return all[other].Rank < entry.Rank && standsFor(all[other], entry) }); i >= 0 {
				covered[key] = coveredEntry{entry, keys[i]}
			}
		}
	}
	for key := range covered {
		delete(all, key)
	}
	return all, covered
}

// standsFor reports whether entry can take the place of another of its name without sending
// requests anywhere new. The proxy counts, since it decides where an endpoint leads.
func standsFor(entry, other source.Entry) bool {
	return other.Endpoint == "" ||
		entry.Clone == other.Clone && fleet.Address(entry.Endpoint, entry.ProxyURL) == fleet.Address(other.Endpoint, other.ProxyURL)
}

// rankOf puts the entries without a rank last.
func rankOf(entry source.Entry) int { return cmp.Or(entry.Rank, math.MaxInt) }
