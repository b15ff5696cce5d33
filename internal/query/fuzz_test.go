package query

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/internal/object"
)

// parsed returns nil for an input that is refused, which must be with a 400.
func parsed(t *testing.T, in Input) *Query {
	q, err := Parse(in)
	if err != nil && !apierrors.IsBadRequest(err) {
		t.Fatalf("got %v, want a 400", err)
	}
	return q
}

// samplePods are the test's pods as Rows.
type samplePods []Row

func (r samplePods) Len() int      { return len(r) }
func (r samplePods) Row(i int) Row { return r[i] }

func allPods(t testing.TB) (rows samplePods) {
	eachPod(t, func(c cluster, o *object.Object) { rows = append(rows, Row{Object: o, ClusterLabels: c.labels}) })
	return rows
}

func FuzzLabelSelectorsAgreeWithKubernetes(f *testing.F) {
	for _, seed := range []string{"app=web", "app notin (db,),!x", "app.io/tier>0", "app in (web,web)", "a==(", " "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "@") || strings.Contains(text, "fleetgate.dev/") {
			return
		}
		in := podInput(text, "")
		in.Limits = Limits{Bytes: len(text), Terms: len(text)}
		want, err := labels.Parse(text)
		q := parsed(t, in)
		if (q != nil) != (err == nil) {
			t.Fatalf("accepted: %t, but Kubernetes says %v", q != nil, err)
		}
		if q == nil {
			return
		}
		forMember, err := labels.Parse(q.MemberLabelSelector())
		if err != nil {
			t.Fatalf("a member would get %q: %v", q.MemberLabelSelector(), err)
		}
		for _, row := range allPods(t) {
			set := row.Object.Labels()
			if matches := want.Matches(set); q.MatchesLabels(set) != matches || forMember.Matches(set) != matches {
				t.Fatalf("Kubernetes says %t for %s", matches, row.Object.Name())
			}
			for _, alternatives := range q.Terms() {
				if want.Matches(set) && !slices.ContainsFunc(slices.Collect(set.Terms()), func(term object.Term) bool { return slices.Contains(alternatives, term) }) {
					t.Fatalf("the index would miss %s under %q", row.Object.Name(), alternatives)
				}
			}
		}
	})
}

func FuzzFieldSelectorsReachAMemberUnchanged(f *testing.F) {
	for _, seed := range []string{"metadata.name=web", `spec.nodeName!=a\,b\=c,status.phase==`, "metadata.labels.a.b/c=1", ",", "a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		q := parsed(t, podInput("", text))
		if q == nil || strings.Contains(text, "@") {
			return
		}
		terms := func(text string) (all []string) {
			selector, err := fields.ParseSelector(text)
			if err != nil {
				t.Fatalf("%q: %v", text, err)
			}
			for _, term := range selector.Requirements() {
				all = append(all, term.Field+" "+string(term.Operator)+" "+term.Value)
			}
			return slices.Sorted(slices.Values(all))
		}
		if got, want := terms(q.MemberFieldSelector("")), terms(text); !slices.Equal(got, want) {
			t.Fatalf("a member would get %q, want %q", got, want)
		}
	})
}

// A path gives values of the object, and each of them selects that object again.
func FuzzPaths(f *testing.F) {
	for _, seed := range []string{"spec.containers.image", "spec.containers[1].ports[*].containerPort", "metadata.labels.app.io/tier", "spec.priority", "spec[0", "kind", "a..b", "{.metadata.labels['app.io/tier']}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		for _, typed := range []bool{true, false} {
			in := podInput("", "")
			if !typed {
				in.GoType = nil
			}
			spelled, spellingErr := ParsePath(path)
			field, err := fieldOf(in, spelled)
			if spellingErr != nil || err != nil {
				continue
			}
			for _, row := range allPods(t) {
				field.walk(row.Object, &object.Unpacked{}, func(raw []byte) bool {
					if !json.Valid(raw) || strings.ContainsAny(string(raw[:1]), "{[n") {
						t.Fatalf("%q gives %s, which is no string, number or boolean", path, raw)
					}
					if test := (fieldTest{Field: field, value: strings.Trim(string(raw), `"`)}); !test.matches(row.Object, &object.Unpacked{}) {
						t.Fatalf("%q gives %s, which does not select the object", path, raw)
					}
					return true
				})
			}
		}
	})
}

func FuzzSearches(f *testing.F) {
	f.Add("object.spec.priority > 9 && cluster.labels.env != 'a'", "-spec.priority, name", "")
	f.Add("object.spec.containers.exists(c, c.image.contains('e'))", "spec.containers.resources.limits.memory,cluster", "")
	f.Add("object.metadata == object.spec || size(object) > 1", "", "spec.containers.image")
	f.Add("1 +", "-", ".")
	compiler := NewCompiler()
	f.Fuzz(func(t *testing.T, where, orderBy, countBy string) {
		in, rows := podInput("", ""), allPods(t)
		in.Where, in.OrderBy, in.CountBy, in.Compiler = where, orderBy, countBy, compiler
		q := parsed(t, in)
		if q == nil {
			return
		}
		verdicts, err := q.Filter(t.Context(), rows)
		if err != nil && !apierrors.IsBadRequest(err) {
			t.Fatalf("got %v, want a 400", err)
		}
		for i, row := range rows {
			if matches, _ := q.MatchesContent(row, &object.Unpacked{}); err == nil && matches != (verdicts[i] == Matched) {
				t.Fatalf("a list and a watch disagree about row %d", i)
			}
		}
		order, err := q.Sort(t.Context(), rows)
		if err != nil || !slices.Equal(slices.Sorted(slices.Values(order)), []int{0, 1, 2}) {
			t.Fatalf("the order is %v, %v", order, err)
		}
		if again, err := q.Sort(t.Context(), samplePods{rows[order[0]], rows[order[1]], rows[order[2]]}); err != nil || !slices.IsSorted(again) {
			t.Fatalf("sorted rows are reordered to %v, %v", again, err)
		}
		if q.Counts() {
			counts, err := count(t.Context(), q, rows)
			if err != nil {
				t.Fatal(err)
			}
			sum := 0
			for _, item := range counts.Items {
				sum += item.Count
			}
			if sum < len(rows) {
				t.Fatalf("%v leaves some of %d rows out", counts.Items, len(rows))
			}
		}
	})
}
