package logs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// mergeRig has a session's merge and its sender, and a client that takes perLine for each line.
type mergeRig struct {
	*merge
	ctx     context.Context
	running sync.WaitGroup

	mu       sync.Mutex
	lines    []fleet.LogEvent
	received map[string]time.Time
}

func mergeInBubble(t *testing.T, follow bool, perLine time.Duration, test func(r *mergeRig, send func())) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		r := &mergeRig{merge: newMerge(follow), ctx: ctx, received: map[string]time.Time{}}
		defer r.running.Wait()
		defer cancel()
		test(r, func() {
			r.running.Go(func() {
				_ = (&session{options: &options{}, merge: r.merge}).sendMerged(ctx, func(events []fleet.LogEvent) error {
					time.Sleep(time.Duration(len(events)) * perLine)
					r.mu.Lock()
					defer r.mu.Unlock()
					for _, e := range events {
						if e.Type == fleet.LogLine {
							r.lines, r.received[e.Text] = append(r.lines, e), time.Now()
						}
					}
					return nil
				})
			})
		})
	})
}

func (r *mergeRig) write(q *queue, at time.Time, text string) {
	r.put(r.ctx, q, []entry{{LogEvent: fleet.LogEvent{Type: fleet.LogLine, Time: at, Text: text}}}, false)
}

func (r *mergeRig) texts() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var all []string
	for _, line := range r.lines {
		all = append(all, line.Text)
	}
	return strings.Join(all, " ")
}

func TestOldLinesAreInOrderThoughTheirLogsOpenAndFlowUnevenly(t *testing.T) {
	for _, follow := range []bool{false, true} {
		mergeInBubble(t, follow, 10*time.Microsecond, func(r *mergeRig, send func()) {
			const streams, each = 5, 2000
			for i := range streams {
				q := r.add(true)
				r.running.Go(func() {
					time.Sleep(time.Duration(i) * 200 * time.Millisecond)
					for n := range each {
						time.Sleep(time.Duration(i) * 100 * time.Microsecond)
						r.write(q, r.start.Add(-time.Hour+time.Duration(n*(i+1))*time.Millisecond), fmt.Sprint(i, n))
					}
					r.close(q)
				})
			}
			send()
			r.running.Wait()
			if len(r.lines) != streams*each || !slices.IsSortedFunc(r.lines, func(a, b fleet.LogEvent) int { return a.Time.Compare(b.Time) }) {
				t.Errorf("with follow=%v, got %d lines, or not in order", follow, len(r.lines))
			}
		})
	}
}

func TestNewLinesWaitForAnEarlierOneThatIsOnItsWay(t *testing.T) {
	mergeInBubble(t, true, 0, func(r *mergeRig, send func()) {
		near, far := r.add(false), r.add(false)
		send()
		written := time.Now()
		r.write(near, written.Add(time.Millisecond), "reply")
		time.Sleep(leastHold / 2)
		r.write(far, written, "request")
		time.Sleep(leastHold + time.Millisecond)
		if got := r.texts(); got != "request reply" {
			t.Errorf("got %q", got)
		}
	})
}

func TestLogsThatHangHoldTheOthersUpOnlyOnce(t *testing.T) {
	for follow, limit := range map[bool]time.Duration{false: patience, true: openingPatience} {
		mergeInBubble(t, follow, 0, func(r *mergeRig, send func()) {
			healthy, hung := r.add(true), []*queue{r.add(true), r.add(true), r.add(true)}
			send()
			r.write(healthy, r.start.Add(-time.Minute), "a")
			r.write(healthy, r.start.Add(-time.Second), "b")
			time.Sleep(limit + time.Millisecond)
			if got := r.texts(); got != "a b" {
				t.Errorf("with follow=%v, got %q", follow, got)
			}
			r.write(hung[0], r.start.Add(-time.Hour), "late")
			synctest.Wait()
			if got := r.texts(); got != "a b late" {
				t.Errorf("with follow=%v, got %q", follow, got)
			}
		})
	}
}

func TestAFloodStarvesNoOtherLog(t *testing.T) {
	mergeInBubble(t, true, time.Millisecond, func(r *mergeRig, send func()) {
		flood, chatty := r.add(true), r.add(true)
		send()
		r.running.Go(func() { // a thousand times what the client takes, so its lines fall ever further behind
			for at := time.Now(); r.ctx.Err() == nil; at = at.Add(time.Microsecond) {
				r.write(flood, at, "flood")
			}
		})
		const count, every = 3000, 10 * time.Millisecond
		for n := range count {
			written := r.start.Add(time.Duration(n+1) * every)
			time.Sleep(time.Until(written))
			r.write(chatty, written, fmt.Sprint(n))
		}
		time.Sleep(2 * longestHold)
		r.mu.Lock()
		defer r.mu.Unlock()
		for n := range count {
			if at, got := r.received[fmt.Sprint(n)]; !got || at.Sub(r.start.Add(time.Duration(n+1)*every)) > 2*longestHold {
				t.Fatalf("line %d came after %v", n, at.Sub(r.start))
			}
		}
		if len(r.lines) < 5*count {
			t.Errorf("the flood itself got only %d lines through", len(r.lines)-count)
		}
	})
}
