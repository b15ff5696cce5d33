package access

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// maxReviews bounds the reviews under way in all members that answer within lagTime, and again in all
	// the others. That also bounds how many goroutines a health check can find ahead of it.
	maxReviews, lagTime = 256, time.Second
	// maxMemberReviews bounds the reviews under way in one member. The bound is halved while the member struggles.
	maxMemberReviews = 32
	// reviewRate bounds the reviews of a second in all members. Each member also has its request budget.
	reviewRate = 5000
	// These bound the reviews of a second that have the priority repeating, in all members and in one.
	repeatRate, memberRepeatRate, memberRepeatBurst = 200, 2, 20
	// A member gets no review for a while after a 429, and after failuresToPause failures in a row.
	failuresToPause           = 3
	firstPause, longestPause  = 500 * time.Millisecond, 4 * time.Second
	longestRetryAfter         = time.Minute
	promptPool, laggingPool   = 0, 1
	turnsWithoutRenewalsFirst = 4
)

// priority says how urgent a review is. The lowest value goes first.
type priority uint8

const (
	// renewing keeps an answer in use from expiring, or follows a change that may have revoked a right.
	renewing priority = iota
	// requested is for a request that waits, and watching for an open watch that lacks the answer.
	requested
	watching
	// searching is for a first search of all namespaces, and repeating for a later one or a slow check.
	searching
	repeating
	priorities
)

// maxCallerReviews bounds one caller's reviews under way in one member. Those of low priority leave room for others.
func (p priority) maxCallerReviews() int {
	return [priorities]int{renewing: 16, requested: 12, watching: 12, searching: 8, repeating: 8}[p]
}

// task is a review that waits for its turn. It may then find that it need not be sent.
type task interface {
	run(context.Context) outcome
}

// outcome says how a member dealt with a review.
type outcome struct {
	// sent is false if the member was not asked.
	sent bool
	// overdue means that it was slow, and failed that it gave no answer for a reason that may be its load.
	overdue, failed bool
	// retryAfter is how long it has asked to be left alone.
	retryAfter time.Duration
}

// scheduler decides when reviews are sent. Within a priority, members take turns, and so do each member's callers.
type scheduler struct {
	clock        clock
	all, repeats *rate.Limiter
	wake         chan struct{}

	mu      sync.Mutex // guards the fields below and all queues; no other lock is taken under it
	ready   [2][priorities][]*memberQueue
	running [2]int
	turn    uint
}

// memberQueue holds the callers who have reviews for one member.
type memberQueue struct {
	turns  [priorities][]*callerQueue
	listed [2][priorities]bool // whether it is in scheduler.ready
	// running counts the reviews under way, up to window. lagging counts those that are past lagTime.
	running, window, lagging int
	// lagged means that the last review took longer than lagTime.
	lagged   bool
	failures int
	// pausedUntil is an instant, and may be read without the lock.
	pausedUntil atomic.Int64

	repeats        *rate.Limiter
	awaitingRepeat bool
}

// callerQueue holds one caller's reviews for one member.
type callerQueue struct {
	member *memberQueue
	// tasks is nil while there are none, as in most queues.
	tasks   *[priorities][]task
	listed  [priorities]bool // whether it is in memberQueue.turns
	running int
}

func newScheduler(c clock) *scheduler {
	return &scheduler{clock: c, all: rate.NewLimiter(reviewRate, reviewRate), repeats: rate.NewLimiter(repeatRate, repeatRate/10), wake: make(chan struct{}, 1)}
}

func newMemberQueue() *memberQueue {
	return &memberQueue{window: maxMemberReviews, repeats: rate.NewLimiter(memberRepeatRate, memberRepeatBurst)}
}

func (m *memberQueue) isPaused(now instant) bool { return now < instant(m.pausedUntil.Load()) }

func (m *memberQueue) pool() int {
	if m.lagged || m.lagging > 0 {
		return laggingPool
	}
	return promptPool
}

// hasRoom reports whether a review may be sent. Searches get half of the window, since a webhook can make each hang.
func (m *memberQueue) hasRoom(p priority, now instant) bool {
	return m.running < m.window && (p < searching || m.running <= m.window/2) && !m.isPaused(now) && (p != repeating || !m.awaitingRepeat)
}

// add queues a task. It never blocks.
func (s *scheduler) add(q *callerQueue, p priority, t task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.tasks == nil {
		q.tasks = new([priorities][]task)
	}
	q.tasks[p] = append(q.tasks[p], t)
	s.listCallerLocked(q)
}

// resume ends a member's pause and forgets its failures.
func (s *scheduler) resume(m *memberQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m.failures, m.window = 0, max(m.window, maxMemberReviews/4)
	m.pausedUntil.Store(0)
	s.listMemberLocked(m)
}

func (s *scheduler) listCallerLocked(q *callerQueue) {
	empty := true
	for p := range priorities {
		if q.tasks != nil && len(q.tasks[p]) > 0 {
			empty = false
			if !q.listed[p] && q.running < p.maxCallerReviews() {
				q.listed[p], q.member.turns[p] = true, append(q.member.turns[p], q)
			}
		}
	}
	if empty {
		q.tasks = nil
	}
	s.listMemberLocked(q.member)
}

func (s *scheduler) listMemberLocked(m *memberQueue) {
	pool, now := m.pool(), s.clock.now()
	for p := range priorities {
		if len(m.turns[p]) > 0 && !m.listed[pool][p] && m.hasRoom(p, now) {
			m.listed[pool][p], s.ready[pool][p] = true, append(s.ready[pool][p], m)
		}
	}
	wakeup.Signal(s.wake)
}

// after makes a change under the lock once some time has passed, and then lists the member.
func (s *scheduler) after(d time.Duration, m *memberQueue, change func()) *time.Timer {
	return time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		change()
		s.listMemberLocked(m)
	})
}

// run starts the tasks in their turn. It returns when ctx has ended and they have.
func (s *scheduler) run(ctx context.Context) {
	var reviews sync.WaitGroup
	defer reviews.Wait()
	for ctx.Err() == nil {
		review, wait := s.next()
		if review != nil {
			reviews.Go(func() {
				// It takes further turns, since its stack has grown to what a request needs.
				for ; review != nil && ctx.Err() == nil; review, _ = s.next() {
					review(ctx)
				}
			})
			continue
		}
		var paced <-chan time.Time
		if wait > 0 {
			paced = time.After(wait)
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-paced:
		}
	}
}

// next returns the review whose turn it is. If there is none, it says whether time alone can change that.
func (s *scheduler) next() (review func(context.Context), wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all.Tokens() < 1 {
		return nil, 10 * time.Millisecond
	}
	order := [...]priority{renewing, requested, watching, searching, repeating}
	if s.turn%turnsWithoutRenewalsFirst == turnsWithoutRenewalsFirst-1 { // too many renewals must not shut new requests out
		order[0], order[1] = requested, renewing
	}
	for _, p := range order {
		for pool := range s.ready {
			for len(s.ready[pool][p]) > 0 && s.running[pool] < maxReviews {
				if p == repeating && s.repeats.Tokens() < 1 {
					return nil, 5 * time.Second / repeatRate
				}
				m := shift(&s.ready[pool][p])
				m.listed[pool][p] = false
				if m.pool() != pool {
					s.listMemberLocked(m)
				} else if q := s.nextCallerLocked(m, p); q != nil {
					return s.startLocked(q, p, pool), 0
				}
			}
		}
	}
	return nil, 0
}

// nextCallerLocked returns the caller whose turn it is in a member, or nil if none can have one now.
func (s *scheduler) nextCallerLocked(m *memberQueue, p priority) *callerQueue {
	if !m.hasRoom(p, s.clock.now()) {
		return nil
	}
	if p == repeating && m.repeats.Tokens() < 1 {
		m.awaitingRepeat = true
		s.after(time.Second/memberRepeatRate, m, func() { m.awaitingRepeat = false })
		return nil
	}
	for len(m.turns[p]) > 0 {
		q := shift(&m.turns[p])
		q.listed[p] = false
		if q.running < p.maxCallerReviews() {
			return q
		}
	}
	return nil
}

// startLocked counts a caller's next task as under way, and returns the function that runs it.
func (s *scheduler) startLocked(q *callerQueue, p priority, pool int) func(context.Context) {
	m, t := q.member, shift(&q.tasks[p])
	s.all.Allow()
	if p == repeating {
		s.repeats.Allow()
		m.repeats.Allow()
	}
	s.turn++
	s.running[pool]++
	m.running++
	q.running++
	s.listCallerLocked(q)
	// A review that lags makes room for those of prompt members.
	var lagged, finished bool
	lag := s.after(lagTime, m, func() {
		if !finished {
			s.running[pool]--
			lagged, pool = true, laggingPool
			s.running[pool]++
			m.lagging++
		}
	})
	return func(ctx context.Context) {
		result := t.run(ctx)
		lag.Stop()
		s.mu.Lock()
		defer s.mu.Unlock()
		finished = true
		s.running[pool]--
		m.running--
		q.running--
		if lagged {
			m.lagging--
		}
		if result.sent {
			m.lagged = lagged
			s.adaptLocked(m, result)
		}
		s.listCallerLocked(q)
	}
}

// adaptLocked lowers the load on a member that struggles, and raises it again by a step for each prompt answer.
func (s *scheduler) adaptLocked(m *memberQueue, result outcome) {
	if !result.failed {
		m.failures = 0
		if result.overdue {
			m.window = max(m.window/2, 4)
		} else {
			m.window = min(m.window+1, maxMemberReviews)
		}
		return
	}
	m.failures, m.window = m.failures+1, max(m.window/2, 1)
	pause := min(result.retryAfter, longestRetryAfter)
	if m.failures >= failuresToPause {
		pause = max(pause, backoff(firstPause, longestPause, m.failures-failuresToPause+1))
	}
	if until := int64(s.clock.now() + pause); pause > 0 && until > m.pausedUntil.Load() {
		m.pausedUntil.Store(until)
		s.after(pause, m, func() {})
	}
}

// shift removes and returns the first element of a queue.
func shift[T any](queue *[]T) (first T) {
	first, (*queue)[0] = (*queue)[0], first
	*queue = (*queue)[1:]
	if len(*queue) == 0 {
		*queue = nil
	}
	return first
}
