package bcs

import (
	"cmp"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

type node = apiextensionsv1.JSONSchemaProps

// keepingFields turns a v1beta1 schema, which may be nil and is changed, into one under which v1 prunes
// nothing. Where was, which may be nil, has the same node, that one's newer keywords and its pruning stay.
func keepingFields(schema, was *apiextensionsv1.CustomResourceValidation) *apiextensionsv1.CustomResourceValidation {
	root := cmp.Or(rootOf(schema), &node{})
	root.Type = cmp.Or(root.Type, "object")
	adapt(root, rootOf(was), true)
	return &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: root}
}

func rootOf(schema *apiextensionsv1.CustomResourceValidation) *node {
	if schema == nil {
		return nil
	}
	return schema.OpenAPIV3Schema
}

func adapt(n, was *node, root bool) {
	if was != nil && was.Type == n.Type {
		inherit(n, was)
	} else {
		preserve(n)
		was = &node{}
	}
	// Under v1, "additionalProperties: true" allows any key, but empties each object below it.
	if more := n.AdditionalProperties; more != nil && more.Allows && more.Schema == nil && was.AdditionalProperties == nil {
		n.AdditionalProperties, n.XPreserveUnknownFields = nil, new(true)
	}
	if n.Type == "array" && n.Items == nil {
		n.Items = &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &node{}}
	}

	for name, child := range n.Properties {
		switch resource := root || n.XEmbeddedResource; {
		case resource && name == "metadata": // never pruned, and it may not say so
			child.Type = cmp.Or(child.Type, "object")
			if old, ok := was.Properties[name]; ok {
				inheritAll(&child, &old)
			}
		case resource && (name == "apiVersion" || name == "kind"):
			child.Type = cmp.Or(child.Type, "string")
			fallthrough
		default:
			adapt(&child, property(was, name), false)
		}
		n.Properties[name] = child
	}
	if child := items(n); child != nil {
		adapt(child, items(was), false)
	}
	if child := values(n); child != nil {
		adapt(child, values(was), false)
	}
}

// preserve makes one node keep what v1beta1 kept. Pruning resumes in each declared child, so every node needs it.
func preserve(n *node) {
	switch {
	case n.XIntOrString:
	case n.Type == "" && isIntOrString(n):
		n.XIntOrString, n.AnyOf = true, []node{{Type: "integer"}, {Type: "string"}}
	case n.Type == "" || n.Type == "object":
		n.XPreserveUnknownFields, n.Nullable = new(true), n.Nullable || n.Type == ""
	}
}

func isIntOrString(n *node) bool {
	has := func(kind string) bool {
		return slices.ContainsFunc(n.AnyOf, func(choice node) bool { return equality.Semantic.DeepEqual(choice, node{Type: kind}) })
	}
	return len(n.AnyOf) == 2 && has("integer") && has("string")
}

// inherit gives n the keywords of was that the types of November 2018 lack.
func inherit(n, was *node) {
	n.Nullable, n.XIntOrString, n.XEmbeddedResource = n.Nullable || was.Nullable, n.XIntOrString || was.XIntOrString, n.XEmbeddedResource || was.XEmbeddedResource
	n.XPreserveUnknownFields = cmp.Or(n.XPreserveUnknownFields, was.XPreserveUnknownFields)
	n.XListType, n.XMapType = cmp.Or(n.XListType, was.XListType), cmp.Or(n.XMapType, was.XMapType)
	if n.XListMapKeys == nil {
		n.XListMapKeys = was.XListMapKeys
	}
	if n.XValidations == nil {
		n.XValidations = was.XValidations
	}
	if n.XIntOrString && isIntOrString(n) {
		n.AnyOf = []node{{Type: "integer"}, {Type: "string"}} // v1 takes this order only
	}
}

func inheritAll(n, was *node) {
	inherit(n, was)
	for name, child := range n.Properties {
		if old := property(was, name); old != nil {
			inheritAll(&child, old)
			n.Properties[name] = child
		}
	}
}

// expressible reports whether an old client could have written a stored schema.
func expressible(schema *apiextensionsv1.CustomResourceValidation) bool {
	bare := schema.DeepCopy()
	forget(rootOf(bare))
	return equality.Semantic.DeepEqual(keepingFields(bare, nil), schema)
}

// forget drops what inherit restores, from n and all below it.
func forget(n *node) {
	if n == nil {
		return
	}
	n.Nullable, n.XIntOrString, n.XEmbeddedResource = false, false, false
	n.XPreserveUnknownFields, n.XListType, n.XMapType, n.XListMapKeys, n.XValidations = nil, nil, nil, nil, nil
	for name, child := range n.Properties {
		forget(&child)
		n.Properties[name] = child
	}
	forget(items(n))
	forget(values(n))
}

func property(n *node, name string) *node {
	if child, ok := n.Properties[name]; ok {
		return &child
	}
	return nil
}

func items(n *node) *node {
	if n.Items == nil {
		return nil
	}
	return n.Items.Schema
}

func values(n *node) *node {
	if n.AdditionalProperties == nil {
		return nil
	}
	return n.AdditionalProperties.Schema
}
