package access

import (
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/member"
)

// Verb is a way to read. The right to one verb never implies the right to another.
type Verb string

// The verbs that a Check can be about.
const (
	Get   Verb = "get"
	List  Verb = "list"
	Watch Verb = "watch"
)

// Attributes describe a read that is to be authorized. Names are those that the members use, without a cluster suffix.
type Attributes struct {
	Caller   user.Info
	Resource member.Resource
	Verb     Verb
	// Namespace is empty for all namespaces. For a request that names a Namespace object in its path, it is that name.
	Namespace string
	// Name is empty unless the request is about one name.
	Name string
	// LabelSelector and FieldSelector are those of a List or Watch, or wider ones.
	LabelSelector, FieldSelector string
	// AskHub leaves out the clusters that the hub does not let the caller use. Set it to the result of Checker.AsksHub.
	AskHub bool
}

// spansNamespaces reports whether the read covers all namespaces, so that a right in some of them allows a part of it.
func (a Attributes) spansNamespaces() bool { return a.Resource.Namespaced && a.Namespace == "" }

// isGeneral reports whether generalized would have no selector or name to remove.
func (a Attributes) isGeneral() bool {
	return a.LabelSelector == "" && a.FieldSelector == "" && (a.Verb != Get || a.Name == "")
}

// generalized returns the attributes without selectors and, for a Get, without the name. Most rights
// depend on neither, so many requests can share the decisions about the result.
func (a Attributes) generalized() Attributes {
	a.LabelSelector, a.FieldSelector = "", ""
	if a.Verb == Get {
		a.Name = ""
		if !a.Resource.Namespaced {
			a.Namespace = ""
		}
	}
	return a
}

// attributesKey identifies a decisionSet. A list and the watch that continues it have the same key.
type attributesKey struct {
	identity        Identity
	resource        schema.GroupVersionResource
	namespaced, get bool
	namespace, name string
	labels, fields  string
	askHub          bool
}

func (a Attributes) key() attributesKey {
	return attributesKey{IdentityOf(a.Caller), a.Resource.GVR, a.Resource.Namespaced, a.Verb == Get, a.Namespace, a.Name, a.LabelSelector, a.FieldSelector, a.AskHub}
}

// Identity is equal for two callers only if no member can tell them apart.
type Identity string

// IdentityOf returns the Identity of the caller's name, UID, groups and extras.
func IdentityOf(caller user.Info) Identity {
	text := appendStrings(make([]byte, 0, 256), caller.GetName(), caller.GetUID())
	text = appendStrings(text, caller.GetGroups()...)
	if member.IsStored(caller) {
		text = append(text, '!')
	}
	if extra := caller.GetExtra(); len(extra) > 0 {
		for _, key := range slices.Sorted(maps.Keys(extra)) {
			text = appendStrings(appendStrings(text, key), extra[key]...)
		}
	}
	return Identity(text)
}

// appendStrings writes each length first, so that no two lists give the same bytes.
func appendStrings(dst []byte, list ...string) []byte {
	for _, s := range list {
		dst = append(append(strconv.AppendInt(dst, int64(len(s)), 10), ':'), s...)
	}
	return append(dst, ';')
}
