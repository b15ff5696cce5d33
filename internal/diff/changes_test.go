package diff_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/diff"
)

// state reads an object from YAML. It returns nil for "".
func state(t *testing.T, text string) map[string]any {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	object, err := diff.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return object
}

func TestFieldsNameWhatChanged(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{`{data: {a.b: "1", c: x}}`, `{data: {a.b: "2"}}`, `data['a.b'] "1">"2"; data.c "x">`},
		{`{metadata: {}, spec: {size: 1}}`, `{metadata: {labels: {a: b}}, spec: {size: 2}}`, `spec.size 1>2; metadata.labels.a >"b"`},
		{`{env: [{name: A, value: "1"}]}`, `{env: [{name: B}, {name: A, value: "2"}]}`, `env[A].value "1">"2"; env[B] >{"name":"B"}`},
		{`{env: [{name: A}, {name: B}]}`, `{env: [{name: B}, {name: A}]}`, `env[0].name "A">"B"; env[1].name "B">"A"`},
		{`{args: [a]}`, `{args: [a, "<b>"]}`, `args ["a"]>["a","<b>"]`},
		{`{file: "a\nb\nc\n"}`, `{file: "a\nB\nc\n"}`, `file "b\n">"B\n"`},
		{`{spec: {}}`, `{spec: {emptyDir: {}}}`, `spec.emptyDir >{}`},
		{`{data: {a: b}}`, `{data: {a: ` + strings.Repeat("x", 300) + `}}`, `data.a > long`},
	} {
		fields, _ := diff.Fields(state(t, c.before), state(t, c.after))
		var got []string
		for _, f := range fields {
			got = append(got, fmt.Sprintf("%s %s>%s%s", f.Path, f.From, f.To, map[bool]string{true: " long"}[f.Long]))
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("from %s to %s: got %q, want %s", c.before, c.after, got, c.want)
		}
	}
	many := map[string]any{}
	for i := range 25 {
		many[fmt.Sprint(i)] = true
	}
	if fields, more := diff.Fields(nil, many); len(fields) != 20 || more != 5 {
		t.Errorf("got %d fields and %d more", len(fields), more)
	}
}

func TestAManagerIsNamedOnlyIfItsEntryTells(t *testing.T) {
	object := func(entries, rest string) string {
		return `{metadata: {managedFields: [` + entries + `]}, ` + rest + `}`
	}
	const helm = `{manager: helm, time: "1", fieldsV1: {f:data: {f:a: {}}, f:list: {'k:{"name":"x"}': {f:v: {}}}}}`
	const edit = `{manager: edit, time: "2", fieldsV1: {f:data: {f:b: {}}, f:list: {'k:{"name":"z"}': {f:v: {}}}}}`
	both := helm + "," + edit
	before := object(both, `data: {a: 1, b: 1}, list: [{name: x, v: 1}, {name: z, v: 1}]`)
	for name, c := range map[string]struct{ before, after, want string }{
		"a creation":                 {"", object(helm, `data: {a: 1}`), "helm"},
		"a deletion":                 {before, "", ""},
		"a later time":               {before, strings.Replace(before, `time: "1"`, `time: "3"`, 1), "helm"},
		"two new entries":            {object("", `data: {}`), before, ""},
		"the same second":            {before, strings.Replace(before, "a: 1", "a: 2", 1), "helm"},
		"the same second, in a list": {before, strings.Replace(before, "z, v: 1", "z, v: 2", 1), "edit"},
		"a removal":                  {before, strings.Replace(before, ", b: 1", "", 1), ""},
		"a removal from a list":      {before, strings.Replace(before, ", {name: z, v: 1}", "", 1), ""},
		"no entries":                 {`{data: {a: 1}}`, `{data: {a: 2}}`, ""},
	} {
		if got := diff.Manager(state(t, c.before), state(t, c.after)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestRestoreKeepsWhatTiesAnObjectToOthers(t *testing.T) {
	const past = `{metadata: {name: web, uid: old, resourceVersion: "1", deletionTimestamp: then, finalizers: [past], ownerReferences: [{uid: gone}],
		managedFields: [{manager: m, fieldsV1: {f:spec: {}}}], annotations: {deployment.kubernetes.io/revision: "1"}}, spec: {replicas: 1}, status: {past: true}}`
	for present, want := range map[string]string{
		`{metadata: {name: web, uid: old, resourceVersion: "9", finalizers: [now], annotations: {deployment.kubernetes.io/revision: "4", later: x}}, spec: {replicas: 3}, status: {now: true}}`: `{metadata: {name: web, uid: old, resourceVersion: "9", finalizers: [now], annotations: {deployment.kubernetes.io/revision: "4"}}, spec: {replicas: 1}, status: {now: true}}`,
		"": `{metadata: {name: web}, spec: {replicas: 1}}`,
	} {
		object := state(t, strings.ReplaceAll(past, "\n\t\t", " "))
		orphaned := diff.Restoration{Resource: schema.GroupResource{Group: "apps", Resource: "deployments"}}.Restore(object, state(t, present))
		got, _ := json.Marshal(object)
		if expected, _ := json.Marshal(state(t, want)); string(got) != string(expected) || !orphaned {
			t.Errorf("got %s, want %s; orphaned: %t", got, expected, orphaned)
		}
	}
}
