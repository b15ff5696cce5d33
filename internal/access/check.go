package access

import (
	"cmp"
	"context"
	"slices"
	"time"
	"unique"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
)

// Check authorizes one request. Only one goroutine may use it, and must close it.
type Check struct {
	checker *Checker
	attrs   Attributes
	// These are set once a member has to review the caller.
	caller *caller
	key    unique.Handle[attributesKey]
	// A list or watch has the set general. It also has exact if it has selectors.
	general, exact *decisionSet

	// firstWaited is when Wait first found a decision missing.
	firstWaited instant
	// notified means that Wait has called its function allowed.
	notified bool

	// The rest is guarded by caller.mu. last are the Permissions that were last given, for members.
	last    *Permissions
	members []*cache.Member
	// stale holds the members whose decisions have changed since. changed is closed once there is any.
	stale   map[*cache.Member]struct{}
	changed chan struct{}
}

// Open begins a Check, and asks no member yet. The decisions for a Watch are renewed until it is closed.
func (c *Checker) Open(attrs Attributes) *Check { return &Check{checker: c, attrs: attrs} }

// Close ends the Check.
func (c *Check) Close() {
	if c.caller == nil {
		return
	}
	c.caller.mu.Lock()
	for _, set := range c.sets() {
		delete(set.checks, c)
		set.lastUsed = c.checker.clock.now()
		if c.attrs.Verb == Watch && c.last != nil {
			c.caller.unwatchLocked(set)
		}
	}
	c.caller.mu.Unlock()
	c.checker.release(c.caller)
	*c = Check{checker: c.checker, attrs: c.attrs}
}

func (c *Check) sets() []*decisionSet {
	return slices.DeleteFunc([]*decisionSet{c.general, c.exact}, func(set *decisionSet) bool { return set == nil })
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
	base, reviewed := c.begin()
	if !reviewed {
		return base
	}
	list := members()
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	w := c.demandLocked(list)
	c.waitLocked(ctx, w, deadline, allowed)
	w.leaveLocked()
	return c.buildLocked(base, list, false)
}

// Peek returns what the members are known to allow now. It starts the reviews that are due, and waits for none.
// For a watch whose members are the same as before, its cost follows the number of decisions that have changed.
func (c *Check) Peek(members func() []*cache.Member) *Permissions {
	base, reviewed := c.begin()
	if !reviewed {
		return base
	}
	list := members()
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	switch {
	case c.last == nil || c.attrs.Verb != Watch:
		c.demandLocked(list).leaveLocked()
		return c.buildLocked(base, list, false)
	case base.membersChanged != c.last.membersChanged || !slices.Equal(list, c.members):
		return c.buildLocked(base, list, true)
	}
	return c.updateLocked()
}

// begin returns the Permissions that hold without any review, and whether some member has to review the caller.
func (c *Check) begin() (_ *Permissions, reviewed bool) {
	info, base := c.attrs.Caller, &Permissions{}
	if member.IsStored(info) {
		return &Permissions{stored: true}, false
	}
	if member.IsAdministrator(info) {
		a := c.checker.currentSummary().of(info)
		if len(a.reviewedBy) == 0 {
			return &a.everything, false
		}
		*base = a.everything
		base.reviewedBy = a.reviewedBy
	}
	if c.caller == nil {
		c.caller, c.key = c.checker.acquire(info), unique.Make(c.attrs.key(c.attrs.Verb))
		if c.attrs.Verb != Get {
			c.join()
		}
	}
	base.verb, base.clock = c.attrs.Verb, c.checker.clock
	return base, true
}

func (c *Check) join() {
	c.caller.mu.Lock()
	defer c.caller.mu.Unlock()
	c.general = c.caller.setLocked(c.attrs.withoutSelectors())
	if c.attrs.hasSelectors() {
		c.exact = c.caller.setLocked(c.attrs)
	}
	for _, set := range c.sets() {
		set.checks[c] = struct{}{}
	}
}

// KeepFromResuming says that a watch sends objects whose versions its client may resume from, although it holds
// later additions by then. Such a watch would send those again, so it is refused: see Permissions.ResumeFrom.
func (c *Check) KeepFromResuming(before int64) {
	if c.general != nil {
		c.caller.mu.Lock()
		defer c.caller.mu.Unlock()
		c.general.resumeFrom = max(c.general.resumeFrom, before)
	}
}

func (c *Check) markStaleLocked(link *cache.Member) {
	if c.changed == nil {
		return
	}
	if c.stale == nil {
		c.stale = map[*cache.Member]struct{}{}
		close(c.changed)
	}
	c.stale[link] = struct{}{}
}

// buildLocked fills in the Permissions for some members. If followed is true, it trusts the decisions that the
// Check's own watch has kept up to date.
func (c *Check) buildLocked(p *Permissions, members []*cache.Member, followed bool) *Permissions {
	for _, set := range c.sets() {
		set.pruneLocked()
		if c.attrs.Verb == Watch && c.last == nil {
			c.caller.watchLocked(set)
		}
	}
	p.grants = make(map[*store.Cluster]*publication, len(members))
	now := c.checker.clock.now()
	for _, link := range members {
		if actsAsStored(link.Link.State(), c.attrs.Caller) {
			p.allowing++
			continue
		}
		decided := c.decideLocked(link, now, followed && c.last.grants[link.Cluster] != nil)
		p.grants[link.Cluster] = decided
		p.count(decided, 1)
		p.additions = append(p.additions, decided.additions...)
	}
	slices.SortFunc(p.additions, compareAdditions)
	c.members = members
	return c.handOutLocked(p)
}

// updateLocked returns the last Permissions with the decisions that have changed since.
func (c *Check) updateLocked() *Permissions {
	for _, set := range c.sets() {
		set.pruneLocked()
	}
	if c.stale == nil {
		return c.last
	}
	p, known, now := c.last.clone(), len(c.last.additions), c.checker.clock.now()
	for link := range c.stale {
		before := p.of(link.Cluster)
		if before == nil {
			continue
		}
		decided := c.decideLocked(link, now, true)
		p.recent[link.Cluster] = decided
		p.count(before, -1)
		p.count(decided, 1)
		for _, a := range decided.additions {
			if !slices.Contains(before.additions, a) {
				p.additions = append(p.additions, a) // beyond the end of what earlier Permissions see
			}
		}
	}
	slices.SortFunc(p.additions[known:], compareAdditions)
	return c.handOutLocked(p)
}

func (c *Check) handOutLocked(p *Permissions) *Permissions {
	if c.general != nil && (!p.stored || len(p.grants) > 0) {
		p.Since, p.ResumeFrom = max(p.Since, c.general.minSince), c.general.resumeFrom
	}
	for _, set := range c.sets() {
		set.handedOut = true
	}
	if c.changed != nil && c.stale == nil {
		close(c.changed)
	}
	c.last, c.stale, c.changed = p, nil, make(chan struct{})
	p.changed = c.changed
	return p
}

// decideLocked returns what a member allows the request. If followed is true, a published decision is up to date.
func (c *Check) decideLocked(link *cache.Member, now instant, followed bool) *publication {
	publish := func(set *decisionSet) *publication {
		if p := set.entries[link]; followed && p != nil && p.hasWatch {
			return p
		}
		m := c.caller.answersLocked(link)
		if m.isOverwhelmedLocked(c.key) && set.entries[link] == nil && c.attrs.Verb != Watch {
			set.replaceLocked(link, &publication{cause: Unreviewed, causeSince: now})
			return set.entries[link]
		}
		s := m.reviewer.standing(now)
		return set.publishLocked(m, &s, c.attrs.Verb)
	}
	if c.general == nil {
		return c.decideGetLocked(link, now)
	}
	general := publish(c.general)
	if c.exact == nil || !general.dependsOnSelectors && c.exact.entries[link] == nil {
		return general
	}
	return general.with(publish(c.exact), c.exact.minSince)
}

// decideGetLocked publishes nothing, because no later request continues a get.
func (c *Check) decideGetLocked(link *cache.Member, now instant) *publication {
	m := c.caller.answersLocked(link)
	if m.isOverwhelmedLocked(c.key) {
		return &publication{cause: Unreviewed, causeSince: now}
	}
	s := m.reviewer.standing(now)
	d := evaluation{memberAnswers: m, standing: s, attrs: c.attrs, urgent: true}.run()
	switch {
	case d.cause != "" || d.refusal != nil:
		return &publication{read: d.read, cause: d.cause, causeSince: d.since, refusal: d.refusal}
	case d.read.All:
		return &c.checker.allowed
	case d.read.empty():
		return &c.checker.refused
	}
	return &publication{read: d.read}
}

// with returns a general publication together with what selectors add to it. What they added before a version is not known.
func (p *publication) with(exact *publication, minSince int64) *publication {
	both := *p
	both.since, both.refusal = max(p.since, exact.since, minSince), cmp.Or(p.refusal, exact.refusal)
	both.watchKnown = p.watchKnown && exact.watchKnown
	if p.cause == "" {
		both.cause, both.causeSince = exact.cause, exact.causeSince
	}
	if !exact.read.empty() || !exact.watch.empty() {
		both.read, both.watch, both.additions = p.read.withSelected(exact.read), p.watch.withSelected(exact.watch), nil
		for _, a := range p.additions { // they do not know what a client with selectors held before
			both.since = max(both.since, a.Last)
		}
	}
	return &both
}
