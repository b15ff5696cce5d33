package history

import (
	"slices"
	"strings"
	"testing"
	"time"
)

const second = time.Second

func at(seconds time.Duration) Span { return Span{seconds * second, seconds * second} }

func flags(cluster string) Key { return Key{"configmaps", cluster, "shop", "flags"} }

func seen(cluster string, stamp Stamp, version int64) Object {
	return Object{Key: flags(cluster), Stamp: stamp, Version: version}
}

// sound returns a history that keeps every promise. East's object is written directly at 10 s and
// 20 s. West's is written through the gateway at 30 s, and deleted at 200 s. West is cut off from
// 50 s to 150 s, and changes at 60 s. Alice may read east until 100 s.
func sound() *History {
	east, west := flags("east"), flags("west")
	right := Key{Bindings, "east", "shop", "alice"}
	all, alice := Scope{Resource: "configmaps"}, Scope{Resource: "configmaps", User: "alice"}
	session := func(client string) Session {
		return Session{
			Listing: Listing{Client: client, Scope: all, Span: at(5), Versions: []int64{102}, Objects: []Object{seen("east", 1, 101), seen("west", 2, 102)}},
			Events: []Event{
				{Modified, seen("east", 3, 103), 10 * second}, {Modified, seen("east", 4, 104), 20 * second},
				{Modified, seen("west", 5, 105), 30 * second}, {Modified, seen("west", 6, 106), 149 * second},
				{Deleted, seen("west", 6, 107), 200 * second},
			},
			Through: 107, Prompt: true,
		}
	}
	direct := func(k Key, stamp Stamp, s Span) Write {
		return Write{Span: s, Key: k, Stamp: stamp, Direct: true, Outcome: Acknowledged}
	}
	end := func() map[Key]Object { return byKey([]Object{seen("east", 4, 0)}) }
	h := &History{
		Bounds: Bounds{Wait: 2 * second, Notice: 10 * second, Revocation: 10 * second, Grace: 300 * second, Slack: second},
		Faults: []Fault{{"cut", "west", Disconnects, Span{50 * second, 150 * second}, Lists}},
		Changes: []Change{
			{Key: right, Stamp: 1}, {Key: east, Stamp: 1}, {Key: west, Stamp: 2},
			{Key: east, Stamp: 3, At: 10 * second}, {Key: east, Stamp: 4, At: 20 * second}, {Key: west, Stamp: 5, At: 30 * second},
			{Key: west, Stamp: 6, At: 60 * second}, {Key: right, At: 100 * second}, {Key: west, At: 200 * second},
		},
		Writes: []Write{
			direct(east, 1, at(0)), direct(west, 2, at(0)), direct(east, 3, at(10)), direct(east, 4, at(20)),
			{Span: at(30), Key: west, Stamp: 5, Outcome: Acknowledged, Reads: []Read{{at(31), "get", 5}}},
			direct(west, 6, at(60)),
			{Span: at(200), Key: west, Outcome: Acknowledged, Reads: []Read{{at(201), "list", 0}}},
		},
		Listings: []Listing{
			{Client: "pager", Scope: all, Span: at(25), Versions: []int64{104, 104}, Objects: []Object{seen("east", 4, 104), seen("west", 2, 102)}},
			{Client: "pager", Scope: all, Span: at(90), Versions: []int64{105}, Objects: []Object{seen("east", 4, 104), seen("west", 5, 105)}, Gaps: map[string]string{"west": Stale}},
			{Client: "alice", Scope: alice, Span: at(105), Versions: []int64{105}, Objects: []Object{seen("east", 4, 104)}},
		},
		Sessions: []Session{session("first"), session("second")},
		Requests: []Request{{"pager", Span{90 * second, 92 * second}}},
		Successes: []Success{
			{Command: "wait", Span: at(40), Claims: []Object{seen("west", 5, 0)}, Live: true},
			{Command: "label", Span: at(65), Claims: []Object{seen("east", 4, 0), seen("west", 5, 0)}},
		},
		Settlements: []Settlement{{Client: "informer", At: 210 * second, Got: end(), Want: end()}},
		Registry:    []RegistryStep{{"secret", "", 0, 0, 1, Acknowledged}, {"secret", "", second, 1, 2, Unknown}, {"secret", "", 9 * second, 1, 3, Acknowledged}},
	}
	addGentleLoad(h)
	return h
}

func TestSoundHistoryKeepsEveryPromise(t *testing.T) {
	for _, v := range Judge(sound()) {
		if v.Broken > 0 || v.Judged == 0 {
			t.Errorf("%s: judged %d, and found %q", v.Promise, v.Judged, v.Violations)
		}
	}
}

func TestRemovedClusterComesBackWithoutItsLabels(t *testing.T) {
	for effect, want := range map[Effect]int{Removes: 0, Wipes: 1} {
		h := sound()
		h.Faults = append(h.Faults, Fault{"gone", "west", effect, Span{199 * second, 203 * second}, Everything})
		h.Changes = append(h.Changes, Change{Key: flags("west"), Stamp: 7, At: 202 * second})
		h.Sessions[0].Events = append(h.Sessions[0].Events, Event{Added, seen("west", 7, 108), 202 * second})
		h.Sessions[1].Production, h.Sessions[0].Through, h.Sessions[1].Through = true, 108, 108
		if v := newChecker(h).checkWatch(); v.Broken != want {
			t.Errorf("after a fault of effect %v, found %q; want %d violations", effect, v.Violations, want)
		}
	}
}

func TestEachCheckerCatchesPlantedViolations(t *testing.T) {
	everySession := func(h *History, change func(*Session)) {
		for i := range h.Sessions {
			change(&h.Sessions[i])
		}
	}
	dropFirstEvent := func(s *Session) { s.Events = s.Events[1:] }
	for _, tc := range []struct {
		promise, name, want string
		plant               func(h *History)
	}{
		{"watch", "swapped events", "after version 104", func(h *History) { slices.Reverse(h.Sessions[0].Events[:2]) }},
		{"watch", "repeated state", "twice", func(h *History) { everySession(h, func(s *Session) { s.Events[1].Stamp = 3 }) }},
		{"watch", "added twice", "which it held", func(h *History) { everySession(h, func(s *Session) { s.Events[0].Type = Added }) }},
		{"watch", "one client misses an event", "first missed", func(h *History) { dropFirstEvent(&h.Sessions[0]) }},
		{"watch", "all clients miss an event", "never got stamp 3", func(h *History) { everySession(h, dropFirstEvent) }},
		{"watch", "state goes back", "no later state", func(h *History) { everySession(h, func(s *Session) { s.Events[1].Stamp = 1 }) }},
		{"watch", "one version, two contents", "and another client", func(h *History) { h.Sessions[1].Events[0].Defaults = "{}" }},
		{"watch", "informer keeps a deleted object", "not converged", func(h *History) { h.Settlements[0].Got[flags("west")] = seen("west", 6, 0) }},

		{"snapshot", "pages of two versions", "pages of the versions", func(h *History) { h.Listings[0].Versions[1]++ }},
		{"snapshot", "later object on a page", "in a list of version 104", func(h *History) { h.Listings[0].Objects[1] = seen("west", 5, 105) }},
		{"snapshot", "earlier object on a page", "not stamp 4", func(h *History) { h.Listings[0].Objects[0] = seen("east", 3, 103) }},
		{"snapshot", "skipped row", "is absent", func(h *History) { h.Listings[0].Objects = h.Listings[0].Objects[1:] }},
		{"snapshot", "repeated row", "twice", func(h *History) { h.Listings[0].Objects[1] = h.Listings[0].Objects[0] }},

		{"read your writes", "old state", "showed stamp 2", func(h *History) { h.Writes[4].Reads[0].Stamp = 2 }},
		{"read your writes", "missing object", "showed stamp 0", func(h *History) { h.Writes[4].Reads[0].Stamp = 0 }},
		{"read your writes", "deleted object", "showed stamp 6", func(h *History) { h.Writes[6].Reads[0].Stamp = 6 }},

		{"no silent gaps", "no warning", "without a warning", func(h *History) { h.Listings[1].Gaps = nil }},
		{"no silent gaps", "cluster left out", "stamp 0 of", func(h *History) { h.Listings[0].Objects = h.Listings[0].Objects[:1] }},
		{"no silent gaps", "allowed cluster left out", "alice was shown stamp 0", func(h *History) { h.Listings[2].Span, h.Listings[2].Objects = at(80), nil }},
		{"no silent gaps", "stale objects dropped", "last known", func(h *History) { h.Listings[1].Objects = h.Listings[1].Objects[:1] }},
		{"no silent gaps", "incomplete strict list", "strict list", func(h *History) { h.Listings[1].Strict = true }},
		{"no silent gaps", "invented state", "never held", func(h *History) { h.Listings[1].Objects[1].Stamp = 4 }},
		{"no silent gaps", "deleted because unreachable", "still held", func(h *History) { h.Sessions[0].Events[3].Type = Deleted }},

		{"isolation", "list waits for a dead member", "waited 20s", func(h *History) { h.Requests[0].End = 110 * second }},
		{"isolation", "event held up", "after 9s", func(h *History) { h.Sessions[0].Events[1].At += 9 * second }},

		{"right object", "other cluster", "was meant for", func(h *History) { h.Writes[4].Cluster = "east" }},
		{"right object", "bare name", "was meant for", func(h *History) { h.Writes[4].Cluster = "" }},
		{"right object", "write to a namesake", "meant for the UID", func(h *History) { h.Changes[4].UID, h.Writes[4].UID = "meant", "meant" }},
		{"right object", "deletion of a namesake", "nobody had asked", func(h *History) { h.Changes[4].UID, h.Writes[6].UID = "meant", "meant" }},
		{"right object", "applied twice", "second time", func(h *History) { h.Changes = slices.Insert(h.Changes, 5, h.Changes[5]) }},
		{"right object", "refused and applied", "was refused", func(h *History) { h.Writes[4].Outcome = Refused }},
		{"right object", "acknowledged and lost", "reached no member", func(h *History) { h.Changes = slices.Delete(h.Changes, 5, 6) }},
		{"right object", "deletion in the other cluster", "nobody had asked", func(h *History) { h.Writes[6].Cluster = "east" }},

		{"no wider rights", "other cluster listed", "alice listed", func(h *History) { h.Listings[2].Objects[0] = seen("west", 5, 105) }},
		{"no wider rights", "list after revocation", "alice listed", func(h *History) { h.Listings[2].Span = at(112) }},
		{"no wider rights", "other cluster watched", "alice watched", func(h *History) { h.Sessions[0].User = "alice"; h.Sessions[0].Objects = nil }},
		{"no wider rights", "write", "alice wrote", func(h *History) { h.Writes[4].User = "alice" }},
		{"no wider rights", "past after revocation", "alice recalled", func(h *History) {
			h.Recalls = []Recall{{Inquiry: Inquiry{Span: at(112)}, Scope: h.Listings[2].Scope, At: 25 * second, Objects: h.Listings[2].Objects}}
		}},
		{"no wider rights", "list after the grace", "alice listed", func(h *History) {
			h.Faults[0] = Fault{"cut", "east", Disconnects, Span{50 * second, 500 * second}, Lists}
			h.Listings[2].Span = at(412)
		}},

		{"durable registry", "acknowledged write lost", "after stamp 1", func(h *History) { h.Registry[2].Read = 0 }},

		{"no false success", "wait on an old state", `"wait" succeeded`, func(h *History) { h.Successes[0].Span = at(61) }},
		{"no false success", "wait for a deletion that never came", "were absent", func(h *History) { h.Successes[0].Claims[0].Stamp = 0 }},
		{"no false success", "command on a stale cluster", `"label" succeeded`, func(h *History) { h.Successes[1].Span = at(90) }},
		{"no false success", "command skips a cluster", "were absent", func(h *History) { h.Successes[1].Claims[1].Stamp = 0 }},
	} {
		t.Run(tc.promise+"/"+tc.name, func(t *testing.T) {
			h := sound()
			tc.plant(h)
			verdicts := Judge(h)
			v := verdicts[slices.IndexFunc(verdicts, func(v Verdict) bool { return v.Promise == tc.promise })]
			if found := strings.Join(v.Violations, "\n"); !strings.Contains(found, tc.want) {
				t.Errorf("the checker found %q, want %q", found, tc.want)
			}
		})
	}
}
