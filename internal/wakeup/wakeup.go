// Package wakeup lets one goroutine wake others through a channel. A worker that is its only receiver
// gets a channel with a buffer of one, and Signal. Any number of readers share one that Broadcast closes.
package wakeup

import (
	"context"
	"time"
)

// Signal wakes the receiver of a channel with a buffer of one. It never blocks.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Broadcast wakes all who wait on a channel, and replaces it for those who come later. The caller holds the lock that guards it.
func Broadcast(ch *chan struct{}) {
	close(*ch)
	*ch = make(chan struct{})
}

// IsClosed reports whether a channel that carries no values has been closed.
func IsClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// Sleep waits for d or until ctx ends, and reports whether it has waited for all of d.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
