package where

import (
	"cmp"
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

// analysis infers the shapes of an expression's values, in two passes. The first infers what a value may be, to find
// quantities and times. The second, with exact set, infers what it must be, to find mistakes.
type analysis struct {
	plan   *plan
	object *shape.Shape
	exact  bool
	// empty stands for [] and {}, which go with any shape.
	empty *shape.Shape

	// compared holds the IDs of the equalities of quantities.
	compared   map[int64]bool
	undeclared []UndeclaredField
	// tested are the fields under has(). They may be undeclared, so that one expression can serve several types.
	tested []UndeclaredField
	err    error
}

// scope is a linked list of the visible variables, innermost first.
type scope struct {
	name  string
	shape *shape.Shape
	outer *scope
}

// shapeOf returns what is known of a node's value. An optional has the shape of its content.
func (a *analysis) shapeOf(node ast.Expr, vars *scope) *shape.Shape {
	if node.Kind() == ast.ComprehensionKind {
		return a.shapeOfLoop(node.AsComprehension(), vars)
	}
	parts := children(node)
	shapes := make([]*shape.Shape, len(parts))
	for i, part := range parts {
		shapes[i] = a.shapeOf(part, vars)
	}
	switch node.Kind() {
	case ast.LiteralKind:
		return a.shapeOfLiteral(node)
	case ast.IdentKind:
		for ; vars != nil; vars = vars.outer {
			if vars.name == node.AsIdent() {
				return vars.shape
			}
		}
	case ast.SelectKind:
		if inner := a.field(node, parts[0], shapes[0], node.AsSelect().FieldName()); !node.AsSelect().IsTestOnly() {
			return inner
		}
		a.tested = append(a.tested, UndeclaredField{holder: shapes[0], key: node.AsSelect().FieldName()})
	case ast.ListKind, ast.MapKind:
		if len(parts) == 0 {
			return a.empty
		} else if elem := a.either(shapes...); node.Kind() == ast.ListKind && elem != nil {
			return shape.ListOf(elem)
		}
	case ast.CallKind:
		return a.shapeOfCall(node, parts, shapes)
	}
	return nil
}

func (a *analysis) shapeOfLoop(loop ast.ComprehensionExpr, vars *scope) *shape.Shape {
	over := a.shapeOf(loop.IterRange(), vars)
	accumulator := &scope{loop.AccuVar(), a.shapeOf(loop.AccuInit(), vars), vars}
	inner := &scope{name: loop.IterVar(), outer: accumulator}
	if loop.HasIterVar2() {
		inner = &scope{loop.IterVar2(), over.Elem(), inner}
	} else if over.Kind() == shape.List {
		inner.shape = over.Elem()
	}
	accumulator.shape = a.shapeOf(loop.LoopStep(), inner)
	return a.shapeOf(loop.Result(), accumulator)
}

func (a *analysis) shapeOfCall(node ast.Expr, args []ast.Expr, shapes []*shape.Shape) *shape.Shape {
	isAmount := func(s *shape.Shape) bool { return s.Kind() == shape.Quantity }
	a.checkTimes(node, args, shapes)
	switch node.AsCall().FunctionName() {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		if key := stringOf(args[1].AsLiteral()); key != "" {
			return a.field(node, args[0], shapes[0], key)
		}
		return shapes[0].Elem()
	case "first", "last":
		return shapes[0].Elem()
	case operators.Conditional:
		return a.either(shapes[1:]...)
	case operators.Add, "or", "orValue":
		return a.either(shapes...)
	case overloads.TypeConvertDyn, "optional.of", "optional.ofNonZeroValue", "optional.unwrap", "unwrapOpt", "value", "slice", "reverse", "distinct":
		return shapes[0]
	case overloads.TypeConvertString:
		if a.exact {
			return shape.Of(shape.String)
		}
		return shapes[0]
	case "flatten":
		if a.exact && (len(args) > 1 || shapes[0].Elem() == nil) {
			return nil
		} else if shapes[0].Elem().Kind() == shape.List {
			return shapes[0].Elem()
		}
		return shapes[0]
	case operators.Equals, operators.NotEquals:
		a.compared[node.ID()] = a.compared[node.ID()] || isAmount(shapes[0]) || isAmount(shapes[1])
		a.checkEquality(node, args[0], args[1], shapes[0], shapes[1])
	case operators.In:
		a.compared[node.ID()] = a.compared[node.ID()] || isAmount(shapes[0]) || isAmount(shapes[1].Elem())
		a.checkMembership(node, args, shapes)
	case operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		for i, arg := range args {
			a.checkOrder(node, arg, shapes[i], shapes[1-i])
		}
	case "min", "max", "isSorted", "sort", "@sortByAssociatedKeys":
		last := len(args) - 1
		a.checkOrder(node, args[last], shapes[last].Elem(), shapes[last].Elem())
		if shapes[0].Elem().Kind() == shape.Struct {
			return shapes[0]
		}
	}
	return nil
}

// either returns the shape of a value that is one of several.
func (a *analysis) either(shapes ...*shape.Shape) *shape.Shape {
	if !a.exact {
		return cmp.Or(shapes...)
	}
	shapes = slices.DeleteFunc(slices.Clone(shapes), func(s *shape.Shape) bool { return s == a.empty })
	if len(shapes) == 0 {
		return a.empty
	}
	if slices.ContainsFunc(shapes, func(s *shape.Shape) bool { return !covers(shapes[0], s) }) {
		return nil
	}
	return shapes[0]
}

// refuse keeps the first reason for a 400.
func (a *analysis) refuse(node ast.Expr, format string, args ...any) {
	if a.err == nil {
		at := a.plan.info.GetStartLocation(node.ID())
		a.err = apistatus.BadRequest("where, at line %d, column %d, "+format, append([]any{max(1, at.Line()), at.Column() + 1}, args...)...)
	}
}

// quote returns a node's text for an error message. It skips the work if there is already an error.
func (a *analysis) quote(node ast.Expr) string {
	if a.err != nil {
		return ""
	}
	return unparse(node, a.plan.info)
}
