package discovery

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/member"
)

const firstWaitLimit = 2 * time.Second

// firstWait holds requests back while a new member's APIs are not known. Each member gets one
// deadline, shared by all requests, so one that never answers costs a single wait.
type firstWait struct {
	set *member.Set

	mu           sync.Mutex // guards the two below
	deadlines    map[*member.Member]time.Time
	syncDeadline time.Time // for the first reading of the inventories
}

// forFleet waits for the inventories and then for all members, within one limit.
func (f *firstWait) forFleet(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstWaitLimit)
	defer cancel()
	for {
		changed := f.set.Changed()
		if f.set.Synced() || !await(ctx, changed, f.inventoryDeadline()) {
			break
		}
	}
	f.forMembers(ctx, f.set.List())
}

func (f *firstWait) inventoryDeadline() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.syncDeadline.IsZero() {
		f.syncDeadline = time.Now().Add(firstWaitLimit)
	}
	return f.syncDeadline
}

func (f *firstWait) forMembers(ctx context.Context, members []*member.Member) {
	var pending []*member.Member
	for _, m := range members {
		if isNew(m.State()) {
			pending = append(pending, m)
		}
	}
	if len(pending) == 0 {
		return
	}
	for i, deadline := range f.deadlinesOf(pending) {
		for {
			state := pending[i].State()
			if !isNew(state) || !await(ctx, state.Changed, deadline) {
				break
			}
		}
	}
}

func (f *firstWait) deadlinesOf(pending []*member.Member) []time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.deadlines, func(m *member.Member, _ time.Time) bool { return m.State().Removed })

	fresh := time.Now().Add(firstWaitLimit)
	deadlines := make([]time.Time, len(pending))
	for i, m := range pending {
		if _, ok := f.deadlines[m]; !ok {
			f.deadlines[m] = fresh
		}
		deadlines[i] = f.deadlines[m]
	}
	return deadlines
}

// isNew reports whether the first reading of a member's APIs may still be under way.
func isNew(s *member.State) bool {
	return s.APIs == nil && !s.Health.Probed
}

// await reports whether changed was closed before the deadline and the end of ctx.
func await(ctx context.Context, changed <-chan struct{}, deadline time.Time) bool {
	left := time.Until(deadline)
	if left <= 0 {
		return false
	}
	timer := time.NewTimer(left)
	defer timer.Stop()
	select {
	case <-changed:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}
