package history

import (
	"context"
	"database/sql"
	"encoding/binary"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// A Type is one version of a resource that has been recorded.
type Type struct {
	member.Resource
	id      uint32
	objects *object.Type
}

// GVK returns the kind of the type's objects.
func (t *Type) GVK() schema.GroupVersionKind { return t.objects.GVK }

// IsSecret reports whether a resource's objects are recorded without their content.
func IsSecret(r member.Resource) bool {
	return r.GVR.GroupResource() == schema.GroupResource{Resource: "secrets"}
}

// Clusters returns the resource of the gateway's own Clusters.
func Clusters() member.Resource {
	return member.Resource{GVR: clusterv1alpha1.SchemeGroupVersion.WithResource(clusterv1alpha1.ResourcePluralCluster), Kind: "Cluster"}
}

func newType(id uint32, r member.Resource) *Type {
	r.Verbs = []string{"get", "list"}
	return &Type{Resource: r, id: id, objects: object.NewPassingType(r.GVR.GroupVersion().WithKind(r.Kind))}
}

type storedType struct {
	Group      string `json:"group,omitempty"`
	Version    string `json:"version"`
	Resource   string `json:"resource"`
	Kind       string `json:"kind"`
	Namespaced bool   `json:"namespaced,omitempty"`
}

// A Cluster is one that has been recorded. Another that takes its name is another Cluster. The gateway's own
// objects are in the one whose Identity is zero.
type Cluster struct {
	member.Identity
	// Labels are the last known ones.
	Labels labels.Set `json:"labels,omitempty"`

	id uint32
}

// A Stream is one type in one cluster.
type Stream struct {
	Type    *Type
	Cluster *Cluster
}

func (s Stream) id() int64 { return int64(s.Cluster.id)<<32 | int64(s.Type.id) }

// nameOf returns what an object's row is found by. The rows of a type are in the order of their keys.
func (s Stream) nameOf(key object.Key) []byte {
	return binary.BigEndian.AppendUint32(append(s.Type.prefix(key), 0), s.Cluster.id)
}

func (t *Type) prefix(key object.Key) []byte {
	return append(binary.BigEndian.AppendUint32(make([]byte, 0, len(key)+9), t.id), key...)
}

// splitName undoes nameOf.
func splitName(name []byte) (typ uint32, key object.Key, cluster uint32) {
	if len(name) < 9 {
		return 0, "", 0
	}
	return binary.BigEndian.Uint32(name), object.Key(name[4 : len(name)-5]), binary.BigEndian.Uint32(name[len(name)-4:])
}

// catalog is the types and clusters. One that a Store holds is immutable.
type catalog struct {
	revision int64
	types    map[uint32]*Type
	clusters map[uint32]*Cluster
	// named has the clusters of each name, the oldest first.
	named map[string][]*Cluster
}

func readCatalog(ctx context.Context, r database.Runner, revision int64) (*catalog, error) {
	c := &catalog{revision: revision, types: map[uint32]*Type{}, clusters: map[uint32]*Cluster{}, named: map[string][]*Cluster{}}
	each := func(table string, add func(id uint32, data []byte) error) error {
		return r.Query(ctx, func(rows *sql.Rows) error {
			var id uint32
			var data []byte
			if err := rows.Scan(&id, &data); err != nil {
				return err
			}
			return add(id, data)
		}, "SELECT id, data FROM "+table+" ORDER BY id")
	}
	err := each("history_types", func(id uint32, data []byte) error {
		var t storedType
		err := json.Unmarshal(data, &t)
		c.types[id] = newType(id, member.Resource{GVR: schema.GroupVersionResource{Group: t.Group, Version: t.Version, Resource: t.Resource}, Kind: t.Kind, Namespaced: t.Namespaced})
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, each("history_clusters", func(id uint32, data []byte) error {
		cluster := &Cluster{id: id}
		err := json.Unmarshal(data, cluster)
		c.clusters[id], c.named[cluster.Name] = cluster, append(c.named[cluster.Name], cluster)
		return err
	})
}

// catalogAt returns a catalog that is at least as new as a revision.
func (s *Store) catalogAt(ctx context.Context, r database.Runner, revision int64) (*catalog, error) {
	if c := s.catalog.Load(); c != nil && c.revision == revision {
		return c, nil
	}
	c, err := readCatalog(ctx, r, revision)
	if err == nil {
		s.catalog.Store(c)
	}
	return c, err
}

// Type returns the recorded type that holds a resource's objects in that very version, or nil.
func (c *catalog) Type(r member.Resource) *Type {
	for _, t := range c.types {
		if t.GVR == r.GVR && t.Kind == r.Kind && t.Namespaced == r.Namespaced {
			return t
		}
	}
	return nil
}

// Types returns all that have been recorded at some time, the earliest first.
func (c *catalog) Types() (types []*Type) {
	for _, t := range c.types {
		types = append(types, t)
	}
	slices.SortFunc(types, func(a, b *Type) int { return int(a.id) - int(b.id) })
	return types
}

// Cluster returns the record of a cluster, or nil.
func (c *catalog) Cluster(identity member.Identity) *Cluster {
	for _, cluster := range slices.Backward(c.named[identity.Name]) {
		if cluster.Same(identity) {
			return cluster
		}
	}
	return nil
}
