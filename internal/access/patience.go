package access

import (
	"context"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
)

// longestWait bounds the wait for an answer while no other member has given one.
const longestWait = 10 * time.Second

// patience holds the ends of a request's waits: first where some member has answered.
type patience struct {
	first, alone time.Time
	// notified means that the request has been told that some member allows something.
	notified bool
}

// wait asks the members whose answers will not do, and waits for them. A flight that others have
// waited for already gets only the rest of its time.
func (p *patience) wait(ctx context.Context, deadline time.Time, t *topic, verb Verb, view []*cache.Member, earlier bool, allowed func()) {
	for {
		flights, answered, anything, landed := t.prepare(verb, view)
		if len(flights) == 0 {
			return
		}
		anything = anything || earlier
		now := time.Now()
		if p.first.IsZero() {
			p.first, p.alone = now.Add(cache.FirstWait), now.Add(longestWait)
		}
		var until time.Time
		for _, f := range flights {
			switch {
			case !anything && !answered:
				until = latest(until, earliest(p.alone, f.began.Add(longestWait)))
			case !anything:
				until = latest(until, earliest(p.first, f.began.Add(cache.FirstWait)))
			case !f.reviewer.isSlow(now):
				until = latest(until, earliest(deadline, f.began.Add(cache.FirstWait)))
			}
		}
		if !until.After(now) {
			return
		}
		if anything {
			landed = nil // no single answer can shorten the wait
			if allowed != nil && !p.notified {
				p.notified = true
				allowed()
			}
		}
		if !awaitFlights(ctx, flights, landed, until) {
			return
		}
	}
}

// awaitFlights reports whether the flights that are worth the wait have ended, or landed was closed.
func awaitFlights(ctx context.Context, flights []*flight, landed <-chan struct{}, until time.Time) bool {
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	for _, f := range flights {
		if landed == nil && f.reviewer.isSlow(time.Now()) {
			continue
		}
		state := f.member.State()
		if state.Health.Down() {
			continue
		}
		select {
		case <-f.done:
		case <-state.Changed: // the member may have been found unreachable
			return true
		case <-landed:
			return true
		case <-timer.C:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
