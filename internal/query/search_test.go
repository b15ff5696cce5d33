package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/object"
)

type rowList []Row

func (r rowList) Len() int      { return len(r) }
func (r rowList) Row(i int) Row { return r[i] }

// podRows gives the pods versions that differ only beyond a float's precision.
func podRows(t *testing.T) (rows rowList) {
	eachPod(t, func(c cluster, o *object.Object) {
		rows = append(rows, Row{Object: o, ClusterLabels: c.labels, Version: 1<<62 + 10 - int64(len(rows))})
	})
	return rows
}

func search(t *testing.T, where, orderBy, countBy string) *Query {
	t.Helper()
	in := podInput("", "")
	in.Where, in.OrderBy, in.CountBy = where, orderBy, countBy
	q, err := Parse(in)
	if err != nil {
		t.Fatal(err)
	}
	return q
}

func TestWhere(t *testing.T) {
	for where, want := range map[string]string{
		`object.spec.priority > 9.5`:                                           "db@east web@west",
		`object.spec.containers.exists(c, c.image.startsWith("nginx"))`:        "web@east",
		`!has(object.spec.nodeName)`:                                           "db@east",
		`object.metadata.name == "web" && cluster.labels.env != "prod"`:        "web@west",
		`cluster.name == "east" && object.kind == "Pod"`:                       "web@east db@east",
		`object.metadata.labels == {"app": "web"}`:                             "web@west",
		`object.metadata.?labels.orValue({}).all(k, !k.contains("/"))`:         "db@east web@west",
		`"app" in object.metadata.labels && size(object.metadata.labels) == 2`: "web@east",
		`object.spec.hostNetwork`:                                              "web@east",
	} {
		if got := selected(t, search(t, where, "", "")); got != want {
			t.Errorf("%s selects %q, want %q", where, got, want)
		}
	}
}

func TestBadSearches(t *testing.T) {
	for _, c := range [][4]string{
		{"object.a ==\n  )", "", "", "line 2, column 3"},
		{"objekt.a == 1", "", "", "line 1, column 1"},
		{"1 + 1", "", "", "true or false"},
		{"true && true || true && true", "", "", "--max-selector-terms"},
		{"object.a.map(x, object.a.map(y, object.a.map(z, x))) == []", "", "", "--max-expression-cost"},
		{"", "spec.priorty", "", `no field "priorty"`},
		{"", "spec.containers[x].image", "", "[0]"},
		{"", "name", "name", "leave orderBy out"},
		{"", "", "spec", "holds an object"},
	} {
		in := podInput("", "")
		in.Where, in.OrderBy, in.CountBy = c[0], c[1], c[2]
		if _, err := Parse(in); !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), c[3]) {
			t.Errorf("%q: got %v, want a 400 with %q", c[:3], err, c[3])
		}
	}
}

func TestOrder(t *testing.T) {
	rows := podRows(t)
	for orderBy, want := range map[string]string{
		"spec.priority":   "web@east db@east web@west",
		"-.spec.priority": "web@west db@east web@east",
		"spec.containers[0].resources.limits.memory": "web@west db@east web@east",
		"name,-cluster":            "db@east web@west web@east",
		"spec.hostNetwork":         "db@east web@west web@east",
		"namespace":                "web@east db@east web@west",
		"metadata.resourceVersion": "web@west db@east web@east",
	} {
		indexes, err := search(t, "", orderBy, "").Sort(t.Context(), rows)
		var names []string
		for _, i := range indexes {
			names = append(names, object.Join(rows[i].Object.Name(), rows[i].Object.Origin().Cluster))
		}
		if got := strings.Join(names, " "); err != nil || got != want {
			t.Errorf("%s gives %q, %v; want %q", orderBy, got, err, want)
		}
	}
}

func TestACancelledScanStops(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var visited atomic.Int64
	err := newCores().scan(ctx, 1<<30, func(int, *object.Unpacked) error {
		visited.Add(1)
		cancel()
		return nil
	})
	cancel()
	if !errors.Is(err, context.Canceled) || visited.Load() > 1<<20 {
		t.Errorf("got %v after %d rows", err, visited.Load())
	}
}

func TestLongValuesSortInLittleMemory(t *testing.T) {
	var rows rowList
	var values []string
	for i := range 200 {
		// The values depart from each other early, late or not at all.
		values = append(values, strings.Repeat("x", i%5*5000)+strings.Repeat(fmt.Sprint(i*7%3), i%4*20)+fmt.Sprint(i*13%11))
		rows = append(rows, rowWith(t, fmt.Sprint(i), `"data":{"s":"`+values[i]+`"}`))
	}
	in := defaultInput(NewCompiler(), nil, "")
	in.OrderBy = strings.Repeat("-data.s,", 7) + "data.s"
	q, err := Parse(in)
	if err != nil {
		t.Fatal(err)
	}
	got, err := q.Sort(budget.With(t.Context(), budget.New(64<<10).Open("alice")), rows)
	want := slices.SortedFunc(slices.Values(got), func(a, b int) int { return cmp.Or(strings.Compare(values[b], values[a]), a-b) })
	if err != nil || len(got) != len(rows) || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if _, err := q.Sort(budget.With(t.Context(), budget.New(4<<10).Open("alice")), rows); !apierrors.IsRequestEntityTooLargeError(err) {
		t.Errorf("got %v from a sort that the budget has no room for", err)
	}
}

func TestCountsAreChargedForDistinctValues(t *testing.T) {
	var rows rowList
	for i := range 100 {
		rows = append(rows, rowWith(t, "a", fmt.Sprintf(`"same":"%020000d","own":"%020000d"`, 0, i)))
	}
	for by, refused := range map[string]bool{"same": false, "own": true} {
		in := defaultInput(NewCompiler(), nil, "")
		in.CountBy = by
		q, err := Parse(in)
		if err != nil {
			t.Fatal(err)
		}
		_, err = count(budget.With(t.Context(), budget.New(4<<20).Open("alice")), q, rows)
		if (err != nil) != refused || refused && !apierrors.IsBadRequest(err) {
			t.Errorf("%s: got %v, want a refusal: %t", by, err, refused)
		}
	}
}

func TestQuantitiesWithoutAGoType(t *testing.T) {
	rows := rowList{rowWith(t, "a", `"usage":{"memory":"1Gi"}`), rowWith(t, "b", `"usage":{"memory":"900Mi"}`)}
	type properties = map[string]apiextensionsv1.JSONSchemaProps
	crd := &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: properties{"usage": {Type: "object", Properties: properties{"memory": {Pattern: "[KMGTPE]i"}}}}}
	for group, schema := range map[string]*apiextensionsv1.JSONSchemaProps{"metrics.k8s.io": nil, "example.com": crd} {
		in := defaultInput(NewCompiler(), nil, "")
		in.OrderBy, in.FieldSelector, in.Names.Resource.Group = "usage.memory", "usage.memory=1024Mi", group
		q, err := Parse(in)
		if err == nil {
			err = q.UseSchemas("", func() ([]*apiextensionsv1.JSONSchemaProps, bool) {
				return []*apiextensionsv1.JSONSchemaProps{schema}, true
			})
		}
		if err != nil {
			t.Fatal(err)
		}
		if order, err := q.Sort(t.Context(), rows); !slices.Equal(order, []int{1, 0}) {
			t.Errorf("%s: the order is %v, %v", group, order, err)
		}
		if verdicts, err := q.Filter(t.Context(), rows); !slices.Equal(verdicts, []Verdict{Matched, Rejected}) {
			t.Errorf("%s: the verdicts are %v, %v", group, verdicts, err)
		}
	}
}
