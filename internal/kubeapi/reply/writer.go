package reply

import (
	"bytes"
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/view"
)

// Factory makes Writers, and keeps the buffers that they borrow.
type Factory struct {
	// Scheme knows the types that have a protobuf form.
	Scheme *runtime.Scheme
	// StallTimeout is how long a client may take nothing before its reply is cut off.
	StallTimeout time.Duration

	scratch, zips sync.Pool
}

type scratch struct {
	buf      []byte
	unpacked object.Unpacked
}

// Writer writes one reply. The caller closes it.
type Writer struct {
	// Code is the status of a successful reply.
	Code int
	// OrJSON lets one object come as JSON if it cannot be converted.
	OrJSON bool
	// ListKind, if set, is the kind of a list of whole objects.
	ListKind string

	factory *Factory
	format  Format
	kind    schema.GroupVersionKind
	sink    sink
	socket  *socket // nil unless the reply is a watch over a WebSocket
	// scratch is borrowed only while there is something to send, so that an idle watch holds none.
	*scratch
	// longestYAML stays reserved until the request ends.
	longestYAML int64

	table      *object.Table
	headerSent bool // the table's
	now        time.Time
	// clusterLabels holds each cluster's labels as entries of a JSON object. Like now, it is renewed with the buffers.
	clusterLabels map[string][]byte
}

// New returns a Writer for objects of one kind. A Table gets the columns of the given layouts,
// or else those of its first object.
func (f *Factory) New(w http.ResponseWriter, format Format, kind schema.GroupVersionKind, layouts []*object.Columns) *Writer {
	out := &Writer{Code: http.StatusOK, factory: f, format: format, kind: kind, sink: sink{w: w, stall: f.StallTimeout}}
	if len(layouts) > 0 {
		out.table = object.NewTable(layouts)
	}
	return out
}

// Close gives back what the Writer borrowed.
func (w *Writer) Close() {
	w.sink.close()
	w.release()
	if w.socket != nil {
		w.socket.close()
	}
	if zip := w.sink.zip; zip != nil {
		zip.Reset(nil)
		w.factory.zips.Put(zip)
	}
}

// borrow gives the Writer its buffers, until the next Flush.
func (w *Writer) borrow() {
	if w.scratch == nil {
		w.scratch, _ = w.factory.scratch.Get().(*scratch)
		if w.scratch == nil {
			w.scratch = &scratch{}
		}
		if w.format.as == asTable {
			w.now, w.clusterLabels = cmp.Or(w.format.Now, time.Now()), nil
		}
	}
}

func (w *Writer) release() {
	if w.scratch != nil && cap(w.buf) <= 4*pieceBytes && len(w.unpacked.Text()) <= pieceBytes {
		w.buf = w.buf[:0]
		w.factory.scratch.Put(w.scratch)
	}
	if w.scratch = nil; w.format.Cells != nil {
		w.format.Cells.Release()
	}
}

// spill sends the buffer if it is full, and reports whether the client is still there.
func (w *Writer) spill() bool {
	if len(w.buf) >= pieceBytes {
		if w.sink.out == nil {
			w.sink.begin(w.Code, w.format.mediaType, w.borrowZip())
		}
		w.sink.write(w.buf)
		w.buf = w.buf[:0]
	}
	return w.sink.err == nil
}

func (w *Writer) borrowZip() *gzip.Writer {
	if !w.format.gzip {
		return nil
	}
	zip, _ := w.factory.zips.Get().(*gzip.Writer)
	if zip == nil {
		zip, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for an unknown level
	}
	return zip
}

// finish sends the rest of a reply that has an end.
func (w *Writer) finish() {
	w.spill()
	if w.sink.out == nil {
		w.sink.w.Header()["Content-Length"] = []string{strconv.Itoa(len(w.buf))}
		w.sink.begin(w.Code, w.format.mediaType, nil)
	}
	w.sink.write(w.buf)
	if w.sink.zip != nil {
		w.sink.guarded(w.sink.zip.Close)
	}
}

// Object writes a reply that is one object. An error means that nothing was sent.
func (w *Writer) Object(item view.Item) error {
	w.borrow()
	return w.sendWhole(w.appendOne(w.buf, item))
}

// Document writes a reply that is some JSON of no stored object, or the same as YAML.
func (w *Writer) Document(text []byte) error {
	w.borrow()
	w.OrJSON = true
	if w.format.IsProtobuf() {
		w.format.mediaType = runtime.ContentTypeJSON
	}
	return w.sendWhole(append(w.buf, text...))
}

// sendWhole converts JSON that was appended to the empty buffer, and sends it as all of the reply.
func (w *Writer) sendWhole(text []byte) (err error) {
	if w.buf, err = w.convert(text); err == nil {
		w.finish()
	}
	return err
}

// appendOne appends the JSON of a reply or event that is about one object.
func (w *Writer) appendOne(dst []byte, item view.Item) []byte {
	w.unpacked.Unpack(item.Object)
	switch w.format.as {
	case asTable:
		if w.table == nil {
			w.table = object.NewTable([]*object.Columns{item.Object.Origin().Columns})
		}
		dst = w.appendListHead(dst, metav1.ListMeta{ResourceVersion: item.Style.ResourceVersion(item.Object)})
		return append(w.appendItem(append(dst, `,"rows":[`...), item), "]}"...)
	case asMetadata:
		return w.appendMetadata(dst, item)
	}
	return w.unpacked.AppendObject(dst, item.Style)
}

// appendItem appends the JSON of one element of a list or a table.
func (w *Writer) appendItem(dst []byte, item view.Item) []byte {
	u := &w.unpacked
	u.Unpack(item.Object)
	switch w.format.as {
	case wholeObject:
		if naming := item.Style.Naming; naming == object.Annotated || naming == object.Unchanged { // the member's own object is shown whole
			return u.AppendObject(dst, item.Style)
		}
		return u.AppendItem(dst, item.Style)
	case asMetadata:
		return w.appendMetadata(dst, item)
	}
	if dst = append(dst, `{"cells":`...); w.format.Cells != nil {
		dst = w.format.Cells.Append(dst, item.Row(), u)
	} else {
		dst = w.table.AppendCells(dst, u, item.Style.Naming, item.Stale, w.now)
	}
	dst = append(dst, `,"object":`...)
	start := len(dst)
	switch w.format.include {
	case metav1.IncludeNone:
		return append(dst, "null}"...)
	case metav1.IncludeObject:
		dst = u.AppendObject(dst, item.Style)
	default:
		dst = w.appendMetadata(dst, item)
	}
	if w.format.ClusterLabels {
		dst = jsonscan.AddEntries(dst, start, w.labelsOfCluster(item), "metadata", "labels")
	}
	return append(dst, '}')
}

// labelsOfCluster returns the labels of an item's cluster, under the keys that a selector gives them.
func (w *Writer) labelsOfCluster(item view.Item) []byte {
	entries, known := w.clusterLabels[item.Cluster()]
	if known {
		return entries
	}
	set := item.ClusterLabels()
	for _, key := range slices.Sorted(maps.Keys(set)) {
		entries = jsonscan.AppendString(entries, fleet.ClusterLabelPrefix+strings.Replace(key, "/", "_", 1))
		entries = append(jsonscan.AppendString(append(entries, ':'), set[key]), ',')
	}
	if w.clusterLabels == nil {
		w.clusterLabels = map[string][]byte{}
	}
	entries = bytes.TrimSuffix(entries, []byte{','})
	w.clusterLabels[item.Cluster()] = entries
	return entries
}

func (w *Writer) appendMetadata(dst []byte, item view.Item) []byte {
	dst = appendHead(dst, "PartialObjectMetadata", w.format.metaVersion)
	return append(w.unpacked.AppendMetadata(dst, item.Style), '}')
}

// appendHead opens an object, up to the value of its metadata.
func appendHead(dst []byte, kind, apiVersion string) []byte {
	dst = jsonscan.AppendString(append(dst, `{"kind":`...), kind)
	return append(jsonscan.AppendString(append(dst, `,"apiVersion":`...), apiVersion), `,"metadata":`...)
}

// itemKind returns the kind of the objects that the client gets, outside a table.
func (w *Writer) itemKind() schema.GroupVersionKind {
	if w.format.as == wholeObject {
		return w.kind
	}
	return schema.FromAPIVersionAndKind(w.format.metaVersion, "PartialObjectMetadata")
}

// Status writes a reply that is a Status of success, as a deletion returns.
func (w *Writer) Status(status *metav1.Status) error {
	w.borrow()
	if !w.format.IsProtobuf() {
		return w.sendWhole(appendJSON(w.buf, status))
	}
	w.buf = appendStatusMessage(w.buf, status)
	w.finish()
	return nil
}
