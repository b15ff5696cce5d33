package cache

import (
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// relistFactor spaces the lists of a type that does not fit: the pause is this many times the last list's duration.
const relistFactor = 30

// overflow is what a reflector knows of the objects that did not fit in Options.MaxClusterBytes.
//
// A cluster at that limit keeps its stored objects and their watch, because dropping them would
// look like deletions. What does not fit is left out, and is listed again when it may fit.
type overflow struct {
	// fullAt is one more than the cluster's bytes when the last object was left out, or zero.
	fullAt atomic.Int64
	// shrunk means that the member has deleted an object that was left out.
	shrunk atomic.Bool
	// nextList is the earliest time for another list. Only a list writes it.
	nextList time.Time
}

// listBegan forgets what was left out.
func (o *overflow) listBegan() {
	o.fullAt.Store(0)
	o.shrunk.Store(false)
}

func (o *overflow) listEnded(took time.Duration) { o.nextList = time.Now().Add(relistFactor * took) }

// add notes that an object did not fit, and reports whether it is the first.
func (o *overflow) add(cluster *store.Cluster) (first bool) {
	return o.fullAt.Swap(cluster.Bytes()+1) == 0
}

// any reports whether an object has been left out since the list began.
func (o *overflow) any() bool { return o.fullAt.Load() != 0 }

// worthAList reports whether objects were left out, and a new list is due and may store more of them.
func (o *overflow) worthAList(cluster *store.Cluster) bool {
	freed := o.fullAt.Load() - cluster.Bytes()
	return o.any() && !time.Now().Before(o.nextList) && (o.shrunk.Load() || freed > cluster.MaxBytes/10)
}
