package budget

import (
	"context"
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// tallyStep is how much a Tally reserves at once.
const tallyStep = 256 << 10

// A Tally reserves the memory of an answer that grows by many small parts. It never waits, so it can be used by a
// goroutine that others are waiting for. It is safe for concurrent use.
type Tally struct {
	account  *Account
	tooLarge func(limit int64) error

	mu             sync.Mutex
	held, reserved int64
}

// Tally returns an empty Tally. tooLarge makes the error for an answer that passes the account's Limit.
func (a *Account) Tally(tooLarge func(limit int64) error) *Tally {
	return &Tally{account: a, tooLarge: tooLarge}
}

// Add counts more bytes. They stay reserved until the request ends.
func (t *Tally) Add(bytes int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	limit := t.account.Limit()
	if t.held += int64(bytes); t.held > limit {
		return t.tooLarge(limit)
	} else if t.held <= t.reserved {
		return nil
	}
	step := min(t.held+tallyStep, limit) - t.reserved
	now, cancel := context.WithCancel(context.Background())
	cancel()
	switch err := t.account.Reserve(now, step); {
	case apierrors.IsRequestEntityTooLargeError(err):
		return t.tooLarge(limit)
	case errors.Is(err, context.Canceled):
		return apierrors.NewTooManyRequests("other requests hold the memory that this answer needs (--max-request-memory); try again", 1)
	case err != nil:
		return err
	}
	t.reserved += step
	return nil
}
