package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// AbsentCluster keeps what users set on a mirror whose cluster has left the fleet. The gateway makes
// it before it deletes the mirror, and deletes it once the cluster is back. Delete it to forget the cluster.
type AbsentCluster struct {
	metav1.TypeMeta `json:",inline"`
	// The labels and annotations are the mirror's.
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the rest of the mirror.
	Spec AbsentClusterSpec `json:"spec"`
}

// AbsentClusterSpec describes the mirror that an AbsentCluster was made from.
type AbsentClusterSpec struct {
	// ClusterName is the name that the mirror had. Another cluster may have it by now.
	ClusterName string `json:"clusterName"`
	// ClusterSpec is the spec that the mirror had.
	ClusterSpec clusterv1alpha1.ClusterSpec `json:"clusterSpec"`
	// MirrorUID is the mirror's metadata.uid.
	MirrorUID types.UID `json:"mirrorUID"`
	// MirrorVersion is the mirror's last metadata.resourceVersion.
	MirrorVersion string `json:"mirrorVersion"`
	// DuplicateOf names the Cluster that the mirror turned out to be a duplicate of, if it did. The
	// mirror then returns only if its entry comes to be a cluster of its own, such as a clone.
	DuplicateOf string `json:"duplicateOf,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// AbsentClusterList is a list of AbsentClusters.
type AbsentClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the AbsentClusters.
	Items []AbsentCluster `json:"items"`
}

// Mirror returns the mirror as it was, without its status. The result shares memory with a.
func (a *AbsentCluster) Mirror() *clusterv1alpha1.Cluster {
	return &clusterv1alpha1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Name: a.Spec.ClusterName, Labels: a.Labels, Annotations: a.Annotations},
		Spec:       a.Spec.ClusterSpec,
	}
}
