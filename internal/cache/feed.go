package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	pageSize = 500
	// storeBatch is how many objects go into the store under one hold of its lock.
	storeBatch = 32
	// A feed that had to leave objects out lists again after this long.
	partialRetry = time.Minute
	// A watch that lasted this long shows that the member is well again.
	steadyAfter   = 10 * time.Second
	firstBackoff  = 100 * time.Millisecond
	maxBackoff    = 10 * time.Second
	refusedPeriod = 10 * time.Second
)

var (
	errWatchEnded   = errors.New("the member ended the watch")
	errLookingAgain = errors.New("looking again for the objects that were left out")
)

// feed lists and then watches one type in one member, in one namespace or in all.
type feed struct {
	*follower
	conn      *member.Conn
	namespace string

	interrupt context.CancelCauseFunc

	decoder  *object.Decoder
	skipped  int      // objects left out since the list began
	reason   error    // why the last one was
	warnings []string // of the list's and the watch's replies
	polled   bool     // the lists have no version to watch from
	room     room

	// Guarded by typ.mu.
	followed Status // by the list and the watch alone; zero until they have begun
	overdue  error  // why it is in doubt whether the type can still be read

	// mu orders the watch's changes to the store with those that writes make ahead of it.
	mu      sync.Mutex
	current bool                  // the list is stored, and the watch has not ended
	cursor  string                // the member's version that the store has reached
	ahead   map[object.Key]string // objects stored at a later version than cursor
}

// runFeeds follows one namespace, or all for "", with one feed after another until ctx ends.
func runFeeds(ctx context.Context, owner *follower, conn *member.Conn, namespace string) {
	for pause, confirming := firstBackoff, false; ; {
		f := &feed{follower: owner, conn: conn, namespace: namespace, ahead: map[object.Key]string{}}
		if f.namespace == "" && f.isNarrow() {
			f.awaitPermission(ctx)
			return
		}
		began := time.Now()
		err := f.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		klog.FromContext(ctx).V(2).Info("Member feed ended", "cluster", f.member.Name, "resource", f.typ.Resource.GVR, "namespace", f.namespace, "err", err)
		// A refusal hides the last known objects, and a starting API server refuses everything. So where
		// there are any, it counts only if it comes again after the member was found ready.
		if refused := apierrors.IsForbidden(err); refused && !confirming && f.typ.Holds(f.member.Cluster, namespace) {
			f.failed(errors.New(err.Error()))
			confirming = f.member.Link.AwaitProbe(ctx)
		} else {
			f.failed(err)
			f.member.Link.Probe()
			confirming = confirming && refused
		}
		if time.Since(began) > steadyAfter {
			pause = firstBackoff
		}
		if !sleep(ctx, wait.Jitter(pause, 0.5)) {
			return
		}
		pause = min(2*pause, maxBackoff)
	}
}

// follow lists, and watches for as long as it is sure to have missed nothing.
//
// Only a watch that ran out on schedule is resumed. Any other end may hide a restored etcd, whose
// versions repeat with other content, or an edited CRD, whose defaults change content at the same
// version. Listing again costs little, since only differences reach the store.
func (f *feed) follow(ctx context.Context) (err error) {
	ctx, f.interrupt = context.WithCancelCause(ctx)
	defer func() {
		err = cmp.Or(context.Cause(ctx), err)
		f.interrupt(nil)
	}()
	f.decoder = f.newDecoder(ctx)
	began := f.writeCount()
	version, err := f.list(ctx)
	if err != nil {
		return fmt.Errorf("list: %w", err)
	}
	f.cursor, f.current, f.polled = version, version != "", version == ""
	defer f.retire()
	if err := f.settleOwed(ctx, began); err != nil {
		return fmt.Errorf("list: %w", err)
	}
	if f.polled {
		return f.poll(ctx)
	}
	check := f.checkLists(ctx)
	defer check.stop()
	for {
		if err := f.watch(ctx, check); err != nil {
			if ctx.Err() == nil {
				f.conn.Doubt()
			}
			return fmt.Errorf("watch: %w", err)
		}
		if f.skipped > 0 || f.room.lacking() {
			return errLookingAgain
		}
		current, err := f.currentVersion(ctx)
		if err != nil {
			return fmt.Errorf("list: %w", err)
		}
		if order, err := resourceversion.CompareResourceVersion(current, f.cursor); err == nil && order < 0 {
			return errors.New("the member's resource version went back")
		}
	}
}

func (f *feed) newDecoder(ctx context.Context) *object.Decoder {
	return &object.Decoder{
		Type: f.typ.objects, Cluster: f.member.Name, MaxBytes: f.typ.cache.opts.MaxObjectBytes,
		DatePaths: func() map[string]string { return f.datePaths(ctx) },
	}
}

// retire ends the feed's part in the store, so that no write can store anything through it.
func (f *feed) retire() {
	f.mu.Lock()
	f.current = false
	f.mu.Unlock()
	f.update(func() { delete(f.watching, f.namespace) })
}

// list makes the store equal to a fresh list, and returns its version, which is empty for a type
// that has none. Nothing is deleted before the last page.
func (f *feed) list(ctx context.Context) (version string, err error) {
	slot, err := f.takeSlot(ctx)
	if err != nil {
		return "", err
	}
	defer slot.release()
	f.skipped = 0
	defer f.room.listing()()
	s, cluster := f.typ.Store, f.member.Cluster
	unseen := map[object.Key]*store.Entry{}
	for _, e := range s.Entries(cluster) {
		if f.namespace == "" || e.Namespace() == f.namespace {
			unseen[e.Key()] = e
		}
	}
	batch := make([]object.Object, 0, storeBatch)
	flush := func() {
		f.showColumns()
		if !s.Put(cluster, batch...) {
			f.room.lack(cluster)
		}
		batch = batch[:0]
	}
	each := func(draft *object.Object, err error) error {
		if !f.accept(draft, err) {
			return nil
		}
		old := unseen[draft.Key()]
		delete(unseen, draft.Key())
		if old != nil && store.SameState(&old.Object, draft) && old.Digest() == draft.Digest() && old.Origin().Columns == draft.Origin().Columns {
			return nil
		}
		if batch = append(batch, f.decoder.Pack()); len(batch) == storeBatch {
			flush()
		}
		return nil
	}
	for query := (url.Values{"limit": {strconv.Itoa(pageSize)}}); ; {
		meta, err := f.page(ctx, query, slot, each)
		if err != nil {
			return "", err
		}
		// Once nothing fits, further pages can only show which of the stored objects are left.
		if version = meta.ResourceVersion; meta.Continue == "" || f.room.lacking() && len(unseen) == 0 {
			break
		}
		if meta.Continue == query.Get("continue") {
			return "", errors.New("the member sends the same page again and again")
		}
		query.Set("continue", meta.Continue)
	}
	if version != "" {
		f.versioned.Store(true)
	} else if f.hasVersions() {
		return "", errors.New("the list has no resource version")
	}
	flush()
	f.delete(slices.Collect(maps.Keys(unseen)))
	return version, nil
}

// accept reports whether an object can be stored, and counts it if not.
func (f *feed) accept(draft *object.Object, err error) bool {
	if err == nil {
		inScope := f.namespace == "" || draft.Namespace() == f.namespace
		if draft.Name() != "" && inScope && (draft.Namespace() != "") == f.typ.Resource.Namespaced {
			return true
		}
		err = fmt.Errorf("%w: it has no name, or is in the wrong namespace", object.ErrMalformed)
	}
	f.skipped, f.reason = f.skipped+1, err
	return false
}

// watch applies events to the store. It returns nil only if the watch ran out on schedule.
func (f *feed) watch(ctx context.Context, check *listCheck) error {
	timeout := wait.Jitter(f.typ.cache.opts.WatchTimeout, 1)
	if f.skipped > 0 {
		timeout = partialRetry
	}
	ctx, cancel := context.WithTimeout(ctx, timeout+stallTimeout)
	defer cancel()
	began := time.Now()
	body, err := f.openWatch(ctx, f.cursor, timeout)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	f.following()
	events := f.decoder.Events(body)
	for {
		event, err := f.decoder.ReadEvent(events)
		switch {
		case errors.Is(err, io.EOF) && time.Since(began) > timeout-5*time.Second:
			return nil
		case errors.Is(err, io.EOF):
			return errWatchEnded
		case err != nil && !object.Skipped(err):
			return err
		case event.Type == watch.Bookmark && err == nil:
			f.apply(event) // a watch cache that has lost its storage still sends these
		case f.accept(event.Object, err):
			check.heard()
			f.apply(event)
		case f.skipped == 1 || f.skipped%pageSize == 0:
			f.following()
		}
	}
}

func (f *feed) apply(event object.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.passedLocked(event), event.Type == watch.Bookmark:
	case event.Type == watch.Deleted:
		if f.room.lacking() && f.typ.entry(f.member, event.Object.Namespace(), event.Object.Name()) == nil {
			f.room.shrunk.Store(true)
		}
		f.typ.Store.DeleteAs(f.decoder.PackAside())
	case !f.typ.Store.Put(f.member.Cluster, f.decoder.PackAside()):
		f.refused()
	}
	if event.Version != "" {
		f.cursor = event.Version
	}
}

// awaitPermission returns when the member allows a cluster-wide feed again, and tells the follower.
func (f *feed) awaitPermission(ctx context.Context) {
	for sleep(ctx, wait.Jitter(refusedPeriod/2, 1)) {
		version, err := f.currentVersion(ctx)
		if err != nil {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, stallTimeout)
		body, err := f.openWatch(attempt, version, time.Second)
		cancel()
		if err == nil {
			_ = body.Close()
			f.update(func() { f.widened = true })
			signal(f.wake)
			return
		}
	}
}

// update changes the follower's shared state.
func (f *feed) update(change func()) {
	f.typ.mu.Lock()
	defer f.typ.mu.Unlock()
	change()
	f.typ.noteLocked(f.follower)
}

func (f *feed) setStatusLocked(state fleet.SyncState, message string) {
	status := f.feeds[f.namespace]
	if status.State != state {
		status.State, status.Since = state, time.Now()
	}
	status.Message, status.OverLimit = message, false
	f.feeds[f.namespace] = status
}

func (f *feed) following() {
	f.update(func() {
		f.gone = false
		maps.DeleteFunc(f.refusals, func(namespace string, _ bool) bool { return f.namespace == "" || namespace == f.namespace })
		f.typ.setWarningsLocked(f.follower, f.warnings)
		if f.followed = (Status{State: fleet.Synced}); f.skipped > 0 {
			f.followed = Status{State: fleet.Partial, Message: fmt.Sprintf("%d left out: %v", f.skipped, f.reason)}
		}
		f.publishLocked()
	})
}

// publishLocked sets the status of a feed that runs.
func (f *feed) publishLocked() {
	switch {
	case f.followed.State == "":
	case f.overdue != nil:
		f.setStatusLocked(fleet.Stale, f.overdue.Error())
	case f.room.lacking():
		f.setStatusLocked(fleet.Partial, fmt.Sprintf("some are left out: the cluster's objects of all types may take %d bytes (--max-cluster-bytes)", f.member.MaxBytes))
		status := f.feeds[f.namespace]
		status.OverLimit = true
		f.feeds[f.namespace] = status
	default:
		f.setStatusLocked(f.followed.State, f.followed.Message)
	}
}

// doubt makes the feed stale without ending it, or for nil takes that back.
func (f *feed) doubt(cause error) {
	f.typ.mu.Lock()
	defer f.typ.mu.Unlock()
	if cause != nil || f.overdue != nil {
		f.overdue = cause
		f.publishLocked()
		f.typ.noteLocked(f.follower)
	}
}

func (f *feed) failed(err error) {
	f.update(func() {
		state := fleet.Unsynced
		if old, ok := f.feeds[f.namespace]; ok && old.HasData() {
			state = fleet.Stale
		}
		if apierrors.IsForbidden(err) {
			state, f.refusals[f.namespace] = fleet.Refused, true
			if f.namespace == "" {
				f.narrow, f.scopedAt = true, time.Now()
			}
		}
		f.gone = apierrors.IsNotFound(err)
		f.setStatusLocked(state, err.Error())
	})
	signal(f.wake)
}

func (f *feed) isNarrow() bool {
	f.typ.mu.Lock()
	defer f.typ.mu.Unlock()
	return f.narrow
}

// showColumns publishes the member's table layout, ahead of the objects that use it.
func (f *feed) showColumns() {
	f.typ.mu.Lock()
	defer f.typ.mu.Unlock()
	f.columns = f.decoder.Origin().Columns
}
