package view

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// What an open watch does about a gap that opens or closes.

// tellAfter keeps a ready member's cut watch, which is replaced at once, from being mentioned.
const tellAfter = 2 * time.Second

// checkGaps ends a watch that must be whole once a cluster has gone stale. A new cluster's first list
// does not: nothing of it was ever shown, so nothing can look deleted. The channel tells when to look again.
func (cw *cachedWatch) checkGaps() (<-chan struct{}, error) {
	whole := cw.read.Scope.needsWhole()
	if !whole && cw.source.lease != nil && !cw.opts.GapEvents {
		return nil, nil
	}
	gaps, changed := cw.source.gaps()
	if !whole {
		return changed, cw.sendGaps(gaps)
	}
	gaps = slices.DeleteFunc(gaps, Gap.isNew)
	if len(gaps) > 0 {
		return nil, cw.read.refuse("", cw.read.clusters.gaps(gaps))
	}
	return changed, nil
}

// sendGaps tells of the gaps that have opened and closed since the caller was last told.
func (cw *cachedWatch) sendGaps(gaps []Gap) error {
	if !cw.opts.GapEvents {
		return nil
	}
	event, open := Event{Type: GapsChanged}, sets.New[string]()
	for _, gap := range gaps {
		open.Insert(gap.Cluster)
		if !cw.told.Has(gap.Cluster) && !gap.isNew() && (gap.Health.Down() || time.Since(gap.Since) >= tellAfter) {
			event.Opened = append(event.Opened, gap)
			cw.told.Insert(gap.Cluster)
		}
	}
	for _, name := range sets.List(cw.told.Difference(open)) {
		cw.told.Delete(name)
		if cw.read.clusters.all.Get(name) != nil {
			event.Closed = append(event.Closed, name)
		}
	}
	if len(event.Opened)+len(event.Closed) == 0 {
		return nil
	}
	return cw.emit(event)
}
