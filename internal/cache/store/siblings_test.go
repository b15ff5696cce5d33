package store

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// pods is a store of production-sized pods.
type pods struct {
	*Store
	t        *testing.T
	typ      *object.Type
	template *workload.Template
}

func newPods(t *testing.T) *pods {
	template, err := workload.NewObject()
	if err != nil {
		t.Fatal(err)
	}
	p := &pods{Store: New(NewClock(1), NewBudget(1<<30, 1<<30)), t: t, template: template}
	p.typ = object.NewType(schema.GroupVersionKind{Version: "v1", Kind: "Pod"}, p.Neighbours)
	return p
}

func replica(i int) workload.Pod {
	return workload.Pod{Cluster: "east", Index: i, Workload: i / workload.Replicas, Namespaces: 5, Version: i + 1, Stamp: "none"}
}

// put stores a text as a watch would: with a parser that has seen no sibling.
func (p *pods) put(cluster *Cluster, text []byte) bool {
	var parser object.Parser
	if _, err := parser.Parse(&object.Origin{Type: p.typ, Cluster: cluster.Name, Columns: p.typ.Columns(nil, nil)}, text, nil); err != nil {
		p.t.Fatal(err)
	}
	return p.Put(cluster, parser.Pack())
}

func (p *pods) mustHold(pod workload.Pod) {
	p.t.Helper()
	var u object.Unpacked
	u.Unpack(&p.Named(pod.Namespace(), pod.Name(), pod.Cluster)[0].Object)
	if want := p.template.Append(nil, pod); !bytes.Equal(u.Whole(), want) {
		p.t.Fatalf("\n got %s\nwant %s", u.Whole(), want)
	}
}

func TestSiblingsShareTheirTextThroughChanges(t *testing.T) {
	const count = 40 * workload.Replicas
	together, alone, east := newPods(t), newPods(t), NewCluster("east", nil)
	for i := range count {
		pod := replica(i)
		pod.Workload = i
		alone.put(east, alone.template.Append(nil, pod))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 4 {
		changed := make([]workload.Pod, count)
		for _, i := range random.Perm(count) {
			changed[i] = replica(i)
			changed[i].Stamp = fmt.Sprint("round-", round)
			together.put(east, together.template.Append(nil, changed[i]))
		}
		for _, pod := range changed {
			together.mustHold(pod)
		}
		got, without := together.Usage(east).Bytes/count, alone.Usage(east).Bytes/count
		if t.Logf("%d bytes, and %d without siblings", got, without); got > without*2/3 {
			t.Errorf("round %d: a pod takes %d bytes, and one without siblings %d", round, got, without)
		}
	}
}

func TestASmallObjectDoesNotKeepALargeSiblingThatIsUnlikeIt(t *testing.T) {
	p, east := newPods(t), NewCluster("east", nil)
	noise := rand.NewChaCha8([32]byte{})
	for i, size := range []int{50_000, 5_000} {
		data := make([]byte, size)
		_, _ = noise.Read(data)
		p.put(east, fmt.Appendf(nil, `{"metadata":{"name":"bundle-%d"},"data":%q}`, i, base64.StdEncoding.EncodeToString(data)))
	}
	if got, text := east.Bytes(), int64(55_000*4/3); got > text*11/10 {
		t.Errorf("%d bytes of text are stored in %d", text, got)
	}
}

// A member must not get past its limit by keeping small deltas of large objects that it has deleted.
func TestADeletedSiblingCountsWhileItIsInUse(t *testing.T) {
	p, east := newPods(t), NewCluster("east", nil)
	east.MaxBytes = 200_000
	noise, kept := rand.NewChaCha8([32]byte{}), 0
	for family := range 100 {
		data := make([]byte, 10_000)
		_, _ = noise.Read(data)
		for _, name := range []string{"a", "b"} {
			if p.put(east, fmt.Appendf(nil, `{"metadata":{"name":"f%d-%s"},"data":"%x"}`, family, name, data)) && name == "b" {
				kept++
			}
		}
		p.Delete(object.NewKey("", fmt.Sprintf("f%d-a", family), "east"))
	}
	if kept == 0 || kept > 20 || east.Bytes() > east.MaxBytes {
		t.Errorf("%d objects that each keep 10,000 random bytes count as %d bytes, at a limit of %d", kept, east.Bytes(), east.MaxBytes)
	}
	for _, e := range p.Entries(east) {
		p.Delete(e.Key())
	}
	if logged, _ := p.Activity(); east.Bytes() != 0 || logged < int64(kept)*10_000 {
		t.Errorf("after all were deleted, the cluster has %d bytes and the change log %d", east.Bytes(), logged)
	}
}

func TestExportedObjectsAreImportedAsTheyWere(t *testing.T) {
	const count = 3 * workload.Replicas
	from, east := newPods(t), NewCluster("east", nil)
	for i := range count {
		from.put(east, from.template.Append(nil, replica(i)))
	}
	for name, rules := range map[string]uint64{"the same rules": from.typ.Rules(), "other rules": 0} {
		to := newPods(t)
		importer := object.NewImporter(to.typ, rules)
		for _, dictionary := range from.typ.DictionariesAfter(0) {
			if err := importer.AddDictionary(dictionary); err != nil {
				t.Fatal(err)
			}
		}
		var exporter object.Exporter
		for _, e := range from.Entries(east) { // one in each batch, so that each brings its base
			exporter.Reset()
			exporter.Add(&e.Object)
			if _, err := importer.Read(nil, "east", exporter.Batch()[:len(exporter.Batch())-1]); err == nil {
				t.Fatalf("%s: a batch that was cut short was read", name)
			}
			objects, err := importer.Read(nil, "east", exporter.Batch())
			if err != nil || len(objects) != 1 || importer.Finish(&objects[0]) != nil || objects[0].Digest() != e.Digest() || objects[0].Labels() != e.Labels() {
				t.Fatalf("%s: %s came back as %v, %v", name, e.Name(), objects, err)
			}
			to.Put(east, objects...)
		}
		for i := range count {
			to.mustHold(replica(i))
		}
		if before, after := from.Usage(east).Bytes, to.Usage(east).Bytes; after > before*11/10 {
			t.Errorf("%s: %d bytes have become %d", name, before, after)
		}
	}
}
