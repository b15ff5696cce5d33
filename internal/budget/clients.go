package budget

import (
	"cmp"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A client is slow once it has fallen maxLag behind the pace of clientBytesPerSecond.
const clientBytesPerSecond, maxLag = 4 << 20, Wait / 2

// clientWait is a read or a write that is under way.
type clientWait struct {
	account *Account
	slowAt  time.Time
	cut     func()
}

func transferTime(bytes int) time.Duration {
	return time.Duration(bytes) * time.Second / clientBytesPerSecond
}

// AwaitClient runs a read or a write that can block on the request's client. size is that of a write.
// While the client is slow, a request that finds no room may take the account's memory. It then calls
// cut, which must break the transfer off at once, and AwaitClient returns a 429.
func (a *Account) AwaitClient(size int, cut func(), transfer func() (int, error)) (n int, err error) {
	if a == nil || !a.used.Load() {
		return transfer()
	}
	b, start := a.budget, time.Now()
	b.mu.Lock()
	wait := &clientWait{account: a, slowAt: start.Add(maxLag - a.lag + transferTime(size)), cut: cut}
	b.waits[wait] = struct{}{}
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		// Both bounds keep the past from counting for long.
		a.lag = min(max(a.lag+time.Since(start)-transferTime(n), 0), 2*maxLag)
		if _, kept := b.waits[wait]; !kept {
			err = apierrors.NewTooManyRequests("the client was slow, and other requests needed the memory that this one held (--max-request-memory); try again", 1)
		}
		delete(b.waits, wait)
	}()
	return transfer()
}

// makeRoomLocked ends requests with slow clients, those of the user who holds the most first, until
// bytes fit. It ends none if that would not be enough.
func (a *Account) makeRoomLocked(bytes int64) bool {
	b, now := a.budget, time.Now()
	slow := map[*Account]*clientWait{}
	for wait := range b.waits {
		// Nobody gives way to a user who has more, or to a like request of the same user.
		if other := wait.account; other != a && other.held > 0 && !now.Before(wait.slowAt) &&
			(b.byUser[other.user] > b.byUser[a.user] || other.user == a.user && other.held > 2*(a.held+bytes)) {
			slow[other] = wait
		}
	}
	var ended []*clientWait
	held, mine := b.held, b.byUser[a.user]
	for _, other := range slices.SortedFunc(maps.Keys(slow), func(x, y *Account) int {
		return cmp.Or(cmp.Compare(b.byUser[y.user], b.byUser[x.user]), cmp.Compare(y.held, x.held))
	}) {
		ended, held = append(ended, slow[other]), held-other.held
		if other.user == a.user {
			mine -= other.held
		}
		if a.fits(bytes, mine, held) {
			for _, wait := range ended {
				delete(b.waits, wait)
				wait.cut() // under the lock, so that its handler cannot have returned
				wait.account.closeLocked()
			}
			return true
		}
	}
	return false
}
