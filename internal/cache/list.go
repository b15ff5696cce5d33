package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// storeBatch is how many objects go into the store under one hold of its lock.
	storeBatch = 32
	// maxPageFailures is how often one page may fail, other than with 429, before the list starts over.
	maxPageFailures = 5
	// longList is how long a list must take for its version to be in danger of leaving the member's watch cache.
	longList = 30 * time.Second
)

// listing is a list of whole objects that is under way. It outlasts a failure, so that only the failed page is asked for again.
type listing struct {
	r *reflector
	pager
	// position is the reflector's next one. What identifies the member's servers and the CRD is read before
	// the first page, so that a change during the list counts as one after it.
	position  Position
	began     time.Time
	writes    int // the list shows the pending writes up to this count
	failures  int // of the current page
	throttled bool

	decoder *object.Decoder // of the current page
	unseen  map[object.Key]*store.Entry
	batch   []object.Object
	skipped skippedObjects
}

// skippedObjects counts the objects that are malformed or too large.
type skippedObjects struct {
	count int
	last  error
}

func (s *skippedObjects) add(why error) { s.count, s.last = s.count+1, why }

// list makes the store equal to a fresh list, and gives the reflector that list's position. Nothing is deleted
// before the last page has arrived. After an error, the next call goes on where it can.
func (r *reflector) list(ctx context.Context) error {
	if r.listing == nil {
		r.listing = &listing{r: r}
	}
	l := r.listing
	if err := l.readPages(ctx); err != nil {
		l.fail(ctx, err)
		return fmt.Errorf("list: %w", err)
	}
	r.listing = nil
	if l.first != "" && l.last != "" {
		r.owner.versioned.Store(true)
	} else if r.owner.hasVersions() {
		return errors.New("list: it has no resource version")
	}
	r.owner.delete(slices.Collect(maps.Keys(l.unseen)))
	r.overflow.listEnded(time.Since(l.began))

	l.position.Version = l.first
	if older(l.first, l.last) {
		l.position.ListedThrough = l.last
	}
	r.listedAt, r.shownWrites = time.Now(), l.writes
	r.mu.Lock()
	defer r.mu.Unlock()
	r.position, r.skipped, r.stage = l.position, l.skipped, listed
	if l.position.ListedThrough != "" || time.Since(l.began) > longList {
		r.stage = listedSlowly
	}
	return nil
}

func (l *listing) readPages(ctx context.Context) error {
	r := l.r
	slot, err := r.typ.cache.workload.takeListSlot(ctx, r.typ.listSlots)
	if err != nil {
		return err
	}
	defer slot.release()
	// A member that throttles gets one request for each attempt. A polled type has no position to check.
	if l.token == "" && !l.throttled && !r.polled.Load() && !r.aggregated() {
		if err := l.identify(ctx, slot); err != nil {
			return err
		}
	}
	r.leaveQueue()
	if l.token == "" {
		l.begin()
	}
	for {
		meta, err := l.readPage(ctx, slot)
		if !r.aggregated() && l.renew(err) {
			continue
		}
		if err == nil {
			err = l.advance(meta)
		}
		// Once nothing fits, further pages can only show which of the stored objects still exist.
		if err != nil || l.token == "" || r.overflow.any() && len(l.unseen) == 0 {
			return err
		}
		l.failures = 0
	}
}

// identify notes the member's servers and the type's CRD, as far as the member tells.
func (l *listing) identify(ctx context.Context, slot *listSlot) error {
	r := l.r
	replied, err := r.typ.cache.workload.startWith(ctx, slot)
	if err != nil {
		return err
	}
	defer replied()
	r.leaveQueue()
	l.position.Servers = r.member.servers.known(ctx, r.conn.Load())
	if r.custom() {
		l.position.Definition, _ = r.readDefinition(ctx) // without it, a broken watch is followed by a list
	}
	return nil
}

// begin prepares for the first page.
func (l *listing) begin() {
	r := l.r
	l.began, l.writes, l.skipped = time.Now(), r.owner.writeCount(), skippedObjects{}
	l.position.Unverified, l.position.Warnings = false, nil
	l.unseen = r.heldEntries()
	r.overflow.listBegan()
	r.layout.Store(nil) // the CRD may give the same columns other paths
}

// fail decides where the list goes on.
func (l *listing) fail(ctx context.Context, err error) {
	l.throttled = apierrors.IsTooManyRequests(err)
	l.position.Unverified = true // the next page may come from a restored etcd
	if !l.throttled && ctx.Err() == nil {
		l.failures++
	}
	switch {
	case l.token != "" && isExpired(err):
		l.pager = pager{unpaged: true} // as client-go does, since the pages would expire again
	case needsList(err), l.failures >= maxPageFailures:
		l.pager = pager{}
	}
	if l.token == "" {
		l.unseen, l.batch, l.failures = nil, nil, 0
	}
}

func (l *listing) readPage(ctx context.Context, slot *listSlot) (meta metav1.ListMeta, err error) {
	r, skipped := l.r, l.skipped
	// The decoder may ask for the CRD, and must not keep other lists from their turns meanwhile.
	decoder := r.newDecoder(func() map[string]string {
		slot.endDecoding()
		return r.datePaths(ctx)
	})
	l.decoder = decoder
	err = r.requestPage(ctx, slot, r.typ.request("list", r.namespace, l.query()), func(header http.Header, body io.Reader) error {
		l.position.Warnings = member.AppendWarnings(l.position.Warnings, header)
		meta, err = decoder.ReadList(body, l.take)
		if err == nil || len(l.batch) > 0 {
			l.flush()
		}
		return err
	})
	r.keepLayout(decoder)
	l.decoder = nil
	if err != nil {
		l.skipped = skipped // the page will bring them again
	}
	return meta, err
}

// take stores an object of a page, unless the store holds it already.
func (l *listing) take(draft *object.Object, err error) error {
	if err := l.r.validate(draft, err); err != nil {
		l.skipped.add(err)
		return nil
	}
	old := l.unseen[draft.Key()]
	delete(l.unseen, draft.Key())
	if old != nil && store.SameState(&old.Object, draft) && old.Digest() == draft.Digest() && old.Origin().Columns == draft.Origin().Columns {
		return nil
	}
	l.batch = append(l.batch, l.decoder.Pack())
	if len(l.batch) == storeBatch {
		l.flush()
	}
	return nil
}

func (l *listing) flush() {
	r := l.r
	r.owner.columns.Store(l.decoder.Origin().Columns) // readers need them before the objects
	all := r.typ.Store.Put(r.member.Cluster, l.batch...)
	if !all {
		r.overflow.add(r.member.Cluster)
	}
	l.batch = l.batch[:0]
}
