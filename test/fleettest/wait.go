package fleettest

import (
	"context"
	"fmt"
	"testing"
	"time"
)

const (
	// Timeout bounds a wait for something that should happen. It is far above any normal
	// delay, so that a busy machine fails no test.
	Timeout = time.Minute

	startTimeout = 3 * time.Minute
)

// Await calls check until it returns nil. When ctx ends or the time is up, it returns check's last error.
func Await(ctx context.Context, timeout time.Duration, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting (%w): %w", ctx.Err(), err)
		case <-time.After(pause):
		}
	}
}

// Eventually calls check until it returns nil, and fails the test with its last error after Timeout.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := Await(t.Context(), Timeout, check); err != nil {
		t.Fatal(err)
	}
}
