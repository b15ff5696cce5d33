package discovery

import (
	"testing"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	openapiv3 "github.com/google/gnostic-models/openapiv3"
	"google.golang.org/protobuf/proto"
)

func TestMergeOpenAPIV2(t *testing.T) {
	const head = `"swagger":"2.0","info":{"title":"first","version":"1"},`
	checkMerge(t, v2Layout(), openapiv2.ParseDocument,
		`{`+head+`"paths":{"/a":{}},"definitions":{"A":{"type":"string"}}}`,
		`{`+head+`"paths":{"/a":{},"/b":{}},"definitions":{"A":{"type":"string"},"B":{"type":"object"}},
			"parameters":{"p":{"in":"query","name":"p","type":"string"}}}`,
		`{"swagger":"2.0","info":{"title":"second","version":"2"},"paths":{"/a":{},"/b":{}},
			"definitions":{"A":{"type":"integer"},"B":{"type":"object"}}}`,
		`{`+head+`"paths":{"/b":{}},"definitions":{"B":{"type":"integer"}},
			"parameters":{"p":{"in":"query","name":"p","type":"string"}}}`)
}

func TestMergeOpenAPIV3(t *testing.T) {
	const head = `"openapi":"3.0.0","info":{"title":"first","version":"1"},`
	checkMerge(t, v3Layout(), openapiv3.ParseDocument,
		`{`+head+`"paths":{"/a":{}},"components":{"schemas":{"A":{"type":"string"}}}}`,
		`{`+head+`"paths":{"/a":{},"/b":{}},"components":{"schemas":{"A":{"type":"string"},"B":{"type":"object"}}}}`,
		`{`+head+`"paths":{"/b":{}},"components":{"schemas":{"A":{"type":"integer"},"B":{"type":"object"}}}}`,
		`{`+head+`"paths":{"/a":{}},"components":{"schemas":{"B":{"type":"integer"}}}}`)
}

// checkMerge merges the others into base, in both encodings.
func checkMerge[D proto.Message](t *testing.T, layout []section, parse func([]byte) (D, error), base, want string, others ...string) {
	t.Helper()
	must := func(content []byte, err error) []byte {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return content
	}
	parsed := func(content string) D {
		t.Helper()
		doc, err := parse([]byte(content))
		if err != nil {
			t.Fatal(err)
		}
		return doc
	}
	asJSON, asProtobuf := []byte(base), must(proto.Marshal(parsed(base)))
	for _, other := range others {
		asJSON = must(mergeJSON(asJSON, []byte(other), layout))
		asProtobuf = must(mergeProtobuf(asProtobuf, must(proto.Marshal(parsed(other))), layout))
	}
	if !proto.Equal(parsed(string(asJSON)), parsed(want)) {
		t.Errorf("JSON = %s, want %s", asJSON, want)
	}
	got := parsed(base)
	if err := proto.Unmarshal(asProtobuf, got); err != nil || !proto.Equal(got, parsed(want)) {
		t.Errorf("protobuf = %v, %v; want %s", got, err, want)
	}

	if _, err := mergeJSON(asJSON, []byte("<html>"), layout); err == nil {
		t.Error("a broken JSON document was merged")
	}
	if _, err := mergeProtobuf(asProtobuf, asProtobuf[:len(asProtobuf)-1], layout); err == nil {
		t.Error("a truncated protobuf document was merged")
	}
}
