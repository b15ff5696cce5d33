package access

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// longestWait bounds the wait for a decision while no member has given one.
const longestWait = 10 * time.Second

// Check authorizes one request. Only one goroutine may use it, and must close it.
//
// Most rights depend on neither a name nor a selector. So every member is first asked about the generalized
// attributes, whose decisions many requests share. A member is asked about the exact attributes only
// if they could change its decision.
type Check struct {
	checker        *Checker
	attrs          Attributes
	general, exact *decisionSet // nil until they are needed

	// firstWaited is when Wait first found a decision missing.
	firstWaited time.Time
	// notified means that Wait has called its function allowed.
	notified bool
}

// Open begins a Check, and asks no member yet. The decisions for a Watch are renewed until it is closed.
func (c *Checker) Open(attrs Attributes) *Check { return &Check{checker: c, attrs: attrs} }

// Close ends the Check.
func (c *Check) Close() {
	for _, set := range [...]*decisionSet{c.exact, c.general} {
		if set != nil {
			c.checker.release(set, c.attrs.Verb)
		}
	}
	c.general, c.exact = nil, nil
}

// Wait returns what the members allow, after waiting for those that have yet to answer. It calls members,
// whose result must be sorted by name, only if the caller needs reviews. It may be called again with more members.
//
// Once some member allows something, Wait does not wait past the deadline. Until then there is nothing
// to show, so the deadline does not apply: it waits for up to cache.FirstWait if some member has
// answered, and for up to 10 seconds if none has.
//
// If Wait is about to block while some member allows something, it first calls allowed, unless that is
// nil. It does so at most once for each Check, on the caller's goroutine and with no lock held.
func (c *Check) Wait(ctx context.Context, deadline time.Time, members func() []*cache.Member, allowed func()) *Permissions {
	return c.decide(members, func(set *decisionSet, members []*cache.Member, alreadyAllowed bool) {
		for {
			p := set.progress(c.attrs.Verb, members)
			p.anyAllowed = p.anyAllowed || alreadyAllowed
			left := c.timeLeft(p, deadline)
			if left <= 0 {
				return
			}
			until := time.Now().Add(left)
			if p.anyAllowed && allowed != nil && !c.notified {
				c.notified = true
				allowed()
			}
			if !p.wait(ctx, until) {
				return
			}
		}
	})
}

// Peek returns what the members are known to allow now. It starts the reviews that are due, and waits for none.
func (c *Check) Peek(members func() []*cache.Member) *Permissions {
	return c.decide(members, func(*decisionSet, []*cache.Member, bool) {})
}

// timeLeft returns how much longer the pending evaluations are worth waiting for. Their time counts from
// their start, so that a slow one does not delay each new request by a whole wait.
func (c *Check) timeLeft(p progress, deadline time.Time) (left time.Duration) {
	if len(p.pending) == 0 {
		return 0
	}
	now, limit := time.Now(), cache.FirstWait
	if c.firstWaited.IsZero() {
		c.firstWaited = now
	}
	if !p.anyAllowed {
		if !p.anyAnswered {
			limit = longestWait
		}
		deadline = c.firstWaited.Add(limit)
	}
	for _, e := range p.pending {
		if !p.skips(e, now) {
			left = max(left, limit-now.Sub(e.began))
		}
	}
	return min(left, deadline.Sub(now))
}

// progress says how far some members are with their decisions.
type progress struct {
	// pending are the evaluations whose results a request should wait for.
	pending []*evaluation
	// anyAnswered means that some member needs no wait, and anyAllowed that some member allows something.
	anyAnswered, anyAllowed bool
	// updated is closed when any evaluation has a result.
	updated <-chan struct{}
}

// skips reports whether a request has something to show, and so does not wait for a member that has been slow.
func (p progress) skips(e *evaluation, now time.Time) bool {
	return p.anyAllowed && e.reviewer.isSlow(now)
}

// wait blocks until the progress is worth reading again. It returns false if the time is up or ctx has ended.
func (p progress) wait(ctx context.Context, until time.Time) bool {
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	if p.anyAllowed {
		p.updated = nil // no single result can shorten the wait any further
	}
	for _, e := range p.pending {
		state := e.member.Link.State()
		if p.skips(e, time.Now()) || state.Health.Down() {
			continue
		}
		select {
		case <-e.done:
		case <-state.Changed: // the member may have been found unreachable
			return true
		case <-p.updated:
			return true
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// decide combines the general decisions with the exact ones. It calls wait before it reads either.
func (c *Check) decide(list func() []*cache.Member, wait func(_ *decisionSet, _ []*cache.Member, alreadyAllowed bool)) *Permissions {
	caller, verb := c.attrs.Caller, c.attrs.Verb
	if member.IsStored(caller) {
		return &Permissions{stored: true}
	}
	if member.IsAdministrator(caller) {
		if a := c.checker.currentSummary().of(caller); len(a.reviewedBy) == 0 {
			return &a.everything
		}
	}
	if c.general == nil {
		c.general = c.checker.acquire(c.attrs.generalized())
	}
	members := list()
	wait(c.general, members, false)
	p := c.general.permissions(verb, members)
	if c.attrs.isGeneral() {
		return p
	}

	var unsettled []*cache.Member
	var alreadyAllowed bool
	for _, m := range members {
		settled := p.settles(verb, m)
		if !settled {
			unsettled = append(unsettled, m)
		}
		// The decision about a name can take a general grant away, while that about selectors only adds to it.
		alreadyAllowed = alreadyAllowed || (settled || verb != Get) && p.Reaches(m.Cluster)
	}
	if len(unsettled) == 0 {
		return p
	}
	if c.exact == nil {
		c.exact = c.checker.acquire(c.attrs)
		c.exact.general.Store(c.general)
	}
	wait(c.exact, unsettled, alreadyAllowed)
	p.refine(verb, c.exact.permissions(verb, unsettled))
	return p
}

// settles reports whether a member's general decision also holds for the exact attributes. RBAC ignores
// selectors, and can add a right for a name but never deny one. Other authorizers can decide by either.
func (p *Permissions) settles(verb Verb, m *cache.Member) bool {
	grant := p.Grant(m.Cluster)
	if verb != Get {
		return grant.All || !grant.beyondRBAC
	}
	if cause := p.causeOf(m.Name); cause == Unreviewed || cause == Refused {
		return true
	}
	return grant.All && !grant.beyondRBAC
}

// refine merges the exact decisions into p, which must not be shared yet. A grant for a name replaces the
// general one. A grant for selectors adds to it, because selectors only leave objects out.
func (p *Permissions) refine(verb Verb, exact *Permissions) {
	p.Unknown = slices.DeleteFunc(p.Unknown, func(u Unknown) bool {
		_, asked := exact.grants[u.Cluster]
		return asked
	})
	for cluster, grant := range exact.grants {
		general := p.grants[cluster]
		if verb != Get {
			grant = grant.union(general)
			grant.BySelectors = !grant.equal(general)
		}
		p.grants[cluster] = grant
		if !general.empty() {
			p.allowing--
		}
		if !grant.empty() {
			p.allowing++
		}
	}
	p.Unknown = append(p.Unknown, exact.Unknown...)
	p.Since, p.Refusal = max(p.Since, exact.Since), cmp.Or(p.Refusal, exact.Refusal)
}
