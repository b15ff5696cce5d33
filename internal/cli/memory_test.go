package cli

import "testing"

func TestGCPercentLeavesTheHeadroom(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		live, stacks uint64
		want         int
	}{
		{0, 0, 100},
		{64 * mib, 0, 50},
		{160 * mib, 50 * mib, 15},
		{800 * mib, 20 * mib, 20},
		{32 * mib, 8000 * mib, 5},
	} {
		if got := gcPercent(c.live, c.stacks); got != c.want {
			t.Errorf("%d MiB live and %d MiB of stacks: got %d, want %d", c.live/mib, c.stacks/mib, got, c.want)
		}
	}
}
