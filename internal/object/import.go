package object

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unique"

	"github.com/klauspost/compress/s2"
)

var errBadBatch = errors.New("the batch of objects is cut short, or is not in the form that an exporter writes")

// Importer reads the batches that Exporters have made of one type, in this process or another. The caller must have
// checked that the bytes are intact. Objects that shared memory there share it again, also across batches.
type Importer struct {
	typ     *Type
	reparse bool
	// whole holds the objects that have no base, by their packed bytes.
	whole   map[string]*Object
	columns map[string]*Columns

	parser   Parser
	unpacked Unpacked
	// labels are those of the last payload, and pairs a buffer for them.
	labels Labels
	pairs  []byte
}

// NewImporter returns an Importer of objects that were exported under some Rules. The Type must not have packed an object yet.
func NewImporter(t *Type, rules uint64) *Importer {
	return &Importer{typ: t, reparse: rules != t.Rules(), whole: map[string]*Object{}, columns: map[string]*Columns{}}
}

// AddDictionary takes the next of the exporting type's dictionaries. It must come before the objects that use it.
func (im *Importer) AddDictionary(data []byte) error {
	dict, number := s2.NewDict(slices.Clone(data)), im.typ.learned.Load()
	if dict == nil || number == maxDictionaries {
		return errors.New("a dictionary is malformed, or there are too many")
	}
	im.typ.dictionaries[number].Store(dict)
	im.typ.learned.Add(1)
	return nil
}

// Read appends the objects of a cluster's batch to a list. They keep nothing of the batch's memory.
func (im *Importer) Read(objects []Object, cluster string, batch []byte) ([]Object, error) {
	r := batchReader{rest: batch}
	var origin *Origin
	var labels Labels
	var bases []*Object
	for len(r.rest) > 0 {
		tag := r.rest[0]
		r.rest = r.rest[1:]
		switch {
		case tag == tagColumns:
			columns, err := im.ReadColumns(r.field())
			if err != nil {
				return nil, err
			}
			origin = &Origin{Type: im.typ, Cluster: cluster, Columns: columns}
		case tag == tagLabels:
			labels = Labels{unique.Make(string(r.field()))}
		case tag != tagBase && tag != tagObject, origin == nil, labels == Labels{}:
			r.failed = true
		case tag == tagBase:
			o := im.readObject(&r, origin, labels, nil)
			bases = append(bases, im.whole[o.packed])
		default:
			objects = append(objects, im.readObject(&r, origin, labels, bases))
		}
		if r.failed {
			return nil, errBadBatch
		}
	}
	return objects, nil
}

// ReadColumns returns the columns that Columns.Export has written.
func (im *Importer) ReadColumns(text []byte) (*Columns, error) {
	if known := im.columns[string(text)]; known != nil {
		return known, nil
	}
	var durable durableColumns
	if err := json.Unmarshal(text, &durable); err != nil {
		return nil, fmt.Errorf("read the table's columns: %w", err)
	}
	columns := im.typ.Columns(durable.Definitions, durable.DatePaths)
	im.columns[string(text)] = columns
	return columns, nil
}

func (im *Importer) readObject(r *batchReader, origin *Origin, labels Labels, bases []*Object) Object {
	namespace, name, version, packed, header := r.field(), r.field(), r.field(), r.field(), r.field()
	if len(header) != headerBytes {
		r.failed = true
		return Object{}
	}
	o, err := newDraft(origin, namespace, name, version)
	o.labels, o.dictionary = labels, header[24]
	o.uid, o.content, o.cells = binary.LittleEndian.Uint64(header), binary.LittleEndian.Uint64(header[8:]), binary.LittleEndian.Uint32(header[16:])
	switch base := binary.LittleEndian.Uint32(header[20:]); {
	case err != nil, int(base) > len(bases), uint32(o.dictionary) > im.typ.learned.Load():
		r.failed = true
	case base > 0:
		o.packed, o.base = string(packed), bases[base-1]
	default:
		if known := im.whole[string(packed)]; known != nil && known.dictionary == o.dictionary {
			o.packed = known.packed
		} else {
			o.packed = string(packed)
			im.whole[o.packed] = new(o)
		}
	}
	return o
}

// Finish must be called for each object that is kept, after the last dictionary has been added. If the object was
// exported under other Rules, it finds the splices again. The cells stay as they are.
func (im *Importer) Finish(o *Object) error {
	if !im.reparse {
		return nil
	}
	p, u := &im.parser, &im.unpacked
	u.Unpack(new(*o))
	text := u.AppendItem(nil, Style{Naming: Unchanged})
	if _, err := p.Parse(&Origin{Type: im.typ, Cluster: o.origin.Cluster}, text, nil); err != nil {
		return err
	}
	p.payload = slices.Insert(p.payload, len(p.payload)-trailerBytes, u.cells...)
	p.draft.origin, p.draft.cells = o.origin, o.cells
	*o = p.Pack()
	return nil
}

// batchReader takes fields off a batch. After a failure they are empty.
type batchReader struct {
	rest   []byte
	failed bool
}

func (r *batchReader) field() (field []byte) {
	size, n := binary.Uvarint(r.rest)
	if n <= 0 || size > uint64(len(r.rest)-n) {
		r.rest, r.failed = nil, true
		return nil
	}
	field, r.rest = r.rest[n:n+int(size)], r.rest[n+int(size):]
	return field
}
