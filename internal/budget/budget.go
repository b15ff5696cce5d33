// Package budget shares out the memory that requests may hold.
//
// A request reserves before it allocates. A user gets only a part of what the other users have
// left, and small requests may use a part that large ones may not. So no user can take it all.
// A request that only waits for a slow client gives way to one that finds no room.
//
// A server makes one Budget. For each request it opens an Account, puts it in the context with With, and
// closes it at the end. Code that needs memory calls From(ctx).Reserve.
package budget

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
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
	// A request that learns its size only after lateAfter waits up to lateWait for its turn.
	lateAfter, lateWait = 3 * Wait / 2, 30 * time.Second
)

// Budget is the memory that all requests share.
type Budget struct {
	total int64

	mu     sync.Mutex
	held   int64
	byUser map[string]int64
	waits  map[*clientWait]struct{}
	freed  chan struct{} // nil while nobody waits
}

// New returns a budget of so many bytes.
func New(bytes int64) *Budget {
	return &Budget{total: bytes, byUser: map[string]int64{}, waits: map[*clientWait]struct{}{}}
}

// Account is what one request holds. It is safe for concurrent use. A nil Account grants everything.
type Account struct {
	budget *Budget
	user   string
	opened time.Time
	used   atomic.Bool // spares the lock to requests that reserve nothing

	// The budget's lock guards these.
	held   int64
	waited time.Duration
	lag    time.Duration // of its client
	closed bool
}

// Open returns an empty account for a request of a user. The caller closes it.
func (b *Budget) Open(user string) *Account {
	return &Account{budget: b, user: user, opened: time.Now()}
}

// Another opens a further account of the same user, for one of the many reads that a long request makes. The caller closes it.
func (a *Account) Another() *Account {
	if a == nil {
		return nil
	}
	return a.budget.Open(a.user)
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
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.reserveLocked(ctx, bytes, Wait)
}

// Admit is Reserve for a request that had to work to learn its size. That time counts as its wait.
// If it learned too late for a prompt refusal, a request that holds little waits for its turn.
func (a *Account) Admit(ctx context.Context, bytes int64, learned time.Time) error {
	if a == nil || bytes <= 0 {
		return nil
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.waited = time.Since(a.opened)
	if learned.Sub(a.opened) > lateAfter && a.held <= SmallBytes {
		return a.reserveLocked(ctx, bytes, lateWait)
	}
	return a.reserveLocked(ctx, bytes, Wait)
}

func (a *Account) reserveLocked(ctx context.Context, bytes int64, timeout time.Duration) error {
	for b := a.budget; !a.takeLocked(bytes); {
		switch {
		case a.closed:
			return context.Canceled
		case bytes > a.Limit()-a.held:
			return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
				"the request needs more than %d bytes of the gateway's memory, which is the quarter of --max-request-memory that one request may hold; send or ask for less at once", a.Limit()))
		case a.waited >= timeout:
			return apierrors.NewTooManyRequests(fmt.Sprintf(
				"other requests hold the memory that this one needs: user %q has %d bytes, and all users have %d of %d (--max-request-memory); try again",
				a.user, b.byUser[a.user], b.held, b.total), 1)
		case ctx.Err() != nil:
			return ctx.Err()
		}
		a.waitLocked(ctx, min(timeout-a.waited, maxLag)) // by then a client may have become slow
	}
	return nil
}

// waitLocked gives up the lock until memory is freed, some time has passed or ctx ends.
func (a *Account) waitLocked(ctx context.Context, longest time.Duration) {
	b := a.budget
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	freed, before, start := b.freed, a.waited, time.Now()
	b.mu.Unlock()
	select {
	case <-freed:
	case <-time.After(longest):
	case <-ctx.Done():
	}
	b.mu.Lock()
	a.waited = max(a.waited, before+time.Since(start)) // waits side by side count once
}

// IfCrowded calls refuse at the last moment for a prompt refusal, if bytes would not fit then.
// stop prevents that, or waits for it.
func (a *Account) IfCrowded(bytes int64, refuse func(learned time.Time)) (stop func()) {
	if a == nil || time.Since(a.opened) > lateAfter {
		return func() {}
	}
	b, last, done := a.budget, a.opened.Add(lateAfter), make(chan struct{})
	timer := time.AfterFunc(time.Until(last), func() {
		defer close(done)
		b.mu.Lock()
		crowded := a.held < bytes && !a.fits(bytes-a.held, b.byUser[a.user], b.held)
		b.mu.Unlock()
		if crowded {
			refuse(last)
		}
	})
	return func() {
		if !timer.Stop() {
			<-done
		}
	}
}

// TryReserve adds bytes to the account if that needs no wait.
func (a *Account) TryReserve(bytes int64) bool {
	if a == nil || bytes <= 0 {
		return true
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.takeLocked(bytes)
}

func (a *Account) takeLocked(bytes int64) bool {
	b := a.budget
	if a.closed || bytes > a.Limit()-a.held {
		return false
	}
	fits := a.fits(bytes, b.byUser[a.user], b.held) || a.makeRoomLocked(bytes)
	if !fits {
		return false
	}
	a.used.Store(true)
	a.held, b.held, b.byUser[a.user] = a.held+bytes, b.held+bytes, b.byUser[a.user]+bytes
	return true
}

// fits reports whether the account may grow by bytes while its user holds mine, and all users held.
func (a *Account) fits(bytes, mine, held int64) bool {
	b := a.budget
	left := b.total - (held - mine)
	share, ceiling := left/2, b.total-b.total/8
	if a.held+bytes <= SmallBytes {
		// What a user's large requests took while there was more room does not shut out the small ones.
		share, ceiling = max(left-left/4, min(mine, b.total/2)+(b.total-held)/2), b.total
	} else if a.held+bytes <= b.total/16 { // one large object still fits beside long lists
		ceiling = b.total - b.total/16
	}
	return mine+bytes <= share && held+bytes <= ceiling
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
	a.closeLocked()
}

func (a *Account) closeLocked() {
	a.closed = true
	a.releaseLocked(a.held)
}

func (a *Account) releaseLocked(bytes int64) {
	if bytes == 0 {
		return
	}
	b := a.budget
	a.held, b.held = a.held-bytes, b.held-bytes
	b.byUser[a.user] -= bytes
	if b.byUser[a.user] == 0 {
		delete(b.byUser, a.user)
	}
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}
