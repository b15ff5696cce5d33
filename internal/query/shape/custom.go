package shape

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Custom returns the shape of a kind that has no Go type, from its CRD's schemas in several clusters. A field on whose
// type they disagree is Unknown. Without any schema, only the metadata is known.
func (g *GoTypes) Custom(schemas []*apiextensionsv1.JSONSchemaProps) *Shape {
	root := &Shape{kind: Struct, fields: map[string]field{}, open: true}
	if declared := ofSchemas(schemas); declared.Kind() == Struct {
		root = declared
	}
	maps.Copy(root.fields, g.Of(reflect.TypeFor[metav1.PartialObjectMetadata]()).fields)
	return root
}

func ofSchemas(schemas []*apiextensionsv1.JSONSchemaProps) *Shape {
	schemas = slices.DeleteFunc(slices.Clone(schemas), func(s *apiextensionsv1.JSONSchemaProps) bool { return s == nil })
	if len(schemas) == 0 {
		return nil
	}
	s := &Shape{kind: kindOf(schemas[0])}
	var elems []*apiextensionsv1.JSONSchemaProps
	properties := map[string][]*apiextensionsv1.JSONSchemaProps{}
	for _, schema := range schemas {
		switch {
		case kindOf(schema) != s.kind:
			return nil
		case s.kind == List && schema.Items != nil:
			elems = append(elems, schema.Items.Schema)
		case s.kind == Map && schema.AdditionalProperties != nil:
			elems = append(elems, schema.AdditionalProperties.Schema)
		}
		s.open = s.open || schema.XEmbeddedResource || schema.AdditionalProperties != nil || ptr.Deref(schema.XPreserveUnknownFields, false)
		for name, property := range schema.Properties {
			properties[name] = append(properties[name], &property)
		}
	}
	s.elem = ofSchemas(elems)
	if s.kind == Struct {
		s.fields = make(map[string]field, len(properties))
		for name, declarations := range properties {
			inner := ofSchemas(declarations)
			s.fields[name] = field{inner, inner.Zero() != "" && !slices.ContainsFunc(declarations, rulesOutZero)}
		}
	}
	return s
}

var schemaKinds = map[string]Kind{"object": Struct, "array": List, "string": String, "integer": Integer, "number": Number, "boolean": Boolean}

func kindOf(schema *apiextensionsv1.JSONSchemaProps) Kind {
	switch {
	case strings.Contains(schema.Pattern, "[KMGTPE]i"): // as controller-gen declares a quantity
		return Quantity
	case schema.XIntOrString:
		return IntOrString
	case schema.Type == "object" && len(schema.Properties) == 0:
		return Map
	case schema.Type == "string" && schema.Format == "date-time":
		return Time
	}
	return schemaKinds[schema.Type]
}

// rulesOutZero reports whether a schema shows that an absent value means something other than zero.
func rulesOutZero(s *apiextensionsv1.JSONSchemaProps) bool {
	return s.Nullable || kindOf(s) == Quantity || len(s.Required) > 0 || strings.HasPrefix(s.Format, "date") ||
		s.Default != nil && string(s.Default.Raw) != kinds[kindOf(s)].zero ||
		s.Minimum != nil && (*s.Minimum > 0 || *s.Minimum == 0 && s.ExclusiveMinimum) ||
		s.Maximum != nil && (*s.Maximum < 0 || *s.Maximum == 0 && s.ExclusiveMaximum)
}
