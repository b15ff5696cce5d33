package where

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

// This file finds the mistakes for which CEL would report no error and give a wrong answer.

// maxUndeclared bounds the fields that a request looks for in all objects.
const maxUndeclared = 16

// UndeclaredField is a field that an expression names and the type lacks. It is a typing mistake,
// unless some object has it: a member may know more fields than the gateway does.
type UndeclaredField struct {
	// Problem names the field, and those that the type has in its place.
	Problem string

	object, holder *shape.Shape
	key            string
}

// In reports whether the JSON of an object has the field.
func (f *UndeclaredField) In(text []byte) bool {
	return bytes.Contains(text, []byte(f.key)) && f.object.Finds(new(jsonscan.At(text)), f.holder, f.key)
}

func (f UndeclaredField) sameAs(other UndeclaredField) bool {
	return f.holder == other.holder && f.key == other.key
}

// field returns the shape under a key of operand, and notes a key that is not declared.
func (a *analysis) field(node, operand ast.Expr, holder *shape.Shape, key string) *shape.Shape {
	noted := UndeclaredField{holder: holder, key: key}.sameAs
	if a.exact && a.err == nil && holder.Lacks(key) && !slices.ContainsFunc(a.undeclared, noted) {
		problem := fmt.Sprintf("%.200s has no field %.100q%s", a.quote(operand), key, holder.Hint())
		a.undeclared = append(a.undeclared, UndeclaredField{Problem: problem, object: a.object, holder: holder, key: key})
		if holder.Kind() != shape.Struct || len(a.undeclared) > maxUndeclared {
			a.refuse(node, "names an unknown field: %s", problem)
		}
	}
	inner, _ := holder.Field(key)
	return inner
}

func (a *analysis) shapeOfLiteral(node ast.Expr) *shape.Shape {
	if !a.exact {
		return nil
	}
	switch value := node.AsLiteral().(type) {
	case types.String:
		if value == fleet.ClusterLabel {
			a.refuse(node, "names the label %s, which the members' objects do not have; use cluster.name", fleet.ClusterLabel)
		}
		return shape.Of(shape.String)
	case types.Int, types.Uint:
		return shape.Of(shape.Integer)
	case types.Double:
		return shape.Of(shape.Number)
	case types.Bool:
		return shape.Of(shape.Boolean)
	}
	return nil
}

// covers reports whether every value of the shape other also fits s.
func covers(s, other *shape.Shape) bool {
	switch kind := other.Kind(); s.Kind() {
	case shape.Struct, shape.Map:
		return s == other
	case shape.List:
		return s == other || kind == shape.List && covers(s.Elem(), other.Elem())
	default:
		return kind.Forms()&^s.Kind().Forms() == 0
	}
}

func (a *analysis) checkEquality(node, left, right ast.Expr, x, y *shape.Shape) {
	if a.exact && x.Kind().Forms()&y.Kind().Forms() == 0 {
		a.refuse(node, "compares %s (%.200s) with %s (%.200s), which are never equal; give both the same type", x.Kind(), a.quote(left), y.Kind(), a.quote(right))
	}
}

func (a *analysis) checkMembership(node ast.Expr, args []ast.Expr, shapes []*shape.Shape) {
	for _, element := range args[1].AsList().Elements() {
		a.checkEquality(node, args[0], element, shapes[0], a.shapeOfLiteral(element))
	}
	if shapes[1].Kind() == shape.List {
		a.checkEquality(node, args[0], args[1], shapes[0], shapes[1].Elem())
	} else if key := stringOf(args[0].AsLiteral()); key != "" {
		a.field(node, args[1], shapes[1], key)
	}
}

// checkOrder refuses to order an operand of shape s against one of shape other if text order would be wrong.
func (a *analysis) checkOrder(node, operand ast.Expr, s, other *shape.Shape) {
	switch {
	case s.Kind() == shape.Quantity || shape.HasUnit(stringOf(operand.AsLiteral())):
		a.refuse(node, "orders the quantity %.200s as text, which puts 900Mi after 1Gi; %s", a.quote(operand), quantityAdvice)
	case s.Kind() == shape.Time:
		a.refuse(node, `orders the time %.200s as text; put each time in timestamp(), as in timestamp(object.metadata.creationTimestamp) < timestamp("2030-01-01T00:00:00Z")`, a.quote(operand))
	case s.Kind() == shape.IntOrString && (other.Kind() == shape.String || other.Kind() == shape.IntOrString):
		a.refuse(node, `orders %.200s as text, which puts 25%% after 100%%; compare it with a number, and a percentage as in int(a.replace("%%", "")) > 50`, a.quote(operand))
	}
}

// checkTimes refuses a duration that does not parse, and a time as text beside the present time.
func (a *analysis) checkTimes(node ast.Expr, args []ast.Expr, shapes []*shape.Shape) {
	switch node.AsCall().FunctionName() {
	case overloads.TypeConvertDuration:
		if text := stringOf(args[0].AsLiteral()); text != "" {
			if _, err := time.ParseDuration(text); err != nil {
				a.refuse(node, `has the duration %.100q, which does not parse; the largest unit is the hour, so a week is "168h"`, text)
			}
		}
	case operators.Equals, operators.NotEquals, operators.Subtract, operators.Add:
		for i, arg := range args {
			if shapes[i].Kind() == shape.Time && (args[1-i].AsIdent() == nowVariable || node.AsCall().FunctionName() == operators.Subtract) {
				a.refuse(node, "uses the time %.200s as text; put it in timestamp()", a.quote(arg))
			}
		}
	}
}
