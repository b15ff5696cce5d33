package member

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// lagInterval is the time between two measurements of the lag. One below leastLag is not counted.
	lagInterval, leastLag = 200 * time.Millisecond, 50 * time.Millisecond
	// maxExtension bounds how much later a timeout comes for the gateway's lag.
	maxExtension = time.Minute
)

// lag measures the time that the gateway's goroutines wait for a processor. A member's reply lies
// unread during that time, so it must not count against the member.
type lag struct {
	yield func() // runtime.Gosched, but for tests

	mu  sync.Mutex
	sum time.Duration
	due time.Time // when the next measurement should end; zero while none is taken
}

func newLag() *lag { return &lag{yield: runtime.Gosched} }

// run measures until ctx ends.
func (l *lag) run(ctx context.Context) {
	defer l.next(time.Time{})
	for {
		l.next(time.Now().Add(lagInterval))
		if !wakeup.Sleep(ctx, lagInterval) {
			return
		}
		// A goroutine that a timer wakes goes first. This one must wait in line, like one that the network wakes.
		l.yield()
	}
}

func (l *lag) next(due time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sum, l.due = l.totalLocked(), due
}

// total returns all the lag so far, including that of a measurement that is overdue.
func (l *lag) total() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.totalLocked()
}

func (l *lag) totalLocked() time.Duration {
	if late := time.Since(l.due); !l.due.IsZero() && late >= leastLag {
		return l.sum + late
	}
	return l.sum
}

// withTimeout is context.WithTimeout on a clock that stands still while the gateway lags. The context has no
// deadline, and shows a timeout only in its cause: see orTimeout.
func (l *lag) withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return l.withRenewableTimeout(ctx, timeout, func() bool { return false })
}

// withRenewableTimeout is withTimeout, and starts the timeout again if renew returns true when it runs out.
func (l *lag) withRenewableTimeout(ctx context.Context, timeout time.Duration, renew func() bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	began, lagBefore, allowed := time.Now(), l.total(), timeout
	var mu sync.Mutex // guards timer and allowed
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(timeout, func() {
		mu.Lock()
		defer mu.Unlock()
		spent := time.Since(began) - min(l.total()-lagBefore, maxExtension)
		if spent >= allowed && renew() {
			allowed = spent + timeout
		}
		if spent < allowed && ctx.Err() == nil {
			timer.Reset(max(allowed-spent, leastLag))
		} else {
			cancel(context.DeadlineExceeded)
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// orTimeout returns context.DeadlineExceeded if err says that a context of withTimeout has run out, and else err.
func orTimeout(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}
