package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ResourceRegistry keeps some resource types of some clusters cached. Registries add up.
type ResourceRegistry struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec selects the clusters and the types.
	Spec ResourceRegistrySpec `json:"spec,omitempty"`
	// Status reports how far each selected cluster is synced.
	Status ResourceRegistryStatus `json:"status,omitempty"`
}

// ResourceRegistrySpec selects clusters and resource types.
type ResourceRegistrySpec struct {
	// TargetCluster selects the clusters. Empty means all.
	// +optional
	TargetCluster ClusterAffinity `json:"targetCluster"`
	// ResourceSelectors name the types.
	// +optional
	// +listType=atomic
	ResourceSelectors []ResourceSelector `json:"resourceSelectors"`
	// BackendStore describes an outside index. The gateway stores the field and writes to no index.
	BackendStore *BackendStoreConfig `json:"backendStore,omitempty"`
}

// ClusterAffinity selects the clusters that pass all of its parts.
type ClusterAffinity struct {
	// LabelSelector tests the Cluster's labels.
	LabelSelector *metav1.LabelSelector `json:"labelSelector,omitempty"`
	// FieldSelector tests the Cluster's provider, region and zones.
	FieldSelector *FieldSelector `json:"fieldSelector,omitempty"`
	// ClusterNames, unless empty, are the only clusters that can be selected.
	// +listType=atomic
	ClusterNames []string `json:"clusterNames,omitempty"`
	// ExcludeClusters are never selected.
	// +listType=atomic
	ExcludeClusters []string `json:"exclude,omitempty"`
}

// FieldSelector tests fields of a Cluster's spec.
type FieldSelector struct {
	// MatchExpressions must all hold. The keys are provider, region and zone; the operators are In and NotIn.
	// +listType=atomic
	MatchExpressions []corev1.NodeSelectorRequirement `json:"matchExpressions,omitempty"`
}

// ResourceSelector names one resource type.
type ResourceSelector struct {
	// APIVersion is the type's group and version, such as apps/v1.
	APIVersion string `json:"apiVersion"`
	// Kind is the type's kind, such as Deployment.
	Kind string `json:"kind"`
	// Namespace limits the selector to one namespace. Empty means all.
	Namespace string `json:"namespace,omitempty"`
}

// BackendStoreConfig describes an outside index.
type BackendStoreConfig struct {
	// OpenSearch describes an OpenSearch service.
	OpenSearch *OpenSearchConfig `json:"openSearch,omitempty"`
}

// OpenSearchConfig describes an OpenSearch service.
type OpenSearchConfig struct {
	// Addresses are its http or https URLs.
	// +listType=atomic
	Addresses []string `json:"addresses"`
	// SecretRef names the Secret with its username and password.
	// +optional
	SecretRef clusterv1alpha1.LocalSecretReference `json:"secretRef"`
}

// ResourceRegistryStatus reports how far a registry's clusters are synced.
type ResourceRegistryStatus struct {
	// Conditions sum up the clusters.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Clusters has one entry for each selected cluster.
	// +listType=atomic
	Clusters []ClusterSync `json:"clusters,omitempty"`
}

// ClusterSync is the state of a registry's types in one cluster.
type ClusterSync struct {
	// Name is the cluster's name.
	Name string `json:"name"`
	// Resources has one entry for each resource selector.
	// +listType=atomic
	Resources []ResourceSync `json:"resources,omitempty"`
}

// ResourceSync is the state of one resource selector in one cluster.
type ResourceSync struct {
	// APIVersion repeats the selector's.
	APIVersion string `json:"apiVersion"`
	// Kind repeats the selector's.
	Kind string `json:"kind"`
	// Namespace repeats the selector's.
	Namespace string `json:"namespace,omitempty"`
	// State is one word for how current the cached objects are.
	State string `json:"state"`
	// Message gives the cause when they are not current.
	Message string `json:"message,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ResourceRegistryList is a list of ResourceRegistries.
type ResourceRegistryList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the ResourceRegistries.
	Items []ResourceRegistry `json:"items"`
}
