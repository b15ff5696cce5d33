package server

import "github.com/fleetgate/fleetgate/internal/compat/kubevela"

// kubeVela returns the adapter for KubeVela's routes. The members must be wired.
func (g *Gateway) kubeVela() *kubevela.Adapter {
	return kubevela.New(kubevela.Options{
		Clusters:       g.client.ClusterInformer(),
		Hub:            g.hub != nil,
		SharedIdentity: g.options.Hub.SharedIdentity,
	})
}
