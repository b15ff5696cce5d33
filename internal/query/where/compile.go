// Package where compiles and evaluates the CEL expression of a search.
//
// CEL counts a call's cost only after the call, and not at all if an argument's type is dynamic, as every field's is
// here. So an expression is rewritten to check the cost of each step before it takes it.
//
// Compile the text with a Compiler, call For with the shape of the type, and call the Run's Matches on each
// object.
package where

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/checker"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/functions"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/ext"
	"k8s.io/apiserver/pkg/cel/library"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

const (
	objectVariable  = "object"
	clusterVariable = "cluster"
	nowVariable     = "now"
	// assumedSize is the length that an estimate of cost gives to an object's lists and strings.
	assumedSize = 10
	// bytesPerNode is the memory of a node of a compiled expression.
	bytesPerNode = 256
)

// Compiler compiles expressions.
type Compiler struct {
	env *cel.Env
	// bindings has the functions' implementations, by overload and by name.
	bindings map[string]*functions.Overload
	cluster  *shape.Shape
}

// clusterFields is the type of the variable cluster.
type clusterFields struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels"`
}

// NewCompiler sets CEL up, which is slow.
func NewCompiler() (*Compiler, error) {
	anyMap := cel.MapType(cel.StringType, cel.DynType)
	env, err := cel.NewEnv(cel.Variable(objectVariable, anyMap), cel.Variable(clusterVariable, anyMap),
		cel.Variable(nowVariable, cel.TimestampType), cel.Macros(cel.GlobalMacro(nowVariable, 0, expandNow)),
		cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), cel.EagerlyValidateDeclarations(true),
		ext.Strings(), ext.Sets(), ext.Lists(ext.ListsVersion(3)), ext.TwoVarComprehensions(),
		library.Quantity(), library.SemverLib(library.SemverVersion(1)), library.Lists(library.ListsVersion(1)),
		library.Regex(), library.URLs(), library.IP(), library.CIDR(), library.Format())
	if err == nil {
		env, err = env.Extend(cel.Macros(boundedMacros(env)...))
	}
	if err != nil {
		return nil, err
	}
	c := &Compiler{env: env, bindings: map[string]*functions.Overload{}, cluster: new(shape.GoTypes).Of(reflect.TypeFor[clusterFields]())}
	for _, function := range env.Functions() {
		bindings, err := function.Bindings()
		if err != nil {
			return nil, err
		}
		for _, binding := range bindings {
			c.bindings[binding.Operator] = binding
		}
	}
	return c, nil
}

// expandNow lets now() stand for the variable, since other users of CEL have it as a function.
func expandNow(f cel.MacroExprFactory, _ ast.Expr, _ []ast.Expr) (ast.Expr, *cel.Error) {
	return f.NewIdent(nowVariable), nil
}

// Expression is a compiled expression. It is immutable.
type Expression struct {
	// ReadsCluster is set if the result can depend on the cluster's labels.
	ReadsCluster bool
	// ReadsTime is set if it can depend on the present time.
	ReadsTime bool
	// NeedsSchema is set if it reads more of the object than the metadata, which is alike in all types.
	NeedsSchema bool
	// Bytes is about how much memory it holds.
	Bytes int64
	// Now, if the caller sets it before For, stands in place of the present time.
	Now time.Time

	program cel.Program
	plan    *plan
	limit   uint64
	cluster *shape.Shape
}

// Compile returns an expression, or a 400. maxTerms bounds the operands of && and ||, and the limits on tokens and operations
// are multiples of it. maxCost bounds the work on one object, in the units of CEL: a step, or ten bytes of text.
func (c *Compiler) Compile(text string, maxTerms int, maxCost uint64) (_ *Expression, err error) {
	if err := checkText(text, maxTerms); err != nil {
		return nil, err
	}
	parsed, issues := c.env.Parse(text)
	if issues.Err() != nil {
		return nil, errNoCompile(issues)
	}
	if err := checkTree(parsed.NativeRep().Expr(), maxTerms); err != nil {
		return nil, err
	}
	keepTypesSmall(parsed.NativeRep())
	checked, issues := c.env.Check(parsed)
	if issues.Err() != nil {
		return nil, errNoCompile(issues)
	}
	if result := checked.OutputType(); result != cel.BoolType && result != cel.DynType {
		return nil, apistatus.BadRequest("where gives a %.100s; it must give true or false", result)
	}
	if cost, err := c.env.EstimateCost(checked, &library.CostEstimator{SizeEstimator: smallObjects{}}); err == nil && cost.Max > maxCost {
		return nil, errTooCostly(maxCost, "a small object")
	}
	e := &Expression{limit: maxCost, cluster: c.cluster, plan: newPlan(checked.NativeRep(), c.bindings, maxCost)}
	e.ReadsCluster, e.ReadsTime, e.NeedsSchema = e.plan.readsCluster, e.plan.readsTime, e.plan.objectReads > e.plan.metadataReads
	if e.program, err = c.env.Program(checked, cel.CustomDecoratorV2(e.plan.decorate), cel.EvalOptions(cel.OptOptimize)); err != nil {
		return nil, apistatus.BadRequest("where does not compile: %.300v", err)
	}
	e.Bytes = 2*int64(len(text)) + bytesPerNode*e.plan.builder.lastID + bytesPerUnit*int64(maxCost-e.plan.patternCost)
	return e, nil
}

func errNoCompile(issues *cel.Issues) error {
	first, advice := issues.Errors()[0], ""
	if strings.Contains(first.Message, "kubernetes.Quantity") {
		advice = "; " + quantityAdvice
	}
	return apistatus.BadRequest("where does not compile, at line %d, column %d: %.300s%s", max(1, first.Location.Line()), first.Location.Column()+1, first.Message, advice)
}

func errTooCostly(limit uint64, what string) error {
	return apistatus.BadRequest("where costs more than the limit of %d (--max-expression-cost) on %.300s; nest fewer loops, or work on smaller values", limit, what)
}

// smallObjects is a cost estimator that assumes small objects. With it, an expression that is too costly for
// any real object is refused before it runs.
type smallObjects struct{}

func (smallObjects) EstimateSize(checker.AstNode) *checker.SizeEstimate {
	return &checker.SizeEstimate{Max: assumedSize}
}

func (smallObjects) EstimateCallCost(string, string, *checker.AstNode, []checker.AstNode) *checker.CallEstimate {
	return nil
}

// For returns a Run, with which one request evaluates the expression on objects of a shape. It returns a 400 if the
// expression would order quantities or times as text, or compares values that can never be equal.
func (e *Expression) For(object *shape.Shape) (*Run, error) {
	a := analysis{plan: e.plan, object: object, compared: map[int64]bool{}}
	vars := &scope{objectVariable, object, &scope{name: clusterVariable, shape: e.cluster}}
	a.shapeOf(e.plan.source, vars)
	a.exact, a.empty = true, shape.Of(shape.Unknown)
	a.shapeOf(e.plan.source, vars)
	if a.err != nil {
		return nil, a.err
	}
	a.undeclared = slices.DeleteFunc(a.undeclared, func(f UndeclaredField) bool { return slices.ContainsFunc(a.tested, f.sameAs) })
	r := &Run{Expression: e, Undeclared: a.undeclared, object: object, comparesQuantities: a.compared, now: types.Timestamp{Time: cmp.Or(e.Now, time.Now()).UTC()}}
	r.credit.Store(int64(startingObjects * e.limit))
	return r, nil
}
