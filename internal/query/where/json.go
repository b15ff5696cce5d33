package where

import (
	"reflect"
	"strconv"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

const (
	// decodeCost is the price of making a value of a list's element or a map's entry.
	decodeCost = 2
	// After this many searches for a key, an object is decoded.
	maxSearches = 8
)

// fragment is the clean JSON of a value in an object.
type fragment struct {
	text  []byte
	shape *shape.Shape
	meter *meter
	// null is set if the text is a zero that stands for a null.
	null bool
}

// value wraps clean JSON as a CEL value. Only the parts that an expression reads are decoded, and each only once.
func (m *meter) value(text []byte, s *shape.Shape, null bool) ref.Val {
	switch text[0] {
	case '{':
		return &jsonObject{fragment: fragment{text, s, m, null}}
	case '[':
		return &jsonList{fragment: fragment{text, s, m, null}, size: -1}
	case '"':
		return types.String(jsonscan.Text(text))
	case 't', 'f':
		return types.Bool(text[0] == 't')
	case 'n':
		return types.NullValue
	}
	if whole, err := strconv.ParseInt(string(text), 10, 64); err == nil && s.Kind() != shape.Number {
		return types.Int(whole)
	}
	number, _ := strconv.ParseFloat(string(text), 64) // out of range gives an infinity
	return types.Double(number)
}

// fragmentOf returns the JSON of an object or a list. For any other value its text is nil.
func fragmentOf(value ref.Val) fragment {
	switch v := value.(type) {
	case *jsonObject:
		return v.fragment
	case *jsonList:
		return v.fragment
	}
	return fragment{}
}

// jsonObject is a CEL map. It scans the text for up to maxSearches lookups, and decodes it for any other use.
type jsonObject struct {
	fragment
	searches []search
	decoded  traits.Mapper
}

// search is a key and its value, which is nil if there is none.
type search struct {
	key   types.String
	value ref.Val
}

func (o *jsonObject) Find(key ref.Val) (ref.Val, bool) {
	name, ok := key.(types.String)
	if !ok {
		return nil, false
	}
	for _, s := range o.searches {
		if s.key == name {
			return s.value, s.value != nil
		}
	}
	if o.decoded != nil || len(o.searches) == maxSearches {
		return o.all().Find(key)
	}
	s, c := search{key: name}, jsonscan.At(o.text)
	if c.Seek(string(name)) {
		inner, _ := o.shape.Field(string(name))
		s.value = o.meter.value(c.Skip(), inner, false)
	}
	o.meter.skip(c.Pos)
	o.searches = append(o.searches, s)
	return s.value, s.value != nil
}

func (o *jsonObject) all() traits.Mapper {
	if o.decoded == nil {
		o.meter.skip(len(o.text))
		fields, c := map[ref.Val]ref.Val{}, jsonscan.At(o.text)
		c.EnterObject()
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			o.meter.pay(decodeCost)
			name := string(key)
			inner, _ := o.shape.Field(name)
			fields[types.String(name)] = o.meter.value(c.Skip(), inner, false)
		}
		o.decoded = types.NewRefValMap(types.DefaultTypeAdapter, fields)
	}
	return o.decoded
}

func (o *jsonObject) Contains(key ref.Val) ref.Val {
	_, found := o.Find(key)
	return types.Bool(found)
}

func (o *jsonObject) Get(key ref.Val) ref.Val                     { return o.all().Get(key) }
func (o *jsonObject) Iterator() traits.Iterator                   { return o.all().Iterator() }
func (o *jsonObject) Size() ref.Val                               { return o.all().Size() }
func (o *jsonObject) Equal(other ref.Val) ref.Val                 { return o.all().Equal(other) }
func (o *jsonObject) ConvertToNative(t reflect.Type) (any, error) { return o.all().ConvertToNative(t) }
func (o *jsonObject) ConvertToType(t ref.Type) ref.Val            { return o.all().ConvertToType(t) }
func (o *jsonObject) Type() ref.Type                              { return types.MapType }
func (o *jsonObject) Value() any                                  { return o.all().Value() }
func (o *jsonObject) IsZeroValue() bool                           { return len(o.text) == len("{}") }

// jsonList is a CEL list. It can tell its size without being decoded.
type jsonList struct {
	fragment
	size    int // negative until it is known
	decoded traits.Lister
}

func (l *jsonList) all() traits.Lister {
	if l.decoded == nil {
		l.meter.skip(len(l.text))
		var elements []ref.Val
		for element := range jsonscan.Elements(l.text) {
			l.meter.pay(decodeCost)
			elements = append(elements, l.meter.value(element, l.shape.Elem(), false))
		}
		l.decoded, l.size = types.NewRefValList(types.DefaultTypeAdapter, elements), len(elements)
	}
	return l.decoded
}

func (l *jsonList) Size() ref.Val {
	if l.size < 0 {
		l.meter.skip(len(l.text))
		l.size = 0
		for range jsonscan.Elements(l.text) {
			l.size++
		}
	}
	return types.Int(l.size)
}

func (l *jsonList) Add(other ref.Val) ref.Val                   { return l.all().Add(other) }
func (l *jsonList) Contains(value ref.Val) ref.Val              { return l.all().Contains(value) }
func (l *jsonList) Get(index ref.Val) ref.Val                   { return l.all().Get(index) }
func (l *jsonList) Iterator() traits.Iterator                   { return l.all().Iterator() }
func (l *jsonList) Equal(other ref.Val) ref.Val                 { return l.all().Equal(other) }
func (l *jsonList) ConvertToNative(t reflect.Type) (any, error) { return l.all().ConvertToNative(t) }
func (l *jsonList) ConvertToType(t ref.Type) ref.Val            { return l.all().ConvertToType(t) }
func (l *jsonList) Type() ref.Type                              { return types.ListType }
func (l *jsonList) Value() any                                  { return l.all().Value() }
func (l *jsonList) IsZeroValue() bool                           { return len(l.text) == len("[]") }
