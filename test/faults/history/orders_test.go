package history

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	frozenText   = `cluster "east" is frozen (the sale)`
	isolatedText = "this replica of the gateway has lost its etcd"
)

func during(from, to time.Duration) Span { return Span{from * second, to * second} }

// obedient returns a history that keeps promises 11 to 13, with 11 s allowed. Everybody tries everything
// every 5 s. The replica "one" takes the orders: it freezes east from 21 s to 199 s, and at 52 s revokes Ann, and
// two credentials of Bob's. The replica "two" follows each 5 s later. It is killed from 71 s to 79 s, and
// cut off from 101 s to 139 s. Both are from 151 s to 179 s.
func obedient() *History {
	h := &History{Bounds: Bounds{Wait: 2 * second, Spread: 10 * second, Slack: second}, Orders: Orders{
		Replicas:    []string{"one", "two"},
		Freezes:     []Freeze{{during(21, 199), "east", "the sale", "one"}},
		Revocations: []Revocation{{Span: during(51, 52), User: "ann"}, {Span: during(51, 52), ID: "old-token"}, {Span: during(51, 52), ID: "old-key"}},
		Outages: []Outage{
			{"two", Killed, during(71, 79), 79 * second}, {"two", CutOff, during(101, 139), 139 * second},
			{"one", AllCutOff, during(151, 179), 179 * second}, {"two", AllCutOff, during(151, 179), 179 * second},
		},
	}}
	var ways []Way
	for _, c := range []Credential{{"kept", "bob", false}, {"old-token", "bob", false}, {"old-key", "bob", true}, {"token", "ann", false}, {"key", "ann", true}} {
		for _, replica := range h.Replicas {
			for _, route := range Routes() {
				ways = append(ways, Way{c, replica, "east", route})
			}
		}
	}
	for _, w := range ways {
		h.Watches = append(h.Watches, OpenWatch{during(1, 57), w, 56 * second})
	}
	for now := time.Duration(5); now <= 210; now += 5 {
		for _, w := range ways {
			for _, action := range []Action{Writing, DryRun, Reading, Logging} {
				a := Attempt{Span: at(now), Way: w, Action: action}
				if action == Writing || action == DryRun {
					a.Stamp = Stamp(len(h.Attempts) + 1)
				}
				if a.Code, a.Message = obedientAnswer(a, now); action == Writing && a.succeeded() {
					apply(h, &a)
				}
				h.Attempts = append(h.Attempts, a)
			}
		}
	}
	return h
}

func obedientAnswer(a Attempt, now time.Duration) (code int, message string) {
	two, known := a.Replica == "two", now
	if two {
		known -= 5
	}
	switch {
	case two && now == 75:
		return 0, "connection refused"
	case a.ID != "kept" && known > 52:
		return 401, "revoked"
	case two && now >= 110 && now < 139:
		return 503, isolatedText
	case a.Action == Writing && known > 21 && known < 199:
		return 403, frozenText
	}
	return 200, ""
}

func apply(h *History, a *Attempt) {
	h.Changes = append(h.Changes, Change{Key: flags(a.Cluster), Stamp: a.Stamp, At: a.End})
}

// attempt returns the one through the fleet view with a credential, at a second.
func attempt(h *History, id, replica string, action Action, seconds time.Duration) *Attempt {
	return &h.Attempts[slices.IndexFunc(h.Attempts, func(a Attempt) bool {
		return a.ID == id && a.Replica == replica && a.Action == action && a.Span == at(seconds)
	})]
}

func TestObedientHistoryKeepsEveryPromise(t *testing.T) {
	verdicts := JudgeOrders(obedient())
	if len(verdicts) != 8 {
		t.Errorf("got %d verdicts, want 8", len(verdicts))
	}
	for _, v := range verdicts {
		if v.Broken > 0 || v.Judged == 0 {
			t.Errorf("%s: judged %d, and found %q", v.Promise, v.Judged, v.Violations)
		}
	}
}

func TestOrderCheckersAllowWhatThePromisesDo(t *testing.T) {
	for name, change := range map[string]func(h *History){
		"one read times out in a freeze": func(h *History) { attempt(h, "kept", "one", Reading, 40).Code = 0 },
		"a write is under way when the freeze is confirmed": func(h *History) {
			a := attempt(h, "kept", "one", Writing, 20)
			a.End = 23 * second
			h.Changes[slices.IndexFunc(h.Changes, func(c Change) bool { return c.Stamp == a.Stamp })].At = a.End
		},
		"a write is under way at the unfreeze": func(h *History) {
			a := attempt(h, "kept", "one", Writing, 195)
			a.Code, a.End = 200, 200*second
			apply(h, a)
		},
		"a write without an answer lands after the unfreeze": func(h *History) {
			a := attempt(h, "kept", "one", Writing, 195)
			a.Code = 0
			h.Changes = append(h.Changes, Change{Key: flags("east"), Stamp: a.Stamp, At: 200 * second})
		},
	} {
		h := obedient()
		change(h)
		for _, v := range JudgeOrders(h) {
			if v.Broken > 0 {
				t.Errorf("%s: %s found %q", name, v.Promise, v.Violations)
			}
		}
	}
}

func TestEachOrderCheckerCatchesPlantedViolations(t *testing.T) {
	type plant = func(*History)
	answers := func(code int, message, id, replica string, action Action, seconds ...time.Duration) plant {
		return func(h *History) {
			for _, s := range seconds {
				a := attempt(h, id, replica, action, s)
				a.Code, a.Message = code, message
			}
		}
	}
	// lands makes a request reach the member, with another answer unless code is zero.
	lands := func(code int, id, replica string, action Action, seconds time.Duration) plant {
		return func(h *History) {
			a := attempt(h, id, replica, action, seconds)
			a.Code = cmp.Or(code, a.Code)
			apply(h, a)
		}
	}
	without := func(unwanted func(Attempt) bool) plant {
		return func(h *History) { h.Attempts = slices.DeleteFunc(h.Attempts, unwanted) }
	}
	lastWatch := func(h *History) *OpenWatch { return &h.Watches[len(h.Watches)-1] }
	for _, tc := range []struct {
		promise, name, want string
		plant               plant
	}{
		{"revocation holds", "a user's certificate works", "13s after its revocation", answers(200, "", "key", "two", Reading, 65)},
		{"revocation holds", "a token works after a restart", "28s after its revocation", answers(200, "", "old-token", "two", Logging, 80)},
		{"revocation holds", "undone within the bound", "had refused it", answers(200, "", "token", "one", Reading, 60)},
		{"revocation holds", "a refused write lands", "and changed", lands(0, "old-key", "one", Writing, 205)},
		{"revocation holds", "a late event", "got an event 12s", func(h *History) { lastWatch(h).LastEvent, lastWatch(h).End = 64*second, 64*second }},
		{"revocation holds", "a quiet watch stays", "still open 12s", func(h *History) { lastWatch(h).End = 64 * second }},

		{"others are admitted", "the user's other credential", "nobody had revoked", answers(401, "", "kept", "two", Reading, 90)},
		{"others are admitted", "before the revocation", "nobody had revoked", answers(401, "", "key", "one", Reading, 50)},
		{"others are admitted", "during an outage", "nobody had revoked", answers(401, "", "kept", "two", Reading, 75)},

		{"freeze holds", "just after the answer", "4s into a freeze", lands(200, "kept", "one", Writing, 25)},
		{"freeze holds", "on the other replica", "14s into a freeze", lands(200, "kept", "two", Writing, 35)},
		{"freeze holds", "behind a server error", "4s into a freeze", lands(500, "kept", "one", Writing, 25)},
		{"freeze holds", "a success that changed nothing", "succeeded in a freeze", answers(200, "", "kept", "one", Writing, 40)},
		{"freeze holds", "no reason", "without the reason", answers(403, "forbidden", "kept", "two", Writing, 40)},
		{"freeze holds", "a deletion by nobody", "frozen on every replica", func(h *History) { h.Changes = append(h.Changes, Change{Key: flags("east"), At: 40 * second}) }},

		{"refusal changes nothing", "frozen", "and yet changed", lands(0, "kept", "two", Writing, 30)},
		{"refusal changes nothing", "cut off", "and yet changed", lands(0, "kept", "two", Writing, 110)},
		{"refusal changes nothing", "a dry run", "and yet changed", lands(0, "kept", "one", DryRun, 5)},
		{"refusal changes nothing", "changes go unrecorded", "did not reach", func(h *History) { h.Changes = nil }},

		{"reads go on", "a read is refused", "should have been served", answers(403, frozenText, "kept", "one", Reading, 40)},
		{"reads go on", "a dry run is refused", "should have been served", answers(403, frozenText, "kept", "two", DryRun, 90)},
		{"reads go on", "logs keep failing", "none like it", answers(503, "", "kept", "one", Logging, 85, 90)},

		{"cut-off replica refuses", "it serves", "alone had lost etcd", answers(200, "", "kept", "two", Reading, 115)},
		{"cut-off replica refuses", "another status", "alone had lost etcd", answers(401, "", "kept", "two", Reading, 135)},

		{"all go on without etcd", "one refuses", "all replicas had lost etcd", answers(503, isolatedText, "kept", "two", Reading, 160)},
		{"all go on without etcd", "one hangs", "none like it", answers(0, "timeout", "kept", "one", Reading, 160, 165)},

		{"enough seen", "one replica", "a second replica", func(h *History) { h.Replicas = h.Replicas[:1] }},
		{"enough seen", "no write ever works", "a write that succeeded", without(func(a Attempt) bool { return a.Action == Writing && a.succeeded() })},
		{"enough seen", "a short freeze", "a write that a freeze refused through the fleet view of two", func(h *History) { h.Freezes[0].End = 31 * second }},
		{"enough seen", "no logs on one route", "a log in a freeze through the cluster's route", without(func(a Attempt) bool { return a.Action == Logging && a.Route == OwnRoute })},
		{"enough seen", "a credential never worked", "a success of old-key", without(func(a Attempt) bool { return a.ID == "old-key" && a.succeeded() })},
		{"enough seen", "a user gives up early", "an answer to ann", without(func(a Attempt) bool { return a.User == "ann" && a.Start > 60*second })},
		{"enough seen", "an unconfirmed revocation", "an answer to ann", func(h *History) { h.Revocations[0].Failed = true }},
		{"enough seen", "no watches", "a watch with events", func(h *History) { h.Watches = nil }},
		{"enough seen", "no certificates", "a certificate that was revoked by its user", without(func(a Attempt) bool { return a.ID == "key" })},
		{"enough seen", "a short outage", "no replica had etcd", func(h *History) { h.Outages[2].End = 158 * second }},
	} {
		t.Run(tc.promise+"/"+tc.name, func(t *testing.T) {
			h := obedient()
			tc.plant(h)
			verdicts := JudgeOrders(h)
			v := verdicts[slices.IndexFunc(verdicts, func(v Verdict) bool { return v.Promise == tc.promise })]
			if found := strings.Join(v.Violations, "\n"); !strings.Contains(found, tc.want) {
				t.Errorf("the checker found %q, want %q", found, tc.want)
			}
		})
	}
}
