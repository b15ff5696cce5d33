package query

import (
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

func TestPathsInASchema(t *testing.T) {
	var schema apiextensionsv1.JSONSchemaProps
	if err := yaml.Unmarshal([]byte(`
type: object
properties:
  spec:
    type: object
    properties:
      tier: {type: string}
      paused: {type: boolean}
      a.b/c: {type: string}
      users: {type: array, items: {type: object, properties: {name: {type: string}}}}
      tags: {type: object, additionalProperties: {type: string}}
      extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
`), &schema); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"spec.tier": "declared", "spec.a.b/c": "declared", "spec.users.name": "declared", "spec.users[1].name": "declared",
		"spec.tags.any": "cannot say", "spec.extra.any.more": "cannot say",
		"spec.teir": `spec has no field "teir" (it has a.b/c, extra, paused, tags, tier, users)`, "sepc.tier": `the object has no field "sepc"`,
		"spec.tier.x": `no field "x"`, "spec.users": "holds an object", "spec.paused": `never "a"`, "spec.tier[0]": "only a list",
	} {
		in := podInput("", path+"!=a")
		in.GoType = nil
		q, err := Parse(in)
		if err != nil {
			t.Fatal(err)
		}
		got := "cannot say"
		if declared, err := q.OpenPaths()[0].DeclaredBy(&schema); err != nil {
			got = err.Error()
		} else if declared {
			got = "declared"
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}
