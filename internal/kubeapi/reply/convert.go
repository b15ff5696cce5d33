package reply

import (
	"context"
	"fmt"
	"iter"
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/view"
)

// Kubernetes' protobuf form is this prefix and a runtime.Unknown, whose first field is the kind
// and whose second is the object. A list's first field is its metadata, and its second the items.
const (
	protobufPrefix = "k8s\x00"
	firstField     = 1
	secondField    = 2
)

// unchargedBytes is the cost up to which an object is converted without a reservation.
const unchargedBytes = 256 << 10

type message interface{ Marshal() ([]byte, error) }

// convert replaces the JSON object in buf with its form in the reply's media type.
func (w *Writer) convert(buf []byte) (converted []byte, err error) {
	switch w.format.mediaType {
	case runtime.ContentTypeYAML:
		if converted, err = w.toYAML(buf); err == nil {
			return append(buf[:0], converted...), nil
		}
	case runtime.ContentTypeProtobuf:
		if converted, err = w.toMessage(buf); err == nil {
			return append(appendEnvelope(buf[:0], w.itemKind(), len(converted)), converted...), nil
		}
	}
	if err != nil && !w.OrJSON {
		return buf[:0], err
	}
	w.format.mediaType = runtime.ContentTypeJSON
	return append(buf, '\n'), nil
}

// reserve charges the decoding of an object, which for one of tiny parts takes hundreds of times its length.
func (w *Writer) reserve(text []byte, weights decoding.Weights) (cost int64, err error) {
	cost = decoding.JSON(text, weights)
	if cost <= unchargedBytes {
		return 0, nil
	}
	if err = w.format.Account.Reserve(context.Background(), cost); apierrors.IsRequestEntityTooLargeError(err) {
		err = apistatus.Errorf(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable,
			"a %s has too many parts to be written as %s within --max-request-memory; accept application/json", w.kind.Kind, w.format.mediaType)
	}
	return cost, err
}

func (w *Writer) toYAML(text []byte) ([]byte, error) {
	cost, err := w.reserve(text, decoding.ToYAML())
	if err != nil {
		return nil, err
	}
	text, err = jsonscan.ToYAML(text)
	// The buffer grows to the longest text, and stays so while the client reads.
	growth := min(max(int64(len(text))-w.longestYAML, 0), cost)
	w.longestYAML += growth
	w.format.Account.Release(cost - growth)
	return text, err
}

func (w *Writer) toMessage(text []byte) ([]byte, error) {
	cost, err := w.reserve(text, decoding.Weights{Object: 1500, Value: 64, Byte: 3})
	if err != nil {
		return nil, err
	}
	defer w.format.Account.Release(cost)
	var typed runtime.Object = &metav1.PartialObjectMetadata{}
	if w.format.as == wholeObject {
		typed, err = w.factory.Scheme.New(w.kind)
	}
	if err == nil {
		err = json.Unmarshal(text, typed)
	}
	if m, ok := typed.(message); ok && err == nil {
		return m.Marshal()
	}
	return nil, fmt.Errorf("a %s cannot be written as protobuf, so accept application/json: %w", w.kind.Kind, err)
}

// appendEnvelope appends all that precedes an object's message of the given size.
func appendEnvelope(dst []byte, kind schema.GroupVersionKind, size int) []byte {
	typeMeta, _ := (&runtime.TypeMeta{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind}).Marshal()
	dst = appendField(append(dst, protobufPrefix...), firstField, typeMeta)
	return protowire.AppendVarint(protowire.AppendTag(dst, secondField, protowire.BytesType), uint64(size))
}

func appendField(dst []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, number, protowire.BytesType), value)
}

// protobufList converts every item twice: the size comes first on the wire, and keeping the
// messages until it is known would take as much memory as the list is long.
func (w *Writer) protobufList(meta metav1.ListMeta, items iter.Seq[view.Item]) error {
	rawMeta, err := meta.Marshal()
	if err != nil {
		return err
	}
	head := appendField(nil, firstField, rawMeta)
	size := len(head)
	var text []byte
	for item := range items {
		text = w.appendItem(text[:0], item)
		raw, err := w.toMessage(text)
		if err != nil {
			return err
		}
		size += protowire.SizeTag(secondField) + protowire.SizeBytes(len(raw))
	}
	kind := w.itemKind()
	kind.Kind += "List"
	w.buf = append(appendEnvelope(w.buf, kind, size), head...)
	for item := range items {
		text = w.appendItem(text[:0], item)
		raw, err := w.toMessage(text)
		if err != nil {
			return w.fail(err)
		}
		w.buf = appendField(w.buf, secondField, raw)
		if !w.spill() {
			return nil
		}
	}
	w.finish()
	return nil
}

func appendStatusMessage(dst []byte, status *metav1.Status) []byte {
	raw, _ := status.Marshal() // generated code that cannot fail
	return append(appendEnvelope(dst, status.GroupVersionKind(), len(raw)), raw...)
}
