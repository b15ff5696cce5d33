package openapi

import (
	"reflect"
	"strings"
	"testing"

	"k8s.io/kube-openapi/pkg/validation/spec"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/registry/compatkinds"
)

// A field that the definitions lack breaks managed fields, and so server-side apply, on each object that has it.
func TestDefinitionsHaveEveryField(t *testing.T) {
	definitions := GetOpenAPIDefinitions(spec.MustCreateRef)
	var check func(reflect.Type)
	check = func(typ reflect.Type) {
		for typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice || typ.Kind() == reflect.Map {
			typ = typ.Elem()
		}
		if typ.Kind() != reflect.Struct || !strings.HasPrefix(typ.PkgPath(), "github.com/fleetgate/") {
			return
		}
		var model string
		if named, ok := reflect.New(typ).Interface().(interface{ OpenAPIModelName() string }); ok {
			model = named.OpenAPIModelName()
		}
		for field := range typ.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if _, found := definitions[model].Schema.Properties[name]; name != "" && !found {
				t.Errorf("the definition of %s lacks %q; run \"make generate\"", typ, name)
			}
			check(field.Type)
		}
	}
	check(reflect.TypeFor[clusterv1alpha1.ClusterList]())
	check(reflect.TypeFor[fleetv1.AbsentClusterList]())
	check(reflect.TypeFor[searchv1alpha1.ResourceRegistryList]())
	check(reflect.TypeFor[compatkinds.ClusterGatewayList]())
	check(reflect.TypeFor[compatkinds.VirtualClusterList]())
}
