package decoding

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	goruntime "runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/budget"
)

func post(t *testing.T, body []byte) *http.Request {
	account := budget.New(budget.DefaultBytes).Open("alice")
	return httptest.NewRequestWithContext(budget.With(t.Context(), account), http.MethodPost, "/", bytes.NewReader(body))
}

// nested wraps a message in fields of the given numbers, the outermost first.
func nested(message []byte, numbers ...protowire.Number) []byte {
	for i := len(numbers) - 1; i >= 0; i-- {
		message = protowire.AppendBytes(protowire.AppendTag(nil, numbers[i], protowire.BytesType), message)
	}
	return message
}

func enveloped(message []byte) []byte { return append([]byte(protobufPrefix), nested(message, 2)...) }

func measureProtobuf(message []byte, t reflect.Type) (Measure, error) {
	return Protobuf(new(http.Request), enveloped(message), func(schema.GroupVersionKind) reflect.Type { return t }, Weights{})
}

func protobufCost(message []byte, t reflect.Type) (int64, error) {
	measured, err := measureProtobuf(message, t)
	return measured.Cost, err
}

func TestProtobufNamesAFieldThatDecodingWouldDrop(t *testing.T) {
	number := func(value uint64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), value)
	}
	for _, tc := range []struct {
		field []byte
		want  string
	}{
		{number(0), ""}, {nested(nil, 999), ""}, {nested(number(0), 999, 1), ""},
		{number(1), "field 999 of PodSpec"}, {nested([]byte("text"), 999), "field 999 of PodSpec"}, {nested(number(1), 999, 1), "field 999 of PodSpec"},
	} {
		if got, err := measureProtobuf(nested(tc.field, 2), reflect.TypeFor[corev1.Pod]()); err != nil || got.Unknown != tc.want {
			t.Errorf("%q: got %q, %v; want %q", tc.field, got.Unknown, err, tc.want)
		}
	}
}

// covers requires a cost to be no less than half of all that was ever allocated: buffers that grow are not all live at once.
func covers(t *testing.T, name string, cost int64, work func() error) {
	t.Helper()
	var before, after goruntime.MemStats
	goruntime.ReadMemStats(&before)
	err := work()
	goruntime.ReadMemStats(&after)
	if allocated := int64(after.TotalAlloc - before.TotalAlloc); err != nil || cost < allocated/2 {
		t.Errorf("%s: the cost is %d, but %d bytes were allocated; error: %v", name, cost, allocated, err)
	}
}

func TestProtobufCostCoversDecoding(t *testing.T) {
	const n = 5000
	var labels []byte
	for i := range n {
		labels = append(labels, nested(fmt.Append(nil, i), 11, 1)...)
	}
	for name, message := range map[string][]byte{
		"empty containers": nested(bytes.Repeat(nested(nil, 2), n), 2),
		"empty volumes":    nested(bytes.Repeat(nested(nil, 1), n), 2),
		"empty arguments":  nested(bytes.Repeat(nested(nil, 4), 10*n), 2, 2),
		"packed numbers":   nested(make([]byte, 10*n), 2, 14, 4),
		"labels":           nested(labels, 1),
		"escaped text":     nested(make([]byte, 100*n), 1, 1),
	} {
		cost, err := protobufCost(message, reflect.TypeFor[corev1.Pod]())
		if err != nil {
			t.Fatal(name, err)
		}
		_, _ = json.Marshal(&corev1.Pod{}) // the encoder's tables are made once
		covers(t, name, cost, func() error {
			var pod corev1.Pod
			if err := pod.Unmarshal(message); err != nil {
				return err
			}
			_, err := json.Marshal(&pod)
			return err
		})
	}
}

func TestProtobufOfEveryKindIsMeasured(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).MaxDepth(20).Funcs(func(*runtime.Object, randfill.Continue) {},
		func(props *apiextensionsv1.JSONSchemaProps, c randfill.Continue) { // it holds itself
			props.Type = "object"
			if c.Intn(30) == 0 {
				c.FillNoCustom(props)
			}
		})
	measured := 0
	kinds := maps.Clone(scheme.Scheme.AllKnownTypes())
	kinds[apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")] = reflect.TypeFor[apiextensionsv1.CustomResourceDefinition]()
	for kind, goType := range kinds {
		object, ok := reflect.New(goType).Interface().(interface{ Marshal() ([]byte, error) })
		if !ok {
			continue
		}
		filler.Fill(object)
		message, err := object.Marshal()
		if err != nil {
			t.Fatal(kind, err)
		}
		if got, err := measureProtobuf(message, goType); err != nil || got.Cost < int64(len(message)) || got.Cost > budget.SmallBytes || got.Unknown != "" {
			t.Errorf("%d bytes of %s gave %+v; error: %v", len(message), kind, got, err)
		}
		measured++
	}
	if measured < 100 {
		t.Errorf("only %d kinds were measured", measured)
	}
}

func TestProtobufThatIsRefused(t *testing.T) {
	pod := reflect.TypeFor[corev1.Pod]()
	var deep []byte
	for range maxDepth + 1 {
		deep = nested(deep, 28)
	}
	for _, c := range []struct {
		want    string
		message []byte
		goType  reflect.Type
	}{
		{"too many digits", nested([]byte("1e-999999999"), 2, 32, 2, 1), pod},
		{"wrong type", nested([]byte{1 << 3, 100}, 1, 11), pod},
		{"unexpected EOF", nested([]byte{1<<3 | 2, 100}, 1, 11), pod},
		{"nested deeper", deep, reflect.TypeFor[apiextensionsv1.JSONSchemaProps]()},
		{"send JSON", nil, nil},
	} {
		if _, err := protobufCost(c.message, c.goType); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestYAMLCostCoversConversion(t *testing.T) {
	const n = 5000
	for name, text := range map[string]string{
		"tiny maps":   "x: [" + strings.Repeat("{a},", n) + "]",
		"pairs":       "x: [" + strings.Repeat("?a,", n) + "]",
		"tiny lists":  "x: [" + strings.Repeat("[],", n) + "]",
		"block lists": strings.Repeat("- - a\n", n),
		"aliases":     "a: &a " + strings.Repeat("<", n) + "\nb: [" + strings.Repeat("*a,", 50) + "]",
		"JSON":        `{"x":[` + strings.Repeat(`{"a":1},`, n) + `1]}`,
	} {
		raw := []byte(text)
		var m Measure
		covers(t, name+", parsed", parseCost(raw)+64<<10, func() (err error) {
			m, err = YAML(post(t, nil), raw, Weights{})
			return err
		})
		covers(t, name, m.Cost, func() error {
			_, err := yaml.YAMLToJSON(raw)
			return err
		})
	}
}

func TestYAMLIndicatorsInTextsCostLittle(t *testing.T) {
	line := strings.Repeat("{a},", 200000)
	for text, fits := range map[string]bool{
		"a: |-\n  " + line + "\n\n  b\nc: d": true,
		"a:\n- \"\\\"" + line + "\"":         true,
		"a: 'it''s " + line + "'":            true,
		"a: [" + line + "]":                  false,
		// These only look like texts.
		"# a: |\n  [" + line + "]":           false,
		"a: b - '\nc: [" + line + "]\nd: e'": false,
		"%TAG ! " + strings.Repeat("x", 1<<20) + "\n--- [" + strings.Repeat("!a b,", 100) + "]": false,
	} {
		m, err := YAML(post(t, nil), []byte(text), Weights{})
		if fits && (err != nil || m.Cost > 16<<20 || m.Text > int64(len(text))) || !fits && !apierrors.IsRequestEntityTooLargeError(err) {
			t.Errorf("%.30q: got %+v, %v", text, m, err)
		}
	}
}

func TestJSONCost(t *testing.T) {
	w := Weights{Object: 1000, Value: 100}
	if got := JSON([]byte(`{"a":"{\"{[,","b":[1,{}]}`), w); got/100 != 23 {
		t.Errorf("got %d, want that of 2 objects and 3 other values", got)
	}
	deep := strings.Repeat("[", 8000) + `"` + strings.Repeat("x", 1<<20) + `"`
	if got := JSON([]byte(deep), Weights{}); got < 1000<<20 {
		t.Errorf("a megabyte at depth 8000 costs only %d", got)
	}
}

func TestReview(t *testing.T) {
	for body, want := range map[string]string{
		`{"spec":{"namespace":"shop"}}`:                                                       "",
		"spec: {namespace: shop}":                                                             "",
		string(enveloped(nested([]byte("shop"), 2, 1))):                                       "",
		`{"kind":"Pod","apiVersion":"v1","spec":{"overhead":{"a":"1e-999999999"}}}`:           `is a "Pod"`,
		"a: &a " + strings.Repeat("x", 30<<10) + "\nb: [" + strings.Repeat("*a,", 9000) + "]": "--max-request-memory",
		strings.Repeat(" ", maxReviewBytes+1):                                                 "the limit is 65536 bytes",
		`{"spec":`:                                                                            "is not a SelfSubjectRulesReview",
	} {
		var review authorizationv1.SelfSubjectRulesReview
		err := Review(httptest.NewRecorder(), post(t, []byte(body)), &review)
		if want == "" && (err != nil || review.Spec.Namespace != "shop") || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%.40q: got %+v and %v, want %q", body, review.Spec, err, want)
		}
	}
}

// inMaps puts a value into so many maps.
func inMaps(levels int, value string) string {
	return strings.Repeat(`{"a":`, levels) + value + strings.Repeat("}", levels)
}

func TestCostCoversIndentation(t *testing.T) {
	const n = 5000
	for name, text := range map[string]string{
		"numbers":       inMaps(500, "["+strings.Repeat("1,", n)+"1]"),
		"lists":         strings.Repeat("[", 500) + strings.Repeat("1,", n) + "1" + strings.Repeat("]", 500),
		"words":         inMaps(500, `"`+strings.Repeat("a ", n)+`a"`),
		"lines":         inMaps(500, `"`+strings.Repeat(`a\n`, n)+`"`),
		"separators":    inMaps(500, `"`+strings.Repeat(`a\u2028`, n)+`a"`),
		"shallow lines": inMaps(shallowLevels, `"`+strings.Repeat(`a\n`, 20*n)+`"`),
	} {
		covers(t, name, JSON([]byte(text), ToYAML()), func() error {
			_, err := yaml.JSONToYAML([]byte(text))
			return err
		})
	}
}

func TestReviewThatIsHugeOnceIndented(t *testing.T) {
	fields := inMaps(3000, "["+strings.Repeat("1,", 20000)+"1]")
	for name, body := range map[string][]byte{
		"JSON":     []byte(`{"metadata":{"managedFields":[{"fieldsV1":` + fields + "}]}}"),
		"YAML":     []byte("metadata: {managedFields: [{fieldsV1: " + fields + "}]}"),
		"protobuf": enveloped(nested([]byte(fields), 1, 17, 7, 1)),
	} {
		err := Review(httptest.NewRecorder(), post(t, body), &authorizationv1.SelfSubjectRulesReview{})
		if !apierrors.IsRequestEntityTooLargeError(err) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
