package view

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// A query judges so many objects of the past at a time, or so many bytes of them.
	pastBatch, pastBatchBytes = 256, 2 << 20
	// An answer that is held whole is compressed from this size on.
	compactFrom = 4 << 20
	entryBytes  = 256
)

// pastSource reads one type in the history. Its objects show the members' own versions.
type pastSource struct {
	read *read

	// open sets these. shown has the recorded clusters whose objects the read may show.
	moment *history.Moment
	typ    *history.Type
	only   *history.Cluster
	shown  map[*history.Cluster]*cache.Member
}

func (*pastSource) close() {}

func (s *pastSource) watch(context.Context, WatchOptions, *Watch) error { return s.read.CheckPresent() }

// open finds the clusters that the read can show at a time, and returns the gaps.
func (s *pastSource) open(ctx context.Context, at time.Time) (gaps []Gap, err error) {
	rd := s.read
	if s.moment, err = rd.view.moment(ctx, at); err != nil {
		return nil, err
	}
	if s.typ = s.moment.Type(rd.resource); s.typ == nil {
		return nil, rd.view.errNotRecorded(rd.resource, s.moment.Types())
	}
	if m := rd.clusters.all.Get(rd.query.Cluster); m != nil {
		s.only = s.moment.Cluster(m.Link.Identity())
	}
	states, err := s.moment.States(ctx, s.typ, s.only)
	if err != nil {
		return nil, err
	}
	s.shown = map[*history.Cluster]*cache.Member{}
	for _, m := range rd.readable() {
		record := s.moment.Cluster(m.Link.Identity())
		if gap, refuses := rd.refusesNow(m); refuses {
			gaps = append(gaps, gap)
			continue
		}
		if states[record].Listed {
			s.shown[record] = m
		}
		if states[record].State != fleet.Synced {
			gaps = append(gaps, pastGap(m.Name, states[record], at))
		}
	}
	for record, state := range states {
		if s.shown[record] == nil && state.State != fleet.Unrecorded && rd.hasLeft(ctx, record) {
			gaps = append(gaps, Gap{Cluster: record.Name, Status: cache.Status{State: fleet.Unsynced}, Then: removedSince})
		}
	}
	return onePerCluster(gaps), nil
}

// entries yields the objects after a key that the caller may see, whatever their labels and content. It ends at an error, and leaves that in failure.
func (s *pastSource) entries(ctx context.Context, after object.Key, failure *error) iter.Seq[*store.Entry] {
	rd := s.read
	namespaces := []string{rd.query.Namespace}
	if allowed := rd.permissions.Namespaces(); rd.query.Namespace == "" && rd.resource.Namespaced && allowed != nil {
		namespaces = allowed
	}
	keep := func(c *history.Cluster, namespace string) bool {
		return s.shown[c] != nil && rd.mayShowPast(s.shown[c], namespace)
	}
	return func(yield func(*store.Entry) bool) {
		for _, namespace := range namespaces {
			for found, err := range s.moment.Objects(ctx, s.typ, history.Selection{Namespace: namespace, Name: rd.query.Name, Cluster: s.only, After: after, Keep: keep}) {
				if *failure = err; err != nil {
					return
				}
				if e := (&store.Entry{Object: found.Object, Cluster: s.shown[found.Cluster].Cluster}); rd.permissions.AllowsDerived(e.Cluster, &e.Object) && !yield(e) {
					return
				}
			}
		}
	}
}

// labelled is entries for those that the query's label selector matches.
func (s *pastSource) labelled(ctx context.Context, after object.Key, failure *error) iter.Seq[*store.Entry] {
	return func(yield func(*store.Entry) bool) {
		s.entries(ctx, after, failure)(func(e *store.Entry) bool { return !s.read.query.MatchesLabels(e.Labels()) || yield(e) })
	}
}

func (s *pastSource) find(ctx context.Context) (found rows, gaps []Gap, err error) {
	if gaps, err = s.open(ctx, s.read.Scope.At); err == nil {
		found, err = s.gather(ctx, "", 0)
	}
	return found, gaps, err
}

func (s *pastSource) list(ctx context.Context, l listing) (*Page, error) {
	rd, q, at := s.read, s.read.query, s.read.Scope.At
	if l.Continue != "" { // an age would mean a later time by now
		at = time.Unix(0, l.token.At)
	}
	gaps, err := s.open(ctx, at)
	if err == nil {
		err = rd.admit(rd.withUnreviewed(gaps))
	}
	if err == nil {
		err = budget.From(ctx).Reserve(ctx, min(history.ReaderBytes, budget.From(ctx).Limit()/2))
	}
	var failure error
	if err == nil {
		err = checkPaths(ctx, rd, s.entries(ctx, "", &failure))
	}
	if err = cmp.Or(failure, err); err != nil {
		return nil, err
	}
	switch {
	case q.Counts():
		return s.count(ctx)
	case l.limit > 0 || l.Columns || q.SelectsContent() || q.Sorts() || q.Naming == object.Bare:
		return s.heldPage(ctx, l, at)
	}
	return s.streamedPage(ctx, l.token.After)
}

// streamedPage returns a page that is read while it is yielded. Its start is read at once, so that a store that fails gives a Status.
func (s *pastSource) streamedPage(ctx context.Context, after object.Key) (*Page, error) {
	first, err := s.gather(ctx, after, 1)
	if err != nil {
		return nil, err
	}
	var failure error
	page, err := pageOf(ctx, s.read, metav1.ListMeta{}, func(yield func(*store.Entry) bool) {
		if !slices.ContainsFunc(first, func(e *store.Entry) bool { return !yield(e) }) && len(first) > 1 {
			s.labelled(ctx, first[len(first)-1].Key(), &failure)(yield)
		}
	})
	items := page.Items
	page.Items = func(yield func(Item, error) bool) {
		if items(yield); failure != nil {
			yield(Item{}, failure)
		}
	}
	return page, err
}

func (s *pastSource) count(ctx context.Context) (*Page, error) {
	counter := s.read.query.NewCounter(ctx)
	if err := prepareSearch(ctx, s.read); err != nil {
		return nil, err
	}
	err := s.eachBatch(ctx, "", func(matches rows) (bool, error) { return true, counter.Add(ctx, rowsOf(slices.Values(matches))) })
	if err != nil {
		return nil, err
	}
	return countsPage(s.read, metav1.ListMeta{}, counter.Counts())
}

// heldPage returns a page whose objects have all been read. A list in an order of its own has only one.
func (s *pastSource) heldPage(ctx context.Context, l listing, at time.Time) (*Page, error) {
	rd, limit := s.read, l.limit
	if rd.query.Sorts() || rd.query.Naming == object.Bare {
		limit = 0
	}
	matches, err := s.gather(ctx, l.token.After, limit)
	var meta metav1.ListMeta
	if limit > 0 && len(matches) > limit {
		matches = matches[:limit]
		meta.Continue = token{At: at.UnixNano(), After: matches[limit-1].Key()}.String()
	}
	if err == nil {
		err = checkUnambiguous(rd, matches)
	}
	if err == nil {
		err = prepareSearch(ctx, rd)
	}
	if err == nil {
		matches, err = sorted(ctx, rd.query, matches)
	}
	if err != nil {
		return nil, err
	}
	page, err := pageOf(ctx, rd, meta, slices.Values(matches))
	for _, e := range matches {
		if columns := e.Origin().Columns; l.Columns && !slices.Contains(page.Columns, columns) {
			page.Columns = append(page.Columns, columns)
		}
	}
	return page, err
}

// gather returns the matches after a key. With a limit, it stops once it has more than that.
func (s *pastSource) gather(ctx context.Context, after object.Key, limit int) (all rows, _ error) {
	memory := budget.From(ctx).Tally(func(bytes int64) error {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("this list of the past needs over %d bytes, a quarter of --max-request-memory; select less, or list it in pages and unsorted", bytes))
	})
	held := 0
	var scratch []byte
	err := s.eachBatch(ctx, after, func(matches rows) (bool, error) {
		before := held
		for _, e := range matches {
			if held > compactFrom {
				e.Compact(&scratch)
			}
			held += entryBytes + e.Size()
		}
		all = append(all, matches...)
		return limit == 0 || len(all) <= limit, memory.Add(held - before)
	})
	return all, err
}

// eachBatch calls use with the matches after a key, a few at a time, until it wants no more.
func (s *pastSource) eachBatch(ctx context.Context, after object.Key, use func(rows) (more bool, _ error)) (err error) {
	var batch rows
	var failure error
	size, more := 0, true
	flush := func() {
		if batch, err = filter(ctx, s.read, slices.Values(batch), 0); err == nil {
			more, err = use(batch)
		}
		batch, size = nil, 0
	}
	for e := range s.labelled(ctx, after, &failure) {
		if batch, size = append(batch, e), size+e.Size(); len(batch) == pastBatch || size > pastBatchBytes {
			if flush(); err != nil || !more {
				return err
			}
		}
	}
	if failure == nil {
		flush()
	}
	return cmp.Or(failure, err)
}
