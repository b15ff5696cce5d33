package report

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/diff"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/view"
)

// What is held for each distinct form beside its text, for each cell of the result, and for a generated object's name.
const formBytes, cellBytes, generatedBytes = 512, 64, 32

// comparedType gathers the copies of one type's objects. It holds each distinct form once, however many clusters have it.
type comparedType struct {
	member.Resource
	comparison *comparison

	mu      sync.Mutex // guards the rest
	objects map[string]map[form][]string
	// read has the clusters whose lists were read to the end.
	read sets.Set[string]
	// generated has hashes of the names that a controller has made in some cluster.
	generated sets.Set[uint64]
	// again has, from the second pass on, the names that a controller has made in one cluster and somebody else in another.
	again sets.Set[string]
}

// form is a normalized object in JSON.
type form struct {
	text string
	// replicas repeats spec.replicas. scaled says that an autoscaler owns that, which is then in neither.
	replicas json.Number
	scaled   bool
}

func newComparedType(c *comparison, resource member.Resource) *comparedType {
	return &comparedType{Resource: resource, comparison: c, objects: map[string]map[form][]string{}, read: sets.New[string](), generated: sets.New[uint64]()}
}

func (t *comparedType) kind() schema.GroupVersionKind { return t.GVR.GroupVersion().WithKind(t.Kind) }

func (t *comparedType) setRead(cluster string, read bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.read.Delete(cluster); read {
		t.read.Insert(cluster)
	}
}

// add takes one cluster's copy. scaleTargets returns what that cluster's autoscalers scale, or nil if that is not known.
func (t *comparedType) add(ctx context.Context, item view.Item, scaleTargets func() map[scaleTarget]bool) error {
	c, resource, name := t.comparison, t.GVR.GroupResource(), strings.Clone(item.Object.Name())
	if slices.Contains(c.Skip, resource.String()+"/"+name) || t.again != nil && (!t.again.Has(name) || t.has(name, item.Cluster())) {
		return nil
	}
	text := item.JSON()
	release, err := borrow(ctx, decoding.JSON(text, decodedWeights()))
	defer release()
	if err != nil {
		return err
	}
	object, err := diff.Decode(text)
	if err != nil {
		return err
	}
	if c.Name == "" && t.again == nil && diff.IsGenerated(resource, object) {
		t.mu.Lock()
		t.generated.Insert(xxhash.Sum64String(name))
		t.mu.Unlock()
		return c.hold(ctx, generatedBytes)
	}
	var f form
	f.scaled = diff.IsScaledByController(object)
	diff.Normalize(t.kind(), resource.Resource, object)
	for _, p := range c.ignored {
		if diff.Ignore(object, p.path) {
			p.found.Store(true)
		}
	}
	spec, _ := object["spec"].(map[string]any)
	if replicas, ok := spec["replicas"].(json.Number); ok {
		if targets := scaleTargets(); targets != nil {
			reachesZero, isTarget := targets[scaleTarget{t.kind().GroupKind(), name}]
			f.scaled = isTarget && (replicas != "0" || reachesZero) // an autoscaler leaves alone what somebody has scaled to zero
		}
		if f.scaled {
			delete(spec, "replicas")
		} else {
			f.replicas = replicas
		}
	}
	text, _ = json.Marshal(object) // it came from JSON
	f.text = string(text)

	t.mu.Lock()
	if t.objects[name] == nil {
		t.objects[name] = map[form][]string{}
	}
	forms, bytes := t.objects[name], cellBytes
	if forms[f] == nil {
		bytes += formBytes + len(f.text)
	}
	if !slices.Contains(forms[f], item.Cluster()) {
		forms[f] = append(forms[f], item.Cluster())
	}
	t.mu.Unlock()
	return c.hold(ctx, bytes)
}

// decodedWeights are those of an object in maps, with its managed fields parsed.
func decodedWeights() decoding.Weights { return decoding.Weights{Object: 512, Value: 128, Byte: 4} }

func (t *comparedType) has(name, cluster string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, clusters := range t.objects[name] {
		if slices.Contains(clusters, cluster) {
			return true
		}
	}
	return false
}

// beginSecondPass reports whether the type needs one.
func (t *comparedType) beginSecondPass() bool {
	t.again = sets.New[string]()
	for name := range t.objects {
		if t.generated.Has(xxhash.Sum64String(name)) {
			t.again.Insert(name)
		}
	}
	return t.again.Len() > 0
}

func (t *comparedType) needsSecondPass(cluster string) bool {
	t.mu.Lock()
	read := t.read.Has(cluster)
	t.mu.Unlock()
	return read && slices.ContainsFunc(t.again.UnsortedList(), func(name string) bool { return !t.has(name, cluster) })
}

// compare returns the type's objects in order of name.
func (t *comparedType) compare(ctx context.Context, clusters []string) (items []fleet.ComparedObject, err error) {
	c, names := t.comparison, slices.Sorted(maps.Keys(t.objects))
	if c.Name != "" {
		names = []string{c.Name}
	}
	for _, name := range names {
		item := fleet.ComparedObject{Object: objectName(t.kind().GroupKind(), name), APIVersion: t.GVR.GroupVersion().String(), Kind: t.Kind, Name: name}
		if item.Variants, err = t.variants(ctx, t.objects[name]); err != nil || ctx.Err() != nil {
			return nil, cmp.Or(err, ctx.Err())
		}
		having, bytes := item.States(), 0
		for _, cluster := range clusters {
			if having[cluster] != "" {
				continue
			}
			if bytes += cellBytes; t.read.Has(cluster) {
				item.Missing = append(item.Missing, cluster)
			} else {
				item.Unknown = append(item.Unknown, cluster)
			}
		}
		for _, v := range item.Variants {
			bytes += textCopies * len(v.YAML+strings.Join(v.Paths, ""))
		}
		if err := c.hold(ctx, bytes); err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// variants compares replicas only among the copies that no autoscaler scales. Zero differs from any that one does.
func (t *comparedType) variants(ctx context.Context, forms map[form][]string) ([]fleet.Variant, error) {
	fixed, scaled := sets.New[json.Number](), false
	for f, clusters := range forms {
		if slices.Sort(clusters); f.scaled {
			scaled = true
		} else {
			fixed.Insert(f.replicas)
		}
	}
	if len(forms) == 1 {
		return []fleet.Variant{{Clusters: slices.Collect(maps.Values(forms))[0]}}, nil
	}
	var copies []diff.Copy
	var largest int64
	for _, f := range slices.SortedFunc(maps.Keys(forms), func(a, b form) int { return strings.Compare(forms[a][0], forms[b][0]) }) {
		copies, largest = append(copies, diff.Copy{Clusters: forms[f], JSON: f.text}), max(largest, decoding.JSON([]byte(f.text), decoding.ToYAML()))
	}
	var ignored []query.Path
	if scaled && fixed.Len() <= 1 && !fixed.Has("0") {
		ignored = []query.Path{"spec.replicas"}
	}
	release, err := borrow(ctx, min(largest, budget.From(ctx).Limit()))
	defer release()
	if err != nil {
		return nil, err
	}
	return diff.Group(t.GVR.GroupResource(), copies, ignored...)
}
