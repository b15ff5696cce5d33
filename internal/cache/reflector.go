package cache

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// steadyAfter is how long changes must have been followed for the back-off to start over.
const steadyAfter = 10 * time.Second

// relistError is a failure after which neither a watch nor a list can go on from where it was.
type relistError struct{ error }

func (e relistError) Unwrap() error { return e.error }

// needsList reports whether a failure calls for a new list. After any other, the same request is worth another try.
func needsList(err error) bool {
	switch code := statusCode(err); {
	case errors.As(err, new(relistError)), apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
		return true
	case code == http.StatusUnauthorized, code == http.StatusForbidden, code == http.StatusRequestTimeout, code == http.StatusTooManyRequests:
		return false
	default:
		return code/100 == 4
	}
}

// stage says how the stored objects relate to a reflector's position.
type stage uint8

const (
	// listed means that a watch from the position brings all that the store lacks.
	listed stage = iota
	// listedSlowly is the same, but the list took so long that the member may have dropped its version. Another list
	// would fare no better, so a 410 leads to outrun.
	listedSlowly
	// outrun means that the position must move to the member's current version, which leads to incomplete.
	outrun
	// incomplete means that the store lacks changes from before the position. A comparison finds them, and they are fetched.
	incomplete
)

// reflector keeps one type of one member in the store, in one namespace or in all. It lists, and then
// watches. It keeps its position across failures and connections, and lists again only if it must.
type reflector struct {
	source
	polled   atomic.Bool // the last list had no version to watch from
	overflow overflow

	started bool // only the owner's reconcile uses it
	running sync.WaitGroup

	// Only the goroutine of run uses these. shownWrites is also read by the check of its stream.
	queued      bool     // the reflector has a place in its type's queue
	listing     *listing // nil unless a list is under way
	listedAt    time.Time
	shownWrites int // the last list shows the pending writes up to this count
	retry       backoff
	notBefore   time.Time // no request goes earlier, even if the reflector is started again
	// throttledWhileReady means that the last failure was a 429 that no outage explains. Its back-off outlasts a new start.
	throttledWhileReady bool
	// refusedWhileReady means that the member has answered 403, and was then found ready.
	refusedWhileReady bool
	failedAt          string // the version at which the last watch ended with an error of its own

	compareAt time.Time // the earliest time for another comparison; only the member's verifier uses it

	// Guarded by typ.mu.
	reflectorStatus

	// mu orders the watch's changes to the store with those that are fetched, and with the position.
	mu       sync.Mutex
	position Position // has no Version unless a whole list is stored
	stage    stage
	skipped  skippedObjects      // since the list began
	current  bool                // the watch has caught up, and has not ended
	fetching map[object.Key]bool // the objects that refresh is fetching, and whether an event has come for each
	stopped  bool
	cancel   context.CancelCauseFunc // ends the last result of newContext
}

// start runs the reflector over a connection until stop is called.
func (r *reflector) start(conn *member.Conn) {
	r.conn.Store(conn)
	if !r.throttledWhileReady {
		r.retry = backoff{}
	}
	r.started, r.refusedWhileReady = true, false
	r.mu.Lock()
	r.stopped = false
	r.mu.Unlock()
	r.running.Go(func() {
		ctx := r.newContext()
		r.noteBreak(nil)
		r.run(ctx, nil, nil)
	})
}

// stop ends the reflector. r.running tells when it has ended.
func (r *reflector) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started, r.stopped = false, true; r.cancel != nil {
		r.cancel(nil)
	}
}

// newContext returns the context of the reflector's next step, in place of the last. It ends when stop is called.
// No context here is another's parent for long, because a parent keeps a map of its children for as long as it lives.
func (r *reflector) newContext() context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancel != nil {
		r.cancel(nil)
	}
	ctx, cancel := context.WithCancelCause(r.typ.cache.values)
	if r.cancel = cancel; r.stopped {
		cancel(nil)
	}
	return ctx
}

// run lists and watches until the reflector is stopped. If st is not nil, it goes on with that stream, whose await has returned err.
//
// The wait for an event is left to a new goroutine, which then calls run again. Its stack has the least size, whereas
// this one's has grown with the requests and the compression, and a gateway has tens of thousands of idle watches.
func (r *reflector) run(ctx context.Context, st *stream, err error) {
	for {
		if st != nil {
			err = st.receive(err)
		} else if err = r.awaitTurn(ctx); err == nil {
			st, err = r.connect(ctx)
		}
		if err == nil {
			r.running.Add(1)
			go r.await(st)
			return
		}
		if st != nil {
			st, err = nil, st.close(err)
		}
		if ctx = r.newContext(); !r.pause(ctx, err) {
			return
		}
	}
}

func (r *reflector) await(st *stream) {
	defer r.running.Done()
	r.run(st.ctx, st, st.await())
}

// awaitTurn returns when the next attempt may begin, with a place in the type's queue. The runtime sizes new stacks by
// the average of those in use, so thousands of reflectors that begin at once wait here, and not deep inside a request.
func (r *reflector) awaitTurn(ctx context.Context) error {
	if wait := time.Until(r.notBefore); wait > 0 && !wakeup.Sleep(ctx, wait) {
		return ctx.Err()
	}
	err := r.typ.queue.Acquire(ctx, 1)
	r.queued = err == nil
	return err
}

// leaveQueue lets the type's next reflector begin. It must come before any wait for the member.
func (r *reflector) leaveQueue() {
	if r.queued {
		r.queued = false
		r.typ.queue.Release(1)
	}
}

// connect lists if there is no position, and opens the watch.
func (r *reflector) connect(ctx context.Context) (*stream, error) {
	defer r.leaveQueue()
	r.typ.mu.Lock()
	forbidden := r.namespace == "" && r.owner.byNamespace
	r.typ.mu.Unlock()
	if forbidden {
		r.leaveQueue()
		r.awaitPermission(ctx)
		<-ctx.Done() // the owner stops all its reflectors before it lists the whole cluster
		return nil, ctx.Err()
	}

	switch position, stage := r.where(); {
	case position.Version == "":
		if err := r.list(ctx); err != nil {
			return nil, err
		}
		r.polled.Store(r.version() == "")
		if r.polled.Load() {
			return nil, r.poll(ctx)
		}
	case stage == outrun:
		r.leaveQueue()
		if err := r.skipToPresent(ctx); err != nil {
			return nil, fmt.Errorf("list: %w", err)
		}
	}
	return openStream(r)
}

// skipToPresent moves the position to the member's current version, past changes that the store lacks.
func (r *reflector) skipToPresent(ctx context.Context) error {
	version, err := r.currentVersion(ctx, stallTimeout)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !atLeast(version, r.position.newest()) {
		return errWentBack
	}
	r.position.advance(version)
	r.stage = incomplete
	return nil
}

// pause takes a failure, and waits until the next attempt is due. It reports whether the reflector goes on.
func (r *reflector) pause(ctx context.Context, err error) bool {
	if ctx.Err() != nil {
		return false
	}
	klog.FromContext(ctx).V(2).Info("Reflector failed", "cluster", r.member.Name, "resource", r.typ.Resource.GVR, "namespace", r.namespace, "err", err)
	link, first, throttled := r.member.Link, r.retry == backoff{}, apierrors.IsTooManyRequests(err)
	r.noteBreak(err)

	// A refusal hides the last known objects and drops the position, but a starting API server refuses everything.
	// So where there is either, a refusal counts only if it comes again after the member was found ready.
	switch refused := apierrors.IsForbidden(err); {
	case refused && !r.refusedWhileReady && (r.version() != "" || r.typ.Holds(r.member.Cluster, r.namespace)):
		r.markFailed(err, false)
		r.refusedWhileReady = link.AwaitProbe(ctx)
	case refused:
		r.listing = nil
		r.forgetPosition()
		r.markFailed(err, true)
	case throttled && first && retryAfter(err) == firstThrottledPause && r.isSyncing():
		// A watch cache says this while it starts, which that of a custom resource does at the first request.
	default:
		r.markFailed(err, false)
		r.refusedWhileReady = false
		if apierrors.IsNotFound(err) || first && !throttled && !needsList(err) {
			link.Probe()
		}
	}
	if errors.Is(err, errBehind) {
		return true // a reader waits for the list
	}

	pause, hold := r.retry.after(err), retryAfter(err)
	down := link.State().Health.Down()
	if r.throttledWhileReady = throttled && !down; down && !throttled {
		pause = max(pause, r.retry.long()) // the owner starts the reflector again as soon as the member is ready
	} else if r.throttledWhileReady {
		hold = pause
	}
	r.notBefore = time.Now().Add(hold)
	return wakeup.Sleep(ctx, pause)
}

// noteBreak records that nothing is followed, because of a failure or, for nil, because the reflector has not run.
// It drops the position unless a watch from there, and the checks that go with it, can make up for the break.
func (r *reflector) noteBreak(err error) {
	position, stage := r.where()
	if position.Version == "" {
		return
	}
	r.mu.Lock()
	r.position.Unverified = true
	partial := r.partialLocked()
	outran := isExpired(err) && stage != listed && !r.aggregated() && orderable(position.Version)
	if outran {
		r.stage = outrun
	}
	r.mu.Unlock()
	r.member.servers.doubt()

	checkable := !partial && orderable(position.Version) && !r.aggregated() && (position.Definition != "" || !r.custom())
	if !outran && (needsList(err) || !checkable && !apierrors.IsTooManyRequests(err)) {
		r.forgetPosition()
	}
}

// partialLocked reports whether objects were left out, which only a list can bring.
func (r *reflector) partialLocked() bool { return r.skipped.count > 0 || r.overflow.any() }

func (r *reflector) forgetPosition() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.position, r.stage = Position{}, listed
}

// where returns the position, whose Ahead the caller must not use, and the stage.
func (r *reflector) where() (Position, stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.position, r.stage
}

// version returns the member's version that the store has reached.
func (r *reflector) version() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.position.Version
}
