package history_test

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const day = 24 * time.Hour

func TestWhatWasNotCommittedIsAGap(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, day, 1<<30)
		began := r.now
		first := r.put("east", widget("shop", "web", 1, "a"))
		committed := r.commit()
		r.put("east", widget("shop", "web", 2, "b"))
		noError(t, r.append())
		lost := r.tick()
		if got := objectsAt(t, r.store, lost, history.Selection{}); stateAt(t, r.store, lost, "east").State != fleet.Unrecorded || !slices.Equal(got, []string{rowOf(first)}) {
			t.Errorf("past the last commit, the state is %v and the objects are %s", stateAt(t, r.store, lost, "east"), got)
		}

		deposed := r.writer
		r.now = r.now.Add(time.Minute)
		r.begin(nil, widgets())
		resumed := r.now
		if err := deposed.Commit(t.Context(), r.tick(), nil); err == nil {
			t.Error("a writer has gone on after another took over")
		}
		stale := r.tick()
		r.commit(history.Transition{Stream: r.streams["east"], State: fleet.Stale, At: stale})
		r.tick()
		recovered := r.commit(history.Transition{Stream: r.streams["east"], State: fleet.Synced})
		for at, want := range map[time.Time]fleet.SyncState{committed: fleet.Synced, lost: fleet.Unrecorded, resumed: fleet.Synced, stale: fleet.Stale, recovered: fleet.Synced} {
			if got := stateAt(t, r.store, at, "east"); got.State != want || !got.Listed {
				t.Errorf("%v after the start, the state is %v, and not %s", at.Sub(began), got, want)
			}
		}

		window, err := r.store.Between(t.Context(), began.Add(-time.Hour), recovered)
		noError(t, err)
		found := window.Interruptions(r.streams["east"], recovered)
		var got []string
		for _, i := range found {
			got = append(got, fmt.Sprint(i.State, " ", i.From.Sub(began).Round(time.Millisecond), " ", i.To.Sub(began).Round(time.Millisecond)))
		}
		want := []string{fmt.Sprint("Unrecorded ", committed.Sub(began), " ", resumed.Sub(began)), fmt.Sprint("Stale ", stale.Sub(began), " ", recovered.Sub(began))}
		if !slices.Equal(got, want) || !window.Clipped || window.Pruned {
			t.Errorf("the interruptions are %q, and not %q; clipped: %t", got, want, window.Clipped)
		}
	})
}

func TestAClockThatGoesBackKeepsTheOrder(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, day, 1<<30)
		began := r.now
		first := r.put("east", widget("shop", "web", 1, "a"))
		before := r.commit()
		r.now = r.now.Add(-time.Minute)
		r.put("east", widget("shop", "web", 2, "b"))
		r.commit()
		r.now = before
		changes := changesOf(t, r.store, began, r.commit(), history.Search{})
		if got := objectsAt(t, r.store, before, history.Selection{}); len(changes) != 2 || changes[1].Version != "2" || !slices.Equal(got, []string{rowOf(first)}) {
			t.Errorf("the changes are %v, and the objects before the last are %s", changes, got)
		}
	})
}

func TestOnlyWhatIsNewIsAChange(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, day, 1<<30)
		nodes := member.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "nodes"}, Kind: "Node"}
		r.objects = object.NewPassingType(nodes.GVR.GroupVersion().WithKind("Node"))
		r.begin(nil, nodes)
		began := r.now
		node := func(version int, ready string) string {
			return fmt.Sprintf(`{"metadata":{"name":"n","uid":"u","resourceVersion":"%d","managedFields":[{"time":"%[1]d"}]},"status":{"conditions":[{"status":%q,"lastHeartbeatTime":"%[1]d"}]}}`, version, ready)
		}
		r.put("east", node(1, "True"))
		r.pending[0].Silent = true
		for _, text := range []string{node(1, "True"), node(2, "True"), node(3, "False"), node(4, "False")} {
			r.put("east", text)
		}
		r.remove(object.NewKey("", "never", "east"))
		changes := changesOf(t, r.store, began, r.commit(), history.Search{Status: true})
		if len(changes) != 1 || changes[0].Before.MemberVersion() != "1" || changes[0].Version != "3" {
			t.Errorf("the changes are %v", summarize(changes))
		}
	})
}

func TestTheSpanDropsOldStatesAndKeepsUnchangedObjects(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, 10*time.Minute, 1<<30)
		began := r.now
		r.put("west", widget("shop", "of-a-removed-cluster", 1, "x"))
		kept := r.put("east", widget("shop", "kept", 1, "x"))
		for i := range 300 {
			r.put("east", widget("shop", "gone", i+2, rand.Text()))
		}
		r.remove(object.NewKey("shop", "gone", "east"))
		noError(t, r.store.AddWrites(t.Context(), []history.Write{{Name: "gone", User: "ann", Sent: r.now}}))
		r.commit(history.Transition{Stream: r.streams["west"], State: fleet.Unrecorded})

		// A writer prunes every few seconds, and at its first commit.
		r.now = time.Now().Add(-time.Second)
		r.commit()
		var err error
		r.writer, err = r.store.Begin(t.Context(), nil)
		noError(t, err)
		for range 5 {
			r.commit(history.Transition{Stream: r.streams["east"], State: fleet.Synced})
		}
		if got := objectsAt(t, r.store, time.Now().Add(-5*time.Minute), history.Selection{}); !slices.Equal(got, []string{rowOf(kept)}) {
			t.Errorf("the objects are %s", got)
		}
		if window, err := r.store.Between(t.Context(), began, r.now); err != nil || !window.Pruned {
			t.Errorf("a window that starts before the span is %+v: %v", window, err)
		}
		if _, err := r.store.At(t.Context(), began.Add(time.Minute)); !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), "it spans 20") {
			t.Errorf("a time before the span gives %v", err)
		}
		_, err = r.store.Begin(t.Context(), nil)
		noError(t, err)
		for table, want := range map[string]int64{"objects": 1, "chains": 0, "log": 0, "writes": 0, "blobs": 2, "uses": 2, "clusters": 1} {
			if got := p.number(t, "SELECT count(*) FROM history_"+table); got != want {
				t.Errorf("%s has %d rows, and not %d", table, got, want)
			}
		}
		const held = `SELECT (SELECT sum(64 + length(name) + length(data)) FROM history_objects) + (SELECT sum(128 + length(data)) FROM history_blobs)`
		if counted, held := p.number(t, "SELECT bytes FROM history_meta"), p.number(t, held); counted != held {
			t.Errorf("%d bytes are counted, and %d are held", counted, held)
		}
	})
}

// flood makes about that many bytes of changes that do not compress, and calls check after each commit.
func (r *rig) flood(bytes int, check func()) (last *object.Object) {
	for i := range bytes / 2600 {
		spec := make([]byte, 2600)
		_, _ = rand.Read(spec)
		if last = r.put("east", widget("shop", fmt.Sprint("w", i%20), int(r.now.UnixMilli()), base64.StdEncoding.EncodeToString(spec))); i%20 == 0 {
			r.now = r.now.Add(time.Second)
			r.commit()
			check()
		}
	}
	r.commit()
	return last
}

func (r *rig) extent() history.Extent {
	extent, err := r.store.Extent(r.t.Context())
	noError(r.t, err)
	return extent
}

func TestTheOldestGivesWayAtTheBound(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, day, database.MinBytes)
		began := r.now
		last := r.flood(database.MinBytes, func() {
			usage, err := r.writer.Usage(t.Context())
			noError(t, err)
			if bytes := r.extent().Bytes; usage.Used > usage.Capacity || p.folder != "" && bytes > database.MinBytes {
				t.Fatalf("it uses %+v, and %d bytes on disk", usage, bytes)
			}
		})
		since := r.extent().Since
		if _, err := r.store.At(t.Context(), began.Add(time.Second)); !apierrors.IsBadRequest(err) || r.now.Sub(since) < 3*time.Second {
			t.Errorf("the start gives %v, and the last %v are kept", err, r.now.Sub(since))
		}
		if got := objectsAt(t, r.store, r.now, history.Selection{Namespace: "shop", Name: last.Name()}); !slices.Equal(got, []string{rowOf(last)}) {
			t.Errorf("the last state is %.200s", got)
		}
		if objects, changes := objectsAt(t, r.store, since, history.Selection{}), changesOf(t, r.store, began, r.now, history.Search{}); len(objects) != 20 || len(changes) < 60 {
			t.Errorf("from the new start on, there are %d objects and %d changes", len(objects), len(changes))
		}
	})
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		newRig(t, p, day, 1<<30).store.Close()
		p.exec(t, "UPDATE history_meta SET format = ?", database.Format+1)
		snapshot := func() string {
			if p.folder != "" {
				file, err := os.ReadFile(filepath.Join(p.folder, database.File))
				noError(t, err)
				return string(file)
			}
			row, err := postgres.Query(t.Context(), p.url, "SELECT xmin, * FROM history_meta")
			noError(t, err)
			return row
		}
		before := snapshot()
		s, err := history.Open(t.Context(), history.Options{Engine: p.engine(t, 1<<30), Span: day, Gateway: "g"})
		if _, again := s.Begin(t.Context(), err); !errors.As(err, new(database.FormatError)) || again == nil || snapshot() != before {
			t.Errorf("opening gives %v, and then %v; untouched: %t", err, again, snapshot() == before)
		}
	})
}

func TestAnotherGatewayIsRefused(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		for _, c := range []struct {
			gateway string
			want    error
		}{{"ours", nil}, {"ours", nil}, {"theirs", history.ErrOtherGateway}} {
			s, err := history.Open(t.Context(), history.Options{Engine: p.engine(t, 1<<30), Span: day, Gateway: c.gateway})
			if s.Close(); !errors.Is(err, c.want) {
				t.Errorf("%s gets %v", c.gateway, err)
			}
		}
	})
}

func TestADamagedStateIsAnErrorAndNoObject(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, day, 1<<30)
		r.put("east", widget("shop", "web", 1, "a long enough text to differ in"))
		r.put("east", widget("shop", "web", 2, "a long enough text to differ in: PRODUCTION"))
		at := r.commit()
		var data []byte
		noError(t, p.open(t).Query(t.Context(), database.Into(&data), "SELECT data FROM history_objects"))
		p.exec(t, "UPDATE history_objects SET data = ?", []byte(strings.Replace(string(data), "PRODUCTION", "PRODUCTIOM", 1)))
		moment, err := r.store.At(t.Context(), at)
		noError(t, err)
		for _, err = range moment.Objects(t.Context(), moment.Types()[0], history.Selection{}) {
			break
		}
		if !apierrors.IsServiceUnavailable(err) || r.extent().ReadFailure == nil {
			t.Errorf("the read gives %v", err)
		}
		next := r.put("east", widget("shop", "web", 3, "c"))
		r.pending[0].Before = nil
		if got := objectsAt(t, r.store, r.commit(), history.Selection{}); !slices.Equal(got, []string{rowOf(next)}) {
			t.Errorf("the next state reads as %s", got)
		}
	})
}

func TestAWriteIsTheAuthorOnlyIfThatIsCertain(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, day, 1<<30)
		const ms = time.Millisecond
		r.commit()
		r.now = r.now.Add(time.Second) // a write from before the history may be pruned
		type write struct {
			// sent is counted from when the change was seen.
			sent time.Duration
			history.Write
		}
		ann := history.Write{User: "ann", Version: "2", UID: "u", Manager: "kubectl", Took: 10 * ms}
		with := func(change func(*history.Write)) history.Write {
			w := ann
			change(&w)
			return w
		}
		bob, deletion := with(func(w *history.Write) { w.User = "bob" }), with(func(w *history.Write) { w.Deletes, w.Version = true, "" })
		patch := func(path ...string) history.Write {
			return with(func(w *history.Write) { w.Fields, w.FieldsVersion = [][]string{path}, widgets().GVR.Version })
		}
		for i, c := range []struct {
			name   string
			delete bool
			writes []write
			want   string
		}{
			{"the write", false, []write{{-5 * ms, ann}}, "ann"},
			{"no write", false, nil, ""},
			{"one that changed nothing, afterwards", false, []write{{5 * ms, ann}}, ""},
			{"one that changed nothing, with another manager", false, []write{{-5 * ms, with(func(w *history.Write) { w.Manager = "helm" })}}, ""},
			{"a patch of what has changed", false, []write{{-5 * ms, patch("spec")}}, "ann"},
			{"a patch of something else", false, []write{{-5 * ms, patch("metadata", "labels", "other")}}, ""},
			{"one of another version", false, []write{{-5 * ms, with(func(w *history.Write) { w.Version = "1" })}}, ""},
			{"two at once", false, []write{{-5 * ms, ann}, {-4 * ms, bob}}, ""},
			{"two in turn", false, []write{{-50 * ms, ann}, {-4 * ms, bob}}, "ann"},
			{"a deletion", true, []write{{-5 * ms, bob}, {-4 * ms, deletion}}, "ann"},
			{"the deletion of another object of the name", true, []write{{-5 * ms, with(func(w *history.Write) { w.Deletes, w.UID = true, "other" })}}, ""},
			{"an eviction long before", true, []write{{-time.Minute, with(func(w *history.Write) { w.Deletes, w.UID = true, "" })}}, ""},
		} {
			name := fmt.Sprint("w", i)
			first := r.put("east", widget("shop", name, 1, "a"))
			since := r.commit()
			if c.delete {
				r.remove(first.Key())
			} else {
				r.put("east", widget("shop", name, 2, "b"))
			}
			for _, w := range c.writes {
				w.Cluster, w.Resource, w.Namespace, w.Name, w.Sent = "east", widgets().GVR.GroupResource(), "shop", name, r.now.Add(w.sent)
				noError(t, r.store.AddWrites(t.Context(), []history.Write{w.Write}))
			}
			author, known := changesOf(t, r.store, since, r.commit(), history.Search{})[0].Author("kubectl")
			if known != (c.want != "") || known && author.User != c.want {
				t.Errorf("%s: the author is %q, known: %t", c.name, author.User, known)
			}
		}
	})
}
