package faults

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// reviewSteps is the number of instants that a review spreads over an outage and the recovery from it.
const reviewSteps = 8

// begin waits until changes are being recorded, and lets the historian ask about the time from then on.
func (h *historian) begin(ctx context.Context) error {
	if err := h.awaitRecording(ctx); err != nil {
		return err
	}
	h.first.Store(h.last.Load())
	h.record(func(all *history.History) { all.RecordedFrom = time.Duration(h.last.Load()) })
	return nil
}

// awaitRecording waits until every replica shows some instant from now on without a gap, and every witness has watched it.
func (h *historian) awaitRecording(ctx context.Context) error {
	if err := h.awaitWitnesses(ctx); err != nil {
		return err
	}
	start, tries := h.now(), 0
	var at time.Duration
	err := fleettest.Await(ctx, recoveryTimeout, func() error {
		// On a busy machine the recorder may always be further behind than a read waits for it.
		if at, tries = h.now(), tries+1; tries%2 == 0 {
			at = (start + at) / 2
		}
		for _, from := range h.sources {
			for _, resource := range h.resources {
				if r := h.recall(ctx, from, history.Recall{At: at, Scope: history.Scope{Resource: resource, Strict: true}}, 0); r.Code != http.StatusOK {
					return fmt.Errorf("changes are not being recorded: %s got %d %s", r, r.Code, r.Message)
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	h.last.Store(int64(at))
	return h.awaitWitnesses(ctx)
}

// awaitWitnesses waits until each witness has had an event of a write that begins from now on.
func (h *historian) awaitWitnesses(ctx context.Context) error {
	stamp := h.newStamp()
	return fleettest.Await(ctx, recoveryTimeout, func() error {
		for _, w := range h.witnesses {
			if history.Stamp(w.newest.Load()) < stamp {
				return fmt.Errorf("%s gets no event", w.name)
			}
		}
		return nil
	})
}

// review records a healed outage once recording has gone on by itself, and asks about the instants that it may have spoiled.
// What a run has to see then does not depend on how many requests a busy machine gets to.
func (h *historian) review(ctx context.Context, o history.Outage) error {
	before := time.Duration(h.last.Load())
	err := h.awaitRecording(ctx)
	o.Recovered = h.now()
	h.record(func(h *history.History) { h.Outages = append(h.Outages, o) })
	if err != nil {
		return fmt.Errorf("after %s: %w", o, err)
	}
	after := time.Duration(h.last.Load())
	instants := []time.Duration{before, (o.Start + o.End) / 2}
	// The last changes before an outage are those that were not yet stored.
	for lead := 25 * time.Millisecond; lead < 4*time.Second; lead *= 2 {
		instants = append(instants, max(o.Start-lead, time.Duration(h.first.Load())))
	}
	for i := range time.Duration(reviewSteps) {
		instants = append(instants, o.Start+(after-o.Start)*i/reviewSteps, after-(after-o.End)>>(i+1))
	}
	for i, at := range instants {
		scope := history.Scope{Resource: h.resources[i%len(h.resources)]}
		h.recall(ctx, h.sources[i%len(h.sources)], history.Recall{At: at, Scope: scope}, 0)
	}
	for _, of := range []history.Span{{Start: max(before, o.Start-3*time.Second), End: after}, {Start: after, End: o.Recovered}} {
		h.account(ctx, h.sources[0], h.resources[0], of, 500)
	}
	return nil
}
