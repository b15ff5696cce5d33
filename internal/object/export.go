package object

import (
	"encoding/binary"
	"encoding/json"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/dump"
)

// The durable form of objects is a batch: a series of records, each of which is a tag, and fields that are bytes with a
// length before them. A batch holds objects of one cluster, as compressed as they are in memory. It depends on
// nothing else but the type's dictionaries and Rules.
const (
	tagColumns = 'c' // durableColumns in JSON, for the objects that follow
	tagLabels  = 'l' // the labels of the objects that follow
	tagBase    = 'b' // an object that is only a base; they are numbered from 1
	tagObject  = 'o' // the namespace, name, version, packed bytes, and a header of headerBytes
)

// A header is the three digests, the number of the base, and that of the dictionary.
const headerBytes = 8 + 8 + 4 + 4 + 1

// splicesRevision must grow whenever Parser comes to find other splices in the same object, by any
// other means than a change to the kinds' fields in package refs.
const splicesRevision = 1

type durableColumns struct {
	// Definitions are empty if the member sends no table.
	Definitions []metav1.TableColumnDefinition `json:"definitions,omitempty"`
	DatePaths   map[string]string              `json:"datePaths,omitempty"`
}

// Export returns the columns in their durable form, which Importer.ReadColumns takes.
func (c *Columns) Export() json.RawMessage {
	durable := durableColumns{DatePaths: c.datePaths}
	if !c.implied {
		durable.Definitions = c.definitions
	}
	text, _ := json.Marshal(durable) // strings and numbers always encode
	return text
}

// Rules identifies where this build puts the fleet's names in the type's objects. Objects that were
// exported under other rules are parsed again when they are imported.
func (t *Type) Rules() uint64 {
	if t.rules.Load() == 0 {
		t.rules.Store(xxhash.Sum64String(dump.ForHash([]any{splicesRevision, t.selector, t.fields})))
	}
	return t.rules.Load()
}

// DictionariesAfter returns those that the type's objects are compressed against, but for the first few. New ones come last.
func (t *Type) DictionariesAfter(skipped int) (later [][]byte) {
	for i := skipped; i < int(t.learned.Load()); i++ {
		later = append(later, t.dictionaries[i].Load().Bytes())
	}
	return later
}

// Exporter makes a batch of objects of one type and cluster. The zero value is ready for use.
type Exporter struct {
	batch   []byte
	columns *Columns
	labels  Labels
	bases   map[*Object]uint32
}

// Add appends an object to the batch. Those with equal labels take less room if they follow each other.
func (e *Exporter) Add(o *Object) {
	if columns := o.origin.Columns; columns != e.columns {
		e.batch, e.columns = appendSized(append(e.batch, tagColumns), []byte(columns.Export())), columns
	}
	if o.labels != e.labels {
		e.batch, e.labels = appendSized(append(e.batch, tagLabels), o.labels.pairs.Value()), o.labels
	}
	if o.base != nil && e.bases[o.base] == 0 {
		if e.bases == nil {
			e.bases = map[*Object]uint32{}
		}
		e.bases[o.base] = uint32(len(e.bases) + 1)
		e.append(tagBase, o.base)
	}
	e.append(tagObject, o)
}

func (e *Exporter) append(tag byte, o *Object) {
	b := append(e.batch, tag)
	for _, field := range [...]string{o.Namespace(), o.Name(), o.MemberVersion(), o.packed} {
		b = appendSized(b, field)
	}
	b = binary.LittleEndian.AppendUint64(append(b, headerBytes), o.uid)
	b = binary.LittleEndian.AppendUint64(b, o.content)
	b = binary.LittleEndian.AppendUint32(b, o.cells)
	e.batch = append(binary.LittleEndian.AppendUint32(b, e.bases[o.base]), o.dictionary)
}

// Batch returns the batch so far. It is valid until the next Add.
func (e *Exporter) Batch() []byte { return e.batch }

// Reset begins a new batch.
func (e *Exporter) Reset() {
	clear(e.bases)
	*e = Exporter{batch: e.batch[:0], bases: e.bases}
}
