package view

import (
	"cmp"
	"context"
	"errors"
	"hash/fnv"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// The parts of a live list that look at every object, and keep few.

// witness keeps the first object, and those that are the first to have one of the query's open paths.
func (l *liveList) witness(ctx context.Context, objects rows) error {
	var u object.Unpacked
	for _, e := range objects {
		before := len(l.unseen)
		if before == 0 {
			break
		}
		l.unseen = slices.DeleteFunc(l.unseen, func(p query.OpenPath) bool { return p.In(&e.Object, &u) })
		if len(l.unseen) < before || len(l.witnesses) == 0 {
			if err := l.memory.hold(ctx, rows{e}.liveBytes()); err != nil {
				return err
			}
			l.witnesses = append(l.witnesses, e)
		}
	}
	return nil
}

// checkPaths looks beyond what has been read only while some path is in none of that.
func (l *liveList) checkPaths(ctx context.Context) error {
	var failure error
	err := checkPaths(ctx, l.read, func(yield func(*store.Entry) bool) {
		for _, e := range l.witnesses {
			if !yield(e) {
				return
			}
		}
		if l.done() {
			return
		}
		l.close()
		rest := newScan(l.read, l.listing, l.memory, l.read.readable())
		defer rest.close()
		rest.skip(l.missing())
		for {
			var ch *chunk
			ch, failure = rest.next(ctx, 0)
			if ch == nil {
				return
			}
			rest.take(ch, nil)
			for _, e := range ch.objects {
				if !yield(e) {
					return
				}
			}
		}
	})
	return cmp.Or(failure, err)
}

func (l *liveList) counts(ctx context.Context) (*Page, error) {
	counter := l.read.query.NewCounter(ctx)
	for !l.done() {
		matches, err := l.nextMatches(ctx)
		if err == nil {
			err = counter.Add(ctx, rowsOf(slices.Values(matches)))
		}
		if err != nil {
			return nil, err
		}
		l.memory.free(matches.liveBytes())
	}
	if err := l.check(ctx); err != nil {
		return nil, err
	}
	return countsPage(l.read, l.meta(), counter.Counts())
}

// withPagingAdvice adds the way out to the refusal of an answer that is too large to hold.
func withPagingAdvice(err error) error {
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsRequestEntityTooLargeError(err) {
		refusal.ErrStatus.Message += ", for example with a limit (--chunk-size)"
	}
	return err
}

// keySum stands for a set of objects.
type keySum struct {
	count int
	sum   uint64
}

func (k *keySum) add(entries ...*store.Entry) {
	for _, e := range entries {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(e.Key()))
		k.count, k.sum = k.count+1, k.sum+hash.Sum64()
	}
}

// ranking keeps the first matches in the query's order that follow the last one of an earlier page.
type ranking struct {
	query  *query.Query
	memory *liveMemory
	// boundary is that last one, or nil. before holds it and all that precede it.
	boundary *store.Entry
	before   keySum

	kept rows
	// room is how many may be kept. It only shrinks, so none that was dropped could have been among them.
	room int
	more bool
}

// sortedPage reads all objects for each page. The gateway keeps none of them in between, so
// a page is given only if exactly those that were sent still come before it.
func (l *liveList) sortedPage(ctx context.Context) (_ *Page, err error) {
	rank, from := &ranking{query: l.read.query, memory: l.memory, room: l.listing.limit}, l.listing.token
	if l.listing.Continue != "" {
		if rank.boundary, err = l.findBoundary(ctx, from); err != nil {
			return nil, err
		}
		l.skip(from.Missing)
	}
	for unranked := int64(0); !l.done(); {
		matches, err := l.nextMatches(ctx)
		if err != nil {
			return nil, err
		}
		rank.kept, unranked = append(rank.kept, matches...), unranked+matches.liveBytes()
		if unranked > l.memory.window/2 {
			unranked = 0
			if err := rank.trim(ctx); err != nil {
				return nil, err
			}
		}
	}
	// Objects without a version, such as metrics, differ on each reading. They come whole if they can.
	if !rank.more && !slices.ContainsFunc(rank.kept, func(e *store.Entry) bool { return e.MemberVersion() != "" }) {
		rank.room = len(rank.kept)
	}
	if err := rank.trim(ctx); err != nil {
		return nil, err
	}
	if rank.before != (keySum{from.Sent, from.Sum}) {
		return nil, errOrderChanged()
	}
	meta := l.meta()
	if rank.more {
		rank.before.add(rank.kept...)
		last := rank.kept[len(rank.kept)-1]
		meta.Continue = token{Cluster: last.Cluster.Name, After: last.Key(), Sent: rank.before.count, Sum: rank.before.sum, Missing: l.missing()}.String()
	}
	return l.pageOf(ctx, meta, rank.kept)
}

func errOrderChanged() error {
	return apistatus.Expired("the objects of the earlier pages have changed, and with them the order; list again")
}

// findBoundary reads the last object of the page before.
func (l *liveList) findBoundary(ctx context.Context, from token) (*store.Entry, error) {
	_, rest, _ := strings.Cut(string(from.After), string(object.NamespacePrefix("")))
	scan := newScan(l.read, l.listing, l.memory, slices.DeleteFunc(slices.Clone(l.read.readable()), func(m *cache.Member) bool { return m.Name != from.Cluster }))
	scan.name, _, _ = strings.Cut(rest, string(object.NamespacePrefix("")))
	for {
		ch, err := scan.next(ctx, 0)
		if ch == nil {
			return nil, cmp.Or(err, errOrderChanged())
		}
		if i := slices.IndexFunc(ch.objects, func(e *store.Entry) bool { return e.Key() == from.After }); i >= 0 {
			scan.take(ch, ch.objects[i:i+1])
			return ch.objects[i], nil
		}
		scan.take(ch, nil)
	}
}

// trim sorts what is kept, and drops what cannot be on the page.
func (r *ranking) trim(ctx context.Context) error {
	all, held := r.kept, r.kept.liveBytes()
	if r.boundary != nil {
		if i := slices.IndexFunc(all, func(e *store.Entry) bool { return e.Key() == r.boundary.Key() }); i >= 0 {
			r.before.add(all[i])
			all = slices.Delete(all, i, i+1)
		}
		all = append(all, r.boundary)
	}
	all.sortByKey()
	all, err := sorted(ctx, r.query, all)
	if err != nil {
		return err
	}
	if i := slices.Index(all, r.boundary); i >= 0 {
		r.before.add(all[:i]...)
		all = all[i+1:]
	}
	n, bytes := 0, int64(0)
	for ; n < min(len(all), r.room) && bytes < r.memory.window; n++ {
		bytes += all[n : n+1].liveBytes()
	}
	if n < len(all) {
		r.room, r.more = n, true
	}
	r.kept = slices.Clone(all[:n])
	r.memory.free(held - bytes)
	return nil
}
