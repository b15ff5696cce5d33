package server

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/fleetgate/fleetgate/internal/inventory"
	"github.com/fleetgate/fleetgate/internal/inventory/filesource"
	"github.com/fleetgate/fleetgate/internal/inventory/hubsources"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
	"github.com/fleetgate/fleetgate/internal/server/hub"
)

// readSources returns the hub's inventories and the kubeconfig files that the operator named.
func readSources(o *Options, hubConfig *rest.Config) ([]source.Source, error) {
	inventories := o.Inventories
	inventories.Config = hubConfig
	sources, err := hubsources.New(inventories)
	if err != nil || len(o.Members) == 0 {
		return sources, err
	}
	files, err := filesource.New(o.Members)
	if err != nil {
		return nil, err
	}
	return append(sources, files), nil
}

// newSecrets returns the hub's Secrets, or else the gateway's own, and the workers that they need.
func newSecrets(hubConfig, loopback *rest.Config, clusters toolscache.SharedInformer) (inventory.Secrets, []worker, error) {
	if hubConfig != nil {
		secrets, err := hub.NewSecrets(hubConfig, clusters)
		return secrets, nil, err
	}
	core, err := corev1client.NewForConfig(loopback)
	if err != nil {
		return nil, nil, err
	}
	informer := toolscache.NewSharedInformer(
		toolscache.NewListWatchFromClient(core.RESTClient(), "secrets", corev1.NamespaceAll, fields.Everything()), &corev1.Secret{}, 0)
	run := func(ctx context.Context) error {
		informer.RunWithContext(ctx)
		return nil
	}
	return inventory.InformerSecrets{Informer: informer}, []worker{run}, nil
}
