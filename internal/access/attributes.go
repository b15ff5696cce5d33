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

func (a Attributes) hasSelectors() bool { return a.LabelSelector != "" || a.FieldSelector != "" }

func (a Attributes) withoutSelectors() Attributes {
	a.LabelSelector, a.FieldSelector = "", ""
	return a
}

// question is what an access review asks, but for the namespace.
type question struct {
	verb                 Verb
	resource             schema.GroupVersionResource
	name, labels, fields string
}

func (a Attributes) question(verb Verb) question {
	return question{verb, a.Resource.GVR, a.Name, a.LabelSelector, a.FieldSelector}
}

// attributesKey is equal for a caller's requests that get the same decisions.
type attributesKey struct {
	question
	namespace          string
	namespaced, askHub bool
}

func (a Attributes) key(verb Verb) attributesKey {
	return attributesKey{a.question(verb), a.Namespace, a.Resource.Namespaced, a.AskHub}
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
