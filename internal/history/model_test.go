package history_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/object"
)

// model makes random changes, and remembers all of them in the plainest way.
type model struct {
	*rig
	random  *rand.Rand
	version int
	live    map[object.Key]*life
	moments []moment
	changes []change
}

type life struct {
	uid, spec, status, column string
	object                    *object.Object
}

type moment struct {
	at      time.Time
	objects map[object.Key]*object.Object
}

// change is what can be compared of one.
type change struct {
	Key           object.Key
	Action        fleet.ChangeAction
	Before, After string
	statusOnly    bool
}

func (m *model) text(n int) string {
	var text strings.Builder
	for range n {
		text.WriteByte(byte('a' + m.random.IntN(26)))
	}
	return text.String()
}

func (m *model) step() {
	// Some names are the start of others, and some objects change much more often.
	names := []string{"web", "web-1", "web-1-a", "web-2", "db"}
	key := object.NewKey([]string{"shop", "shop-2"}[m.random.IntN(2)], names[m.random.IntN(1+m.random.IntN(len(names)))], []string{"east", "west"}[m.random.IntN(2)])
	l, c := m.live[key], change{Key: key, Action: fleet.Updated}
	if l != nil {
		c.Before = textOf(l.object)
	}
	switch dice := m.random.IntN(100); {
	case l != nil && dice < 2:
		m.remove(key)
		delete(m.live, key)
		m.changes = append(m.changes, change{Key: key, Action: fleet.Deleted, Before: c.Before})
		return
	case l != nil && dice < 4: // the deletion was never seen
		m.changes = append(m.changes, change{Key: key, Action: fleet.Deleted, Before: c.Before})
		fallthrough
	case l == nil:
		l, c.Action, c.Before = &life{uid: m.text(8), column: "Color"}, fleet.Created, ""
		m.live[key] = l
	case dice < 6:
		l.spec = m.text(3000)
	case dice < 8:
		l.spec, l.column = m.text(5), m.text(4)
	case dice < 50:
		l.status, c.statusOnly = m.text(20), true
	default:
		l.spec = m.text(6 + m.random.IntN(30))
	}
	namespace, name, cluster := key.Split()
	m.version++
	l.object = m.put(cluster, fmt.Sprintf(`{"kind":"Table","apiVersion":"meta.k8s.io/v1","columnDefinitions":[{"name":"Name","format":"name"},{"name":%q}],"rows":[{"cells":[%q,%q],`+
		`"object":{"kind":"Widget","apiVersion":"example.com/v1","metadata":{"name":%[2]q,"namespace":%[4]q,"uid":%q,"resourceVersion":"%d","labels":{"app":"web"}},"shared":%q,"spec":%q,"status":%q}}]}`,
		l.column, name, l.status, namespace, l.uid, m.version, fmt.Sprint(rand.New(rand.NewPCG(1, 1)).Perm(300)), l.spec, l.status))
	c.After = textOf(l.object)
	m.changes = append(m.changes, c)
}

func (m *model) run(steps int) {
	for i := range steps {
		m.step()
		if m.random.IntN(10) == 0 {
			now := moment{m.tick(), map[object.Key]*object.Object{}}
			for key, l := range m.live {
				now.objects[key] = l.object
			}
			m.moments = append(m.moments, now)
		}
		if m.random.IntN(40) == 0 || i == steps-1 {
			m.commit()
		}
	}
}

func (at moment) rows(keep func(object.Key) bool) (rows []string) {
	for _, key := range slices.Sorted(maps.Keys(at.objects)) {
		if keep(key) {
			rows = append(rows, rowOf(at.objects[key]))
		}
	}
	return rows
}

func summarize(changes []history.Change) (summary []change) {
	for _, c := range changes {
		summary = append(summary, change{Key: c.Object().Key(), Action: c.Action, Before: textOf(c.Before), After: textOf(c.After)})
	}
	return summary
}

func TestThePastIsWhatWasSeen(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		m := &model{rig: newRig(t, p, 24*time.Hour, 1<<30), random: rand.New(rand.NewPCG(7, 7)), live: map[object.Key]*life{}}
		began := m.now
		m.run(2000)
		if p.number(t, "SELECT count(*) FROM history_chains") < 50 || p.number(t, "SELECT max(uses) FROM history_uses") < 20 {
			t.Fatal("the model has made too few chains, or none that share a blob")
		}
		after := object.NewKey("shop", "web", "west")
		for i, at := range m.moments {
			for _, c := range []struct {
				selection history.Selection
				keep      func(object.Key) bool
			}{
				{history.Selection{}, func(object.Key) bool { return true }},
				{history.Selection{Namespace: "shop"}, func(k object.Key) bool { return k.HasPrefix(object.NamespacePrefix("shop")) }},
				{history.Selection{Namespace: "shop", Name: "web"}, func(k object.Key) bool { return k.HasPrefix(object.NamePrefix("shop", "web")) }},
				{history.Selection{Name: "web-1"}, func(k object.Key) bool { return strings.Contains(string(k), "\x00web-1\x00") }},
				{history.Selection{Cluster: m.streams["west"].Cluster}, func(k object.Key) bool { return strings.HasSuffix(string(k), "west") }},
				{history.Selection{After: after}, func(k object.Key) bool { return k > after }},
			}[i%6:][:1] {
				if diff := cmp.Diff(at.rows(c.keep), objectsAt(t, m.store, at.at, c.selection)); diff != "" {
					t.Fatalf("%+v at moment %d:\n%s", c.selection, i, diff)
				}
			}
		}
		for _, search := range []history.Search{{Status: true}, {}, {Namespace: "shop"}, {Name: "web"}, {Namespace: "shop", Name: "web", Status: true}, {Namespace: "shop-2", Name: "db"}} {
			want := slices.DeleteFunc(slices.Clone(m.changes), func(c change) bool {
				namespace, name, _ := c.Key.Split()
				return c.statusOnly && !search.Status || search.Namespace != "" && namespace != search.Namespace || search.Name != "" && name != search.Name
			})
			all := changesOf(t, m.store, began, m.now, search)
			// A window may start and end at any change.
			middle := all[len(all)/2].Time
			for _, got := range [][]history.Change{all, append(changesOf(t, m.store, began, middle, search), changesOf(t, m.store, middle, m.now, search)...)} {
				if diff := cmp.Diff(want, summarize(got), cmp.Comparer(func(a, b change) bool { a.statusOnly, b.statusOnly = false, false; return a == b })); diff != "" {
					t.Fatalf("%+v:\n%.2000s", search, diff)
				}
			}
		}
	})
}

func TestAListIsLongerThanAChunk(t *testing.T) {
	onBothEngines(t, func(t *testing.T, p place) {
		r := newRig(t, p, 24*time.Hour, 1<<30)
		var want []string
		for i := range 700 {
			want = append(want, rowOf(r.put("east", widget("shop", fmt.Sprintf("w%04d", i), i+1, strings.Repeat(fmt.Sprint(i), 5000)))))
		}
		if got := objectsAt(t, r.store, r.commit(), history.Selection{}); !slices.Equal(got, want) {
			t.Errorf("got %d objects, or others than the %d that were seen", len(got), len(want))
		}
	})
}
