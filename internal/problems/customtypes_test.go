package problems

import (
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/member"
)

func TestWhichSchemasMayHaveConditions(t *testing.T) {
	const open = "x-kubernetes-preserve-unknown-fields: true"
	for text, want := range map[string]bool{
		`{properties: {spec: {` + open + `}}}`:              false,
		`{properties: {status: {properties: {phase: {}}}}}`: false,
		`{` + open + `}`:                                         true,
		`{properties: {status: {` + open + `}}}`:                 true,
		`{properties: {status: {properties: {conditions: {}}}}}`: true,
		`null`: true,
	} {
		var crd apiextensionsv1.CustomResourceDefinition
		if err := yaml.Unmarshal([]byte(`spec: {versions: [{name: v1, schema: {openAPIV3Schema: `+text+`}}]}`), &crd); err != nil {
			t.Fatal(err)
		}
		if got := mayHaveConditions(&crd, "v1"); got != want {
			t.Errorf("%s: %t, want %t", text, got, want)
		}
	}
}

func TestCustomTypesAreNamedByResourceOrGroup(t *testing.T) {
	var types []*customType
	for _, name := range []string{"a.one.example", "b.one.example", "a.two.example", "b.two.example"} {
		types = append(types, &customType{Resource: member.Resource{GVR: schema.ParseGroupResource(name).WithVersion("v1")}})
	}
	kept, warnings := named(types, []string{"one.example", "b.two.example", "none", "three.example"})
	if len(kept) != 3 || kept[2].GVR.Resource != "b" || len(warnings) != 1 {
		t.Errorf("the types are %v, with the warnings %q", kept, warnings)
	}
}
