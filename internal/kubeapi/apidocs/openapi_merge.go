package apidocs

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/encoding/protowire"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
)

// maxMergedBytes bounds a merged document.
const maxMergedBytes = 128 << 20

// merger collects the first document, and the named entries that only later ones have.
type merger struct {
	sections map[string][]*entry
	named    map[place]bool
	bytes    int
	scratch  []byte
}

// add takes nothing of a document that would make the result too large.
func (m *merger) add(doc *parts) error {
	first, bytes := m.sections == nil, m.bytes
	takes := func(e *entry) bool { return e.name == "" && first || e.name != "" && !m.named[e.place] }
	for _, e := range doc.entries {
		if takes(e) {
			bytes += e.size + entryBytes
		}
	}
	if bytes > maxMergedBytes {
		return fmt.Errorf("the merged document would be larger than %d MiB", maxMergedBytes>>20)
	}
	m.bytes = bytes
	if first {
		m.sections, m.named = map[string][]*entry{}, map[place]bool{}
	}
	for _, e := range doc.entries {
		if takes(e) {
			m.sections[e.section], m.named[e.place] = append(m.sections[e.section], e), true
		}
	}
	return nil
}

func (m *merger) has(s section) bool {
	return len(m.sections[s.name]) > 0 || slices.ContainsFunc(s.sections, m.has)
}

func (m *merger) write(w io.Writer, f format) error {
	out := bufio.NewWriterSize(w, readBufferBytes) // it keeps its first error
	if f.accept == jsonType {
		m.writeJSON(out, f.layout)
	} else {
		m.writeProtobuf(out, f.layout)
	}
	return out.Flush()
}

func (m *merger) writeEntry(out *bufio.Writer, e *entry) {
	m.scratch, _ = s2.Decode(m.scratch[:cap(m.scratch)], e.packed) // the library has encoded it
	_, _ = out.Write(m.scratch)
}

func (m *merger) writeJSON(out *bufio.Writer, s section) {
	_ = out.WriteByte('{')
	separator := ""
	for _, e := range m.sections[s.name] {
		if e.size > 0 {
			_, _ = out.WriteString(separator)
			m.writeEntry(out, e)
			separator = ","
		}
	}
	for _, child := range s.sections {
		if m.has(child) {
			_, _ = fmt.Fprintf(out, "%s%q:", separator, child.name)
			m.writeJSON(out, child)
			separator = ","
		}
	}
	_ = out.WriteByte('}')
}

func (m *merger) writeProtobuf(out *bufio.Writer, s section) {
	for _, e := range m.sections[s.name] {
		m.writeEntry(out, e)
	}
	for _, child := range s.sections {
		if m.has(child) {
			_, _ = out.Write(protowire.AppendVarint(protowire.AppendTag(nil, child.field, protowire.BytesType), uint64(m.protobufSize(child))))
			m.writeProtobuf(out, child)
		}
	}
}

func (m *merger) protobufSize(s section) (size int) {
	for _, e := range m.sections[s.name] {
		size += e.size
	}
	for _, child := range s.sections {
		if m.has(child) {
			size += protowire.SizeTag(child.field) + protowire.SizeBytes(m.protobufSize(child))
		}
	}
	return size
}

// document is an OpenAPI document as clients get it, kept compressed. It is immutable.
type document struct {
	gzipped []byte
	hash    string // of the content
	// lacks are the sources, by their position, that would have made it too large.
	lacks []int
}

func newDocument(write func(io.Writer) error) (*document, error) {
	var buf bytes.Buffer
	zw, sum := gzip.NewWriter(&buf), sha256.New()
	if err := errors.Join(write(io.MultiWriter(zw, sum)), zw.Close()); err != nil {
		return nil, fmt.Errorf("compress an OpenAPI document: %w", err)
	}
	return &document{gzipped: bytes.Clone(buf.Bytes()), hash: hex.EncodeToString(sum.Sum(nil))}, nil
}

// serve has clients revalidate each time, because the members behind a URL come and go.
// It warns of the members whose types are missing.
func (d *document) serve(w http.ResponseWriter, req *http.Request, contentType string, missing []*candidate) error {
	if len(missing) > 0 {
		if warning, err := utilnet.NewWarningHeader(299, "", describeMissing(missing)); err == nil {
			w.Header().Add("Warning", warning)
		}
	}
	etag := strconv.Quote(d.hash)
	w.Header().Set("ETag", etag)
	w.Header().Set("Cache-Control", "no-cache, private")
	w.Header().Set("Vary", "Accept, Accept-Encoding")
	if req.Header.Get("If-None-Match") == etag {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	var body io.Reader = bytes.NewReader(d.gzipped)
	size := len(d.gzipped)
	if reply.AcceptsGzip(req.Header) {
		w.Header().Set("Content-Encoding", "gzip")
	} else {
		zr, err := gzip.NewReader(body)
		if err != nil {
			return fmt.Errorf("unpack an OpenAPI document: %w", err)
		}
		// A gzip stream ends with the size of its content, which maxMergedBytes keeps within 32 bits.
		body, size = zr, int(binary.LittleEndian.Uint32(d.gzipped[size-4:]))
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(size))
	_, _ = io.Copy(w, body) // fails only when the client has gone
	return nil
}
