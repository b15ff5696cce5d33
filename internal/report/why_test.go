package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/member"
)

func TestTheLogIsThatOfTheRunThatCrashed(t *testing.T) {
	const crashed, completed = `{"terminated":{"exitCode":1,"reason":"Error"}}`, `{"terminated":{"exitCode":0}}`
	const running, backingOff = `{"running":{}}`, `{"waiting":{"reason":"CrashLoopBackOff"}}`
	container := func(name string, ready bool, state, last string) string {
		return fmt.Sprintf(`{"name":%q,"ready":%t,"state":%s,"lastState":%s}`, name, ready, state, last)
	}
	for want, containers := range map[string][]string{
		"none":                                 {container("a", true, running, "{}"), container("b", false, `{"waiting":{"reason":"ErrImagePull"}}`, "{}"), container("c", false, completed, "{}")},
		"a previous=true exit code 1 (Error)":  {container("a", false, backingOff, crashed)},
		"b previous=true exit code 0":          {container("a", true, running, crashed), container("b", false, backingOff, completed)},
		"c previous=false exit code 1 (Error)": {container("b", false, running, "{}"), container("c", false, crashed, completed)},
		"d previous=false ":                    {container("a", true, running, crashed), container("d", false, running, "{}")},
		"e previous=true exit code 1 (Error)":  {container("e", true, running, crashed)},
	} {
		var pod corev1.Pod
		if err := json.Unmarshal([]byte(`{"status":{"containerStatuses":[`+strings.Join(containers, ",")+`]}}`), &pod); err != nil {
			t.Fatal(err)
		}
		got := "none"
		if _, log := chooseLog([]*corev1.Pod{&pod}); log != nil {
			got = fmt.Sprintf("%s previous=%t %s", log.Container, log.Previous, log.Ended)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", containers, got, want)
		}
	}
}

func TestALogIsBoundedWhateverIsSent(t *testing.T) {
	lines, earlier, err := lastLines(strings.NewReader("first\n"+strings.Repeat("é", 1<<20)+"\nwithout an end"), 2)
	if want := []string{strings.Repeat("é", maxTextBytes) + "...", "without an end"}; err != nil || !earlier || !slices.Equal(lines, want) {
		t.Errorf("got %.600q, %t and %v", lines, earlier, err)
	}
	if lines, earlier, err := lastLines(strings.NewReader("one\ntwo\n"), 2); err != nil || earlier || len(lines) != 2 {
		t.Errorf("a log that fits gave %q, %t and %v", lines, earlier, err)
	}
	if _, _, err := lastLines(strings.NewReader(strings.Repeat("x", maxLogBytes+1)), 2); err == nil {
		t.Error("a log that was cut passes for a whole one")
	}
}

func TestUsedObjectsAreNamedOnceAndBounded(t *testing.T) {
	var used usedObjects
	cronJob := `{"spec":{"jobTemplate":{"spec":{"template":{"spec":{"containers":[{"envFrom":[{"configMapRef":{"name":"a","optional":true}},{"secretRef":{"name":"a","optional":true}}],` +
		`"env":[{"valueFrom":{"configMapKeyRef":{"name":"a"}}},{"valueFrom":{"secretKeyRef":{"name":"../b"}}}]}],"volumes":[{"persistentVolumeClaim":{"claimName":"c"}},` +
		`{"name":"kube-api-access-x","projected":{"sources":[{"configMap":{"name":"kube-root-ca.crt"}}]}},{"projected":{"sources":[{"secret":{"name":"d"}}]}}]}}}}}}`
	if err := used.addTemplate(t.Context(), schema.GroupResource{Group: "batch", Resource: "cronjobs"}, []byte(cronJob)); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, u := range used.items {
		got = append(got, fmt.Sprint(u.resource.Kind, "/", u.name, " ", u.optional))
	}
	if want := []string{"ConfigMap/a false", "Secret/a true", "PersistentVolumeClaim/c false", "Secret/d false"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	var many corev1.PodSpec
	for i := range 2 * maxUsed {
		many.ImagePullSecrets = append(many.ImagePullSecrets, corev1.LocalObjectReference{Name: fmt.Sprint("s", i%maxUsed)})
	}
	if used.addPod(&many); len(used.items) != maxUsed || used.more != len(got) {
		t.Errorf("got %d and %d more, want %d and %d", len(used.items), used.more, maxUsed, len(got))
	}
}

func TestWhatDiffersFromAllHealthyCopiesRanksFirst(t *testing.T) {
	compare := func(resource member.Resource, copies map[string]string) (lines []string) {
		typ := newComparedType(&comparison{DiffOptions: DiffOptions{Name: "x"}}, resource)
		typ.objects["x"] = map[form][]string{}
		for cluster, data := range copies {
			if f := (form{text: `{"data":` + data + `}`}); data != "" {
				typ.objects["x"][f] = append(typ.objects["x"][f], cluster)
			}
			typ.read.Insert(cluster)
		}
		found, _, err := differences(t.Context(), typ, "own", []string{"east", "unread", "west"})
		if err != nil {
			t.Fatal(err)
		}
		for _, d := range found {
			lines = append(lines, fmt.Sprintf("%d %s %s>%s %s %t", d.rank, d.Path, d.From, d.To, d.Clusters, d.FromAll))
		}
		slices.Sort(lines)
		return lines
	}
	for _, c := range []struct {
		resource member.Resource
		copies   map[string]string
		want     []string
	}{
		{
			coreResource("configmaps", "ConfigMap"),
			map[string]string{"own": `{"a":"1","home":"o","z":"bad"}`, "east": `{"a":"1","home":"e","z":"ok"}`, "west": `{"a":"2","home":"w","z":"ok"}`},
			[]string{`0 data.z "ok">"bad" [east west] true`, `1 data.home "e">"o" [east] true`, `1 data.home "w">"o" [west] true`, `2 data.a "2">"1" [west] false`},
		},
		{coreResource("configmaps", "ConfigMap"), map[string]string{"own": "", "east": "{}", "west": ""}, []string{"2  > [east] false"}},
		{
			coreResource("secrets", "Secret"), map[string]string{"own": `{"key":"b3du","same":"cw=="}`, "east": `{"key":"ZQ==","same":"cw==","user":"dQ=="}`},
			[]string{`0 data.user "(hidden)"> [east] true`, `1 data.key "(hidden)">"(hidden)" [east] true`},
		},
	} {
		if got := compare(c.resource, c.copies); !slices.Equal(got, c.want) {
			t.Errorf("%v:\n got %q\nwant %q", c.copies, got, c.want)
		}
	}
}

func TestFactsComeFromAnyStatus(t *testing.T) {
	now := time.Date(2027, 1, 1, 10, 0, 0, 0, time.UTC)
	o := newMemberObject(member.Resource{GVR: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}}, "", "w")
	o.meta.Generation, o.meta.CreationTimestamp.Time = 3, now.Add(-5*time.Hour)
	o.text = []byte(`{"spec":{"replicas":2},"status":{"observedGeneration":2,"phase":"Broken","deep":{"a":1},"conditions":[{"type":"Synced","status":"True"},` +
		`{"type":"Stalled","status":"False"},{"type":"Ready","status":"False","reason":"NoPaint","message":"out of red","lastTransitionTime":"2027-01-01T09:50:00Z"}]}}`)
	want := facts{
		{Name: "age", Value: "5h"}, {Name: "spec", Value: "replicas: 2"}, {Name: "generation", Value: "3, of which its controller has seen 2"}, {Name: "status", Value: "phase: Broken"},
		{Name: "condition Ready", Value: "False for 10m (NoPaint): out of red"}, {Name: "conditions", Value: "Synced=True, Stalled=False"},
	}
	if got := factsOf(o, now); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	for _, odd := range []string{`{}`, `{"spec":7,"status":"bad"}`, `{"spec":{"replicas":[[]],"taints":3},"status":{"conditions":[1,null,{"type":{}}],"containerStatuses":[[]]}}`} {
		if o.text = []byte(odd); factsOf(o, now)[0] != want[0] {
			t.Errorf("%s has lost its age", odd)
		}
	}
}

func TestEveryTroubleGetsALookupBeforeAnyGetsTwo(t *testing.T) {
	var problems []*problem
	for i, line := range []string{"east web NoEndpoints", "west db OOMKilled", "east db OOMKilled", "north db CrashLoopBackOff"} {
		words := strings.Fields(line)
		problems = append(problems, &problem{ObjectProblem: fleet.ObjectProblem{
			ObjectName: fleet.ObjectName{Object: words[1]}, Reason: words[2], ClusterTrouble: fleet.ClusterTrouble{Cluster: words[0], Since: time.Unix(int64(i), 0)},
		}})
	}
	var got []string
	for _, p := range inTurns(fold(problems)) {
		got = append(got, p.Cluster+" "+p.Object)
	}
	if want := []string{"west db", "north db", "east web", "east db"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
