package access

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
	"unique"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// longestWait bounds the wait for a decision while no member has given one.
	longestWait = 10 * time.Second
	// listsInterest replaces requestInterest while a member's RBAC is being listed. It outlasts an informer's pause between two attempts.
	listsInterest = 90 * time.Second
	// maxDemands bounds the distinct requests of one caller that wait for one member. Further ones get no new answer.
	maxDemands = 1024
)

// demand stands for the equal requests that wait for one member. It has their reviews go on, one step
// after the other, until the decision is made or nobody has asked for a while. It is guarded by caller.mu.
type demand struct {
	reviewer          *reviewer
	attrs             *Attributes
	withWatch, urgent bool
	// began is when the first of its reviews did, and until is when it is given up.
	began, until instant
	waiters      []*waiter
	ended        bool
}

// waiter is a request that waits for members. It is guarded by caller.mu.
type waiter struct {
	pending []*demand
	// anyAnswered means that some member needs no wait, and anyAllowed that some member allows something.
	anyAnswered, anyAllowed bool
	wake                    chan struct{}
}

// progress says how far a member is with a demand.
type progress struct {
	answered, allows, awaitsLists bool
	awaited                       instant
}

func (d *demand) evaluateLocked(m *memberAnswers, s *standing) (p progress) {
	for attrs := d.attrs.withoutSelectors(); ; attrs = *d.attrs {
		result := evaluation{memberAnswers: m, standing: *s, attrs: attrs, withWatch: d.withWatch, urgent: d.urgent}.run()
		grant, known := result.read, result.cause != Unreviewed
		if attrs.Verb == Watch {
			grant, known = result.watch, result.watchKnown || result.cause == Refused
		}
		p.awaited, p.allows = cmp.Or(p.awaited, result.awaited), p.allows || !grant.empty()
		p.awaitsLists = p.awaitsLists || result.awaitsLists
		p.answered = known && p.awaited == 0 && result.hub == hubAllows
		if attrs.hasSelectors() || !d.attrs.hasSelectors() || !result.dependsOnSelectors(d.withWatch) {
			return p
		}
	}
}

// refreshLocked tells the waiters how far the member is, and reports whether the demand goes on.
func (d *demand) refreshLocked(m *memberAnswers, s *standing) bool {
	if s.now >= d.until {
		d.endLocked()
		return false
	}
	p := d.evaluateLocked(m, s)
	for _, w := range d.waiters {
		if w.note(p) {
			wakeup.Signal(w.wake)
		}
	}
	if p.awaited == 0 {
		d.endLocked()
		return false
	}
	return true
}

func (d *demand) endLocked() {
	for _, w := range d.waiters {
		if len(w.pending) > 0 && w.pending[0] == d {
			wakeup.Signal(w.wake)
		}
	}
	d.ended, d.waiters = true, nil
}

// note reports whether a member's progress shortens the wait.
func (w *waiter) note(p progress) bool {
	news := p.answered && !w.anyAnswered || p.allows && !w.anyAllowed
	w.anyAnswered, w.anyAllowed = w.anyAnswered || p.answered, w.anyAllowed || p.allows
	return news
}

// demandLocked starts the reviews that a Check needs of some members, and returns what it should wait for.
func (c *Check) demandLocked(members []*cache.Member) *waiter {
	w, now, key, attrs := &waiter{}, c.checker.clock.now(), c.key, new(c.attrs)
	for _, link := range members {
		if actsAsStored(link.Link.State(), c.attrs.Caller) {
			w.anyAllowed = true
			continue
		}
		m := c.caller.answersLocked(link)
		if m.isOverwhelmedLocked(key) {
			continue
		}
		// One review is soon answered, and no watch will need it renewed in many members.
		asked := demand{reviewer: m.reviewer, attrs: attrs, withWatch: c.attrs.Verb == Watch, urgent: c.attrs.Verb == Get || len(members) == 1}
		if c.general != nil && c.general.entries[link] != nil {
			asked.withWatch = asked.withWatch || c.general.entries[link].hasWatch
		}
		s := m.reviewer.standing(now)
		p := asked.evaluateLocked(m, &s)
		w.note(p)
		if p.awaited == 0 {
			continue
		}
		if m.demands == nil {
			m.demands = map[unique.Handle[attributesKey]]*demand{}
		}
		if last := m.demands[key]; last == nil || now >= last.until {
			asked.began = p.awaited
			m.demands[key] = new(asked)
		}
		d := m.demands[key]
		d.until, d.waiters, w.pending = max(d.until, now+requestInterest), append(d.waiters, w), append(w.pending, d)
		if p.awaitsLists {
			d.until = now + listsInterest
		}
	}
	if len(w.pending) > 0 {
		w.wake = make(chan struct{}, 1)
	}
	return w
}

// isOverwhelmedLocked reports whether a further request of the caller must not cause reviews.
func (m *memberAnswers) isOverwhelmedLocked(key unique.Handle[attributesKey]) bool {
	if len(m.demands) < maxDemands || m.demands[key] != nil {
		return false
	}
	m.dropOldDemandsLocked()
	return len(m.demands) >= maxDemands
}

func (m *memberAnswers) dropOldDemandsLocked() {
	now := m.caller.checker.clock.now()
	maps.DeleteFunc(m.demands, func(_ unique.Handle[attributesKey], d *demand) bool { return now >= d.until })
}

// leaveLocked ends a wait. Its demands go on for a while.
func (w *waiter) leaveLocked() {
	for len(w.pending) > 0 {
		w.skipLocked()
	}
}

func (w *waiter) skipLocked() {
	d := shift(&w.pending)
	d.waiters = slices.DeleteFunc(d.waiters, func(other *waiter) bool { return other == w })
}

// waitLocked blocks until no pending member is worth waiting for, and gives up the caller's lock meanwhile. A member's
// time counts from its first review, so that a slow one does not delay each new request by a whole wait.
func (c *Check) waitLocked(ctx context.Context, w *waiter, deadline time.Time, allowed func()) {
	clock := c.checker.clock
	for len(w.pending) > 0 && ctx.Err() == nil {
		d, now := w.pending[0], clock.now()
		c.firstWaited = cmp.Or(c.firstWaited, now)
		limit, end := cache.FirstWait, clock.instantOf(deadline)
		if !w.anyAllowed {
			if !w.anyAnswered {
				limit = longestWait
			}
			end = c.firstWaited + limit
		}
		// A request that has something to show does not wait for a member that has been slow.
		left := min(end, d.began+limit) - now
		if d.ended || left <= 0 || w.anyAllowed && d.reviewer.isSlow(now) {
			w.skipLocked()
			continue
		}
		notify := w.anyAllowed && allowed != nil && !c.notified
		c.caller.mu.Unlock()
		if notify {
			c.notified = true
			allowed()
		} else {
			select {
			case <-w.wake:
			case <-time.After(left):
			case <-ctx.Done():
			}
		}
		c.caller.mu.Lock()
	}
}
