package apidocs

import (
	"net/http"

	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/registry/openapi"
)

// serveProblemSchema answers for the version that has Problems. The gateway's own API has other kinds there than the fleet view.
func serveProblemSchema(w http.ResponseWriter, req *http.Request) {
	const kindKey = "x-kubernetes-group-version-kind"
	model, version := fleetv1.Problem{}.OpenAPIModelName(), fleetv1.SchemeGroupVersion
	schemas, err := builder3.BuildOpenAPIDefinitionsForResources(&common.OpenAPIV3Config{GetDefinitions: openapi.GetOpenAPIDefinitions}, model)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	kind := map[string]string{"group": version.Group, "version": version.Version, "kind": fleetv1.ResourceKindProblem}
	schemas[model].AddExtension(kindKey, []map[string]string{kind})
	list := &spec3.Operation{OperationProps: spec3.OperationProps{Description: "list or watch objects of kind Problem"}}
	list.AddExtension(kindKey, kind)

	service := handler3.NewOpenAPIService()
	service.UpdateGroupVersion(indexKey(version), &spec3.OpenAPI{
		Version: "3.0.0", Info: &spec.Info{InfoProps: spec.InfoProps{Title: "Fleetgate", Version: version.Version}}, Components: &spec3.Components{Schemas: schemas},
		Paths: &spec3.Paths{Paths: map[string]*spec3.Path{"/" + indexKey(version) + "/" + fleetv1.ResourcePluralProblem: {PathProps: spec3.PathProps{Get: list}}}},
	})
	service.HandleGroupVersion(w, req)
}
