package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// listRetry is the wait after a first failure, which alone is no gap.
	listRetry = 500 * time.Millisecond
	// replayPause is how long a resumed watch must be silent to have brought all that was missed. A watch that
	// has nothing more to bring does not say so before its next bookmark, which can be a minute away.
	replayPause = 250 * time.Millisecond
	// replayPoll is how often a check looks whether the watch has reached a version.
	replayPoll = 50 * time.Millisecond
)

var (
	errListOverdue = errors.New("the member does not answer a list of the type in time")
	errWentBack    = relistError{errors.New("the member's resource version went back")}
)

// streamCheck does all that a stream needs beside reading events. It runs on a timer, because a waiting goroutine
// for each type of each member would cost more.
//
// It finds out when a resumed watch has caught up, and resolves the pending writes. It also lists one object whenever
// the watch has been silent for a while: an API server that cannot read a type, as without its conversion
// webhook, stays ready and keeps the watch open.
type streamCheck struct {
	*stream
	renewed atomic.Bool // a new watch has begun since the last list

	mu          sync.Mutex         // guards timer, busy, woken and cancel
	cancel      context.CancelFunc // ends ctx
	timer       *time.Timer
	busy, woken bool
	running     sync.WaitGroup

	// Only the one who has set busy uses the rest.
	ctx  context.Context // that of the current run; see reflector.newContext for why it is not the stream's child
	pace pace
	// followedAt is the stream's age when the watch had caught up, or never.
	followedAt time.Duration
	resuming   *resumption // nil once the watch has caught up

	silence      time.Duration // how long the watch may be silent before the next list
	listedAt     time.Duration // the stream's age at the last list
	listAt       time.Duration // and that before which no list goes
	listRetry    backoff
	failed, slow bool // what became of the last list

	fetchAt    time.Duration // the same for the fetches of pending writes
	fetchRetry backoff
}

// resumption is the state of a watch that has yet to catch up.
type resumption struct {
	checked   bool   // the member's version and the CRD allow the watch to go on
	version   string // the member's, after the watch was opened
	roundTrip time.Duration
	repair    *repair
}

// start checks a stream until stop is called.
func (c *streamCheck) start(st *stream) {
	c.stream, c.pace, c.followedAt, c.busy = st, joinPace(st.r), never, true
	c.timer = time.AfterFunc(never, c.fire)
	c.silence = c.pace.interval()
	if position, stage := st.r.where(); position.Unverified || stage != listed {
		c.resuming = &resumption{}
		c.rest(0)
		return
	}
	c.listAt = c.age() + c.silence
	c.follow()
	if st.r.hasPendingWrites() {
		c.wake()
	}
	c.rest(c.silence)
}

// stop returns when no check runs any more, with how long changes were followed. The stream's context must have ended.
func (c *streamCheck) stop() (followed time.Duration) {
	c.mu.Lock()
	c.timer.Stop()
	if c.cancel != nil {
		c.cancel()
	}
	c.mu.Unlock()
	c.running.Wait()
	c.pace.leave()
	return c.age() - c.followedAt
}

func (c *streamCheck) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.woken = true; !c.busy {
		c.timer.Reset(0)
	}
}

// watchRenewed has the next list go now. The version of a member whose watch is never silent is checked only then.
func (c *streamCheck) watchRenewed() {
	c.renewed.Store(true)
	c.wake()
}

func (c *streamCheck) fire() {
	c.mu.Lock()
	if c.busy || c.stream.ctx.Err() != nil {
		c.mu.Unlock()
		return
	}
	c.busy, c.woken = true, false
	c.ctx, c.cancel = context.WithCancel(c.r.typ.cache.values)
	c.running.Add(1)
	c.mu.Unlock()
	defer c.running.Done()
	c.rest(c.run())
}

// rest has the check run again after a time, or at once if it has been woken meanwhile.
func (c *streamCheck) rest(wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy = false; c.woken {
		wait = 0
	}
	if c.cancel != nil {
		c.cancel()
		c.ctx, c.cancel = nil, nil
	}
	if c.stream.ctx.Err() == nil {
		c.timer.Reset(min(wait, c.untilOverdue()))
	}
}

// run does what is due, and returns the time until it should run again.
func (c *streamCheck) run() time.Duration {
	switch {
	case c.r.overflow.worthAList(c.r.member.Cluster):
		c.interrupt(errLookingAgain)
		return never
	case c.untilOverdue() <= 0:
		c.interrupt(errors.New("watch: the member did not end it in time"))
		return never
	case c.resuming != nil:
		if wait := c.catchUp(); c.resuming != nil {
			return wait
		}
	}
	wait := c.resolveWrites()
	if c.stream.ctx.Err() != nil {
		return never
	}
	return min(wait, c.testSilence())
}

func (c *streamCheck) follow() {
	c.followedAt, c.resuming = c.age(), nil
	c.r.markSynced(c)
}

// catchUp takes a resumed watch one step towards being followed, and returns the time until the next.
func (c *streamCheck) catchUp() time.Duration {
	if wait := c.listAt - c.age(); wait > 0 {
		return min(wait, c.silence)
	}
	r := c.r
	if err := c.makeUpForBreak(); isOverload(err) {
		// A member that is slow or throttles keeps its watch: a new one would add to its trouble.
		r.markFailed(err, false)
		c.listAt = c.age() + c.listRetry.after(err)
		return 0
	} else if err != nil {
		c.interrupt(err)
		return never
	}
	if !c.replayed() {
		return replayPoll
	}
	r.mu.Lock()
	r.stage = listed
	unverified := r.position.Unverified
	r.mu.Unlock()
	c.listAt, c.listRetry = c.age()+c.silence, backoff{}
	c.follow()
	if unverified {
		r.member.verifier.add(c.stream)
	}
	return 0
}

// makeUpForBreak does the checks that cannot wait. They follow the start of the watch, which a later change would end.
func (c *streamCheck) makeUpForBreak() error {
	r, state := c.r, c.resuming
	position, stage := r.where()
	if !state.checked {
		replied, err := r.typ.cache.workload.start(c.ctx)
		if err != nil {
			return err
		}
		defer replied()
		began := c.age()
		if state.version, err = c.listOne(stallTimeout); err != nil {
			return err
		}
		state.roundTrip = min(c.age()-began, time.Second)
		if position.Definition != "" {
			if err := r.checkDefinition(c.ctx, position.Definition); err != nil {
				return err
			}
		}
		state.checked = true
		if stage == incomplete {
			state.repair = newRepair(r)
		}
	}
	if state.repair != nil {
		if err := state.repair.run(c.ctx); err != nil {
			return fmt.Errorf("list: %w", err)
		}
		state.repair = nil
	}
	return nil
}

// replayed reports whether the watch has brought the changes from before it was opened.
func (c *streamCheck) replayed() bool {
	pause := replayPause
	if c.changedAt.Load() != 0 {
		pause += c.resuming.roundTrip // TCP sends in bursts that far apart
	}
	return !older(c.r.version(), c.resuming.version) || c.age()-time.Duration(c.idleAt.Load()) >= pause
}

// testSilence lists one object if that is due, and returns the time until it should be called again.
func (c *streamCheck) testSilence() time.Duration {
	r := c.r
	changedAt := time.Duration(c.changedAt.Load())
	silentFor, renewed := c.age()-changedAt, c.renewed.Swap(false) && !c.failed
	switch {
	case renewed:
	case silentFor < c.silence && changedAt > c.listedAt:
		c.failed, c.slow = false, false
		r.markInDoubt(&r.overdue, nil)
		return c.silence - silentFor
	case c.age() < c.listAt:
		return min(c.listAt-c.age(), c.silence)
	}
	c.silence = c.pace.interval()
	if !r.member.Link.State().Health.Ready {
		return c.silence // it is a gap already
	}

	timeout := listInterval
	if c.slow {
		timeout = stallTimeout // the gap is named, so there is time to learn its cause
	}
	c.listedAt = c.age()
	_, err := c.listOne(timeout)
	pause := c.judge(err)
	c.listAt = c.age() + pause
	return min(pause, c.silence)
}

// judge takes the outcome of testSilence, and returns the time until the next list.
func (c *streamCheck) judge(err error) time.Duration {
	r, again := c.r, c.failed
	c.failed, c.slow = err != nil, isOverdue(err)
	switch {
	case c.ctx.Err() != nil:
	case err == nil:
		c.listRetry = backoff{}
		r.markInDoubt(&r.overdue, nil)
	case c.slow:
		r.markInDoubt(&r.overdue, errListOverdue)
		return c.silence + c.listRetry.after(err)
	case apierrors.IsTooManyRequests(err):
		pause := c.listRetry.after(err)
		if !again && pause < listInterval {
			return pause
		}
		r.markInDoubt(&r.overdue, err)
		return c.silence + pause
	case errors.Is(err, errWentBack):
		c.interrupt(err)
	case !again && retryAfter(err) < listInterval:
		return max(listRetry, retryAfter(err))
	default:
		// The watch may have missed changes although the API server kept running.
		r.mu.Lock()
		r.position.Servers = nil
		r.mu.Unlock()
		c.interrupt(err)
	}
	return c.silence
}

// listOne returns the member's current version, or errWentBack if the store has seen a later one.
func (c *streamCheck) listOne(timeout time.Duration) (string, error) {
	r := c.r
	r.mu.Lock()
	seen := r.position.newest()
	r.mu.Unlock()
	version, err := r.currentVersion(c.ctx, timeout)
	if err != nil {
		return "", fmt.Errorf("list: %w", err)
	}
	if older(version, seen) {
		return "", errWentBack
	}
	return version, nil
}
