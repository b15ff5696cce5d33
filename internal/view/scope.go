package view

import (
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// A Scope is the part of the fleet that a request is about, and how it is shown. The zero value is
// all clusters, read-only, with objects named NAME@CLUSTER.
type Scope struct {
	// Clusters selects clusters by their labels. A key's "/" may be written as "_". Nil means all.
	Clusters labels.Selector
	// Naming is object.Qualified, or else object.Unchanged or object.Annotated. Under those two, no
	// name holds a cluster, and a list can have several objects of one name.
	Naming object.Naming
	Source Source
	Intent Intent
	// At, if set, shows the fleet as it was then, from the history. Such a scope can only get and list.
	At time.Time

	// Writable allows changes. A selector then leaves out the clusters that match it only for lack of a label.
	Writable bool
	// Strict asks for an error in place of an incomplete answer.
	Strict bool
	// LastKnown asks for a cluster's last known objects, even where the request is about no other cluster.
	LastKnown bool
	// KeepsBareNames is for a caller whose Intent is not known, and who may look in a list for the bare name that it selects.
	KeepsBareNames bool
	// NeedsOne says that the caller cannot use NAME@*, whatever its Intent, so that no message advises it.
	NeedsOne bool

	// Host is the address under which the caller knows the gateway. It appears in advice.
	Host string
}

// hasFleetNames reports whether names can hold a cluster.
func (s *Scope) hasFleetNames() bool { return s.Naming == object.Qualified }

func (s *Scope) isPast() bool { return !s.At.IsZero() }

// needsWhole reports whether a request must fail rather than be answered around a gap.
func (s *Scope) needsWhole() bool { return s.Strict || s.Intent.decides() }

// Source says where objects are read from.
type Source uint8

const (
	// Automatic reads the cache wherever that gives a right answer, and the members otherwise.
	Automatic Source = iota
	// Live always reads the members.
	Live
	// Registered limits the scope to the clusters and namespaces for which ResourceRegistries keep the type.
	Registered
)

// Intent says what the caller will do with an answer. It guards against accidents, and is no access control.
type Intent uint8

const (
	// Show only displays the answer, so an answer with named gaps will do.
	Show Intent = iota
	// Decide draws a conclusion from it. The request reads the members themselves, because the cache
	// learns only after some seconds that one has fallen silent, and it fails on any gap.
	Decide
	// Await is Decide for a caller that reads until an object has some state, or is gone. A cluster
	// that does not exist is an error, since it would look like a deletion.
	Await
	// Act is Decide for a caller that goes on to change or enter what it finds. It must name its clusters.
	Act
	// Apply is Act for a caller that writes a manifest over what it finds.
	Apply
)

func (i Intent) decides() bool { return i != Show }

// Acts reports whether the caller goes on to change or enter what it finds.
func (i Intent) Acts() bool { return i == Act || i == Apply }

// A Query says which objects a request is about, in the caller's own words. Names and selectors
// may hold clusters, as in web@east.
type Query struct {
	Resource schema.GroupVersionResource
	// Namespace is empty for all namespaces, and for a type that has none.
	Namespace, Name string
	// Cluster limits the request to one cluster. It is for scopes whose names cannot do that.
	Cluster string

	// The rest is for List and Watch.
	LabelSelector, FieldSelector string
	query.Search

	// Parameters are those of the request's URL. An aggregated API gets the ones that mean nothing to the view.
	Parameters url.Values
}
