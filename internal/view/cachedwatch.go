package view

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

const (
	// Bookmarks keep a quiet watch's version inside the change log.
	bookmarkInterval = 30 * time.Second
	// A quiet watch looks this often for the changes of rights that do not wake it.
	rightsInterval = 3 * time.Second
	// tellAfter keeps a ready member's cut watch, which is replaced at once, from being mentioned.
	tellAfter = 2 * time.Second
)

type cachedWatch struct {
	source  *cachedSource
	read    *read
	opts    WatchOptions
	watcher *store.Watcher
	emit    func(Event) error
	// position is the version up to which the caller has every change.
	position int64
	// told holds the clusters that a caller who takes GapsChanged knows to be gaps.
	told sets.Set[string]
	// unpacked is borrowed only while there are events, so that an idle watch holds no buffer.
	unpacked *object.Unpacked
}

func (s *cachedSource) watch(ctx context.Context, opts WatchOptions, w *Watch) (err error) {
	rd, initial := s.read, opts.sendsInitialEvents()
	cw := &cachedWatch{source: s, read: rd, opts: opts}
	var snap *store.Snapshot
	var gaps []Gap
	if initial {
		snap, gaps = s.snapshot(ctx, 0)
		cw.position = snap.Version
	} else {
		s.consistently(func() {
			gaps, _ = s.gaps()
			cw.position = cmp.Or(rd.from.own, rd.view.cache.Clock().Now())
		})
	}
	if !initial && cw.position < rd.permissions.ResumeFrom {
		return errRightsChanged()
	}
	if rd.from.own != 0 && !initial && !rd.Scope.needsWhole() {
		rd.note(gaps)
	} else if err := rd.admit(gaps); err != nil {
		return err
	}
	rd.warn(s.typ.Warnings(s.concerns)...)
	if err := s.checkPaths(ctx); err != nil {
		return err
	}
	if cw.watcher, err = s.store.Watch(cw.position, interestOf(rd.query)); err != nil {
		return errTooOld(cw.position)
	}
	w.onClose(cw.watcher.Close)
	var current rows
	if initial {
		if current, err = arrange(ctx, rd, snap.After("")); err == nil {
			w.Failures, err = takeFailures(rd)
		}
		if err != nil {
			return err
		}
		rd.view.relists.noteListed(rd)
	}
	if opts.Columns {
		w.Columns = s.typ.Columns(s.concerns)
	}
	if opts.GapEvents {
		cw.told = sets.New[string]()
		for _, gap := range gaps {
			cw.told.Insert(gap.Cluster)
		}
	}
	w.run = func(emit func(Event) error) error {
		ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
		defer cancel()
		cw.emit = emit
		if initial {
			if err := cw.sendInitial(current); err != nil {
				return err
			}
			current = nil // a watch lasts long, and must not keep its first objects alive
		}
		return cw.run(ctx)
	}
	return nil
}

// interestOf returns the narrowest description of the changes that can concern a query.
func interestOf(q *query.Query) store.Interest {
	interest := store.Interest{Name: q.Name, Namespace: q.Namespace, Cluster: q.Cluster}
	if terms := q.Terms(); len(terms) > 0 {
		interest.Terms = slices.MinFunc(terms, func(a, b []object.Term) int { return len(a) - len(b) })
	}
	if name, field, value, ok := q.RequiredField(); ok {
		interest.Field = &store.FieldInterest{Name: name, Values: field.Values, Value: value}
	}
	return interest
}

// sendInitial sends the current objects. A client that did not ask for a streaming list may resume
// from any of them, so it gets them in the order of their versions: all that it has yet to see
// then lies after the one that it saw last.
func (cw *cachedWatch) sendInitial(entries rows) error {
	if cw.opts.SendInitialEvents == nil {
		slices.SortFunc(entries, func(a, b *store.Entry) int { return cmp.Compare(a.Version, b.Version) })
		p := cw.read.permissions
		added := p.LastChange(cw.position)
		if slices.ContainsFunc(entries, func(e *store.Entry) bool { return p.Since <= e.Version && e.Version < added }) {
			cw.read.check.KeepFromResuming(added)
		}
	}
	for _, e := range entries {
		if err := cw.emit(Event{Type: watch.Added, Item: cw.read.item(e), Initial: true}); err != nil {
			return err
		}
	}
	if !cw.opts.Bookmarks {
		return nil
	}
	return cw.emit(Event{Type: watch.Bookmark, Version: formatVersion(cw.position), InitialEventsEnd: true})
}

// run sends changes until the watch ends. It returns nil for an end that the caller can resume from.
func (cw *cachedWatch) run(ctx context.Context) error {
	s, rd := cw.source, cw.read
	var bookmarkDue <-chan time.Time
	if cw.opts.Bookmarks {
		bookmarkDue = time.Tick(bookmarkInterval)
	}
	rightsDue := time.Tick(rightsInterval)
	var events []store.Event
	gapsChanged, err := cw.checkGaps()
	for bookmark, ending := false, false; err == nil; {
		var more bool
		if events, more, err = cw.sendChanges(events); err != nil {
			break
		}
		ending = ending || ctx.Err() != nil
		if (bookmark || ending) && cw.opts.Bookmarks {
			bookmark, err = false, cw.emit(Event{Type: watch.Bookmark, Version: formatVersion(cw.position)})
		}
		if ending || err != nil {
			break
		}
		if more {
			continue
		}
		if err = cw.emit(Event{Type: Idle}); err != nil {
			break
		}
		select {
		case <-cw.watcher.Wake():
		case <-rd.permissions.Changed():
		case <-rightsDue:
			if s.refused.StatusChanged() {
				s.refused = s.typ.RefusedClusters(s.namespace())
			}
			if cw.opts.GapEvents || !rd.permissions.Complete() {
				gapsChanged, err = cw.checkGaps()
			}
		case <-bookmarkDue:
			bookmark = true
		case <-ctx.Done():
		case <-rd.view.stopping:
			ending = true
		case <-rd.clusters.all.Changed():
			rd.clusters.all = rd.view.cache.Members()
			gapsChanged, err = cw.checkGaps()
		case <-gapsChanged:
			gapsChanged, err = cw.checkGaps()
		}
	}
	return err
}

// sendChanges sends one batch of changes, using buf for it.
func (cw *cachedWatch) sendChanges(buf []store.Event) (_ []store.Event, more bool, _ error) {
	s := cw.source
	events, through, more, err := cw.watcher.Read(buf[:0])
	if err != nil {
		return nil, false, apistatus.Expired("the watch fell behind the change log at version %d; list again", cw.position)
	}
	defer clear(events) // an idle watch keeps no objects alive
	// Checked after the read: a change of clusters or rights that is missed here is later than these events.
	cw.read.renewPermissions()
	if s.refused.Stale() {
		s.refused = s.typ.RefusedClusters(s.namespace())
	}
	if err := s.validSince(cw.position); err != nil {
		return nil, false, err
	}
	additions := cw.read.permissions.Additions(cw.position)
	if len(events)+len(additions) > 0 && cw.read.query.SelectsContent() {
		pool := &cw.read.view.unpacked
		cw.unpacked = pool.Get().(*object.Unpacked)
		defer func() {
			pool.Put(cw.unpacked)
			cw.unpacked = nil
		}()
	}
	for _, event := range events {
		if additions, err = cw.sendAdditions(additions, event.Version); err == nil {
			err = cw.send(event, event.Version)
		}
		if err != nil {
			return nil, false, err
		}
	}
	if additions, err = cw.sendAdditions(additions, through); err != nil {
		return nil, false, err
	}
	cw.position = through
	return events, more || len(additions) > 0, nil
}

// sendAdditions sends those additions that come before a version, and returns the rest.
func (cw *cachedWatch) sendAdditions(additions []*access.Addition, version int64) ([]*access.Addition, error) {
	for ; len(additions) > 0 && additions[0].Last <= version; additions = additions[1:] {
		if err := cw.sendAddition(additions[0]); err != nil {
			return nil, err
		}
	}
	return additions, nil
}

// sendAddition sends the objects of a cluster that has said late what the caller may see. They are numbered
// before any selector is applied, so that each has the same version in every watch.
func (cw *cachedWatch) sendAddition(a *access.Addition) error {
	p, namespace, name := cw.read.permissions, cw.read.query.Namespace, cw.read.query.Name
	entries, err := cw.source.store.EntriesAt(a.Cluster, a.First-1, func(e *store.Entry) bool {
		return p.Allows(e, a.Last) && !p.Allows(e, a.First-1) && (namespace == "" || namespace == e.Namespace()) && (name == "" || name == e.Name())
	})
	if err != nil || int64(len(entries)) > a.Last-a.First+1 {
		return errTooOld(cw.position)
	}
	slices.SortFunc(entries, func(a, b *store.Entry) int { return cmp.Compare(a.Key(), b.Key()) })
	for i, e := range entries {
		if version := a.First + int64(i); version > cw.position {
			if err := cw.send(store.Event{Version: version, Cur: e}, a.Last); err != nil {
				return err
			}
		}
	}
	return nil
}

// send turns a change into the event that it is for this watch's selectors and its rights at a version, if any.
func (cw *cachedWatch) send(change store.Event, rightsAt int64) error {
	was, is, err := cw.judge(change, rightsAt)
	kind, shown := watch.Modified, change.Cur
	switch {
	case err != nil:
		return err
	case !was && !is:
		return nil
	case !is:
		kind, shown = watch.Deleted, cmp.Or(change.Final, change.Prev)
	case !was:
		kind = watch.Added
	}
	naming := cw.read.query.Naming
	if naming == object.Bare {
		if err := cw.checkSole(shown); err != nil {
			return err
		}
	}
	return cw.emit(Event{Type: kind, Item: Item{Object: &shown.Object, Style: object.Style{Naming: naming, Version: change.Version}, cluster: shown.Cluster}})
}

// judge reports whether the watch held an object before a change, and holds it afterwards. If the
// expression fails on the new state, it says so in a bookmark, or as the error where the answer must be whole.
func (cw *cachedWatch) judge(change store.Event, rightsAt int64) (was, is bool, err error) {
	if was, err = cw.matches(change.Prev, rightsAt); err != nil {
		return false, false, err
	}
	cw.read.query.TakeFailures() // an earlier event or the list has told of that state
	if is, err = cw.matches(change.Cur, rightsAt); err != nil {
		return false, false, err
	}
	failures, err := takeFailures(cw.read)
	if err == nil && failures.Count > 0 && cw.opts.Bookmarks {
		err = cw.emit(Event{Type: watch.Bookmark, Version: formatVersion(change.Version - 1), Failures: failures})
	}
	return was, is, err
}

func (cw *cachedWatch) matches(e *store.Entry, rightsAt int64) (bool, error) {
	q := cw.read.query
	matches := e != nil && (q.Namespace == "" || q.Namespace == e.Namespace()) && (q.Name == "" || q.Name == e.Name()) &&
		cw.source.shows(e, rightsAt) && q.MatchesLabels(e.Labels())
	if !matches || !q.SelectsContent() {
		return matches, nil
	}
	return q.MatchesContent(rowOf(e), cw.unpacked)
}

// checkSole ends a watch by bare name once another cluster has that name too.
func (cw *cachedWatch) checkSole(e *store.Entry) error {
	candidates := rows{e}
	for _, other := range cw.source.store.Named(e.Namespace(), e.Name(), "") {
		if matches, _ := cw.matches(other, access.Latest); matches && other.Cluster.Name != e.Cluster.Name {
			candidates = append(candidates, other)
		}
	}
	return ambiguous(cw.read.Request, candidates)
}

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
