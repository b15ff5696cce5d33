package access

import (
	"maps"
	"sync"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// Veil hides what the cache still holds of clusters that have begun to refuse the gateway's
// credential, in one type and namespace. It is immutable, and the zero value hides nothing.
type Veil struct {
	ledger ledger
	// The first is closed when a ledger changes, and the second when a feed's state does.
	changed, feeds <-chan struct{}
}

// ledger holds the clusters that were ever hidden. It is replaced, never changed.
type ledger map[*store.Cluster]veiling

type veiling struct {
	hidden bool
	since  int64
}

type ledgerKey struct {
	typ       *cache.Type
	namespace string
}

type refusals struct {
	mu      sync.Mutex // guards the fields below
	ledgers map[ledgerKey]ledger
	changed chan struct{}
}

// Veil returns what must be hidden of a type in a namespace, or in all for "".
func (c *Checker) Veil(t *cache.Type, namespace string) Veil {
	r, key := &c.refusals, ledgerKey{t, namespace}
	r.mu.Lock()
	defer r.mu.Unlock()
	gaps, feeds := t.Gaps(func(*store.Cluster) bool { return true }, namespace)
	old := r.ledgers[key]
	hidden := map[*store.Cluster]bool{}
	for _, gap := range gaps {
		// Only a successful list lifts the veil, not the next kind of failure.
		if old[gap.Cluster].hidden && gap.State != fleet.Partial || c.refused(t, gap) && t.Holds(gap.Cluster, namespace) {
			hidden[gap.Cluster] = true
		}
	}
	var flipped []*store.Cluster
	for cluster, v := range old {
		if v.hidden && !hidden[cluster] {
			flipped = append(flipped, cluster)
		}
	}
	for cluster := range hidden {
		if !old[cluster].hidden {
			flipped = append(flipped, cluster)
		}
	}
	if len(flipped) > 0 {
		close(r.changed)
		r.changed = make(chan struct{})
		next, version := ledger{}, c.cache.Clock().Tick()
		maps.Copy(next, old)
		for _, cluster := range flipped {
			next[cluster] = veiling{hidden[cluster], version}
		}
		r.ledgers[key] = next
	}
	return Veil{ledger: r.ledgers[key], changed: r.changed, feeds: feeds}
}

// refused also covers a namespace whose own feed has yet to take over from a refused cluster-wide one.
func (c *Checker) refused(t *cache.Type, gap cache.Gap) bool {
	if gap.HasData() {
		return gap.State == fleet.Refused
	}
	m := c.cache.Members().Get(gap.Cluster.Name)
	return m != nil && t.Status(m, "").State == fleet.Refused
}

func (r *refusals) forget(c *cache.Cache) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.ledgers, func(key ledgerKey, _ ledger) bool { return c.Find(key.typ.Resource) != key.typ })
}

// Empty reports whether the Veil has never hidden anything.
func (v Veil) Empty() bool { return len(v.ledger) == 0 }

// Hides reports whether a cluster's objects must not be shown.
func (v Veil) Hides(cluster *store.Cluster) bool { return v.ledger[cluster].hidden }

// Since returns the version at which a selected cluster was last hidden or shown again, or zero.
func (v Veil) Since(selects func(*store.Cluster) bool) (since int64) {
	for cluster, veiling := range v.ledger {
		if selects(cluster) {
			since = max(since, veiling.since)
		}
	}
	return since
}

// Stale is like that of a Permissions.
func (v Veil) Stale() bool { return isClosed(v.changed) }

// Doubtful reports whether a feed's state has changed, so that asking again may give another Veil.
func (v Veil) Doubtful() bool { return isClosed(v.feeds) }
