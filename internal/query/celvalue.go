package query

import (
	"reflect"
	"strconv"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// celValue shows clean JSON to CEL. Only the parts that an expression reads are decoded.
func celValue(text []byte) ref.Val {
	switch text[0] {
	case '{':
		return &jsonObject{text: text}
	case '[':
		var elements []ref.Val
		for element := range jsonscan.Elements(text) {
			elements = append(elements, celValue(element))
		}
		return types.NewRefValList(types.DefaultTypeAdapter, elements)
	case '"':
		return types.String(jsonscan.Text(text))
	case 't', 'f':
		return types.Bool(text[0] == 't')
	case 'n':
		return types.NullValue
	}
	if whole, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		return types.Int(whole)
	}
	number, _ := strconv.ParseFloat(string(text), 64) // out of range gives an infinity
	return types.Double(number)
}

// jsonObject is a CEL map. It finds one key by scanning, and decodes its keys only for all else.
type jsonObject struct {
	text    []byte
	decoded traits.Mapper
}

func (o *jsonObject) Find(key ref.Val) (ref.Val, bool) {
	if name, ok := key.(types.String); ok {
		if value := jsonscan.Find(o.text, string(name)); value != nil {
			return celValue(value), true
		}
	}
	return nil, false
}

func (o *jsonObject) all() traits.Mapper {
	if o.decoded == nil {
		fields, c := map[ref.Val]ref.Val{}, jsonscan.At(o.text)
		c.EnterObject()
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			fields[types.String(key)] = celValue(c.Skip())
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
