package reply

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Counts writes a reply that is counts, as a table if the client asked for one.
// They have no protobuf form, and then come as JSON.
func (w *Writer) Counts(counts *fleet.Counts) (err error) {
	w.borrow()
	if w.format.mediaType == runtime.ContentTypeProtobuf {
		w.format.mediaType = runtime.ContentTypeJSON
	}
	if w.format.as == asTable {
		table := metav1.Table{
			TypeMeta: metav1.TypeMeta{APIVersion: w.format.metaVersion, Kind: "Table"}, ListMeta: counts.ListMeta, Rows: []metav1.TableRow{},
			ColumnDefinitions: []metav1.TableColumnDefinition{{Name: counts.By, Type: "string"}, {Name: "Count", Type: "integer"}},
		}
		for _, item := range counts.Items {
			table.Rows = append(table.Rows, metav1.TableRow{Cells: []any{item.Value, item.Count}})
		}
		w.buf = appendJSON(w.buf, &table)
	} else {
		w.buf = appendJSON(w.buf, counts)
	}
	if w.buf, err = w.convert(w.buf, 0); err == nil {
		w.finish()
	}
	return err
}
