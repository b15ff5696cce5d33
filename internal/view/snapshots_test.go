package view

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache/store"
)

func TestSnapshotsMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSnapshots(5, 3, time.Minute)
		key := func(name string) pinKey { return pinKey{user: name[:1], request: name} }
		open := func(sorted int, names ...string) {
			for _, name := range names {
				time.Sleep(time.Second)
				s.keep(key(name), &paged{Snapshot: &store.Snapshot{}, sorted: make(rows, sorted)})
			}
		}
		kept := func(why string, want ...string) {
			t.Helper()
			var got []string
			for key := range s.pins {
				got = append(got, key.request)
			}
			slices.Sort(got)
			if fmt.Sprint(got) != fmt.Sprint(want) {
				t.Fatalf("%s: got %v, want %v", why, got, want)
			}
		}
		open(0, "a1", "b1", "b2", "b3")
		s.find(key("b1"))
		open(0, "b4")
		kept("a user's longest unused one goes", "a1", "b1", "b3", "b4")
		open(0, "c1", "d1")
		kept("the user with the most pays, not the oldest list", "a1", "b1", "b4", "c1", "d1")
		s.finish(key("b1"))
		s.finish(key("b4"))
		open(maxPinnedBytes/pointerBytes/2, "e1", "e2")
		kept("a large order pushes out a large one", "a1", "c1", "d1", "e2")
		s.expire(time.Now().Add(time.Minute - time.Second))
		kept("idle ones go", "e2")
		s.finish(key("e2"))
		if s.bytes != 0 || len(s.holders) != 0 {
			t.Errorf("%d bytes of %d users are left", s.bytes, len(s.holders))
		}
	})
}
