package registry

import (
	"context"
	"fmt"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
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

	clusters, err := restClient(config, scheme, clusterv1alpha1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	absent, err := restClient(config, scheme, fleetv1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	registries, err := restClient(config, scheme, searchv1alpha1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	parameters := runtime.NewParameterCodec(scheme)
	c := &Client{
		clusters: gentype.NewClientWithList(clusterv1alpha1.ResourcePluralCluster, clusters, parameters, "",
			func() *clusterv1alpha1.Cluster { return &clusterv1alpha1.Cluster{} },
			func() *clusterv1alpha1.ClusterList { return &clusterv1alpha1.ClusterList{} }),
		absent: gentype.NewClientWithList(fleetv1.ResourcePluralAbsentCluster, absent, parameters, "",
			func() *fleetv1.AbsentCluster { return &fleetv1.AbsentCluster{} },
			func() *fleetv1.AbsentClusterList { return &fleetv1.AbsentClusterList{} }),
		registries: gentype.NewClientWithList(searchv1alpha1.ResourcePluralResourceRegistry, registries, parameters, "",
			func() *searchv1alpha1.ResourceRegistry { return &searchv1alpha1.ResourceRegistry{} },
			func() *searchv1alpha1.ResourceRegistryList { return &searchv1alpha1.ResourceRegistryList{} }),
	}
	c.clusterInformer = newInformer(&clusterv1alpha1.Cluster{}, c.clusters.List, c.clusters.Watch)
	c.absentInformer = newInformer(&fleetv1.AbsentCluster{}, c.absent.List, c.absent.Watch)
	c.registryInformer = newInformer(&searchv1alpha1.ResourceRegistry{}, c.registries.List, c.registries.Watch)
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

func restClient(config *rest.Config, scheme *runtime.Scheme, gv schema.GroupVersion) (*rest.RESTClient, error) {
	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.ContentConfig = rest.ContentConfig{
		GroupVersion:         &gv,
		ContentType:          runtime.ContentTypeJSON,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", gv, err)
	}
	return client, nil
}

func newInformer[L runtime.Object](
	example runtime.Object,
	list func(context.Context, metav1.ListOptions) (L, error),
	follow func(context.Context, metav1.ListOptions) (watch.Interface, error),
) cache.SharedIndexInformer {
	return cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return list(ctx, options)
		},
		WatchFuncWithContext: follow,
	}, example, 0, cache.Indexers{})
}
