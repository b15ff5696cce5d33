package view

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/budget"
)

const (
	liveEntryBytes  = 192      // beside an object's own
	liveMemberBytes = 8 << 10  // a request to a member, before its reply
	liveGzipBytes   = 48 << 10 // the decompressor of a reply
	liveStepBytes   = 128 << 10
)

// errNoRoom says that a live list must wait for memory. It does so with no reply open, since
// each open one can make its connection hold a window of unread bytes.
var errNoRoom = errors.New("the list has to wait for memory")

// liveMemory is what a live list holds. A list that outgrows the small ones reserves all that its
// reading needs at once: it is refused early or waits for its turn, and few such lists run together.
type liveMemory struct {
	account *budget.Account
	// window is about how much is read ahead, and how much a page holds.
	window int64

	mu                     sync.Mutex
	used, reserved, wanted int64
	// learned is when the list found that it has to wait.
	learned time.Time
}

// add counts more bytes, or returns errNoRoom and counts none.
func (m *liveMemory) add(bytes int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if need := m.used + bytes; need > m.reserved {
		need += liveStepBytes
		if need > budget.SmallBytes {
			need = max(need, m.long())
		}
		if !m.account.TryReserve(need - m.reserved) {
			m.wantLocked(need, time.Now())
			return errNoRoom
		}
		m.reserved = need
	}
	m.used += bytes
	return nil
}

// long returns what a long list reserves.
func (m *liveMemory) long() int64 { return 3 * m.window }

// presumeLong makes the next await ask for what a long list needs.
func (m *liveMemory) presumeLong(learned time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wantLocked(m.long(), learned)
}

func (m *liveMemory) wantLocked(bytes int64, learned time.Time) {
	m.wanted = max(m.wanted, bytes)
	if m.learned.IsZero() {
		m.learned = learned
	}
}

func (m *liveMemory) free(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.used -= bytes
}

// shrink gives back what is reserved and not used. No member is being read meanwhile.
func (m *liveMemory) shrink() {
	m.account.Release(m.reserved - m.used)
	m.reserved = m.used
}

// await gets what add could not, or returns the budget's refusal. No member is being read meanwhile.
func (m *liveMemory) await(ctx context.Context) error {
	if m.reserved <= budget.SmallBytes { // lists that wait must not fill the small requests' part
		m.shrink()
	}
	if err := m.account.Admit(ctx, m.wanted-m.reserved, m.learned); err != nil {
		return err
	}
	m.reserved, m.wanted, m.learned = max(m.reserved, m.wanted), 0, time.Time{}
	return nil
}

// hold is add for a caller that can wait.
func (m *liveMemory) hold(ctx context.Context, bytes int64) error {
	for m.add(bytes) != nil {
		if err := m.await(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r rows) liveBytes() (bytes int64) {
	for _, e := range r {
		bytes += int64(e.Size()) + liveEntryBytes
	}
	return bytes
}
