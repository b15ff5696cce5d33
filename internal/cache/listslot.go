package cache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxLists bounds the lists of one type that are under way, since each holds buffers.
	maxLists = 16
	// slotBytesPerSecond is the least that a list must bring to keep its slot. A slower one goes on
	// without a slot, so that slow members keep no others waiting.
	slotBytesPerSecond = 128 << 10
)

// listSlot is one list's place among maxLists.
type listSlot struct {
	release func()       // must be called when the list ends
	bytes   atomic.Int64 // what the list has brought in the current second
}

// takeListSlot waits for a place in slots.
func takeListSlot(ctx context.Context, slots chan struct{}) (*listSlot, error) {
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s, done := &listSlot{}, make(chan struct{})
	var meter sync.WaitGroup
	meter.Go(func() {
		defer func() { <-slots }()
		tick := time.NewTicker(time.Second)
		defer tick.Stop()
		for brought := int64(slotBytesPerSecond); brought >= slotBytesPerSecond; brought = s.bytes.Swap(0) {
			select {
			case <-done:
				return
			case <-tick.C:
			}
		}
	})
	s.release = func() {
		close(done)
		meter.Wait()
	}
	return s, nil
}
