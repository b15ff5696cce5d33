package history

import (
	"fmt"
	"iter"
	"slices"
	"sort"
	"time"
)

// maxViolations bounds the violations that a verdict spells out.
const maxViolations = 10

// Verdict is one checker's finding.
type Verdict struct {
	Promise string
	// Judged counts the observations that could have broken the promise, and Broken those that did.
	Judged, Broken int
	// Violations describes the first of them.
	Violations []string
}

func (v *Verdict) violate(format string, args ...any) {
	v.Broken++
	if v.Broken <= maxViolations {
		v.Violations = append(v.Violations, fmt.Sprintf(format, args...))
	}
}

// Judge returns the verdicts on promises 1 to 10.
func Judge(h *History) []Verdict {
	c := newChecker(h)
	return []Verdict{
		c.checkWatch(), c.checkSnapshot(), c.checkReadYourWrites(), c.checkNoSilentGaps(),
		c.checkIsolation(), c.checkRightObject(), c.checkNoWiderRights(), c.checkDurableRegistry(), c.checkNoFalseSuccess(),
		c.checkBoundedLoad(),
	}
}

// checker is a history with the indexes that the checks share.
type checker struct {
	*History
	timelines map[Key]*timeline
	// warned holds, for each cluster, when lists named it as a gap.
	warned map[string][]Span
}

func newChecker(h *History) *checker {
	c := &checker{History: h, timelines: map[Key]*timeline{}, warned: map[string][]Span{}}
	for _, change := range h.Changes {
		t := c.timelines[change.Key]
		if t == nil {
			t = newTimeline()
			c.timelines[change.Key] = t
		}
		t.add(change)
	}
	for l := range c.listings() {
		for cluster := range l.Gaps {
			c.warned[cluster] = append(c.warned[cluster], l.Span)
		}
	}
	return c
}

// listings yields every list, those that began sessions too.
func (c *checker) listings() iter.Seq[*Listing] {
	return func(yield func(*Listing) bool) {
		for i := range c.Listings {
			if !yield(&c.Listings[i]) {
				return
			}
		}
		for i := range c.Sessions {
			if !yield(&c.Sessions[i].Listing) {
				return
			}
		}
	}
}

func (c *checker) timeline(k Key) *timeline {
	if t := c.timelines[k]; t != nil {
		return t
	}
	return newTimeline()
}

// fault returns the first fault during a span that is on the cluster or ends the gateway. If effects
// are given, it has one of them.
func (c *checker) fault(cluster string, during Span, effects ...Effect) (Fault, bool) {
	for _, f := range c.Faults {
		concerns := f.Effect == Downs || f.Cluster != "" && f.Cluster == cluster
		if concerns && during.overlaps(Span{f.Start, f.End + c.Bounds.Slack}) && (len(effects) == 0 || slices.Contains(effects, f.Effect)) {
			return f, true
		}
	}
	return Fault{}, false
}

func (c *checker) suffered(cluster string, during Span, effects ...Effect) bool {
	_, found := c.fault(cluster, during, effects...)
	return found
}

// calm reports whether the gateway could follow a cluster throughout a span, and said nothing else.
func (c *checker) calm(cluster string, during Span) bool {
	return !c.suffered(cluster, during) && !slices.ContainsFunc(c.warned[cluster], during.overlaps)
}

// timeline is the states of one object. The first is its absence before the run.
type timeline struct {
	changes []Change
	places  map[Stamp][]int // a restored member holds a stamp again
}

func newTimeline() *timeline {
	t := &timeline{places: map[Stamp][]int{}}
	t.add(Change{})
	return t
}

func (t *timeline) add(c Change) {
	t.places[c.Stamp] = append(t.places[c.Stamp], len(t.changes))
	t.changes = append(t.changes, c)
}

// find returns the first place of a stamp that is not before another place.
func (t *timeline) find(stamp Stamp, from int) (int, bool) {
	places := t.places[stamp]
	if i, _ := slices.BinarySearch(places, from); i < len(places) {
		return places[i], true
	}
	return 0, false
}

// place returns the place of the state at a time.
func (t *timeline) place(at time.Duration) int {
	return max(0, sort.Search(len(t.changes), func(i int) bool { return t.changes[i].At > at })-1)
}

// held reports whether the object had a stamp at some moment of a span.
func (t *timeline) held(stamp Stamp, during Span) bool {
	place, found := t.find(stamp, t.place(during.Start))
	return found && place <= t.place(during.End)
}

// existed reports whether the object was there at some moment of a span.
func (t *timeline) existed(during Span) bool {
	return slices.ContainsFunc(t.changes[t.place(during.Start):t.place(during.End)+1], func(c Change) bool { return c.Stamp != 0 })
}

func byKey(objects []Object) map[Key]Object {
	state := make(map[Key]Object, len(objects))
	for _, o := range objects {
		state[o.Key] = o
	}
	return state
}

// ApplyTo makes the change of an event in a copy.
func (e Event) ApplyTo(state map[Key]Object) {
	if e.Type == Deleted {
		delete(state, e.Key)
	} else {
		state[e.Key] = e.Object
	}
}

// Difference describes an object in which two states differ, or is empty.
func Difference(got, want map[Key]Object) string {
	for _, state := range []map[Key]Object{got, want} {
		for k := range state {
			if g, w := got[k], want[k]; g != w {
				return fmt.Sprintf("%s is %s, not %s", k, g.describe(), w.describe())
			}
		}
	}
	return ""
}

func (o Object) describe() string {
	if o.Stamp == 0 {
		return "absent"
	}
	return fmt.Sprintf("stamp %d%s at version %d", o.Stamp, o.Defaults, o.Version)
}

// progress follows one session through the timelines of its objects.
type progress struct {
	*checker
	places map[Key]int
	// unsure holds the objects whose last event may have shown their cluster's removal.
	unsure map[Key]bool
}

func (c *checker) follow(s *Session) progress {
	p := progress{c, map[Key]int{}, map[Key]bool{}}
	for _, o := range s.Objects {
		p.places[o.Key], _ = c.timeline(o.Key).find(o.Stamp, 0)
	}
	return p
}

// step moves an object to the first later state that an event can show, and returns its places
// before and after. If there is none, the object stays.
func (p progress) step(e Event) (from, to int, found bool) {
	stamp := e.Stamp
	if e.Type == Deleted {
		stamp = 0
	}
	from, t := p.places[e.Key], p.timeline(e.Key)
	to, found = t.find(stamp, from)
	// A removed cluster's objects go while they still exist, and may come back as they were.
	p.unsure[e.Key] = e.Type == Deleted && p.suffered(e.Cluster, Span{t.changes[from].At, e.At}, Removes)
	if !found || t.changes[to].At > e.At+p.Bounds.Slack || p.unsure[e.Key] {
		return from, from, false
	}
	p.places[e.Key] = to
	return from, to, true
}
