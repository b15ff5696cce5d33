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
	"github.com/fleetgate/fleetgate/internal/registry/compatkinds"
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

type (
	gateway        = compatkinds.ClusterGateway
	virtualCluster = compatkinds.VirtualCluster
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

func (a *Adapter) gateways() *readOnlyStorage[gateway, *gateway] {
	return &readOnlyStorage[gateway, *gateway]{
		singular: "clustergateway",
		all: func() ([]gateway, error) {
			clusters, err := a.clusters()
			items := make([]gateway, len(clusters))
			for i, c := range clusters {
				items[i] = asGateway(c)
			}
			return items, err
		},
		list: func(items []gateway) runtime.Object { return &compatkinds.ClusterGatewayList{Items: items} },
		Table: registry.Table[*gateway]{
			{Name: "Provider", Cell: func(g *gateway) any { return g.Spec.Provider }},
			{Name: "Credential-Type", Cell: func(g *gateway) any { return cmp.Or(g.Spec.Access.Credential.Type, "<none>") }},
			{Name: "Endpoint-Type", Cell: func(g *gateway) any { return g.Spec.Access.Endpoint.Type }},
			{Name: "Healthy", Kind: "boolean", Cell: func(g *gateway) any { return g.Status.Healthy }},
		},
	}
}

func asGateway(c *clusterv1alpha1.Cluster) gateway {
	summary := c.Summary()
	g := gateway{ObjectMeta: metadata(c, summary)}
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

func (a *Adapter) virtualClusters() *readOnlyStorage[virtualCluster, *virtualCluster] {
	return &readOnlyStorage[virtualCluster, *virtualCluster]{
		singular: "virtualcluster",
		all: func() ([]virtualCluster, error) {
			clusters, err := a.clusters()
			return asVirtualClusters(clusters, a.Hub), err
		},
		list: func(items []virtualCluster) runtime.Object { return &compatkinds.VirtualClusterList{Items: items} },
		Table: registry.Table[*virtualCluster]{
			{Name: "Alias", Cell: func(v *virtualCluster) any { return v.Spec.Alias }},
			{Name: "Credential_Type", Cell: func(v *virtualCluster) any { return v.Spec.CredentialType }},
			{Name: "Endpoint", Cell: func(v *virtualCluster) any { return v.Spec.Endpoint }},
			{Name: "Accepted", Kind: "boolean", Cell: func(v *virtualCluster) any { return v.Spec.Accepted }},
			{Name: "Labels", Cell: func(v *virtualCluster) any {
				own := maps.Clone(v.Labels)
				maps.DeleteFunc(own, func(key, _ string) bool { return strings.HasPrefix(key, GroupName) })
				return labels.Set(own).String()
			}},
			{Name: "Creation_Timestamp", Cell: func(v *virtualCluster) any {
				created, _ := v.CreationTimestamp.MarshalQueryParameter() // RFC 3339, or "" for the hub
				return created
			}},
		},
	}
}

// asVirtualClusters lists the hub, if there is one, and then the newest cluster first.
// KubeVela's clients send all that is for "local" to the hub, so with a hub the name means nothing else.
func asVirtualClusters(clusters []*clusterv1alpha1.Cluster, hasHub bool) []virtualCluster {
	hub := virtualCluster{
		ObjectMeta: metav1.ObjectMeta{Name: local, Labels: map[string]string{controlPlaneLabel: "true"}},
		Spec:       compatkinds.VirtualSpec{Accepted: true, Endpoint: noEndpoint, CredentialType: internalType},
	}
	items := make([]virtualCluster, 0, len(clusters)+1)
	for _, c := range clusters {
		summary := c.Summary()
		v := virtualCluster{ObjectMeta: metadata(c, summary), Spec: compatkinds.VirtualSpec{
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
	slices.SortStableFunc(items, func(a, b virtualCluster) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	if hasHub {
		items = slices.Insert(items, 0, hub)
	}
	return items
}
