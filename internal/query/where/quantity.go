package where

import (
	"cmp"
	"strconv"

	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/api/resource"
	apiservercel "k8s.io/apiserver/pkg/cel"

	"github.com/fleetgate/fleetgate/internal/query/shape"
)

// In JSON a quantity is a string, and as text "900Mi" comes after "1Gi".

const (
	quantityAdvice = `compare amounts as in quantity(a).isGreaterThan(quantity("1Gi")), or with isLessThan or compareTo`
	quantityCost   = 5
)

func isQuantity(value ref.Val) bool {
	_, ok := value.(apiservercel.Quantity)
	return ok
}

// amountOf reads a quantity, its text, or the number that a custom resource may have in its place.
func amountOf(value ref.Val) (resource.Quantity, bool) {
	switch v := value.(type) {
	case apiservercel.Quantity:
		return v.DeepCopy(), true
	case types.String:
		return shape.ParseQuantity(string(v))
	case types.Int:
		return *resource.NewQuantity(int64(v), resource.DecimalSI), true
	case types.Double:
		return shape.ParseQuantity(strconv.FormatFloat(float64(v), 'g', -1, 64))
	}
	return resource.Quantity{}, false
}

// withQuantities wraps or replaces the action of a function that makes, adds or orders quantities.
func withQuantities(function string, do action) action {
	switch function {
	case "quantity", "isQuantity":
		return func(m *meter, args []ref.Val) ref.Val {
			m.pay(quantityCost)
			amount, ok := amountOf(args[0])
			switch {
			case function == "isQuantity":
				return types.Bool(ok)
			case !ok:
				return types.NewErr("%.64q is no quantity, or has too many digits; test it with isQuantity", stringOf(args[0]))
			}
			return apiservercel.Quantity{Quantity: &amount}
		}
	case "add", "sub": // the library returns a pointer, to which no quantity is equal
		return func(m *meter, args []ref.Val) ref.Val {
			m.pay(quantityCost)
			result := do(m, args)
			if sum, ok := result.(*apiservercel.Quantity); ok {
				return *sum
			}
			return result
		}
	case operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		return func(m *meter, args []ref.Val) ref.Val {
			if a, b := stringOf(args[0]), stringOf(args[1]); shape.HasUnit(a) || shape.HasUnit(b) { // quantities that no schema declared
				x, isX := shape.ParseQuantity(a)
				if y, isY := shape.ParseQuantity(b); isX && isY && x.Cmp(y) != cmp.Compare(a, b) {
					return types.NewErr("as text, %q and %q are in the wrong order; %s", a, b, quantityAdvice)
				}
			}
			args[0], args[1] = asTimes(args[0], args[1])
			return do(m, args)
		}
	}
	return do
}
