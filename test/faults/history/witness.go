package history

import (
	"slices"
	"sort"
	"time"
)

// grain is by how much the gateway's stamp of an instant may differ from the run's, through rounding.
const grain = time.Millisecond

// vantage is what one replica shows of a resource in a cluster.
type vantage struct{ replica, resource, cluster string }

// witness is what one prompt watcher saw of one cluster.
//
// A replica takes a change after its write was sent, and before its watcher receives it. So those two times bound the
// instant under which it may be recorded, however slow the machine is.
type witness struct {
	client string
	// live lasts from the end of the list to the last event of any cluster.
	live   Span
	listed map[Key]Object
	events []Event
	// earliest holds the time before which the replica cannot have taken each event.
	earliest []time.Duration
	// places holds those of each object's events.
	places map[Key][]int
}

func (c *pastChecker) newWitness(s *Session, cluster string) *witness {
	w := &witness{client: s.Client, live: Span{s.End, s.Events[len(s.Events)-1].At}, listed: map[Key]Object{}, places: map[Key][]int{}}
	for _, o := range s.Objects {
		if o.Cluster == cluster {
			w.listed[o.Key], w.places[o.Key] = o, nil
		}
	}
	var earliest time.Duration
	for _, e := range s.Events {
		if e.Cluster == cluster {
			earliest = max(earliest, c.sent(e))
			w.places[e.Key] = append(w.places[e.Key], len(w.events))
			w.events, w.earliest = append(w.events, e), append(w.earliest, earliest)
		}
	}
	return w
}

// sent returns a time before which nothing had caused an event.
func (c *pastChecker) sent(e Event) time.Duration {
	written := c.writes[e.Stamp].Start
	// A fault can delete an object without a request.
	if e.Type != Deleted || c.suffered(e.Cluster, Span{written, e.At}) {
		return written
	}
	first := e.At
	for _, w := range c.deletionsOf(e.Key, e.Stamp, e.At) {
		first = min(first, w.Start)
	}
	return max(written, first)
}

// taken returns the least and the greatest number of the events that the replica can have taken by an instant.
func (w *witness) taken(at time.Duration) (least, most int) {
	return sort.Search(len(w.events), func(i int) bool { return w.events[i].At > at-grain }),
		sort.Search(len(w.events), func(i int) bool { return w.earliest[i] > at+grain })
}

// state returns the wanted objects after some of the events, without their versions.
func (w *witness) state(events int, wanted func(Object) bool) map[Key]Object {
	state := map[Key]Object{}
	for k, places := range w.places {
		o, exists := w.listed[k]
		if i, _ := slices.BinarySearch(places, events); i > 0 {
			last := w.events[places[i-1]]
			o, exists = last.Object, last.Type != Deleted
		}
		if o.Version = 0; exists && wanted(o) {
			state[k] = o
		}
	}
	return state
}

// testify has the watchers of a cluster judge a claim about a span. The function differs says how the claim departs
// from what one of them saw, or is empty.
//
// Any replica that ran may have been the recorder, and the replicas take a change at different times. So one watcher
// can confirm the claim, and it takes one on each running replica to refute it.
func (c *pastChecker) testify(resource, cluster string, of Span, differs func(*witness) string) (confirmed bool, refutation string) {
	refutation = "no gateway was running then"
	undecided := false
	for _, replica := range c.replicas {
		if c.halted(replica, of) {
			continue
		}
		refuted := false
		for _, w := range c.witnesses[vantage{replica, resource, cluster}] {
			if !w.live.contains(of) {
				continue
			}
			difference := differs(w)
			if difference == "" {
				return true, ""
			}
			// A watch that ended too soon may have missed what the claim shows.
			if _, most := w.taken(of.End); most < len(w.events) {
				refuted, refutation = true, difference+", as "+w.client+" saw it"
			}
		}
		undecided = undecided || !refuted
	}
	if undecided {
		return false, ""
	}
	return false, refutation
}

// halted reports whether a replica's process did not run at some moment of a span.
func (c *pastChecker) halted(replica string, during Span) bool {
	return slices.ContainsFunc(c.Outages, func(o Outage) bool {
		return o.Replica == replica && (o.Loss == Killed || o.Loss == Stopped || o.Loss == Suspended) && o.overlaps(during)
	})
}
