// Package test holds the checks that concern the whole source tree.
package test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/fleetgate/fleetgate/"

// layers reads the table of packages in the architecture page: one row for each layer, from the top,
// with its folders in the second column.
func layers(t *testing.T) (layers [][]string) {
	t.Helper()
	page, err := os.ReadFile("../docs/contributing/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Packages\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, row := range regexp.MustCompile("(?m)^\\|[^|]*\\| (`[^|]*)\\|").FindAllStringSubmatch(section, -1) {
		layers = append(layers, strings.FieldsFunc(row[1], func(r rune) bool { return r == '`' || r == ',' || r == ' ' }))
	}
	return layers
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

// A package may import its own layer and those below. Subpackages rank with their parent.
func TestImportsPointDownward(t *testing.T) {
	rows, packages := layers(t), list(t, "Imports", "./...")
	layer := func(pkg string) int {
		return slices.IndexFunc(rows, func(folders []string) bool {
			return slices.ContainsFunc(folders, func(folder string) bool { return within(pkg, module+folder) })
		})
	}
	for _, folder := range slices.Concat(rows...) {
		if _, err := os.Stat("../" + folder); err != nil {
			t.Errorf("the architecture page names a folder that is not there: %v", err)
		}
	}
	for pkg, imports := range packages {
		if layer(pkg) < 0 {
			t.Errorf("%s has no layer; give it one in docs/contributing/architecture.md", pkg)
			continue
		}
		for _, imported := range imports {
			if strings.HasPrefix(imported, module) && layer(imported) < layer(pkg) {
				t.Errorf("%s imports %s, which is above it", pkg, imported)
			}
		}
	}
}

func TestTheViewKnowsNoHTTP(t *testing.T) {
	for pkg, imports := range list(t, "Imports", "./internal/view/...", "./internal/diff/...") {
		if slices.Contains(imports, "net/http") {
			t.Errorf("%s imports net/http, which belongs to the faces", pkg)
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
