package where

import (
	"math"
	"math/bits"
	"strings"

	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
	apiservercel "k8s.io/apiserver/pkg/cel"
)

const (
	bytesPerUnit = 10
	// longestNumber is the weight of a number that is written with hundreds of digits.
	longestNumber = 40
	// zoneCost is the price of loading a time zone.
	zoneCost = 500
	// validateCost is the price of a format's regular expressions, and of the messages that they make.
	validateCost = 20
)

// priced returns an action that charges a library function's price, and then calls it as CEL would.
func (p *plan) priced(original interpreter.InterpretableCall) action {
	name, overload := original.Function(), original.OverloadID()
	binding := p.bindings[overload]
	if binding == nil {
		binding = p.bindings[name]
	}
	price := priceOf(name)
	return func(m *meter, args []ref.Val) ref.Val {
		m.pay(price(m, args))
		switch {
		case binding == nil || binding.OperandTrait != 0 && !args[0].Type().HasTrait(binding.OperandTrait):
			if receiver, ok := args[0].(traits.Receiver); ok {
				return receiver.Receive(name, overload, args[1:])
			}
		case len(args) == 1 && binding.Unary != nil:
			return binding.Unary(args[0])
		case len(args) == 2 && binding.Binary != nil:
			return binding.Binary(args[0], args[1])
		case binding.Function != nil:
			return binding.Function(args...)
		}
		return types.NewErr("no such overload: %s", name)
	}
}

// price bounds a call's time and the size of its result, from its arguments.
type price func(m *meter, args []ref.Val) uint64

// priceOf returns the price of a function. One that is not listed costs one pass over its arguments.
func priceOf(function string) price {
	switch function {
	case "optional.of", "optional.ofNonZeroValue", "hasValue", "value", "first", "last":
		return func(*meter, []ref.Val) uint64 { return 0 }
	case overloads.Size:
		return func(_ *meter, args []ref.Val) uint64 { return lengthOf(args[0]) / bytesPerSkip }
	case overloads.StartsWith, overloads.EndsWith, "cel.@mapInsert":
		return func(m *meter, args []ref.Val) uint64 { return m.weight(args[1]) }
	case operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		return func(_ *meter, args []ref.Val) uint64 { return min(lengthOf(args[0]), lengthOf(args[1])) / bytesPerUnit }
	case operators.Add:
		return addPrice
	case operators.In:
		return func(m *meter, args []ref.Val) uint64 {
			if _, isMap := args[1].(traits.Mapper); isMap {
				return m.weight(args[0])
			}
			return onePass(m, args)
		}
	case "replace":
		return func(m *meter, args []ref.Val) uint64 {
			return onePass(m, args) + occurrences(args, 3)*(1+lengthOf(args[2]))/bytesPerUnit
		}
	case "split":
		return func(m *meter, args []ref.Val) uint64 { return onePass(m, args) + occurrences(args, 2) }
	case "join":
		return func(m *meter, args []ref.Val) uint64 {
			return onePass(m, args) + sizeOf(args[0])*lengthOf(args[len(args)-1])/bytesPerUnit
		}
	case "format":
		return func(m *meter, args []ref.Val) uint64 { // each level of a value is written again by the next
			return onePass(m, args)*(2+m.depth(args[1])) + longestNumber*uint64(strings.Count(stringOf(args[0]), "%"))
		}
	case "indexOf", "lastIndexOf": // on a string, they compare at every offset
		return func(m *meter, args []ref.Val) uint64 {
			return onePass(m, args) + lengthOf(args[0])*lengthOf(args[1])/(bytesPerUnit*bytesPerUnit)
		}
	case "sets.contains", "sets.intersects", "sets.equivalent", "distinct":
		return func(m *meter, args []ref.Val) uint64 {
			a, b := args[0], args[len(args)-1]
			return onePass(m, args) + max(sizeOf(a)*m.weight(b), sizeOf(b)*m.weight(a))
		}
	case "sort", "@sortByAssociatedKeys":
		return func(m *meter, args []ref.Val) uint64 {
			return m.weight(args[len(args)-1]) * uint64(1+bits.Len64(sizeOf(args[0])))
		}
	case "flatten":
		return func(m *meter, args []ref.Val) uint64 { return onePass(m, args) * m.depth(args[0]) }
	case "lists.range":
		return func(_ *meter, args []ref.Val) uint64 {
			n, _ := args[0].(types.Int)
			return uint64(max(n, 0))
		}
	case "validate", "getQuery", "semver", "isSemver": // they allocate a value for each part of the text
		return func(m *meter, args []ref.Val) uint64 { return validateCost + bytesPerUnit*onePass(m, args) }
	case overloads.TimeGetFullYear, overloads.TimeGetMonth, overloads.TimeGetDayOfYear, overloads.TimeGetDate, overloads.TimeGetDayOfMonth,
		overloads.TimeGetDayOfWeek, overloads.TimeGetHours, overloads.TimeGetMinutes, overloads.TimeGetSeconds, overloads.TimeGetMilliseconds:
		return func(m *meter, args []ref.Val) uint64 { return onePass(m, args) + zoneCost*uint64(len(args)-1) }
	}
	return onePass
}

func onePass(m *meter, args []ref.Val) (cost uint64) {
	for _, arg := range args {
		cost += m.weight(arg)
	}
	return cost
}

// addPrice is the price of "+". It counts the elements of lists although joining them copies nothing, because
// each join makes reading an element slower.
func addPrice(_ *meter, args []ref.Val) uint64 {
	if _, accumulates := args[0].(traits.MutableLister); accumulates {
		return sizeOf(args[1])
	}
	return sizeOf(args[0]) + sizeOf(args[1]) + (lengthOf(args[0])+lengthOf(args[1]))/bytesPerUnit
}

// occurrences counts the second argument in the first, up to the optional limit in args[limitAt].
func occurrences(args []ref.Val, limitAt int) uint64 {
	count := uint64(strings.Count(stringOf(args[0]), stringOf(args[1])))
	if len(args) > limitAt {
		if limit, ok := args[limitAt].(types.Int); ok && limit >= 0 {
			return min(count, uint64(limit))
		}
	}
	return count
}

func stringOf(value ref.Val) string {
	text, _ := value.(types.String)
	return string(text)
}

// lengthOf returns the bytes of a string or of bytes, and zero for anything else.
func lengthOf(value ref.Val) uint64 {
	if data, ok := value.(types.Bytes); ok {
		return uint64(len(data))
	}
	return uint64(len(stringOf(value)))
}

// sizeOf returns the elements of a list or a map, and zero for anything else.
func sizeOf(value ref.Val) uint64 {
	if collection, ok := value.(interface {
		traits.Iterable
		traits.Sizer
	}); ok {
		size, _ := collection.Size().(types.Int)
		return uint64(size)
	}
	return 0
}

// weight returns the cost of one pass over a value. A list can hold the same large value many times, so counting stops
// once the cost exceeds what is left of the limit.
func (m *meter) weight(value ref.Val) uint64 { return weightUpTo(value, m.left) }

func weightUpTo(value ref.Val, most uint64) (weight uint64) {
	switch v := value.(type) {
	case types.String, types.Bytes:
		return lengthOf(v) / bytesPerUnit
	case types.Double:
		if size := math.Abs(float64(v)); size > 1e20 || size != 0 && size < 1e-20 {
			return longestNumber
		}
	case *jsonObject, *jsonList:
		return uint64(len(fragmentOf(v).text)) / bytesPerUnit
	case *types.Optional:
		if v.HasValue() {
			return 1 + weightUpTo(v.GetValue(), most)
		}
	case apiservercel.URL:
		return uint64(len(v.String())) / bytesPerUnit
	case apiservercel.Semver:
		return uint64(len(v.String())) / bytesPerUnit
	case traits.Iterable:
		mapper, isMap := v.(traits.Mapper)
		for it := v.Iterator(); weight <= most && it.HasNext() == types.True; {
			element := it.Next()
			weight += 1 + weightUpTo(element, most-weight)
			if isMap && weight <= most {
				weight += weightUpTo(mapper.Get(element), most-weight)
			}
		}
	}
	return weight
}

// depth returns how deeply lists and maps nest in a value, and charges for each element that it visits.
func (m *meter) depth(value ref.Val) (deepest uint64) {
	m.pay(1)
	collection, ok := value.(traits.Iterable)
	if !ok {
		return 0
	}
	mapper, isMap := value.(traits.Mapper)
	for it := collection.Iterator(); it.HasNext() == types.True; {
		element := it.Next()
		if isMap {
			element = mapper.Get(element)
		}
		deepest = max(deepest, m.depth(element))
	}
	return 1 + deepest
}
