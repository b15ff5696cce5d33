package cache

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxLists bounds the lists of one type that are under way, since each holds buffers.
	maxLists = 16
	// slotBytesPerSecond is the least that a list must bring to keep its slot. A slower one goes on
	// without a slot, so that slow members keep no others waiting.
	slotBytesPerSecond = 128 << 10

	// maxQueued bounds the reflectors of one type that wait for their turn inside a request. Further ones wait before it.
	maxQueued = 2
	// maxStarts bounds the lists and watches of all types that have just been sent. One that has no reply
	// after startTime no longer counts, because waiting for a member costs the gateway little.
	maxStarts, startTime = 128, 100 * time.Millisecond
)

// workload keeps the reflectors of all types from taking more of the gateway than it has, as they would when
// tens of thousands begin at once. Health checks and callers would wait for a processor behind them all.
type workload struct{ starts, decoders *semaphore.Weighted }

func newWorkload() workload {
	return workload{semaphore.NewWeighted(maxStarts), semaphore.NewWeighted(int64(2 * runtime.GOMAXPROCS(0)))}
}

// start waits until a request may be sent. The caller calls replied when the reply has begun, or the request has failed.
func (w workload) start(ctx context.Context) (replied func(), _ error) {
	if err := w.starts.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	timer := time.AfterFunc(startTime, func() { w.starts.Release(1) })
	return func() {
		if timer.Stop() {
			w.starts.Release(1)
		}
	}, nil
}

// startWith is start for a list, which keeps its slot while it waits.
func (w workload) startWith(ctx context.Context, slot *listSlot) (replied func(), _ error) {
	slot.busy.Store(true)
	defer slot.busy.Store(false)
	return w.start(ctx)
}

// listSlot is one list's place among a bounded number.
type listSlot struct {
	bytes atomic.Int64 // what the list has brought in the current second
	// busy means that the list waits for the gateway and not for the member, so that its pace is no reason to give up the place.
	busy atomic.Bool

	decoders *semaphore.Weighted
	decoding bool // the list has a place among decoders; only its own goroutine uses this

	mu    sync.Mutex          // guards the fields below
	slots *semaphore.Weighted // nil once the place is given up
	meter *time.Timer
}

// takeListSlot waits for a place in slots. The caller must release it.
func (w workload) takeListSlot(ctx context.Context, slots *semaphore.Weighted) (*listSlot, error) {
	if err := slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	s := &listSlot{slots: slots, decoders: w.decoders}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.meter = time.AfterFunc(time.Second, s.measure)
	return s, nil
}

// beginDecoding waits for the list's turn at a processor.
func (s *listSlot) beginDecoding(ctx context.Context) error {
	s.busy.Store(true)
	err := s.decoders.Acquire(ctx, 1)
	s.decoding = err == nil
	return err
}

// endDecoding must come before any wait for the member.
func (s *listSlot) endDecoding() {
	s.busy.Store(false)
	if s.decoding {
		s.decoding = false
		s.decoders.Release(1)
	}
}

func (s *listSlot) measure() {
	if s.bytes.Swap(0) < slotBytesPerSecond && !s.busy.Load() {
		s.release()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots != nil {
		s.meter.Reset(time.Second)
	}
}

func (s *listSlot) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots != nil {
		s.meter.Stop()
		s.slots.Release(1)
		s.slots = nil
	}
}
