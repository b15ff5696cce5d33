package query

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/object"
)

// defaultInput has the limits of a gateway without flags.
func defaultInput(compiler *Compiler, goType reflect.Type, where string) Input {
	return Input{Search: Search{Where: where}, GoType: goType, Compiler: compiler, Limits: Limits{Bytes: 64 << 10, Terms: 256, Cost: 100000}}
}

// rowWith returns the object shop/NAME@east with more fields, which are JSON.
func rowWith(t testing.TB, name, fields string) Row {
	t.Helper()
	var p object.Parser
	origin := &object.Origin{Type: object.NewPassingType(schema.GroupVersionKind{Version: "v1", Kind: "Thing"}), Cluster: "east"}
	if _, err := p.Parse(origin, fmt.Appendf(nil, `{"metadata":{"name":%q,"namespace":"shop"},%s}`, name, fields), nil); err != nil {
		t.Fatal(err)
	}
	return Row{Object: new(p.Pack())}
}

// outcome returns "true", "false", or the text of the failure or of the 400.
func outcome(t *testing.T, in Input, row Row, schemas ...*apiextensionsv1.JSONSchemaProps) string {
	t.Helper()
	q, err := Parse(in)
	if err == nil && q.AwaitsSchema() {
		err = q.UseSchemas("", func() ([]*apiextensionsv1.JSONSchemaProps, bool) { return schemas, false })
	}
	for i := 0; err == nil && i < len(q.OpenPaths()); i++ {
		if p := q.OpenPaths()[i]; !p.In(row.Object, &object.Unpacked{}) {
			return "undeclared: " + p.Undeclared.Problem
		}
	}
	matches := false
	if err == nil {
		matches, err = q.MatchesContent(row, &object.Unpacked{})
	}
	if apierrors.IsBadRequest(err) {
		return "refused: " + err.Error()
	} else if err != nil {
		t.Fatalf("%.200s: %v", in.Where, err)
	}
	if failures := q.TakeFailures(); failures.Count > 0 {
		return "failed: " + failures.First
	}
	return fmt.Sprint(matches)
}

func expectOutcomes(t *testing.T, goType reflect.Type, row Row, cases map[string]string, schemas ...*apiextensionsv1.JSONSchemaProps) {
	t.Helper()
	compiler := NewCompiler()
	for where, want := range cases {
		got := outcome(t, defaultInput(compiler, goType, where), row, schemas...)
		if kind, part, _ := strings.Cut(want, ": "); !strings.HasPrefix(got, kind) || !strings.Contains(got, part) {
			t.Errorf("%.200s\n got %s\nwant %s", where, got, want)
		}
	}
}

func TestAbsentFieldsAreTheirZeros(t *testing.T) {
	row := rowWith(t, "web", `"spec":{"replicas":2,"template":{"spec":{"containers":[{"name":"main"}]}}}`)
	expectOutcomes(t, reflect.TypeFor[appsv1.Deployment](), row, map[string]string{
		`object.status.readyReplicas < object.spec.replicas`:                          "true",
		`object["status"]["readyReplicas"] == 0 && !object.spec.paused`:               "true",
		`has(object.status.readyReplicas) || has(object.status)`:                      "false",
		`"paused" in object.spec || object.spec.?paused.hasValue()`:                   "false",
		`object.status.?readyReplicas.orValue(7) == 7`:                                "true",
		`object.status.conditions.exists(c, c.type == "Available")`:                   "false",
		`size(object.metadata.labels) == 0 && !("a" in object.metadata.annotations)`:  "true",
		`object.spec.template.spec.containers.all(c, c.image == "" && c.ports == [])`: "true",
		`object.spec.template.spec.containers.map(c, c.resources)[0].limits == {}`:    "true",

		// An unset pointer, a missing key and a time are not zeros.
		`object.spec.revisionHistoryLimit == 0`:                    "failed: shop/web@east: object.spec.revisionHistoryLimit is missing; write object.spec.?revisionHistoryLimit.orValue(0)",
		`object.metadata.labels["a.b/c"] == "d"`:                   `failed: write object.metadata.labels[?"a.b/c"].orValue("")`,
		`object.metadata.labels[?"a.b/c"].orValue("") == "d"`:      "false",
		`object.spec.template.spec.securityContext.runAsUser == 0`: "failed: .?securityContext.?runAsUser.orValue(0)",
		`object.metadata.deletionTimestamp == ""`:                  "failed: is missing",
		`object.status.readyReplica == 0`:                          `undeclared: object.status has no field "readyReplica"`,
		`cluster.labels.env == "prod"`:                             "failed: .?env.orValue(",
		`object.spec.replicas`:                                     "failed: not true or false",
	})
}

func TestACRDsSchemaGivesZerosAndQuantities(t *testing.T) {
	parse := func(ready string) (s *apiextensionsv1.JSONSchemaProps) {
		if err := yaml.Unmarshal([]byte(`
type: object
properties:
  spec:
    type: object
    properties:
      size: {x-kubernetes-int-or-string: true, pattern: '^[0-9]+(([KMGTPE]i)|[numkMGTPE])?$'}
      weight: {type: integer, minimum: 1}
      limit: {type: integer, nullable: true}
      free: {type: object, x-kubernetes-preserve-unknown-fields: true}
  status: {type: object, properties: {ready: {type: `+ready+`}}}`), &s); err != nil {
			t.Fatal(err)
		}
		return s
	}
	row := rowWith(t, "w", `"spec":{"size":"900Mi","free":{"a":"900Mi","b":"1Gi"}}`)
	expectOutcomes(t, nil, row, map[string]string{
		`object.status.ready < 1 && !has(object.status.ready)`:   "true",
		`object.spec.weight == 0`:                                "failed: is missing",
		`object.spec.limit == 0`:                                 "failed: is missing",
		`object.spec.free.other == 0`:                            "failed: is missing",
		`object.spec.size > "1"`:                                 "refused: orders the quantity object.spec.size",
		`object.spec.free.a > "1Gi"`:                             "refused: orders the quantity",
		`object.spec.free.a > object.spec.free.b`:                "failed: wrong order",
		`quantity(object.spec.size).isLessThan(quantity("1Gi"))`: "true",
	}, parse("integer"))
	expectOutcomes(t, nil, row, map[string]string{`object.status.ready == 0`: "failed: is missing"}, parse("integer"), parse("boolean"))
	expectOutcomes(t, nil, row, map[string]string{`object.status.ready == 0`: "failed: is missing", `size(object.metadata.labels) == 0`: "true"})
}

func TestQuantitiesAndTheOtherLibraries(t *testing.T) {
	const limits = `object.spec.containers[0].resources.limits`
	row := rowWith(t, "web", `"spec":{"containers":[{"image":"nginx:1.27.3","resources":{"limits":{"memory":"900Mi","cpu":"2"}}}]},`+
		`"status":{"podIP":"10.1.2.3","startTime":"2026-01-02T03:04:05Z"}`)
	expectOutcomes(t, reflect.TypeFor[corev1.Pod](), row, map[string]string{
		limits + `.memory > "1Gi"`:                                                 "refused: quantity(a).isGreaterThan",
		`"10" <= ` + limits + `["cpu"]`:                                            "refused: orders the quantity",
		limits + `.cpu > 1`:                                                        "refused: orders the quantity",
		limits + `.?cpu.orValue("0") < "10"`:                                       "refused: orders the quantity",
		`object.spec.containers.exists(c, c.resources.limits.cpu > "10")`:          "refused: orders the quantity",
		`object.spec.containers.map(c, c.resources.limits.cpu).max() == "2"`:       "refused: orders the quantity",
		`quantity(` + limits + `.memory) > "1Gi"`:                                  "refused: isGreaterThan",
		`quantity(` + limits + `.memory).isGreaterThan(quantity("1Gi"))`:           "false",
		`quantity(` + limits + `.cpu).add(quantity("500m")) == quantity("2.5")`:    "true",
		limits + `.cpu == "2000m" && ` + limits + `.cpu in ["1", "2000m"]`:         "true",
		`sign(quantity("1e999999999")) == 1`:                                       "failed: too many digits",
		`object.status.podIP < "2"`:                                                "true",
		`semver(object.spec.containers[0].image.split(":")[1]).minor() == 27`:      "true",
		`semver("v1.9", true).isLessThan(semver("1.10.0"))`:                        "true",
		`cidr("10.0.0.0/8").containsIP(object.status.podIP) && isIP("::1")`:        "true",
		`ip(object.status.podIP).family() == 4`:                                    "true",
		`url("https://a.example/b?c=d").getQuery().c == ["d"]`:                     "true",
		`object.spec.containers[0].image.findAll("[0-9]+") == ["1", "27", "3"]`:    "true",
		`[3, 1].sum() == 4 && [3, 1].sort().isSorted() && [3, 1].indexOf(1) == 1`:  "true",
		`!format.dns1123Label().validate(object.metadata.name).hasValue()`:         "true",
		limits + `.exists(k, v, k == "cpu" && quantity(v).asInteger() == 2)`:       "true",
		`timestamp(object.status.startTime) < timestamp("2027-01-01T00:00:00Z")`:   "true",
		`"%s-%d".format([object.metadata.name, 1]).replace("-", "") == "web1"`:     "true",
		`sets.contains(object.spec.containers.map(c, c.image), ["nginx:1.27.3"])`:  "true",
		`object.metadata.name.matches("^w.b$") && matches(object.kind, "^Thing$")`: "true",
	})
}

func TestUnknownFieldsAndWrongTypesAreFound(t *testing.T) {
	const never = "refused: never equal"
	row := rowWith(t, "web", `"spec":{"containers":[{"name":"a","ports":[{"containerPort":80}]},{"name":"b","newer":1}]}`)
	expectOutcomes(t, reflect.TypeFor[corev1.Pod](), row, map[string]string{
		`object.status.?phas.hasValue()`:                                                   `undeclared: object.status has no field "phas" (it has `,
		`object.?sepc.hasValue()`:                                                          "undeclared: (it has apiVersion, kind, metadata, spec, status)",
		`"hostNetwrk" in object.spec`:                                                      "undeclared: hostNetwork",
		`object.spec[?"newer"].hasValue()`:                                                 "undeclared: newer",
		`cluster.?label.hasValue()`:                                                        "undeclared: (it has labels, name)",
		`has(object.spec.replicas) && object.spec.replicas > 1`:                            "false",
		`has(object.spec.containers.image)`:                                                "refused: (it is a list)",
		`object.spec.containers.exists(c, c.?securityContext.?priviledged.orValue(false))`: "undeclared: privileged",
		`(object.spec.containers + object.spec.?initContainers.orValue([])).filter(c, true).exists(c, c.?imag.hasValue())`: "undeclared: imag",
		`(object.spec.containers + object.spec.ephemeralContainers).exists(c, c.?targetContainerName.hasValue())`:          "false",
		`[object.spec, object.status].exists(x, x.?phase.hasValue()) || has(object.metadata.labels.any)`:                   "false",
		`object.spec.containers.exists(c, c.?newer.orValue(0) == 1)`:                                                       "true",
		`object.spec.containers[0].newer == 1`:                                                                             "failed: check its spelling",

		`object.spec.hostNetwork != "false"`:                                                                    never,
		`object.spec.containers[0].ports.exists(p, p.containerPort == "80")`:                                    never,
		`object.spec.?priority.orValue(0) in [1, "2"]`:                                                          never,
		`"80" in object.spec.containers[0].ports.map(p, p.containerPort)`:                                       never,
		`object.metadata.labels["canary"] == true`:                                                              never,
		`object.spec.containers == "a"`:                                                                         never,
		`object.spec.?priority.orValue("none") == "none" && object.spec.containers != null`:                     "true",
		`object.spec.containers[0].ports.exists(p, p.containerPort == 80.0 && string(p.containerPort) == "80")`: "true",
		`object.spec.containers.exists(c, c.?livenessProbe.httpGet.port.orValue(0) in [80, "http"])`:            "false",
		`object.spec.?overhead.cpu.orValue("2") == 2`:                                                           "true",

		`object.metadata.labels[?"fleetgate.dev/cluster"].orValue("") == "west"`: "refused: use cluster.name",
	})
}

func TestTimesAndPercentagesAreNotOrderedAsText(t *testing.T) {
	const at, surge = "object.status.conditions[0].lastUpdateTime", "object.spec.strategy.rollingUpdate.maxSurge"
	row := rowWith(t, "web", `"spec":{"strategy":{"rollingUpdate":{"maxSurge":"25%","maxUnavailable":2}}},"status":{"conditions":[{"lastUpdateTime":"2026-01-02T03:00:00Z"}]}`)
	expectOutcomes(t, reflect.TypeFor[appsv1.Deployment](), row, map[string]string{
		at + ` > "2026-01-02T03:30:00+01:00"`:                            "refused: timestamp(object.",
		at + ` < timestamp("2030-01-01T00:00:00Z")`:                      "refused: timestamp(object.",
		at + ` == timestamp("2026-01-02T04:00:00+01:00")`:                "true",
		`timestamp(` + at + `) > timestamp("2026-01-02T03:30:00+01:00")`: "true",
		surge + ` > "100%"`:                                              "refused: compare it with a number",
		`int(` + surge + `.replace("%", "")) > 50`:                       "false",
		`object.spec.strategy.rollingUpdate.maxUnavailable > 1`:          "true",
	})
}

func TestWhereAllowsWhatSomeCRDAllows(t *testing.T) {
	spec := func(text string) (s *apiextensionsv1.JSONSchemaProps) {
		if err := yaml.Unmarshal([]byte(`{type: object, properties: {spec: {type: object, `+text+`}}}`), &s); err != nil {
			t.Fatal(err)
		}
		return s
	}
	older := spec(`properties: {ratio: {type: number}, id: {type: integer}, at: {type: string, format: date-time}, port: {x-kubernetes-int-or-string: true}}`)
	newer := spec(`properties: {tier: {type: string}, id: {type: string}}`)
	row := rowWith(t, "w", `"spec":{"ratio":1,"id":1,"at":"2026-01-02T03:00:00Z"}`)
	expectOutcomes(t, nil, row, map[string]string{
		`object.spec.?teir.hasValue()`:                            "undeclared: (it has at, id, port, ratio, tier)",
		`object.spec.?tier.hasValue() || object.spec.id == "1"`:   "false",
		`object.spec.ratio * 2.0 > 1.0 && object.spec.ratio == 1`: "true",
		`object.spec.ratio == "1"`:                                "refused: never equal",
		`object.spec.at > "2026"`:                                 "refused: orders the time",
		`object.spec.port > "80"`:                                 "refused: as text",
	}, older, newer)
	expectOutcomes(t, nil, row, map[string]string{`object.spec.?teir.hasValue()`: "false"}, older, spec(`x-kubernetes-preserve-unknown-fields: true, properties: {id: {type: integer}}`))
	expectOutcomes(t, nil, row, map[string]string{`object.?sepc.hasValue()`: "false", `object.metadata.?label.hasValue()`: "undeclared: labels", `object.spec.at < timestamp("2030-01-01T00:00:00Z")`: "true"})

	compiler := NewCompiler()
	for _, schema := range []*apiextensionsv1.JSONSchemaProps{older, newer} {
		q, err := Parse(defaultInput(compiler, nil, `object.spec.?tier.hasValue()`))
		if err == nil {
			err = q.UseSchemas("", func() ([]*apiextensionsv1.JSONSchemaProps, bool) {
				return []*apiextensionsv1.JSONSchemaProps{schema}, true
			})
		}
		if err != nil || (len(q.OpenPaths()) == 0) != (schema == newer) {
			t.Errorf("the field is not judged by the CRD of the moment (error: %v)", err)
		}
	}
}

func TestCostlyExpressionsAreRefused(t *testing.T) {
	const s, tooCostly = "object.data.s", "refused: --max-expression-cost"
	row := rowWith(t, "big", `"data":{"s":"`+strings.Repeat("a", 30<<10)+`"}`)
	expectOutcomes(t, reflect.TypeFor[corev1.ConfigMap](), row, map[string]string{
		s + `.replace("a", "bb").size() > 0`:                              "true",
		s + `.replace("", ` + s + `) == ""`:                               tooCostly,
		s + `.replace("a", ` + s + `) == "" || true`:                      tooCostly,
		s + `.split("").join(` + s + `) == ""`:                            tooCostly,
		`"%s".format([lists.range(1000).map(i, ` + s + `)]) == ""`:        tooCostly,
		`[` + s + `]` + strings.Repeat(`.map(a, a + a)`, 20) + ` == []`:   tooCostly,
		`[[1]]` + strings.Repeat(`.map(a, [a, a])`, 30) + ` == [[1]]`:     tooCostly,
		`lists.range(900000).size() == 0`:                                 tooCostly,
		s + `.split("").distinct() == []`:                                 tooCostly,
		s + `.indexOf(` + s + `.substring(15000) + "b") == 0`:             tooCostly,
		s + `.matches(` + s + `)`:                                         tooCostly,
		s + `.findAll("a*b|a") == []`:                                     tooCostly,
		`"%.999999999f".format([1.0]) == ""`:                              "refused: ",
		`1 in [` + strings.Repeat("1,", 30000) + `1]`:                     "refused: --max-selector-terms",
		strings.Repeat("[", 100) + strings.Repeat("]", 100) + ` == []`:    "refused: nests",
		`google.protobuf.ListValue{values: [object.data]} == dyn(object)`: "refused: does not compile",
	})
}

func TestARequestsCostIsBounded(t *testing.T) {
	row := rowWith(t, "big", `"data":{"s":"`+strings.Repeat("a", 8<<10)+`"}`)
	rows, compiler := slices.Repeat(rowList{row}, 2000), NewCompiler()
	for where, refused := range map[string]bool{
		`object.data.s.contains("b") || object.data.s.matches("^b")`:        false,
		strings.Repeat(`object == object && `, 20) + `true`:                 false,
		strings.Repeat(`object.data.s.lowerAscii() != "" && `, 20) + `true`: true,
	} {
		q, err := Parse(defaultInput(compiler, reflect.TypeFor[corev1.ConfigMap](), where))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := q.Filter(t.Context(), rows[:1]); err != nil {
			t.Errorf("%.60s is refused for one object: %v", where, err)
		}
		_, err = q.Filter(t.Context(), rows)
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "too many objects") {
			t.Errorf("%.60s: got %v, want a refusal: %t", where, err, refused)
		}
	}
}

func TestALargeExpressionIsChargedOnce(t *testing.T) {
	q, err := Parse(defaultInput(NewCompiler(), nil, `1 in [`+strings.Repeat("object.a,", 1000)+`1]`))
	if err != nil {
		t.Fatal(err)
	}
	ctx := budget.With(t.Context(), budget.New(1<<20).Open("alice"))
	if first, second := q.Reserve(ctx), q.Reserve(ctx); !apierrors.IsRequestEntityTooLargeError(first) || second != nil {
		t.Errorf("got %v, and then %v", first, second)
	}
}

func TestAFailureQuotesNoSecret(t *testing.T) {
	row := rowWith(t, "key", `"data":{"k":"private"}`)
	in := defaultInput(NewCompiler(), nil, `sign(quantity(object.data.k)) == 1`)
	if got := outcome(t, in, row); !strings.Contains(got, "private") {
		t.Errorf("got %q, want the value", got)
	}
	row.Object.Origin().Type.GVK.Kind = "Secret"
	if got := outcome(t, in, row); !strings.HasPrefix(got, "failed") || strings.Contains(got, "private") {
		t.Errorf("got %q for a Secret", got)
	}
}
