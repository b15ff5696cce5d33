package sim

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// form is the shape in which a client asks for objects.
type form int

const (
	asObjects form = iota
	asMetadata
	// asTable has whole objects in its rows, and asBriefTable only their metadata.
	asTable
	asBriefTable
)

func formOf(header http.Header, query url.Values) form {
	switch first, _, _ := strings.Cut(header.Get("Accept"), ","); {
	case strings.Contains(first, "as=PartialObjectMetadata"):
		return asMetadata
	case !strings.Contains(first, "as=Table"):
		return asObjects
	case query.Get("includeObject") == string(metav1.IncludeObject):
		return asTable
	}
	return asBriefTable
}

func (f form) isTable() bool { return f == asTable || f == asBriefTable }

// appendListHead begins a list, up to its first item. listMeta is the inside of a JSON object.
func (f form) appendListHead(b []byte, r *resource, listMeta, columns string) []byte {
	switch f {
	case asObjects:
		return fmt.Appendf(b, `{"kind":"%sList","apiVersion":"%s","metadata":{%s},"items":[`, r.kind, r.apiVersion(), listMeta)
	case asMetadata:
		return fmt.Appendf(b, `{"kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1","metadata":{%s},"items":[`, listMeta)
	default:
		return fmt.Appendf(b, `{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{%s},"columnDefinitions":%s,"rows":[`, listMeta, columns)
	}
}

// appendItem adds an item of a list, or a row of a table.
func (f form) appendItem(b []byte, all objects, i int) []byte {
	if f.isTable() {
		b = append(all.cells(append(b, `{"cells":`...), i), `,"object":`...)
	}
	start := len(b)
	b = all.object(b, i)
	if f == asMetadata || f == asBriefTable {
		b = fmt.Appendf(b[:start], `{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":%s}`, jsonscan.Find(b[start:], "metadata"))
	}
	if f.isTable() {
		b = append(b, '}')
	}
	return b
}

// appendOne adds an object by itself, as in a get or an event. A table then has one row.
func (f form) appendOne(b []byte, r *resource, all objects, i int, columns string) []byte {
	if !f.isTable() {
		return f.appendItem(b, all, i)
	}
	// The table repeats the version of its row, so the row is made first.
	start := len(b)
	b = f.appendItem(b, all, i)
	end := len(b)
	version := jsonscan.Find(jsonscan.Find(jsonscan.Find(b[start:], "object"), "metadata"), "resourceVersion")
	b = append(append(f.appendListHead(b, r, `"resourceVersion":`+string(version), columns), b[start:end]...), "]}"...)
	return append(b[:start], b[end:]...)
}
