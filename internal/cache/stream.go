package cache

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// partialRetry is when a reflector that has skipped objects lists again.
	partialRetry = time.Minute
	// Callers' rights stand while the watches of RBAC bring no change, and a proxy can hold back one watch's events
	// while all else works. So those watches last for rbacWatchTimeout and up to half more, and are broken off
	// rbacWatchPatience after that. The next watch then brings a revocation within a minute.
	rbacWatchTimeout, rbacWatchPatience = 30 * time.Second, 5 * time.Second
)

func (t *Type) isRBAC() bool { return t.Resource.GVR.Group == rbacv1.GroupName }

var (
	errLookingAgain = relistError{errors.New("looking again for the objects that were left out")}
	errWatchEnded   = errors.New("the member ended the watch")
	errWatchOverdue = errors.New("the member does not answer a watch of the type in time")
)

// stream is an unbroken series of watches, each of which begins where the last ran out on schedule, or was ended
// for a renewed credential.
type stream struct {
	r         *reflector
	ctx       context.Context
	interrupt context.CancelCauseFunc // ends the stream; any goroutine may call it
	check     streamCheck

	// Only the reflector's goroutine uses these. body is nil between two watches.
	body      io.ReadCloser
	head      [16]byte // await reads into it
	headBytes int

	// These are times since began.
	began     time.Time
	runsOutAt atomic.Int64
	changedAt atomic.Int64 // of the last change; zero before the first
	idleAt    atomic.Int64 // when all that had arrived was applied; never while more has arrived
}

// openStream watches from the reflector's position. The stream must be closed.
func openStream(r *reflector) (*stream, error) {
	st := &stream{r: r, ctx: r.newContext(), began: time.Now()}
	st.interrupt = r.cancel // only this goroutine changes it
	if err := st.open(); err != nil {
		return nil, cmp.Or(context.Cause(st.ctx), err)
	}
	st.idleAt.Store(int64(st.age()))
	st.check.start(st)
	return st, nil
}

func (st *stream) age() time.Duration { return time.Since(st.began) }

// untilOverdue returns how much longer the member may take to end the open watch.
func (st *stream) untilOverdue() time.Duration {
	patience := stallTimeout
	if st.r.typ.isRBAC() {
		patience = rbacWatchPatience
	}
	return time.Duration(st.runsOutAt.Load()) + patience - st.age()
}

// open sends the next watch.
func (st *stream) open() error {
	r := st.r
	timeout := wait.Jitter(r.typ.cache.opts.WatchTimeout, 1)
	r.mu.Lock()
	if r.skipped.count > 0 {
		timeout = partialRetry
	}
	if r.typ.isRBAC() {
		timeout = min(timeout, wait.Jitter(rbacWatchTimeout, 0.5))
	}
	version := r.position.Version
	r.mu.Unlock()
	resp, err := r.openWatch(st.ctx, st.interrupt, version, timeout, r.leaveQueue) //nolint:bodyclose // see closeBody
	if err != nil {
		return fmt.Errorf("watch: %w", err)
	}
	st.runsOutAt.Store(int64(st.age() + timeout))
	st.body = resp.Body
	r.mu.Lock()
	defer r.mu.Unlock()
	r.position.Warnings = member.AppendWarnings(r.position.Warnings, resp.Header)
	resp.Header = nil // the transport keeps resp for as long as the watch lasts
	return nil
}

// await returns when an event begins to arrive, or with the error that ends the watch. It needs very little stack.
func (st *stream) await() (err error) {
	st.headBytes, err = io.ReadAtLeast(st.body, st.head[:], 1)
	st.idleAt.Store(int64(never))
	return err
}

// receive takes the result of await. It applies the events that have arrived, and renews a watch that has run out.
func (st *stream) receive(err error) error {
	if err == nil {
		err = st.drain()
	}
	if err != nil {
		err = st.watchEnded(err)
	}
	if err == nil {
		st.idleAt.Store(int64(st.age()))
	}
	return err
}

// drain applies events until no more have arrived. An idle watch keeps neither a decoder nor a buffer.
func (st *stream) drain() error {
	r, head := st.r, bytes.NewBuffer(st.head[:st.headBytes])
	if head.Len() < len(st.head) && len(bytes.TrimSpace(head.Bytes())) == 0 {
		return nil // the end of the last event's line
	}
	decoder := r.newDecoder(func() map[string]string { return r.datePaths(st.ctx) })
	defer r.keepLayout(decoder)
	events := decoder.Events(io.MultiReader(head, st.body))
	for head.Len() > 0 || !events.Idle() {
		event, err := decoder.ReadEvent(events)
		switch {
		case err != nil && !object.Skipped(err):
			return err
		case event.Type == watch.Bookmark && err == nil:
			// This is no change for the check: a watch cache that has lost its storage still sends bookmarks.
			r.apply(event, decoder)
			continue
		}
		if err := r.validate(event.Object, err); err != nil {
			r.skip(err)
			continue
		}
		st.changedAt.Store(int64(st.age()))
		r.apply(event, decoder)
	}
	return nil
}

// watchEnded takes the error that has ended a watch. It opens the next one, or returns why the stream ends.
func (st *stream) watchEnded(err error) error {
	r := st.r
	switch {
	case errors.Is(err, member.ErrRenewed):
	case !errors.Is(err, io.EOF):
		return st.failure(fmt.Errorf("watch: %w", err))
	case st.age() > time.Duration(st.runsOutAt.Load())-5*time.Second:
		r.mu.Lock()
		partial := r.partialLocked()
		r.mu.Unlock()
		if partial {
			return errLookingAgain
		}
	case r.custom() && time.Since(r.listedAt) < steadyAfter:
		// An API server goes on with the old definition for a moment after a CRD was edited, and then ends its
		// watches. A list from that moment has the new CRD's identity, and the old one's content.
		return relistError{errWatchEnded}
	default:
		return errWatchEnded
	}
	st.closeBody()
	stop := r.markOverdueAfter(errWatchOverdue)
	err = st.open()
	stop()
	if err == nil {
		st.check.watchRenewed()
	}
	return err
}

// failure returns a watch's error, as a relistError if the last watch has ended with one like it at the same version.
// An event that the member cannot send, or the gateway cannot read, ends every watch until a list gets past it.
func (st *stream) failure(err error) error {
	if isEvent := statusCode(err) != 0 && !apierrors.IsTooManyRequests(err) && !isExpired(err); isEvent || object.Unreadable(err) {
		version := st.r.version()
		if st.r.failedAt == version {
			return relistError{err}
		}
		st.r.failedAt = version
	}
	return err
}

func (st *stream) closeBody() {
	if st.body != nil {
		_ = st.body.Close()
		st.body = nil
	}
}

// close ends the stream and its checks after an error, and returns the cause.
func (st *stream) close(err error) error {
	r := st.r
	if st.ctx.Err() == nil && st.body != nil && !apierrors.IsTooManyRequests(err) {
		r.conn.Load().Reconfirm()
	}
	st.interrupt(err)
	st.closeBody()
	if followed := st.check.stop(); followed > steadyAfter {
		r.retry, r.refusedWhileReady, r.throttledWhileReady = backoff{}, false, false
	}
	r.markUnfollowed()
	return context.Cause(st.ctx)
}
