package where

import (
	"errors"
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/functions"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
)

// The functions that a plan puts into an expression. No expression can name them.
const (
	// pathFunction follows a chain of plain selections.
	pathFunction = "@path"
	// roundFunction pays for one round of a loop, and returns its argument.
	roundFunction = "@round"
	// weighFunction pays for a value that CEL will hash or print, and returns it.
	weighFunction = "@weigh"
)

var errMessage = errors.New("it builds a protobuf message; write a map")

// plan rewrites a checked expression so that it charges for its work and reads omitted fields as zero values.
type plan struct {
	// source is the expression before it was rewritten, with the same IDs.
	source   ast.Expr
	info     *ast.SourceInfo
	bindings map[string]*functions.Overload
	builder  *builder

	// steps is the cost of the nodes outside all loops. rounds is the cost of one iteration of each loop.
	steps  uint64
	rounds map[int64]uint64
	paths  map[int64]*chain
	// patternCost is what compiling the constant regular expressions may still cost.
	patternCost uint64

	readsCluster               bool
	readsTime                  bool
	objectReads, metadataReads int
}

// newPlan rewrites the tree.
func newPlan(tree *ast.AST, bindings map[string]*functions.Overload, limit uint64) *plan {
	p := &plan{
		info: tree.SourceInfo(), bindings: bindings, builder: newBuilder(tree),
		rounds: map[int64]uint64{}, paths: map[int64]*chain{}, patternCost: limit,
	}
	p.source = p.builder.CopyExpr(tree.Expr())
	p.steps = p.rewrite(tree.Expr(), p.source)
	return p
}

// rewrite changes a node in place, and returns the cost of its steps. source is an unchanged copy of the node.
func (p *plan) rewrite(node, source ast.Expr) (steps uint64) {
	b := p.builder
	if _, _, ok := selection(node); ok {
		return p.rewritePath(node, source)
	}
	if node.Kind() == ast.ComprehensionKind {
		loop, written := node.AsComprehension(), source.AsComprehension()
		round := b.call(roundFunction, loop.LoopCondition())
		p.rounds[round.ID()] = p.rewrite(loop.LoopCondition(), written.LoopCondition()) + p.rewrite(loop.LoopStep(), written.LoopStep())
		steps = p.rewrite(loop.IterRange(), written.IterRange()) + p.rewrite(loop.AccuInit(), written.AccuInit()) + p.rewrite(loop.Result(), written.Result())
		node.SetKindCase(b.NewComprehensionTwoVar(node.ID(), loop.IterRange(), loop.IterVar(), loop.IterVar2(), loop.AccuVar(), loop.AccuInit(), round, loop.LoopStep(), loop.Result()))
		return 1 + steps
	}
	parts, writtenParts := children(node), children(source)
	for i, part := range parts {
		steps += p.rewrite(part, writtenParts[i])
	}
	switch node.Kind() {
	case ast.LiteralKind:
		return 0
	case ast.IdentKind:
		p.readsCluster = p.readsCluster || node.AsIdent() == clusterVariable
		p.readsTime = p.readsTime || node.AsIdent() == nowVariable
		if node.AsIdent() == objectVariable {
			p.objectReads++
		}
	case ast.CallKind:
		if node.AsCall().FunctionName() == operators.OptIndex {
			node.SetKindCase(b.NewCall(node.ID(), operators.OptIndex, parts[0], p.weighed(parts[1])))
		}
	case ast.ListKind:
		for _, i := range node.AsList().OptionalIndices() {
			parts[i] = p.weighed(parts[i])
		}
		node.SetKindCase(b.NewList(node.ID(), parts, node.AsList().OptionalIndices()))
	case ast.MapKind:
		var entries []ast.EntryExpr
		for i, entry := range node.AsMap().Entries() {
			value, optional := parts[2*i+1], entry.AsMapEntry().IsOptional()
			if optional {
				value = p.weighed(value)
			}
			entries = append(entries, b.NewMapEntry(entry.ID(), p.weighed(parts[2*i]), value, optional))
		}
		node.SetKindCase(b.NewMap(node.ID(), entries))
	}
	if node.Kind() != ast.CallKind && steps > 0 { // a list or map of literals only is built once, at no cost here
		steps += uint64(len(parts))
	}
	return 1 + steps
}

func (p *plan) weighed(node ast.Expr) ast.Expr {
	if node.Kind() == ast.LiteralKind {
		return node
	}
	return p.builder.call(weighFunction, node)
}

// children returns what is directly below a node other than a loop, with a call's target first.
func children(node ast.Expr) (all []ast.Expr) {
	switch node.Kind() {
	case ast.CallKind:
		if call := node.AsCall(); call.IsMemberFunction() {
			all = append(all, call.Target())
		}
		return append(all, node.AsCall().Args()...)
	case ast.SelectKind:
		return []ast.Expr{node.AsSelect().Operand()}
	case ast.ListKind:
		return slices.Clone(node.AsList().Elements())
	case ast.MapKind:
		for _, entry := range node.AsMap().Entries() {
			all = append(all, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
		}
	case ast.StructKind:
		for _, field := range node.AsStruct().Fields() {
			all = append(all, field.AsStructField().Value())
		}
	}
	return all
}

// decorate replaces each call by one that pays before it runs.
func (p *plan) decorate(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	if message, ok := node.(interpreter.InterpretableConstructor); ok && message.Type() != types.ListType && message.Type() != types.MapType {
		return nil, errMessage // building one copies its fields, whatever their size
	}
	original, ok := node.(interpreter.InterpretableCall)
	if !ok {
		return node, nil
	}
	c := &call{id: node.ID(), args: original.Args()}
	switch name := original.Function(); name {
	case operators.NotStrictlyFalse, operators.LogicalNot, operators.Negate, overloads.TypeConvertDyn, overloads.TypeConvertType:
		return node, nil
	case roundFunction:
		cost := p.rounds[c.id]
		c.do = func(m *meter, args []ref.Val) ref.Val { m.pay(cost); return args[0] }
	case weighFunction:
		c.do = func(m *meter, args []ref.Val) ref.Val { m.pay(m.weight(args[0])); return args[0] }
	case pathFunction:
		c.do = p.paths[c.id].follow
	case operators.Equals, operators.NotEquals:
		c.do = equality(c.id, name == operators.NotEquals)
	case operators.In:
		c.do = membership(c.id, c.args[1], p.priced(original))
	case overloads.Matches, findFunction, findAllFunction:
		var err error
		if c.do, err = p.matching(name, c.args[1]); err != nil {
			return nil, err
		}
	default:
		c.do = withQuantities(name, p.priced(original))
	}
	return c, nil
}

// action is the work of a call. None of its arguments is an error.
type action func(m *meter, args []ref.Val) ref.Val

// call is a node that evaluates its arguments and passes them to an action, with the evaluation's meter.
type call struct {
	id   int64
	args []interpreter.InterpretableV2
	do   action
}

func (c *call) ID() int64 { return c.id }

func (c *call) Eval(vars interpreter.Activation) ref.Val { return c.Exec(interpreter.AsFrame(vars)) }

func (c *call) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	found, _ := frame.ResolveName(meterVariable)
	m := found.(*meter)
	base := len(m.stack)
	defer func() { m.stack = m.stack[:base] }()
	for _, arg := range c.args {
		value := arg.Exec(frame)
		if types.IsError(value) {
			return value
		}
		m.stack = append(m.stack, value)
	}
	return c.do(m, m.stack[base:])
}
