package test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"
)

// maxMethods is about where a type has stopped doing one job.
const maxMethods = 40

func TestNoTypeHasTooManyMethods(t *testing.T) {
	for pkg, files := range list(t, "GoFiles", "./...") {
		methods := map[string]int{}
		for _, name := range files {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join("..", strings.TrimPrefix(pkg, module), name), nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			for _, decl := range file.Decls {
				if f, ok := decl.(*ast.FuncDecl); ok && f.Recv != nil && !ast.IsGenerated(file) {
					receiver, _, _ := strings.Cut(types.ExprString(f.Recv.List[0].Type), "[")
					methods[strings.TrimPrefix(receiver, "*")]++
				}
			}
		}
		for name, count := range methods {
			if count > maxMethods {
				t.Errorf("%s.%s has %d methods; split it by its jobs", pkg, name, count)
			}
		}
	}
}
