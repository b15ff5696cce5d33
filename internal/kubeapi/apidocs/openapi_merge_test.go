package apidocs

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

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
func checkMerge[D proto.Message](t *testing.T, layout section, parse func([]byte) (D, error), base, want string, others ...string) {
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
	jsonForm, protobufForm, l := format{accept: jsonType, layout: layout}, format{accept: "protobuf", layout: layout}, newLibrary(1<<20)
	merge := func(f format, encode func(string) []byte) []byte {
		var m merger
		var out bytes.Buffer
		for _, text := range append([]string{base}, others...) {
			doc, err := l.read(iotest.OneByteReader(bytes.NewReader(encode(text))), f)
			must(nil, err)
			must(nil, m.add(doc))
		}
		must(nil, m.write(&out, f))
		return out.Bytes()
	}
	asJSON := merge(jsonForm, func(text string) []byte { return []byte(text) })
	asProtobuf := merge(protobufForm, func(text string) []byte { return must(proto.Marshal(parsed(text))) })
	if !proto.Equal(parsed(string(asJSON)), parsed(want)) {
		t.Errorf("JSON = %s, want %s", asJSON, want)
	}
	got := parsed(base)
	if err := proto.Unmarshal(asProtobuf, got); err != nil || !proto.Equal(got, parsed(want)) {
		t.Errorf("protobuf = %v, %v; want %s", got, err, want)
	}

	held := l.bytes
	for _, broken := range [][]byte{[]byte("<html>"), asJSON[:len(asJSON)-1], []byte(`{"paths":[]}`), []byte(`{"a":1,}`)} {
		if _, err := l.read(bytes.NewReader(broken), jsonForm); err == nil {
			t.Errorf("the JSON %s was read", broken)
		}
	}
	if _, err := l.read(bytes.NewReader(asProtobuf[:len(asProtobuf)-1]), protobufForm); err == nil {
		t.Error("a truncated protobuf document was read")
	}
	if l.bytes != held {
		t.Errorf("broken documents have left %d bytes", l.bytes-held)
	}
}

func TestLibraryKeepsSharedEntriesOnce(t *testing.T) {
	const limit = 200 << 10
	noise := func(seed int) string {
		raw := make([]byte, 20<<10)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(raw)
		return hex.EncodeToString(raw)
	}
	l := newLibrary(limit)
	read := func(shared string, own int) *parts {
		doc, err := l.read(strings.NewReader(fmt.Sprintf(`{"definitions":{"Pod":%q,"Own%d":{}}}`, shared, own)), format{accept: jsonType, layout: v2Layout()})
		if err != nil || l.bytes > limit {
			t.Fatalf("the library holds %d bytes; error: %v", l.bytes, err)
		}
		return doc
	}
	pod := noise(0)
	first := read(pod, 0)
	for n := range 300 {
		read(pod, n)
	}
	if l.find(first.sum) == nil {
		t.Error("documents that differ in one small entry do not fit together")
	}
	for n := range 10 {
		read(noise(1+n), 0)
	}
	if l.find(first.sum) != nil {
		t.Error("the oldest document has not made room")
	}
}
