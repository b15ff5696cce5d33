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
	awaited sets.Set[string]       // those of them that have not failed either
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
	mu        sync.Mutex // guards the rest
	current   view
	published map[string][]source.Entry // by source, before merging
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
	if c.published == nil {
		c.published = map[string][]source.Entry{}
	}
	c.published[sourceName] = entries
	c.current.entries = merge(c.published)
	c.current.unread = c.current.unread.Clone().Delete(sourceName)
	c.current.awaited = c.current.awaited.Clone().Delete(sourceName)
}

// stopAwaiting lets the gateway go on without a source that cannot be read.
func (c *catalog) stopAwaiting(sourceName string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current.awaited = c.current.awaited.Clone().Delete(sourceName)
}

// record keeps what a pass over the mirrors has learnt, and reports whether any of it is news.
func (c *catalog) record(seen map[types.UID]entryKey, refused sets.Set[entryKey]) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	news := !maps.Equal(seen, c.current.seen) || !refused.Equal(c.current.refused)
	c.current.seen, c.current.refused = seen, refused
	return news
}
