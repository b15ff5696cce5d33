package where

import (
	"bytes"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

// bytesPerComparison is how much JSON can be compared in the time of one step.
const bytesPerComparison = 1024

func equality(id int64, negated bool) action {
	return func(m *meter, args []ref.Val) ref.Val {
		result := m.equal(args[0], args[1], m.run.comparesQuantities[id])
		if equal, ok := result.(types.Bool); ok && negated {
			return !equal
		}
		return result
	}
}

// equal pays for a comparison, and makes it. Quantities are equal by their amounts, however they are written.
func (m *meter) equal(a, b ref.Val, quantityField bool) ref.Val {
	if quantityField || isQuantity(a) || isQuantity(b) {
		x, isX := amountOf(a)
		if y, isY := amountOf(b); isX && isY {
			m.pay(quantityCost)
			return types.Bool(x.Cmp(y) == 0)
		}
	}
	a, b = asTimes(a, b)
	jsonA, jsonB := fragmentOf(a), fragmentOf(b)
	if jsonA.null && b == types.NullValue || jsonB.null && a == types.NullValue {
		return types.True
	}
	if jsonA.text != nil && len(jsonA.text) == len(jsonB.text) {
		m.pay(uint64(len(jsonA.text) / bytesPerComparison))
		if bytes.Equal(jsonA.text, jsonB.text) {
			return types.True
		}
	}
	switch {
	case a == types.NullValue || b == types.NullValue:
	case types.IsPrimitiveType(a) && types.IsPrimitiveType(b):
		m.pay(min(lengthOf(a), lengthOf(b)) / bytesPerUnit)
	case a.Type() != b.Type() && (jsonA.text != nil || jsonB.text != nil), sizeOf(a) != sizeOf(b):
		return types.False
	default:
		m.pay(m.weight(a) + m.weight(b))
	}
	return types.Equal(a, b)
}

// asTimes reads a text as a time if it is compared with one.
func asTimes(a, b ref.Val) (ref.Val, ref.Val) {
	read := func(value, other ref.Val) ref.Val {
		if _, isTime := other.(types.Timestamp); isTime && lengthOf(value) > 0 && lengthOf(value) <= uint64(len(time.RFC3339Nano)) {
			if instant := value.ConvertToType(types.TimestampType); !types.IsError(instant) {
				return instant
			}
		}
		return value
	}
	return read(a, b), read(b, a)
}

// membership is the action of "in". A constant list of strings is looked up, whatever its length.
func membership(id int64, collection interpreter.InterpretableV2, otherwise action) action {
	set := stringSet(collection)
	return func(m *meter, args []ref.Val) ref.Val {
		list, isList := args[1].(traits.Lister)
		switch text, isString := args[0].(types.String); {
		case isList && (m.run.comparesQuantities[id] || isQuantity(args[0])):
			for it := list.Iterator(); it.HasNext() == types.True; {
				m.pay(1)
				if m.equal(args[0], it.Next(), true) == types.True {
					return types.True
				}
			}
			return types.False
		case set != nil && isString:
			m.pay(m.weight(text))
			return types.Bool(set[text])
		}
		return otherwise(m, args)
	}
}

func stringSet(node interpreter.InterpretableV2) map[types.String]bool {
	constant, ok := node.(interpreter.InterpretableConst)
	if !ok {
		return nil
	}
	list, ok := constant.Value().(traits.Lister)
	if !ok {
		return nil
	}
	set := map[types.String]bool{}
	for it := list.Iterator(); it.HasNext() == types.True; {
		if text, ok := it.Next().(types.String); ok {
			set[text] = true
		}
	}
	return set
}
