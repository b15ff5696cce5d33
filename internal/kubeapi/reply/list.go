package reply

import (
	"cmp"
	"encoding/json"
	"iter"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/view"
)

// List streams a list or a table. It may go through items twice. An error means that nothing was sent.
func (w *Writer) List(meta metav1.ListMeta, items iter.Seq[view.Item]) error {
	w.borrow()
	field := "items"
	if w.format.as == asTable {
		field = "rows"
	}
	switch w.format.mediaType {
	case runtime.ContentTypeProtobuf:
		return w.protobufList(meta, items)
	case runtime.ContentTypeYAML:
		return w.yamlList(meta, field, items)
	}
	w.buf = append(append(append(w.appendListHead(w.buf, meta), `,"`...), field...), `":[`...)
	first := true
	for item := range items {
		if !first {
			w.buf = append(w.buf, ',')
		}
		w.buf, first = w.appendItem(w.buf, item), false
		if !w.spill() {
			return nil
		}
	}
	w.buf = append(w.buf, "]}\n"...)
	w.finish()
	return nil
}

// appendListHead opens a list or a table, with all but its elements.
func (w *Writer) appendListHead(dst []byte, meta metav1.ListMeta) []byte {
	kind := w.itemKind()
	kind.Kind = cmp.Or(w.ListKind, kind.Kind+"List")
	if w.format.as == asTable {
		kind.Kind = "Table"
	}
	dst = appendJSON(appendHead(dst, kind.Kind, kind.GroupVersion().String()), &meta)
	if w.format.as != asTable {
		return dst
	}
	var definitions []metav1.TableColumnDefinition
	switch {
	case w.headerSent: // a watch sends them once
	case w.format.Cells != nil:
		definitions, w.headerSent = w.format.Cells.Definitions(), true
	case w.table != nil:
		definitions, w.headerSent = w.table.Definitions(), true
	}
	return appendJSON(append(dst, `,"columnDefinitions":`...), definitions)
}

// appendJSON is for API structs, which always encode.
func appendJSON(dst []byte, value any) []byte {
	text, _ := json.Marshal(value)
	return append(dst, text...)
}

// yamlList converts one element at a time, so that its memory does not grow with the list.
func (w *Writer) yamlList(meta metav1.ListMeta, field string, items iter.Seq[view.Item]) error {
	head, err := w.toYAML(append(w.appendListHead(nil, meta), '}'))
	if err != nil {
		return err
	}
	w.buf = append(append(append(w.buf, head...), field...), ':')
	empty := true
	for item := range items {
		text, err := w.toYAML(append(w.appendItem([]byte{'['}, item), ']'))
		if err != nil {
			return w.fail(err)
		}
		if empty {
			w.buf, empty = append(w.buf, '\n'), false
		}
		w.buf = append(w.buf, text...)
		if !w.spill() {
			return nil
		}
	}
	if empty {
		w.buf = append(w.buf, " []\n"...)
	}
	w.finish()
	return nil
}

// fail returns err if nothing was sent yet. Otherwise it breaks the reply off, so that the client
// cannot take a part for the whole.
func (w *Writer) fail(err error) error {
	if w.sink.out != nil {
		panic(http.ErrAbortHandler)
	}
	return err
}

// Counts writes a reply that is counts, as a table if the client asked for one.
// They have no protobuf form, and then come as JSON.
func (w *Writer) Counts(counts *fleet.Counts) error {
	w.borrow()
	if w.format.mediaType == runtime.ContentTypeProtobuf {
		w.format.mediaType = runtime.ContentTypeJSON
	}
	if w.format.as != asTable {
		return w.sendWhole(appendJSON(w.buf, counts))
	}
	table := metav1.Table{TypeMeta: metav1.TypeMeta{APIVersion: w.format.metaVersion, Kind: "Table"}, ListMeta: counts.ListMeta, Rows: []metav1.TableRow{}}
	keys := counts.Keys()
	for i, name := range slices.Concat(keys, []string{"Count"}, counts.Summed) {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: name, Type: "string"})
		if i == len(keys) {
			table.ColumnDefinitions[i].Type = "integer"
		}
	}
	for _, item := range counts.Rows() {
		var cells []any
		for _, value := range item.KeyValues()[:len(keys)] {
			cells = append(cells, value)
		}
		cells = append(cells, item.Count)
		for _, sum := range item.Sums {
			cells = append(cells, sum.String())
		}
		table.Rows = append(table.Rows, metav1.TableRow{Cells: cells})
	}
	return w.sendWhole(appendJSON(w.buf, &table))
}
