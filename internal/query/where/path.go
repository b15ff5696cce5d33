package where

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/parser"

	"github.com/fleetgate/fleetgate/internal/query/shape"
)

// CEL calls the same method of a map for a.b, has(a.b) and a.?b, but only a.b may give a zero for an absent field. So
// this file evaluates chains of plain selections, such as a.b[0].c, in CEL's place.

// chain is a value with selections after it, as it was written.
type chain struct {
	root ast.Expr
	keys []ast.Expr
	info *ast.SourceInfo
}

// selection takes a.b or a[b] apart.
func selection(node ast.Expr) (operand, key ast.Expr, ok bool) {
	if sel := node.AsSelect(); node.Kind() == ast.SelectKind && !sel.IsTestOnly() {
		return sel.Operand(), ast.NewExprFactory().NewLiteral(0, types.String(sel.FieldName())), true
	}
	if call := node.AsCall(); call.FunctionName() == operators.Index {
		return call.Args()[0], call.Args()[1], true
	}
	return nil, nil, false
}

func chainOf(node ast.Expr) (c chain) {
	for c.root = node; ; {
		operand, key, ok := selection(c.root)
		if !ok {
			slices.Reverse(c.keys)
			return c
		}
		c.root, c.keys = operand, append(c.keys, key)
	}
}

func (p *plan) rewritePath(node, source ast.Expr) uint64 {
	c, written := chainOf(node), chainOf(source)
	steps := p.rewrite(c.root, written.root)
	for i, key := range c.keys {
		steps += 1 + p.rewrite(key, written.keys[i])
	}
	if c.root.AsIdent() == objectVariable && c.keys[0].AsLiteral() == types.String("metadata") {
		p.metadataReads++
	}
	// The node keeps its ID, which its parent uses. The inner call gets a new one, or CEL would plan it as an index.
	path := p.builder.call(pathFunction, append([]ast.Expr{c.root}, c.keys...)...)
	written.info, p.paths[path.ID()] = p.info, &written
	node.SetKindCase(p.builder.NewCall(node.ID(), "dyn", path))
	return steps
}

// follow is the action of a chain: args are the root's value and the keys.
func (c *chain) follow(m *meter, args []ref.Val) ref.Val {
	value := args[0]
	optional, isOptional := value.(*types.Optional) // after a.?b, all selections are optional
	if isOptional && !optional.HasValue() {
		return optional
	} else if isOptional {
		value = optional.GetValue()
	}
	start := fragmentOf(value).shape
	for i, key := range args[1:] {
		if !types.IsPrimitiveType(key) || key.Type() == types.BytesType {
			return types.NewErr("a %s is no key or index", key.Type().TypeName())
		}
		m.pay(m.weight(key))
		next := selectKey(value, key, !isOptional)
		switch {
		case next == nil && isOptional:
			return types.OptionalNone
		case next == nil:
			return types.WrapErr(&missingError{c, start, slices.Clone(args[1:]), i})
		case types.IsError(next):
			return next
		}
		value = next
	}
	if isOptional {
		return types.OptionalOf(value)
	}
	return value
}

// selectKey returns the value under a key, or nil if there is none.
func selectKey(value, key ref.Val, zeros bool) ref.Val {
	switch v := value.(type) {
	case *jsonObject:
		found, _ := v.Find(key)
		if name, ok := key.(types.String); ok && zeros && (found == nil || found == types.NullValue) {
			if inner, implied := v.shape.Field(string(name)); implied {
				return v.meter.value([]byte(inner.Zero()), inner, found != nil)
			}
		}
		return found
	case traits.Mapper:
		if found, ok := v.Find(key); ok || types.IsError(found) {
			return found
		}
	case traits.Lister:
		i, err := types.IndexOrError(key)
		if err != nil {
			return types.WrapErr(err)
		}
		if i >= 0 && uint64(i) < sizeOf(v) {
			return v.Get(key)
		}
	}
	return nil
}

// missingError reports that a chain has no value under keys[at]. The message is built only if Error is called.
type missingError struct {
	*chain
	start  *shape.Shape
	values []ref.Val
	at     int
}

func (e *missingError) Error() string {
	plain := unparse(e.root, e.info)
	optional, missing := plain, ""
	s, certain := e.start, true
	for i, key := range e.keys {
		name, isName := e.values[i].(types.String)
		if isName && s.Lacks(string(name)) { // the optional form would hide a typing mistake
			return fmt.Sprintf("%.200s has no field %.100q in the type's schema; check its spelling", plain, string(name))
		}
		implied := false
		if isName {
			s, implied = s.Field(string(name))
		} else {
			s = s.Elem()
		}
		step := "[" + unparse(key, e.info) + "]"
		if key.Kind() == ast.LiteralKind && isName && isIdentifier(string(name)) {
			step = "." + string(name)
		}
		plain += step
		if i == e.at {
			missing = plain
		}
		certain = certain && implied && i < e.at
		if !certain {
			step = step[:1] + "?" + step[1:]
		}
		optional += step
	}
	return fmt.Sprintf("%.200s is missing; write %.300s.orValue(%s)", missing, optional, cmp.Or(s.Zero(), "DEFAULT"))
}

func isIdentifier(name string) bool {
	matches, _ := regexp.MatchString(`^[A-Za-z_]\w*$`, name)
	return matches && !slices.Contains([]string{"in", "true", "false", "null"}, name)
}

// unparse writes a node as CEL. A loop, whose source is gone, is left out.
func unparse(node ast.Expr, info *ast.SourceInfo) string {
	if text, ok := node.AsLiteral().(types.String); ok {
		return strconv.Quote(string(text))
	}
	text, err := parser.Unparse(node, info)
	if err != nil {
		return "(...)"
	}
	return strings.ReplaceAll(text, "\n", " ")
}
