package sim

import (
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

const (
	// CustomObjects is the number of objects of each custom type in each cluster.
	CustomObjects = 3
	typesPerGroup = 4
)

// CustomPath returns the path of the list of the nth custom type.
func CustomPath(n int) string { return customType(n).path() }

func customType(n int) *resource {
	return &resource{group: fmt.Sprintf("operator%d.example.com", n/typesPerGroup), plural: fmt.Sprintf("gadget%ds", n), kind: fmt.Sprint("Gadget", n), namespaced: true}
}

// printerColumns gives each type three to six columns after the name, of which the last is the age.
func printerColumns(n int) []apiextensionsv1.CustomResourceColumnDefinition {
	return append([]apiextensionsv1.CustomResourceColumnDefinition{
		{Name: "Ready", Type: "string", JSONPath: `.status.conditions[?(@.type=="Ready")].status`},
		{Name: "Reason", Type: "string", JSONPath: `.status.conditions[?(@.type=="Ready")].reason`},
		{Name: "Revision", Type: "string", JSONPath: ".status.revision", Priority: 1},
		{Name: "Target", Type: "string", JSONPath: ".spec.target"},
		{Name: "Interval", Type: "string", JSONPath: ".spec.interval", Priority: 1},
	}[:2+n%4], apiextensionsv1.CustomResourceColumnDefinition{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"})
}

// customResources returns the custom types, and the type of their definitions.
func (l Layout) customResources() []*resource {
	var all []*resource
	var specs [][]byte
	for n := range l.CustomTypes {
		r := l.customResource(n)
		all, specs = append(all, r), append(specs, encode(definitionOf(r, n)))
	}
	definitions := &resource{group: apiextensionsv1.GroupName, plural: "customresourcedefinitions", kind: "CustomResourceDefinition", columns: columns()}
	name := func(i int) (string, string) { return "", all[i].plural + "." + all[i].group }
	definitions.objects = func(c *cluster, _ int) objects {
		return definitions.fixed(c, len(specs), name, func(b []byte, i int) []byte {
			return fmt.Appendf(b, `"spec":%s,"status":{"conditions":[{"type":"Established","status":"True"}],"storedVersions":["v1"]}`, specs[i])
		})
	}
	return append(all, definitions)
}

func definitionOf(r *resource, n int) apiextensionsv1.CustomResourceDefinitionSpec {
	return apiextensionsv1.CustomResourceDefinitionSpec{
		Group: r.group, Scope: apiextensionsv1.NamespaceScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: r.plural, Singular: strings.ToLower(r.kind), Kind: r.kind, ListKind: r.kind + "List"},
		Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
			Name: "v1", Served: true, Storage: true, AdditionalPrinterColumns: printerColumns(n),
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
		}},
	}
}

func (l Layout) customResource(n int) *resource {
	r, printed := customType(n), printerColumns(n)
	definitions := []metav1.TableColumnDefinition{nameColumn()}
	for _, c := range printed {
		definitions = append(definitions, metav1.TableColumnDefinition{
			Name: c.Name, Type: c.Type, Priority: c.Priority, Description: "Custom resource definition column (in JSONPath format): " + c.JSONPath,
		})
	}
	r.columns = string(encode(definitions))
	r.objects = func(c *cluster, _ int) objects {
		owner := func(i int) workload.Pod { return l.FirstPod(c.number, n*CustomObjects+i) }
		name := func(i int) (string, string) { return owner(i).Namespace(), owner(i).App() }
		revision := func(i int) string { return workload.UID(owner(i).Name()) }
		all := r.fixed(c, CustomObjects, name, func(b []byte, i int) []byte {
			return fmt.Appendf(b, `"spec":{"interval":"10m","target":%q},"status":{"conditions":[{"lastTransitionTime":"2025-06-01T10:00:00Z",`+
				`"message":"Applied the revision %s","reason":"Reconciled","status":"True","type":"Ready"}],"observedGeneration":1,"revision":%[2]q}`, owner(i).App(), revision(i))
		})
		all.cells = cellsOf(name, func(b []byte, i int) []byte {
			for _, cell := range []string{"True", "Reconciled", revision(i), owner(i).App(), "10m"}[:len(printed)-1] {
				b = fmt.Appendf(b, "%q,", cell)
			}
			return b
		})
		return all
	}
	return r
}
