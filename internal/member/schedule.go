package member

import (
	"math"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// A member that is down is checked after minRetry, and then ever less often. The pause stays below
	// maxRetry for shortOutage, which a restart fits into, and below Options.ProbeInterval after that.
	minRetry, maxRetry = 200 * time.Millisecond, 1500 * time.Millisecond
	shortOutage        = 2 * time.Minute
	// A backoff's pauses grow from minPause to maxPause.
	minPause, maxPause = time.Second, 30 * time.Second
	// maxRetryAfter bounds the pause that a member can ask for.
	maxRetryAfter = 5 * time.Minute
)

// cause is a set of reasons to check a member ahead of time.
type cause uint32

const (
	// ofFailure means that a request did not reach the cluster. It asks for a check of health.
	ofFailure cause = 1 << iota
	// ofDoubt means that an answer did not fit what is known of the cluster. It asks for discovery too.
	ofDoubt
	// ofRenewal means that there are new credentials, which no earlier answer says anything about.
	ofRenewal
)

// checkRequests collects the causes for the monitor's next check.
type checkRequests struct {
	causes atomic.Uint32
	wake   chan struct{}
}

// request never blocks.
func (r *checkRequests) request(c cause) {
	if cause(r.causes.Or(uint32(c)))&c == 0 {
		wakeup.Signal(r.wake)
	}
}

func (r *checkRequests) has(c cause) bool { return cause(r.causes.Load())&c != 0 }

// take reports whether c was requested, and forgets it.
func (r *checkRequests) take(c cause) bool { return cause(r.causes.And(^uint32(c)))&c != 0 }

// backoff holds something back for longer each time. The zero value holds nothing back.
type backoff struct {
	until time.Time
	pause time.Duration
}

func (b *backoff) holds() bool { return time.Now().Before(b.until) }

func (b *backoff) step(atLeast time.Duration) {
	b.pause = min(max(3*b.pause, minPause), maxPause)
	b.until = time.Now().Add(max(b.pause, atLeast))
}

// follow steps if err is a member's 429, and otherwise starts over. It reports which it did.
func (b *backoff) follow(err error) (throttled bool) {
	if !apierrors.IsTooManyRequests(err) {
		*b = backoff{}
		return false
	}
	b.step(retryAfter(err))
	return true
}

// retryAfter returns the pause that a member's 429 asks for.
func retryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return min(max(time.Duration(seconds)*time.Second, minPause), maxRetryAfter)
}

// schedule says when a member's next check is due.
type schedule struct {
	requests *checkRequests
	regular  time.Time
	retry    wait.Backoff // while the member is not ready
	// failures and doubts space the checks for those causes.
	failures, doubts backoff
	// probes and reads follow the 429s to the probe, and to the reads of identity and APIs.
	probes, reads backoff
}

// due returns the time of the next check.
func (s *schedule) due(health Health) time.Time {
	if s.requests.has(ofRenewal) {
		return time.Time{}
	}
	due := s.regular
	if s.requests.has(ofDoubt) {
		due = earlier(due, later(s.doubts.until, s.reads.until))
	}
	due = later(due, s.probes.until)
	// A member that was too busy to answer may since have gone. One that is down is checked often anyway.
	if s.requests.has(ofFailure) && !health.Down() {
		due = earlier(due, s.failures.until)
	}
	return due
}

// begin takes the requests that a check that starts now answers, and reports whether any asks for discovery.
func (s *schedule) begin() (discover bool) {
	if s.requests.take(ofRenewal) {
		*s = schedule{requests: s.requests}
		discover = true
	}
	if s.requests.take(ofFailure) {
		s.failures.repeat()
	}
	if !s.doubts.holds() && !s.reads.holds() && s.requests.take(ofDoubt) {
		s.doubts.repeat()
		discover = true
	}
	return discover
}

// repeat steps, from the start if nothing has been asked for a while.
func (b *backoff) repeat() {
	if time.Since(b.until) > max(b.pause, 5*minPause) {
		*b = backoff{}
	}
	b.step(0)
}

// end sets the time of the next regular check. changed says that the check found something new.
func (s *schedule) end(health Health, changed bool, interval time.Duration, fleetSize int) {
	if changed {
		soon := time.Now().Add(minPause)
		s.failures, s.doubts = backoff{until: earlier(s.failures.until, soon)}, backoff{until: earlier(s.doubts.until, soon)}
	}
	if health.Ready || s.retry.Duration == 0 {
		s.retry = wait.Backoff{Duration: minRetry, Factor: 2, Steps: math.MaxInt, Cap: interval}
	}
	if !health.Ready && time.Since(health.Since) < shortOutage {
		// A fleet that is down as a whole costs at most about a thousand dials a second.
		interval = min(interval, max(maxRetry, time.Duration(fleetSize)*time.Millisecond), s.retry.Step())
	}
	s.regular = time.Now().Add(wait.Jitter(interval*4/5, 0.4))
	if !health.Ready {
		s.regular = later(s.regular, s.reads.until) // it cannot become ready before
	}
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
