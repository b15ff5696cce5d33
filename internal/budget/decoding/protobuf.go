package decoding

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/budget"
)

const (
	protobufPrefix = "k8s\x00"
	// A list is there twice while it grows, and once more as JSON, where even empty fields have names.
	structFactor = 4
	// fieldBytes is the least that a field takes, and textFactor what a byte of its JSON does.
	fieldBytes, textFactor = 64, 4
	maxDepth               = 1000
	// Parsing a quantity computes all its digits, also those that an exponent stands for.
	maxQuantityBytes, maxExponentBytes = 100, 4
)

// Protobuf measures a body in Kubernetes' protobuf form. It finds the body's Go type with typeOf,
// which returns nil for an unknown kind. The cost covers the object, its JSON, and w.
// It is counted only until it is more than the request may hold.
func Protobuf(req *http.Request, raw []byte, typeOf func(schema.GroupVersionKind) reflect.Type, w Weights) (Measure, error) {
	var envelope runtime.Unknown
	if rest, ok := bytes.CutPrefix(raw, []byte(protobufPrefix)); !ok {
		return Measure{}, errors.New("it lacks the prefix of Kubernetes' protobuf form")
	} else if err := envelope.Unmarshal(rest); err != nil {
		return Measure{}, err
	}
	t := typeOf(envelope.GroupVersionKind())
	if t == nil {
		return Measure{}, fmt.Errorf("the kind %.100q of %.100q has no protobuf form here; send JSON", envelope.Kind, envelope.APIVersion)
	}
	m := &messages{Weights: w, layouts: map[reflect.Type]layout{}}
	m.Cost, m.most = int64(len(raw))+structFactor*int64(t.Size()), budget.From(req.Context()).Limit()
	err := m.walk(envelope.Raw, t, 0)
	return m.Measure, err
}

// layout holds the Go types of a message's fields.
type layout map[protowire.Number]reflect.Type

// messages adds up the cost of a message and those in it.
type messages struct {
	Weights
	Measure
	layouts map[reflect.Type]layout
	most    int64 // the walk ends once Cost is past it
}

// layoutOf reads a struct's tags. A map's entry, and a list that stands for a message, have fixed numbers.
func (m *messages) layoutOf(t reflect.Type) layout {
	l := m.layouts[t]
	switch {
	case l != nil:
		return l
	case t.Kind() == reflect.Map:
		l = layout{1: t.Key(), 2: t.Elem()}
	case t.Kind() == reflect.Slice:
		l = layout{1: reflect.SliceOf(t.Elem())}
	default:
		l = layout{}
		for field := range t.Fields() {
			_, rest, _ := strings.Cut(field.Tag.Get("protobuf"), ",")
			digits, _, _ := strings.Cut(rest, ",")
			if number, err := strconv.ParseInt(digits, 10, 32); err == nil {
				l[protowire.Number(number)] = field.Type
			}
		}
	}
	m.layouts[t] = l
	return l
}

func (m *messages) walk(message []byte, t reflect.Type, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("it is nested deeper than %d levels", maxDepth)
	}
	m.Cost += m.Object + int64(len(message)/levelsPerCopy)
	if len(message) == 0 {
		return nil
	}
	for fields := m.layoutOf(t); len(message) > 0 && m.Cost <= m.most; {
		number, wireType, length := protowire.ConsumeField(message)
		if length < 0 {
			return protowire.ParseError(length)
		}
		var value []byte
		if wireType == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message)
			value, _ = protowire.ConsumeBytes(message[tag:])
		} else if t.Kind() == reflect.Map && (number != 2 || wireType != protowire.VarintType || !isNumber(t.Elem())) {
			// The generated decoders would take it for a length, which may reach beyond the entry.
			return errors.New("a map's entry has a field of the wrong type")
		}
		if t == reflect.TypeFor[metav1.FieldsV1]() { // JSON, which a reply may spell out
			m.Cost += JSON(value, m.Weights)
		}
		var err error
		field := message[:length]
		message = message[length:]
		switch {
		case t == reflect.TypeFor[resource.Quantity]():
			err = checkQuantity(value)
		case fields[number] != nil:
			err = m.field(value, fields[number], depth)
		default: // skipped, or the text of a type that decodes itself
			m.Cost += textFactor * int64(length)
			if m.Unknown == "" && len(fields) > 0 && !isZero(field, 0) {
				m.Unknown = fmt.Sprintf("field %d of %s", number, t.Name())
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// field adds one occurrence of a field. value is nil for a number.
func (m *messages) field(value []byte, t reflect.Type, depth int) error {
	m.Cost += fieldBytes
	if isRepeated(t) {
		t = t.Elem()
		m.Cost += structFactor * int64(t.Size())
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
		m.Cost += structFactor * int64(t.Size())
	}
	switch {
	case isNumber(t): // several may be packed into one value
		m.Cost += m.Value + (fieldBytes+m.Value)*int64(len(value))
	case t.Kind() == reflect.String:
		m.Cost += m.Value + (textFactor+m.Byte)*quotedLength(value)
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8: // base64, or JSON in which markup is escaped
		escaped := bytes.Count(value, []byte("<")) + bytes.Count(value, []byte(">")) + bytes.Count(value, []byte("&"))
		m.Cost += m.Value + (textFactor+m.Byte)*int64(len(value)*4/3+5*escaped)
	case t.Kind() == reflect.Map:
		m.Cost += structFactor * int64(t.Key().Size()+t.Elem().Size())
		fallthrough
	default:
		return m.walk(value, t, depth+1)
	}
	return nil
}

// isZero reports whether fields hold only zeros, which clients send for much that nobody has set.
func isZero(fields []byte, depth int) bool {
	const deepest = 8
	for len(fields) > 0 {
		_, wireType, length := protowire.ConsumeField(fields)
		if length < 0 || depth > deepest {
			return false
		}
		_, _, tag := protowire.ConsumeTag(fields)
		if value := fields[tag:length]; wireType != protowire.BytesType {
			if len(bytes.Trim(value, "\x00")) > 0 {
				return false
			}
		} else if inner, _ := protowire.ConsumeBytes(value); !isZero(inner, depth+1) {
			return false
		}
		fields = fields[length:]
	}
	return true
}

func isNumber(t reflect.Type) bool { return reflect.Bool <= t.Kind() && t.Kind() <= reflect.Float64 }

// isRepeated reports whether a field of this Go type is a repeated field in protobuf. Bytes are not, and
// neither is a list that is wrapped in a message of its own.
func isRepeated(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8 &&
		(t.Name() == "" || !reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ Unmarshal([]byte) error }]()))
}

func checkQuantity(text []byte) error {
	if e := bytes.IndexAny(text, "eE"); len(text) > maxQuantityBytes || e >= 0 && len(text[e+1:]) > maxExponentBytes {
		return fmt.Errorf("the quantity %.40q has too many digits", text)
	}
	return nil
}
