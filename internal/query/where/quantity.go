package where

import (
	"cmp"
	"strconv"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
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

// withQuantities adds to a function what it must know about quantities.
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
			if a, b := stringOf(args[0]), stringOf(args[1]); shape.HasUnit(a) || shape.HasUnit(b) { // where no schema told
				x, isX := shape.ParseQuantity(a)
				if y, isY := shape.ParseQuantity(b); isX && isY && x.Cmp(y) != cmp.Compare(a, b) {
					return types.NewErr("as text, %q and %q are in the wrong order; %s", a, b, quantityAdvice)
				}
			}
			return do(m, args)
		}
	}
	return do
}

// quantities follows the shapes of values through an expression, to find where quantities are compared.
type quantities struct {
	plan     *plan
	compared map[int64]bool
	err      error
}

// scope is a variable, and through outer the others that can be seen.
type scope struct {
	name  string
	shape *shape.Shape
	outer *scope
}

// shapeOf returns what is known of a node's value. An optional has the shape of its content.
func (q *quantities) shapeOf(node ast.Expr, vars *scope) *shape.Shape {
	if node.Kind() == ast.ComprehensionKind {
		return q.shapeOfLoop(node.AsComprehension(), vars)
	}
	parts := children(node)
	shapes := make([]*shape.Shape, len(parts))
	for i, part := range parts {
		shapes[i] = q.shapeOf(part, vars)
	}
	switch node.Kind() {
	case ast.IdentKind:
		for ; vars != nil; vars = vars.outer {
			if vars.name == node.AsIdent() {
				return vars.shape
			}
		}
	case ast.SelectKind:
		if inner, _ := shapes[0].Field(node.AsSelect().FieldName()); !node.AsSelect().IsTestOnly() {
			return inner
		}
	case ast.ListKind:
		if elem := cmp.Or(shapes...); elem != nil {
			return shape.ListOf(elem)
		}
	case ast.CallKind:
		return q.shapeOfCall(node, parts, shapes)
	}
	return nil
}

func (q *quantities) shapeOfLoop(loop ast.ComprehensionExpr, vars *scope) *shape.Shape {
	over := q.shapeOf(loop.IterRange(), vars)
	accumulator := &scope{loop.AccuVar(), q.shapeOf(loop.AccuInit(), vars), vars}
	inner := &scope{name: loop.IterVar(), outer: accumulator}
	if loop.HasIterVar2() {
		inner = &scope{loop.IterVar2(), over.Elem(), inner}
	} else if over.Kind() == shape.List {
		inner.shape = over.Elem()
	}
	accumulator.shape = q.shapeOf(loop.LoopStep(), inner)
	return q.shapeOf(loop.Result(), accumulator)
}

func (q *quantities) shapeOfCall(node ast.Expr, args []ast.Expr, shapes []*shape.Shape) *shape.Shape {
	isAmount := func(s *shape.Shape) bool { return s.Kind() == shape.Quantity }
	switch node.AsCall().FunctionName() {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		if shapes[0].Kind() == shape.Struct {
			inner, _ := shapes[0].Field(stringOf(args[1].AsLiteral()))
			return inner
		}
		return shapes[0].Elem()
	case "first", "last":
		return shapes[0].Elem()
	case operators.Conditional:
		return cmp.Or(shapes[1:]...)
	case operators.Add, overloads.TypeConvertDyn, overloads.TypeConvertString, "optional.of", "optional.ofNonZeroValue", "optional.unwrap", "unwrapOpt",
		"value", "or", "orValue", "slice", "reverse", "distinct":
		return cmp.Or(shapes...)
	case "flatten":
		if shapes[0].Elem().Kind() == shape.List {
			return shapes[0].Elem()
		}
		return shapes[0]
	case operators.Equals, operators.NotEquals:
		q.compared[node.ID()] = isAmount(shapes[0]) || isAmount(shapes[1])
	case operators.In:
		q.compared[node.ID()] = isAmount(shapes[0]) || isAmount(shapes[1].Elem())
	case operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		for i, arg := range args {
			if isAmount(shapes[i]) || shape.HasUnit(stringOf(arg.AsLiteral())) {
				q.refuse(node, arg)
			}
		}
	case "min", "max", "isSorted", "sort", "@sortByAssociatedKeys":
		if last := len(args) - 1; isAmount(shapes[last].Elem()) {
			q.refuse(node, args[last])
		}
		if shapes[0].Elem().Kind() == shape.Struct {
			return shapes[0]
		}
	}
	return nil
}

func (q *quantities) refuse(ordering, operand ast.Expr) {
	if q.err == nil {
		at := q.plan.info.GetStartLocation(ordering.ID())
		q.err = badRequest("where orders the quantity %.200s as text, at line %d, column %d, which puts 900Mi after 1Gi; %s",
			unparse(operand, q.plan.info), max(1, at.Line()), at.Column()+1, quantityAdvice)
	}
}
