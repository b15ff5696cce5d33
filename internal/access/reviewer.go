package access

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// A review may wait for the member's request budget for budgetTimeout, and then for its reply for reviewTimeout.
	budgetTimeout, reviewTimeout = 30 * time.Second, 10 * time.Second
	// slowFor is how long requests do not wait for a member that was slow, unless it answers quickly again.
	slowFor = time.Minute
	// unreachableFor is how long a member counts as unreachable after a review did not reach it. It is
	// longer than any pause between two attempts, so that the grace holds meanwhile.
	unreachableFor = longestPause + time.Second
	// startTime is how long a member that answers, but is not ready, is left alone.
	startTime = 15 * time.Second
	// checkPatience is how long a check of the authorizers may take before another caller's answer is used for one.
	checkPatience = 2 * time.Second
)

// reviewer sends the reviews over one connection to a member, and knows what holds there for all callers.
// Answers that came over another connection do not count, because that may have had another credential.
type reviewer struct {
	checker *Checker
	member  *cache.Member
	conn    *member.Conn // nil while the member has none
	rbac    *clusterRBAC
	queue   *memberQueue

	mu      sync.Mutex // guards the fields below; no other lock is taken under it
	callers map[*caller]struct{}
	// health is the last one that the callers were told of, and healthChanged when its reason last changed.
	health        member.Health
	healthChanged instant
	// replaces means that the callers have yet to be told of the new connection.
	replaces bool

	slowUntil, unreachableUntil instant
	// failing means that no review has succeeded since failingSince, when one was found to fail or to hang.
	failing      bool
	failingSince instant
	// replies counts those of the member, and erring means that the last was an error.
	replies int
	erring  bool

	// checked is when the member was last asked for a caller's rules, and listed them completely. It then
	// had no authorizer that could deny what RBAC allows.
	checked, checkClaimed instant
	checkTimer            *time.Timer

	// awaitingLists means that a timer will tell the callers if the wait for the first lists of RBAC is given up.
	awaitingLists bool
	// namespaces are those that the last search began with.
	namespaces []string
}

// standing is what holds for all answers of a member at one moment.
type standing struct {
	now  instant
	feed feed
	// rbacKnown is until when the member's RBAC is known, and rulesKnown until when it is also known to be all that decides.
	rbacKnown, rulesKnown instant
	// rbacCurrent and rulesCurrent mean that those go on with the time. The callers are told when that ends.
	rbacCurrent, rulesCurrent bool
	// listsAwaited is until when the first lists of RBAC are worth waiting for.
	listsAwaited instant
	// graceUntil is until when the member counts as unreachable, for all that is known now.
	graceUntil instant
	// quietUntil is until when it is not worth asking, because it is down or starting.
	quietUntil instant
	down       bool
	// recovering means that it has just become ready.
	recovering bool
	// unreached means that it counts as unreachable because of reviews. No event tells when that ends.
	unreached bool
}

func (r *reviewer) standing(now instant) standing {
	s, health := standing{now: now, feed: r.rbac.state()}, r.member.Link.State().Health
	since := r.checker.clock.instantOf(health.Since)
	s.rbacKnown, s.listsAwaited = s.feed.knownUntil(now), r.checker.rbac.awaitedUntil(s.feed, max(r.rbac.created, since))
	r.mu.Lock()
	defer r.mu.Unlock()
	s.rulesKnown = min(s.rbacKnown, r.checked+longTTL)
	s.rbacCurrent = s.feed.isCurrent(now)
	s.rulesCurrent = s.rbacCurrent && now <= r.checked+longTTL
	s.down, s.recovering = health.Down(), health.Ready && now < since+recoveryTime
	// Failed reviews stand in for the next health check. A member that passes that one may go on sending new objects.
	if s.unreached = now < r.unreachableUntil && !r.member.Link.AnsweredSince(r.checker.clock.timeOf(r.failingSince)); s.unreached {
		s.graceUntil = r.unreachableUntil
	}
	switch {
	case s.down && (health.Reason == member.ReasonNotReachable || health.Reason != r.health.Reason):
		s.graceUntil, s.quietUntil = never, never
	case s.down:
		s.graceUntil, s.quietUntil = never, r.healthChanged+startTime
	case s.recovering:
		s.graceUntil = max(s.graceUntil, since+recoveryTime)
	}
	return s
}

func (r *reviewer) isSlow(now instant) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return now < r.slowUntil
}

// noteHealth reports whether the callers must be told of the member's health or connection.
func (r *reviewer) noteHealth(health member.Health) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.replaces && health.Reason == r.health.Reason && health.Since.Equal(r.health.Since) {
		return false
	}
	r.health, r.healthChanged, r.replaces = health, r.checker.clock.now(), false
	return true
}

// setCaller says whether a caller has answers of the member.
func (r *reviewer) setCaller(c *caller, has bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if has {
		r.callers[c] = struct{}{}
	} else {
		delete(r.callers, c)
	}
}

// allCallers returns those who have answers of the member, in a random order.
func (r *reviewer) allCallers() []*caller {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.callers))
}

// awaitLists has the callers told when the wait for the first lists of RBAC has run out, which is not before a moment.
func (r *reviewer) awaitLists(until instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.awaitingLists {
		return
	}
	r.awaitingLists = true
	time.AfterFunc(until-r.checker.clock.now(), func() {
		r.mu.Lock()
		r.awaitingLists = false
		r.mu.Unlock()
		if s := r.standing(r.checker.clock.now()); s.now < s.listsAwaited && !r.checker.stopped.Load() {
			r.awaitLists(s.listsAwaited)
		} else if !s.feed.loaded {
			r.refreshCallers()
		}
	})
}

func (r *reviewer) refreshCallers() {
	for _, c := range r.allCallers() {
		c.refresh(r.member, rbacChange{})
	}
}

// shareNamespaces returns an equal list, which the member's searches share. Nobody may change it.
func (r *reviewer) shareNamespaces(all []string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(all, r.namespaces) {
		r.namespaces = slices.Clip(all)
	}
	return r.namespaces
}

// noteComplete records that the member has listed some caller's rules completely.
func (r *reviewer) noteComplete(asked instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checked, r.checkClaimed = max(r.checked, asked), 0
	r.armCheckLocked(r.checked + longRefresh)
}

// noteIncomplete records that it no longer does so for a caller. All rules must then be renewed, or be checked by one that is complete.
func (r *reviewer) noteIncomplete() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.checker.clock.now()
	r.checked = min(r.checked, now-longTTL-time.Millisecond)
	r.armCheckLocked(now)
}

func (r *reviewer) armCheckLocked(at instant) {
	if d := at - r.checker.clock.now(); r.checkTimer == nil {
		r.checkTimer = time.AfterFunc(d, r.checkAuthorizers)
	} else {
		r.checkTimer.Reset(d)
	}
}

// claimCheck reports whether some rules must be asked for again, to learn whether RBAC is still the only authorizer.
// It says so to one caller at a time.
func (r *reviewer) claimCheck(now instant) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	due := now >= r.checked+longRefresh && now >= r.checkClaimed+checkPatience
	if due {
		r.checkClaimed = now
	}
	return due
}

// checkAuthorizers has one of the open watches claim the check. Once that is overdue, it tells them all,
// so that they renew their own answers or let them expire.
func (r *reviewer) checkAuthorizers() {
	now := r.checker.clock.now()
	r.mu.Lock()
	lapse, due := r.checked+longTTL, r.checked+longRefresh
	if now <= lapse && !r.checker.stopped.Load() {
		r.armCheckLocked(max(due, min(now+checkPatience, lapse+time.Millisecond)))
	}
	r.mu.Unlock()
	for _, c := range r.allCallers() {
		r.mu.Lock()
		settled := now <= lapse && (now < r.checked+longRefresh || now < r.checkClaimed+checkPatience)
		r.mu.Unlock()
		if settled {
			return
		}
		c.refresh(r.member, rbacChange{})
	}
}

// send posts a review. It returns when the member was asked, which is after any wait for the request budget.
//
// A member that takes longer than cache.FirstWait is marked as slow. If it has replied to nothing else meanwhile, it
// is also marked as unreachable until its next health check. Waiting at the gateway's own limits does not count, or
// a caller could stretch a right by flooding them.
func (r *reviewer) send(ctx context.Context, as user.Info, post func(context.Context, member.Request) error) (asked instant, result outcome, err error) {
	attempt, cancel := context.WithCancel(ctx)
	defer cancel()
	clock, timeout := r.checker.clock, time.AfterFunc(budgetTimeout, cancel)
	defer timeout.Stop()
	var overdue *time.Timer
	var ended bool // guarded by r.mu
	err = post(attempt, member.Request{Caller: as, Budgeted: true, Admitted: func() {
		timeout.Reset(reviewTimeout)
		r.mu.Lock()
		defer r.mu.Unlock()
		replies := r.replies
		asked, overdue = clock.now(), time.AfterFunc(cache.FirstWait, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if !ended {
				r.slowUntil = clock.now() + slowFor
			}
			if !ended && r.replies == replies && !r.erring {
				r.unreachableUntil = max(r.unreachableUntil, clock.now()+reviewTimeout)
				r.noteFailureLocked(true)
			}
		})
	}})
	if overdue == nil {
		return 0, outcome{}, err
	}
	code, silent := statusCode(err), unreached(err) || err != nil && attempt.Err() != nil
	result = outcome{sent: true, overdue: !overdue.Stop(), failed: silent || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError && !member.IsImpersonationFault(err)}
	if seconds, suggested := apierrors.SuggestsClientDelay(err); suggested || code == http.StatusTooManyRequests {
		result.retryAfter = max(time.Duration(seconds)*time.Second, firstPause)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	ended = true
	now := clock.now()
	if err != nil {
		r.noteFailureLocked(silent)
	}
	if silent {
		r.unreachableUntil, r.erring = now+unreachableFor, false
		return asked, result, err
	}
	r.replies, r.erring = r.replies+1, err != nil
	if !result.overdue {
		r.slowUntil = 0
	}
	// The other answers get the time to be renewed, unless the member fails to review.
	r.unreachableUntil = min(r.unreachableUntil, now+renewalTime)
	if r.erring {
		r.unreachableUntil = 0
	} else {
		r.failing = false
	}
	return asked, result, err
}

// noteFailureLocked records the first failure in a row. If the member was silent, it has its health checked.
func (r *reviewer) noteFailureLocked(silent bool) {
	if r.failing {
		return
	}
	r.failing, r.failingSince = true, r.checker.clock.now()
	if silent {
		r.member.Link.Probe()
	}
}
