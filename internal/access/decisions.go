package access

import (
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

const (
	// maxAdditions bounds those that are remembered for one member and set. A further one counts as a change of rights.
	maxAdditions = 32
	// An addition gets a version for each of the member's objects, and for spareVersions more that arrive just then.
	spareVersions = 1024
	// These bound the versions that all additions take, so that no caller can use up those of a run.
	versionsPerSecond, versionsBurst = 50_000, 1 << 30
)

// decisionSet holds what each member was last found to allow a caller's lists and watches of some objects,
// and at which versions that changed. It is guarded by caller.mu.
//
// A list and the watch that continues it must agree, or a client keeps or lacks objects for good. So they
// share a decisionSet: once a member is watched, a change in the grant for either verb counts as a change for both.
//
// The set of attributes with selectors holds only what those add, and only for members with a webhook.
type decisionSet struct {
	caller *caller
	attrs  Attributes
	// checks are the open ones, and watches counts those of them that keep the decisions up to date.
	checks   map[*Check]struct{}
	watches  int
	lastUsed instant

	entries map[*cache.Member]*publication
	// withheld counts the entries that the hub does not allow.
	withheld int
	members  *cache.MemberList // the list against which entries were last pruned
	// minSince is the version at which the set was made, or lost a member. What was allowed before is not known.
	minSince int64
	// resumeFrom is Permissions.ResumeFrom.
	resumeFrom int64
	// handedOut means that some request has been given Permissions.
	handedOut bool
}

// publication is what requests are given for one member. It is immutable, and is kept apart from the answers, so
// that one which expires and comes back the same while no request looks is no change.
type publication struct {
	read, watch Grant
	// since is the version at which a grant last changed, other than by the additions.
	since     int64
	additions []*Addition

	cause      Cause
	causeSince instant
	refusal    error
	hub        hubVerdict
	// hasWatch means that a watch has been given its grant, and watchKnown that the member had said what that is.
	hasWatch, watchKnown bool
	// answered means that the decision has been complete at some time from since on.
	answered bool
	// dependsOnSelectors means that a request's selectors could add to the grants.
	dependsOnSelectors bool
}

func (p *publication) grant(verb Verb) Grant {
	if verb == Watch {
		return p.watch
	}
	return p.read
}

func (p *publication) causeFor(verb Verb) Cause {
	if verb == Watch && !p.watchKnown && p.cause != Refused {
		return Unreviewed
	}
	return p.cause
}

func (p *publication) shows(namespace string) bool {
	return p.read.covers(namespace) || p.watch.covers(namespace)
}

// completes reports whether the next grants only add what the member had yet to say. What a client holds must be
// the same whether it has listed or watched.
func (p *publication) completes(next *publication) bool {
	return !p.answered && len(p.additions) < maxAdditions && p.read.beyond(next.read).empty() &&
		(!p.hasWatch || p.watch.equal(p.read) && p.watch.beyond(next.watch).empty())
}

// awaits reports whether a decision adds to the grants, but has got further with one verb than with the other. If it
// were published now, the rest could not follow as an addition.
func (p *publication) awaits(d *decision) bool {
	unfinished := d.cause == Unfinished || d.cause == "" && !d.watchKnown
	return p.hasWatch && p.cause != "" && unfinished && !d.read.equal(d.watch) && p.completes(&publication{read: d.read, watch: d.watch})
}

func newDecisionSet(c *caller, attrs Attributes) *decisionSet {
	attrs.Verb = List
	return &decisionSet{
		caller: c, attrs: attrs, checks: map[*Check]struct{}{}, entries: map[*cache.Member]*publication{}, minSince: c.checker.cache.Clock().Tick(),
	}
}

// publishLocked brings what requests are given for a member up to date.
func (s *decisionSet) publishLocked(m *memberAnswers, now *standing, verb Verb) *publication {
	link, last := m.reviewer.member, s.entries[m.reviewer.member]
	isNew := last == nil
	if isNew {
		last = &publication{cause: Unreviewed}
		s.caller.checker.grow(1)
	}
	e := evaluation{memberAnswers: m, standing: *now, attrs: s.attrs, withWatch: last.hasWatch || verb == Watch}
	if e.withWatch && s.watches > 0 {
		e.shown = last
	}
	d := e.run()
	if last.awaits(&d) {
		d.read, d.watch, d.watchKnown, d.cause = last.read, last.watch, last.watchKnown, last.cause
	}
	next := *last
	next.read, next.watch, next.hasWatch, next.watchKnown = d.read, d.watch, e.withWatch, d.watchKnown && e.withWatch
	next.cause, next.refusal, next.hub, next.dependsOnSelectors = d.cause, d.refusal, d.hub, d.dependsOnSelectors(e.withWatch)
	// The first grant for watch is no change. It agrees with the grant for list, which would show one.
	changed := !next.read.equal(last.read) || last.hasWatch && !next.watch.equal(last.watch)
	if isNew || next.cause != last.cause || last.watchKnown && !next.watchKnown {
		next.causeSince = now.now
		if d.cause == Unreviewed {
			next.causeSince = d.since
		}
	} else if !changed && next.hasWatch == last.hasWatch && next.watchKnown == last.watchKnown && next.hub == last.hub &&
		next.dependsOnSelectors == last.dependsOnSelectors {
		return last
	}
	if next.watch.equal(next.read) {
		next.watch = next.read // one list of namespaces serves both
	}

	// Permissions turn stale before a change gets its version.
	s.markStaleLocked(link)
	if changed && s.handedOut {
		if addition := s.additionLocked(link.Cluster, last, &next); addition != nil {
			next.additions = append(slices.Clip(last.additions), addition)
		} else {
			next.since, next.additions, next.answered = s.caller.checker.cache.Clock().Tick(), nil, false
		}
	}
	next.answered = next.answered || next.cause == ""
	s.replaceLocked(link, new(next))
	return s.entries[link]
}

// additionLocked reserves the versions for the objects that new grants add. It returns nil for a change of rights.
func (s *decisionSet) additionLocked(cluster *store.Cluster, last, next *publication) *Addition {
	if s.attrs.hasSelectors() || !last.completes(next) {
		return nil
	}
	c, count := s.caller.checker, spareVersions
	if t := c.cache.Find(s.attrs.Resource); t != nil {
		count += t.Store.Usage(cluster).Objects
	}
	if !c.versions.AllowN(time.Now(), count) {
		return nil
	}
	end := c.cache.Clock().Reserve(count)
	return &Addition{Cluster: cluster, First: end - int64(count) + 1, Last: end, before: last.read}
}

// replaceLocked sets a member's entry, or deletes it for nil.
func (s *decisionSet) replaceLocked(link *cache.Member, next *publication) {
	if last := s.entries[link]; last != nil && last.hub != hubAllows {
		s.withheld--
	}
	if next == nil {
		delete(s.entries, link)
		return
	}
	s.entries[link] = next
	if next.hub != hubAllows {
		s.withheld++
	}
}

// pruneLocked drops the entries of removed members. A watch can then no longer tell which of their deletions
// it may show, so a client that was allowed any of their objects must list again.
func (s *decisionSet) pruneLocked() {
	members := s.caller.checker.cache.Members()
	if s.members == members {
		return
	}
	s.members = members
	for link, last := range s.entries {
		if members.Get(link.Name) != link {
			s.replaceLocked(link, nil)
			s.markStaleLocked(link)
			if last.since != 0 || !last.read.empty() || !last.watch.empty() {
				s.minSince = s.caller.checker.cache.Clock().Tick()
			}
		}
	}
}

func (s *decisionSet) markStaleLocked(link *cache.Member) {
	for check := range s.checks {
		check.markStaleLocked(link)
	}
}

// Added reports whether an Addition has given one of a caller's watches a version for an object of a member.
// The object then had the state that it had just before that version.
func (c *Checker) Added(identity Identity, link *cache.Member, version int64) bool {
	c.mu.Lock()
	who := c.callers[identity]
	c.mu.Unlock()
	if who == nil {
		return false
	}
	who.mu.Lock()
	defer who.mu.Unlock()
	for _, set := range who.sets {
		if p := set.entries[link]; p != nil && slices.ContainsFunc(p.additions, func(a *Addition) bool { return a.First <= version && version <= a.Last }) {
			return true
		}
	}
	return false
}
