package object

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/client"
)

// Names reads the names that a client sends about one type.
type Names struct {
	// Resource is the type.
	Resource schema.GroupResource
	// Plain means that the names are the members' own, and none holds a cluster.
	Plain bool
	// IsCluster reports whether a cluster is in the fleet.
	IsCluster func(name string) bool
}

// Split takes the cluster off an object's own name; a bare name has none. What follows the last
// "@" is a cluster, even an unknown one, except in the types whose own names may hold an "@".
func (n Names) Split(name string) (bare, cluster string) {
	if n.Plain || n.MayHoldSeparator() {
		return n.SplitKnown(name)
	}
	return Split(name)
}

// SplitPlace takes the cluster off the name of a namespace or a node, which has no "@" of its own.
func (n Names) SplitPlace(name string) (bare, cluster string) {
	if n.Plain {
		return name, ""
	}
	return Split(name)
}

// MayHoldSeparator reports whether a member accepts an "@" in the type's names.
func (n Names) MayHoldSeparator() bool {
	return n.Resource.Group == "rbac.authorization.k8s.io" || n.Resource.Group == "certificates.k8s.io"
}

// SplitKnown takes the cluster off a value that may be a name, if that cluster is in the fleet.
func (n Names) SplitKnown(value string) (bare, cluster string) {
	if bare, cluster := Split(value); cluster != "" && !n.Plain && n.IsCluster(cluster) {
		return bare, cluster
	}
	return value, ""
}

// Split splits NAME@CLUSTER at the last "@". If either part would be empty, the name is bare.
func Split(name string) (bare, cluster string) { return client.SplitName(name) }

// Join returns NAME@CLUSTER.
func Join(name, cluster string) string { return client.JoinName(name, cluster) }
