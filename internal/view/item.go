package view

import (
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// An Item is one object of an answer, and how the request's scope shows it. It points to the stored
// object and copies nothing; a face encodes it.
type Item struct {
	// Object is the member's own.
	Object *object.Object
	Style  object.Style
	// Stale means that the object is the last known one of a cluster among the gaps.
	Stale bool

	cluster *store.Cluster
}

// Cluster returns the name of the object's cluster.
func (i Item) Cluster() string { return i.Object.Origin().Cluster }

// ClusterLabels returns the labels that the object's cluster has now. The caller must not change them.
func (i Item) ClusterLabels() labels.Set { return i.cluster.Labels() }

// Row returns the item as a query takes it.
func (i Item) Row() query.Row {
	return query.Row{Object: i.Object, ClusterLabels: i.ClusterLabels(), Version: i.Style.Version}
}

// JSON returns the whole object as the scope shows it.
func (i Item) JSON() []byte {
	var u object.Unpacked
	u.Unpack(i.Object)
	return u.AppendObject(nil, i.Style)
}
