// Command openapigen runs the upstream OpenAPI generator on the given packages and on what they need of Kubernetes.
// The stock command takes whole packages, and would link a megabyte of core/v1 for four types.
package main

import (
	"log"
	"os"
	"slices"
	"strings"

	"k8s.io/gengo/v2"
	"k8s.io/gengo/v2/generator"
	"k8s.io/gengo/v2/types"
	"k8s.io/kube-openapi/cmd/openapi-gen/args"
	"k8s.io/kube-openapi/pkg/generators"
)

const core = "k8s.io/api/core/v1"

func main() {
	header, err := gengo.GoBoilerplate("", gengo.StdBuildTag, strings.ReplaceAll(gengo.StdGeneratedBy, "GENERATOR_NAME", "openapi-gen"))
	if err != nil {
		log.Fatal(err)
	}
	coreTypes := []string{"NodeSelectorRequirement", "Secret", "SecretList", "Taint"}
	targets := func(c *generator.Context) []generator.Target {
		c.Order = slices.DeleteFunc(c.Order, func(t *types.Type) bool {
			return t.Name.Package == core && !slices.Contains(coreTypes, t.Name.Name)
		})
		return generators.GetOpenAPITargets(c, &args.Args{
			OutputDir:      "internal/registry/openapi",
			OutputPkg:      "github.com/fleetgate/fleetgate/internal/registry/openapi",
			OutputFile:     "zz_generated.openapi.go",
			ReportFilename: os.DevNull,
		}, header)
	}
	err = gengo.Execute(generators.NameSystems(), generators.DefaultNameSystem(), targets, gengo.StdBuildTag, append(os.Args[1:],
		core,
		"k8s.io/apimachinery/pkg/api/resource",
		"k8s.io/apimachinery/pkg/apis/meta/v1",
		"k8s.io/apimachinery/pkg/runtime",
		"k8s.io/apimachinery/pkg/version",
	))
	if err != nil {
		log.Fatal(err)
	}
}
