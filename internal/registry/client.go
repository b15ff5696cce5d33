package registry

import (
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

type (
	// ClusterClient reads and writes Clusters.
	ClusterClient = gentype.ClientWithList[*clusterv1alpha1.Cluster, *clusterv1alpha1.ClusterList]
	// AbsentClusterClient reads and writes AbsentClusters.
	AbsentClusterClient = gentype.ClientWithList[*fleetv1.AbsentCluster, *fleetv1.AbsentClusterList]
	// ResourceRegistryClient reads and writes ResourceRegistries.
	ResourceRegistryClient = gentype.ClientWithList[*searchv1alpha1.ResourceRegistry, *searchv1alpha1.ResourceRegistryList]
)

// Client gives typed access to the stored kinds other than Secret, and one shared informer for each.
type Client struct {
	clusters         *ClusterClient
	absent           *AbsentClusterClient
	registries       *ResourceRegistryClient
	clusterInformer  cache.SharedIndexInformer
	absentInformer   cache.SharedIndexInformer
	registryInformer cache.SharedIndexInformer
}

// NewClient returns a client of the server that config points to. The informers stay empty until Run.
func NewClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clusterv1alpha1.AddToScheme, fleetv1.AddToScheme, searchv1alpha1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		return nil, fmt.Errorf("register the registry's kinds: %w", err)
	}
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})

	c := &Client{}
	var err error
	if c.clusters, c.clusterInformer, err = newTypedClient(config, scheme, clusterv1alpha1.SchemeGroupVersion, clusterv1alpha1.ResourcePluralCluster,
		&clusterv1alpha1.Cluster{}, &clusterv1alpha1.ClusterList{}); err != nil {
		return nil, err
	}
	if c.absent, c.absentInformer, err = newTypedClient(config, scheme, fleetv1.SchemeGroupVersion, fleetv1.ResourcePluralAbsentCluster,
		&fleetv1.AbsentCluster{}, &fleetv1.AbsentClusterList{}); err != nil {
		return nil, err
	}
	if c.registries, c.registryInformer, err = newTypedClient(config, scheme, searchv1alpha1.SchemeGroupVersion, searchv1alpha1.ResourcePluralResourceRegistry,
		&searchv1alpha1.ResourceRegistry{}, &searchv1alpha1.ResourceRegistryList{}); err != nil {
		return nil, err
	}
	return c, c.clusterInformer.SetTransform(new(sharedParts).transform)
}

// Clusters returns the client for Clusters.
func (c *Client) Clusters() *ClusterClient { return c.clusters }

// AbsentClusters returns the client for AbsentClusters.
func (c *Client) AbsentClusters() *AbsentClusterClient { return c.absent }

// Registries returns the client for ResourceRegistries.
func (c *Client) Registries() *ResourceRegistryClient { return c.registries }

// ClusterInformer returns the shared informer of *Cluster, keyed by name. Run starts it.
func (c *Client) ClusterInformer() cache.SharedIndexInformer { return c.clusterInformer }

// AbsentClusterInformer returns the shared informer of *AbsentCluster, keyed by name. Run starts it.
func (c *Client) AbsentClusterInformer() cache.SharedIndexInformer { return c.absentInformer }

// RegistryInformer returns the shared informer of *ResourceRegistry, keyed by name. Run starts it.
func (c *Client) RegistryInformer() cache.SharedIndexInformer { return c.registryInformer }

// Run feeds the informers until ctx ends. Call it once.
func (c *Client) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	wg.Go(func() { c.clusterInformer.RunWithContext(ctx) })
	wg.Go(func() { c.absentInformer.RunWithContext(ctx) })
	wg.Go(func() { c.registryInformer.RunWithContext(ctx) })
	wg.Wait()
	return nil
}

// newTypedClient returns the client and the informer of a kind, given an empty object and an empty list of it.
func newTypedClient[T object, L runtime.Object](config *rest.Config, scheme *runtime.Scheme, gv schema.GroupVersion, resource string,
	empty T, emptyList L,
) (*gentype.ClientWithList[T, L], cache.SharedIndexInformer, error) {
	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.ContentConfig = rest.ContentConfig{
		GroupVersion:         &gv,
		ContentType:          runtime.ContentTypeJSON,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}
	untyped, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, nil, fmt.Errorf("make a client for %s: %w", gv, err)
	}
	client := gentype.NewClientWithList(resource, untyped, runtime.NewParameterCodec(scheme), "",
		func() T { return empty.DeepCopyObject().(T) }, func() L { return emptyList.DeepCopyObject().(L) })
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	}
	source := &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: client.Watch}
	return client, cache.NewSharedIndexInformer(source, empty, 0, cache.Indexers{}), nil
}
