package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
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
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	pageSize = 500
	// storeBatch is how many objects go into the store under one hold of its lock.
	storeBatch = 32
	// partialRetry is when a reflector that has skipped objects lists again.
	partialRetry = time.Minute
	// steadyAfter is how long a reflector must last for the back-off to start over.
	steadyAfter = 10 * time.Second
	// refusedRetry is the least time between two tests of a refused cluster-wide list, and half the most.
	refusedRetry = 5 * time.Second
)

var errLookingAgain = errors.New("looking again for the objects that were left out")

// reflector lists one type in one member once, and then watches it, in one namespace or in all.
// When it may have missed a change it ends, and a new one takes its place.
type reflector struct {
	owner     *clusterSync
	typ       *Type
	member    *Member
	conn      *member.Conn
	namespace string

	interrupt context.CancelCauseFunc // ends the reflector; any goroutine may call it
	polled    bool                    // the list has no version to watch from
	overflow  overflow

	// Only the goroutine of run uses these.
	decoder    *object.Decoder
	skipped    int      // malformed or oversized objects since the list began
	skipReason error    // why the last one was skipped
	warnings   []string // from the replies to the list and the watch

	// Guarded by typ.mu.
	synced  Status // what the list and the watch alone show; zero until the watch has begun
	overdue error  // why it is in doubt whether the member can still read the type

	// mu orders the watch's changes to the store with those that CatchUp makes ahead of it.
	mu      sync.Mutex
	current bool                  // the list is stored, and the watch has not ended
	cursor  string                // the member's version that the store has reached
	ahead   map[object.Key]string // the objects that are stored at a later version than cursor
}

// runReflectors runs one reflector after another for a namespace, until ctx ends.
func (s *clusterSync) runReflectors(ctx context.Context, conn *member.Conn, namespace string) {
	initial := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 10 * time.Second, Steps: math.MaxInt}
	backoff, refusedWhileReady := initial, false
	for {
		r := &reflector{owner: s, typ: s.typ, member: s.member, conn: conn, namespace: namespace, ahead: map[object.Key]string{}}
		s.typ.mu.Lock()
		forbidden := namespace == "" && s.byNamespace
		s.typ.mu.Unlock()
		if forbidden {
			r.awaitPermission(ctx)
			return
		}
		began := time.Now()
		err := r.run(ctx)
		if ctx.Err() != nil {
			return
		}
		klog.FromContext(ctx).V(2).Info("Reflector ended", "cluster", s.member.Name, "resource", s.typ.Resource.GVR, "namespace", namespace, "err", err)

		// A refusal hides the last known objects, but a starting API server refuses everything. So
		// where there are objects, a refusal counts only if it comes again after the member was found ready.
		refused := apierrors.IsForbidden(err)
		if refused && !refusedWhileReady && s.typ.Holds(s.member.Cluster, namespace) {
			r.markFailed(err, false)
			refusedWhileReady = s.member.Link.AwaitProbe(ctx)
		} else {
			r.markFailed(err, refused)
			s.member.Link.Probe()
			refusedWhileReady = refusedWhileReady && refused
		}
		if time.Since(began) > steadyAfter {
			backoff = initial
		}
		if !wakeup.Sleep(ctx, backoff.Step()) {
			return
		}
	}
}

// run lists, and then watches for as long as it is sure to have missed nothing. It returns why it ended.
//
// Only a watch that ran out on schedule is resumed. Any other end may hide a restored etcd, whose
// versions repeat with other content, or an edited CRD, whose defaults change content at the same
// version. Listing again costs little, since only differences reach the store.
func (r *reflector) run(ctx context.Context) (err error) {
	ctx, r.interrupt = context.WithCancelCause(ctx)
	defer func() {
		err = cmp.Or(context.Cause(ctx), err)
		r.interrupt(nil)
	}()
	r.decoder = r.newDecoder(ctx)
	writes := r.owner.writeCount()
	version, err := r.list(ctx)
	if err != nil {
		return fmt.Errorf("list: %w", err)
	}
	r.cursor, r.current, r.polled = version, version != "", version == ""
	defer r.retire()
	if r.polled {
		return r.poll(ctx, writes)
	}
	if err := r.resolvePendingWrites(ctx, writes); err != nil {
		return fmt.Errorf("list: %w", err)
	}
	check := startListCheck(ctx, r)
	defer check.stop()
	for {
		if err := r.watch(ctx, check); err != nil {
			if ctx.Err() == nil {
				r.conn.Reconfirm()
			}
			return fmt.Errorf("watch: %w", err)
		}
		if r.skipped > 0 || r.overflow.any() {
			return errLookingAgain
		}
		current, err := r.currentVersion(ctx)
		if err != nil {
			return fmt.Errorf("list: %w", err)
		}
		if order, err := resourceversion.CompareResourceVersion(current, r.cursor); err == nil && order < 0 {
			return errors.New("the member's resource version went back")
		}
	}
}

// retire keeps CatchUp from storing anything through a reflector that has ended.
func (r *reflector) retire() {
	r.mu.Lock()
	r.current = false
	r.mu.Unlock()
	r.owner.update(func() { delete(r.owner.watching, r.namespace) })
}

// list makes the store equal to a fresh list, and returns the list's version, which is empty for a
// type that has none. Nothing is deleted before the last page has arrived.
func (r *reflector) list(ctx context.Context) (version string, err error) {
	slot, err := takeListSlot(ctx, r.typ.listSlots)
	if err != nil {
		return "", err
	}
	defer slot.release()
	r.skipped = 0
	listEnded := r.overflow.listBegan()
	defer listEnded()
	cluster := r.member.Cluster
	unseen := map[object.Key]*store.Entry{}
	for _, e := range r.typ.Store.Entries(cluster) {
		if r.namespace == "" || e.Namespace() == r.namespace {
			unseen[e.Key()] = e
		}
	}
	batch := make([]object.Object, 0, storeBatch)
	flush := func() {
		// Readers need the member's table layout before the objects that use it.
		r.typ.mu.Lock()
		r.owner.columns = r.decoder.Origin().Columns
		r.typ.mu.Unlock()
		all := r.typ.Store.Put(cluster, batch...)
		if !all {
			r.overflow.add(cluster)
		}
		batch = batch[:0]
	}
	each := func(draft *object.Object, err error) error {
		if err := r.validate(draft, err); err != nil {
			r.skipped, r.skipReason = r.skipped+1, err
			return nil
		}
		old := unseen[draft.Key()]
		delete(unseen, draft.Key())
		if old != nil && store.SameState(&old.Object, draft) && old.Digest() == draft.Digest() && old.Origin().Columns == draft.Origin().Columns {
			return nil
		}
		batch = append(batch, r.decoder.Pack())
		if len(batch) == storeBatch {
			flush()
		}
		return nil
	}
	for query := (url.Values{"limit": {strconv.Itoa(pageSize)}}); ; {
		meta, err := r.readPage(ctx, query, slot, each)
		if err != nil {
			return "", err
		}
		version = meta.ResourceVersion
		// Once nothing fits, further pages can only show which of the stored objects still exist.
		if meta.Continue == "" || r.overflow.any() && len(unseen) == 0 {
			break
		}
		if meta.Continue == query.Get("continue") {
			return "", errors.New("the member sends the same page again and again")
		}
		query.Set("continue", meta.Continue)
	}
	if version != "" {
		r.owner.versioned.Store(true)
	} else if r.owner.hasVersions() {
		return "", errors.New("the list has no resource version")
	}
	flush()
	r.owner.delete(slices.Collect(maps.Keys(unseen)))
	return version, nil
}

// validate takes the decoder's results, and returns why the object cannot be stored, or nil.
func (r *reflector) validate(draft *object.Object, err error) error {
	if err != nil {
		return err
	}
	elsewhere := r.namespace != "" && draft.Namespace() != r.namespace
	if draft.Name() == "" || elsewhere || (draft.Namespace() != "") != r.typ.Resource.Namespaced {
		return fmt.Errorf("%w: it has no name, or is in the wrong namespace", object.ErrMalformed)
	}
	return nil
}

// watch applies events to the store. It returns nil only if the watch ran out on schedule.
func (r *reflector) watch(ctx context.Context, check *listCheck) error {
	timeout := wait.Jitter(r.typ.cache.opts.WatchTimeout, 1)
	if r.skipped > 0 {
		timeout = partialRetry
	}
	ctx, cancel := context.WithTimeout(ctx, timeout+stallTimeout)
	defer cancel()
	began := time.Now()
	body, err := r.openWatch(ctx, r.cursor, timeout)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	r.markSynced()
	events := r.decoder.Events(body)
	for {
		event, err := r.decoder.ReadEvent(events)
		switch {
		case errors.Is(err, io.EOF) && time.Since(began) > timeout-5*time.Second:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("the member ended the watch")
		case err != nil && !object.Skipped(err):
			return err
		case event.Type == watch.Bookmark && err == nil:
			// This does not count for the list check: a watch cache that has lost its storage still sends bookmarks.
			r.apply(event)
			continue
		}
		if err := r.validate(event.Object, err); err != nil {
			r.skipped, r.skipReason = r.skipped+1, err
			if r.skipped == 1 || r.skipped%pageSize == 0 {
				r.markSynced() // shows the new count
			}
			continue
		}
		check.sawChange()
		r.apply(event)
	}
}

// apply stores an event, unless CatchUp has stored a later state of its object.
func (r *reflector) apply(event object.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case event.Type == watch.Bookmark:
		maps.DeleteFunc(r.ahead, func(_ object.Key, version string) bool { return atLeast(event.Version, version) })
	case r.isAheadLocked(event.Object.Key(), event.Version):
	case event.Type == watch.Deleted:
		if r.overflow.any() && r.typ.entry(r.member, event.Object.Namespace(), event.Object.Name()) == nil {
			r.overflow.shrunk.Store(true)
		}
		r.typ.Store.DeleteAs(r.decoder.PackAside())
	default:
		r.putLocked(r.decoder.PackAside())
	}
	r.cursor = cmp.Or(event.Version, r.cursor)
}

// putLocked stores one object, or makes the cluster a gap if it does not fit.
func (r *reflector) putLocked(o object.Object) {
	stored := r.typ.Store.Put(r.member.Cluster, o)
	if stored {
		return
	}
	first := r.overflow.add(r.member.Cluster)
	if first {
		r.owner.update(r.publishLocked)
	}
}

// awaitPermission returns when the member allows a cluster-wide list and watch again, and tells the owner.
func (r *reflector) awaitPermission(ctx context.Context) {
	for wakeup.Sleep(ctx, wait.Jitter(refusedRetry, 1)) {
		version, err := r.currentVersion(ctx)
		if err != nil {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, stallTimeout)
		body, err := r.openWatch(attempt, version, time.Second)
		cancel()
		if err == nil {
			_ = body.Close()
			r.owner.update(func() { r.owner.clusterWideAllowed = true })
			wakeup.Signal(r.owner.wake)
			return
		}
	}
}

// markSynced records that the list is stored and that changes are followed.
func (r *reflector) markSynced() {
	s := r.owner
	s.update(func() {
		s.notFound = false
		maps.DeleteFunc(s.refusals, func(namespace string, _ bool) bool { return r.namespace == "" || namespace == r.namespace })
		r.typ.setWarningsLocked(s, r.warnings)
		r.synced = Status{State: fleet.Synced}
		if r.skipped > 0 {
			r.synced = Status{State: fleet.Partial, Message: fmt.Sprintf("%d left out: %v", r.skipped, r.skipReason)}
		}
		r.publishLocked()
	})
}

// markOverdue makes the status Stale although the reflector goes on. A nil cause takes that back.
func (r *reflector) markOverdue(cause error) {
	r.typ.mu.Lock()
	defer r.typ.mu.Unlock()
	if cause != nil || r.overdue != nil {
		r.overdue = cause
		r.publishLocked()
		r.typ.statusChangedLocked(r.owner)
	}
}

// markFailed records why the reflector has ended.
func (r *reflector) markFailed(err error, refused bool) {
	s := r.owner
	s.update(func() {
		status := Status{State: fleet.Unsynced, Message: err.Error()}
		if refused {
			status.State, s.refusals[r.namespace] = fleet.Refused, true
		} else if s.listedLocked(r.namespace) {
			status.State = fleet.Stale
		}
		if refused && r.namespace == "" {
			s.byNamespace, s.wantedAt = true, time.Now()
		}
		s.notFound = apierrors.IsNotFound(err)
		s.setStatusLocked(r.namespace, status)
	})
	wakeup.Signal(s.wake)
}

// publishLocked sets the status of a reflector that runs. The caller holds typ.mu.
func (r *reflector) publishLocked() {
	status := r.synced
	switch {
	case status.State == "":
		return
	case r.overdue != nil:
		status = Status{State: fleet.Stale, Message: r.overdue.Error()}
	case r.overflow.any():
		status = Status{State: fleet.Partial, OverLimit: true, Message: fmt.Sprintf(
			"some are left out: the cluster's objects of all types may take %d bytes (--max-cluster-bytes)", r.member.MaxBytes)}
	}
	r.owner.setStatusLocked(r.namespace, status)
}
