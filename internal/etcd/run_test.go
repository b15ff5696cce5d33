package etcd

import (
	"slices"
	"sync"
	"testing"
)

func TestNextRun(t *testing.T) {
	_, client := open(t, t.TempDir())
	runs := make([]uint32, 8)
	var wg sync.WaitGroup
	for i := range runs {
		wg.Go(func() {
			var err error
			if runs[i], err = NextRun(t.Context(), client, "/registry"); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	slices.Sort(runs)
	for i, run := range runs {
		if runs[0] < 1 || runs[0] >= firstRunBound || run != runs[0]+uint32(i) {
			t.Fatalf("got %v, want consecutive numbers from a start in [1, %d)", runs, firstRunBound)
		}
	}

	if _, err := client.Put(t.Context(), "/registry/fleetgate.dev/run", "junk"); err != nil {
		t.Fatal(err)
	}
	if _, err := NextRun(t.Context(), client, "/registry"); err == nil {
		t.Error("a damaged run number was accepted")
	}
}
