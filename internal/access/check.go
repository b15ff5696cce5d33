package access

import (
	"cmp"
	"context"
	"slices"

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

// Await returns the Permissions of some members, after giving those that must be asked their first wait.
// It calls members only if it needs them.
func (in *Check) Await(ctx context.Context, members func() []*cache.Member) *Permissions {
	return in.decide(members, func(t *topic, view []*cache.Member) { in.patience.wait(ctx, t, in.question.Verb, view) })
}

// Peek is Await for a List or Watch, without the wait.
func (in *Check) Peek(members func() []*cache.Member) *Permissions {
	return in.decide(members, func(*topic, []*cache.Member) {})
}

func (in *Check) open(q Attributes) *topic {
	t := in.checker.use(q)
	if q.Verb == Watch {
		t.watchers.Add(1)
	}
	return t
}

func (in *Check) decide(members func() []*cache.Member, wait func(*topic, []*cache.Member)) *Permissions {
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
	wait(in.general, view)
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
	if slices.ContainsFunc(view, func(m *cache.Member) bool { return s.settles(q.Verb, m) && s.Reaches(m.Cluster) }) {
		in.patience.anything = true
	}
	wait(in.exact, unsettled)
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
