package query

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/checker"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/ext"
	"github.com/google/cel-go/interpreter"

	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	objectVariable  = "object"
	clusterVariable = "cluster"
	// assumedSize is the length that an estimate of cost gives to an object's lists and strings.
	assumedSize = 10
)

// Compiler compiles the expressions of where. It sets CEL up at its first use.
type Compiler struct {
	env func() (*cel.Env, error)
}

// NewCompiler returns a Compiler.
func NewCompiler() *Compiler {
	return &Compiler{env: sync.OnceValues(func() (*cel.Env, error) {
		anyMap := cel.MapType(cel.StringType, cel.DynType)
		return cel.NewEnv(cel.Variable(objectVariable, anyMap), cel.Variable(clusterVariable, anyMap),
			cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), ext.Strings(), ext.Sets())
	})}
}

// expression is a compiled where.
type expression struct {
	program      cel.Program
	limit        uint64
	readsCluster bool
}

func (c *Compiler) compile(text string, limits Limits) (*expression, error) {
	if err := limits.checkSize("expression", text); err != nil {
		return nil, err
	}
	env, err := c.env()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(text)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, badRequest("where does not compile, at line %d, column %d: %.300s", max(1, first.Location.Line()), first.Location.Column()+1, first.Message)
	}
	if result := checked.OutputType(); result != cel.BoolType && result != cel.DynType {
		return nil, badRequest("where gives a %s; it must give true or false", result)
	}
	e, terms := &expression{limit: limits.Cost}, 1
	ast.PreOrderVisit(checked.NativeRep().Expr(), ast.NewExprVisitor(func(node ast.Expr) {
		e.readsCluster = e.readsCluster || node.AsIdent() == clusterVariable
		if name := node.AsCall().FunctionName(); name == operators.LogicalAnd || name == operators.LogicalOr {
			terms++
		}
	}))
	if err := limits.checkTerms("expression", terms); err != nil {
		return nil, err
	}
	if cost, err := env.EstimateCost(checked, smallObjects{}); err == nil && cost.Max > e.limit {
		return nil, e.tooCostly("a small object")
	}
	if e.program, err = env.Program(checked, cel.CostLimit(e.limit), cel.EvalOptions(cel.OptOptimize)); err != nil {
		return nil, badRequest("where does not compile: %.300v", err)
	}
	return e, nil
}

func (e *expression) tooCostly(what string) error {
	return badRequest("where costs more than the limit of %d (--max-expression-cost) on %s; nest fewer loops", e.limit, what)
}

// smallObjects lets an expression that is too costly for any real object be refused before it runs.
type smallObjects struct{}

func (smallObjects) EstimateSize(checker.AstNode) *checker.SizeEstimate {
	return &checker.SizeEstimate{Max: assumedSize}
}

func (smallObjects) EstimateCallCost(string, string, *checker.AstNode, []checker.AstNode) *checker.CallEstimate {
	return nil
}

// failedError is an expression's failure on one object, which then does not match.
type failedError struct{ error }

func (e *expression) matches(row Row, u *object.Unpacked) (bool, error) {
	result, _, err := e.program.Eval(&variables{row, u})
	if cancelled, ok := errors.AsType[interpreter.EvalCancelledError](err); ok && cancelled.Cause == interpreter.CostLimitExceeded {
		return false, e.tooCostly(object.Join(row.Object.Name(), row.Object.Origin().Cluster))
	}
	if err != nil {
		message, _, _ := strings.Cut(err.Error(), "\n")
		return false, failedError{errors.New(message)}
	}
	if _, ok := result.(types.Bool); !ok {
		return false, failedError{fmt.Errorf("it gives a %s, not true or false", result.Type().TypeName())}
	}
	return result == types.True, nil
}

// variables is the interpreter.Activation for one object.
type variables struct {
	row Row
	u   *object.Unpacked
}

func (v *variables) Parent() interpreter.Activation { return nil }

func (v *variables) ResolveName(name string) (any, bool) {
	switch name {
	case objectVariable:
		v.u.Unpack(v.row.Object)
		return &jsonObject{text: v.u.Whole()}, true
	case clusterVariable:
		return map[string]any{"name": v.row.Object.Origin().Cluster, "labels": map[string]string(v.row.ClusterLabels)}, true
	}
	return nil, false
}
