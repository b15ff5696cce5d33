package inventory

import (
	"encoding/json"
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

// entryKey identifies an entry among all sources. With no source, id is the UID of a Cluster that mirrors nothing.
type entryKey struct{ source, id string }

func (k entryKey) String() string { return k.source + ":" + k.id }

// identity is the content of fleet.IdentityAnnotation.
type identity struct {
	fleet.Identity
	// FormerUID is the UID before the last rebuild. If another entry shows it, that was no rebuild.
	FormerUID string `json:"formerUID,omitempty"`
	// Unanswered is true until the cluster has answered at the address. Until then the mirror does not serve.
	Unanswered bool `json:"unanswered,omitempty"`
	// EntryName is the name of the entry that the cluster is named after.
	EntryName string `json:"entryName,omitempty"`
	// Origin is that entry, while one of its duplicates stands in for it.
	Origin string `json:"origin,omitempty"`
	// OriginAddress is the address that it had.
	OriginAddress string `json:"originAddress,omitempty"`
	// Absorbed are the AbsentClusters that the mirror makes obsolete, as version returns them. One is
	// deleted only once it is listed here: that write fails any deletion of the mirror that counted on it.
	Absorbed []string `json:"absorbed,omitempty"`
}

// marks are what ties a mirror to an entry and to a cluster.
type marks struct {
	key entryKey
	identity
	// unmarked is true for a mirror that was stored without an identity, as those of format 1 are.
	unmarked bool
}

// marksOf reads the marks of a mirror. What an edit has dropped is taken from last, which may be nil.
func marksOf(c *clusterv1alpha1.Cluster, last *marks) (m marks, isMirror bool) {
	sourceName, ok := strings.CutSuffix(c.Annotations[fleet.MirrorAnnotation], "/"+c.Name)
	m.key = entryKey{sourceName, c.Annotations[fleet.EntryAnnotation]}
	if !ok || m.key.source == "" || m.key.id == "" {
		if last == nil {
			return marks{}, false
		}
		m.key = last.key
	}
	switch {
	case json.Unmarshal([]byte(c.Annotations[fleet.IdentityAnnotation]), &m.identity) == nil:
	case last != nil:
		m.identity, m.unmarked = last.identity, last.unmarked
	default:
		m.identity = identity{Identity: fleet.Identity{Address: fleet.Address(c.Spec.APIEndpoint, c.Spec.ProxyURL)}, Unanswered: true}
		m.unmarked = true
	}
	return m, true
}

// writeTo puts the marks on a mirror.
func (m marks) writeTo(mirror *metav1.ObjectMeta) {
	metav1.SetMetaDataLabel(mirror, fleet.SourceLabel, m.key.source)
	metav1.SetMetaDataAnnotation(mirror, fleet.MirrorAnnotation, m.key.source+"/"+mirror.Name)
	metav1.SetMetaDataAnnotation(mirror, fleet.EntryAnnotation, m.key.id)
	if !m.unmarked {
		text, _ := json.Marshal(m.identity) // strings always encode
		metav1.SetMetaDataAnnotation(mirror, fleet.IdentityAnnotation, string(text))
	}
}

// record is what the registry holds of one cluster of a source: its mirror, or its AbsentCluster.
type record struct {
	marks
	cluster *clusterv1alpha1.Cluster
	absent  *fleetv1.AbsentCluster // nil for a mirror

	// group is the cluster that the record stands for, or nil if that is not in the fleet.
	group *group
	// extraOf is set on a further mirror of a cluster that has another record.
	extraOf *group
	// saved is the AbsentCluster that was made from this mirror, if any.
	saved *fleetv1.AbsentCluster
}

func (r *record) isMirror() bool { return r.absent == nil }

// superseded reports whether r was given up for another record of the same cluster.
func (r *record) superseded() bool { return r.absent != nil && r.absent.Spec.DuplicateOf != "" }

// known reports whether the cluster has ever answered.
func (r *record) known() bool { return r.UID != "" || !r.Unanswered }

// namedAfter returns the cluster's own entry, for which another may stand in.
func (r *record) namedAfter() entryKey {
	if sourceName, id, standsIn := strings.Cut(r.Origin, ":"); standsIn {
		return entryKey{sourceName, id}
	}
	return r.key
}

func (r *record) terminating() bool { return r.cluster.DeletionTimestamp != nil }

// movedWith reports whether r, which may be nil, is the mirror of c, and c shows its UID at whatever address.
func (r *record) movedWith(c *candidate) bool {
	return r != nil && r == c.mirror && c.shown() && c.UID == r.UID
}

// version changes with each save of an AbsentCluster, and unlike its resourceVersion survives a restore.
func version(a *fleetv1.AbsentCluster) string { return a.Name + "/" + a.Spec.MirrorVersion }

// asAbsent returns the AbsentCluster for the mirror c of r, as an update of any that was saved before.
func (r *record) asAbsent(c *clusterv1alpha1.Cluster) *fleetv1.AbsentCluster {
	const suffix = 8
	meta := metav1.ObjectMeta{Name: c.Name, Labels: maps.Clone(c.Labels), Annotations: maps.Clone(c.Annotations)}
	r.writeTo(&meta)
	meta.Name += "-" + string(c.UID[:min(suffix, len(c.UID))])
	a := &fleetv1.AbsentCluster{ObjectMeta: meta, Spec: fleetv1.AbsentClusterSpec{
		ClusterName: c.Name, ClusterSpec: c.Spec, MirrorUID: c.UID, MirrorVersion: c.ResourceVersion,
	}}
	if r.extraOf != nil {
		a.Spec.DuplicateOf = r.extraOf.name
	}
	if r.saved != nil {
		a.UID, a.ResourceVersion = r.saved.UID, r.saved.ResourceVersion
	}
	return a
}
