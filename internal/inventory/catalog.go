package inventory

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// view is what is known of the sources at one instant. Its maps are never modified.
type view struct {
	entries map[entryKey]source.Entry
	unread  sets.Set[string]       // configured sources that have not published yet
	refused sets.Set[entryKey]     // entries whose mirror the registry did not accept
	seen    map[types.UID]entryKey // mirrors, so that one stays a mirror if an edit drops its annotations
}

// mirrorOf returns the entry that c stands for.
func (v *view) mirrorOf(c *clusterv1alpha1.Cluster) (entryKey, bool) {
	if key, ok := v.seen[c.UID]; ok {
		return key, true
	}
	return mirrorOf(c)
}

// catalog holds the current view.
type catalog struct {
	mu      sync.Mutex // guards current
	current view
}

func (c *catalog) view() *view {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.current
	return &v
}

// publish replaces the entries of one source.
func (c *catalog) publish(sourceName string, entries []source.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make(map[entryKey]source.Entry, len(entries))
	for key, entry := range c.current.entries {
		if key.source != sourceName {
			all[key] = entry
		}
	}
	for _, entry := range entries {
		all[entryKey{sourceName, entry.ID}] = entry
	}
	c.current.entries = all
	c.current.unread = c.current.unread.Clone().Delete(sourceName)
}

// record keeps what a pass over the mirrors has learnt, and reports whether any of it is news.
func (c *catalog) record(seen map[types.UID]entryKey, refused sets.Set[entryKey]) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	news := !maps.Equal(seen, c.current.seen) || !refused.Equal(c.current.refused)
	c.current.seen, c.current.refused = seen, refused
	return news
}
