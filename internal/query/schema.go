package query

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query/shape"
	"github.com/fleetgate/fleetgate/internal/query/where"
)

// OpenPath is a path of a query that cannot be checked against a Go struct: one of a custom kind, or one that
// leads into a map. It may be a typing mistake.
type OpenPath struct {
	// Name is the path as the client wrote it.
	Name string
	// Custom says that a CRD's schema may know the path.
	Custom bool
	// SelectsAbsent says that the query's term matches an object that lacks the path.
	SelectsAbsent bool
	// Required says that the path is a key which, if it is mistyped, would only show as zero or as absent.
	Required bool
	// Parameter is the one that has the path as a key. It is empty for a field selector.
	Parameter string
	// Excluded is the value after a "!=", which the path must be able to have.
	Excluded string
	// Undeclared is set, and the other fields are not, if the where expression names a field that the type lacks.
	Undeclared *where.UndeclaredField

	field Field
}

// OpenPaths returns the paths that the caller should look for in a schema or an object, to catch typing mistakes.
func (q *Query) OpenPaths() []OpenPath {
	paths := slices.Clip(q.openPaths)
	for i := 0; q.run != nil && i < len(q.run.Undeclared); i++ {
		paths = append(paths, OpenPath{Undeclared: &q.run.Undeclared[i]})
	}
	return paths
}

func (q *Query) noteOpenPath(p OpenPath, f Field) {
	p.Custom, p.field = f.custom, f
	if f.custom || f.open && (p.SelectsAbsent || p.Required) {
		q.openPaths = append(q.openPaths, p)
	}
}

// In reports whether an object has a value at the path, of a type that could equal Excluded.
func (p OpenPath) In(o *object.Object, u *object.Unpacked) (found bool) {
	if p.Undeclared != nil {
		u.Unpack(o)
		return p.Undeclared.In(u.Whole())
	}
	p.field.walk(o, u, func(value []byte) bool {
		switch value[0] {
		case '"':
			found = true
		case 't', 'f':
			found = admits("boolean", p.Excluded)
		default:
			found = admits("number", p.Excluded)
		}
		return !found
	})
	return found
}

// DeclaredBy reports whether a CRD's schema declares a single value at the path. It returns an error if the schema rules
// that out, and false with no error if the schema does not say.
func (p OpenPath) DeclaredBy(schema *apiextensionsv1.JSONSchemaProps) (bool, error) {
	steps, indexed := p.field.paths[0].steps()
	for at := 0; schema != nil; {
		preserves := schema.XPreserveUnknownFields != nil && *schema.XPreserveUnknownFields
		switch {
		case schema.Type == "array" && schema.Items != nil:
			schema = schema.Items.Schema
			continue
		case at == len(steps) && schema.Type == "object":
			return false, fmt.Errorf("%w%s", errHoldsObject, shape.Hint(schema.Properties))
		case at == len(steps) && !admits(schema.Type, p.Excluded):
			return false, errNeverEqual(schema.Type, p.Excluded)
		case at == len(steps):
			return true, nil
		}
		if child, taken := property(schema, steps[at:]); child != nil && (!schema.XEmbeddedResource || steps[at] != "metadata") {
			schema, at = child, at+taken
			if indexed[at-1] && child.Type != "array" && child.Type != "" {
				return false, errNoList
			}
		} else if preserves || schema.XEmbeddedResource || schema.AdditionalProperties != nil {
			break
		} else {
			parent := strings.Join(append([]string{"the object"}, steps[:at]...)[min(at, 1):], ".")
			return false, fmt.Errorf("%s has no field %.100q%s", parent, steps[at], shape.Hint(schema.Properties))
		}
	}
	return false, nil
}

// property returns the property that the first steps name, and their number. A key may hold dots.
func property(schema *apiextensionsv1.JSONSchemaProps, steps []string) (_ *apiextensionsv1.JSONSchemaProps, taken int) {
	if child, ok := schema.Properties[steps[0]]; ok {
		return &child, 1
	}
	for key, child := range schema.Properties {
		if parts := strings.Split(key, "."); len(parts) <= len(steps) && slices.Equal(parts, steps[:len(parts)]) {
			return &child, len(parts)
		}
	}
	return nil, 0
}
