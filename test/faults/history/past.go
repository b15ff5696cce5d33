package history

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Past is what a gateway that records changes has said about earlier times.
type Past struct {
	// RecordedFrom is an instant by which recording had begun.
	RecordedFrom time.Duration
	Recalls      []Recall
	Accounts     []Account
}

// Inquiry is a request about the past, up to its last page.
type Inquiry struct {
	Span
	// Replica was asked, in a run that names its replicas.
	Replica string
	// Code is 200 for any success, and zero without an answer.
	Code    int
	Message string
	// Gaps are those of all its pages.
	Gaps fleet.Gaps
}

// Recall is a list or a get of an earlier instant. A get that found nothing has succeeded.
type Recall struct {
	Inquiry
	Scope
	At time.Duration
	// Only is the object of a get, and zero for a list.
	Only Key
	// Objects have their members' own versions.
	Objects []Object
}

func (r Recall) String() string {
	if r.Only != (Key{}) {
		return fmt.Sprintf("the get of %s as of %s, sent at %s,", r.Only, r.At, r.Start)
	}
	return fmt.Sprintf("the list of %+v as of %s, sent at %s,", r.Scope, r.At, r.Start)
}

// asksFor reports whether the answer has to hold an object, if that existed.
func (r Recall) asksFor(o Object) bool {
	return o.Resource == r.Resource && r.Selects(o) && (r.Only == Key{} || r.Only == o.Key)
}

// Account is the report of one resource's changes, as an administrator got it.
type Account struct {
	Inquiry
	Resource string
	// Of is the time that it covers. Clipped is how much earlier it was asked to begin, if it said that the record does not.
	Of      Span
	Clipped time.Duration
	Entries []Entry
}

func (a Account) String() string {
	return fmt.Sprintf("the report of %s from %s to %s, asked for at %s,", a.Resource, a.Of.Start, a.Of.End, a.Start)
}

// Entry is one change in an Account.
type Entry struct {
	Key
	Type EventType
	// Before and After are the object's stamps.
	Before, After Stamp
	At            time.Duration
	// Named means that it names a user as its author. User is empty for an administrator, as in a Write.
	Named bool
	User  string
}

func (e Entry) String() string {
	return fmt.Sprintf("%s %s from stamp %d to %d at %s", e.Type, e.Key, e.Before, e.After, e.At)
}

// JudgePast returns the verdicts on what a gateway said about the past, and on whether the run saw enough of that.
func JudgePast(h *History) []Verdict {
	c := newPastChecker(h)
	// The last check counts what the earlier ones have confirmed.
	return []Verdict{c.checkRecalls(), c.checkAnswers(), c.checkAccounts(), c.checkAuthors(), c.checkEnoughRecalled()}
}

// pastChecker is a history with what the checks of its Past share.
type pastChecker struct {
	*checker
	// replicas has one empty name in a run that names none.
	replicas, clusters []string
	writes             map[Stamp]Write
	// deletions are the requests that may have deleted each object.
	deletions map[Key][]Write
	witnesses map[vantage][]*witness

	// confirmed has a recall once for each cluster in which a watcher bore it out.
	confirmed []*Recall
	// due counts the clusters of recalls for which no fault explains a gap, and met those of them that were confirmed.
	due, met int
	// confirmedEntries counts those of accounts that a watcher bore out.
	confirmedEntries int
}

func newPastChecker(h *History) *pastChecker {
	c := &pastChecker{checker: newChecker(h), replicas: h.Replicas, writes: map[Stamp]Write{}, deletions: map[Key][]Write{}, witnesses: map[vantage][]*witness{}}
	if len(c.replicas) == 0 {
		c.replicas = []string{""}
	}
	clusters := map[string]bool{}
	for k := range c.timelines {
		clusters[k.Cluster] = true
	}
	c.clusters = slices.Sorted(maps.Keys(clusters))
	for _, w := range h.Writes {
		if w.Stamp != 0 {
			c.writes[w.Stamp] = w
		} else if w.Outcome != Refused {
			c.deletions[w.Key] = append(c.deletions[w.Key], w)
		}
	}
	for i := range h.Sessions {
		if s := &h.Sessions[i]; s.Prompt && s.whole() && len(s.Events) > 0 {
			for _, cluster := range c.clusters {
				at := vantage{s.Replica, s.Resource, cluster}
				c.witnesses[at] = append(c.witnesses[at], c.newWitness(s, cluster))
			}
		}
	}
	return c
}

// deletionsOf returns the requests that may have deleted the state with a stamp by some time.
func (c *pastChecker) deletionsOf(k Key, stamp Stamp, by time.Duration) []Write {
	return slices.DeleteFunc(slices.Clone(c.deletions[k]), func(w Write) bool {
		return w.Start > by || w.Outcome == Acknowledged && w.End < c.writes[stamp].Start
	})
}
