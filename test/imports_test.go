// Package test holds the checks that concern the whole source tree.
package test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/fleetgate/fleetgate/"

// layer returns the place of a package in the layout of docs/architecture.md, counted from the top,
// or -1 if it has none. A package may import its own layer and those below. Subpackages rank with their parent.
func layer(pkg string) int {
	layers := [][]string{
		{"test", "hack", "examples"},
		{"cmd/fleetgate", "internal/cli"},
		{"internal/server", "internal/agent"},
		{"internal/compat"},
		{"internal/fleet", "internal/kubeapi"},
		{"internal/discovery"},
		{"internal/proxy", "internal/access"},
		{"internal/route"},
		{"internal/cache"},
		{"internal/query"},
		{"internal/object"},
		{"internal/inventory", "internal/kubeconfig", "internal/registry", "internal/backup"},
		{"internal/etcd", "internal/datadir", "internal/replicas", "internal/pki"},
		{"internal/member", "internal/tunnel"},
		{"internal/budget", "internal/redact"},
		{"client"},
		{"api"},
	}
	return slices.IndexFunc(layers, func(folders []string) bool {
		return slices.ContainsFunc(folders, func(folder string) bool { return within(pkg, module+folder) })
	})
}

func within(pkg, parent string) bool { return pkg == parent || strings.HasPrefix(pkg, parent+"/") }

// list maps each package that matches the patterns to one of its lists in "go list", tests left out.
func list(t *testing.T, field string, patterns ...string) map[string][]string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-f", `{{.ImportPath}} {{join .` + field + ` " "}}`}, patterns...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = "..", &stderr
	out, err := cmd.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %v: %v\n%s", patterns, err, &stderr)
	}
	packages := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		packages[fields[0]] = fields[1:]
	}
	return packages
}

func TestImportsPointDownward(t *testing.T) {
	for pkg, imports := range list(t, "Imports", "./...") {
		if layer(pkg) < 0 {
			t.Errorf("%s has no layer; give it one here and in docs/architecture.md", pkg)
			continue
		}
		for _, imported := range imports {
			if strings.HasPrefix(imported, module) && layer(imported) < layer(pkg) {
				t.Errorf("%s imports %s, which is above it", pkg, imported)
			}
		}
	}
}

func TestPublicPackagesBringNoServer(t *testing.T) {
	for pkg, deps := range list(t, "Deps", "./api/...", "./client/...") {
		for _, banned := range []string{module + "internal", "k8s.io/apiserver", "go.etcd.io"} {
			if i := slices.IndexFunc(deps, func(dep string) bool { return within(dep, banned) }); i >= 0 {
				t.Errorf("%s depends on %s, which every program that uses it would have to build", pkg, deps[i])
			}
		}
	}
}
