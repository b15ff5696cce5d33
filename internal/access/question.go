package access

import (
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/member"
)

// Verb is a way to read. None implies another.
type Verb string

// The verbs of a Attributes.
const (
	Get   Verb = "get"
	List  Verb = "list"
	Watch Verb = "watch"
)

// Attributes asks what a caller may read, in the names that members use.
type Attributes struct {
	Caller   user.Info
	Resource member.Resource
	Verb     Verb
	// Namespace is empty for all. For a Namespace that is named in the path, it is that name.
	Namespace string
	// Name is empty unless the request is about one name.
	Name string
	// LabelSelector and FieldSelector are those of a List or Watch, or wider ones.
	LabelSelector, FieldSelector string
	// Gated leaves out the clusters that the hub does not let the caller use. Checker.Gates gives it.
	Gated bool
}

// spansNamespaces reports whether a right in some namespaces gives a part of the answer.
func (q Attributes) spansNamespaces() bool { return q.Resource.Namespaced && q.Namespace == "" }

// isGeneral reports whether the question has no part that most rights ignore.
func (q Attributes) isGeneral() bool {
	return q.LabelSelector == "" && q.FieldSelector == "" && (q.Verb != Get || q.Name == "")
}

// generalized returns the question without its selectors, and a Get without its name.
func (q Attributes) generalized() Attributes {
	if q.LabelSelector, q.FieldSelector = "", ""; q.Verb == Get {
		if q.Name = ""; !q.Resource.Namespaced {
			q.Namespace = ""
		}
	}
	return q
}

// topicKey is equal for a list and the watch that continues it.
type topicKey struct {
	identity        Identity
	resource        schema.GroupVersionResource
	namespaced, get bool
	namespace, name string
	labels, fields  string
	gated           bool
}

func (q Attributes) key() topicKey {
	return topicKey{IdentityOf(q.Caller), q.Resource.GVR, q.Resource.Namespaced, q.Verb == Get, q.Namespace, q.Name, q.LabelSelector, q.FieldSelector, q.Gated}
}

// Identity is equal for two callers only if no member can tell them apart.
type Identity string

// IdentityOf covers the caller's name, UID, groups and extras.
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

// Grant is the part of a question that one member allows. The zero value allows nothing.
type Grant struct {
	// All allows all that was asked for.
	All bool
	// Namespaces are the allowed ones otherwise, sorted. Nobody may change them.
	Namespaces []string
	// BySelectors means that the member allows some of this only to a request that has the question's selectors.
	BySelectors bool

	// beyondRBAC means that the member has an authorizer which cannot list its rules, such as a webhook.
	beyondRBAC bool
}

func (g Grant) empty() bool { return !g.All && len(g.Namespaces) == 0 }

func (g Grant) union(other Grant) Grant {
	if g.All || other.All {
		return Grant{All: true}
	}
	return Grant{Namespaces: sortedSet(g.Namespaces, other.Namespaces)}
}

func (g Grant) equal(other Grant) bool {
	return g.All == other.All && slices.Equal(g.Namespaces, other.Namespaces)
}
