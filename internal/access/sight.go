package access

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
)

// Sight is the answer to a Question at one moment. It is immutable.
type Sight struct {
	// Since is the version at which the answer last changed. What a client learned before it
	// cannot be continued.
	Since int64
	// Unknown are the clusters that may hold more for the caller than the Sight allows, by name.
	Unknown []Unknown
	// Refusal, if set, is why some member would not even review the caller.
	Refusal error

	// stored allows every cluster that grants does not list.
	stored  bool
	grants  map[*store.Cluster]Grant
	allowed int
	// The first is closed when an answer changes, and the second when a member does.
	changed, members <-chan struct{}
}

// Unknown is a cluster without a full answer.
type Unknown struct {
	Cluster *store.Cluster
	Since   time.Time
	// Partial means that the member answers, but its namespaces are not known.
	Partial bool
}

// Everything reports whether the Sight leaves nothing out.
func (s *Sight) Everything() bool { return s.stored && len(s.grants) == 0 }

// Nothing reports whether the Sight allows nothing in any cluster that was asked about.
func (s *Sight) Nothing() bool { return s.allowed == 0 && !s.Everything() }

// Grant returns what one cluster allows.
func (s *Sight) Grant(cluster *store.Cluster) Grant {
	if grant, ok := s.grants[cluster]; ok {
		return grant
	}
	return Grant{All: s.stored}
}

// Reaches reports whether a cluster allows anything.
func (s *Sight) Reaches(cluster *store.Cluster) bool { return !s.Grant(cluster).empty() }

// Allows reports whether an object that the question is about may be shown.
func (s *Sight) Allows(e *store.Entry) bool {
	grant := s.Grant(e.Cluster)
	if grant.All {
		return true
	}
	_, found := slices.BinarySearch(grant.Namespaces, e.Namespace())
	return found
}

// Namespaces returns all namespaces in which something is allowed, or nil if that may be any.
func (s *Sight) Namespaces() (namespaces []string) {
	if s.stored {
		return nil
	}
	var last []string
	for _, grant := range s.grants {
		if grant.All {
			return nil
		}
		if !slices.Equal(last, grant.Namespaces) {
			namespaces, last = append(namespaces, grant.Namespaces...), grant.Namespaces
		}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// Outdated reports whether asking again may give another Sight. It turns true before the clock
// ticks for a change, so a version that was read while it was false is from before the change.
func (s *Sight) Outdated() bool { return isClosed(s.changed) || isClosed(s.members) }

// Changed is closed when an answer behind the Sight changes. Outdated can turn true without that.
func (s *Sight) Changed() <-chan struct{} { return s.changed }

// actsAsStored is the one place that exempts a caller from a member's review: its requests go as
// the stored credential, which is also who filled the cache.
func actsAsStored(state *member.State, caller user.Info) bool {
	if state.Conn == nil {
		return member.IsAdministrator(caller) && state.Cluster.Spec.ImpersonatorSecretRef == nil
	}
	return state.Conn.ActsAsStored(caller)
}

// census knows which members review even administrators, so that their requests need not look at each.
type census struct {
	reviewing []*member.Member
	// everything is an administrator's Sight while no member reviews.
	everything *Sight
}

func (c *Checker) currentCensus() *census {
	if known := c.census.Load(); known != nil && !known.everything.Outdated() {
		return known
	}
	c.censusMu.Lock()
	defer c.censusMu.Unlock()
	known := c.census.Load()
	if known == nil {
		known = &census{everything: &Sight{}}
	} else if !known.everything.Outdated() {
		return known
	}
	next := &census{everything: &Sight{Since: known.everything.Since, stored: true, members: c.opts.Members.Changed()}}
	administrator := &user.DefaultInfo{Groups: []string{user.SystemPrivilegedGroup}}
	for _, m := range c.opts.Members.List() {
		if !actsAsStored(m.State(), administrator) {
			next.reviewing = append(next.reviewing, m)
		}
	}
	if !slices.Equal(known.reviewing, next.reviewing) {
		next.everything.Since = c.cache.Clock().Tick()
	}
	c.census.Store(next)
	return next
}

// Inquiry is one request's Question. It belongs to one goroutine, which closes it.
type Inquiry struct {
	checker  *Checker
	question Question
	topic    *topic
	// patience is when the inquiry stops waiting for members.
	patience patience
}

// Inquire begins an Inquiry. The answers to a Watch are kept fresh until it is closed.
func (c *Checker) Inquire(q Question) *Inquiry { return &Inquiry{checker: c, question: q} }

// Close ends the Inquiry.
func (in *Inquiry) Close() {
	if in.topic == nil {
		return
	}
	if in.question.Verb == Watch {
		in.topic.watchers.Add(-1)
	}
	in.checker.done(in.topic)
	in.topic = nil
}

// Await returns the Sight of some members, after giving those that must be asked their first wait.
// It calls members only if it needs them.
func (in *Inquiry) Await(ctx context.Context, members func() []*cache.Member) *Sight {
	q := in.question
	if q.Verb != Get || q.Name == "" {
		return in.decide(ctx, members, true)
	}
	// Most rights name no object, and then one answer serves every name.
	if q.Name = ""; !q.Resource.Namespaced {
		q.Namespace = ""
	}
	anyName := Inquiry{checker: in.checker, question: q}
	defer anyName.Close()
	wide := anyName.decide(ctx, members, true)
	if wide.Everything() {
		return wide
	}
	denied := slices.DeleteFunc(slices.Clone(members()), func(m *cache.Member) bool {
		_, unknown := slices.BinarySearchFunc(wide.Unknown, m.Name, func(u Unknown, name string) int { return strings.Compare(u.Cluster.Name, name) })
		return unknown || wide.Reaches(m.Cluster)
	})
	if len(denied) == 0 {
		return wide
	}
	if in.patience = anyName.patience; !wide.Nothing() {
		in.patience.alone = in.patience.first
	}
	named := in.decide(ctx, func() []*cache.Member { return denied }, true)
	both := *wide
	both.grants = maps.Clone(wide.grants)
	for _, m := range denied {
		both.grants[m.Cluster] = named.Grant(m.Cluster)
	}
	both.allowed += named.allowed
	both.Unknown = append(slices.Clone(wide.Unknown), named.Unknown...)
	return &both
}

// Peek is Await for a List or Watch, without the wait.
func (in *Inquiry) Peek(members func() []*cache.Member) *Sight {
	return in.decide(context.Background(), members, false)
}

func (in *Inquiry) decide(ctx context.Context, members func() []*cache.Member, wait bool) *Sight {
	c, q := in.checker, in.question
	if member.IsStored(q.Caller) {
		return &Sight{stored: true}
	}
	if member.IsAdministrator(q.Caller) {
		if census := c.currentCensus(); len(census.reviewing) == 0 {
			return census.everything
		}
	}
	if in.topic == nil {
		if in.topic = c.use(q); q.Verb == Watch {
			in.topic.watchers.Add(1)
		}
	}
	view := members()
	if wait {
		in.patience.wait(ctx, in.topic, q.Verb, view)
	}
	return in.topic.sight(q.Verb, view)
}

// longestWait bounds the wait for an answer while no other member has given one.
const longestWait = 10 * time.Second

// patience holds the ends of a request's waits: first where some member has answered.
type patience struct{ first, alone time.Time }

// wait asks the members whose answers will not do, and waits for them. A flight that others have
// waited for already gets only the rest of its time.
func (p *patience) wait(ctx context.Context, t *topic, verb Verb, view []*cache.Member) {
	for {
		flights, answered, anything, landed := t.prepare(verb, view)
		if len(flights) == 0 {
			return
		}
		now := time.Now()
		if p.first.IsZero() {
			p.first, p.alone = now.Add(cache.FirstWait), now.Add(longestWait)
		}
		var until time.Time
		for _, f := range flights {
			if !anything && !answered {
				until = latest(until, earliest(p.alone, f.began.Add(longestWait)))
			} else if !anything || !f.reviewer.isSlow(now) {
				until = latest(until, earliest(p.first, f.began.Add(cache.FirstWait)))
			}
		}
		if !until.After(now) {
			return
		}
		if anything {
			landed = nil // no single answer can shorten the wait
		}
		if !awaitFlights(ctx, flights, landed, until) {
			return
		}
	}
}

// awaitFlights reports whether the flights that are worth the wait have ended, or landed was closed.
func awaitFlights(ctx context.Context, flights []*flight, landed <-chan struct{}, until time.Time) bool {
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	for _, f := range flights {
		if landed == nil && f.reviewer.isSlow(time.Now()) {
			continue
		}
		select {
		case <-f.done:
		case <-landed:
			return true
		case <-timer.C:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
