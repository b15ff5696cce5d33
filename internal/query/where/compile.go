// Package where compiles and evaluates the CEL expression of a search.
//
// CEL counts a call's cost only after the call, and not at all if an argument's type is dynamic, as every field's is
// here. So an expression is rewritten to check the cost of each step before it takes it.
//
// Compile the text with a Compiler, call For with the shape of the type, and call the Run's Matches on each
// object.
package where

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/checker"
	"github.com/google/cel-go/common/functions"
	"github.com/google/cel-go/ext"
	"k8s.io/apiserver/pkg/cel/library"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

const (
	objectVariable  = "object"
	clusterVariable = "cluster"
	// assumedSize is the length that an estimate of cost gives to an object's lists and strings.
	assumedSize = 10
	// bytesPerNode is the memory of a node of a compiled expression.
	bytesPerNode = 256
)

// Limits bound an expression.
type Limits struct {
	// Terms bounds the operands of && and ||. The limits on tokens and operations are multiples of it.
	Terms int
	// Cost bounds the work on one object, in the units of CEL: a step, or ten bytes of text.
	Cost uint64
}

// Compiler compiles expressions. It sets CEL up at its first use.
type Compiler struct {
	language func() (*language, error)
}

type language struct {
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

// NewCompiler returns a Compiler.
func NewCompiler() *Compiler { return &Compiler{language: sync.OnceValues(newLanguage)} }

func newLanguage() (*language, error) {
	anyMap := cel.MapType(cel.StringType, cel.DynType)
	env, err := cel.NewEnv(cel.Variable(objectVariable, anyMap), cel.Variable(clusterVariable, anyMap),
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
	l := &language{env: env, bindings: map[string]*functions.Overload{}, cluster: new(shape.GoTypes).Of(reflect.TypeFor[clusterFields]())}
	for _, function := range env.Functions() {
		bindings, err := function.Bindings()
		if err != nil {
			return nil, err
		}
		for _, binding := range bindings {
			l.bindings[binding.Operator] = binding
		}
	}
	return l, nil
}

// Expression is a compiled expression. It is immutable.
type Expression struct {
	// ReadsCluster is set if the result can depend on the cluster's labels.
	ReadsCluster bool
	// NeedsSchema is set if it reads more of the object than the metadata, which is alike in all types.
	NeedsSchema bool
	// Bytes is about how much memory it holds.
	Bytes int64

	program cel.Program
	plan    *plan
	limit   uint64
	cluster *shape.Shape
}

// Compile returns an expression, or a 400.
func (c *Compiler) Compile(text string, limits Limits) (*Expression, error) {
	l, err := c.language()
	if err != nil {
		return nil, err
	}
	if err := limits.checkText(text); err != nil {
		return nil, err
	}
	parsed, issues := l.env.Parse(text)
	if issues.Err() != nil {
		return nil, errNoCompile(issues)
	}
	if err := limits.checkTree(parsed.NativeRep().Expr()); err != nil {
		return nil, err
	}
	keepTypesSmall(parsed.NativeRep())
	checked, issues := l.env.Check(parsed)
	if issues.Err() != nil {
		return nil, errNoCompile(issues)
	}
	if result := checked.OutputType(); result != cel.BoolType && result != cel.DynType {
		return nil, badRequest("where gives a %.100s; it must give true or false", result)
	}
	if cost, err := l.env.EstimateCost(checked, &library.CostEstimator{SizeEstimator: smallObjects{}}); err == nil && cost.Max > limits.Cost {
		return nil, errTooCostly(limits.Cost, "a small object")
	}
	e := &Expression{limit: limits.Cost, cluster: l.cluster, plan: newPlan(checked.NativeRep(), l.bindings, limits.Cost)}
	e.ReadsCluster, e.NeedsSchema = e.plan.readsCluster, e.plan.objectReads > e.plan.metadataReads
	if e.program, err = l.env.Program(checked, cel.CustomDecoratorV2(e.plan.decorate), cel.EvalOptions(cel.OptOptimize)); err != nil {
		return nil, badRequest("where does not compile: %.300v", err)
	}
	e.Bytes = 2*int64(len(text)) + bytesPerNode*e.plan.builder.lastID + bytesPerUnit*int64(limits.Cost-e.plan.patternCost)
	return e, nil
}

func errNoCompile(issues *cel.Issues) error {
	first, advice := issues.Errors()[0], ""
	if strings.Contains(first.Message, "kubernetes.Quantity") {
		advice = "; " + quantityAdvice
	}
	return badRequest("where does not compile, at line %d, column %d: %.300s%s", max(1, first.Location.Line()), first.Location.Column()+1, first.Message, advice)
}

func errTooCostly(limit uint64, what string) error {
	return badRequest("where costs more than the limit of %d (--max-expression-cost) on %.300s; nest fewer loops, or work on smaller values", limit, what)
}

func badRequest(format string, args ...any) error {
	return apistatus.BadRequest(format, args...)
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
	a := analysis{plan: e.plan, compared: map[int64]bool{}}
	vars := &scope{objectVariable, object, &scope{name: clusterVariable, shape: e.cluster}}
	a.shapeOf(e.plan.source, vars)
	a.exact, a.empty = true, shape.Of(shape.Unknown)
	a.shapeOf(e.plan.source, vars)
	if a.err != nil {
		return nil, a.err
	}
	a.undeclared = slices.DeleteFunc(a.undeclared, func(f UndeclaredField) bool { return slices.ContainsFunc(a.tested, f.sameAs) })
	for i := range a.undeclared {
		a.undeclared[i].object = object
	}
	r := &Run{Expression: e, Undeclared: a.undeclared, object: object, comparesQuantities: a.compared}
	r.credit.Store(int64(startingObjects * e.limit))
	return r, nil
}
