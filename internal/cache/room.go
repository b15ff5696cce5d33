package cache

import (
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// A cluster at its limit keeps the objects that it has, and their watch: dropping them would look like
// deletions. What does not fit is left out, and listed again once it may fit.

// relistFactor is how many times the length of such a list passes before the next.
const relistFactor = 30

// room is what a feed knows of the objects that it has left out for want of room.
type room struct {
	// fullAt is one more than the cluster's bytes when the last was left out, or zero.
	fullAt atomic.Int64
	// shrunk means that the member has deleted one of them.
	shrunk atomic.Bool
	// notUntil is written only while the feed lists.
	notUntil time.Time
}

// listing starts afresh. The list calls done when it ends.
func (r *room) listing() (done func()) {
	r.fullAt.Store(0)
	began := time.Now()
	return func() { r.notUntil = time.Now().Add(relistFactor * time.Since(began)) }
}

// lack notes that an object did not fit, and reports whether it is the first.
func (r *room) lack(cluster *store.Cluster) (first bool) {
	return r.fullAt.Swap(cluster.Bytes()+1) == 0
}

func (r *room) lacking() bool { return r.fullAt.Load() != 0 }

// worthAList reports whether more might fit now, of a type that has objects left out.
func (r *room) worthAList(cluster *store.Cluster) bool {
	freed := r.fullAt.Load() - cluster.Bytes()
	return r.lacking() && !time.Now().Before(r.notUntil) && (r.shrunk.Load() || freed > cluster.MaxBytes/10)
}

// refused records that a change did not fit. The caller holds f.mu, under which the feed is current.
func (f *feed) refused() {
	if f.room.lack(f.member.Cluster) {
		f.update(f.publishLocked)
	}
}
