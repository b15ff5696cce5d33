package sim

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
		refuse(w, apierrors.NewInternalError(err))
		return
	}
	w.Header().Set("Content-Type", "application/com.github.proto-openapi.spec.v2.v1.0+protobuf")
	for _, part := range [][]byte{f.bulk.openAPI, own} {
		n, _ := w.Write(part)
		f.openAPIBytes.Add(int64(n))
	}
}

func (b *bulk) secrets() *resource {
	return valuesOf("secrets", "Secret", func(*cluster) int { return Secrets }, func(int) (string, []byte) { return "default", b.secret })
}

func (b *bulk) configMaps() *resource {
	count := func(c *cluster) int {
		if c.number == 0 {
			return LargeMaps + 1
		}
		return 0
	}
	return valuesOf("configmaps", "ConfigMap", count, func(i int) (string, []byte) {
		if i == LargeMaps {
			return SmallNamespace, b.value[:SmallBytes]
		}
		return LargeNamespace, b.value
	})
}

// valuesOf returns a type whose objects have one value each.
func valuesOf(plural, kind string, count func(*cluster) int, object func(int) (namespace string, value []byte)) *resource {
	r := &resource{plural: plural, kind: kind, namespaced: true, columns: columns()}
	name := func(i int) (string, string) {
		namespace, _ := object(i)
		return namespace, fmt.Sprintf("v%04d", i)
	}
	r.objects = func(c *cluster, _ int) objects {
		return r.fixed(c, count(c), name, func(b []byte, i int) []byte {
			_, value := object(i)
			return append(append(append(b, `"data":{"s":"`...), value...), `"}`...)
		})
	}
	return r
}
