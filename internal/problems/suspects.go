package problems

import (
	"cmp"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/problems/rules"
)

// examineAfter spares decoding the pods that are in order again by then. It is a part of rules.Settle.
const examineAfter = rules.Settle * 3 / 4

type suspectKey struct {
	feed            *feed
	namespace, name string
}

// suspect is an object that may be troubled.
type suspect struct {
	entry *store.Entry
	isPod bool
	// seen is when it became one, or has last changed after it was examined. initial means that a first list has brought that state.
	seen    time.Time
	initial bool
	// found is what the rules have found, in this state if examined is set. unreadable means that they could not tell.
	found                *rules.Suspect
	examined, unreadable bool
}

// observe takes one change. It is the only work that most changes cause.
func (c *cluster) observe(t *feed, before, after *store.Entry, now time.Time) {
	e, u := cmp.Or(after, before), &c.follower.scratch
	troubled := false
	if after != nil {
		u.Unpack(&after.Object)
		troubled = t.MayBeTroubled(u)
	}
	if before == nil && t.Resource.Kind == "APIService" && !c.isFirstList(t) { // a CRD in a new group or version makes one
		c.member.Link.Probe()
	}
	if t.is("pods") {
		c.services.notePod(before, after, u)
	} else if c.changed = c.changed || len(c.suspects) > 0; t.is("services") { // rules read some objects that are in order
		if c.services.note(e, after != nil && !troubled, u) {
			return
		}
	}
	c.setSuspect(t, e, troubled, now)
}

func (c *cluster) setSuspect(t *feed, e *store.Entry, troubled bool, now time.Time) {
	key := suspectKey{t, e.Namespace(), e.Name()}
	s := c.suspects[key]
	switch {
	case !troubled && s == nil:
		return
	case !troubled:
		delete(c.suspects, key)
		c.changed = c.changed || s.found != nil || s.unreadable
		return
	case s == nil:
		s = &suspect{seen: now, initial: c.isFirstList(t), isPod: t.is("pods")}
		c.suspects[key] = s
	case s.examined:
		s.seen, s.initial = now, c.isFirstList(t)
	}
	s.entry, s.examined = e, false
	c.examineBy(s.examineAt())
}

func (c *cluster) isFirstList(t *feed) bool { return !c.started || t.isListing(c.member.Cluster) }

func (s *suspect) examineAt() time.Time {
	if !s.isPod || s.initial || s.found != nil {
		return s.seen
	}
	return s.seen.Add(examineAfter)
}

func (c *cluster) examineBy(at time.Time) { c.examineDue = earlier(c.examineDue, at) }

// mustExamine reports whether a suspect is due. Most have gone by the time that was noted for them.
func (c *cluster) mustExamine(now time.Time) bool {
	if c.examineDue.IsZero() || now.Before(c.examineDue) {
		return false
	}
	c.examineDue = time.Time{}
	for _, s := range c.suspects {
		if !s.examined {
			c.examineBy(s.examineAt())
		}
	}
	return !c.examineDue.IsZero() && !now.Before(c.examineDue)
}

// examine runs the rules on the suspects that are due, and returns what counts of all.
func (c *cluster) examine(now time.Time) (found []*rules.Suspect, unreadable int) {
	for key, s := range c.suspects {
		t := key.feed
		if at := s.examineAt(); !s.examined && at.After(now) {
			c.examineBy(at)
			continue
		} else if !s.examined {
			last := s.found
			var err error
			if s.found, err = t.Examine(&s.entry.Object, &c.follower.scratch, c.podsIn(key.namespace)); s.found != nil {
				s.found.Initial = s.initial
				s.found.Follow(last, s.seen)
			}
			s.examined, s.unreadable = true, err != nil
		}
		if s.found != nil {
			s.found.KnownUntil = time.Time{}
			if status := t.gaps[c.member.Cluster]; status.State == fleet.Stale {
				s.found.KnownUntil = status.Since
			}
		}
		switch {
		case s.unreadable:
			unreadable++
		case s.found == nil || s.found.Over(now):
			delete(c.suspects, key)
		case c.reads(t):
			found = append(found, s.found)
		}
	}
	return found, unreadable
}
