package server

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory"
	"github.com/fleetgate/fleetgate/internal/inventory/filesource"
	"github.com/fleetgate/fleetgate/internal/inventory/hubsources"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
	"github.com/fleetgate/fleetgate/internal/kubeconfig"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/server/hub"
)

// readSources returns the hub's inventories and the kubeconfig files that the operator named.
func readSources(o *Options, hubConfig *rest.Config, logins *kubeconfig.Logins, velaSplit *hubsources.KubeVelaSplit) ([]source.Source, error) {
	inventories := o.Inventories
	inventories.Config, inventories.KubeVelaSplit = hubConfig, velaSplit
	sources, err := hubsources.New(inventories)
	if err != nil || len(o.Members) == 0 {
		return sources, err
	}
	files, err := filesource.New(o.Members, logins)
	if err != nil {
		return nil, err
	}
	return append(sources, files), nil
}

// newSecrets returns the hub's Secrets, or else the gateway's own.
func newSecrets(hubConfig, loopback *rest.Config, clusters toolscache.SharedInformer) (inventory.Secrets, error) {
	if hubConfig != nil {
		return hub.NewSecrets(hubConfig, clusters)
	}
	core, err := corev1client.NewForConfig(loopback)
	if err != nil {
		return nil, err
	}
	all := toolscache.NewListWatchFromClient(core.RESTClient(), "secrets", corev1.NamespaceAll, fields.Everything())
	return inventory.InformerSecrets{Informer: toolscache.NewSharedInformer(all, &corev1.Secret{}, 0)}, nil
}

// hubInFleet returns the function that finds the fleet's member for the hub: that of the inventory local, or else one at the same address.
func hubInFleet(hubConfig *rest.Config, members *member.Set, directory *inventory.Directory) func() *member.Member {
	address := fleet.Address(hubConfig.Host, "")
	return func() *member.Member {
		if local := directory.Listing().Entries[fleet.LocalCluster]; local != nil {
			m, _ := members.Get(local.Cluster)
			return m
		}
		for _, m := range members.List() {
			if fleet.Address(m.State().Cluster.Spec.APIEndpoint, "") == address {
				return m
			}
		}
		return nil
	}
}
