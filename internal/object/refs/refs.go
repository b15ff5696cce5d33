// Package refs says where objects hold names, labels and selectors.
//
// Of returns a kind's tree of such fields. Package object follows it to put the fleet's names on,
// package strip to take them off, and package query to read a field selector. One rule makes on and
// off exact inverses: wherever a suffix can come off, a member's value that has an "@" of its own is
// shown with one, and exactly one comes off.
package refs

import (
	"bytes"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Role is what a field holds. The elements of an array have the array's role.
type Role uint8

// The roles of objects and maps.
const (
	// Parent only leads to other fields.
	Parent Role = iota
	// Annotations are the object's own.
	Annotations
	// Labels is a map of labels, or of those that a selector demands.
	Labels
	// SetSelector is a map that selects nothing when it is empty, as a Service's does.
	SetSelector
	// Requirement is one of a selector's expressions.
	Requirement
	// NodeSelectorTerm selects nothing when it has no Requirement.
	NodeSelectorTerm
	// Subject is of a binding. Only a service account is an object: users and groups are no references.
	Subject
	// TypedReference gives the kind of the object beside its TypedName or OwnerName.
	TypedReference
	// FieldSet is the fieldsV1 of managed fields, which knows an element of some lists by its reference.
	FieldSet
)

// The roles of strings.
const (
	// OwnName, OwnNamespace, OwnVersion and NamePrefix are the object's own.
	OwnName Role = iota + FieldSet + 1
	OwnNamespace
	OwnVersion
	NamePrefix
	// LastApplied is kubectl's record of the last apply, which is the object once more.
	LastApplied

	// Name refers to an object whose name cannot hold an "@".
	Name
	// AnyName refers to an object whose name may hold one.
	AnyName
	// TypedName and OwnerName are either of those, depending on their TypedReference.
	TypedName
	OwnerName

	// Namespace and Version belong to a reference.
	Namespace
	Version
	// Derived is no reference and cannot hold an "@", but clients make it from an object's name: a
	// label's value, or the name of a container.
	Derived
	// LabelKey is the key of a Requirement.
	LabelKey
	// SelectorText is a selector that is written as one string.
	SelectorText
)

// IsReference reports whether the view shows the field as NAME@CLUSTER.
func (r Role) IsReference() bool { return Name <= r && r <= OwnerName }

// LosesSuffix reports whether a write takes @CLUSTER off the field.
func (r Role) LosesSuffix() bool {
	return r.IsReference() || r == OwnName || r == OwnNamespace || r == NamePrefix || r == Namespace || r == Derived
}

// HoldsLabels reports whether the field is a map of labels.
func (r Role) HoldsLabels() bool { return r == Labels || r == SetSelector }

// Field is a place in an object. It is immutable. Nil is a place that holds only the user's data.
type Field struct {
	Role     Role
	children map[string]*Field
	// values is the child of every key of a map.
	values *Field
}

// Child returns the field under a key.
func (f *Field) Child(key []byte) *Field {
	switch {
	case f == nil:
		return nil
	case f.values != nil:
		return f.values
	}
	return f.children[string(key)]
}

// At returns the field at a dotted path, and its parent. An index, as in volumes[0], is ignored.
func (f *Field) At(path string) (parent, field *Field) {
	for field = f; field != nil && path != ""; {
		key := path
		if field.Role == Annotations || field.Role.HoldsLabels() { // their keys hold dots
			path = ""
		} else {
			key, path, _ = strings.Cut(path, ".")
			key, _, _ = strings.Cut(key, "[")
		}
		parent, field = field, field.Child([]byte(key))
	}
	return parent, field
}

// InFieldSet reads a key of a FieldSet that describes f. It returns the field that the key leads
// to, or else the reference by which it knows an element of f.
func (f *Field) InFieldSet(key []byte) (child *Field, reference []byte) {
	if name, ok := bytes.CutPrefix(key, []byte("f:")); ok {
		return f.Child(name), nil
	}
	name, isElement := bytes.CutPrefix(key, []byte(ElementKeyStart))
	name, ends := bytes.CutSuffix(name, []byte(ElementKeyEnd))
	if field := f.Child([]byte("name")); isElement && ends && field != nil && field.Role.IsReference() && !bytes.ContainsAny(name, `"\`) {
		return nil, name
	}
	return nil, nil
}

// ElementKeyStart and ElementKeyEnd surround the reference in such a key.
const ElementKeyStart, ElementKeyEnd = `k:{"name":"`, `"}`

// MayHoldReference is a quick test of whether a FieldSet has a list whose elements are known by a reference.
// The only such lists are imagePullSecrets and a service account's secrets.
func MayHoldReference(fieldSet []byte) bool { return bytes.Contains(fieldSet, []byte(`ecrets":{`)) }

// Of returns the fields of a kind. Those of a custom kind are its metadata, and the few shapes that
// Kubernetes defines for a spec.
func Of(kind schema.GroupVersionKind) *Field {
	all := kinds()
	if root := all.builtIn[kind]; root != nil {
		return root
	}
	return all.custom
}

// IsBuiltIn reports whether an API group is served by kube-apiserver itself.
func IsBuiltIn(group string) bool {
	return clientscheme.Scheme.IsGroupRegistered(group) || group == "apiextensions.k8s.io" || group == "apiregistration.k8s.io"
}

// MayHoldSeparator reports whether the names of a type may have an "@" of their own. It is true of
// all but built-in types, since an aggregated API makes its own rules.
func MayHoldSeparator(resource schema.GroupResource) bool {
	switch resource.Group {
	case "rbac.authorization.k8s.io", "certificates.k8s.io", "policy", "events.k8s.io":
		return true
	case "":
		return resource.Resource == "events"
	}
	return !IsBuiltIn(resource.Group)
}

// IsClusterLabel reports whether a key is fleet.ClusterLabel after any number of
// fleet.MemberLabelPrefix. The view shows a member's own such key with one prefix more.
func IsClusterLabel[T string | []byte](key T) bool {
	const n = len(fleet.MemberLabelPrefix)
	for len(key) >= n && string(key[:n]) == fleet.MemberLabelPrefix {
		key = key[n:]
	}
	return string(key) == fleet.ClusterLabel
}

// MemberKey returns a label's key as the member has it.
func MemberKey(key string) string {
	if IsClusterLabel(key) {
		return strings.TrimPrefix(key, fleet.MemberLabelPrefix)
	}
	return key
}
