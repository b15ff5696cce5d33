package where

import (
	"github.com/antlr4-go/antlr/v4"
	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/parser/gen"

	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// Compiling cannot be interrupted, so the size of its input is bounded. The parser is slow for each token, and the type
// checker's time grows with the square of the operations and with the size of types.
const (
	tokensPerTerm, operationsPerTerm = 16, 2
	minTerms                         = 32
	maxNesting                       = 32
	// maxCopied bounds the nodes in the target of a macro that copies it, since each chained call doubles them.
	maxCopied = 256
)

// checkText bounds the tokens and the depth of brackets, and leaves syntax to the parser.
func checkText(text string, maxTerms int) error {
	lexer, limit := gen.NewCELLexer(antlr.NewInputStream(text)), tokensPerTerm*max(maxTerms, minTerms)
	lexer.RemoveErrorListeners()
	for tokens, depth := 0, 0; tokens <= limit; tokens++ {
		switch lexer.NextToken().GetTokenType() {
		case antlr.TokenEOF:
			return nil
		case gen.CELLexerWHITESPACE, gen.CELLexerCOMMENT:
			tokens--
		case gen.CELLexerLPAREN, gen.CELLexerLBRACKET, gen.CELLexerLBRACE:
			depth++
			if depth > maxNesting {
				return apistatus.BadRequest("where nests brackets more than %d deep; flatten it", maxNesting)
			}
		case gen.CELLexerRPAREN, gen.CELLexerRPRACKET, gen.CELLexerRBRACE:
			depth = max(0, depth-1)
		}
	}
	return apistatus.BadRequest("the expression has more than %d words and signs (%d times --max-selector-terms); shorten its lists, or split the request", limit, tokensPerTerm)
}

// checkTree bounds the terms and the operations, with the macros expanded.
func checkTree(root ast.Expr, maxTerms int) error {
	terms, operations := 1, 0
	ast.PreOrderVisit(root, ast.NewExprVisitor(func(node ast.Expr) {
		switch name := node.AsCall().FunctionName(); {
		case name == operators.LogicalAnd || name == operators.LogicalOr:
			terms++
		case node.Kind() != ast.LiteralKind && node.Kind() != ast.IdentKind && node.Kind() != ast.SelectKind:
			operations++
		}
	}))
	if terms > maxTerms {
		return apistatus.BadRequest("the expression has %d terms, and the limit is %d (--max-selector-terms); split the request", terms, maxTerms)
	}
	if limit := operationsPerTerm * max(maxTerms, minTerms); operations > limit {
		return apistatus.BadRequest("the expression has %d operations, and the limit is %d (%d times --max-selector-terms); split the request", operations, limit, operationsPerTerm)
	}
	return nil
}

// boundedMacros returns replacements for the macros that copy their target, which enforce maxCopied.
func boundedMacros(env *cel.Env) (macros []cel.Macro) {
	for _, macro := range env.Macros() {
		if name := macro.Function(); name == "optMap" || name == "optFlatMap" {
			macros = append(macros, cel.ReceiverMacro(name, macro.ArgCount(), func(f cel.MacroExprFactory, target ast.Expr, args []ast.Expr) (ast.Expr, *cel.Error) {
				nodes := 0
				ast.PreOrderVisit(target, ast.NewExprVisitor(func(ast.Expr) { nodes++ }))
				if nodes > maxCopied {
					return nil, f.NewError(target.ID(), "too much stands before "+name+"; chain fewer of them")
				}
				return macro.Expander()(f, target, args)
			}))
		}
	}
	return macros
}

// keepTypesSmall makes the variables of loops dynamic. Through a typed one, each loop could double
// the size of a type, as in map(a, {a: a}).
func keepTypesSmall(tree *ast.AST) {
	b := newBuilder(tree)
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(node ast.Expr) {
		if node.Kind() != ast.ComprehensionKind {
			return
		}
		loop := node.AsComprehension()
		over, first := b.call(overloads.TypeConvertDyn, loop.IterRange()), loop.AccuInit()
		if loop.AccuVar() != b.AccuIdentName() { // the expression can name it
			first = b.call(overloads.TypeConvertDyn, first)
		}
		node.SetKindCase(b.NewComprehensionTwoVar(node.ID(), over, loop.IterVar(), loop.IterVar2(), loop.AccuVar(), first, loop.LoopCondition(), loop.LoopStep(), loop.Result()))
	}))
}

// builder makes nodes for a tree.
type builder struct {
	ast.ExprFactory
	lastID int64
}

func newBuilder(tree *ast.AST) *builder { return &builder{ast.NewExprFactory(), ast.MaxID(tree)} }

func (b *builder) call(function string, args ...ast.Expr) ast.Expr {
	b.lastID++
	return b.NewCall(b.lastID, function, args...)
}
