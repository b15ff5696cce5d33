package access

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"time"
	"unique"

	"k8s.io/klog/v2"
)

const (
	// requestInterest is how long reviews go on for a request that has left, so that the next one finds their answers.
	requestInterest = 10 * time.Second
	// incompleteFor is how long a member that has not listed a caller's rules completely is not asked for them again.
	incompleteFor = 10 * time.Minute
	// failuresToGiveUp is how often a member may answer a rules review with an error before access reviews are tried.
	failuresToGiveUp = 3
)

// memberAnswers holds what one member has said about one caller. It is guarded by caller.mu.
//
// Nothing here is driven by a scan. Whatever can change a decision calls refreshLocked: a reply, an RBAC
// event, the member's health, or the timer that the last evaluation has set.
type memberAnswers struct {
	caller   *caller
	reviewer *reviewer
	queue    callerQueue
	// created is also since when a member without a connection has been a gap.
	created instant

	answers  map[answerKey]*answer
	searches []*search
	// bound are the namespaces in which the caller has a RoleBinding, if boundKnown is true.
	bound      []string
	boundKnown bool
	// askRulesAt is zero while the member's rules reviews decide. Otherwise access reviews do, and it is
	// when the rules are tried again. rulesForbidden means that they were refused with a 403.
	askRulesAt     instant
	rulesForbidden bool

	// demands are the requests that wait for answers, or did so lately.
	demands map[unique.Handle[attributesKey]]*demand
	// generation counts the refreshes. What the last one has used is behind an open watch.
	generation uint32
	timer      *time.Timer
	timerAt    instant // zero while the timer is stopped
	// retired means that the answers have been dropped.
	retired bool
}

// usage says when something was last needed for a decision.
type usage struct {
	used instant
	// watchedIn is the generation of the last refresh in which an open watch needed it.
	watchedIn uint32
}

// usedSince reports whether something is behind an open watch, or has been needed since a moment.
func (m *memberAnswers) usedSince(u usage, moment instant) bool {
	return u.watchedIn == m.generation || u.used >= moment
}

func (m *memberAnswers) answerLocked(key answerKey, now instant) *answer {
	a := m.answers[key]
	if a == nil {
		a = &answer{answerKey: key, owner: m, learned: now}
		m.answers[key] = a
		m.caller.checker.grow(a.weight())
	}
	return a
}

// queueLocked has a review sent, unless one is on its way with that priority or a higher one.
func (m *memberAnswers) queueLocked(a *answer, p priority, now instant) {
	if a.state == idle {
		a.wanted = now
	} else if a.state == sending || a.priority <= p {
		return
	}
	a.state, a.priority = queued, p
	m.caller.checker.scheduler.add(&m.queue, p, a)
}

// begin reports whether a queued review is still needed, and if so counts it as under way.
func (m *memberAnswers) begin(a *answer) (wasOutdated, needed bool) {
	m.caller.mu.Lock()
	defer m.caller.mu.Unlock()
	if a.state != queued || m.retired {
		return false, false
	}
	s := m.reviewer.standing(m.caller.checker.clock.now())
	a.state = idle
	if a.search != nil {
		needed = a.search.beginLocked(a, s.now)
	} else {
		due, _ := a.due(&s)
		needed = due <= s.now && m.answers[a.answerKey] == a && m.usedSince(a.usage, s.now-requestInterest)
	}
	if !needed {
		m.refreshLocked()
		return false, false
	}
	wasOutdated, a.outdated, a.state = a.outdated, false, sending
	return wasOutdated, true
}

// attempt is the result of one review.
type attempt struct {
	reply
	asked instant
	err   error
	// wasOutdated is what the answer said when the review began.
	wasOutdated bool
}

// finish takes the result of a review.
func (m *memberAnswers) finish(ctx context.Context, a *answer, result attempt) {
	if result.err != nil {
		klog.FromContext(ctx).V(2).Info("Access review failed", "cluster", m.reviewer.member.Name, "err", result.err)
	}
	m.caller.mu.Lock()
	defer m.caller.mu.Unlock()
	if m.retired {
		return
	}
	s := m.reviewer.standing(m.caller.checker.clock.now())
	a.state = idle
	switch {
	case result.err != nil:
		a.outdated = a.outdated || result.wasOutdated
		m.failLocked(a, result.err, &s)
	case !a.asksForRules():
		a.store(result.reply, result.asked, &s)
	// The right of system:masters to everything is listed only while a binding repeats it.
	case result.rules == nil, m.caller.privileged && !result.rules.allowsAllReads():
		if a.rules != nil && result.rules == nil {
			m.reviewer.noteIncomplete()
		}
		m.giveUpRulesLocked(s.now)
	case a.search != nil || m.answers[a.answerKey] == a:
		m.askRulesAt, m.rulesForbidden = 0, false
		m.reviewer.noteComplete(result.asked)
		a.store(result.reply, result.asked, &s)
	}
	if a.search == nil || a.search.finishLocked(a, s.now) {
		m.refreshLocked()
	}
}

// giveUpRulesLocked lets access reviews decide for the time being.
func (m *memberAnswers) giveUpRulesLocked(now instant) {
	m.askRulesAt, m.rulesForbidden = now+incompleteFor, false
	maps.DeleteFunc(m.answers, func(key answerKey, _ *answer) bool { return key.asksForRules() })
}

func (m *memberAnswers) failLocked(a *answer, err error, s *standing) {
	code, ready := statusCode(err), m.reviewer.member.Link.State().Health.Ready
	var refusal error
	if refusesToReview(err, ready) {
		refusal = fmt.Errorf("cluster %q: %w", m.reviewer.member.Name, err)
	}
	a.fail(refusal, s)
	switch {
	case !a.asksForRules():
		if refusal != nil && m.rulesForbidden { // it is the caller who is refused, and not the kind of review
			m.askRulesAt, m.rulesForbidden = 0, false
		}
	case s.now < a.expiry(s) || !ready || a.search != nil:
	case code == http.StatusForbidden && !RefusesGateway(err):
		m.askRulesAt, m.rulesForbidden = s.now+incompleteFor, true
	case code == http.StatusBadRequest, code == http.StatusNotFound, code == http.StatusMethodNotAllowed, code == http.StatusUnprocessableEntity,
		a.asked == 0 && a.failures >= failuresToGiveUp && refusal == nil && code != http.StatusTooManyRequests && !unreached(err):
		m.giveUpRulesLocked(s.now)
	}
}

// applyLocked takes a change of the member's RBAC into account.
func (m *memberAnswers) applyLocked(change rbacChange) {
	concerns := change.concerns(m.caller.subjects)
	if !concerns && !change.loaded {
		return
	}
	m.boundKnown = false
	s := m.reviewer.standing(m.caller.checker.clock.now())
	for _, a := range m.answers {
		if concerns {
			a.outdate(&s)
		} else {
			a.explain()
		}
	}
}

// boundLocked returns the namespaces in which the caller has a RoleBinding. The member's RBAC must have been loaded.
func (m *memberAnswers) boundLocked() []string {
	if !m.boundKnown {
		m.bound, m.boundKnown = m.reviewer.rbac.namespacesOf(m.caller.subjects), true
	}
	return m.bound
}

// refreshLocked brings the open watches and the waiting requests up to date, and starts the reviews that they need.
func (m *memberAnswers) refreshLocked() {
	c := m.caller
	if m.retired || c.checker.stopped.Load() {
		return
	}
	s := m.reviewer.standing(c.checker.clock.now())
	m.generation++
	m.stopTimerLocked()
	if link := m.reviewer.member; !actsAsStored(link.Link.State(), c.info) {
		for _, set := range c.watched {
			if last := set.entries[link]; last != nil && last.hasWatch {
				set.publishLocked(m, &s, Watch)
			}
		}
	}
	for key, d := range m.demands {
		if !d.refreshLocked(m, &s) {
			delete(m.demands, key)
		}
	}
	if len(m.demands) == 0 {
		m.demands = nil
	}
}

// wakeLocked has the answers refreshed at a moment, unless that is due earlier.
func (m *memberAnswers) wakeLocked(at, now instant) {
	if at >= never || m.timerAt != 0 && m.timerAt <= at {
		return
	}
	m.timerAt = at
	if m.timer == nil {
		m.timer = time.AfterFunc(at-now, func() {
			m.caller.mu.Lock()
			defer m.caller.mu.Unlock()
			m.refreshLocked()
		})
	} else {
		m.timer.Reset(at - now)
	}
}

func (m *memberAnswers) stopTimerLocked() {
	if m.timerAt != 0 {
		m.timer.Stop()
		m.timerAt = 0
	}
}

// retireLocked drops the answers, and lets the requests that wait for them go on.
func (m *memberAnswers) retireLocked() {
	m.retired = true
	m.stopTimerLocked()
	m.reviewer.setCaller(m.caller, false)
	delete(m.caller.members, m.reviewer.member)
	for _, d := range m.demands {
		d.endLocked()
	}
}
