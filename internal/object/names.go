package object

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Names reads the names that a client sends about one type.
type Names struct {
	// Resource is the type.
	Resource schema.GroupResource
	// IsCluster reports whether a cluster is in the fleet.
	IsCluster func(name string) bool
}

// Split takes the cluster off an object's own name; a bare name has none. What follows the last
// "@" is a cluster, even an unknown one, except in the types whose own names may hold an "@".
func (n Names) Split(name string) (bare, cluster string) {
	if n.MayHoldSeparator() {
		return n.SplitKnown(name)
	}
	return Split(name)
}

// MayHoldSeparator reports whether a member accepts an "@" in the type's names.
func (n Names) MayHoldSeparator() bool {
	return n.Resource.Group == "rbac.authorization.k8s.io" || n.Resource.Group == "certificates.k8s.io"
}

// SplitKnown takes the cluster off a value that may be a name, if that cluster is in the fleet.
func (n Names) SplitKnown(value string) (bare, cluster string) {
	if bare, cluster := Split(value); cluster != "" && n.IsCluster(cluster) {
		return bare, cluster
	}
	return value, ""
}

// Split splits NAME@CLUSTER at the last "@". If either part would be empty, the name is bare.
func Split(name string) (bare, cluster string) {
	at := strings.LastIndex(name, fleet.Separator)
	if at <= 0 || at == len(name)-1 {
		return name, ""
	}
	return name[:at], name[at+1:]
}

// Join returns NAME@CLUSTER.
func Join(name, cluster string) string { return name + fleet.Separator + cluster }
