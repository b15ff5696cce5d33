package query

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
)

func count(ctx context.Context, q *Query, rows []Row) (*fleet.Counts, error) {
	counter := q.NewCounter(ctx)
	err := counter.Add(ctx, slices.Values(rows))
	return counter.Counts(), err
}

// counted returns the counts of some rows as "VALUE COUNT SUM...", with semicolons between them.
func counted(t *testing.T, goType reflect.Type, search Search, rows []Row) (string, error) {
	t.Helper()
	in := defaultInput(NewCompiler(), goType, "")
	in.Search = search
	q, err := Parse(in)
	if err != nil {
		return "", err
	}
	counts, err := count(t.Context(), q, rows)
	var lines []string
	for _, item := range counts.Rows() {
		line := fmt.Sprint(item.Value, " ", item.Count)
		for _, sum := range item.Sums {
			line += " " + sum.String()
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; "), err
}

func TestCounts(t *testing.T) {
	rows := slices.Repeat(podRows(t), 1000)
	for countBy, want := range map[string]string{
		"cluster":                    "east 2000; west 1000",
		"spec.containers.image":      " 1000; envoy 1000; nginx@east 1000; postgres 1000",
		"cluster.labels.env,name":    "prod,db 1000; prod,web 1000; staging,web 1000",
		"cluster.fleetgate.dev/env":  "prod 2000; staging 1000",
		"labels['app.io/none'],kind": ",Pod 3000",
	} {
		if got, err := counted(t, reflect.TypeFor[corev1.Pod](), Search{CountBy: countBy}, rows); err != nil || got != want {
			t.Errorf("%s gives %q, %v; want %q", countBy, got, err, want)
		}
	}
}

func TestSumsAndKeysOfOneListGoTogether(t *testing.T) {
	const cpu, memory = "spec.containers.resources.requests.cpu", "spec.containers.resources.requests.memory"
	pod := func(name, containers string) Row {
		return rowWith(t, name, `"spec":{"priority":1500,"tolerations":[{"key":"a"},{"key":"b"},{"key":"b"}],"containers":[`+containers+`]}`)
	}
	rows := []Row{
		pod("a", `{"name":"app","image":"shop","resources":{"requests":{"cpu":"1","memory":"1Gi"}}},{"name":"proxy","image":"envoy","resources":{"requests":{"cpu":"100m"}}}`),
		pod("b", `{"name":"one","image":"shop","resources":{"requests":{"cpu":"250m","memory":"512Mi"}}},{"name":"two","image":"shop"},{"name":"odd","resources":{"requests":{"cpu":"1m"}}}`),
	}
	for search, want := range map[Search]string{
		{Sum: cpu + "," + memory + ",spec.priority"}:             " 2 1351m 1536Mi 3000",
		{CountBy: "name", Sum: cpu}:                              "a 1 1100m; b 1 251m",
		{CountBy: "spec.containers.image", Sum: cpu}:             "shop 2 1250m; envoy 1 100m;  1 1m",
		{CountBy: "spec.containers.image", Sum: "spec.priority"}: "shop 2 3000;  1 1500; envoy 1 1500",
		{CountBy: "spec.containers[0].image", Sum: cpu}:          "shop 2 1351m",
		{CountBy: "spec.tolerations.key", Sum: cpu}:              "a 2 1351m; b 2 1351m",
		{CountBy: "spec.containers.image,spec.containers.name"}:  ",odd 1; envoy,proxy 1; shop,app 1; shop,one 1; shop,two 1",
		{Sum: "spec.initContainers.resources.requests.cpu"}:      " 2 0",
	} {
		if got, err := counted(t, reflect.TypeFor[corev1.Pod](), search, rows); err != nil || got != want {
			t.Errorf("%+v gives %q, %v; want %q", search, got, err, want)
		}
	}
}

func TestSumsAreExact(t *testing.T) {
	for values, want := range map[string]string{
		`0.1,0.2`: "0.3", `9007199254740993,1`: "9007199254740994", `9223372036854775807,9223372036854775807`: "18446744073709551614",
		`-5,2`: "-3", `"1G","1Gi"`: "2073741824", `"900E","900E"`: "1800e18", `null`: "0",
	} {
		if got, err := counted(t, nil, Search{Sum: "n"}, []Row{rowWith(t, "a", `"n":[`+values+`]`)}); err != nil || got != " 1 "+want {
			t.Errorf("%s give %q, %v; want %s", values, got, err, want)
		}
	}
}

func TestBadSumsNameTheirPath(t *testing.T) {
	pod := reflect.TypeFor[corev1.Pod]()
	for _, path := range []string{"name", "cluster", "spec.nodeName", "spec.hostNetwork", "metadata.labels.size", "metadata.creationTimestamp", "spec.priorty", "spec.containers"} {
		if _, err := counted(t, pod, Search{Sum: path}, nil); !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, want a 400 that names it", path, err)
		}
	}
	for _, value := range []string{`"private"`, `true`, `1e999`, `""`} {
		_, err := counted(t, nil, Search{Sum: "spec.n"}, []Row{rowWith(t, "a", `"spec":{"n":`+value+`}`)})
		if !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), "spec.n") || !strings.Contains(err.Error(), "a@") || strings.Contains(err.Error(), "private") {
			t.Errorf("%s: got %v, want a 400 that names the path and the object, and not the value", value, err)
		}
	}
	// As a quantity, five minutes would be five thousandths.
	in := defaultInput(NewCompiler(), nil, "")
	in.Sum = "interval"
	q, err := Parse(in)
	if err == nil {
		err = q.UseSchemas("", func() ([]*apiextensionsv1.JSONSchemaProps, bool) {
			return []*apiextensionsv1.JSONSchemaProps{{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{"interval": {Type: "string"}}}}, true
		})
	}
	if !apierrors.IsBadRequest(err) {
		t.Errorf("got %v for a field that its CRD declares as text", err)
	}
}

func TestCombinationsAreBounded(t *testing.T) {
	list := "[" + strings.Repeat("1,", 200) + "1]"
	rows := []Row{rowWith(t, "a", `"a":`+list+`,"b":`+list+`,"c":`+list+`,"d":`+list)}
	if _, err := counted(t, nil, Search{CountBy: "a,b,c,d"}, rows); !apierrors.IsBadRequest(err) {
		t.Errorf("got %v, want a 400", err)
	}
}

func TestSpellingsOfAPath(t *testing.T) {
	for want, spellings := range map[Path][]string{
		"metadata.annotations.a.b/c": {
			"metadata.annotations.a.b/c", `.metadata.annotations.a\.b/c`, "{.metadata.annotations['a.b/c']}", `$.metadata.annotations["a.b/c"]`,
			"annotations['a.b/c']", `metadata.annotations.['a\.b/c']`, "['metadata']['annotations']['a.b/c']",
		},
		"spec.containers.image":    {"spec.containers[*].image", " spec.containers[].image "},
		"spec.containers[1].image": {".spec.containers[1].image", "spec['containers'][1]['image']"},
		"data..env":                {"data['.env']", `data.\.env`},
	} {
		for _, text := range spellings {
			if got, err := ParsePath(text); got != want || err != nil {
				t.Errorf("%s gives %q, %v; want %s", text, got, err, want)
			}
		}
	}
	for _, text := range []string{"", ".", "a.", "a..b", "a[", "a['b", "a['']", "a[-1]", "a[0][1]", "a[0]b", "[0]", "a['b']c", `a[?(@.type=="Ready")]`, "a[1:2]", "a.*"} {
		if got, err := ParsePath(text); err == nil {
			t.Errorf("%s gives %q, want an error", text, got)
		}
	}
}

func TestCellsOfColumns(t *testing.T) {
	in := defaultInput(NewCompiler(), reflect.TypeFor[corev1.Pod](), "")
	in.Columns = "name,spec.hostNetwork,spec.nodeName,spec.containers.ports.containerPort,spec.containers[0].name,cluster.labels.none"
	q, err := Parse(in)
	if err != nil {
		t.Fatal(err)
	}
	row := rowWith(t, "a", `"spec":{"containers":[{"name":"x\"","ports":[{"containerPort":80}]},{"name":"y"}]}`)
	if got, want := string(q.Cells().Append(nil, row, &object.Unpacked{})), `["a",false,null,[80,null],"x\"",null]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestExpressionsGetThePresentTime(t *testing.T) {
	row := rowWith(t, "a", `"status":{"startTime":"`+time.Now().Add(-2*time.Hour).Format(time.RFC3339)+`"}`)
	for where, want := range map[string]bool{
		`now - timestamp(object.status.startTime) > duration("1h")`:   true,
		`timestamp(object.status.startTime) < now() - duration("3h")`: false,
	} {
		q, err := Parse(defaultInput(NewCompiler(), reflect.TypeFor[corev1.Pod](), where))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := q.MatchesContent(row, &object.Unpacked{}); got != want || err != nil || !q.ReadsTime() || q.TakeFailures().Count > 0 {
			t.Errorf("%s gives %t, %v; want %t", where, got, err, want)
		}
	}
}

func TestMistakesWithTimesAreRefused(t *testing.T) {
	for where, advice := range map[string]string{
		`now - timestamp(object.status.startTime) > duration("7d")`: "168h",
		`now - object.status.startTime > duration("1h")`:            "timestamp()",
		`object.status.startTime != now`:                            "timestamp()",
	} {
		if _, err := Parse(defaultInput(NewCompiler(), reflect.TypeFor[corev1.Pod](), where)); !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), advice) {
			t.Errorf("%s: got %v, want a 400 with %s", where, err, advice)
		}
	}
}
