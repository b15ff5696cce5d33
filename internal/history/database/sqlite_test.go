package database

import "testing"

func TestASmallDiskIsSharedAndAFullOneCostsNoPast(t *testing.T) {
	const mib = 1 << 20
	e := Embedded("", 2048*mib).(embedded)
	for _, c := range []struct{ file, free, want int64 }{
		{0, 100_000, 2048 - 64},
		{0, 1256, 500},
		{400, 856, 500},
		{500, 10, 500},
		{1, 260, 64},
	} {
		if got := e.capacity(c.file*mib, c.free*mib) / mib; got != c.want {
			t.Errorf("with %d MiB, and %d free, the capacity is %d MiB, not %d", c.file, c.free, got, c.want)
		}
	}
}
