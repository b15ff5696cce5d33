package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

// longHold outlasts the time in which the gateway must notice a fault.
const longHold = 22 * time.Second

// blow is a kind of fault with its target.
type blow struct {
	kind
	// site is nil for a fault of the gateway or its clients.
	site *site
	dice *rand.Rand
}

func (b blow) cluster() string {
	if b.site == nil {
		return ""
	}
	return b.site.name
}

func (b blow) String() string {
	if b.site == nil {
		return b.name
	}
	return b.site.name + " " + b.name
}

// round is faults that are in place together.
type round struct {
	blows []blow
	hold  time.Duration
}

func (r round) String() string { return fmt.Sprintf("%q for %s", r.blows, r.hold.Round(time.Second)) }

// schedule deals every kind of fault once in a seeded order, and then shuffles again.
type schedule struct {
	dice  *rand.Rand
	sites []*site
	deck  []kind
	// decks is the number of the deck that is being dealt.
	decks int
}

func newSchedule(seed uint64, sites []*site) *schedule {
	s := &schedule{dice: rand.New(rand.NewPCG(seed, 0)), sites: sites}
	s.shuffle()
	return s
}

func (s *schedule) shuffle() {
	s.deck, s.decks = catalogue(), s.decks+1
	s.dice.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
}

// next returns two faults where they have different targets, and otherwise one. At least one
// cluster is always left alone.
func (s *schedule) next() round {
	r := round{hold: between(s.dice, time.Second, 5*time.Second)}
	for len(r.blows) < 2 && len(s.deck) > 0 {
		k, free := s.deck[0], []*site{nil}
		if k.ways != nil {
			free = slices.DeleteFunc(slices.Clone(s.sites), func(site *site) bool { return !slices.Contains(k.ways, site.way) })
		}
		if len(r.blows) > 0 {
			free = slices.DeleteFunc(free, func(site *site) bool { return site == r.blows[0].site })
		}
		if len(free) == 0 {
			break
		}
		s.deck = s.deck[1:]
		r.blows = append(r.blows, blow{k, pick(s.dice, free), rand.New(rand.NewPCG(s.dice.Uint64(), 0))})
		if k.subtle && s.dice.IntN(3) == 0 {
			r.hold = longHold
		}
	}
	if len(s.deck) == 0 {
		s.shuffle()
	}
	// Other faults need the gateway, so it goes down last and comes back first.
	if r.blows[0].effect == history.Downs {
		slices.Reverse(r.blows)
	}
	return r
}
