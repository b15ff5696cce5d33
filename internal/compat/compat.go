// Package compat holds what its subpackages share. Each of them serves the API of another system
// on top of the gateway's own parts: it returns its routes for the server's route.Table, and no
// package below it has a branch for that system.
package compat

import (
	"maps"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/common"
)

// AddOpenAPI adds schemas to those that the server publishes. Call it before their group is installed.
func AddOpenAPI(config *server.Config, definitions common.GetOpenAPIDefinitions) {
	extend := func(others common.GetOpenAPIDefinitions) common.GetOpenAPIDefinitions {
		return func(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
			all := others(ref)
			maps.Copy(all, definitions(ref))
			return all
		}
	}
	v2, v3 := config.OpenAPIConfig, config.OpenAPIV3Config
	v2.GetDefinitions, v3.GetDefinitions = extend(v2.GetDefinitions), extend(v3.GetDefinitions)
	v3.Definitions = nil // or it is used in place of GetDefinitions
}
