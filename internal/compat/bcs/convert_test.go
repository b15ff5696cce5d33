package bcs

import (
	"encoding/json"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Whatever a client may send, the definition that it then reads can be sent back without changing it.
func FuzzDefinitionsSurviveAnUpdate(f *testing.F) {
	for _, spec := range []string{
		`{"group":"x.io","version":"v1","names":{"kind":"A","plural":"as"}}`,
		`{"version":"v1","validation":{"openAPIV3Schema":{"properties":{"metadata":{},"a":{"type":"array"},"b":{"anyOf":[{"type":"string"},{"type":"integer"}]},"c":{"additionalProperties":true}}}}}`,
		`{"versions":[{"name":"v1","schema":{},"subresources":{"status":{}}},{"name":"v2","additionalPrinterColumns":[{"JSONPath":".a"}]}],"preserveUnknownFields":false}`,
		`{"version":"v1","validation":{"openAPIV3Schema":{"items":[{}],"default":1,"enum":[null]}},"conversion":{"webhookClientConfig":{"service":{}}}}`,
		`{"version":"v2","versions":[{"name":"v1"}]}`, `null`, `7`,
	} {
		f.Add(spec)
	}
	convert := New(nil, Options{}).convert
	f.Fuzz(func(t *testing.T, spec string) {
		sent, err := decodeV4([]byte(`{"apiVersion":"v4","kind":"CustomResourceDefinition","spec":` + spec + `}`))
		if err != nil {
			if !apierrors.IsBadRequest(err) {
				t.Fatalf("got %v, want a 400", err)
			}
			return
		}
		must := func(err error) {
			if err != nil {
				t.Helper()
				t.Fatal(err)
			}
		}
		stored, err := convert.toV1(sent, nil)
		must(err)
		if len(stored.Spec.Versions) == 0 {
			return // a member refuses it
		}
		shown, err := convert.toV4(stored.DeepCopy())
		must(err)
		want, err := json.Marshal(shown)
		must(err)
		sent, err = decodeV4(want)
		must(err)
		updated, err := convert.toV1(sent, stored)
		must(err)
		shown, err = convert.toV4(updated)
		must(err)
		got, err := json.Marshal(shown)
		must(err)
		if string(got) != string(want) {
			t.Fatalf("\n got %s\nwant %s", got, want)
		}
	})
}
