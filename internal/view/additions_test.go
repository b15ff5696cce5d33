package view_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/view"
)

// change is an event as a client sees it. Its state is the label n.
type change struct {
	kind        watch.EventType
	name, state string
	version     int64
}

func changeOf(kind watch.EventType, item view.Item) change {
	var o metav1.PartialObjectMetadata
	if err := json.Unmarshal(item.JSON(), &o); err != nil {
		panic(err)
	}
	version, _ := strconv.ParseInt(o.ResourceVersion, 10, 64)
	return change{kind, o.Namespace + "/" + o.Name, o.Labels["n"], version}
}

// addLate adds a member that has some more pods, and answers no review until the function is called.
func (f *fixture) addLate(name string) (_ *cachetest.Member, answer func()) {
	m := f.add(name)
	for _, pod := range []string{"cart", "db"} {
		m.Put(cachetest.Pods, "shop", pod, nil)
	}
	return m, m.Hang(func(r cachetest.Request) bool { return r.APIGroup == "authorization.k8s.io" })
}

// page returns some of the caller's pods with their states.
func (f *fixture) page(opts view.ListOptions) (map[string]string, metav1.ListMeta) {
	f.t.Helper()
	page, err := f.resolve(view.Scope{}, cachetest.Pods, "", "").List(f.t.Context(), opts)
	if err != nil {
		f.t.Fatal(err)
	}
	held := map[string]string{}
	for item, err := range page.Items {
		if err != nil {
			f.t.Fatal(err)
		}
		c := changeOf("", item)
		held[c.name] = c.state
	}
	return held, page.ListMeta
}

// changes returns what a watch of the caller's pods gets within some time.
func (f *fixture) changes(version string, d time.Duration) (got []change, _ error) {
	w, err := f.resolve(view.Scope{}, cachetest.Pods, "", "").Watch(f.t.Context(), view.WatchOptions{ResourceVersion: version, Timeout: d})
	if err != nil {
		return nil, err
	}
	defer w.Close()
	for event, err := range w.Events() {
		if err != nil {
			return got, err
		}
		if event.Type != view.Idle {
			got = append(got, changeOf(event.Type, event.Item))
		}
	}
	return got, nil
}

func TestANewClusterAddsItsObjectsToARestrictedWatch(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		events := f.watch(view.WatchOptions{})
		events()
		north := f.add("north")
		cachetest.Advance(5 * time.Second)
		expect(t, events(), "ADDED shop/web@north")
		north.Delete(cachetest.Pods, "shop", "web")
		expect(t, events(), "DELETED shop/web@north")
	})
}

func TestAWatchResumesExactlyFromAnyVersionAroundLateAnswers(t *testing.T) {
	for seed := range uint64(4) {
		run(t, func(t *testing.T, f *fixture) {
			random := rand.New(rand.NewPCG(seed, 0))
			north, answerNorth := f.addLate("north")
			south, answerSouth := f.addLate("south")
			held, list := f.page(view.ListOptions{})
			if len(held) != 2 {
				t.Fatalf("the list has %v", held)
			}
			done := make(chan struct{})
			go func() {
				defer close(done)
				for i := range 60 {
					m, pod := []*cachetest.Member{f.east, north, south}[random.IntN(3)], []string{"web", "cart", "db", "new"}[random.IntN(4)]
					if namespace := []string{"shop", "shop", "bank"}[random.IntN(3)]; random.IntN(4) == 0 {
						m.Delete(cachetest.Pods, namespace, pod)
					} else {
						m.Put(cachetest.Pods, namespace, pod, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"n": fmt.Sprint(i)}}})
					}
					if answer := map[int]func(){20: answerNorth, 35: answerSouth}[i]; answer != nil {
						answer()
					}
					time.Sleep(time.Duration(random.IntN(2)) * 100 * time.Millisecond)
				}
			}()
			all, err := f.changes(list.ResourceVersion, 20*time.Second)
			<-done
			if err != nil {
				t.Fatal(err)
			}
			last, _ := strconv.ParseInt(list.ResourceVersion, 10, 64)
			for i, c := range all {
				if _, had := held[c.name]; c.version <= last || had == (c.kind == watch.Added) || !strings.HasPrefix(c.name, "shop/") {
					t.Fatalf("got %v after version %d, holding %v", c, last, held)
				}
				if rest, err := f.changes(fmt.Sprint(last), time.Second); err != nil || !slices.Equal(rest, all[i:]) {
					t.Fatalf("resumed from %d: got %v, %v; want %v", last, rest, err, all[i:])
				}
				held[c.name], last = c.state, c.version
				if c.kind == watch.Deleted {
					delete(held, c.name)
				}
			}
			if want, _ := f.page(view.ListOptions{}); !maps.Equal(held, want) {
				t.Errorf("the client holds %v, want %v", held, want)
			}
		})
	}
}

func TestAPagedListStaysOneSnapshotWhenAClusterAnswersLate(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		_, answer := f.addLate("zone")
		_, first := f.page(view.ListOptions{Limit: 1})
		answer()
		cachetest.Advance(time.Second)
		if whole, _ := f.page(view.ListOptions{}); len(whole) != 5 {
			t.Fatalf("a new list has %v", whole)
		}
		_, later := f.page(view.ListOptions{Limit: 1})
		// The second time, each snapshot has been dropped and is rebuilt.
		for range 2 {
			for token, want := range map[string]int{first.Continue: 1, later.Continue: 4} {
				if rest, _ := f.page(view.ListOptions{Continue: token}); len(rest) != want {
					t.Fatalf("the last page has %v, want %d pods", rest, want)
				}
			}
		}
		exact := view.ListOptions{ResourceVersion: first.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact}
		if _, err := f.resolve(view.Scope{}, cachetest.Pods, "", "").List(t.Context(), exact); !apierrors.IsResourceExpired(err) {
			t.Errorf("a list at the earlier version: got %v, want a 410", err)
		}
	})
}

func TestTheVersionOfALateObjectServesForAWrite(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		_, answer := f.addLate("north")
		_, list := f.page(view.ListOptions{})
		answer()
		added, err := f.changes(list.ResourceVersion, time.Second)
		if err != nil || len(added) != 3 {
			t.Fatalf("got %v, %v", added, err)
		}
		update := func() error {
			body := fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"cart@north","resourceVersion":"%d"}}`, added[0].version)
			_, err := f.resolve(view.Scope{Writable: true}, cachetest.Pods, "shop", "cart@north").Write(t.Context(), view.Change{Verb: "update", Body: []byte(body)})
			return err
		}
		if err := update(); err != nil {
			t.Fatal(err)
		}
		if err := update(); !apierrors.IsConflict(err) {
			t.Errorf("the same version again: got %v, want a 409", err)
		}
	})
}

func TestInitialEventsThatHoldALateClusterAreNotSentTwice(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		_, answer := f.addLate("north")
		f.page(view.ListOptions{})
		answer()
		initial, err := f.changes("", time.Second)
		if err != nil || len(initial) != 5 {
			t.Fatalf("got %v, %v", initial, err)
		}
		if again, err := f.changes(fmt.Sprint(initial[4].version), time.Second); !apierrors.IsResourceExpired(err) {
			t.Errorf("got %v, %v; want a 410", again, err)
		}
	})
}
