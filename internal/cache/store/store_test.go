package store

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// thing is an object as the model holds it.
type thing struct {
	cluster, namespace, name, app string
	uid, data                     int
}

func (th thing) key() object.Key { return object.NewKey(th.namespace, th.name, th.cluster) }

type model map[object.Key]thing

// world changes a store and a plain map alike.
type world struct {
	t        *testing.T
	rng      *rand.Rand
	store    *Store
	typ      *object.Type
	clusters map[string]*Cluster
	model    model
	parser   object.Parser
}

func newWorld(t *testing.T, seed uint64, logBytes int64) *world {
	w := &world{
		t: t, rng: rand.New(rand.NewPCG(seed, 1)), store: New(NewClock(7), NewBudget(logBytes, 1<<30)),
		clusters: map[string]*Cluster{}, model: model{},
	}
	w.typ = object.NewType(schema.GroupVersionKind{Version: "v1", Kind: "Thing"}, w.store.Neighbours)
	for i := range 8 {
		w.clusters[fmt.Sprint("c", i)] = NewCluster(fmt.Sprint("c", i), nil)
	}
	return w
}

func (w *world) pick(prefix string, n int) string { return fmt.Sprint(prefix, w.rng.IntN(n)) }

func (w *world) pack(th thing) object.Object {
	text := fmt.Appendf(nil, `{"metadata":{"name":%q,"namespace":%q,"uid":"%d","labels":{"app":%q,"all":"yes"}},"data":"%d"}`,
		th.name, th.namespace, th.uid, th.app, th.data)
	if _, err := w.parser.Parse(&object.Origin{Type: w.typ, Cluster: th.cluster}, text, nil); err != nil {
		w.t.Error(err)
	}
	return w.parser.Pack()
}

func read(e *Entry) (th thing) {
	var u object.Unpacked
	u.Unpack(&e.Object)
	th = thing{cluster: e.Cluster.Name, namespace: e.Namespace(), name: e.Name(), app: e.Labels().Get("app")}
	_, _ = fmt.Sscan(jsonscan.FindString(u.Text(), "metadata", "uid")+" "+jsonscan.FindString(u.Text(), "data"), &th.uid, &th.data)
	return th
}

func (w *world) change() {
	th := thing{w.pick("c", 8), w.pick("ns", 3), w.pick("n", 12), w.pick("a", 15), w.rng.IntN(8) / 7, w.rng.IntN(3)}
	if old, ok := w.model[th.key()]; ok && w.rng.IntN(2) == 0 {
		th.app = old.app
	}
	switch w.rng.IntN(10) {
	case 0:
		w.store.Delete(th.key())
		delete(w.model, th.key())
	case 1:
		w.store.DeleteAs(w.pack(th))
		delete(w.model, th.key())
	default:
		w.store.Put(w.clusters[th.cluster], w.pack(th))
		w.model[th.key()] = th
	}
}

// ask is a random query, for the store and for the model.
type ask struct {
	selection Selection
	interest  Interest
	wants     func(thing) bool
}

func (w *world) ask() ask {
	var a ask
	var apps []string
	if w.rng.IntN(2) == 0 {
		a.selection.Namespace = w.pick("ns", 4)
	}
	if w.rng.IntN(5) == 0 {
		a.selection.Name = w.pick("n", 12)
	}
	if w.rng.IntN(2) == 0 {
		apps = slices.Compact([]string{w.pick("a", 16), w.pick("a", 16)})
		a.selection.Labels = func(l object.Labels) bool { return slices.Contains(apps, l.Get("app")) }
		for _, app := range apps {
			a.interest.Terms = append(a.interest.Terms, object.NewTerm("app", app))
		}
		a.selection.Terms = [][]object.Term{{object.NewTerm("all", "yes")}, a.interest.Terms}
	}
	if w.rng.IntN(3) == 0 {
		a.interest.Cluster = w.pick("c", 8)
		a.selection.Cluster = func(c *Cluster) bool { return c.Name == a.interest.Cluster }
	}
	data := -1
	if w.rng.IntN(3) == 0 {
		data = w.rng.IntN(3)
		a.selection.Visible = func(e *Entry) bool { return read(e).data == data }
		a.interest.Field = &FieldInterest{Name: "data", Value: fmt.Sprint(data), Values: func(o *object.Object, u *object.Unpacked, visit func([]byte) bool) {
			u.Unpack(o)
			visit(jsonscan.Text(jsonscan.Find(u.Text(), "data")))
		}}
	}
	a.selection.Limit = w.rng.IntN(2) * (1 + w.rng.IntN(20))
	a.interest.Name, a.interest.Namespace = a.selection.Name, a.selection.Namespace
	is := func(want, got string) bool { return want == "" || want == got }
	a.wants = func(th thing) bool {
		return is(a.interest.Namespace, th.namespace) && is(a.interest.Name, th.name) && is(a.interest.Cluster, th.cluster) &&
			(apps == nil || slices.Contains(apps, th.app)) && (data < 0 || data == th.data)
	}
	return a
}

func (m model) where(wants func(thing) bool) model {
	out := maps.Clone(m)
	maps.DeleteFunc(out, func(_ object.Key, th thing) bool { return !wants(th) })
	return out
}

// pages reads a snapshot seven objects at a time, calling between after each page.
func pages(t *testing.T, snap *Snapshot, between func()) model {
	got := model{}
	for after, full := object.Key(""), true; full; between() {
		n := 0
		for e := range snap.After(after) {
			if e.Key() <= after {
				t.Fatalf("%q came after %q", e.Key(), after)
			}
			got[e.Key()], after = read(e), e.Key()
			n++
			if n == 7 {
				break
			}
		}
		full = n == 7
	}
	return got
}

// informer keeps a copy of a selection from events alone, as client-go's does.
type informer struct {
	ask
	watcher *Watcher
	seen    model
	version int64 // where a resumed watch starts
}

func (f *informer) drain(t *testing.T) error {
	for more := true; more; {
		events, through, again, err := f.watcher.Read(nil)
		if err != nil {
			return err
		}
		for _, event := range events {
			if event.Version <= f.version {
				t.Fatalf("event %d came after %d", event.Version, f.version)
			}
			f.version = event.Version
			if event.Prev != nil && f.selection.Matches(event.Prev) {
				if got := f.seen[event.Prev.Key()]; got != read(event.Prev) {
					t.Fatalf("an event changes %v, but the last state delivered is %v", read(event.Prev), got)
				}
				delete(f.seen, event.Prev.Key())
			}
			if event.Cur != nil && f.selection.Matches(event.Cur) {
				if _, twice := f.seen[event.Cur.Key()]; twice {
					t.Fatalf("%v was added twice", read(event.Cur))
				}
				f.seen[event.Cur.Key()] = read(event.Cur)
			}
		}
		more = again
		if through%2 == 0 { // like a bookmark, which comes only now and then
			f.version = through
		}
	}
	return nil
}

func (w *world) follow(a ask) *informer {
	for {
		snap := w.store.Snapshot(a.selection)
		if watcher, err := w.store.Watch(snap.Version, a.interest); err == nil {
			return &informer{ask: a, watcher: watcher, seen: pages(w.t, snap, func() {}), version: snap.Version}
		}
	}
}

func TestStoreAgreesWithAMap(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed, 8<<10<<(seed%4*3))
			informers := make([]*informer, 6)
			for i := range informers {
				informers[i] = w.follow(w.ask())
			}
			past := map[int64]model{}
			for range 150 {
				for range w.rng.IntN(25) {
					w.change()
				}
				a, then := w.ask(), maps.Clone(w.model)
				snap := w.store.Snapshot(a.selection)
				past[snap.Version] = then
				if got := pages(t, snap, w.change); !maps.Equal(got, then.where(a.wants)) {
					t.Fatalf("pages hold %v, want %v", got, then.where(a.wants))
				}
				versions := slices.Sorted(maps.Keys(past))
				version := versions[max(0, len(versions)-1-w.rng.IntN(6))]
				if old, err := w.store.SnapshotAt(a.selection, version); err == nil {
					if got := pages(t, old, w.change); !maps.Equal(got, past[version].where(a.wants)) {
						t.Fatalf("a past snapshot holds %v, want %v", got, past[version].where(a.wants))
					}
				} else if seed%4 == 3 {
					t.Fatalf("a change log with room for everything lost a version: %v", err)
				}
				w.check(&informers[w.rng.IntN(len(informers))])
			}
		})
	}
}

// check brings an informer up to date, sometimes through a resumed watch, and compares it.
func (w *world) check(slot **informer) {
	f := *slot
	var err error
	if w.rng.IntN(3) == 0 {
		f.watcher.Close()
		f.watcher, err = w.store.Watch(f.version, f.interest)
	}
	if err == nil {
		if err = f.drain(w.t); err != nil {
			f.watcher.Close()
		}
	}
	if errors.Is(err, ErrExpired) {
		*slot = w.follow(w.ask())
	} else if want := w.model.where(f.wants); !maps.Equal(f.seen, want) {
		w.t.Fatalf("a watcher holds %v, want %v", f.seen, want)
	}
}

func TestWatchersConvergeWhileTheStoreChanges(t *testing.T) {
	w := newWorld(t, 1, 1<<30)
	done := make(chan struct{})
	var informers []*informer
	var wg sync.WaitGroup
	for range 8 {
		f := w.follow(w.ask())
		informers = append(informers, f)
		wg.Go(func() {
			for running := true; running; {
				select {
				case <-f.watcher.Wake():
				case <-done:
					running = false
				}
				if err := f.drain(t); err != nil {
					t.Error(err)
				}
				pages(t, w.store.Snapshot(f.selection), func() {})
			}
		})
	}
	for range 3000 {
		w.change()
	}
	close(done)
	wg.Wait()
	for _, f := range informers {
		if want := w.model.where(f.wants); !maps.Equal(f.seen, want) {
			t.Errorf("a watcher holds %v, want %v", f.seen, want)
		}
	}
}

func TestAQuietWatcherOutlivesAFlood(t *testing.T) {
	w := newWorld(t, 1, 4<<10)
	quiet := w.follow(ask{interest: Interest{Namespace: "quiet"}, selection: Selection{Namespace: "quiet"}})
	stalled := w.follow(ask{})
	for range 1000 {
		w.change()
	}
	th := thing{cluster: "c0", namespace: "quiet", name: "n"}
	w.store.Put(w.clusters["c0"], w.pack(th))
	if err := quiet.drain(t); err != nil || !maps.Equal(quiet.seen, model{th.key(): th}) {
		t.Errorf("the quiet watcher has %v, %v", quiet.seen, err)
	}
	if err := stalled.drain(t); !errors.Is(err, ErrExpired) {
		t.Errorf("the stalled watcher got %v, want ErrExpired", err)
	}
	if bytes, _ := w.store.Activity(); bytes > 4<<10 {
		t.Errorf("the change log holds %d bytes", bytes)
	}
}

func TestANewStoreRefusesEarlierVersions(t *testing.T) {
	clock := NewClock(1)
	before := clock.Tick()
	if _, err := New(clock, NewBudget(1, 1)).Watch(before, Interest{}); !errors.Is(err, ErrExpired) {
		t.Errorf("got %v, want ErrExpired", err)
	}
	if other := NewClock(2).Tick(); clock.SameRun(other) || !IsGatewayVersion(other) || !clock.SameRun(before) {
		t.Errorf("versions %d and %d do not tell their runs", before, other)
	}
}

func TestAnEmptiedStoreKeepsNothing(t *testing.T) {
	w := newWorld(t, 2, 1<<20)
	for range 2000 {
		w.change()
	}
	w.store.Delete(slices.Collect(maps.Keys(w.model))...)
	w.store.Close()
	if x := w.store.index; len(x.shards)+len(x.terms)+len(x.namespaces) != 0 || w.store.log.budget.used.Load() != 0 {
		t.Errorf("left over: %+v, and %d bytes of change log", x, w.store.log.budget.used.Load())
	}
}
