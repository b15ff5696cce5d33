package kubevela

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/controller"
	"github.com/fleetgate/fleetgate/internal/redact"
	"github.com/fleetgate/fleetgate/internal/registry"
)

// These names and values are KubeVela's.
const (
	local               = "local"
	internalType        = clusterv1alpha1.CredentialInternal
	managedType         = clusterv1alpha1.CredentialManagedCluster
	noEndpoint          = "-"
	controlPlaneLabel   = GroupName + "/control-plane"
	credentialTypeLabel = GroupName + "/cluster-credential-type"
)

// clusters returns the informer's own objects, sorted by name.
func (a *Adapter) clusters() ([]*clusterv1alpha1.Cluster, error) {
	if !a.Clusters.HasSynced() {
		return nil, apistatus.Unavailable("the gateway is still reading its list of clusters; try again")
	}
	all := controller.List[*clusterv1alpha1.Cluster](a.Clusters)
	slices.SortFunc(all, func(a, b *clusterv1alpha1.Cluster) int { return strings.Compare(a.Name, b.Name) })
	return all, nil
}

// metadata leaves out annotations, since kubectl keeps a copy of the spec there, proxy login included.
func metadata(c *clusterv1alpha1.Cluster, summary clusterv1alpha1.Summary) metav1.ObjectMeta {
	set := map[string]string{}
	maps.Copy(set, summary.Labels)
	if kind := summary.CredentialType; kind != "" && kind != internalType && kind != managedType {
		set[credentialTypeLabel] = kind
	}
	return metav1.ObjectMeta{Name: c.Name, Labels: set, CreationTimestamp: c.CreationTimestamp, ResourceVersion: c.ResourceVersion}
}

func (a *Adapter) gateways() *readOnlyStorage[ClusterGateway, *ClusterGateway] {
	return &readOnlyStorage[ClusterGateway, *ClusterGateway]{
		singular: "clustergateway",
		all: func() ([]ClusterGateway, error) {
			clusters, err := a.clusters()
			items := make([]ClusterGateway, len(clusters))
			for i, c := range clusters {
				items[i] = asGateway(c)
			}
			return items, err
		},
		list: func(items []ClusterGateway) runtime.Object { return &ClusterGatewayList{Items: items} },
		Table: registry.Table[*ClusterGateway]{
			{Name: "Provider", Cell: func(g *ClusterGateway) any { return g.Spec.Provider }},
			{Name: "Credential-Type", Cell: func(g *ClusterGateway) any { return cmp.Or(g.Spec.Access.Credential.Type, "<none>") }},
			{Name: "Endpoint-Type", Cell: func(g *ClusterGateway) any { return g.Spec.Access.Endpoint.Type }},
			{Name: "Healthy", Kind: "boolean", Cell: func(g *ClusterGateway) any { return g.Status.Healthy }},
		},
	}
}

func asGateway(c *clusterv1alpha1.Cluster) ClusterGateway {
	summary := c.Summary()
	g := ClusterGateway{ObjectMeta: metadata(c, summary)}
	g.Spec.Provider = c.Spec.Provider
	access := &g.Spec.Access
	access.Credential.Type, access.Endpoint.Type = summary.CredentialType, "Const"
	access.Endpoint.Const.Address, access.Endpoint.Const.Insecure = redact.Address(c.Spec.APIEndpoint), c.Spec.InsecureSkipTLSVerification
	g.Status.Healthy = summary.Ready
	if !summary.Ready {
		g.Status.HealthyReason = "Unknown:not checked yet"
		if ready := meta.FindStatusCondition(c.Status.Conditions, clusterv1alpha1.ClusterConditionReady); ready != nil {
			g.Status.HealthyReason = "Unknown:" + ready.Reason + ": " + redact.Text(ready.Message)
		}
	}
	return g
}

func (a *Adapter) virtualClusters() *readOnlyStorage[VirtualCluster, *VirtualCluster] {
	return &readOnlyStorage[VirtualCluster, *VirtualCluster]{
		singular: "virtualcluster",
		all: func() ([]VirtualCluster, error) {
			clusters, err := a.clusters()
			return asVirtualClusters(clusters, a.Hub), err
		},
		list: func(items []VirtualCluster) runtime.Object { return &VirtualClusterList{Items: items} },
		Table: registry.Table[*VirtualCluster]{
			{Name: "Alias", Cell: func(v *VirtualCluster) any { return v.Spec.Alias }},
			{Name: "Credential_Type", Cell: func(v *VirtualCluster) any { return v.Spec.CredentialType }},
			{Name: "Endpoint", Cell: func(v *VirtualCluster) any { return v.Spec.Endpoint }},
			{Name: "Accepted", Kind: "boolean", Cell: func(v *VirtualCluster) any { return v.Spec.Accepted }},
			{Name: "Labels", Cell: func(v *VirtualCluster) any {
				own := maps.Clone(v.Labels)
				maps.DeleteFunc(own, func(key, _ string) bool { return strings.HasPrefix(key, GroupName) })
				return labels.Set(own).String()
			}},
			{Name: "Creation_Timestamp", Cell: func(v *VirtualCluster) any {
				created, _ := v.CreationTimestamp.MarshalQueryParameter() // RFC 3339, or "" for the hub
				return created
			}},
		},
	}
}

// asVirtualClusters lists the hub, if there is one, and then the newest cluster first.
// KubeVela's clients send all that is for "local" to the hub, so with a hub the name means nothing else.
func asVirtualClusters(clusters []*clusterv1alpha1.Cluster, hasHub bool) []VirtualCluster {
	hub := VirtualCluster{
		ObjectMeta: metav1.ObjectMeta{Name: local, Labels: map[string]string{controlPlaneLabel: "true"}},
		Spec:       virtualSpec{Accepted: true, Endpoint: noEndpoint, CredentialType: internalType},
	}
	items := make([]VirtualCluster, 0, len(clusters)+1)
	for _, c := range clusters {
		summary := c.Summary()
		v := VirtualCluster{ObjectMeta: metadata(c, summary), Spec: virtualSpec{
			Alias: summary.Alias, Accepted: summary.Accepted, Endpoint: noEndpoint, CredentialType: summary.CredentialType,
		}}
		if summary.CredentialType != internalType && summary.CredentialType != managedType {
			v.Spec.Endpoint = cmp.Or(redact.Address(c.Spec.APIEndpoint), noEndpoint)
		}
		namesHub := hasHub && c.Name == local
		v.Labels[controlPlaneLabel] = strconv.FormatBool(namesHub)
		if !namesHub {
			items = append(items, v)
		} else if summary.CredentialType == internalType {
			hub = v
		}
	}
	slices.SortStableFunc(items, func(a, b VirtualCluster) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	if hasHub {
		items = slices.Insert(items, 0, hub)
	}
	return items
}
