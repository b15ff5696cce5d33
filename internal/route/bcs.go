package route

import (
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// DefinitionsPath is where a cluster serves its CustomResourceDefinitions.
const DefinitionsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

// parseBCS resolves a path under one of the prefixes of BCS. The inner path is base and then rest,
// which is the end of path. It leaves r as it is for any other path.
func (r *Request) parseBCS(path string) (base, rest string, err error) {
	rest, ok := strings.CutPrefix(path, "/mesosdriver/v4/")
	if !ok {
		if rest, ok = strings.CutPrefix(path, "/bcsapi/v4/scheduler/mesos/"); !ok {
			return "", path, nil
		}
	}
	collection, rest := cutSegment(rest)
	switch name, more := cutSegment(rest); {
	case collection == "customresources":
		r.Kind = BCSResources
		return "/apis", rest, nil
	case collection == "customresourcedefinitions" && more == "" && !strings.Contains(name, "/"):
		r.Kind = BCSDefinitions
		return DefinitionsPath, rest, nil
	}
	absent := apierrors.NewNotFound(schema.GroupResource{}, "")
	absent.ErrStatus.Message = fmt.Sprintf("the path %.200q was not found; of BCS's API, only customresourcedefinitions[/NAME] and customresources/... are served", path)
	return "", "", absent
}
