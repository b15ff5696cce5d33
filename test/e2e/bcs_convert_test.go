package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const definitionsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

// legacySchema returns a random v1beta1 schema, and JSON that fits it and has fields that it does not declare.
func legacySchema(random *rand.Rand, depth int) (schema v1beta1.JSONSchemaProps, value string) {
	const unknown = `{"deep":{"er":[{"a":1}]}}`
	kind := random.IntN(9)
	if depth == 0 {
		kind %= 5
	}
	switch kind {
	case 0:
		return v1beta1.JSONSchemaProps{Type: "string", MinLength: new(int64(1))}, `"text"`
	case 1:
		return v1beta1.JSONSchemaProps{Description: "untyped"}, []string{unknown, "null", "7"}[random.IntN(3)]
	case 2:
		return v1beta1.JSONSchemaProps{AnyOf: []v1beta1.JSONSchemaProps{{Type: "string"}, {Type: "integer"}}}, "80"
	case 3:
		return v1beta1.JSONSchemaProps{Type: "array"}, "[" + unknown + "]"
	case 4:
		return v1beta1.JSONSchemaProps{Type: "object", AdditionalProperties: &v1beta1.JSONSchemaPropsOrBool{Allows: true}}, unknown
	}
	child, inner := legacySchema(random, depth-1)
	switch kind {
	case 5:
		return v1beta1.JSONSchemaProps{Type: "array", Items: &v1beta1.JSONSchemaPropsOrArray{Schema: &child}}, "[" + inner + "]"
	case 6:
		return v1beta1.JSONSchemaProps{Type: "object", AdditionalProperties: &v1beta1.JSONSchemaPropsOrBool{Allows: true, Schema: &child}}, `{"key":` + inner + "}"
	}
	return v1beta1.JSONSchemaProps{Type: []string{"", "object"}[kind-7], Properties: map[string]v1beta1.JSONSchemaProps{"known": child}},
		`{"known":` + inner + `,"unknown":` + unknown + "}"
}

// legacyDefinition returns a random v4 definition of k, and a spec for its resources in v1.
func legacyDefinition(random *rand.Rand, k bcsType) (crd v1beta1.CustomResourceDefinition, spec string) {
	validation := func() (*v1beta1.CustomResourceValidation, string) {
		schema, value := legacySchema(random, 4)
		return &v1beta1.CustomResourceValidation{OpenAPIV3Schema: &v1beta1.JSONSchemaProps{
			Properties: map[string]v1beta1.JSONSchemaProps{"spec": schema, "metadata": {Type: "object"}, "kind": {}},
		}}, value
	}
	crd.TypeMeta, crd.Name = metav1.TypeMeta{APIVersion: "v4", Kind: "CustomResourceDefinition"}, k.name()
	crd.Spec = v1beta1.CustomResourceDefinitionSpec{Group: k.group, Version: "v1", Names: v1beta1.CustomResourceDefinitionNames{Plural: k.plural, Kind: "Kiln"}}
	if random.IntN(2) == 0 {
		crd.Spec.Subresources = &v1beta1.CustomResourceSubresources{Status: &v1beta1.CustomResourceSubresourceStatus{}}
		crd.Spec.AdditionalPrinterColumns = []v1beta1.CustomResourceColumnDefinition{{Name: "Heat", Type: "string", JSONPath: ".spec.heat"}}
	}
	shape := random.IntN(6)
	if shape%2 == 1 {
		crd.Spec.Versions = []v1beta1.CustomResourceDefinitionVersion{{Name: "v1", Served: true, Storage: true}, {Name: "v2", Served: true}}
	}
	switch shape {
	case 0:
		spec = `{"any":{"thing":null}}`
	case 1:
		crd.Spec.Versions[0].Schema, spec = validation()
	default:
		crd.Spec.Validation, spec = validation()
	}
	return crd, spec
}

// throughOldClient drops from a v4 definition what the types of November 2018 have no place for.
func throughOldClient(t *testing.T, definition []byte) string {
	t.Helper()
	var crd map[string]any
	noError(t, json.Unmarshal(definition, &crd))
	var drop func(value any)
	drop = func(value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, child := range value {
				drop(child)
				if key == "nullable" || strings.HasPrefix(key, "x-kubernetes-") {
					delete(value, key)
				}
			}
		case []any:
			for _, child := range value {
				drop(child)
			}
		}
	}
	spec := crd["spec"].(map[string]any)
	drop(spec)
	for _, key := range []string{"preserveUnknownFields", "conversion", "selectableFields"} {
		delete(spec, key)
	}
	for _, version := range spec["versions"].([]any) {
		for key := range version.(map[string]any) {
			if key != "name" && key != "served" && key != "storage" {
				delete(version.(map[string]any), key)
			}
		}
	}
	return asJSON(t, crd)
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	data, err := json.Marshal(value)
	noError(t, err)
	return string(data)
}

// survivesUpdates requires that a definition in west stays the same when it is read as v4 and sent back.
func survivesUpdates(t *testing.T, k bcsType, further ...string) {
	t.Helper()
	c, path := bcsAdmin(gateway, "west"), bcsDefinitions+"/"+k.name()
	stored := func() (crd apiextensionsv1.CustomResourceDefinition) {
		noError(t, httpGet(t, west.Config(fleettest.Admin), definitionsPath+"/"+k.name()).decode(&crd))
		return crd
	}
	before := stored()
	read := c.send(t, http.MethodGet, path, "").body
	for _, body := range append(further, string(read), throughOldClient(t, read)) {
		var update v1beta1.CustomResourceDefinition
		noError(t, json.Unmarshal([]byte(body), &update))
		fleettest.Eventually(t, func() error { // the member may be writing its status
			update.ResourceVersion = stored().ResourceVersion
			return c.send(t, http.MethodPut, path, asJSON(t, &update)).expect(http.StatusOK)
		})
		if diff := cmp.Diff(before.Spec, stored().Spec); diff != "" {
			t.Fatalf("the update %s changed the definition:\n%s", body, diff)
		}
	}
}

func TestBCSLegacyDefinitionsKeepEveryField(t *testing.T) {
	t.Parallel()
	c := bcsAdmin(gateway, "west")
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			k := newBCSType("kilns")
			crd, spec := legacyDefinition(rand.New(rand.NewPCG(seed, 6)), k)
			c.define(t, k, asJSON(t, &crd))
			defer c.send(t, http.MethodDelete, bcsDefinitions+"/"+k.name(), "")
			// A dry run is pruned and validated as a create is, and leaves nothing for the delete to wait for.
			r := c.send(t, http.MethodPost, k.in("default")+"?dryRun=All", `{"apiVersion":"`+k.group+`/v1","kind":"Kiln","metadata":{"name":"a"},"extra":{"a":1},"spec":`+spec+"}")
			noError(t, r.expect(http.StatusCreated))
			noError(t, mentions(string(r.body), `"extra":{"a":1}`, `"spec":`+spec))
			survivesUpdates(t, k, asJSON(t, &crd))
		})
	}
}

func TestBCSOldClientKeepsAModernDefinition(t *testing.T) {
	t.Parallel()
	const schema = `"schema":{"openAPIV3Schema":{"type":"object","properties":{"spec":{"type":"object",
		"x-kubernetes-validations":[{"rule":"has(self.color)"}],"properties":{
		"color":{"type":"string","nullable":true},"port":{"x-kubernetes-int-or-string":true},"free":{"x-kubernetes-preserve-unknown-fields":true},
		"open":{"type":"object","additionalProperties":true},
		"pod":{"type":"object","x-kubernetes-embedded-resource":true,"x-kubernetes-preserve-unknown-fields":true},
		"tags":{"type":"array","x-kubernetes-list-type":"set","items":{"type":"string"}}}}}}}`
	for _, second := range []string{schema, `"schema":{"openAPIV3Schema":{"type":"object"}},"subresources":{"status":{}},"deprecated":true`} {
		k := newBCSType("kilns")
		noError(t, httpSend(t, west.Config(fleettest.Admin), http.MethodPost, definitionsPath, fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"group":%q,
			"scope":"Cluster","names":{"plural":"kilns","kind":"Kiln"},
			"conversion":{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],"clientConfig":{"url":"https://127.0.0.1:1/convert"}}},
			"versions":[{"name":"v1","served":true,"storage":true,%s},{"name":"v2","served":false,"storage":false,%s}]}}`, k.name(), k.group, schema, second)).expect(http.StatusCreated))
		survivesUpdates(t, k)
	}
}
