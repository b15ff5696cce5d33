package access

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// These times keep the promise that an RBAC change takes effect within 10 seconds, and a change in any
// other authorizer within 60.
const (
	// A decision is renewed after shortRefresh, and expires shortTTL after it was last confirmed.
	shortRefresh, shortTTL = 4 * time.Second, 8 * time.Second
	// While the member's RBAC is watched and shows no change for the caller, a decision is renewed only
	// after longRefresh, and each use confirms it until it is longTTL old.
	longRefresh, longTTL = 45 * time.Second, 50 * time.Second
	// authorizerLag is how far a member's authorizer may be behind the gateway's watch of its RBAC.
	authorizerLag = 2 * time.Second
	// retryPause follows a failed attempt to get a decision.
	retryPause = time.Second
)

// decisionSet caches every member's decision about one set of attributes.
//
// A list and the watch that continues it must agree, or a client keeps or lacks objects for good. So they
// share a decisionSet: once it is watched, each member is asked about both verbs together, and a change
// in either grant counts as a change for both.
type decisionSet struct {
	checker *Checker
	// attrs never has the verb Watch, which List stands for.
	attrs    Attributes
	subjects []subject
	identity Identity
	// watchers counts the open Checks with the verb Watch.
	watchers atomic.Int32
	// entriesWeight is the sum of the entries' weights.
	entriesWeight atomic.Int32
	// general is the set of the generalized attributes, if those differ. A change here makes its Permissions stale too.
	general atomic.Pointer[decisionSet]

	// These are guarded by Checker.mu.
	users    int
	lastUsed time.Time

	mu      sync.Mutex // guards the fields below and the entries; never held across a call to a member; taken before general's
	entries map[*cache.Member]*memberEntry
	members *cache.MemberList // the list against which entries were last pruned
	// minSince is the version at which the set was made, or lost a member. What was allowed before is not known.
	minSince int64
	changed  chan struct{} // closed to make the Permissions stale that were handed out
	updated  chan struct{} // closed when an evaluation has a result
}

// memberEntry is one member's part of a decisionSet.
type memberEntry struct {
	reviewer *reviewer // nil while the member has no connection
	decision decision
	// confirmed is the last moment at which the decision counts as true. Before the first decision, it is
	// when the entry was made.
	confirmed time.Time
	running   *evaluation // nil if none is under way
	retry     time.Time   // no evaluation starts until after this
	// errorReply means that the last evaluation failed although the member replied. Such a member does not
	// count as unreachable just because its next reply is overdue.
	errorReply bool
	// watched means that evaluations must cover the verb Watch too.
	watched bool
	// beyondRBAC is kept from the last decision that asked about the authorizers.
	beyondRBAC bool
	weight     int32

	// published is what requests were last given. It is kept apart from the decision, so that one which
	// expires and comes back the same while no request looks is no change.
	published struct {
		read, watch Grant
		// hasWatch means that a watch has been given its grant.
		hasWatch bool
		// since is the version at which a grant last changed.
		since      int64
		cause      Cause
		causeSince time.Time
	}
}

// decision is the result of an evaluation. The zero value stands for none, and allows nothing.
type decision struct {
	// asked is when the evaluation began its reviews. The decision's age counts from then.
	asked time.Time
	// read is the grant for get or list, whichever the set is about. watch was reviewed only if hasWatch is true.
	read, watch Grant
	hasWatch    bool
	authorizers authorizers
	cause       Cause
	refusal     error
	// transient means that the cause can end without a change to the caller's RBAC, so the long times do not apply.
	transient bool
	// provisional means that a search is under way, whose result is worth waiting for.
	provisional bool
	// searchFrom is the namespace at which the search ran out of time.
	searchFrom string
}

func newDecisionSet(c *Checker, attrs Attributes) *decisionSet {
	if attrs.Verb == Watch {
		attrs.Verb = List
	}
	return &decisionSet{
		checker: c, attrs: attrs, subjects: subjectsOf(attrs.Caller), identity: IdentityOf(attrs.Caller), entries: map[*cache.Member]*memberEntry{},
		minSince: c.cache.Clock().Tick(), changed: make(chan struct{}), updated: make(chan struct{}),
	}
}

// progress starts the evaluations that are due in some members, and says which ones a request should wait for.
func (s *decisionSet) progress(verb Verb, members []*cache.Member) progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, hub, p := time.Now(), s.hubDecisions(), progress{updated: s.updated}
	for _, m := range members {
		if use, _ := hub.lookup(m.Name, now); !use.allowed {
			continue
		}
		state := m.Link.State()
		if actsAsStored(state, s.attrs.Caller) {
			p.anyAllowed = true
			continue
		}
		e := s.entryLocked(m, state.Conn, verb)
		valid, wait := s.refreshLocked(m, state, e, now)
		if wait && e.running != nil {
			p.pending = append(p.pending, e.running)
		}
		grant := e.decision.read
		if verb == Watch {
			grant = e.decision.watch
		}
		p.anyAnswered = p.anyAnswered || valid && !wait
		p.anyAllowed = p.anyAllowed || valid && !grant.empty()
	}
	return p
}

// permissions returns what some members are known to allow now.
func (s *decisionSet) permissions(verb Verb, members []*cache.Member) *Permissions {
	caller := s.attrs.Caller
	p := &Permissions{
		stored: member.IsAdministrator(caller), grants: make(map[*store.Cluster]Grant, len(members)), membersChanged: s.checker.opts.Members.Changed(),
	}
	if p.stored {
		a := s.checker.currentSummary().of(caller)
		p.Since, p.reviewedBy = a.everything.Since, a.reviewedBy
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pruneLocked()
	now, hub := time.Now(), s.hubDecisions()
	for _, m := range members {
		state := m.Link.State()
		if actsAsStored(state, caller) {
			p.allowing++
			continue
		}
		e, known := s.publishLocked(m, state, hub, verb, now)
		grant := e.published.read
		if verb == Watch {
			grant = e.published.watch
		}
		grant.beyondRBAC = e.beyondRBAC
		p.grants[m.Cluster], p.Since = grant, max(p.Since, e.published.since, s.minSince)
		if !grant.empty() {
			p.allowing++
		}
		if !known {
			p.Unknown = append(p.Unknown, Unknown{Cluster: m.Cluster, Since: e.confirmed, Cause: Unreviewed})
		} else if e.published.cause != "" {
			p.Unknown = append(p.Unknown, Unknown{Cluster: m.Cluster, Since: e.published.causeSince, Cause: e.published.cause})
		}
		if known && p.Refusal == nil {
			p.Refusal = e.decision.refusal
		}
	}
	if !p.stored {
		p.Since = max(p.Since, s.minSince)
	}
	p.changed = s.changed
	return p
}

// refreshWatched renews and expires the decisions behind open watches, which make no requests that would do so.
func (s *decisionSet) refreshWatched() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pruneLocked()
	now, hub := time.Now(), s.hubDecisions()
	for m, e := range s.entries {
		if state := m.Link.State(); e.published.hasWatch && !actsAsStored(state, s.attrs.Caller) {
			s.publishLocked(m, state, hub, Watch, now)
		}
	}
}

// hubDecisions returns the hub's decisions about the caller's reads, or nil if they do not apply.
func (s *decisionSet) hubDecisions() *hubDecisions {
	if !s.attrs.AskHub {
		return nil
	}
	return s.checker.hub.decisionsOf(hubKey{s.identity, "get"}, s.attrs.Caller)
}

// weight estimates the set's memory, in the unit of maxWeight.
func (s *decisionSet) weight() int {
	a := &s.attrs
	text := 2*len(s.identity) + len(a.Namespace) + len(a.Name) + len(a.LabelSelector) + len(a.FieldSelector)
	return 4 + text/bytesPerWeight + int(s.entriesWeight.Load())
}

// entryLocked returns a member's entry. It drops a decision that came over another connection than conn,
// because that may have had another credential.
func (s *decisionSet) entryLocked(m *cache.Member, conn *member.Conn, verb Verb) *memberEntry {
	e := s.entries[m]
	if e == nil {
		e = &memberEntry{confirmed: time.Now(), weight: 1}
		s.entries[m] = e
		s.entriesWeight.Add(e.weight)
	}
	if e.reviewer == nil && conn != nil || e.reviewer != nil && e.reviewer.conn != conn {
		e.reviewer, e.decision, e.running, e.retry = nil, decision{}, nil, time.Time{}
		if conn != nil {
			e.reviewer = s.checker.reviewerOf(conn)
		}
	}
	e.watched = e.watched || verb == Watch
	return e
}

// refreshLocked starts an evaluation if one is due. It reports whether the entry's decision may be used,
// and whether a request should wait for a better one.
func (s *decisionSet) refreshLocked(m *cache.Member, state *member.State, e *memberEntry, now time.Time) (valid, wait bool) {
	if e.reviewer == nil {
		return false, false
	}
	asked := e.decision.asked
	age := now.Sub(asked)
	watchedSince, changedAt, missedUntil := s.checker.rbac.lastChange(m.Cluster, s.subjects)
	// From caughtUp on, the member's authorizer knows all the RBAC that the gateway has seen.
	caughtUp := watchedSince.Add(authorizerLag)
	if changedAt.After(watchedSince) {
		caughtUp = changedAt.Add(authorizerLag)
	}
	due := age >= shortRefresh || asked.Before(caughtUp) && now.After(caughtUp)
	if !watchedSince.IsZero() && asked.After(caughtUp) && !e.decision.transient {
		due = age >= longRefresh
		if age < longTTL {
			e.confirmed = now
		}
	}

	down, predatesChange := state.Health.Down(), asked.Before(changedAt)
	// A decision is in doubt, and gets no grace, if the authorizer may have given it without knowing of a change.
	inDoubt := asked.Before(changedAt.Add(authorizerLag)) || asked.Before(missedUntil.Add(authorizerLag))
	ttl := shortTTL
	if !inDoubt && (down || e.reviewer.isUnreachable(now) && !e.errorReply) {
		ttl = max(ttl, s.checker.opts.Grace)
	}
	valid = !asked.IsZero() && now.Sub(e.confirmed) < ttl
	wait = !valid || predatesChange || e.decision.provisional || e.watched && !e.decision.hasWatch
	if (due || wait) && e.running == nil && now.After(e.retry) {
		s.evaluateLocked(m, e, valid, now)
	}
	return valid, wait && !down
}

// evaluateLocked starts an evaluation, unless the member has too many under way.
func (s *decisionSet) evaluateLocked(m *cache.Member, e *memberEntry, valid bool, now time.Time) {
	if e.reviewer.evaluations.Add(1) > maxEvaluations {
		e.reviewer.evaluations.Add(-1)
		return
	}
	last := &e.decision
	ev := &evaluation{
		set: s, member: m, reviewer: e.reviewer, withWatch: e.watched, began: now, done: make(chan struct{}),
		allowed: slices.Concat(last.read.Namespaces, last.watch.Namespaces), searchFrom: last.searchFrom,
	}
	e.running = ev
	// During a search, the outcome of the last search still holds. If there was none, the member is a gap meanwhile.
	cause, provisional := Unfinished, true
	if valid && (last.hasWatch || !e.watched) && last.cause != Undecided && last.cause != Refused {
		cause, provisional = last.cause, false
	}
	s.checker.spawn(func(ctx context.Context) {
		defer ev.reviewer.evaluations.Add(-1)
		d, err := ev.run(ctx, func(partial decision) {
			partial.cause, partial.provisional = cause, provisional
			s.mu.Lock()
			defer s.mu.Unlock()
			wakeup.Broadcast(&s.updated)
			if e.running == ev {
				s.storeLocked(m, e, partial)
			}
		})
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Access review failed", "cluster", m.Name, "resource", s.attrs.Resource.GVR, "err", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		close(ev.done)
		wakeup.Broadcast(&s.updated)
		if e.running != ev {
			return // the member has gone, has another connection, or is no longer allowed by the hub
		}
		e.running, e.errorReply = nil, statusCode(err) != 0 && !unreached(err)
		if err != nil {
			e.retry = time.Now().Add(retryPause)
			return
		}
		s.storeLocked(m, e, d)
	})
}

// storeLocked gives an entry a new decision, and tells open watches at once if that changes anything.
func (s *decisionSet) storeLocked(m *cache.Member, e *memberEntry, d decision) {
	weight := int32(1 + (len(d.read.Namespaces)+len(d.watch.Namespaces))/namespacesPerWeight)
	s.entriesWeight.Add(weight - e.weight)
	e.decision, e.confirmed, e.weight = d, d.asked, weight
	switch {
	case d.authorizers == onlyRBAC && e.beyondRBAC:
		// Checks stop asking about their selectors, and so lose what the other authorizer granted to those.
		e.beyondRBAC, e.published.since = false, s.tickLocked()
	case d.authorizers == beyondRBAC && !e.beyondRBAC:
		e.beyondRBAC = true
		s.markStaleLocked()
	}
	if s.watchers.Load() > 0 {
		s.publishLocked(m, m.Link.State(), s.hubDecisions(), s.attrs.Verb, time.Now())
	}
}

// publishLocked brings what requests are given for a member up to date. It reports whether the member,
// or the hub, has given a valid decision about the verb.
func (s *decisionSet) publishLocked(m *cache.Member, state *member.State, hub *hubDecisions, verb Verb, now time.Time) (_ *memberEntry, known bool) {
	e := s.entryLocked(m, state.Conn, verb)
	var d decision
	use, known := hub.lookup(m.Name, now)
	if use.allowed {
		known, _ = s.refreshLocked(m, state, e, now)
		if known {
			d = e.decision
		}
	} else {
		// The member is not asked. Its last decision is dropped, so that it cannot come back with the hub's right.
		e.decision, e.running = decision{refusal: errHubForbids}, nil
		d.hasWatch = true
	}
	if !known {
		d.cause = Unreviewed
	}

	last := &e.published
	// The first grant for watch is no change. It was reviewed together with list, whose grant would show one.
	if !d.read.equal(last.read) || last.hasWatch && !d.watch.equal(last.watch) {
		last.since = s.tickLocked()
	}
	if d.cause != last.cause {
		last.cause, last.causeSince = d.cause, now
		s.markStaleLocked()
	}
	last.read, last.watch, last.hasWatch = d.read, d.watch, last.hasWatch || verb == Watch
	return e, known && (verb != Watch || d.hasWatch)
}

// pruneLocked drops the entries of removed members. A watch can then no longer tell which of their deletions
// it may show, so a client that was allowed any of their objects must list again.
func (s *decisionSet) pruneLocked() {
	members := s.checker.cache.Members()
	if s.members == members {
		return
	}
	s.members = members
	for m, e := range s.entries {
		if members.Get(m.Name) != m {
			delete(s.entries, m)
			e.running = nil
			s.entriesWeight.Add(-e.weight)
			if e.published.since != 0 || !e.published.watch.empty() {
				s.minSince = s.tickLocked()
			}
		}
	}
}

// tickLocked returns the version of a change. It marks the Permissions stale first, as Permissions.Stale promises.
func (s *decisionSet) tickLocked() int64 {
	s.markStaleLocked()
	return s.checker.cache.Clock().Tick()
}

func (s *decisionSet) markStaleLocked() {
	wakeup.Broadcast(&s.changed)
	if general := s.general.Load(); general != nil {
		general.mu.Lock()
		defer general.mu.Unlock()
		general.markStaleLocked()
	}
}
