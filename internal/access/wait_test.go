package access_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
)

func TestHowLongWaitWaits(t *testing.T) {
	const ms = time.Millisecond
	allows := func(latency time.Duration) script { return script{grants: []rule{{}}, latency: latency} }
	for name, c := range map[string]struct {
		east, west      script
		deadline, takes time.Duration
		notified        []time.Duration
		want            string
	}{
		"all answer in time":          {allows(100 * ms), allows(300 * ms), 500 * ms, 300 * ms, []time.Duration{100 * ms}, "east=* west=*"},
		"one is late":                 {allows(100 * ms), allows(forever), 500 * ms, 500 * ms, []time.Duration{100 * ms}, "east=* west=-!Unreviewed"},
		"the first allows late":       {allows(5000 * ms), allows(forever), 500 * ms, 5000 * ms, nil, "east=* west=-!Unreviewed"},
		"none answers":                {allows(forever), allows(forever), 500 * ms, 10000 * ms, nil, "east=-!Unreviewed west=-!Unreviewed"},
		"one refuses and one is slow": {script{}, allows(1500 * ms), 500 * ms, 1500 * ms, nil, "east=- west=*"},
		"one refuses and one hangs":   {script{}, allows(forever), 500 * ms, 2000 * ms, nil, "east=- west=-!Unreviewed"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fixture) {
				f.east.set(func(s *script) { *s = c.east })
				f.west.set(func(s *script) { *s = c.west })
				f.loadRBAC()
				var notified []time.Duration
				start := time.Now()
				p := f.open(listPods("a")).Wait(f.Context(), start.Add(c.deadline), f.members, func() {
					notified = append(notified, time.Since(start))
					f.peek(listPods("a")) // would deadlock under a lock
				})
				f.is(p, c.want)
				if took := time.Since(start); took != c.takes || !slices.Equal(notified, c.notified) {
					f.Errorf("took %v and notified after %v, want %v and %v", took, notified, c.takes, c.notified)
				}
			})
		})
	}
}

func TestASlowMemberDelaysOnlyTheFirstRequests(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		f.west.set(func(s *script) { s.grants, s.latency = []rule{{}}, forever })
		f.loadRBAC()
		f.peek(listPods("a"))
		cachetest.Advance(1500 * time.Millisecond)
		f.takes(500*time.Millisecond, func() { f.expect(listPods("a"), "east=* west=-!Unreviewed") })
		cachetest.Advance(step)
		f.takes(0, func() { f.expect(listPods("b"), "east=* west=-!Unreviewed") })

		f.west.set(func(s *script) { s.latency = step })
		cachetest.Advance(time.Second)
		f.takes(step, func() { f.expect(listPods("c"), "east=* west=*") })
	})
}

func TestNoRequestWaitsForAMemberThatIsDown(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.loadRBAC()
		f.west.Stop()
		cachetest.Advance(10 * time.Second)
		f.takes(0, func() { f.expect(listPods("a"), "east=- west=-!Unreviewed") })
	})
}

func TestWaitEndsWithItsContext(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.west.set(func(s *script) { s.latency = forever })
		ctx, cancel := context.WithTimeout(f.Context(), step)
		defer cancel()
		f.takes(step, func() {
			f.is(f.open(listPods("a")).Wait(ctx, time.Now().Add(time.Hour), f.members, nil), "east=- west=-!Unreviewed")
		})
	})
}

func TestAPartOfAnAnswerEndsTheLongerWait(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.remove("west")
		f.east.addNamespaces(100)
		f.east.bind("a", rule{namespace: "a"})
		f.east.set(func(s *script) { s.webhook, s.latency = true, 300*time.Millisecond })
		f.takes(cache.FirstWait, func() { f.expect(listPods(""), "east=a!Unfinished") })
		f.becomes(listPods(""), "east=a", 4*time.Second)
	})
}

func TestAGeneralRightDoesNotEndTheLongerWaitForAName(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.remove("west")
		f.east.set(func(s *script) { s.webhook, s.grants = true, []rule{{}} })
		f.expect(getPod("web"), "east=*")
		f.east.set(func(s *script) { s.latency = 3 * time.Second })
		f.takes(3*time.Second, func() { f.expect(getPod("db"), "east=*") })
	})
}

func TestWaitAgainWithMoreMembers(t *testing.T) {
	simulate(t, func(f *fixture) {
		f.east.bind("all", rule{})
		f.west.set(func(s *script) { s.grants, s.latency = []rule{{}}, step })
		check, deadline, calls := f.open(request(access.Watch, "a")), time.Now().Add(time.Second), 0
		f.takes(time.Second, func() {
			f.is(check.Wait(f.Context(), deadline, f.members, func() { calls++ }), "east=* west=*")
			f.add("north").set(func(s *script) { s.latency = forever })
			f.is(check.Wait(f.Context(), deadline, f.members, func() { calls++ }), "east=* north=-!Unreviewed west=*")
		})
		if calls != 1 {
			f.Errorf("allowed was called %d times", calls)
		}
	})
}
