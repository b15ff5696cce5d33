package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// A type's file is a log. It starts with a frameType, and each save appends what has changed. The changes to one cluster
// are frames from a frameCluster to a framePositions, and count only if that is there. So a file that is cut off at
// any byte still holds, for each cluster, objects together with a version from which their watch can go on.
const (
	frameType       frameKind = 't' // a savedType
	frameDictionary frameKind = 'd' // the next of the type's dictionaries
	frameSave       frameKind = 's' // a savedMoment
	frameCluster    frameKind = 'c' // a savedCluster
	frameDeleted    frameKind = 'x' // the key of an object that is gone, or is about to be replaced
	frameObjects    frameKind = 'o' // a batch of an object.Exporter
	framePositions  frameKind = 'p' // cache.Positions; without any, the cluster is no longer in the file

	typeFileSuffix = ".objects"
)

type savedType struct {
	Group      string   `json:"group"`
	Version    string   `json:"version"`
	Resource   string   `json:"resource"`
	Kind       string   `json:"kind"`
	Namespaced bool     `json:"namespaced"`
	Verbs      []string `json:"verbs"`
	// Rules are those of the object.Type.
	Rules uint64 `json:"rules,string"`
}

func (s savedType) resource() member.Resource {
	return member.Resource{GVR: schema.GroupVersionResource{Group: s.Group, Version: s.Version, Resource: s.Resource}, Kind: s.Kind, Namespaced: s.Namespaced, Verbs: s.Verbs}
}

// savedMoment ends a save: all that comes before it was current at that time.
type savedMoment struct {
	Time   time.Time    `json:"time"`
	Demand cache.Demand `json:"demand"`
	// Columns are those of some cluster's table. They serve the clusters that have no object to take theirs from.
	Columns json.RawMessage `json:"columns,omitempty"`
}

type savedCluster struct {
	Name string `json:"name"`
	// Member is the ID of the member.
	Member string `json:"member"`
}

// fileName returns the name of a type's file. Members name the types, so only a hash of all that goes into the path as it is.
func fileName(r member.Resource) string {
	plain := []byte(r.GVR.Resource + "." + cmp.Or(r.GVR.Group, "core"))
	for i, c := range plain {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && (c != '.' || i == 0) {
			plain[i] = '-'
		}
	}
	return fmt.Sprintf("%.80s-%.8x%s", plain, sha256.Sum256(fmt.Appendf(nil, "%q %q %t", r.GVR, r.Kind, r.Namespaced)), typeFileSuffix)
}

// isSecret reports whether a type's objects must never reach the disk.
func isSecret(r member.Resource) bool { return r.GVR.Group == "" && r.GVR.Resource == "secrets" }
