package registry

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
)

// A Kind reads and writes the objects of one kind. Its Informer holds them by name, once Client.Run runs.
type Kind[T object, L runtime.Object] struct {
	*gentype.ClientWithList[T, L]
	Informer cache.SharedIndexInformer
}

// ClusterClient reads and writes Clusters.
type ClusterClient = Kind[*clusterv1alpha1.Cluster, *clusterv1alpha1.ClusterList]

// Client gives typed access to the stored kinds other than Secret.
type Client struct {
	Clusters       ClusterClient
	AbsentClusters Kind[*fleetv1.AbsentCluster, *fleetv1.AbsentClusterList]
	Registries     Kind[*searchv1alpha1.ResourceRegistry, *searchv1alpha1.ResourceRegistryList]
}

// NewClient returns a client of the server that config points to.
func NewClient(config *rest.Config) (*Client, error) {
	c, scheme := &Client{}, NewScheme()
	if err := cmp.Or(
		c.Clusters.connect(config, scheme, clusterv1alpha1.SchemeGroupVersion, clusterv1alpha1.ResourcePluralCluster, &clusterv1alpha1.Cluster{}, &clusterv1alpha1.ClusterList{}),
		c.AbsentClusters.connect(config, scheme, fleetv1.SchemeGroupVersion, fleetv1.ResourcePluralAbsentCluster, &fleetv1.AbsentCluster{}, &fleetv1.AbsentClusterList{}),
		c.Registries.connect(config, scheme, searchv1alpha1.SchemeGroupVersion, searchv1alpha1.ResourcePluralResourceRegistry, &searchv1alpha1.ResourceRegistry{}, &searchv1alpha1.ResourceRegistryList{}),
	); err != nil {
		return nil, err
	}
	return c, c.Clusters.Informer.SetTransform(new(sharedParts).transform)
}

// Run feeds the informers until ctx ends. Call it once.
func (c *Client) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	wg.Go(func() { c.Clusters.Informer.RunWithContext(ctx) })
	wg.Go(func() { c.AbsentClusters.Informer.RunWithContext(ctx) })
	wg.Go(func() { c.Registries.Informer.RunWithContext(ctx) })
	wg.Wait()
	return nil
}

// connect makes the client and the informer, given an empty object and an empty list of the kind.
func (k *Kind[T, L]) connect(config *rest.Config, scheme *runtime.Scheme, gv schema.GroupVersion, resource string, empty T, emptyList L) error {
	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.ContentConfig = rest.ContentConfig{
		GroupVersion:         &gv,
		ContentType:          runtime.ContentTypeJSON,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}
	untyped, err := rest.RESTClientFor(config)
	if err != nil {
		return fmt.Errorf("make a client for %s: %w", gv, err)
	}
	k.ClientWithList = gentype.NewClientWithList(resource, untyped, runtime.NewParameterCodec(scheme), "",
		func() T { return empty.DeepCopyObject().(T) }, func() L { return emptyList.DeepCopyObject().(L) })
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return k.List(ctx, options)
	}
	k.Informer = cache.NewSharedIndexInformer(&cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: k.Watch}, empty, 0, cache.Indexers{})
	return nil
}
