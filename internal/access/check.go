package access

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// Check is one request's Attributes. It belongs to one goroutine, which closes it.
//
// Most rights depend on neither a name nor a selector, so all members are first asked the general
// question, whose answers many requests share. Only those for which that does not settle it are
// asked the exact one.
type Check struct {
	checker        *Checker
	question       Attributes
	general, exact *topic
	// patience is when the inquiry stops waiting for members.
	patience patience
}

// Open begins an Check. The answers to a Watch are kept fresh until it is closed.
func (c *Checker) Open(q Attributes) *Check { return &Check{checker: c, question: q} }

// Close ends the Check.
func (in *Check) Close() {
	for _, t := range [...]*topic{in.exact, in.general} {
		if t == nil {
			continue
		}
		if in.question.Verb == Watch {
			t.watchers.Add(-1)
		}
		in.checker.done(t)
	}
	in.general, in.exact = nil, nil
}

// Wait returns what the members allow, after waiting for those that have yet to answer. It calls members
// only if the caller needs reviews, and may be called again with more members.
//
// Once some member allows something, Wait does not wait past the deadline. Until then there is nothing
// to show, so the deadline does not apply: it waits for up to cache.FirstWait if some member has
// answered, and for up to 10 seconds if none has.
//
// If Wait is about to block while some member allows something, it first calls allowed, unless that is
// nil. It does so at most once for each Check, on the caller's goroutine and with no lock held.
func (in *Check) Wait(ctx context.Context, deadline time.Time, members func() []*cache.Member, allowed func()) *Permissions {
	return in.decide(members, func(t *topic, view []*cache.Member, anything bool) {
		in.patience.wait(ctx, deadline, t, in.question.Verb, view, anything, allowed)
	})
}

// Await is Wait with a first wait of its own.
func (in *Check) Await(ctx context.Context, members func() []*cache.Member) *Permissions {
	return in.Wait(ctx, time.Now().Add(cache.FirstWait), members, nil)
}

// Peek is Wait for a List or Watch, without the wait.
func (in *Check) Peek(members func() []*cache.Member) *Permissions {
	return in.decide(members, func(*topic, []*cache.Member, bool) {})
}

func (in *Check) open(q Attributes) *topic {
	t := in.checker.use(q)
	if q.Verb == Watch {
		t.watchers.Add(1)
	}
	return t
}

func (in *Check) decide(members func() []*cache.Member, wait func(t *topic, view []*cache.Member, anything bool)) *Permissions {
	q := in.question
	if member.IsStored(q.Caller) {
		return &Permissions{stored: true}
	}
	if member.IsAdministrator(q.Caller) {
		if everything, reviewed := in.checker.currentCensus().sightOf(q.Caller); !reviewed {
			return everything
		}
	}
	if in.general == nil {
		in.general = in.open(q.generalized())
	}
	view := members()
	wait(in.general, view, false)
	s := in.general.sight(q.Verb, view)
	if q.isGeneral() {
		return s
	}
	var unsettled []*cache.Member
	for _, m := range view {
		if !s.settles(q.Verb, m) {
			unsettled = append(unsettled, m)
		}
	}
	if len(unsettled) == 0 {
		return s
	}
	if in.exact == nil {
		in.exact = in.open(q)
		in.exact.general.Store(in.general)
	}
	// The answer about a name can take a general grant away, while that about selectors only adds to it.
	anything := slices.ContainsFunc(view, func(m *cache.Member) bool {
		return s.Reaches(m.Cluster) && (q.Verb != Get || s.settles(q.Verb, m))
	})
	wait(in.exact, unsettled, anything)
	s.refine(q.Verb, in.exact.sight(q.Verb, unsettled))
	return s
}

// settles reports whether the Permissions of a general question leaves no reason to ask a member the exact one.
// RBAC only adds rights for a name, and ignores selectors. Other authorizers can decide by either.
func (s *Permissions) settles(verb Verb, m *cache.Member) bool {
	grant := s.Grant(m.Cluster)
	if verb != Get {
		return grant.All || !grant.beyondRBAC
	}
	if cause := s.causeOf(m.Name); cause == Unanswered || cause == Refused {
		return true
	}
	return grant.All && !grant.beyondRBAC
}

// refine adds the answers to the exact question to a Permissions that nobody else has yet. That about a
// name replaces the general one. That about selectors adds to it, since they only leave objects out.
func (s *Permissions) refine(verb Verb, exact *Permissions) {
	s.Unknown = slices.DeleteFunc(s.Unknown, func(u Unknown) bool {
		_, asked := exact.grants[u.Cluster]
		return asked
	})
	for cluster, grant := range exact.grants {
		general := s.grants[cluster]
		if verb != Get {
			grant = grant.union(general)
			grant.BySelectors = !grant.equal(general)
		}
		if !general.empty() {
			s.allowed--
		}
		if s.grants[cluster] = grant; !grant.empty() {
			s.allowed++
		}
	}
	s.Unknown = append(s.Unknown, exact.Unknown...)
	s.Since, s.Refusal = max(s.Since, exact.Since), cmp.Or(s.Refusal, exact.Refusal)
}
