package controller

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestPassesFollowEventsAndFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		start := time.Now()
		var c Controller
		var passes []time.Duration
		var running sync.WaitGroup
		c.Enqueue() // before Run, it does nothing
		running.Go(func() {
			c.Run(ctx, "test", func(context.Context) error {
				passes = append(passes, time.Since(start))
				if len(passes) < 3 {
					return ErrStale
				}
				return nil
			})
		})

		time.Sleep(time.Minute)
		for range 100 {
			c.Enqueue()
		}
		time.Sleep(time.Minute)
		cancel()
		running.Wait()

		if want := []time.Duration{0, firstRetry, 3 * firstRetry, time.Minute + batchDelay}; !slices.Equal(passes, want) {
			t.Errorf("passes ran at %v, want the first, two retries and one for the burst: %v", passes, want)
		}
	})
}
