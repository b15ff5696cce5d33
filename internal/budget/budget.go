// Package budget shares out the memory that requests may hold.
//
// A request reserves before it allocates. A user gets only a part of what the other users have
// left, and small requests may use a part that large ones may not. So neither one user nor a few
// clients that have stalled can take it all.
package budget

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// DefaultBytes is the default of --max-request-memory.
	DefaultBytes = 256 << 20
	// SmallBytes is the most that a request may hold and still count as small.
	SmallBytes = 2 << 20
	// Wait is how long one request waits for room, over all its reservations.
	Wait = time.Second
)

// Budget is the memory that all requests share.
type Budget struct {
	total int64

	mu     sync.Mutex
	held   int64
	byUser map[string]int64
	freed  chan struct{} // nil while nobody waits
}

// New returns a budget of so many bytes.
func New(bytes int64) *Budget { return &Budget{total: bytes, byUser: map[string]int64{}} }

// Account is what one request holds. It is safe for concurrent use. A nil Account grants everything.
type Account struct {
	budget *Budget
	user   string

	// The budget's lock guards these.
	held   int64
	waited time.Duration
	closed bool
}

// Open returns an empty account for a request of a user. The caller closes it.
func (b *Budget) Open(user string) *Account {
	if b == nil {
		return nil
	}
	return &Account{budget: b, user: user}
}

type contextKey struct{}

// With returns a context that carries an account.
func With(ctx context.Context, a *Account) context.Context {
	return context.WithValue(ctx, contextKey{}, a)
}

// From returns the account of the request that ctx belongs to, or nil.
func From(ctx context.Context) *Account {
	a, _ := ctx.Value(contextKey{}).(*Account)
	return a
}

// Limit returns the most that the account can ever hold: a quarter of the budget.
func (a *Account) Limit() int64 {
	if a == nil {
		return DefaultBytes / 4
	}
	return a.budget.total / 4
}

// Reserve adds bytes to the account, and waits briefly for them if it must. It fails with a 413
// if the request would pass its Limit, with a 429 if others hold the room, or with the error of ctx.
func (a *Account) Reserve(ctx context.Context, bytes int64) error {
	if a == nil || bytes <= 0 {
		return nil
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	for !a.takeLocked(bytes) {
		switch {
		case a.closed:
			return context.Canceled
		case bytes > a.Limit()-a.held:
			return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
				"the request needs more than %d bytes of the gateway's memory, which is the quarter of --max-request-memory that one request may hold; send or ask for less at once", a.Limit()))
		case a.waited >= Wait:
			return apierrors.NewTooManyRequests(fmt.Sprintf(
				"other requests hold the memory that this one needs: user %q has %d bytes, and all users have %d of %d (--max-request-memory); try again",
				a.user, b.byUser[a.user], b.held, b.total), 1)
		case ctx.Err() != nil:
			return ctx.Err()
		}
		a.waitLocked(ctx)
	}
	return nil
}

// waitLocked gives up the lock until memory is freed, the request's wait is over or ctx ends.
func (a *Account) waitLocked(ctx context.Context) {
	b := a.budget
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	freed, before, start := b.freed, a.waited, time.Now()
	b.mu.Unlock()
	timer := time.NewTimer(Wait - before)
	select {
	case <-freed:
	case <-timer.C:
	case <-ctx.Done():
	}
	timer.Stop()
	b.mu.Lock()
	a.waited = max(a.waited, before+time.Since(start)) // waits side by side count once
}

// CountAsWait takes the time since a moment off what the request may still wait.
func (a *Account) CountAsWait(since time.Time) {
	if a == nil {
		return
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.waited = max(a.waited, time.Since(since))
}

// TryReserve adds bytes to the account if that needs no wait.
func (a *Account) TryReserve(bytes int64) bool {
	if a == nil || bytes <= 0 {
		return true
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return a.takeLocked(bytes)
}

func (a *Account) takeLocked(bytes int64) bool {
	b := a.budget
	if a.closed || bytes > a.Limit()-a.held {
		return false
	}
	mine := b.byUser[a.user]
	left := b.total - (b.held - mine)
	share, ceiling := left/2, b.total-b.total/8
	if a.held+bytes <= SmallBytes {
		// What a user's large requests took while there was more room does not shut out the small ones.
		share, ceiling = max(left-left/4, min(mine, b.total/2)+(b.total-b.held)/2), b.total
	}
	if mine+bytes > share || b.held+bytes > ceiling {
		return false
	}
	a.held, b.held, b.byUser[a.user] = a.held+bytes, b.held+bytes, mine+bytes
	return true
}

// Release gives back bytes before the request ends.
func (a *Account) Release(bytes int64) {
	if a == nil || bytes <= 0 {
		return
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.releaseLocked(min(bytes, a.held))
}

// Close gives back all that the account holds. It grants nothing afterwards.
func (a *Account) Close() {
	if a == nil {
		return
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.closed = true
	a.releaseLocked(a.held)
}

func (a *Account) releaseLocked(bytes int64) {
	if bytes == 0 {
		return
	}
	b := a.budget
	a.held, b.held = a.held-bytes, b.held-bytes
	if b.byUser[a.user] -= bytes; b.byUser[a.user] == 0 {
		delete(b.byUser, a.user)
	}
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}
