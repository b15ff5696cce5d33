package history_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// postgres serves all tests, each of which gets a database of its own.
var postgres *fleettest.Postgres

func TestMain(m *testing.M) {
	var err error
	if postgres, err = fleettest.StartPostgres(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer postgres.Close()
	m.Run()
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// place is where one test's history is: a folder, or else a database.
type place struct{ folder, url string }

func (p place) engine(t *testing.T, maxBytes int64) database.Engine {
	if p.folder != "" {
		return database.Embedded(p.folder, maxBytes)
	}
	engine, err := database.Postgres(p.url, maxBytes)
	noError(t, err)
	return engine
}

// onBothEngines runs a part of the contract that each engine must keep.
func onBothEngines(t *testing.T, test func(*testing.T, place)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { test(t, place{folder: t.TempDir()}) })
	t.Run("PostgreSQL", func(t *testing.T) {
		url, err := postgres.NewDatabase(t.Context())
		noError(t, err)
		test(t, place{url: url})
	})
}

// rig is a Store with a Writer, whose clock starts an hour ago and moves only when it is told to.
type rig struct {
	t      *testing.T
	store  *history.Store
	writer *history.Writer
	now    time.Time
	// streams are by cluster. The objects pass through a cache's store, so that siblings share their bases.
	streams map[string]history.Stream
	cached  *store.Store
	objects *object.Type
	pending []history.Observation
}

func widgets() member.Resource {
	return member.Resource{GVR: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}, Kind: "Widget", Namespaced: true}
}

func openStore(t *testing.T, o history.Options) *history.Store {
	s, err := history.Open(t.Context(), o)
	noError(t, err)
	t.Cleanup(s.Close)
	return s
}

func newRig(t *testing.T, p place, span time.Duration, maxBytes int64) *rig {
	r := &rig{t: t, store: openStore(t, history.Options{Engine: p.engine(t, maxBytes), Span: span}), now: time.Now().Add(-time.Hour).Truncate(time.Second)}
	r.cached = store.New(store.NewClock(1), store.NewBudget(1, 1))
	r.objects = object.NewType(widgets().GVR.GroupVersion().WithKind("Widget"), r.cached.Neighbours)
	r.begin(nil, widgets())
	return r
}

// begin starts a term in which a type is complete in east and west.
func (r *rig) begin(cause error, resource member.Resource) {
	var err error
	r.writer, err = r.store.Begin(r.t.Context(), cause)
	noError(r.t, err)
	typ, err := r.writer.Type(r.t.Context(), resource)
	noError(r.t, err)
	r.streams = map[string]history.Stream{}
	var synced []history.Transition
	for _, name := range []string{"east", "west"} {
		cluster, err := r.writer.Cluster(r.t.Context(), identity(name), nil)
		noError(r.t, err)
		r.streams[name] = history.Stream{Type: typ, Cluster: cluster}
		synced = append(synced, history.Transition{Stream: r.streams[name], State: fleet.Synced})
	}
	r.commit(synced...)
}

func identity(name string) member.Identity {
	return member.Identity{Name: name, ClusterUID: "uid-of-" + name}
}

func (r *rig) tick() time.Time {
	r.now = r.now.Add(time.Millisecond)
	return r.now
}

// put observes an object, or a table with one, and returns it.
func (r *rig) put(cluster, text string) *object.Object {
	decoder := object.Decoder{Type: r.objects, Cluster: cluster, MaxBytes: len(text)}
	_, err := decoder.ReadObject([]byte(text))
	noError(r.t, err)
	o := new(decoder.Pack())
	seen := history.Observation{Stream: r.streams[cluster], Key: o.Key(), Time: r.tick(), After: o}
	// Every other time, the writer must read the last state itself.
	if before := r.cached.Named(o.Namespace(), o.Name(), cluster); len(before) > 0 && len(r.pending)%2 == 0 {
		seen.Before = &before[0].Object
	}
	r.cached.Put(store.NewCluster(cluster, nil), *o)
	r.pending = append(r.pending, seen)
	return o
}

func (r *rig) remove(key object.Key) {
	_, _, cluster := key.Split()
	r.cached.Delete(key)
	r.pending = append(r.pending, history.Observation{Stream: r.streams[cluster], Key: key, Time: r.tick()})
}

func (r *rig) append() error {
	_, err := r.writer.Append(r.t.Context(), r.pending)
	r.pending = nil
	return err
}

// commit returns a time at which all so far can be read.
func (r *rig) commit(transitions ...history.Transition) time.Time {
	r.t.Helper()
	noError(r.t, r.append())
	noError(r.t, r.writer.Commit(r.t.Context(), r.tick(), transitions))
	return r.now
}

func widget(namespace, name string, version int, spec string) string {
	return fmt.Sprintf(`{"kind":"Widget","apiVersion":"example.com/v1","metadata":{"name":%q,"namespace":%q,"uid":"u","resourceVersion":"%d"},"spec":%q}`, name, namespace, version, spec)
}

func textOf(o *object.Object) string {
	if o == nil {
		return ""
	}
	var u object.Unpacked
	u.Unpack(o)
	return string(u.Whole())
}

// rowOf returns an object with its table cells.
func rowOf(o *object.Object) string {
	var u object.Unpacked
	u.Unpack(o)
	return string(object.NewTable([]*object.Columns{o.Origin().Columns}).AppendCells(u.AppendObject(nil, object.Style{}), &u, object.Qualified, false, time.Unix(2e9, 0)))
}

func objectsAt(t *testing.T, s *history.Store, at time.Time, sel history.Selection) (rows []string) {
	t.Helper()
	moment, err := s.At(t.Context(), at)
	noError(t, err)
	for found, err := range moment.Objects(t.Context(), moment.Types()[0], sel) {
		noError(t, err)
		rows = append(rows, rowOf(&found.Object))
	}
	return rows
}

func stateAt(t *testing.T, s *history.Store, at time.Time, cluster string) history.State {
	t.Helper()
	moment, err := s.At(t.Context(), at)
	noError(t, err)
	states, err := moment.States(t.Context(), moment.Types()[0], nil)
	noError(t, err)
	return states[moment.Cluster(identity(cluster))]
}

func changesOf(t *testing.T, s *history.Store, since, until time.Time, search history.Search) (changes []history.Change) {
	t.Helper()
	window, err := s.Between(t.Context(), since, until)
	noError(t, err)
	search.Types, search.Keep = window.Types(), func(history.Stream, string, string) bool { return true }
	for change, err := range window.Changes(t.Context(), search) {
		noError(t, err)
		changes = append(changes, change)
	}
	return changes
}

// open returns a second connection to a place.
func (p place) open(t *testing.T) *database.DB {
	db, err := database.Open(t.Context(), p.engine(t, 1<<30))
	noError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (p place) number(t *testing.T, query string) (n int64) {
	t.Helper()
	noError(t, p.open(t).Query(t.Context(), database.Into(&n), query))
	return n
}

func (p place) exec(t *testing.T, statement string, args ...any) {
	t.Helper()
	db := p.open(t)
	noError(t, db.Update(t.Context(), func(tx database.Runner) error {
		_, err := tx.Exec(t.Context(), statement, args...)
		return err
	}))
	noError(t, db.Close())
}
