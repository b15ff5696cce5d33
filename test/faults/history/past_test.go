package history

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// The recalls of soundPast, by their instants.
const (
	recall15 = iota
	recall20
	recall35
	recall45
	recall55
	recall85
	recall105
)

// soundPast returns a history of two replicas whose past is true. Each write takes a second to reach the watcher of one,
// and two to reach that of the other. Stamps and the members' versions are equal.
//
// East's object is written at 10 s, 20 s and every 20 s from then on, and its stamp is that time. Alice makes the write at
// 10 s through the gateway. West's object is there from the start, and Bob deletes it at 30 s. Replica one is killed from
// 42 s to 50 s. The store is down from 90 s to 103 s.
func soundPast() *History {
	east, west := flags("east"), flags("west")
	all := Scope{Resource: "configmaps"}
	h := &History{Bounds: Bounds{Wait: 2 * second, Notice: 10 * second, Slack: second}}
	h.Replicas, h.RecordedFrom = []string{"one", "two"}, 5*second
	h.Outages = []Outage{{"one", Killed, Span{42 * second, 50 * second}, 58 * second}, {"two", StoreDown, Span{90 * second, 103 * second}, 108 * second}}

	var events []Event
	write := func(k Key, stamp Stamp, seconds time.Duration, user string) {
		h.Changes = append(h.Changes, Change{Key: k, Stamp: stamp, Version: int64(stamp), At: seconds * second})
		h.Writes = append(h.Writes, Write{Span: at(seconds), Key: k, Stamp: stamp, User: user, Direct: user == "", Replica: "one", Outcome: Acknowledged})
		e := Event{Modified, Object{Key: k, Stamp: stamp, Version: 1000 + int64(seconds)}, seconds * second}
		switch stamp {
		case 0:
			e.Type, e.Stamp = Deleted, 2
		case 130:
			e.Type = Added
		}
		events = append(events, e)
	}
	write(east, 1, 0, "")
	write(west, 2, 0, "")
	write(east, 10, 10, "alice")
	write(east, 20, 20, "")
	write(west, 0, 30, "bob")
	for seconds := time.Duration(40); seconds <= 120; seconds += 20 {
		write(east, Stamp(seconds), seconds, "")
	}
	write(west, 130, 130, "")
	for i, replica := range h.Replicas {
		s := Session{Listing: Listing{Client: replica, Scope: all, Span: at(3), Objects: []Object{seen("east", 1, 1000), seen("west", 2, 1000)}}, Replica: replica, Prompt: true}
		for _, e := range events[2:] {
			e.At += time.Duration(i+1) * second
			s.Events = append(s.Events, e)
		}
		h.Sessions = append(h.Sessions, s)
		for _, stamp := range []Stamp{201, 202} {
			w := Write{Span: at(95), Key: Key{Name: "own"}, Stamp: stamp + Stamp(2*i), Replica: replica, Outcome: Acknowledged}
			w.Reads = []Read{{at(95), "list", w.Stamp}, {at(95), "get", w.Stamp}}
			h.Writes = append(h.Writes, w)
		}
	}

	asked := Inquiry{Span: at(140), Replica: "one", Code: http.StatusOK}
	recall := func(seconds time.Duration, objects ...Object) {
		h.Recalls = append(h.Recalls, Recall{Inquiry: asked, Scope: all, At: seconds * second, Objects: objects})
	}
	recall(15, seen("east", 10, 10), seen("west", 2, 2))
	recall(20, seen("east", 20, 20), seen("west", 2, 2))
	recall(35, seen("east", 20, 20))
	recall(45, seen("east", 20, 20))
	recall(55, seen("east", 40, 40))
	recall(85, seen("east", 80, 80))
	recall(105, seen("east", 100, 100))
	recall(95)
	h.Recalls[recall45].Gaps.Unnamed, h.Recalls[recall55].Replica, h.Recalls[len(h.Recalls)-1].Code = true, "two", http.StatusServiceUnavailable

	h.Accounts = []Account{{Inquiry: asked, Resource: "configmaps", Of: Span{5 * second, 35 * second}, Entries: []Entry{
		{Key: east, Type: Modified, Before: 1, After: 10, At: 11 * second, Named: true, User: "alice"},
		{Key: east, Type: Modified, Before: 10, After: 20, At: 20 * second},
		{Key: west, Type: Deleted, Before: 2, At: 31 * second, Named: true, User: "bob"},
	}}}
	return h
}

// listStale adds lists at 13 s and 16 s, which say that west has been stale for some time.
func listStale(h *History, age time.Duration) {
	for _, s := range []Span{at(13), at(16)} {
		h.Listings = append(h.Listings, Listing{
			Scope: h.Recalls[recall15].Scope, Span: s, Gaps: map[string]string{"west": Stale}, StaleFor: map[string]time.Duration{"west": age},
		})
	}
}

func judgePastAndPresent(h *History) []Verdict { return append(JudgePast(h), JudgePresent(h)) }

func TestTruePastsAreAccepted(t *testing.T) {
	for name, change := range map[string]func(h *History){
		"as it is": func(*History) {},
		"a change that is on its way is not shown yet": func(h *History) { h.Recalls[recall20].Objects[0] = seen("east", 10, 10) },
		"only one replica has the change": func(h *History) {
			h.Recalls[recall20].At, h.Recalls[recall20].Objects[0] = 21500*time.Millisecond, seen("east", 10, 10)
		},
		"a gap has old objects": func(h *History) {
			h.Recalls[recall85].Gaps, h.Recalls[recall85].Objects[0] = fleet.Gaps{Clusters: []string{"east"}}, seen("east", 1, 1)
		},
		"a cluster was current between two lists": func(h *History) { listStale(h, 0) },
		"a get has one object": func(h *History) {
			h.Recalls[recall15].Only, h.Recalls[recall15].Objects = flags("west"), []Object{seen("west", 2, 2)}
		},
		"a time before the record is refused": func(h *History) {
			h.Recalls = append(h.Recalls, Recall{Inquiry: Inquiry{Span: at(140), Code: http.StatusBadRequest}, At: second})
		},
		"a time before a deletion of the store is refused": func(h *History) {
			h.Outages[1].Loss, h.Recalls[recall85].Code = StoreDeleted, http.StatusBadRequest
		},
		"a report with a gap lacks changes": func(h *History) {
			h.Accounts[0].Gaps, h.Accounts[0].Entries = fleet.Gaps{Clusters: []string{"west"}}, h.Accounts[0].Entries[:2]
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := soundPast()
			change(h)
			for _, v := range judgePastAndPresent(h) {
				if v.Broken > 0 || v.Judged == 0 {
					t.Errorf("%s: judged %d, and found %q", v.Promise, v.Judged, v.Violations)
				}
			}
		})
	}
}

func TestEachCheckerOfThePastCatchesPlantedViolations(t *testing.T) {
	show := func(recall int, objects ...Object) func(*History) {
		return func(h *History) { h.Recalls[recall].Objects = objects }
	}
	hide := func(recalls ...int) func(*History) {
		return func(h *History) {
			for _, i := range recalls {
				h.Recalls[i].Gaps.Unnamed = true
			}
		}
	}
	ownWrite := func(h *History) *Write { return &h.Writes[len(h.Writes)-1] }
	for _, tc := range []struct {
		promise, name, want string
		plant               func(h *History)
	}{
		{"true past", "lost change", "is stamp 1 at version 0, not stamp 10", show(recall15, seen("east", 1, 1), seen("west", 2, 2))},
		{"true past", "lost object", "is absent, not stamp 2", show(recall15, seen("east", 10, 10))},
		{"true past", "lost deletion", "not absent", show(recall35, seen("east", 20, 20), seen("west", 2, 2))},
		{"true past", "early deletion", "is absent, not stamp 2", show(recall20, seen("east", 20, 20))},
		{"true past", "later state", "not sent until 20s", show(recall15, seen("east", 20, 20), seen("west", 2, 2))},
		{"true past", "later state in a gap", "not sent until 1m0s", show(recall45, seen("east", 60, 60))},
		{"true past", "the gateway's version", "never held", show(recall35, seen("east", 20, 1020))},
		{"true past", "repeated row", "twice", show(recall35, seen("east", 20, 20), seen("east", 20, 20))},
		{"true past", "other defaults", "stamp 20{}", func(h *History) { h.Recalls[recall35].Objects[0].Defaults = "{}" }},
		{"true past", "selector ignored", "not asked for", func(h *History) { h.Recalls[recall15].Namespace = "depot" }},
		{"true past", "get finds nothing", "is absent", func(h *History) { h.Recalls[recall35].Only, h.Recalls[recall35].Objects = flags("east"), nil }},
		{"true past", "strict list with a gap", "is strict", func(h *History) { h.Recalls[recall45].Strict = true }},
		{"true past", "gap in the other cluster", "no gap in east", func(h *History) { h.Recalls[recall45].Gaps = fleet.Gaps{Clusters: []string{"west"}} }},
		{"true past", "the dead leader's last state", "as two saw it", func(h *History) {
			h.Recalls[recall45].Gaps, h.Sessions[0].Events[3].At = fleet.Gaps{}, 51*second
		}},
		{"true past", "no gap while nothing ran", "no gateway was running", func(h *History) {
			h.Outages = append(h.Outages, Outage{Replica: "two", Loss: Suspended, Span: h.Outages[0].Span})
			h.Recalls[recall45].Gaps, h.Recalls[recall45].Objects[0] = fleet.Gaps{}, seen("east", 40, 40)
		}},
		{"true past", "old state without a watcher", "long after", func(h *History) { h.Sessions, h.Recalls[recall85].Objects[0] = nil, seen("east", 20, 20) }},
		{"true past", "stale cluster", "gave as stale", func(h *History) { listStale(h, 3*second) }},

		{"the past answers", "record forgotten", "got 400", func(h *History) { h.Recalls[recall15].Code = http.StatusBadRequest }},
		{"the past answers", "record cut short", "begins there", func(h *History) { h.Accounts[0].Of.Start, h.Accounts[0].Clipped = 8*second, 2*second }},
		{"the past answers", "server error", "got 500", func(h *History) { h.Accounts[0].Code = http.StatusInternalServerError }},
		{"the past answers", "hang on a dead store", "got 0", func(h *History) { h.Recalls[recall55].Span, h.Recalls[recall55].Code = at(95), 0 }},

		{"true changes", "first change lost", "in place of MODIFIED", func(h *History) { h.Accounts[0].Entries = h.Accounts[0].Entries[1:] }},
		{"true changes", "last change lost", "no more in place of DELETED", func(h *History) { h.Accounts[0].Entries = h.Accounts[0].Entries[:2] }},
		{"true changes", "repeated change", "no gap in east", func(h *History) { a := &h.Accounts[0]; a.Entries = slices.Insert(a.Entries, 1, a.Entries[1]) }},
		{"true changes", "other action", "it has ADDED", func(h *History) { h.Accounts[0].Entries[1].Type = Added }},
		{"true changes", "other earlier state", "from stamp 1 to 20", func(h *History) { h.Accounts[0].Entries[1].Before = 1 }},
		{"true changes", "stamped before its write", "at 19s in place of", func(h *History) { h.Accounts[0].Entries[1].At = 19 * second }},
		{"true changes", "stamped after its events", "at 23s in place of", func(h *History) { h.Accounts[0].Entries[1].At = 23 * second }},
		{"true changes", "swapped changes", "out of order", func(h *History) { slices.Reverse(h.Accounts[0].Entries[1:]) }},

		{"true authors", "another user", `to the user "bob"`, func(h *History) { h.Accounts[0].Entries[0].User = "bob" }},
		{"true authors", "direct write", `to the user ""`, func(h *History) { h.Accounts[0].Entries[1].Named = true }},
		{"true authors", "another user's deletion", `to the user "alice"`, func(h *History) { h.Accounts[0].Entries[2].User = "alice" }},
		{"true authors", "refused deletion", `to the user "bob"`, func(h *History) { h.Writes[4].Outcome = Refused }},
		{"true authors", "new defaults", `to the user "alice"`, func(h *History) { h.Accounts[0].Entries[0].Before = 10 }},

		{"enough recalled", "nearly all gaps", "bears out 2 of 8", hide(recall15, recall20, recall85)},
		{"enough recalled", "nothing kept", "before one was killed", hide(recall15, recall20, recall35)},
		{"enough recalled", "recording has not gone on", "just after two was without its store", hide(recall105)},
		{"enough recalled", "one replica reads nothing", `from the replica "two"`, hide(recall55)},
		{"enough recalled", "outage not asked about", "an instant while one was killed", func(h *History) { h.Recalls = slices.Delete(h.Recalls, recall45, recall45+1) }},
		{"enough recalled", "no watcher", "bears out 0", func(h *History) { h.Sessions = nil }},
		{"enough recalled", "only reports with gaps", "a reported change", func(h *History) { h.Accounts[0].Gaps.Unnamed = true }},

		{"the present goes on", "failed write", "the write of", func(h *History) { ownWrite(h).Outcome = Unknown }},
		{"the present goes on", "slow write", "the write of", func(h *History) { ownWrite(h).End += 5 * second }},
		{"the present goes on", "failed read", "a read of", func(h *History) { ownWrite(h).Reads = ownWrite(h).Reads[:1] }},
		{"the present goes on", "no write", "nothing was written and read through two", func(h *History) { h.Writes = h.Writes[:len(h.Writes)-2] }},
		{"the present goes on", "watch held up", "no watch on two", func(h *History) { h.Sessions[1].Events[6].At = 104 * second }},
		{"the present goes on", "watch ended", "no watch on two", func(h *History) { h.Sessions[1].Events = h.Sessions[1].Events[:7] }},
	} {
		t.Run(tc.promise+"/"+tc.name, func(t *testing.T) {
			h := soundPast()
			tc.plant(h)
			verdicts := judgePastAndPresent(h)
			v := verdicts[slices.IndexFunc(verdicts, func(v Verdict) bool { return v.Promise == tc.promise })]
			if found := strings.Join(v.Violations, "\n"); !strings.Contains(found, tc.want) {
				t.Errorf("the checker found %q, want %q", found, tc.want)
			}
		})
	}
}
