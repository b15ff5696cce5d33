package server

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/fleetgate/fleetgate/internal/inventory"
	"github.com/fleetgate/fleetgate/internal/inventory/filesource"
	"github.com/fleetgate/fleetgate/internal/inventory/hubsources"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/server/hub"
)

// readSources returns the hub's inventories and the kubeconfig files that the operator named.
func (g *Gateway) readSources() ([]source.Source, error) {
	inventories := g.options.Inventories
	inventories.Config = g.hub
	sources, err := hubsources.New(inventories)
	if err != nil || len(g.options.Members) == 0 {
		return sources, err
	}
	files, err := filesource.New(g.options.Members)
	if err != nil {
		return nil, err
	}
	return append(sources, files), nil
}

// wireMembers connects the sources and the stored Clusters to the set of members.
func (g *Gateway) wireMembers(sources []source.Source) (err error) {
	if g.client, err = registry.NewClient(g.config.LoopbackClientConfig); err != nil {
		return err
	}
	secrets, err := g.wireSecrets()
	if err != nil {
		return err
	}

	limits := g.options.Limits
	g.members = member.NewSet(member.Options{MaxInFlight: limits.MemberRequests, MaxConnections: limits.MemberConnections})
	g.clusters = inventory.New(inventory.Options{
		Clusters:        g.client.ClusterInformer(),
		Writer:          g.client.Clusters(),
		Absent:          g.client.AbsentClusterInformer(),
		AbsentWriter:    g.client.AbsentClusters(),
		MaxAbsent:       limits.Clusters,
		Secrets:         secrets,
		DisableStatus:   !g.options.ClusterStatus,
		MetricsInterval: g.options.MetricsInterval,
		Members:         g.members,
		Tunnels:         &g.tunnels,
		Sources:         sources,
		Self:            inventory.Self{Address: g.address, Hosts: g.hosts(), CA: g.authority.Bundle()},
	})
	g.controllers = append(g.controllers, g.client.Run, g.clusters.Run, g.keepKubeconfig)
	g.core = append(g.core, g.tunnels.Run)
	g.leading = append(g.leading, g.clusters.Lead)
	return nil
}

// wireSecrets returns the hub's Secrets, or else the gateway's own.
func (g *Gateway) wireSecrets() (inventory.Secrets, error) {
	if g.hub != nil {
		return hub.NewSecrets(g.hub, g.client.ClusterInformer())
	}
	core, err := corev1client.NewForConfig(g.config.LoopbackClientConfig)
	if err != nil {
		return nil, err
	}
	secrets := toolscache.NewSharedInformer(
		toolscache.NewListWatchFromClient(core.RESTClient(), "secrets", corev1.NamespaceAll, fields.Everything()), &corev1.Secret{}, 0)
	g.controllers = append(g.controllers, func(ctx context.Context) error {
		secrets.RunWithContext(ctx)
		return nil
	})
	return inventory.InformerSecrets{Informer: secrets}, nil
}
