package fleet

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// A watch without a timeout of its own lasts between this long and twice that.
	watchTimeout = 30 * time.Minute
	// Bookmarks keep a quiet watch's version inside the history.
	bookmarkInterval = 30 * time.Second
	// A quiet watch looks this often for the changes of rights that do not wake it.
	rightsInterval = 3 * time.Second
	longestTimeout = 365 * 24 * 60 * 60 // in seconds
)

func wantsInitialEvents(opts *internalversion.ListOptions) bool {
	return opts.SendInitialEvents != nil && *opts.SendInitialEvents
}

func (c *call) watch() error {
	opts, err := c.listOptions()
	if err != nil {
		return err
	}
	format, err := c.negotiate(reply.Watch)
	if err != nil {
		return err
	}
	parse := c.parsePosition
	if wantsInitialEvents(opts) {
		parse = c.listPosition
	}
	from, err := parse(opts.ResourceVersion)
	if apierrors.IsResourceExpired(err) {
		return c.refuseWatch(format, err)
	} else if err != nil {
		return err
	}
	// A watch that resumes shows no old state, and may as well wait for the member.
	if wantsInitialEvents(opts) || from.own == 0 {
		if err := c.checkNamedIsUp(); err != nil {
			return err
		}
	}
	if err := c.watches.take(c.caller.GetName()); err != nil {
		return err
	}
	defer c.watches.give(c.caller.GetName())
	if err := c.authorize(access.Watch); err != nil {
		return err
	}
	defer c.inquiry.Close()
	timeout := watchTimeout + rand.N(watchTimeout)
	if seconds := opts.TimeoutSeconds; seconds != nil && *seconds > 0 {
		timeout = time.Duration(min(*seconds, longestTimeout)) * time.Second
	}
	ctx, cancel := context.WithTimeout(c.ctx, timeout)
	defer cancel()
	var s *source
	if from.member == "" && (from.own != 0 || !c.bypassesCache()) {
		if s, err = c.openSource(); err != nil {
			return err
		}
	}
	if s == nil {
		return c.watchLive(ctx, opts, from, format)
	}
	defer s.close()
	return c.watchCached(ctx, s, opts, from.own, format)
}

// refuseWatch answers as an API server does for an expired version: 200, and one ERROR event.
func (c *call) refuseWatch(format reply.Format, err error) error {
	out := c.replies.New(c.w, format, c.kind(), nil)
	defer out.Close()
	out.BeginWatch()
	out.EndWatch(c.noteExpiry(err))
	return nil
}

// stream is a watch of the cache.
type stream struct {
	*call
	source    *source
	out       *reply.Writer
	watcher   *store.Watcher
	bookmarks bool
	// position is the version up to which the client has every change.
	position int64
	// told holds the clusters that a client which takes notices knows to be gaps.
	told sets.Set[string]
}

func (c *call) watchCached(ctx context.Context, s *source, opts *internalversion.ListOptions, from int64, format reply.Format) error {
	initial := wantsInitialEvents(opts)
	st := &stream{call: c, source: s, bookmarks: opts.AllowWatchBookmarks}
	var snap *store.Snapshot
	var gaps []cache.Gap
	if initial {
		snap, gaps = c.snapshot(s, 0)
		st.position = snap.Version
	} else {
		c.steadily(s, func() { gaps, st.position = c.gaps(s), cmp.Or(from, c.cache.Clock().Now()) })
	}
	if from != 0 && !initial && !c.needsWhole() {
		c.warnOfGaps(gaps)
	} else if err := c.reportGaps(gaps); err != nil {
		return err
	}
	if c.warnOfType(s.Type); c.takesNotices() {
		st.told = sets.KeySet(c.stale)
	}
	err := c.checkCachedPaths(s)
	if err != nil {
		return err
	}
	if st.watcher, err = s.Store.Watch(st.position, c.interest()); err != nil {
		return c.refuseWatch(format, errTooOld(st.position))
	}
	defer st.watcher.Close()
	var current rows
	if initial {
		if current, err = c.arrange(snap.After("")); err != nil {
			return err
		}
	}
	st.out = c.replies.New(c.w, format, c.kind(), c.layouts(s, format))
	defer st.out.Close()
	st.out.BeginWatch()
	if initial {
		c.noteListed()
		err = st.sendInitial(current, c.params.Has("sendInitialEvents"))
	}
	if err == nil {
		err = st.run(ctx)
	}
	st.out.EndWatch(c.noteExpiry(err))
	return nil
}

// interest returns the narrowest description of the changes that can concern the watch.
func (c *call) interest() store.Interest {
	q := c.query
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
func (st *stream) sendInitial(entries rows, streamingList bool) error {
	if !streamingList {
		slices.SortFunc(entries, func(a, b *store.Entry) int { return cmp.Compare(a.Version, b.Version) })
	}
	for _, e := range entries {
		if err := st.out.Event(watch.Added, st.item(e)); err != nil {
			return err
		}
	}
	if !st.bookmarks {
		return nil
	}
	return st.out.Bookmark(formatVersion(st.position), true)
}

// run sends changes until the watch ends. It returns nil for an end that the client can resume from.
func (st *stream) run(ctx context.Context) error {
	var bookmarkDue <-chan time.Time
	if st.bookmarks {
		tick := time.NewTicker(bookmarkInterval)
		defer tick.Stop()
		bookmarkDue = tick.C
	}
	rightsDue := time.NewTicker(rightsInterval)
	defer rightsDue.Stop()
	var events []store.Event
	stateChanged, err := st.checkGaps()
	for bookmark, ending := false, false; err == nil; {
		var more bool
		if events, more, err = st.sendChanges(events); err != nil {
			break
		}
		ending = ending || ctx.Err() != nil
		if (bookmark || ending) && st.bookmarks {
			bookmark, err = false, st.out.Bookmark(formatVersion(st.position), false)
		}
		if ending || err != nil {
			break
		}
		if more {
			continue
		}
		if err = st.out.Flush(); err != nil {
			break
		}
		select {
		case <-st.watcher.Wake():
		case <-st.sight.Changed():
		case <-rightsDue.C:
			if st.veil.Doubtful() {
				st.veil = st.opts.Access.Veil(st.source.Type, st.cachedNamespace())
			}
			if st.takesNotices() || len(st.sight.Unknown) > 0 {
				stateChanged, err = st.checkGaps()
			}
		case <-bookmarkDue:
			bookmark = true
		case <-ctx.Done():
		case <-st.stopping:
			ending = true
		case <-st.roster.Changed():
			st.roster = st.cache.Members()
			stateChanged, err = st.checkGaps()
		case <-stateChanged:
			stateChanged, err = st.checkGaps()
		}
	}
	return err
}

// sendChanges sends one batch of changes, using buf for it.
func (st *stream) sendChanges(buf []store.Event) (_ []store.Event, more bool, _ error) {
	events, through, more, err := st.watcher.Read(buf[:0])
	if err != nil {
		return nil, false, expired("the watch fell behind the history at version %d; list again", st.position)
	}
	defer clear(events) // an idle watch keeps no objects alive
	// Checked after the read: a change of the view that is missed here is later than these events.
	if st.renewSight(); st.veil.Stale() {
		st.veil = st.opts.Access.Veil(st.source.Type, st.cachedNamespace())
	}
	if err := st.viewChanged(st.source, st.position); err != nil {
		return nil, false, err
	}
	for _, event := range events {
		if err := st.send(event); err != nil {
			return nil, false, err
		}
	}
	st.position = through
	return events, more, nil
}

// send turns a change into the event that it is for this watch's selectors, if any.
func (st *stream) send(event store.Event) error {
	was, is, err := st.judgeChange(event)
	kind, shown := watch.Modified, event.Cur
	switch {
	case err != nil:
		return err
	case !was && !is:
		return nil
	case !is:
		kind, shown = watch.Deleted, cmp.Or(event.Final, event.Prev)
	case !was:
		kind = watch.Added
	}
	if st.query.Naming == object.Bare {
		if err := st.checkSole(shown); err != nil {
			return err
		}
	}
	return st.out.Event(kind, reply.Item{Object: &shown.Object, Style: st.style(st.query.Naming, event.Version)})
}

func (st *stream) matches(e *store.Entry) (bool, error) {
	q := st.query
	matches := e != nil && (q.Namespace == "" || q.Namespace == e.Namespace()) && (q.Name == "" || q.Name == e.Name()) &&
		st.inView(e.Cluster) && st.covered(e) && st.shows(e) && q.MatchesLabels(e.Labels())
	if !matches || !q.SelectsContent() {
		return matches, nil
	}
	return q.MatchesContent(rowOf(e), st.out.Unpacked())
}

// checkSole ends a watch by bare name once another cluster has that name too.
func (st *stream) checkSole(e *store.Entry) error {
	candidates := rows{e}
	for _, other := range st.source.Store.Named(e.Namespace(), e.Name(), "") {
		if matches, _ := st.matches(other); matches && other.Cluster.Name != e.Cluster.Name {
			candidates = append(candidates, other)
		}
	}
	return st.ambiguous(candidates)
}
