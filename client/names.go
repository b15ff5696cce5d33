package client

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// SplitName splits a name of the fleet view, NAME@CLUSTER, at its last "@". If either part would
// be empty, the whole is the name and cluster is empty.
//
// Some names, such as those of RBAC objects, may hold an "@" of their own, so split only what the
// fleet view returned: an object's name, or a reference in it.
func SplitName(fleetName string) (name, cluster string) {
	at := strings.LastIndex(fleetName, fleet.Separator)
	if at <= 0 || at == len(fleetName)-1 {
		return fleetName, ""
	}
	return fleetName[:at], fleetName[at+1:]
}

// JoinName returns NAME@CLUSTER.
func JoinName(name, cluster string) string { return name + fleet.Separator + cluster }

// checkName admits only what a Cluster can be called, and such a name is one plain path segment.
func checkName(cluster string) error {
	if len(validation.IsDNS1123Label(cluster)) > 0 {
		return fmt.Errorf(`%.100q is not a cluster's name, which has only lower-case letters, digits and inner "-"`, cluster)
	}
	return nil
}

// checkPath refuses dot segments, which would lead out of one cluster's prefix and into another's.
func checkPath(path string) error {
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "." || segment == ".." {
			return fmt.Errorf("the path %.200q has a %q segment; send the resolved path", path, segment)
		}
	}
	return nil
}
