package recorder

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	awakeInterval = time.Second
	// recoveryTime lets the watches catch up after a suspension, and the health checks find the connections that have died.
	recoveryTime = 12 * time.Second
)

// suspension is a time in which the process did not run, as on a laptop that sleeps. The cache does not notice one, and takes
// what happened meanwhile for new.
type suspension struct{ length time.Duration }

func (s suspension) Error() string {
	return fmt.Sprintf("the gateway did not run for %s", s.length.Round(time.Second))
}

// suspensions finds them by looking at the clock all the time. Its methods are safe for concurrent use.
type suspensions struct {
	mu      sync.Mutex
	awake   time.Time
	longest time.Duration
}

func (s *suspensions) run(ctx context.Context) {
	for more := true; more; more = wakeup.Sleep(ctx, awakeInterval) {
		_ = s.check()
	}
}

// check returns a suspension if there has been one since the first call.
func (s *suspensions) check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now().Round(0) // the monotonic clock sleeps with the machine
	if !s.awake.IsZero() {
		s.longest = max(s.longest, now.Sub(s.awake))
	}
	if s.awake = now; s.longest > history.SilentAfter {
		return suspension{s.longest}
	}
	return nil
}
