package history_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/history"
)

// backward returns the changes of shop/web in east as "ACTION VERSION", and the error that has ended them.
func backward(r *rig, after, until time.Time) (found []string, _ error) {
	finder, err := r.store.Finder(r.t.Context(), r.now)
	noError(r.t, err)
	s := history.Stream{Type: finder.Types()[0], Cluster: finder.Cluster(identity("east"))}
	for change, err := range finder.Backward(r.t.Context(), s, "shop", "web", after, until) {
		if err != nil {
			return found, err
		}
		found = append(found, fmt.Sprint(change.Action, " ", change.Version))
	}
	return found, nil
}

func TestFinderGivesAnObjectsChangesFromTheNewestBack(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, day, 1<<30)
		flap := func(from, count int) {
			for version := from; version < from+count; version++ {
				r.put("east", strings.TrimSuffix(widget("shop", "web", version, "b"), "}")+fmt.Sprintf(`,"status":{"n":%d}}`, version))
			}
		}
		r.put("east", widget("shop", "web", 1, "a"))
		created := r.now
		r.put("east", widget("shop", "web", 2, "b"))
		r.put("west", widget("shop", "web", 3, "in another cluster"))
		r.put("east", widget("shop", "web-2", 4, "of another name"))
		flap(10, 200) // over several chains
		flapped := r.now
		r.remove(r.put("east", widget("shop", "web", 300, "c")).Key())
		end := r.commit()
		for _, c := range []struct {
			after, until time.Time
			want         []string
		}{
			{time.Time{}, end, []string{"Deleted 300", "Updated 300", "Updated 2", "Created 1"}},
			{time.Time{}, flapped, []string{"Updated 2", "Created 1"}},
			{created, flapped, []string{"Updated 2"}},
			{time.Time{}, created.Add(-time.Millisecond), nil},
		} {
			if got, err := backward(r, c.after, c.until); err != nil || !slices.Equal(got, c.want) {
				t.Errorf("from %v to %v: got %q and %v, want %q", c.after, c.until, got, err, c.want)
			}
		}

		flap(1000, 33*65)
		if got, err := backward(r, time.Time{}, r.commit()); len(got) > 0 || !errors.Is(err, history.ErrBuried) {
			t.Errorf("under many changes of status: got %q and %v, want the search to give up", got, err)
		}
	})
}

func TestFinderTellsTheInterruptionsOfOneStream(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, day, 1<<30)
		began, stale := r.now, r.tick()
		r.commit(history.Transition{Stream: r.streams["east"], State: fleet.Stale, At: stale})
		end := r.commit()
		finder, err := r.store.Finder(t.Context(), end)
		noError(t, err)
		for cluster, want := range map[string]int{"east": 1, "west": 0} {
			found, err := finder.Interruptions(t.Context(), r.streams[cluster], began.Add(-time.Hour), end)
			if err != nil || len(found) != want || want > 0 && (found[0].State != fleet.Stale || !found[0].From.Equal(stale)) {
				t.Errorf("%s: got %v and %v, want %d", cluster, found, err, want)
			}
		}
	})
}
