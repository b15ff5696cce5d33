package query

import (
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

const (
	nameField      = "metadata.name"
	namespaceField = "metadata.namespace"
	versionField   = "metadata.resourceVersion"
)

// fieldTest is one term of a field selector. Its "!=" holds exactly where its "=" does not.
type fieldTest struct {
	Field
	name, value string
	// cluster, if set, is the only cluster in which the value can be equal.
	cluster string
	negated bool
}

// Field is a selectable field of a type.
type Field struct {
	// paths are tried in turn until one has a value that is not empty.
	paths []Path
	leaf
}

// parseFields also reports whether the selector asks for a name with its cluster.
func (q *Query) parseFields(in Input) (qualified bool, err error) {
	if err := in.Limits.checkSize("field selector", in.FieldSelector); err != nil {
		return false, err
	}
	selector, err := fields.ParseSelector(in.FieldSelector)
	if err != nil {
		return false, badRequest("%.1000v", err)
	}
	terms := selector.Requirements()
	if err := in.Limits.checkTerms("field selector", len(terms)); err != nil {
		return false, err
	}
	for _, term := range terms {
		test := fieldTest{name: term.Field, negated: term.Operator == selection.NotEquals}
		if test.Field, err = fieldOf(in, term.Field); err != nil {
			return false, badRequest("field label not supported: %.300s: %v", term.Field, err)
		}
		test.value, test.cluster = splitValue(in.Names, term.Field, term.Value)
		if !test.negated {
			if err := q.limitTo(test.cluster); err != nil {
				return false, err
			}
		}
		q.memberFields = append(q.memberFields, term.Field+string(term.Operator)+fields.EscapeValue(test.value))
		switch plain := !test.negated && test.value != ""; {
		case plain && term.Field == nameField && q.Name == "":
			q.Name, qualified = test.value, test.cluster != ""
		case plain && term.Field == namespaceField && q.Namespace == "" && in.Namespaced:
			q.Namespace = test.value
		default:
			q.fields = append(q.fields, test)
		}
	}
	return qualified, nil
}

// splitValue takes @CLUSTER off the value of a field that holds a name. Others, such as an image
// with a digest, keep their "@".
func splitValue(names object.Names, field, value string) (bare, cluster string) {
	switch last := field[strings.LastIndexByte(field, '.')+1:]; {
	case field == nameField:
		return names.Split(value)
	case field == namespaceField || field == "spec.nodeName":
		return names.SplitPlace(value)
	case strings.HasPrefix(field, "metadata.labels.") || strings.HasPrefix(field, "metadata.annotations."):
	case last == "name" || last == "namespace" || strings.HasSuffix(last, "Name") || field == "spec.host":
		return names.SplitKnown(value)
	}
	return value, ""
}

func fieldOf(in Input, name string) (Field, error) {
	if paths := standardPaths(in.Names.Resource, name); paths != nil {
		end, _ := paths[0].check(in.GoType)
		return Field{paths, end}, nil
	}
	path := Path(strings.NewReplacer("[*]", "", "[]", "").Replace(name))
	end, err := path.check(in.GoType)
	return Field{[]Path{path}, end}, err
}

// standardPaths covers the field selectors of Kubernetes whose names are not their paths.
func standardPaths(resource schema.GroupResource, field string) []Path {
	switch resource.String() + " " + field {
	case "pods spec.host":
		return []Path{"spec.nodeName"}
	case "pods status.podIPs": // accepted by API servers, and always empty there
		return []Path{"status.podIPs"}
	case "jobs.batch status.successful":
		return []Path{"status.succeeded"}
	case "events source":
		return []Path{"source.component", "reportingComponent"}
	case "resourceslices.resource.k8s.io spec.poolName":
		return []Path{"spec.pool.name"}
	}
	return nil
}

func (t *fieldTest) matches(o *object.Object, u *object.Unpacked) bool {
	equal := false
	if t.cluster == "" || t.cluster == o.Origin().Cluster {
		t.Values(o, u, func(value []byte) bool {
			equal = string(value) == t.value
			return !equal
		})
	}
	return equal != t.negated
}

// Values calls visit with the text of each value that the field has in an object, at least once,
// until visit returns false.
func (f Field) Values(o *object.Object, u *object.Unpacked, visit func([]byte) bool) {
	found := f.walk(o, u, func(value []byte) bool {
		if value[0] == '"' {
			value = jsonscan.Text(value)
		}
		return visit(value)
	})
	if !found {
		visit([]byte(f.absent))
	}
}

// walk calls visit with the JSON of each value, and reports whether there was any.
func (f Field) walk(o *object.Object, u *object.Unpacked, visit func([]byte) bool) (found bool) {
	for _, path := range f.paths {
		path.Walk(o, u, func(value []byte) bool {
			if len(f.paths) > 1 && string(value) == `""` {
				return true
			}
			found = true
			return visit(value)
		})
		if found {
			break
		}
	}
	return found
}
