package history

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func call(start time.Duration, purpose Purpose, code int) Call {
	c := Call{Span: Span{start, start}, Question: Question{Cluster: "east", Purpose: purpose, Resource: "configmaps"}, Code: code}
	if code == 429 {
		c.RetryAfter = second
	}
	return c
}

// repeat adds n calls, with a pause before each but the first.
func repeat(h *History, n int, pause time.Duration, first Call) {
	for i := range time.Duration(n) {
		next := first
		next.Span = Span{first.Start + i*pause, first.End + i*pause}
		h.Calls = append(h.Calls, next)
	}
}

func watch(start, end time.Duration) Call {
	c := call(start*second, Watch, 200)
	c.End = end * second
	return c
}

func widgets(calls ...Call) []Call {
	for i := range calls {
		calls[i].Resource, calls[i].Custom = "widgets", true
	}
	return calls
}

// addGentleLoad gives a history calls that keep promise 10. East is listed once, and its watch is cut
// at 300 s. It throttles watches from 400 s to 430 s. A review is renewed every 10 s.
func addGentleLoad(h *History) {
	h.Bounds.Load = Load{Budget: Rate{PerSecond: 10, Burst: 20}, Checks: Rate{PerSecond: 1, Burst: 5}, Renewal: 1}
	h.Faults = append(h.Faults, Fault{Name: "watches cut", Cluster: "east", Span: Span{300 * second, 308 * second}})
	h.Throttles = []Throttle{{"east", Span{400 * second, 430 * second}, second}}
	h.Calls = []Call{call(0, FullList, 200), call(0, Page, 200), watch(0, 300), call(300*second, MetadataList, 200), watch(301, 400), watch(431, 600)}
	for _, start := range []time.Duration{400, 401, 402, 403, 404, 405, 406, 407, 409, 413, 421} {
		h.Calls = append(h.Calls, call(start*second, Watch, 429))
	}
	repeat(h, 60, 10*second, call(second, Review, 201))
	repeat(h, 120, 5*second, call(0, Probe, 200))
	h.Streams = []Stream{{Client: "alice", Span: Span{290 * second, 320 * second}}}
}

// Each case is a violation, and then the same calls beside a fault that does or does not excuse them.
func TestLoadCheckerCatchesPlantedViolationsUnlessTheyAreExcused(t *testing.T) {
	add := func(calls ...Call) func(*History) {
		return func(h *History) { h.Calls = append(h.Calls, calls...) }
	}
	for _, tc := range []struct {
		name, want string
		at         time.Duration
		excuse     Excuse // zero if there is none
		plant      func(*History)
	}{
		{"second burst", "past 10 a second", 500, FreshStart, func(h *History) { repeat(h, 55, 0, call(500*second, Review, 201)) }},
		{"third burst", "past 10 a second", 500, 0, func(h *History) { repeat(h, 65, 0, call(500*second, Review, 201)) }},
		{"steady excess", "past 10 a second", 500, 0, func(h *History) { repeat(h, 600, second/12, call(500*second, MetadataList, 200)) }},
		{"flood of checks", "past 1 a second", 500, 0, func(h *History) { repeat(h, 40, second/4, call(500*second, Check, 200)) }},
		{"early watch", "after a Retry-After of 1s", 413, FreshStart, add(call(413*second+second/10, Watch, 429))},
		{"early review", "after a Retry-After of 1s", 505, FreshStart, add(call(505*second, Review, 429), call(505*second+second/2, Review, 201))},
		{"string of checks", "after a Retry-After of 1s", 505, FreshStart, func(h *History) { repeat(h, 4, second/10, call(505*second, Check, 429)) }},
		{"load rises", "rose to", 410, FreshStart, func(h *History) { repeat(h, 40, second/3, call(403*second, MetadataList, 200)) }},
		{"load stays", "did not fall", 410, FreshStart, func(h *History) { repeat(h, 14, second, call(415*second, MetadataList, 429)) }},
		{"list after a cut", "had no cause", 300, Lists, add(call(300*second, FullList, 200))},
		{"list after a throttled watch", "had no cause", 425, Lists, add(call(425*second, FullList, 200))},
		{"list after a throttled page", "had no cause", 505, Lists, add(
			call(500*second, Watch, 410), call(501*second, FullList, 200), call(502*second, Page, 429), call(505*second, FullList, 200))},
		{"list after a young watch of a built-in type", "had no cause", 505, Lists, add(
			call(500*second, Watch, 410), call(501*second, FullList, 200), watch(501, 504), call(505*second, FullList, 200))},
		{"list after an old watch of a custom type", "had no cause", 520, Lists, add(widgets(call(500*second, FullList, 200), watch(501, 519), call(520*second, FullList, 200))...)},
		{"storm of reviews", "rose from 1 to 11", 300, Reviews, func(h *History) { repeat(h, 10, second/2, call(300*second, Review, 201)) }},
		{"restricted watch ends", "although no right had changed", 320, Streams, func(h *History) { h.Streams[0].Cluster, h.Streams[0].Broken = "east", "410" }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			during := Span{(tc.at - 1) * second, (tc.at + 1) * second}
			for name, other := range map[string]Fault{
				"no fault":                   {},
				"an excuse":                  {Cluster: "east", Span: during, Excuses: Everything},
				"an excuse from the gateway": {Span: during, Excuses: tc.excuse},
				"every other excuse":         {Cluster: "east", Span: during, Excuses: Everything &^ tc.excuse},
				"a fault in west":            {Cluster: "west", Span: during, Excuses: Everything},
				"an earlier fault":           {Cluster: "east", Span: at(tc.at - 25), Excuses: Everything},
			} {
				h := sound()
				h.Faults = append(h.Faults, other)
				tc.plant(h)
				found := strings.Join(newChecker(h).checkBoundedLoad().Violations, "\n")
				if want := tc.excuse == 0 || !strings.HasPrefix(name, "an excuse"); strings.Contains(found, tc.want) != want {
					t.Errorf("beside %s the checker found %q; want %q to be %t", name, found, tc.want, want)
				}
			}
		})
	}
}

func TestLoadCheckerAllowsWhatHasACause(t *testing.T) {
	for name, plant := range map[string]func(*History){
		"a list after a 410, a refused first page and a failed later one": func(h *History) {
			h.Calls = append(h.Calls, call(500*second, Watch, 410), call(501*second, FullList, 429), call(502*second, FullList, 200),
				call(503*second, Page, 0), call(504*second, FullList, 200))
		},
		"a list after a young watch of a custom type": func(h *History) {
			h.Calls = append(h.Calls, widgets(call(500*second, FullList, 200), watch(501, 504), call(505*second, FullList, 200))...)
		},
		"a list of a type that has left the cache": func(h *History) { h.Calls = append(h.Calls, call(700*second, FullList, 200)) },
		"reviews that crossed a 429": func(h *History) {
			repeat(h, 2, time.Millisecond, call(505*second, Review, 429))
		},
		"probes before their Retry-After": func(h *History) { repeat(h, 3, second/2, call(505*second, Probe, 429)) },
		"calls that a silent network has held back": func(h *History) {
			h.Faults = append(h.Faults, Fault{Cluster: "east", Effect: Disconnects, Span: Span{480 * second, 501 * second}})
			repeat(h, 200, 0, call(500*second, MetadataList, 200))
		},
		"a watch of the fleet that another cluster's change has ended": func(h *History) {
			h.Faults = append(h.Faults, Fault{Cluster: "west", Span: at(315), Excuses: Streams})
			h.Streams = slices.Insert(h.Streams, 0, Stream{Span: at(320), Broken: "410"})
		},
	} {
		h := sound()
		plant(h)
		if v := newChecker(h).checkBoundedLoad(); v.Broken > 0 {
			t.Errorf("%s: found %q", name, v.Violations)
		}
	}
}
