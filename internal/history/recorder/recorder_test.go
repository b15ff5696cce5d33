package recorder_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/history/recorder"
	"github.com/fleetgate/fleetgate/internal/member"
)

// rig records the pods of one scripted member, which has web in the namespaces shop and bank.
type rig struct {
	*cachetest.Fleet
	t        *testing.T
	east     *cachetest.Member
	folder   string
	store    *history.Store
	recorder *recorder.Recorder
	// stop ends the recording, and waits for that.
	stop func()
	// mark is where expect has last looked.
	mark time.Time
}

func run(t *testing.T, o cache.Options, maxBytes int64, test func(*testing.T, *rig)) {
	t.Helper()
	folder := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Fleet: cachetest.Start(t, o), t: t, east: cachetest.NewMember("east"), folder: folder}
		r.east.Put(cachetest.Pods, "shop", "web", nil)
		r.east.Put(cachetest.Pods, "bank", "web", nil)
		r.Apply(r.east)
		var err error
		r.store, err = history.Open(t.Context(), history.Options{Engine: database.Embedded(folder, 1<<30), Span: time.Hour})
		r.must(err)
		t.Cleanup(r.store.Close)
		r.recorder, err = recorder.New(recorder.Options{Store: r.store, MaxBytes: maxBytes, Cache: r.Cache, Members: r.Set, Types: []string{"pods", "nothing"}})
		r.must(err)
		r.start(r.recorder.Run)
		r.stop = r.start(r.recorder.Record)
		cachetest.Advance(2 * time.Second)
		r.mark = time.Now()
		test(t, r)
	})
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) start(work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = work(ctx) })
	r.t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

// expect lets some time pass, and checks the changes to pods since the last call and whether they have a gap.
func (r *rig) expect(wait time.Duration, gap bool, want ...string) {
	r.t.Helper()
	cachetest.Advance(wait)
	now := time.Now()
	window, err := r.store.Between(r.t.Context(), r.mark, now)
	r.must(err)
	pods := window.Type(cachetest.Pods)
	var got []string
	for c, err := range window.Changes(r.t.Context(), history.Search{Types: []*history.Type{pods}, Status: true, Keep: func(history.Stream, string, string) bool { return true }}) {
		r.must(err)
		got = append(got, fmt.Sprint(c.Action, " ", c.Object().Namespace(), "/", c.Object().Name(), map[bool]string{true: " late"}[c.AfterGap]))
	}
	stream := history.Stream{Type: pods}
	for _, s := range window.Recorded() {
		stream.Cluster = s.Cluster
	}
	if found := window.Interruptions(stream, now); !slices.Equal(got, want) || len(found) > 0 != gap {
		r.t.Errorf("got %q with the gaps %v; want %q, and gaps: %t", got, found, want, gap)
	}
	cachetest.Advance(time.Millisecond)
	r.mark = time.Now()
	cachetest.Advance(time.Millisecond)
}

// podsNow returns those of the history at this instant, with their stream's state.
func (r *rig) podsNow() (state fleet.SyncState, names []string) {
	r.t.Helper()
	moment, err := r.store.At(r.t.Context(), time.Now())
	r.must(err)
	states, err := moment.States(r.t.Context(), moment.Type(cachetest.Pods), nil)
	r.must(err)
	for _, s := range states {
		state = s.State
	}
	for found, err := range moment.Objects(r.t.Context(), moment.Type(cachetest.Pods), history.Selection{}) {
		r.must(err)
		names = append(names, found.Namespace()+"/"+found.Name())
	}
	return state, names
}

func (r *rig) expectPods(state fleet.SyncState, names ...string) {
	r.t.Helper()
	if gotState, got := r.podsNow(); gotState != state || !slices.Equal(got, names) {
		r.t.Errorf("the history has %q as %s; want %q as %s", got, gotState, names, state)
	}
}

func TestTheFirstListIsNoChange(t *testing.T) {
	run(t, cache.Options{MaxTypes: 1}, 1<<30, func(t *testing.T, r *rig) {
		r.mark = time.Time{}
		r.expect(time.Second, false)
		r.expectPods(fleet.Synced, "bank/web", "shop/web")
		r.east.Put(cachetest.Pods, "shop", "web", spec("changed"))
		r.east.Put(cachetest.Pods, "shop", "db", nil)
		r.east.Delete(cachetest.Pods, "shop", "db")
		r.expect(time.Second, false, "Updated shop/web", "Created shop/db", "Deleted shop/db")
		r.expect(20*time.Minute, false) // the member's watches are renewed meanwhile
		if report := r.recorder.Report(); report.Problem != "" || report.Changes != 3 || !strings.Contains(report.Notes[0], `"nothing"`) {
			t.Errorf("the report is %+v", report)
		}
		// Recorded types leave the limit to readers.
		lease, err := r.Cache.Open(cachetest.Secrets, "")
		r.must(err)
		lease.Release()
	})
}

func TestWhatHappensWhileNobodyRecordsIsFoundLater(t *testing.T) {
	run(t, cache.Options{}, 1<<30, func(t *testing.T, r *rig) {
		r.stop()
		r.east.Put(cachetest.Pods, "shop", "web", spec("one"))
		r.east.Put(cachetest.Pods, "shop", "web", spec("two"))
		r.east.Delete(cachetest.Pods, "bank", "web")
		cachetest.Advance(time.Minute)
		r.expectPods(fleet.Unrecorded, "bank/web", "shop/web")
		if report := r.recorder.Report(); !strings.Contains(report.Problem, "nothing has been written") {
			t.Errorf("the report is %+v", report)
		}
		r.start(r.recorder.Record)
		r.expect(time.Second, true, "Updated shop/web late", "Deleted bank/web late")
		r.expectPods(fleet.Synced, "shop/web")
	})
}

func TestAMemberThatIsAwayIsAGap(t *testing.T) {
	run(t, cache.Options{}, 1<<30, func(t *testing.T, r *rig) {
		start := r.east.Stop()
		r.east.Put(cachetest.Pods, "shop", "db", nil)
		r.expect(time.Minute, true)
		r.expectPods(fleet.Stale, "bank/web", "shop/web")
		start()
		cachetest.Advance(time.Minute)
		r.expectPods(fleet.Synced, "bank/web", "shop/db", "shop/web")
		r.mark = time.Now().Add(time.Millisecond)
		r.expect(time.Second, false)
	})
}

// The cache deletes objects in each of these cases, although nobody has.
func TestGoingOutOfSightIsNoDeletion(t *testing.T) {
	t.Run("a narrower scope", func(t *testing.T) {
		run(t, cache.Options{}, 1<<30, func(t *testing.T, r *rig) {
			r.Apply(r.east, func(s *member.Spec) { s.Scope = &member.Scope{Namespaces: []string{"shop"}} })
			r.expect(10*time.Second, true)
			r.expectPods(fleet.Synced, "shop/web")
			r.Apply(r.east)
			r.expect(10*time.Second, true)
			r.expectPods(fleet.Synced, "bank/web", "shop/web")
		})
	})
	t.Run("a removed cluster", func(t *testing.T) {
		run(t, cache.Options{}, 1<<30, func(t *testing.T, r *rig) {
			r.Set.Remove("east")
			r.expect(10*time.Second, true)
			r.expectPods(fleet.Unrecorded, "bank/web", "shop/web")
		})
	})
	t.Run("a refusal", func(t *testing.T) {
		run(t, cache.Options{}, 1<<30, func(t *testing.T, r *rig) {
			undo := r.east.Fail(func(q cachetest.Request) bool { return q.Resource == "pods" }, http.StatusForbidden)
			r.expect(15*time.Minute, true)
			r.expectPods(fleet.Refused, "bank/web", "shop/web")
			undo()
			r.expect(15*time.Minute, true)
			r.expectPods(fleet.Synced, "bank/web", "shop/web")
		})
	})
}

func TestFallingBehindTheChangeLogIsAGap(t *testing.T) {
	run(t, cache.Options{HistoryBytes: 2048}, 1<<30, func(t *testing.T, r *rig) {
		cachetest.Advance(time.Millisecond)
		for i := range 100 {
			r.east.Put(cachetest.Pods, "shop", "web", spec(i))
		}
		r.expect(2*time.Second, true, "Updated shop/web late")
		r.expectPods(fleet.Synced, "bank/web", "shop/web")
		if gaps := r.recorder.Report().Gaps; gaps != 1 {
			t.Errorf("%d gaps are counted", gaps)
		}
	})
}

func TestAStoreThatFailsIsReportedAndTriedAgain(t *testing.T) {
	run(t, cache.Options{}, 1<<30, func(t *testing.T, r *rig) {
		r.must(os.RemoveAll(r.folder))
		r.must(os.WriteFile(r.folder, nil, 0o600))
		cachetest.Advance(time.Minute)
		if report := r.recorder.Report(); !strings.Contains(report.Problem, "cannot write") || report.Gaps != 1 {
			t.Errorf("the report is %+v", report)
		}
		r.must(os.Remove(r.folder))
		cachetest.Advance(time.Minute)
		r.expectPods(fleet.Synced, "bank/web", "shop/web")
		if report := r.recorder.Report(); report.Problem != "" {
			t.Errorf("the report is %+v", report)
		}
	})
}

func TestObjectsThatLeaveNoRoomForChangesAreAGap(t *testing.T) {
	run(t, cache.Options{}, 100, func(t *testing.T, r *rig) {
		r.expectPods("")
		if notes := strings.Join(r.recorder.Report().Notes, "\n"); !strings.Contains(notes, "raise --record-bytes") {
			t.Errorf("the notes are %s", notes)
		}
	})
}

func TestAStreamThatHasOutgrownTheStoreGivesWay(t *testing.T) {
	run(t, cache.Options{}, 20_000, func(t *testing.T, r *rig) {
		r.expectPods(fleet.Synced, "bank/web", "shop/web")
		r.stop()
		var noise strings.Builder
		for noise.Len() < 30_000 {
			noise.WriteString(rand.Text())
		}
		r.east.Put(cachetest.Pods, "shop", "large", spec(noise.String()))
		cachetest.Advance(time.Minute)
		r.start(r.recorder.Record)
		cachetest.Advance(time.Minute)
		r.expectPods(fleet.Unrecorded, "bank/web", "shop/web")
	})
}

func spec[T any](value T) map[string]T { return map[string]T{"spec": value} }
