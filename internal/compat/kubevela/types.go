package kubevela

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const modelPrefix = "dev.oam.core.cluster.v1alpha1."

// Specs and statuses hold no pointer, slice or map, so assigning one copies it deeply.
// None has a field that could carry a credential.

// ClusterGateway is a Cluster in the shape of KubeVela's gateway.
type ClusterGateway struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   gatewaySpec   `json:"spec"`
	Status gatewayStatus `json:"status"`
}

type gatewaySpec struct {
	Provider string `json:"provider"`
	Access   struct {
		Endpoint struct {
			Type  string `json:"type"`
			Const struct {
				Address  string `json:"address"`
				Insecure bool   `json:"insecure,omitempty"`
			} `json:"const"`
		} `json:"endpoint"`
		Credential struct {
			Type string `json:"type"`
		} `json:"credential"`
	} `json:"access"`
}

type gatewayStatus struct {
	Healthy       bool   `json:"healthy"`
	HealthyReason string `json:"healthyReason,omitempty"`
}

// ClusterGatewayList is a list of ClusterGateways.
type ClusterGatewayList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ClusterGateway `json:"items"`
}

// ClusterGatewayProxyOptions is the kind under which discovery lists clustergateways/proxy.
type ClusterGatewayProxyOptions struct {
	metav1.TypeMeta `json:",inline"`
}

// VirtualCluster is a Cluster, or the hub, in the shape of KubeVela's unified view.
type VirtualCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec virtualSpec `json:"spec"`
}

type virtualSpec struct {
	Alias          string `json:"alias,omitempty"`
	Accepted       bool   `json:"accepted"`
	Endpoint       string `json:"endpoint,omitempty"`
	CredentialType string `json:"credential-type,omitempty"`
}

// VirtualClusterList is a list of VirtualClusters.
type VirtualClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []VirtualCluster `json:"items"`
}

func (in *ClusterGateway) DeepCopyObject() runtime.Object {
	out := *in
	in.DeepCopyInto(&out.ObjectMeta)
	return &out
}

func (in *VirtualCluster) DeepCopyObject() runtime.Object {
	out := *in
	in.DeepCopyInto(&out.ObjectMeta)
	return &out
}

func (in *ClusterGatewayProxyOptions) DeepCopyObject() runtime.Object { return new(*in) }

func (in *ClusterGatewayList) DeepCopyObject() runtime.Object {
	return &ClusterGatewayList{TypeMeta: in.TypeMeta, ListMeta: *in.DeepCopy(), Items: copyItems(in.Items)}
}

func (in *VirtualClusterList) DeepCopyObject() runtime.Object {
	return &VirtualClusterList{TypeMeta: in.TypeMeta, ListMeta: *in.DeepCopy(), Items: copyItems(in.Items)}
}

// item is a pointer to T, one of the two served kinds.
type item[T any] interface {
	*T
	runtime.Object
	metav1.Object
}

func copyItems[T any, P item[T]](items []T) []T {
	out := make([]T, len(items))
	for i := range items {
		out[i] = *P(&items[i]).DeepCopyObject().(P)
	}
	return out
}

// These name the kinds' schemas in OpenAPI.

func (ClusterGateway) OpenAPIModelName() string     { return modelPrefix + "ClusterGateway" }
func (ClusterGatewayList) OpenAPIModelName() string { return modelPrefix + "ClusterGatewayList" }
func (ClusterGatewayProxyOptions) OpenAPIModelName() string {
	return modelPrefix + "ClusterGatewayProxyOptions"
}
func (VirtualCluster) OpenAPIModelName() string     { return modelPrefix + "VirtualCluster" }
func (VirtualClusterList) OpenAPIModelName() string { return modelPrefix + "VirtualClusterList" }
