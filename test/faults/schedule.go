package faults

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

const (
	// longHold outlasts the time in which the gateway must notice a fault.
	longHold = 22 * time.Second
	// lightHold outlasts a Retry-After.
	lightHold = 1500 * time.Millisecond
)

// fault is a kind of fault with its target.
type fault struct {
	kind
	// site is nil for a fault of the gateway or its clients.
	site   *site
	random *rand.Rand
}

func (b fault) cluster() string {
	if b.site == nil {
		return ""
	}
	return b.site.name
}

func (b fault) String() string {
	if b.site == nil {
		return b.name
	}
	return b.site.name + " " + b.name
}

// round is faults that are in place together.
type round struct {
	faults []fault
	hold   time.Duration
}

func (r round) String() string { return fmt.Sprintf("%q for %s", r.faults, r.hold.Round(time.Second)) }

// shortened returns the round for a light run, which has the time for no long fault but a lasting one.
func (r round) shortened() round {
	if !slices.ContainsFunc(r.faults, func(b fault) bool { return b.length == lasting }) {
		r.hold = min(r.hold, lightHold)
	}
	return r
}

// schedule yields every kind of fault once in a seeded order, and then shuffles again.
type schedule struct {
	random  *rand.Rand
	sites   []*site
	pending []kind
	// pass counts from 1, and goes up each time that every kind has been used.
	pass int
}

func newSchedule(seed uint64, sites []*site) *schedule {
	s := &schedule{random: rand.New(rand.NewPCG(seed, 0)), sites: sites}
	s.shuffle()
	return s
}

func (s *schedule) shuffle() {
	s.pending, s.pass = catalogue(), s.pass+1
	s.random.Shuffle(len(s.pending), func(i, j int) { s.pending[i], s.pending[j] = s.pending[j], s.pending[i] })
	if s.pass == 1 {
		slices.SortStableFunc(s.pending, func(a, b kind) int { return cmp.Compare(a.turn(), b.turn()) })
	}
}

// turn orders the first pass, which may be the only one. What a fault excuses outlasts its round, so those
// that excuse least come first. A lasting fault is followed by a subtle one, which can share its long round.
func (k kind) turn() int {
	return slices.Index([]bool{
		k.length != lasting && k.excuses == 0, k.excuses == history.Lists, k.length == lasting, k.length == subtle, true,
	}, true)
}

// next returns two faults where they have different targets, and otherwise one. At least one
// cluster is always left alone.
func (s *schedule) next() round {
	r := round{hold: between(s.random, time.Second, 5*time.Second)}
	for len(r.faults) < 2 && len(s.pending) > 0 {
		k, free := s.pending[0], []*site{nil}
		if k.ways != nil {
			free = slices.DeleteFunc(slices.Clone(s.sites), func(site *site) bool { return !slices.Contains(k.ways, site.way) })
		}
		if len(r.faults) > 0 {
			free = slices.DeleteFunc(free, func(site *site) bool { return site == r.faults[0].site })
		}
		if len(free) == 0 {
			break
		}
		s.pending = s.pending[1:]
		r.faults = append(r.faults, fault{k, pick(s.random, free), rand.New(rand.NewPCG(s.random.Uint64(), 0))})
		if k.length == lasting || k.length == subtle && s.random.IntN(3) == 0 {
			r.hold = longHold
		}
	}
	if len(s.pending) == 0 {
		s.shuffle()
	}
	// Other faults need the gateway, so its own come last and are healed first.
	if r.faults[0].site == nil {
		slices.Reverse(r.faults)
	}
	return r
}
