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
)

// An RBAC change takes effect within 10 seconds, and any other authorizer's within 60.
const (
	// An answer is asked for again after the first of these, and is void after the second. The
	// long ones hold only while the member's RBAC is watched and shows no change for the caller.
	shortRefresh, shortLife = 4 * time.Second, 8 * time.Second
	longRefresh, longLife   = 45 * time.Second, 50 * time.Second
	// authorizerLag is how far a member's authorizer may be behind the gateway's watch of its RBAC.
	authorizerLag = 2 * time.Second
	retryPause    = time.Second
)

// topic holds the members' answers to one question.
//
// A list and the watch that continues it must agree, or a client keeps or lacks objects for good.
// So they share a topic: once it is watched, each member is asked about both verbs together, and a
// change in either is a change for both.
type topic struct {
	checker  *Checker
	question Attributes
	subjects []subject
	identity Identity
	watchers atomic.Int32
	// size counts the cells, and the namespaces of their answers in the same unit.
	size atomic.Int32
	// general is the topic of the generalized question, if that is another. Its Sights stand for both.
	general atomic.Pointer[topic]

	// Guarded by Checker.mu.
	users int
	used  time.Time

	mu      sync.Mutex // guards the fields below and the cells; never held across a call to a member; taken before general's
	cells   map[*cache.Member]*cell
	roster  *cache.MemberList
	floor   int64 // when the topic began, or lost a cluster: what was shown before is not known
	changed chan struct{}
	landed  chan struct{} // closed when a flight ends, or gives a part of its answer
}

// cell is one member's part of a topic.
type cell struct {
	reviewer *reviewer // nil while the member has no connection
	answer   answer
	// confirmed is the last moment at which the answer is known to have been true.
	confirmed time.Time
	flight    *flight
	retry     time.Time
	watched   bool
	// beyondRBAC outlasts the answer that said so.
	beyondRBAC bool
	size       int32

	// What requests were last given, and the version at which that changed. An answer that lapses
	// and comes back the same while nobody looks is no change.
	read, watch Grant
	watchShown  bool
	cause       Cause
	causeSince  time.Time
	since       int64
	created     time.Time
}

// answer is what a member said. The zero value is no answer.
type answer struct {
	asked time.Time
	// read is about get or list, whichever the topic is for.
	read, watch Grant
	hasWatch    bool
	authorizers authorizers
	cause       Cause
	refusal     error
	// passing means that the cause may go at any time, and no binding of the caller would tell.
	passing bool
	// provisional means that a search is under way, whose result is worth waiting for.
	provisional bool
	searchFrom  string
}

func (a *answer) grant(verb Verb) Grant {
	if verb == Watch {
		return a.watch
	}
	return a.read
}

// flight is a round of reviews under way.
type flight struct {
	member   *member.Member
	reviewer *reviewer
	began    time.Time
	done     chan struct{}
}

func newTopic(c *Checker, q Attributes) *topic {
	if q.Verb == Watch {
		q.Verb = List
	}
	return &topic{
		checker: c, question: q, subjects: subjectsOf(q.Caller), identity: IdentityOf(q.Caller), cells: map[*cache.Member]*cell{},
		floor: c.cache.Clock().Tick(), changed: make(chan struct{}), landed: make(chan struct{}),
	}
}

// pass returns the hub's answers about the caller's reads, or nil if they are not needed.
func (t *topic) pass() *pass {
	if !t.question.Gated {
		return nil
	}
	return t.checker.gate.passOf(passKey{t.identity, "get"}, t.question.Caller)
}

// weight is the topic's memory, counted in answers.
func (t *topic) weight() int {
	q := &t.question
	text := 2*len(t.identity) + len(q.Namespace) + len(q.Name) + len(q.LabelSelector) + len(q.FieldSelector)
	return 4 + text/answerBytes + int(t.size.Load())
}

// resizeLocked counts a cell with its present answer.
func (t *topic) resizeLocked(c *cell) {
	size := int32(1 + (len(c.answer.read.Namespaces)+len(c.answer.watch.Namespaces))/namespacesPerAnswer)
	t.size.Add(size - c.size)
	c.size = size
}

// cellLocked returns a member's cell, without any answer that came over another connection.
func (t *topic) cellLocked(m *cache.Member, conn *member.Conn, verb Verb) *cell {
	c := t.cells[m]
	if c == nil {
		c = &cell{created: time.Now()}
		t.cells[m] = c
		t.resizeLocked(c)
	}
	if c.reviewer == nil && conn != nil || c.reviewer != nil && c.reviewer.conn != conn {
		c.reviewer, c.answer, c.flight, c.retry = nil, answer{}, nil, time.Time{}
		if conn != nil {
			c.reviewer = t.checker.reviewerOf(conn)
		}
	}
	c.watched = c.watched || verb == Watch
	return c
}

// judgeLocked reports whether a cell's answer may be used, and whether a request should rather wait
// for a new one. It asks the member again when that is due.
func (t *topic) judgeLocked(m *cache.Member, state *member.State, c *cell, now time.Time) (valid, wanting bool) {
	if c.reviewer == nil {
		return false, false
	}
	asked := c.answer.asked
	age := now.Sub(asked)
	watchedSince, touched := t.checker.rbac.lastChange(m.Cluster, t.subjects)
	settled := latest(watchedSince, touched).Add(authorizerLag)
	due := age >= shortRefresh || asked.Before(settled) && now.After(settled)
	if !watchedSince.IsZero() && asked.After(settled) && !c.answer.passing {
		if due = age >= longRefresh; age < longLife {
			c.confirmed = now
		}
	}
	down := state.Health.Down()
	doubted := asked.Before(touched)
	life := shortLife
	if !doubted && (down || c.reviewer.isSilent(now)) {
		life = max(life, t.checker.opts.Grace)
	}
	valid = !asked.IsZero() && now.Sub(c.confirmed) < life
	wanting = !valid || doubted || c.answer.provisional || c.watched && !c.answer.hasWatch
	if (due || wanting) && c.flight == nil && now.After(c.retry) {
		t.launchLocked(m, c, valid, now)
	}
	return valid, wanting && !down
}

// launchLocked begins a round. A renewal is one that follows an answer which still stands.
func (t *topic) launchLocked(m *cache.Member, c *cell, renewal bool, now time.Time) {
	if !c.reviewer.admit() {
		return
	}
	f := &flight{member: m.Link, reviewer: c.reviewer, began: now, done: make(chan struct{})}
	r := &round{
		topic: t, member: m, reviewer: c.reviewer, withWatch: c.watched,
		allowed: slices.Concat(c.answer.read.Namespaces, c.answer.watch.Namespaces), searchFrom: c.answer.searchFrom,
	}
	// What the last search found stands until this one ends. Without one, the answer is a gap so far.
	cause, provisional := Unfinished, true
	if renewal && (c.answer.hasWatch || !c.watched) && c.answer.cause != Undecided && c.answer.cause != Refused {
		cause, provisional = c.answer.cause, false
	}
	r.interim = func(a answer) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if a.cause, a.provisional = cause, provisional; c.flight == f {
			t.takeLocked(m, c, a)
			close(t.landed)
			t.landed = make(chan struct{})
		}
	}
	c.flight = f
	t.checker.spawn(func(ctx context.Context) {
		defer f.reviewer.leave()
		a, err := r.ask(ctx)
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Access review failed", "cluster", m.Name, "resource", t.question.Resource.GVR, "err", err)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		close(f.done)
		close(t.landed)
		if t.landed = make(chan struct{}); c.flight != f {
			return
		}
		if c.flight = nil; err != nil {
			c.retry = time.Now().Add(retryPause)
			return
		}
		t.takeLocked(m, c, a)
	})
}

// takeLocked gives a cell a new answer, unless its member has gone.
func (t *topic) takeLocked(m *cache.Member, c *cell, a answer) {
	if t.cells[m] != c {
		return
	}
	c.answer, c.confirmed = a, a.asked
	t.resizeLocked(c)
	if a.authorizers != notAsked {
		if c.beyondRBAC && a.authorizers == onlyRBAC {
			c.since = t.tickLocked() // what selectors were granted goes with the authorizer
		} else if !c.beyondRBAC && a.authorizers == beyondRBAC {
			t.outdateLocked()
		}
		c.beyondRBAC = a.authorizers == beyondRBAC
	}
	if t.watchers.Load() > 0 {
		t.showLocked(m, m.Link.State(), t.pass(), t.question.Verb, time.Now())
	}
}

// prepare returns the flights that a request should wait for, whether any member has answered
// without them, and whether with anything to show. The channel is closed when any flight ends.
func (t *topic) prepare(verb Verb, view []*cache.Member) (flights []*flight, answered, anything bool, _ <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, hub := time.Now(), t.pass()
	for _, m := range view {
		if !hub.judge(m.Name, now).allowed {
			continue
		}
		state := m.Link.State()
		if actsAsStored(state, t.question.Caller) {
			anything = true
			continue
		}
		c := t.cellLocked(m, state.Conn, verb)
		valid, wanting := t.judgeLocked(m, state, c, now)
		if wanting && c.flight != nil {
			flights = append(flights, c.flight)
		}
		answered = answered || valid && !wanting
		anything = anything || valid && !c.answer.grant(verb).empty()
	}
	return flights, answered, anything, t.landed
}

// showLocked brings what requests are given of a member up to date, and reports whether there is
// an answer behind it.
func (t *topic) showLocked(m *cache.Member, state *member.State, hub *pass, verb Verb, now time.Time) (_ *cell, known bool) {
	c := t.cellLocked(m, state.Conn, verb)
	var a answer
	if use := hub.judge(m.Name, now); !use.allowed {
		// The member is not asked, and what it said before must not come back with the right.
		c.answer, c.flight = answer{refusal: errBarred}, nil
		a.hasWatch, known = true, use.known
	} else if known, _ = t.judgeLocked(m, state, c, now); known {
		a = c.answer
	}
	// The first watch changes nothing: its answer came with one about list, which would have.
	if !a.read.equal(c.read) || c.watchShown && !a.watch.equal(c.watch) {
		c.since = t.tickLocked()
	}
	if !known {
		a.cause = Unanswered
	}
	if a.cause != c.cause {
		c.cause, c.causeSince = a.cause, now
		t.outdateLocked()
	}
	c.read, c.watch, c.watchShown = a.read, a.watch, c.watchShown || verb == Watch
	return c, known && (verb != Watch || a.hasWatch)
}

// tickLocked outdates the Sights first: see Permissions.Stale.
func (t *topic) tickLocked() int64 {
	t.outdateLocked()
	return t.checker.cache.Clock().Tick()
}

func (t *topic) outdateLocked() {
	close(t.changed)
	t.changed = make(chan struct{})
	if general := t.general.Load(); general != nil {
		general.mu.Lock()
		defer general.mu.Unlock()
		general.outdateLocked()
	}
}

// pruneLocked forgets removed members. Their deletions can no longer be judged, so whoever saw
// their objects must list again.
func (t *topic) pruneLocked() {
	roster := t.checker.cache.Members()
	if t.roster == roster {
		return
	}
	t.roster = roster
	for m, c := range t.cells {
		if roster.Get(m.Name) != m {
			delete(t.cells, m)
			t.size.Add(-c.size)
			if c.since != 0 || !c.watch.empty() {
				t.floor = t.tickLocked()
			}
		}
	}
}

func (t *topic) sight(verb Verb, view []*cache.Member) *Permissions {
	caller := t.question.Caller
	s := &Permissions{members: t.checker.opts.Members.Changed(), grants: make(map[*store.Cluster]Grant, len(view))}
	if s.stored = member.IsAdministrator(caller); s.stored {
		everything, _ := t.checker.currentCensus().sightOf(caller)
		s.Since = everything.Since
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pruneLocked()
	now, hub := time.Now(), t.pass()
	for _, m := range view {
		state := m.Link.State()
		if actsAsStored(state, caller) {
			s.allowed++
			continue
		}
		c, known := t.showLocked(m, state, hub, verb, now)
		grant := c.read
		if verb == Watch {
			grant = c.watch
		}
		grant.beyondRBAC = c.beyondRBAC
		if s.grants[m.Cluster], s.Since = grant, max(s.Since, c.since, t.floor); !grant.empty() {
			s.allowed++
		}
		if !known {
			s.Unknown = append(s.Unknown, Unknown{Cluster: m.Cluster, Since: latest(c.created, c.confirmed), Cause: Unanswered})
		} else if c.cause != 0 {
			s.Unknown = append(s.Unknown, Unknown{Cluster: m.Cluster, Since: c.causeSince, Cause: c.cause})
		}
		if known && s.Refusal == nil {
			s.Refusal = c.answer.refusal
		}
	}
	if !s.stored {
		s.Since = max(s.Since, t.floor)
	}
	s.changed = t.changed
	return s
}

// rescan keeps the answers behind open watches fresh, and tells the watches of changes.
func (t *topic) rescan() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pruneLocked()
	now, hub := time.Now(), t.pass()
	for m, c := range t.cells {
		if state := m.Link.State(); c.watchShown && !actsAsStored(state, t.question.Caller) {
			t.showLocked(m, state, hub, Watch, now)
		}
	}
}
