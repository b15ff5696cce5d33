package inventory

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/inventory/identify"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// What a server of a world does, other than show a UID.
const (
	down   = ""
	hidden = "hidden"
	// asked has not answered yet, and slow has not answered within the grace.
	asked, slow = "asked", "slow"
)

// world is a registry in memory, on which plans are carried out without any server or clock.
type world struct {
	*testing.T
	// servers say what each host answers. A key that is an entry's name overrides its host's.
	servers   map[string]string
	maxAbsent int

	catalog  *catalog
	entries  []source.Entry
	clusters map[string]*clusterv1alpha1.Cluster
	absent   map[string]*fleetv1.AbsentCluster
	names    map[entryKey]string
	writes   int
	last     *plan
}

func newWorld(t *testing.T, servers map[string]string) *world {
	return &world{
		T: t, servers: servers, maxAbsent: 100, catalog: &catalog{},
		clusters: map[string]*clusterv1alpha1.Cluster{}, absent: map[string]*fleetv1.AbsentCluster{},
	}
}

// entryOf takes "NAME@HOST" or "NAME@HOST+CLONE". The name may begin with "FILE#".
func entryOf(text string) source.Entry {
	name, rest, _ := strings.Cut(text, "@")
	host, clone, _ := strings.Cut(rest, "+")
	file := "file"
	if before, after, found := strings.Cut(name, "#"); found {
		file, name = before, after
	}
	entry := entryAt(file, name, "https://"+host)
	entry.Clone = clone
	return entry
}

// list replaces the entries, and settles.
func (w *world) list(texts ...string) {
	w.Helper()
	w.entries = nil
	for _, text := range texts {
		w.entries = append(w.entries, entryOf(text))
	}
	w.settle()
}

// set changes what servers answer, as "HOST=ANSWER", and settles.
func (w *world) set(changes ...string) {
	w.Helper()
	for _, change := range changes {
		host, answer, _ := strings.Cut(change, "=")
		w.servers[host] = answer
	}
	w.settle()
}

// restart forgets all that is not in the registry.
func (w *world) restart() { w.catalog, w.names = &catalog{}, nil }

// label sets "KEY=VALUE", or removes "KEY-".
func (w *world) label(name string, changes ...string) {
	c := w.clusters[name].DeepCopy()
	for _, change := range changes {
		if key, value, sets := strings.Cut(change, "="); sets {
			metav1.SetMetaDataLabel(&c.ObjectMeta, key, value)
		} else {
			delete(c.Labels, strings.TrimSuffix(key, "-"))
		}
	}
	w.store(c)
}

func (w *world) register(name, host string) {
	w.store(&clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: clusterv1alpha1.ClusterSpec{APIEndpoint: "https://" + host}})
}

// storeFormat1 stores the mirror of an entry as format 1 has it.
func (w *world) storeFormat1(name, text string, labels ...string) {
	entry := entryOf(text)
	c := &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: clusterv1alpha1.ClusterSpec{APIEndpoint: entry.Endpoint}}
	marks{key: entryKey{"test", entry.ID}, unmarked: true}.writeTo(&c.ObjectMeta)
	if name != entry.Name {
		c.Annotations[fleet.AliasAnnotation] = entry.Name
	}
	w.store(c)
	w.label(name, labels...)
}

func (w *world) store(c *clusterv1alpha1.Cluster) {
	w.writes++
	c.ResourceVersion = fmt.Sprint(w.writes)
	if c.UID == "" {
		c.UID, c.CreationTimestamp = types.UID(fmt.Sprintf("%08d", w.writes)), metav1.Unix(int64(w.writes), 0)
	}
	w.clusters[c.Name] = c
}

func (w *world) answer(name, endpoint string, now time.Time) identify.Answer {
	says, own := w.servers[name]
	if !own {
		says = w.servers[strings.TrimPrefix(endpoint, "https://")]
	}
	a := identify.Answer{Address: fleet.Address(endpoint, ""), Fingerprint: endpoint, Since: now, At: now}
	switch says {
	case asked:
	case slow:
		a.Since = now.Add(-identify.Grace)
	case down:
		a.Outcome = identify.Failed
	case hidden:
		a.Outcome = identify.Hidden
	default:
		a.Outcome, a.UID = identify.Shown, says
	}
	return a
}

func (w *world) snapshot() *snapshot {
	w.catalog.publish("test", w.entries)
	s := &snapshot{
		catalog: w.catalog.state(), answers: map[entryKey]identify.Answer{}, now: time.Unix(1e9, 0), maxAbsent: w.maxAbsent,
		clusters: slices.Collect(maps.Values(w.clusters)), absent: slices.Collect(maps.Values(w.absent)),
	}
	for _, entry := range w.entries {
		s.answers[entryKey{"test", entry.ID}] = w.answer(entry.Name, entry.Endpoint, s.now)
	}
	for _, c := range s.clusters {
		s.answers[registeredKey(c)] = w.answer(c.Name, c.Spec.APIEndpoint, s.now)
	}
	return s
}

// settle carries out plans until one asks for nothing.
func (w *world) settle() {
	w.Helper()
	for range 10 {
		s, before := w.snapshot(), w.writes
		p := newPlan(s, w.names)
		w.last, w.names = p, p.names(w.names)
		w.catalog.recordPlan(p, s)
		writes := writesOf(p)
		for _, a := range p.obsolete {
			w.writes++
			delete(w.absent, a.Name)
		}
		for _, r := range p.readyToRetire(writes) {
			w.writes++
			if a := r.asAbsent(r.cluster); p.worthSaving(r, r.cluster) {
				a.CreationTimestamp = metav1.Unix(int64(w.writes), 0)
				w.absent[a.Name] = a
			}
			delete(w.clusters, r.cluster.Name)
		}
		for _, write := range writes {
			if have := w.clusters[write.name]; have == nil || have.UID == write.desired.UID {
				w.store(write.desired)
			}
		}
		for _, c := range w.clusters {
			w.catalog.state().findings[c.UID].applyTo(&c.Status)
		}
		if w.writes == before {
			return
		}
	}
	w.Fatalf("the plans do not come to an end: %q", w.describe())
}

func describeLabels(c *clusterv1alpha1.Cluster) string {
	if set := labels.Set(c.Summary().Labels); len(set) > 0 {
		return " " + set.String()
	}
	return ""
}

// describe has a line "NAME@HOST LABELS +DUPLICATE" for each Cluster, and one for each AbsentCluster.
// A mirror that may not serve has a question mark, and a derived name ends in an asterisk.
func (w *world) describe() (lines []string) {
	place := func(c *clusterv1alpha1.Cluster) string {
		name := c.Name
		if i := len(name) - suffixLength - 1; i > 0 && name[i] == '-' {
			name = name[:i+1] + "*"
		}
		return name + "@" + strings.TrimPrefix(c.Spec.APIEndpoint, "https://")
	}
	for _, c := range w.clusters {
		line := place(c)
		if m, isMirror := marksOf(c, nil); isMirror && m.Unanswered {
			line += "?"
		}
		line += describeLabels(c)
		for _, d := range c.Status.Duplicates {
			line += " +" + strings.TrimPrefix(d.Entry, "file#")
		}
		lines = append(lines, line)
	}
	for _, a := range w.absent {
		lines = append(lines, "absent "+place(a.Mirror())+describeLabels(a.Mirror()))
	}
	slices.Sort(lines)
	return lines
}

// expect also requires that a restart changes nothing.
func (w *world) expect(want ...string) {
	w.Helper()
	slices.Sort(want)
	for _, when := range []string{"now", "after a restart"} {
		w.settle()
		if !slices.Equal(w.describe(), want) {
			w.Fatalf("%s:\n got %q\nwant %q", when, w.describe(), want)
		}
		w.restart()
	}
}
