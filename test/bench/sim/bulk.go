package sim

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
)

// What the clusters of a Layout with Bulk hold.
const (
	// Secrets is the number in each cluster, of SecretBytes each. They do not compress.
	Secrets, SecretBytes = 100, 100_000
	// The first cluster has LargeMaps ConfigMaps in LargeNamespace, and one in SmallNamespace. The value is data.s.
	LargeMaps, LargeBytes, SmallBytes = 600, 460_000, 30_000
	LargeNamespace, SmallNamespace    = "large", "small"
	// OpenAPIBytes is the size of what the clusters' OpenAPI v2 documents have in common.
	OpenAPIBytes = sharedSchemas * schemaBytes

	sharedSchemas, schemaBytes = 1000, 1840
)

// bulk is the text that all clusters' large replies share.
type bulk struct {
	secret, value, openAPI []byte
}

func randomText(seed byte, size int) []byte {
	raw := make([]byte, size*3/4)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(raw)
	return base64.StdEncoding.AppendEncode(nil, raw)
}

func newBulk() (*bulk, error) {
	b := &bulk{secret: randomText(1, SecretBytes), value: []byte(strings.Repeat("x", LargeBytes))}
	descriptions := randomText(2, OpenAPIBytes)
	document := &openapiv2.Document{Swagger: "2.0", Info: &openapiv2.Info{Title: "Kubernetes"}, Definitions: &openapiv2.Definitions{}}
	for n := range sharedSchemas {
		document.Definitions.AdditionalProperties = append(document.Definitions.AdditionalProperties,
			schemaOf(fmt.Sprint("io.k8s.Kind", n), string(descriptions[n*schemaBytes:][:schemaBytes])))
	}
	var err error
	b.openAPI, err = proto.Marshal(document)
	return b, err
}

func schemaOf(name, description string) *openapiv2.NamedSchema {
	return &openapiv2.NamedSchema{Name: name, Value: &openapiv2.Schema{Description: description}}
}

// ownGroup returns the group of the one type that no other cluster has.
func (c *cluster) ownGroup() string { return Name(c.number) + ".example.com" }

// serveOpenAPI always answers in protobuf, which is what kubectl asks for.
func (f *Fleet) serveOpenAPI(w http.ResponseWriter, req *http.Request, c *cluster) {
	etag := strconv.Quote(c.ownGroup())
	w.Header().Set("ETag", etag)
	if req.Header.Get("If-None-Match") == etag {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	// A decoder joins messages that follow each other.
	own, err := proto.Marshal(&openapiv2.Document{Definitions: &openapiv2.Definitions{
		AdditionalProperties: []*openapiv2.NamedSchema{schemaOf(c.ownGroup()+".Widget", string(f.bulk.secret[c.number:][:schemaBytes]))},
	}})
	if err != nil {
		refuse(w, http.StatusInternalServerError, err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/com.github.proto-openapi.spec.v2.v1.0+protobuf")
	for _, part := range [][]byte{f.bulk.openAPI, own} {
		n, _ := w.Write(part)
		f.openAPIBytes.Add(int64(n))
	}
}

func (f *Fleet) serveSecrets(w http.ResponseWriter, req *http.Request) {
	serveValues(w, req, "Secret", Secrets, func(int) (string, []byte) { return "default", f.bulk.secret })
}

func (f *Fleet) serveConfigMaps(w http.ResponseWriter, req *http.Request, c *cluster) {
	count := 0
	if c.number == 0 {
		count = LargeMaps + 1
	}
	serveValues(w, req, "ConfigMap", count, func(i int) (string, []byte) {
		if i == LargeMaps {
			return SmallNamespace, f.bulk.value[:SmallBytes]
		}
		return LargeNamespace, f.bulk.value
	})
}

// serveValues lists a page of objects that never change, and have one value each.
func serveValues(w http.ResponseWriter, req *http.Request, kind string, count int, object func(int) (namespace string, value []byte)) {
	if isWatch(req) {
		serveFixed(w, req, nil)
		return
	}
	first, _ := strconv.Atoi(req.URL.Query().Get("continue"))
	end, next := count, ""
	if limit, _ := strconv.Atoi(req.URL.Query().Get("limit")); limit > 0 && limit < end-first {
		end, next = first+limit, strconv.Itoa(first+limit)
	}
	b := appendTable(nil, firstVersion, next, "["+nameColumn+"]")
	for i := first; i < end; i++ {
		if i > first {
			b = append(b, ',')
		}
		namespace, value := object(i)
		b = fmt.Appendf(b, `{"cells":["v%04d"],"object":{"kind":%q,"apiVersion":"v1","metadata":{"name":"v%04[1]d","namespace":%[3]q,"uid":"%[1]d","resourceVersion":%[4]q},"data":{"s":"`,
			i, kind, namespace, fixedVersion)
		_, headErr := w.Write(b)
		if _, err := w.Write(value); errors.Join(headErr, err) != nil {
			return
		}
		b = append(b[:0], `"}}}`...)
	}
	_, _ = w.Write(append(b, "]}\n"...))
}
