package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// listRetry is the wait after a first failure, which alone is no reason to list all objects again.
	listRetry = 500 * time.Millisecond
	// maxCheckBytes is how much of the reply is read so that its connection can be used again.
	maxCheckBytes = 1 << 20
)

var errListOverdue = errors.New("the member does not answer a list of the type in time")

// listCheck lists one object whenever a reflector's watch has been silent for a while. An API server
// that cannot read a type, as without its conversion webhook, stays ready and keeps the watch open.
type listCheck struct {
	reflector *reflector
	pace      pace
	began     time.Time
	changedAt atomic.Int64 // the time from began to the watch's last change
	cancel    context.CancelFunc

	mu    sync.Mutex  // held by a running check; guards the rest
	timer *time.Timer // a waiting goroutine for each type of each member would cost more
	// silence is how long the watch may be silent before the next list.
	silence      time.Duration
	failed, slow bool // what became of the last list
}

// startListCheck checks a reflector until stop is called.
func startListCheck(ctx context.Context, r *reflector) *listCheck {
	c := &listCheck{reflector: r, pace: joinPace(r), began: time.Now()}
	ctx, c.cancel = context.WithCancel(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.silence = c.pace.interval()
	c.timer = time.AfterFunc(c.silence, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if ctx.Err() == nil {
			c.timer.Reset(c.run(ctx))
		}
	})
	return c
}

// stop returns when no check runs any more.
func (c *listCheck) stop() {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer.Stop()
	c.pace.leave()
}

// sawChange notes that the watch has brought a change, and so works.
func (c *listCheck) sawChange() { c.changedAt.Store(int64(time.Since(c.began))) }

// run checks if that is due, and returns the time until it should run again.
func (c *listCheck) run(ctx context.Context) time.Duration {
	r := c.reflector
	if r.overflow.worthAList(r.member.Cluster) {
		r.interrupt(errLookingAgain)
		return c.silence
	}
	if left := c.silence - (time.Since(c.began) - time.Duration(c.changedAt.Load())); left > 0 {
		c.failed, c.slow = false, false
		r.markOverdue(nil)
		return left
	}
	c.silence = c.pace.interval()
	if !r.member.Link.State().Health.Ready {
		return c.silence // it is a gap already
	}

	err := c.listOne(ctx)
	again := c.failed
	c.failed, c.slow = err != nil, errors.Is(err, context.DeadlineExceeded)
	switch {
	case ctx.Err() != nil:
	case err == nil:
		r.markOverdue(nil)
	case c.slow:
		// A member that is slow or throttles keeps its watch: a whole list would add to its trouble.
		r.markOverdue(errListOverdue)
	case !again:
		return listRetry
	case apierrors.IsTooManyRequests(err):
		r.markOverdue(fmt.Errorf("list: %w", err))
	default:
		r.interrupt(fmt.Errorf("list: %w", err))
	}
	return c.silence
}

func (c *listCheck) listOne(ctx context.Context) error {
	timeout := listInterval
	if c.slow {
		timeout = stallTimeout // the gap is named, so there is time to learn its cause
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	resp, err := c.reflector.conn.Open(ctx, c.reflector.typ.smallestList(c.reflector.namespace))
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	_, err = io.Copy(io.Discard, io.LimitReader(resp.Body, maxCheckBytes))
	return err
}
