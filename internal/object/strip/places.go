package strip

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// place is what a position in an object means. An array's elements have the array's place.
type place uint8

const (
	opaque place = iota // user data: copied as it is

	root
	rootMeta
	ownName
	ownNamespace
	ownVersion
	owner
	annotations
	lastApplied
	preconditions

	// In a built-in type, a field's name tells what it holds.
	builtIn
	reference
	referenceVersion
	labelMap // or a selector of any shape
	labelValue
	expression
	envVar
	subject

	// Of a custom resource's spec, only the shapes that Kubernetes itself defines are known.
	customSpec
	customReference
	customSelector
	customTemplate
	customTemplateMeta
	customLabels
	customValue
)

// child returns the place of an object's field, given whether that holds a string.
func (s *Stripper) child(parent place, key string, isString bool) place {
	key = strings.TrimPrefix(key, "$setElementOrder/") // a strategic merge patch's order of a list
	switch parent {
	case root:
		return s.childOfRoot(key)
	case rootMeta:
		return childOfMetadata(key)
	case labelMap:
		if isString {
			return labelValue
		}
		return childOfBuiltIn(key)
	case builtIn:
		return childOfBuiltIn(key)
	case customLabels:
		return customValue
	}
	switch (step{parent, key}) {
	case step{annotations, corev1.LastAppliedConfigAnnotation}:
		return lastApplied
	case step{preconditions, "resourceVersion"}:
		return ownVersion
	case step{owner, "name"}:
		return reference
	case step{expression, "values"}:
		return labelValue
	case step{envVar, "valueFrom"}:
		return builtIn
	case step{customSpec, "scaleTargetRef"}:
		return customReference
	case step{customReference, "name"}:
		return customValue
	case step{customSpec, "selector"}:
		return customSelector
	case step{customSpec, "template"}:
		return customTemplate
	case step{customTemplate, "metadata"}:
		return customTemplateMeta
	case step{customSelector, "matchLabels"}, step{customTemplateMeta, "labels"}:
		return customLabels
	}
	return opaque
}

type step struct {
	parent place
	key    string
}

func (s *Stripper) childOfRoot(key string) place {
	switch {
	case key == "metadata":
		return rootMeta
	case s.BuiltIn:
		return childOfBuiltIn(key)
	case key == "spec":
		return customSpec
	}
	return opaque
}

func childOfMetadata(key string) place {
	switch key {
	case "name", "generateName":
		return ownName
	case "namespace":
		return ownNamespace
	case "resourceVersion":
		return ownVersion
	case "labels":
		return labelMap
	case "annotations":
		return annotations
	case "ownerReferences":
		return owner
	}
	return opaque
}

func childOfBuiltIn(key string) place {
	switch key {
	case "data", "stringData", "binaryData", "annotations", "auditAnnotations", "managedFields", "parameters", "options",
		"volumeAttributes", "attachmentMetadata", "httpHeaders", "extra", "runAsUserName":
		return opaque
	case "labels", "matchLabels", "selector", "nodeSelector":
		return labelMap
	case "matchExpressions", "matchFields":
		return expression
	case "env":
		return envVar
	case "subjects":
		return subject
	case "preconditions":
		return preconditions
	case "resourceVersion":
		return referenceVersion
	case "name", "namespace", "serviceAccount":
		return reference
	}
	if strings.HasSuffix(key, "Name") {
		return reference
	}
	return builtIn
}
