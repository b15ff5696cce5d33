package sim

import (
	"fmt"
	"path"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// resource is a type that every cluster serves, in the version v1.
type resource struct {
	group, plural, kind string
	namespaced          bool
	// columns are the definitions of its table's columns, in JSON.
	columns string
	// objects returns what a cluster held at a version.
	objects func(c *cluster, version int) objects
	// changes returns the objects of the changes after a version, in order. It is nil if watches show none.
	changes func(c *cluster, s state, version int) objects
	// changing is the type of those changes.
	changing changingType
}

// objects makes the objects of a list, by their index.
type objects struct {
	count int
	name  func(i int) (namespace, name string)
	// object and cells append JSON.
	object, cells func(b []byte, i int) []byte
}

func (r *resource) apiVersion() string { return path.Join(r.group, "v1") }

func (r *resource) path() string {
	if r.group == "" {
		return "/api/v1/" + r.plural
	}
	return "/apis/" + r.apiVersion() + "/" + r.plural
}

// fixed returns objects that never change, with the cells of columns(). Their fields after the metadata come from rest.
func (r *resource) fixed(c *cluster, count int, name func(int) (string, string), rest func(b []byte, i int) []byte) objects {
	return objects{
		count: count, name: name,
		object: func(b []byte, i int) []byte {
			namespace, name := name(i)
			return append(rest(r.appendHead(b, c, namespace, name, pastVersion(c.number, i), ""), i), '}')
		},
		cells: cellsOf(name, func(b []byte, _ int) []byte { return b }),
	}
}

// cellsOf gives the name, the cells that between appends, each with a comma after it, and the age.
func cellsOf(name func(int) (string, string), between func(b []byte, i int) []byte) func([]byte, int) []byte {
	return func(b []byte, i int) []byte {
		_, name := name(i)
		return append(between(fmt.Appendf(b, `[%q,`, name), i), `"400d"]`...)
	}
}

// appendHead begins an object, up to the comma after its metadata. Further fields of the metadata are in more, each with a comma after it.
func (r *resource) appendHead(b []byte, c *cluster, namespace, name string, version int, more string) []byte {
	b = fmt.Appendf(b, `{"kind":"%s","apiVersion":"%s","metadata":{"name":"%s",`, r.kind, r.apiVersion(), name)
	if namespace != "" {
		b = fmt.Appendf(b, `"namespace":"%s",`, namespace)
	}
	uid := workload.UID(fmt.Sprint(c.number, r.plural, "/", namespace, "/", name))
	created := time.Unix(1735689600+int64(pastVersion(c.number, len(name)))%3e7, 0).UTC().Format(time.RFC3339)
	b = fmt.Appendf(b, `"uid":"%s","resourceVersion":"%d","generation":1,"creationTimestamp":"%s",`, uid, version, created)
	return fmt.Appendf(append(b, more...), `"managedFields":[{"manager":"deployer","operation":"Update","apiVersion":"%s","time":"%s","fieldsType":"FieldsV1",`+
		`"fieldsV1":{"f:metadata":{"f:labels":{".":{}}},"f:spec":{".":{}}}}]},`, r.apiVersion(), created)
}

// columns defines a table of the name, some further columns and the age. The descriptions of the
// first and the last are the long ones that API servers send.
func columns(between ...metav1.TableColumnDefinition) string {
	return string(encode(append(append([]metav1.TableColumnDefinition{nameColumn()}, between...), ageColumn())))
}

func nameColumn() metav1.TableColumnDefinition {
	return metav1.TableColumnDefinition{Name: "Name", Type: "string", Format: "name", Description: metav1.ObjectMeta{}.SwaggerDoc()["name"]}
}

func ageColumn() metav1.TableColumnDefinition {
	return column("Age", metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"])
}

func column(name, description string) metav1.TableColumnDefinition {
	return metav1.TableColumnDefinition{Name: name, Type: "string", Description: description}
}
