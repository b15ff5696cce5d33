package apidocs

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/encoding/protowire"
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
